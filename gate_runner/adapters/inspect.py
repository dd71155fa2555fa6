"""An Inspect task. A sample is one group: its solver makes all the rollouts, and its scorer sees them together."""

from gate_runner.errors import require_extra, require_integer

require_extra("inspect_ai", "inspect")

from typing import TYPE_CHECKING, Any

import anyio.to_thread
from inspect_ai import Task, task
from inspect_ai.dataset import Sample
from inspect_ai.model import ModelOutput, get_model
from inspect_ai.scorer import Score, Scorer, Target, mean, scorer
from inspect_ai.solver import Generate, Solver, TaskState, solver
from inspect_ai.util import LimitExceededError, collect

from gate_runner.settings import Settings

if TYPE_CHECKING:
    from gate_runner.arena import Arena

__all__ = ["gate_runner"]
_COMPLETIONS = "gate_runner_completions"
_FAILURES = "gate_runner_failures"


@task
def gate_runner(split: str = "eval", examples: int = 24, group_size: int = 8, **settings: Any) -> Task:
    """Design a strategy from a market brief. `settings` are the arguments of `GateRunnerBenchmark`."""
    # Inspect imports this module whenever it starts, so the engine is imported only here.
    from gate_runner.arena import Arena
    from gate_runner.records.groups import MOST_COMPLETIONS

    arena = Arena(Settings(**settings))
    samples = [Sample(item.question, id=item.task_id, metadata=item.info) for item in arena.tasks(split, examples)]
    rollouts = _rollouts(require_integer("group_size", group_size, 1, MOST_COMPLETIONS))
    return Task(dataset=samples, solver=rollouts, scorer=_group_scorer(arena), metadata=arena.identity)


@solver(name="gate_runner_rollouts")
def _rollouts(group_size: int) -> Solver:
    """Separate calls, as some providers ignore `num_choices`."""

    async def solve(state: TaskState, generate: Generate) -> TaskState:
        from gate_runner.strategies.completion import completion_text

        async def rollout() -> ModelOutput | Exception:
            try:
                return await get_model().generate(state.messages)
            except LimitExceededError:
                raise
            except Exception as error:  # One failed call is an invalid trial, and does not lose its group.
                return error

        outputs = await collect(*(rollout() for _ in range(group_size)))
        answered = [output for output in outputs if isinstance(output, ModelOutput)]
        if not answered:  # A model that cannot be reached at all is an error, not a score of 0.
            raise next(output for output in outputs if isinstance(output, Exception))
        texts = [
            completion_text(output.message) if isinstance(output, ModelOutput) and output.choices else None
            for output in outputs
        ]
        state.store.set(_COMPLETIONS, texts)
        state.store.set(_FAILURES, len(outputs) - len(answered))
        state.output = answered[0]
        return state

    return solve


def _group_scorer(arena: "Arena") -> Scorer:
    from gate_runner.adapters.contract import mean_metrics, score_groups

    # No standard error: tasks' horizons overlap, so Inspect's would be too small.
    @scorer(metrics={"*": [mean()]}, name="gate_runner")
    def group_scorer() -> Scorer:
        async def score(state: TaskState, target: Target) -> Score:
            if (completions := state.store.get(_COMPLETIONS)) is None:
                raise RuntimeError("a limit ended the sample before its group was whole: raise the limit")
            results = await anyio.to_thread.run_sync(score_groups, arena, [(state.metadata, completions)])
            records = [result.to_dict() | {"binding_gate": result.binding_gate} for result in results]
            value = mean_metrics(results) | {"failed_calls": state.store.get(_FAILURES)}
            return Score(value=value, metadata={"completions": completions, "results": records})

        return score

    return group_scorer()
