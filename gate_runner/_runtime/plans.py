"""Running a Polars plan, making a lazy frame of other work, and handing columns to a compiled kernel."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import cache
from typing import Any

import polars as pl
from numpy.typing import NDArray


def collect_as_written(frames: Sequence[pl.LazyFrame]) -> list[pl.DataFrame]:
    """Run plans in the order in which they are written: on small batches the optimiser costs more than the query.

    A plan must give the same values with the optimiser on, as it is where Polars offers no known way to turn it off.
    """
    # `collect_all` runs a whole plan inside Polars' pool, where `collect` crosses into it at every stage.
    collected: list[pl.DataFrame] = pl.collect_all(frames, engine="in-memory", **_without_optimiser())
    return collected


def deferred(
    compute: Callable[[Sequence[str]], pl.DataFrame], schema: Mapping[str, pl.DataType], name: str, detail: str
) -> pl.LazyFrame:
    """A lazy frame with this `schema`, whose `explain()` shows the `name` and `detail`.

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
    """A column as a read-only array, so that a kernel has one signature whether or not Polars had to copy."""
    values = column.to_numpy()
    values.flags.writeable = False
    return values


@cache
def _without_optimiser() -> dict[str, Any]:
    """The arguments that turn the optimiser off, or none if they fail on a trivial plan.

    Polars marks both the class and the argument unstable, so a minor release may change them in any way. That may
    cost speed, but must not stop scoring.
    """
    try:
        arguments: dict[str, Any] = {"optimizations": pl.QueryOptFlags.none()}
        pl.collect_all([pl.LazyFrame({"trial": [0]})], engine="in-memory", **arguments)
    except Exception:
        return {}
    return arguments
