"""What a report's tables share: a mean over tasks with its interval, as columns, and the figure that ranks models."""

from collections.abc import Container, Mapping
from typing import Any

import polars as pl

from gate_runner.analysis.intervals import Estimate, estimate_mean, estimate_ratio
from gate_runner.grading.claims import growth_paid

MODEL = pl.col("model")
TASK = pl.col("as_of_index")
GROWTH = growth_paid(pl.col("reward")).alias("growth")

# For each entrant, a row for each of its tasks, with the task's mean `passed` and `reward`. Where answers make claims
# there is also `growth` and, where the truth is known, `oracle_growth`.
TasksByModel = dict[str, pl.DataFrame]


def task_means(rows: pl.DataFrame) -> pl.DataFrame:
    """A task is the unit of evidence: its rollouts share one hidden future."""
    known = [name for name in ("passed", "reward", "oracle_growth") if name in rows.columns]
    growth = [GROWTH.mean()] if "growth" in rows.columns else []
    return rows.group_by(MODEL, TASK).agg(pl.col(known).mean(), *growth).sort(MODEL, TASK)


def estimate(tasks: pl.DataFrame, column: str, horizon: int, *, is_share: bool = False) -> Estimate:
    return estimate_mean(tasks[column].to_numpy(), tasks["as_of_index"].to_numpy(), horizon, is_share=is_share)


def with_bounds(name: str, mean: Estimate | None) -> dict[str, float | None]:
    names = (name, f"{name}_low", f"{name}_high")
    return dict.fromkeys(names) if mean is None else dict(zip(names, (mean.mean, mean.low, mean.high), strict=True))


def growth_figures(tasks: pl.DataFrame, horizon: int, suffix: str = "") -> dict[str, float | None]:
    """`growth` and `oracle_share` with their bounds, as far as these tasks have them."""
    figures: dict[str, float | None] = {}
    if "oracle_growth" in tasks.columns:
        growth, oracle, cutoffs = (tasks[name].to_numpy() for name in ("growth", "oracle_growth", "as_of_index"))
        share = estimate_ratio(growth, oracle, cutoffs, horizon) if oracle.any() else None
        figures |= with_bounds(f"oracle_share{suffix}", share)
    if "growth" in tasks.columns:
        figures |= with_bounds(f"growth{suffix}", estimate(tasks, "growth", horizon))
    return figures


def headline_in(figures: Container[str]) -> str:
    """Which of these figures ranks models."""
    return next(name for name in ("oracle_share", "growth", "pass_rate") if name in figures)


def rank_key(row: Mapping[str, Any]) -> tuple[float, float]:
    """Least for the best. It is rounded, so that equals share a place whatever the order of their sums."""
    headline = row[headline_in(row)]
    # Where the oracle earns nothing there is no share, and growth still tells an invalid answer from an abstention.
    return -round(row["growth"] if headline is None else headline, 12), -round(row["reward"], 12)


def frame_of(records: list[dict[str, Any]]) -> pl.DataFrame:
    return pl.DataFrame(records, infer_schema_length=None).cast({pl.Null: pl.Float64})
