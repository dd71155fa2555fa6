"""What a report's tables share: a mean over tasks with its interval, as columns."""

from typing import Any

import polars as pl

from gate_runner.analysis.intervals import Estimate, estimate_mean

MODEL = pl.col("model")
TASK = pl.col("as_of_index")

# For each entrant, a row for each of its tasks, with the task's mean `passed` and `reward`.
TasksByModel = dict[str, pl.DataFrame]


def estimate(tasks: pl.DataFrame, column: str, horizon: int, *, is_share: bool = False) -> Estimate:
    return estimate_mean(tasks[column].to_numpy(), tasks["as_of_index"].to_numpy(), horizon, is_share=is_share)


def with_bounds(name: str, mean: Estimate) -> dict[str, float | None]:
    return {name: mean.mean, f"{name}_low": mean.low, f"{name}_high": mean.high}


def frame_of(records: list[dict[str, Any]]) -> pl.DataFrame:
    return pl.DataFrame(records, infer_schema_length=None).cast({pl.Null: pl.Float64})
