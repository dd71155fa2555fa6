"""Comparing models in pairs, on the tasks that they share."""

from collections.abc import Sequence
from itertools import combinations, pairwise

import polars as pl

from gate_runner.analysis.contents import MOST_MODELS_ALL_PAIRED
from gate_runner.analysis.figures import TASK, TasksByModel, estimate, frame_of, with_bounds
from gate_runner.analysis.intervals import Estimate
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
        shared = (
            by_model[model]
            .join(by_model[other], on="as_of_index", maintain_order="left")
            .select(TASK, *(pl.col(name) - pl.col(f"{name}_right") for name in ("passed", "reward")))
        )
        if shared.is_empty():
            continue
        passed = estimate(shared, "passed", horizon)
        reward = estimate(shared, "reward", horizon)
        pairs.append(
            {"model": model, "other": other, "shared_tasks": shared.height, "effective_tasks": reward.effective_tasks}
            | with_bounds("pass_rate_gap", passed)
            | with_bounds("reward_gap", reward)
            | {"verdict": _verdict(shared, passed, reward)}
        )
    return frame_of(pairs)


def _verdict(gaps: pl.DataFrame, passed: Estimate, reward: Estimate) -> str:
    if (gaps["reward"].abs() < 1e-12).all():
        return "the same rewards on every shared task"
    for gap, more, less in ((passed, "passes more", "passes less"), (reward, "earns more", "earns less")):
        if gap.low is not None and gap.high is not None and (gap.low > 0 or gap.high < 0):
            return more if gap.low > 0 else less
    return TOO_LITTLE_DATA if reward.low is None else "no clear difference"
