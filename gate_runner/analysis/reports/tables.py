"""This module builds a report's tables of scores: for each model and pair, and by gate, parse error, hidden edge and
baseline.
"""

from collections.abc import Mapping, Sequence
from itertools import combinations, pairwise
from typing import Any

import polars as pl

from gate_runner.analysis.baseline_sweep import BaselineSummary, mean_figures
from gate_runner.analysis.intervals import (
    MODEL,
    TASK,
    TasksByModel,
    estimate,
    frame_of,
    growth_figures,
    rank_key,
    with_bounds,
)
from gate_runner.analysis.reports.contents import MAX_MODELS_ALL_PAIRED, TOO_LITTLE_DATA
from gate_runner.errors import GateRunnerError, quoted

_ERRORS_SHOWN = 5
_EXAMPLE_LENGTH = 400
_VALID = pl.col("validity")


def model_table(rows: pl.DataFrame, by_model: TasksByModel, horizon: int) -> pl.DataFrame:
    estimates = []
    for model, tasks in by_model.items():
        pass_rate = estimate(tasks, "passed", horizon, is_share=True)
        reward = estimate(tasks, "reward", horizon)
        counts = {"tasks": tasks.height, "effective_tasks": reward.effective_tasks}
        estimates.append(
            {"model": model, **growth_figures(tasks, horizon), **_informed_share(tasks, horizon)}
            | {**with_bounds("pass_rate", pass_rate), **with_bounds("reward", reward), **counts}
        )
    groups = (
        rows.group_by(MODEL, TASK)
        .agg(
            size=pl.len(),
            trials=pl.col("trial_count").mean(),
            valid=_VALID.sum(),
            distinct=pl.col("completion").n_unique(),
            rank=pl.col("behavioral_effective_rank").filter(_VALID).mean(),
        )
        .group_by(MODEL)
        .agg(
            completions=pl.col("size").sum(),
            group_size=pl.col("trials").mean(),
            validity=pl.col("valid").sum() / pl.col("size").sum(),
            distinct_share=pl.col("distinct").sum() / pl.col("size").sum(),
            effective_rank=pl.col("rank").mean(),
        )
    )
    ranked = sorted(estimates, key=lambda row: (rank_key(row), row["model"]))
    return frame_of(ranked).join(groups, on="model", maintain_order="left")


def _informed_share(tasks: pl.DataFrame, horizon: int) -> dict[str, float | None]:
    """Return the informed player's share of the oracle's growth on these `tasks`, where the dataset has that player."""
    if "informed_growth" not in tasks.columns:
        return {}
    figures = growth_figures(tasks.with_columns(growth="informed_growth"), horizon)
    return {name.replace("oracle", "informed"): value for name, value in figures.items() if "oracle" in name}


def gate_table(rows: pl.DataFrame) -> pl.DataFrame:
    outcome = pl.when("passed").then(pl.lit("passed")).otherwise("binding_gate").alias("outcome")
    counts = rows.group_by(MODEL, outcome).agg(count=pl.len())
    shares = counts.with_columns(share=pl.col("count") / pl.col("count").sum().over(MODEL))
    return shares.sort(MODEL, "count", "outcome", descending=[False, True, False])


def error_table(rows: pl.DataFrame) -> pl.DataFrame:
    return (
        rows.filter(~_VALID)
        .group_by(MODEL, pl.col("error").str.replace(r" at line \d+ column \d+$", ""))
        .agg(count=pl.len(), example=pl.col("completion").first().str.head(_EXAMPLE_LENGTH))
        .sort(MODEL, "count", "error", descending=[False, True, False])
        .filter(pl.int_range(pl.len()).over(MODEL) < _ERRORS_SHOWN)
    )


