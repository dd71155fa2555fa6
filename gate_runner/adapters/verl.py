"""This module offers dataset rows and a `compute_score` for verl. It imports nothing of verl's.

verl shows a reward function one sample, never its group. That is enough only where a reward depends on the group's
size at most, so each row states the size, and all other rule sets are refused. A row with tools is played and scored by
the agent loop in `verl_agent`.
"""

import json
from collections import defaultdict
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from gate_runner.adapters.common import headline_first, score_groups
from gate_runner.errors import GateRunnerError, quoted, require_integer
from gate_runner.grading.gates import Scheme
from gate_runner.grading.groups import group_metrics
from gate_runner.grading.metrics import MetricValues
from gate_runner.grading.rewards import Standing
from gate_runner.scoring.environment import Environment
from gate_runner.scoring.rebuilding import identity_in, recent_environment
from gate_runner.scoring.records import MAX_COMPLETIONS, info_field
from gate_runner.settings import DECLARATIONS, Settings

__all__ = ["compute_score"]
# As configs/verl/agent_loop.yaml registers it.
AGENT_NAME = "gate_runner"


def compute_score(
    data_source: str, solution_str: str, ground_truth: str, extra_info: object = None, **options: Any
) -> dict[str, float | str]:
    """Score one sample, as verl's reward function.

    Args:
        data_source, ground_truth: From a row that `gate-runner export verl` wrote.
        solution_str: The model's reply.
        extra_info: Not used.
        options: verl's `reward_kwargs`: the benchmark's arguments that a row cannot hold, such as `secret_var`.

    Returns:
        The sample's `score`, with each metric that is exact without its group. `acc`, verl's headline, is `passed`.

    Examples:
        >>> row = next(dataset_rows(Environment(Settings(dataset="planted", rules="strict")), "train", 1, 8))
        >>> scored = compute_score(row["data_source"], "no idea", row["reward_model"]["ground_truth"])
        >>> scored["score"], scored["binding_gate"]
        (0.0, 'validity')
    """
    environment = row_environment(data_source, ground_truth, options)
    if environment.tools:
        raise GateRunnerError(f"a row of {quoted(data_source)} has tools, so its agent_name must stay {AGENT_NAME}")
    return sample_score(environment, ground_truth, solution_str)


def row_environment(data_source: str, ground_truth: str, options: Mapping[str, Any]) -> Environment:
    """Return the environment that made a row. Of the `options`, only the benchmark's arguments are read."""
    identity = identity_in(ground_truth)
    group_size = info_field({"info": ground_truth}, "group_size")
    if identity is None or group_size is None:
        raise GateRunnerError(f"a row of {quoted(data_source)} was not written by gate-runner export verl")
    environment = recent_environment(
        identity, Settings(**{name: options[name] for name in options.keys() & DECLARATIONS})
    )
    _require_exact(environment, group_size)
    return environment


def sample_score(environment: Environment, ground_truth: str, answer: str | None) -> dict[str, float | str]:
    """Return the `score` of one `answer` to a row's task, and each metric that is exact without its group."""
    info = json.loads(ground_truth)
    group_size, scheme = info["group_size"], environment.grader.scheme
    # An unanswered rollout counts as a trial, and does nothing else to its group.
    result = score_groups(environment, [(info, [answer, *[None] * (group_size - 1)])])[0]
    # verl logs the score as "reward" itself.
    left_out = {"reward", *_metrics_of_the_others(scheme, group_size)}
    gated: dict[str, float | str] = {"acc": result.score.passed, "binding_gate": result.binding_gate}
    if not scheme.reward.reads_gates:
        # Here the gates decide nothing, and may need the group.
        left_out, gated = left_out | {"passed"}, {}
    metrics = {name: value for name, value in headline_first(result).items() if name not in left_out}
    return {"score": result.reward, **gated, **metrics, "error": result.error}


def dataset_rows(environment: Environment, split: str, examples: int, group_size: int) -> Iterator[dict[str, Any]]:
    """Return tasks for verl. The arguments are checked at once.

    Args:
        environment: The dataset and rules.
        split: `train` or `eval`.
        examples: How many tasks, from the first.
        group_size: verl's `rollout.n`.

    Returns:
        Rows as verl's `RLHFDataset` reads them.
    """
    _require_exact(environment, group_size)
    agent = {"agent_name": AGENT_NAME} if environment.tools else {}
    return (
        {
            **agent,
            "data_source": f"gate_runner/{environment.dataset.name}",
            "prompt": [{"role": "user", "content": task.question}],
            # As text, so that every export has the same columns, and verl can concatenate them.
            "reward_model": {"style": "rule", "ground_truth": json.dumps(task.info | {"group_size": group_size})},
            "extra_info": {"index": index, "split": split, "task_id": task.task_id},
        }
        for index, task in enumerate(environment.tasks(split, examples))
    )


def _require_exact(environment: Environment, group_size: int) -> None:
    require_integer("group_size", group_size, 1, MAX_COMPLETIONS)
    scheme = environment.grader.scheme
    if shared := _metrics_behind_the_verdict(scheme) & _metrics_of_the_others(scheme, group_size):
        raise GateRunnerError(
            f"verl scores one sample at a time, but under the rules {environment.rules.name} a reward depends on "
            f"the rest of its group of {group_size}, through {' and '.join(sorted(shared))}: "
            "use rules such as strict, or TRL"
        )


def _metrics_behind_the_verdict(scheme: Scheme) -> set[str]:
    """Return all that the reward and any gates that it reads look up, found by judging no strategies."""
    looked_up: MetricValues = defaultdict(lambda: np.zeros(0))
    if scheme.reward.reads_gates:
        scheme.judge(looked_up)
    else:
        scheme.reward.pay(looked_up, Standing(np.zeros(0, dtype=bool), np.zeros(0), np.zeros(0)), scheme.max_parameters)
    return set(looked_up)


def _metrics_of_the_others(scheme: Scheme, group_size: int) -> set[str]:
    """Return the metrics that can change with what a group's other rollouts answer."""
    if group_size == 1:
        return set()
    no_strategies: MetricValues = defaultdict(lambda: np.zeros(0), returns=np.zeros((0, 2)))
    no_groups = np.zeros(0, dtype=np.int64)
    names = set(group_metrics(no_strategies, no_groups, no_groups, scheme))
    # Deflation by the null dispersion needs only the number of trials.
    return names - {"dsr"} if scheme.dispersion == "null" else names
