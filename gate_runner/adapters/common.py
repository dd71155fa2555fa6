"""Every adapter scores a group, and plays a session's calls, with these functions."""

from collections.abc import Mapping, Sequence
from typing import Any

from gate_runner.grading.rewards import reward_behind
from gate_runner.scoring.environment import Environment
from gate_runner.scoring.results import Result, to_results
from gate_runner.tools.session import Session

State = dict[str, Any]  # What Verifiers 0.3.1 keeps of one rollout.


def score_groups(
    environment: Environment, groups: Sequence[tuple[Mapping[str, Any], Sequence[object]]]
) -> list[Result]:
    """Score whole groups, refusing a task that was made with other settings.

    Args:
        environment: The dataset and rules to score under.
        groups: For each task, its `info` and all its rollouts, in order.

    Returns:
        A result for each rollout, in the same order.
    """
    checked = [environment.read_group({"info": info, "completions": completions}) for info, completions in groups]
    return to_results(environment.evaluator.score(checked))


def headline_first(result: Result) -> dict[str, float]:
    """Return the metrics of `result` by name, starting with the one to rank by."""
    metrics = result.score.metrics()
    first = reward_behind(metrics).headline
    return {first: metrics[first]} | metrics


def mean_metrics(results: Sequence[Result]) -> dict[str, float]:
    """Return the mean of each metric over `results`, starting with the one to rank by."""
    metrics = [headline_first(result) for result in results]
    return {name: sum(values[name] for values in metrics) / len(metrics) for name in metrics[0]}


def answer_in(last_message: Any) -> Any:
    """Return `last_message`, a mapping or a platform's object, if it is an answer, or None if it calls a tool."""
    if isinstance(last_message, Mapping):
        return None if last_message.get("tool_calls") or last_message["role"] != "assistant" else last_message
    return None if last_message.tool_calls else last_message


def budget_used(episode: Session) -> dict[str, int]:
    """Return the trials and calls that `episode` has spent, under the names that platforms log."""
    return {"trials_used": episode.trials_used, "calls_used": episode.calls_used}
