"""This module offers a dataset, a reward function and research tools for TRL's `GRPOTrainer`."""

from gate_runner.errors import GateRunnerError, require_extra, require_integer

require_extra("trl", "trl")

from collections.abc import Callable, Mapping, Sequence
from inspect import Parameter, Signature
from itertools import groupby
from statistics import fmean
from types import GenericAlias
from typing import Any

from accelerate import PartialState
from accelerate.utils import gather_object
from datasets import Dataset

from gate_runner.adapters.common import answer_in, budget_used, mean_metrics, score_groups
from gate_runner.benchmark import GateRunnerBenchmark, environment_of
from gate_runner.scoring.rebuilding import Mixture
from gate_runner.scoring.records import MAX_COMPLETIONS, info_field
from gate_runner.tools.session import Session
from gate_runner.tools.tool import Schema

__all__ = ["GateRunnerReward", "grpo_dataset"]
_HINTS = {"integer": int, "number": float, "boolean": bool, "string": str, "object": dict}


class ResearchEnvironment:
    """TRL keeps one of these for each rollout of a batch, and resets it with the rollout's row."""

    episode: Session

    def __init__(self, mixture: Mixture) -> None:
        self._mixture = mixture

    def reset(self, info: Mapping[str, Any] | None = None, **other_columns: object) -> None:
        """Open a new episode on the task that `info` describes. The row's `other_columns` are not used."""
        if info is None:
            raise GateRunnerError("each row needs its info: keep the columns of grpo_dataset")
        self.episode = self._mixture.environment_for(info).episode(info_field({"info": info}, "as_of_index"))


def _as_method(tool: Schema) -> Callable[..., str]:
    """Return the `tool` as a method. TRL reads a schema from a signature and docstring, so both are written from ours.

    The method itself takes any arguments, so that a wrong one reaches the episode, and costs a call.
    """

    def method(self: ResearchEnvironment, /, **arguments: Any) -> str:
        return self.episode.call(tool["name"], arguments)

    schema = tool["parameters"]
    hints = {name: _hint(declared) for name, declared in schema["properties"].items()}
    parameters = [
        Parameter(
            name,
            Parameter.KEYWORD_ONLY,
            annotation=hint,
            default=Parameter.empty if name in schema["required"] else None,
        )
        for name, hint in hints.items()
    ]
    meanings = [f"    {name}: {declared.get('description', name)}" for name, declared in schema["properties"].items()]
    method.__name__ = tool["name"]
    method.__doc__ = "\n".join([tool["description"], "", "Args:", *meanings])
    method.__annotations__ = hints
    vars(method)["__signature__"] = Signature([Parameter("self", Parameter.POSITIONAL_ONLY), *parameters])
    return method


def _hint(schema: Mapping[str, Any]) -> object:
    return GenericAlias(list, _hint(schema["items"])) if schema["type"] == "array" else _HINTS[schema["type"]]


def grpo_dataset(
    benchmark: GateRunnerBenchmark, split: str = "train", examples: int = 64, *, conversational: bool = True
) -> Dataset:
    """Return tasks for `GRPOTrainer`.

    Args:
        benchmark: The dataset and rules.
        split: `train` or `eval`.
        examples: How many tasks, from the first.
        conversational: Write each prompt as a chat. Pass False for a model with no chat template.

    Returns:
        A dataset with the columns `prompt`, `task_id` and `info`.

    Examples:
        >>> rows = grpo_dataset(GateRunnerBenchmark(dataset="planted"), examples=2)
        >>> rows.column_names, len(rows)
        (['prompt', 'task_id', 'info'], 2)
    """
    rows = [
        {
            "prompt": [{"role": "user", "content": task.question}] if conversational else task.question,
            "task_id": task.task_id,
            "info": task.info,
        }
        for task in environment_of(benchmark).tasks(split, examples)
    ]
    return Dataset.from_list(rows)


