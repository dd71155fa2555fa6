"""Comparing models in pairs, on the tasks that they share."""

from collections.abc import Mapping, Sequence
from itertools import combinations, pairwise
from typing import Any

import polars as pl

from gate_runner.analysis.contents import MOST_MODELS_ALL_PAIRED
from gate_runner.analysis.figures import TasksByModel, estimate, frame_of, growth_figures, with_bounds
from gate_runner.analysis.wording import TOO_LITTLE_DATA
from gate_runner.errors import GateRunnerError, quoted


def chosen_pairs(ranking: Sequence[str], compare: Sequence[str]) -> list[tuple[str, str]]:
    """In order of rank, the better model first. `compare` is as in `report`."""
    ranks = {model: rank for rank, model in enumerate(ranking)}
    for name in compare:
        if name not in ranks:
            alike = [model for model in ranking if model.startswith(f"{name} (")] or ranking
            raise GateRunnerError(
                f"no row is named {quoted(name, 200)}: use a name from the report, such as {quoted(alike[0], 200)}"
            )
    everyone = range(len(ranking))
    asked = sorted({ranks[name] for name in compare})
    pairs = set(combinations(everyone, 2) if len(ranking) <= MOST_MODELS_ALL_PAIRED else pairwise(everyone))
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
