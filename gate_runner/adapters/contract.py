"""What every adapter does with a group."""

from collections.abc import Collection, Mapping, Sequence
from typing import Any

from gate_runner.arena import Arena
from gate_runner.records.results import Result, to_results


def score_groups(arena: Arena, groups: Sequence[tuple[Mapping[str, Any], Sequence[object]]]) -> list[Result]:
    """Score whole groups, each given as its task's `info` and its rollouts, refusing a task from other settings."""
    checked = [arena.read_group({"info": info, "completions": completions}) for info, completions in groups]
    return to_results(arena.evaluator.score(checked))


def headline(names: Collection[str]) -> str:
    """The metric to rank by. Where a claim is paid for, the gates decide nothing."""
    return "growth" if "growth" in names else "passed"


def headline_first(result: Result) -> dict[str, float]:
    metrics = result.score.metrics()
    first = headline(metrics)
    return {first: metrics[first]} | metrics


def mean_metrics(results: Sequence[Result]) -> dict[str, float]:
    metrics = [headline_first(result) for result in results]
    return {name: sum(values[name] for values in metrics) / len(metrics) for name in metrics[0]}
