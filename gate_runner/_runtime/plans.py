"""This module runs Polars plans, makes lazy frames of other work, and hands columns to compiled kernels."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import polars as pl
from numpy.typing import NDArray


def collect_as_written(frames: Sequence[pl.LazyFrame]) -> list[pl.DataFrame]:
    """Run plans as they are written: on small batches the optimiser costs more than the query."""
    # `collect_all` runs a whole plan inside Polars' pool, where `collect` crosses into it at every stage.
    collected: list[pl.DataFrame] = pl.collect_all(frames, engine="in-memory", optimizations=pl.QueryOptFlags.none())
    return collected


def deferred(
    compute: Callable[[Sequence[str]], pl.DataFrame], schema: Mapping[str, pl.DataType], name: str, detail: str
) -> pl.LazyFrame:
    """Return a lazy frame with this `schema`, whose `explain()` shows the `name` and `detail`.

    When it is collected, `compute` is told the columns that the query reads, and returns a frame with at least those.
    """

    def source(
        columns: list[str] | None, predicate: pl.Expr | None, rows: int | None, _batch_size: int | None
    ) -> Iterator[pl.DataFrame]:
        wanted = list(schema) if columns is None else columns
        frame = compute(wanted)
        query = frame.lazy() if rows is None else frame.lazy().head(rows)
        query = query if predicate is None else query.filter(predicate)
        # By position, since a name may look like a pattern.
        yield query.select(pl.nth(list(map(frame.columns.index, wanted)))).collect(engine="in-memory")

    return pl.io.plugins.register_io_source(source, schema=schema, explain_name=name, explain_detail=detail)


def frozen(column: pl.Series) -> NDArray[Any]:
    """Return a column as a read-only array, so that a kernel has one signature whether or not Polars had to copy."""
    values = column.to_numpy()
    values.flags.writeable = False
    return values
