"""This module offers the benchmark as an Inspect task.

A sample is one group: its solver makes all the rollouts, and its scorer sees them together.
"""

from gate_runner.errors import require_extra, require_integer

require_extra("inspect_ai", "inspect")

from statistics import fmean
from typing import TYPE_CHECKING, Any

import anyio.to_thread
from inspect_ai import Task, task
from inspect_ai.dataset import Sample
from inspect_ai.model import get_model
from inspect_ai.scorer import Score, Scorer, Target, mean, scorer
from inspect_ai.solver import Generate, Solver, TaskState, solver
from inspect_ai.util import collect

from gate_runner.sampling.seeds import rollout_name
from gate_runner.scoring.replies import CUT_OFF_FINISH_REASONS
from gate_runner.settings import Settings

if TYPE_CHECKING:
    from gate_runner.scoring.environment import Environment

__all__ = ["gate_runner"]
_COMPLETIONS = "gate_runner_completions"
_COUNTS = "gate_runner_counts"
_EPISODES = "gate_runner_episodes"


@task
def gate_runner(split: str = "eval", examples: int = 24, group_size: int = 8, **settings: Any) -> Task:
    """Return the Inspect task in which a model designs a strategy from a market brief.

    Args:
        split: `eval` or `train`.
        examples: How many tasks, from the first.
        group_size: The rollouts of each task.
        settings: The arguments of `GateRunnerBenchmark`.

    Returns:
        A task in which each sample is one group.

    Examples:
        >>> len(gate_runner(examples=2, group_size=4, dataset="planted").dataset)
        2
    """
    # Inspect imports this module whenever it starts, so the engine is imported only here.
    from gate_runner.scoring.environment import Environment
    from gate_runner.scoring.records import MAX_COMPLETIONS

    environment = Environment(Settings(**settings))
    samples = [
        Sample(item.question, id=item.task_id, metadata=item.info) for item in environment.tasks(split, examples)
    ]
    # Under `raw`, an answer is the text that Inspect's provider leaves. Any other format finds the answer itself.
    as_sent = environment.identity.get("answer_format", Settings.answer_format) != "raw"
    rollouts = _rollouts(environment, require_integer("group_size", group_size, 1, MAX_COMPLETIONS), as_sent)
    return Task(dataset=samples, solver=rollouts, scorer=_group_scorer(environment), metadata=environment.identity)


def _rollouts(environment: "Environment", group_size: int, as_sent: bool) -> Solver:
    """Return a solver that asks once for each rollout, as some providers ignore `num_choices`.

    A call that fails for good makes the sample an error.
    """
    from gate_runner.adapters.common import budget_used
    from gate_runner.adapters.inspect_calls import roll_out
    from gate_runner.sampling.reading import answer_test

    is_answer = answer_test(environment)

    async def solve(state: TaskState, generate: Generate) -> TaskState:
        first = (state.epoch - 1) * group_size
        names = [rollout_name(state.sample_id, number) for number in range(first, first + group_size)]
        cutoff = state.metadata["as_of_index"]
        episodes = {
            name: await anyio.to_thread.run_sync(environment.episode, cutoff) for name in names if environment.tools
        }
        rollouts = await collect(
            *(roll_out(get_model(), state.messages, name, episodes.get(name), is_answer) for name in names)
        )
        counts: dict[str, float] = {
            "failed_calls": sum(rollout.failed_calls for rollout in rollouts),
            "cut_off": sum(rollout.output.stop_reason in CUT_OFF_FINISH_REASONS for rollout in rollouts),
        }
        if used := list(map(budget_used, episodes.values())):
            counts |= {name: fmean(own[name] for own in used) for name in used[0]}
            chats = [[message.model_dump(exclude_none=True) for message in own.messages] for own in rollouts]
            state.store.set(_EPISODES, [own | {"messages": chat} for own, chat in zip(used, chats, strict=True)])
            state.messages = rollouts[0].messages
        state.store.set(_COMPLETIONS, [rollout.text(as_sent=as_sent) for rollout in rollouts])
        state.store.set(_COUNTS, counts)
        state.output = rollouts[0].output
        return state

    # The environment is no argument of the solver, as Inspect writes those to its log.
    @solver(name="gate_runner_rollouts")
    def group_solver() -> Solver:
        return solve

    return group_solver()


def _group_scorer(environment: "Environment") -> Scorer:
    from gate_runner.adapters.common import mean_metrics, score_groups
    from gate_runner.scoring.results import result_record

    # No standard error: tasks' horizons overlap, so Inspect's would be too small.
    @scorer(metrics={"*": [mean()]}, name="gate_runner")
    def group_scorer() -> Scorer:
        async def score(state: TaskState, target: Target) -> Score:
            if (completions := state.store.get(_COMPLETIONS)) is None:
                raise RuntimeError("a limit ended the sample before its group was whole: raise the limit")
            results = await anyio.to_thread.run_sync(score_groups, environment, [(state.metadata, completions)])
            records = list(map(result_record, results))
            value = mean_metrics(results) | state.store.get(_COUNTS, {})
            metadata = {"completions": completions, "results": records}
            if episodes := state.store.get(_EPISODES):
                metadata["episodes"] = episodes
            return Score(value=value, metadata=metadata)

        return score

    return group_scorer()
