"""`load_environment` serves Verifiers 0.3.1, through the interface of the original Gate Runner."""

import asyncio
from collections.abc import Callable
from typing import Any

from gate_runner.adapters.common import State, score_groups
from gate_runner.benchmark import GateRunnerBenchmark, environment_of
from gate_runner.errors import GateRunnerError, MissingExtraError, how_to_add, require_extra
from gate_runner.grading.rewards import reward_behind
from gate_runner.scoring.results import result_record
from gate_runner.settings import Settings

_KEY = "gate_runner"


def load_environment(
    seed: int = Settings.seed,
    train_examples: int = 64,
    eval_examples: int = 24,
    windows: int = Settings.windows,
    window_days: int = Settings.window_days,
    dataset: str = Settings.dataset,
    data_path: object = None,
    **options: Any,
) -> Any:
    """Return the environment for Verifiers 0.3.1.

    Args:
        train_examples, eval_examples: How many tasks of each split.
        seed, windows, window_days, dataset, data_path, options: The arguments of `GateRunnerBenchmark`.

    Returns:
        A `SingleTurnEnv` that scores each task's rollouts together.

    Example:
        >>> environment = load_environment(train_examples=2, eval_examples=1)
        >>> len(environment.get_dataset()), len(environment.get_eval_dataset())
        (2, 1)
    """
    require_extra("verifiers", "verifiers-legacy")
    import verifiers

    vf: Any = verifiers
    if not hasattr(vf, "SingleTurnEnv"):
        raise MissingExtraError(
            f"load_environment needs verifiers 0.3.1: {how_to_add('verifiers-legacy')}; "
            "or with this version run vf-eval gate-runner"
        )
    from datasets import Dataset

    from gate_runner.adapters.verifiers_legacy_env import AnsweredEnv, require_answered

    benchmark = GateRunnerBenchmark(seed, windows, window_days, dataset, data_path, **options)
    environment = environment_of(benchmark)
    if environment.tools:
        raise GateRunnerError(
            f"the rules {environment.rules.name} give the model tools, which load_environment cannot offer: "
            "use Verifiers 0.4, and run vf-eval gate-runner"
        )

    class GroupRubric(vf.Rubric):
        async def score_group(self, states: list[State]) -> None:
            require_answered(states)
            # Scored here, because an error raised inside a reward function would become a reward of 0.
            if states:
                group = states[0]["info"], [state.get("completion") for state in states]
                for state, result in zip(
                    states, await asyncio.to_thread(score_groups, environment, [group]), strict=True
                ):
                    state[_KEY] = result_record(result)
            await super().score_group(states)

    metrics = [metric.name for metric in environment.grader.scheme.metrics]
    names = sorted(metrics, key=lambda name: name != reward_behind(metrics).headline)
    rubric = GroupRubric(funcs=list(map(_reader, names)), weights=[float(name == "reward") for name in names])
    splits = benchmark.build_tasks(train_examples, eval_examples)
    train, held_out = (Dataset.from_list([task.to_dict() for task in tasks]) if tasks else None for tasks in splits)
    eval_cutoffs = {task.as_of_index for task in splits[1]}
    return AnsweredEnv(eval_cutoffs, dataset=train, eval_dataset=held_out, rubric=rubric)


def _reader(name: str) -> Callable[[list[State]], list[float]]:
    def read(states: list[State]) -> list[float]:
        return [state[_KEY]["metrics"][name] for state in states]

    # Verifiers logs a metric under its function's name, and already logs the weighted sum as "reward".
    read.__name__ = "gate_runner_reward" if name == "reward" else name
    return read