def edge_table(tasks: pl.DataFrame, truth: pl.DataFrame) -> pl.DataFrame:
    by_edge = (
        tasks.join(truth.select(TASK, "edge"), on="as_of_index")
        .sort(MODEL, "edge", TASK)
        .group_by(MODEL, "edge", maintain_order=True)
    )
    return frame_of(
        [
            {"model": model, "edge": edge, "tasks": own.height}
            | growth_figures(own, 1)
            | with_bounds("pass_rate", estimate(own, "passed", 1, is_share=True))
            | {"reward": own["reward"].mean()}
            for (model, edge), own in by_edge
        ]
    )


def place_table(by_model: TasksByModel, baseline_summary: BaselineSummary) -> pl.DataFrame:
    """Return each model among the baselines, all measured on the tasks that it shares with the sweep."""
    places = []
    for model, tasks in by_model.items():
        shared = tasks.filter(TASK.is_in(baseline_summary.by_task["as_of_index"].implode()))
        if shared.height:
            entries = (
                baseline_summary.summary(shared["as_of_index"].to_list()).drop("strategy", "group_size").to_dicts()
            )
            entries.append({"policy": model, **shared.select(mean_figures(shared)).row(0, named=True), "make_up": None})
            ranks = [rank_key(entry) for entry in entries]
            places += [
                {"model": model, "place": 1 + sorted(ranks).index(rank), "is_baseline": bool(entry["make_up"]), **entry}
                for rank, entry in sorted(zip(ranks, entries, strict=True), key=lambda ranked: ranked[0])
            ]
    return frame_of(places)


def chosen_pairs(ranking: Sequence[str], compare: Sequence[str]) -> list[tuple[str, str]]:
    """Return the pairs to compare, in order of rank and with the better model first. `compare` is as in `report`."""
    ranks = {model: rank for rank, model in enumerate(ranking)}
    for name in compare:
        if name not in ranks:
            alike = [model for model in ranking if model.startswith(f"{name} (")] or ranking
            raise GateRunnerError(
                f"no row is named {quoted(name, 200)}: use a name from the report, such as {quoted(alike[0], 200)}"
            )
    everyone = range(len(ranking))
    asked = sorted({ranks[name] for name in compare})
    pairs = set(combinations(everyone, 2) if len(ranking) <= MAX_MODELS_ALL_PAIRED else pairwise(everyone))
    pairs |= set(combinations(asked, 2))
    if len(asked) == 1:
        pairs |= {(min(rank, *asked), max(rank, *asked)) for rank in everyone if rank not in asked}
    return [(ranking[better], ranking[worse]) for better, worse in sorted(pairs)]


def pair_table(by_model: TasksByModel, chosen: Sequence[tuple[str, str]], horizon: int) -> pl.DataFrame:
    pairs = []
    for model, other in chosen:
        scores = [name for name in ("passed", "reward", "growth") if name in by_model[model].columns]
        shared = (
            by_model[model]
            .join(by_model[other], on="as_of_index", maintain_order="left")
            .with_columns(pl.col(name) - pl.col(f"{name}_right") for name in scores)
        )
        if shared.is_empty():
            continue
        reward = estimate(shared, "reward", horizon)
        pair = (
            {"model": model, "other": other, "shared_tasks": shared.height, "effective_tasks": reward.effective_tasks}
            | growth_figures(shared, horizon, "_gap")
            | with_bounds("pass_rate_gap", estimate(shared, "passed", horizon))
            | with_bounds("reward_gap", reward)
        )
        pairs.append(pair | {"verdict": _verdict(shared, pair)})
    return frame_of(pairs)


def _verdict(gaps: pl.DataFrame, pair: Mapping[str, Any]) -> str:
    if (gaps["reward"].abs() < 1e-12).all():
        return "the same rewards on every shared task"
    # Where claims are paid, the gates decide nothing.
    deciding = {"reward_gap": "earns"} if "growth_gap" in pair else {"pass_rate_gap": "passes", "reward_gap": "earns"}
    for name, verb in deciding.items():
        low = pair[f"{name}_low"]
        if low is not None and (low > 0 or pair[f"{name}_high"] < 0):
            return f"{verb} more" if low > 0 else f"{verb} less"
    return TOO_LITTLE_DATA if pair["reward_gap_low"] is None else "no clear difference"
