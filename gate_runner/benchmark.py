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
    """A benchmark makes tasks and scores their answers, for one dataset under one rule set.

    It can be shared by threads and sent to processes. docs/python.md and `gate-runner demo --help` say more about each
    argument. Those after `rules` are given by keyword.

    Args:
        seed: Orders the tasks, and makes the generated markets.
        windows: How many hidden windows a task has: an even number from 4 to 20.
        window_days: How many sessions a window has, from 20 to 5,000.
        dataset: A name from `gate-runner data list`.
        data_path: Your own panel of prices, as a path or a frame, in place of a dataset.
        rules: A rule set's name, or overrides as a TOML file or a dict. By default, the dataset's own rules apply.
        rates_path, features_path, actions_path: Your panel's interest rates, features and corporate actions.
        date_order, decimal, encoding, columns, closes: How to read your files, where they are ambiguous.
        blind: Whether briefs hide dates, sources and symbols.
        difficulty: From 0 (strong edges) to 1 (faint ones), where each task has its own market.
        answer_format: "raw" scores the whole reply, "final" what follows a model's reasoning, and "last" the last JSON
            object in that.
        periods_per_year: The sessions in a year, for annual figures. By default, the panel's own are counted.
        spread_bps: One spread for every trade, in place of the data's.
        secret_var: An environment variable whose secret value makes generated markets private.
        plant: "edges" or "none", to make each task a market of the panel's returns with random signs.

    Example:
        >>> import json
        >>> benchmark = GateRunnerBenchmark(rules="factor")
        >>> _, (task,) = benchmark.build_tasks(train_examples=0, eval_examples=1)
        >>> trend = {"signal": "ts_return(close, 60)", "portfolio": {"method": "direct", "direction": "long"}}
        >>> (result,) = benchmark.evaluate_group([json.dumps(trend)], task.as_of_index)
        >>> round(result.reward, 2), result.binding_gate
        (0.26, 'dsr')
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
        """Describe the form of a valid answer.

        Returns:
            The JSON Schema of a strategy under these rules.

        Example:
            >>> GateRunnerBenchmark(rules="factor").schema()["required"]
            ['signal', 'portfolio']
        """
        return self._environment.rules.language.json_schema()

    def build_tasks(self, train_examples: int = 64, eval_examples: int = 24) -> tuple[list[Task], list[Task]]:
        """Make the first tasks of both splits, as Python objects.

        Args:
            train_examples: How many training tasks to make.
            eval_examples: How many eval tasks to make.

        Returns:
            A list of training tasks and a list of eval tasks. Each has its prompt in `question`.

        Example:
            >>> train, held_out = GateRunnerBenchmark().build_tasks(train_examples=2, eval_examples=1)
            >>> len(train), held_out[0].as_of_date
            (2, '2020-11-03')
        """
        train = self._environment.tasks("train", train_examples)
        held_out = self._environment.tasks("eval", eval_examples)
        return list(train), list(held_out)

    def tasks(self, split: str = "eval", examples: int = 24) -> pa.Table:
        """Make the first tasks of one split, as a table.

        Args:
            split: "train" or "eval".
            examples: How many tasks to make.

        Returns:
            An Arrow table with a row for each task. Add a column of `completions` to it, and `score` takes it.

        Example:
            >>> GateRunnerBenchmark().tasks("eval", 2)["as_of_index"].to_pylist()
            [2305, 2230]
        """
        return task_table(self._environment.tasks(split, examples), self._environment.identity)

    def evaluate_group(self, completions: Sequence[Any], as_of_index: int) -> list[Result]:
        """Score all the rollouts of one task together.

        Args:
            completions: The answers. Each is text, a list of messages or a list of content parts.
            as_of_index: The task's cutoff.

        Returns:
            A result for each completion, in order. An invalid one earns 0, and never raises.

        Example:
            >>> import json
            >>> portfolio = {"method": "direct", "direction": "long"}
            >>> trend = {"signal": "ts_return(close, 60)", "portfolio": portfolio}
            >>> good, bad = GateRunnerBenchmark(rules="factor").evaluate_group([json.dumps(trend), "no idea"], 1000)
            >>> round(good.reward, 2), bad.reward, bad.error
            (0.34, 0.0, 'no JSON object in the completion')
        """
        return to_results(
            self._environment.evaluator.score([make_group(self._environment.dataset, completions, as_of_index)])
        )

    def score(self, groups: object) -> pa.Table:
        """Score many groups of completions at once.

        Args:
            groups: An Arrow, Polars or pandas table with a row for each group: its `as_of_index` and `completions`.

        Returns:
            An Arrow table with a row for each completion, which keeps the other columns of `groups`.

        Example:
            >>> groups = pa.table({"as_of_index": [1000], "completions": [["no idea", "{}"]]})
            >>> GateRunnerBenchmark().score(groups)["error"].to_pylist()
            ['no JSON object in the completion', 'missing key entry']
        """
        return score_table(self._environment, groups)

    def backtest(self, strategies: Sequence[str | Mapping[str, Any]], as_of_index: int) -> pl.LazyFrame:
        """Trade strategies on a task's hidden sessions.

        Args:
            strategies: Valid strategies, as text or dicts.
            as_of_index: The task's cutoff.

        Returns:
            The ledger, as a lazy frame with a row for each strategy, date and symbol that is held or sold.

        Example:
            >>> portfolio = {"method": "direct", "direction": "long"}
            >>> trend = {"signal": "ts_return(close, 60)", "portfolio": portfolio}
            >>> ledger = GateRunnerBenchmark().backtest([trend], 1000).collect()
            >>> ledger["date"].n_unique(), round(ledger["net_return"].sum(), 3)
            (336, 0.207)
        """
        require_polars("backtest")
        group = make_group(self._environment.dataset, strategies, as_of_index)
        environment = self._suited_to(next(iter(strategies)))
        return environment.engine.ledger(environment.valid_strategies(strategies, group.as_of_index), group.as_of_index)

    def signals(self, signals: Mapping[str, str], as_of_index: int | None = None) -> pl.LazyFrame:
        """Compute signals without trading them.

        Args:
            signals: Formulas by name.
            as_of_index: A task's cutoff, to keep only the rows before it. By default, the whole panel is used.

        Returns:
            A lazy frame with `date`, `symbol` and a column for each name.

        Example:
            >>> frame = GateRunnerBenchmark().signals({"trend": "rank(ts_return(close, 60))"}, 1000).collect()
            >>> frame.columns, frame["trend"].max()
            (['date', 'symbol', 'trend'], 1.0)
        """
        require_polars("signals")
        has_signals = self._environment.rules.language.takes_any_panel
        environment = self._environment if has_signals else self._under(RULE_SETS["factor"])
        return environment.engine.signals(signals, as_of_index)

    def episode(self, as_of_index: int) -> Episode:
        """Start one attempt at a task, under rules with tools such as `research`.

        Args:
            as_of_index: The task's cutoff.

        Returns:
            An episode with the task's brief, its tools and a fresh budget. `evaluate_group` scores its last message.

        Example:
            >>> episode = GateRunnerBenchmark(rules="research").episode(1000)
            >>> [tool["function"]["name"] for tool in episode.tools], episode.trials_left
            (['study', 'backtest'], 64)
        """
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