class GateRunnerReward:
    """This reward function scores whole groups, gathering them first from every process: a process's slice may hold
    part of one.

    Under rules with tools, give the trainer `environment_factory=reward.environment`. Under rules that pay for a
    claim, a trainer that divides advantages by the rewards' deviation is refused: set `scale_rewards="none"`.

    Args:
        benchmark: The rules and the answer format. Each row is scored in the market that its `info` describes.
        num_generations: The trainer's, which TRL does not tell a reward function.
        num_generations_eval: The trainer's, if the eval split has its own.
        other_benchmarks: For rows whose market no `info` holds: a panel of your own, or one made with a secret.
        tokenizer: To decode replies from their tokens, where TRL's parser would have moved thoughts out of them.
        trust_advantages: Your word that advantages are not divided, for a training loop whose settings cannot be read.

    Examples:
        Calling it returns a reward for each completion. Here both of a task's answers are invalid.

        >>> benchmark = GateRunnerBenchmark(dataset="planted")
        >>> row = grpo_dataset(benchmark, examples=1)[0]
        >>> reward = GateRunnerReward(benchmark, num_generations=2)
        >>> reward(["{}", "no idea"], task_id=[row["task_id"]] * 2, info=[row["info"]] * 2)
        [0.0, 0.0]
    """

    def __init__(
        self,
        benchmark: GateRunnerBenchmark,
        *,
        num_generations: int,
        num_generations_eval: int | None = None,
        other_benchmarks: Sequence[GateRunnerBenchmark] = (),
        tokenizer: Any = None,
        trust_advantages: bool = False,
    ) -> None:
        self.__name__ = "gate_runner"  # TRL's name for the reward in its logs.
        self._mixture = Mixture([environment_of(given) for given in (benchmark, *other_benchmarks)])
        self._rules = environment_of(benchmark).rules
        self._tools = [tool["function"] for tool in environment_of(benchmark).tools]
        self._tokenizer = tokenizer
        self._trusts_advantages = trust_advantages
        self._size = require_integer("num_generations", num_generations, 1, MAX_COMPLETIONS)
        self._eval_size = require_integer(
            "num_generations_eval", num_generations_eval or self._size, 1, MAX_COMPLETIONS
        )

    def environment(self) -> ResearchEnvironment:
        """Return the tools for one rollout at a time, in the market where this reward will score it."""
        if self._rules.budget is None:
            raise GateRunnerError(f"the rules {self._rules.name} have no tools: leave environment_factory out")
        methods = {tool["name"]: _as_method(tool) for tool in self._tools}
        kind: type[ResearchEnvironment] = type("ResearchEnvironment", (ResearchEnvironment,), methods)
        return kind(self._mixture)

    def __call__(
        self,
        completions: Sequence[object],
        *,
        task_id: Sequence[str] = (),
        info: Sequence[Mapping[str, Any]] = (),
        completion_ids: Sequence[Sequence[int]] = (),
        environments: Sequence[object] = (),
        log_metric: Callable[[str, float], object] | None = None,
        log_extra: Callable[[str, list[Any]], object] | None = None,
        **other_columns: object,
    ) -> list[float]:
        """Score this process's part of a batch. TRL gives every argument.

        Args:
            completions, completion_ids: Each rollout, as text or messages, and as tokens.
            task_id, info: Each rollout's columns from `grpo_dataset`.
            environments: Each rollout's tools.
            log_metric, log_extra: The trainer's methods for logging a mean and a column.
            other_columns: Not used.

        Returns:
            A reward for each completion.
        """
        episodes = [own.episode for own in environments if isinstance(own, ResearchEnvironment)]
        # TRL shows the model any error of a tool, and plays on.
        if failure := next((episode.failure for episode in episodes if episode.failure), None):
            raise failure
        used = list(map(budget_used, episodes))
        if self._rules.budget is not None and len(used) != len(completions):
            raise GateRunnerError(
                f"the rules {self._rules.name} promise the model tools: "
                "give the trainer environment_factory=reward.environment"
            )
        if not self._rules.grading.reward.reads_gates:
            self._require_undivided(log_metric, log_extra)
        if used:
            completions = [self._answer(*own) for own in zip(completions, completion_ids, strict=True)]
        elif self._tokenizer is not None:
            completions = self._tokenizer.batch_decode(completion_ids, skip_special_tokens=True)
        if not len(completions) == len(task_id) == len(info):
            raise GateRunnerError("each completion needs its task_id and info: keep the columns of grpo_dataset")
        # Every process must join a gather, so none can skip it on seeing that its own groups are whole.
        process = PartialState().process_index
        slices = gather_object([list(zip(task_id, info, completions, strict=True))])
        groups = []
        # Every dataset numbers its tasks from 0, so an id alone does not tell two tasks apart.
        for (task, task_info), members in groupby((row for rows in slices for row in rows), key=lambda row: row[:2]):
            texts = [text for _, _, text in members]
            size = self._eval_size if task.startswith("eval") else self._size
            if len(texts) != size:
                raise GateRunnerError(
                    f"{task} has {len(texts)} completions in a row, not {size}: give GateRunnerReward the trainer's "
                    "num_generations, and list each task once"
                )
            groups.append((task_info, texts))
        start = sum(map(len, slices[:process]))
        by_environment = groupby(groups, key=lambda group: self._mixture.environment_for(group[0]))
        scored = [result for environment, alike in by_environment for result in score_groups(environment, list(alike))]
        results = scored[start : start + len(completions)]
        spent = {name: [own[name] for own in used] for name in (used[0] if used else ())}
        if log_metric and results:
            for name, mean in (mean_metrics(results) | {name: fmean(counts) for name, counts in spent.items()}).items():
                log_metric(f"gate_runner/{name}", mean)
        if log_extra:
            log_extra("error", [result.error for result in results])
            log_extra("binding_gate", [result.binding_gate for result in results])
            for name, counts in spent.items():
                log_extra(name, counts)
        return [result.reward for result in results]

    def _require_undivided(self, *loggers: object) -> None:
        """TRL does not pass its settings, but the loggers that it passes are methods of the trainer."""
        owners = (getattr(logger, "__self__", None) for logger in loggers)
        trainer: Any = next((owner for owner in owners if hasattr(owner, "scale_rewards")), None)
        harm = "dividing advantages by the rewards' deviation stops this reward paying most for a true claim"
        if trainer is None:
            if not self._trusts_advantages:
                raise GateRunnerError(
                    f"{harm}, and the reward cannot tell whether this trainer does: pass it all of GRPOTrainer's "
                    "keywords or, if your own loop only subtracts a baseline, give it trust_advantages=True"
                )
        # "batch" is no better where a batch is one group, as it is by default.
        elif trainer.scale_rewards != "none":
            raise GateRunnerError(f'{harm}: give GRPOConfig scale_rewards="none"')
        elif trainer.multi_objective_aggregation != "sum_then_normalize":
            raise GateRunnerError(f"{harm}: leave multi_objective_aggregation out of GRPOConfig")

    def _answer(self, messages: Any, token_ids: Sequence[int]) -> object:
        """Return an episode's last message, as written if there is a tokenizer.

        The tokens hold every turn and reply.
        """
        from transformers.utils.chat_parsing.response_templates import load_response_template

        answer = answer_in(messages[-1])
        if answer is None or self._tokenizer is None:
            return answer
        if len(messages) > 1:
            template = load_response_template(self._tokenizer.response_template)
            last_turn = template.truncate_past_last_anchor(self._tokenizer.decode(token_ids))
            token_ids = self._tokenizer.encode(last_turn, add_special_tokens=False)
        return self._tokenizer.decode(token_ids, skip_special_tokens=True)
