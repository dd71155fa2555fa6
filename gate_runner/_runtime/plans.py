"""Running a Polars plan, and handing its columns to a compiled kernel."""

from collections.abc import Iterator, Sequence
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


def collect_deep_plan(frame: pl.LazyFrame) -> pl.DataFrame:
    """As `collect_as_written`, for a plan that may have hundreds of stages: it runs on the caller's own stack.

    Polars recurses once for each stage. A thread of its pool has a small stack, and starts other callers' plans on
    top of the one that it is running, so deep plans there can crash the process.
    """
    collected: pl.DataFrame = frame.collect(engine="in-memory", **_without_optimiser())
    return collected


def always_in_memory(plan: pl.LazyFrame) -> pl.LazyFrame:
    """A plan for a user, which runs in memory whichever engine collects it. Its `explain()` still shows the plan.

    A plain `collect` streams. Kernels need whole columns, so cutting those up and joining them again takes several
    times as long as the work. Polars marks the way around that unstable, so without it the plan is returned as it is.
    """
    return _as_source(plan) if _has_sources() else plan


def _as_source(plan: pl.LazyFrame) -> pl.LazyFrame:
    schema = plan.collect_schema()

    def source(
        columns: list[str] | None, predicate: pl.Expr | None, rows: int | None, _batch_size: int | None
    ) -> Iterator[pl.DataFrame]:
        query = plan if rows is None else plan.head(rows)
        query = query if predicate is None else query.filter(predicate)
        # By position, since a name may look like a pattern.
        query = query if columns is None else query.select(pl.nth(list(map(schema.names().index, columns))))
        yield query.collect(engine="in-memory")

    detail = plan.explain()
    return pl.io.plugins.register_io_source(source, schema=schema, explain_name="in memory", explain_detail=detail)


@cache
def _has_sources() -> bool:
    try:
        trial = _as_source(pl.LazyFrame({"kept": [0, 1, 2], "dropped": 0})).head(2).filter(kept=1).select("kept")
        return trial.collect().rows() == [(1,)]
    except Exception:
        return False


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
