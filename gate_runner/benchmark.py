"""This module holds the public class `GateRunnerBenchmark`."""

import inspect
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any, Concatenate, ParamSpec

import polars as pl
import pyarrow as pa

from gate_runner._runtime.forks import require_polars
from gate_runner.research.episode import Episode
from gate_runner.scoring.bulk import score_table
from gate_runner.scoring.environment import Environment
from gate_runner.scoring.records import Task, make_group, task_table
from gate_runner.scoring.results import Result, to_results
from gate_runner.scoring.rules import RULE_SETS, Rules, rules_of_language
from gate_runner.settings import Settings

Arguments = ParamSpec("Arguments")


def _with_the_arguments_of(
    model: Callable[Arguments, object],
) -> Callable[[Callable[..., None]], Callable[Concatenate[Any, Arguments], None]]:
    """Show a constructor's real arguments to `help`, editors and type checkers."""

    def decorate(constructor: Callable[..., None]) -> Callable[..., None]:
        instance = inspect.Parameter("self", inspect.Parameter.POSITIONAL_OR_KEYWORD)
        signature = inspect.Signature([instance, *inspect.signature(model).parameters.values()])
        constructor.__signature__ = signature  # type: ignore[attr-defined]
        return constructor

    return decorate


class GateRunnerBenchmark:
    """Tasks and scores for one dataset under one rule set. It can be shared by threads and sent to processes.

    `gate-runner demo --help` explains each argument, and so does docs/python.md.
    """

    @_with_the_arguments_of(Settings)
    def __init__(self, *arguments: Any, **named: Any) -> None:
        settings = Settings(*arguments, **named)
        self._environment = Environment(settings)
        # With no rules named, a user's strategy in another language gets an environment of its own.
        self._open_settings = settings if settings.rules is None else None
        self._by_language = {self._environment.rules.language.name: self._environment}

    @property
    def identity(self) -> dict[str, Any]:
        """Return the version, data and settings, as every task and result records them."""
        return dict(self._environment.identity)

    def schema(self) -> dict[str, Any]:
        """Returns the JSON Schema of a strategy under these rules."""
        return self._environment.rules.language.json_schema()

    def build_tasks(self, train_examples: int = 64, eval_examples: int = 24) -> tuple[list[Task], list[Task]]:
        """Returns two lists: the first `train_examples` training tasks, and the first `eval_examples` eval tasks."""
        train = self._environment.tasks("train", train_examples)
        held_out = self._environment.tasks("eval", eval_examples)
        return list(train), list(held_out)

    def tasks(self, split: str = "eval", examples: int = 24) -> pa.Table:
        """Returns the first `examples` tasks of a `split`, "train" or "eval", as a table."""
        return task_table(self._environment.tasks(split, examples), self._environment.identity)

    def evaluate_group(self, completions: Sequence[Any], as_of_index: int) -> list[Result]:
        """Score all the rollouts of one task together.

        Each of the `completions` is text, a list of messages or a list of content parts. `as_of_index` is the task's.
        Returns a result for each, in order. An invalid one earns 0, and never raises.
        """
        return to_results(
            self._environment.evaluator.score([make_group(self._environment.dataset, completions, as_of_index)])
        )

    def score(self, groups: object) -> pa.Table:
        """Score many groups.

        `groups` is an Arrow, Polars or pandas table with a row for each: its `as_of_index` and its `completions`.
        Returns a table with a row for each completion, which keeps the other columns.
        """
        return score_table(self._environment, groups)

    def backtest(self, strategies: Sequence[str | Mapping[str, Any]], as_of_index: int) -> pl.LazyFrame:
        """Trade `strategies`, as text or dicts, on the hidden sessions of the task at `as_of_index`.

        Returns the ledger: a row for each strategy, date and symbol that is held or sold.
        """
        require_polars("backtest")
        group = make_group(self._environment.dataset, strategies, as_of_index)
        environment = self._suited_to(next(iter(strategies)))
        return environment.engine.ledger(environment.valid_strategies(strategies, group.as_of_index), group.as_of_index)

    def signals(self, signals: Mapping[str, str], as_of_index: int | None = None) -> pl.LazyFrame:
        """Compute `signals`, a dict of names and formulas, on the whole panel or on the rows before `as_of_index`.

        Returns `date`, `symbol` and a column for each name.
        """
        require_polars("signals")
        has_signals = self._environment.rules.language.takes_any_panel
        environment = self._environment if has_signals else self._under(RULE_SETS["factor"])
        return environment.engine.signals(signals, as_of_index)

    def episode(self, as_of_index: int) -> Episode:
        """Returns the brief and tools of the task at `as_of_index`, with a fresh budget. It needs `research`."""
        return self._environment.episode(as_of_index)

    def _suited_to(self, strategy: object) -> Environment:
        return self._under(None if strategy is None else rules_of_language(strategy))

    def _under(self, rules: Rules | None) -> Environment:
        if rules is None or self._open_settings is None:
            return self._environment
        if rules.language.name not in self._by_language:
            self._by_language[rules.language.name] = Environment(replace(self._open_settings, rules=rules.name))
        return self._by_language[rules.language.name]


def environment_of(benchmark: GateRunnerBenchmark, strategy: object = None) -> Environment:
    """Return the `benchmark`'s environment or, if it names no rules, one for the language of a user's `strategy`.

    It is for this package's own functions, and no part of the public interface.
    """
    return benchmark._suited_to(strategy)
