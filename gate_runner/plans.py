"""Running a Polars plan, and handing its columns to a compiled kernel."""

from collections.abc import Sequence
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
