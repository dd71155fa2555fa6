"""The one public door."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import starmap
from typing import Any

import numpy as np
import polars as pl
import pyarrow as pa

from gate_runner import __version__
from gate_runner.errors import GateRunnerError, require_choice, require_integer
from gate_runner.evaluator import Evaluator, Group
from gate_runner.forks import Delegate, is_forked
from gate_runner.markets.catalog import open_dataset
from gate_runner.markets.dataset import SPLITS, Dataset, checked_windows
from gate_runner.records.groups import CHECKED_FIELDS, Record, group_key, make_group, read_group, split_group_message
from gate_runner.records.identity import FORMAT_VERSION
from gate_runner.records.results import Result, ScoredBatch, to_results
from gate_runner.records.tasks import Task, task_table
from gate_runner.rules import RulesSource, load_rules
from gate_runner.strategies.completion import completion_text, strategy_text
from gate_runner.strategies.slots.columns import to_columns
from gate_runner.strategies.slots.engine.ledger import Engine
from gate_runner.strategies.slots.grammar import Strategy
from gate_runner.strategies.slots.parser import parse
from gate_runner.tables import as_arrow
from gate_runner.tasks.brief import market_section
from gate_runner.tasks.instructions import instructions

_GROUPS_A_CHUNK = 2_048


class GateRunnerBenchmark:
    """Tasks and scores for one dataset under one rule set. It can be shared by threads and sent to processes.

    Args:
        seed: Orders the tasks, and generates the `synthetic` and `planted` markets.
        windows: Hidden windows a task: even, 4 to 20.
        window_days: Sessions a window: 20 to 5,000.
        dataset: A name from `gate-runner data list`.
        data_path: Your own panel instead: a CSV or Parquet file, an Arrow table, or a Polars or pandas frame.
        rules: `standard`, `legacy`, `sized` or `strict`; or a TOML file, or a mapping, that overrides one of them.
        rates_path: Short rates for your own panel of `EURXXX` symbols, in any of `data_path`'s forms.
        blind: Hide dates and sources in briefs, and shuffle and rename the symbols.
        difficulty: For `planted`, from 0 (strong edges) to 1 (faint ones).
        date_order: `dmy`, `mdy` or `ymd`, where your files' dates could be read in more than one way.
        decimal: `point` or `comma`, where your files' numbers could be read in more than one way.
    """

    def __init__(
        self,
        seed: int = 17,
        windows: int = 8,
        window_days: int = 42,
        dataset: str = "synthetic",
        data_path: object = None,
        rules: RulesSource = "standard",
        *,
        rates_path: object = None,
        blind: bool = False,
        difficulty: float | None = None,
        date_order: str | None = None,
        decimal: str | None = None,
    ) -> None:
        seed = require_integer("seed", seed, 0, 2**63 - 1)
        windows, window_days = checked_windows(windows, window_days)
        if not isinstance(blind, bool):
            raise GateRunnerError("blind must be True or False")
        engine = Engine(load_rules(rules), windows, window_days)
        if (needed := engine.rules.terms.gates.active_windows) > windows:
            raise GateRunnerError(
                f"nothing could pass: the rules need {needed} active windows, and there are {windows}"
            )
        opener = Delegate(open_dataset) if is_forked() else open_dataset
        self._dataset: Dataset = opener(
            dataset,
            seed=seed,
            horizon=engine.horizon,
            difficulty=difficulty,
            data_path=data_path,
            rates_path=rates_path,
            date_order=date_order,
            decimal=decimal,
        )
        self._evaluator = Evaluator(self._dataset, engine)
        self._instructions = instructions(engine.rules, windows, window_days, self._dataset.has_rates)
        self._identity: dict[str, Any] = {
            "format_version": FORMAT_VERSION,
            "version": __version__,
            "dataset": self._dataset.name,
            "data_hash": self._dataset.data_hash,
            "seed": seed,
            "windows": windows,
            "window_days": window_days,
            "rules": engine.rules.name,
            "rule_overrides": engine.rules.overrides,
            "difficulty": self._dataset.difficulty,
            "blind": blind,
        }

    @property
    def identity(self) -> dict[str, Any]:
        """The version, data and settings, as every task and result records them."""
        return dict(self._identity)

    def schema(self) -> dict[str, Any]:
        """The JSON Schema of a strategy under these rules."""
        return self._evaluator.grammar.json_schema()

    def build_tasks(self, train_examples: int = 64, eval_examples: int = 24) -> tuple[list[Task], list[Task]]:
        """The first training tasks and the first eval tasks."""
        train, held_out = self._iter_tasks("train", train_examples), self._iter_tasks("eval", eval_examples)
        return list(train), list(held_out)

    def tasks(self, split: str = "eval", examples: int = 24) -> pa.Table:
        """The first tasks of a split, as a table."""
        return task_table(self._iter_tasks(split, examples))

    def evaluate_group(self, completions: Sequence[Any], as_of_index: int) -> list[Result]:
        """Score all the rollouts of one task together. Each is text, a list of messages or a list of content parts."""
        return to_results(self._evaluator.score([make_group(self._dataset, completions, as_of_index)]))

    def score(self, groups: object) -> pa.Table:
        """Score a table with a row for each group (`task_id`, `as_of_index`, `completions`), to a row a completion."""
        table = as_arrow(groups, "groups")
        if "completions" not in table.column_names:
            raise GateRunnerError("groups has no completions column")
        first_rows: dict[object, int] = {}
        parts = []
        for start in range(0, max(1, len(table)), _GROUPS_A_CHUNK):
            chunk = table.slice(start, _GROUPS_A_CHUNK)
            records = chunk.select([name for name in CHECKED_FIELDS if name in chunk.column_names]).to_pylist()
            checked = []
            for row, record in enumerate(records, start + 1):
                try:
                    checked.append(self._read_group(record))
                    if (key := group_key(record)) and first_rows.setdefault(key, row) != row:
                        raise GateRunnerError(split_group_message(key, f"row {first_rows[key]}"))
                except GateRunnerError as error:
                    raise GateRunnerError(f"groups, row {row}: {error}") from None
            parts.append(self._score_batch(records, checked).to_table(chunk))
        return pa.concat_tables(parts)

    def backtest(self, strategies: Sequence[str | Mapping[str, Any]], as_of_index: int) -> pl.LazyFrame:
        """The ledger: a row for each strategy, date and symbol that is held or sold. Strategies are text or dicts."""
        group = make_group(self._dataset, strategies, as_of_index)
        parsed = list(starmap(self._valid_strategy, enumerate(strategies)))
        tape, rows, _ = self._evaluator.stage([group.as_of_index])
        market, cutoff = self._dataset.locate(group.as_of_index)
        engine = self._evaluator.engine
        ledger = engine.ledger(tape, to_columns(parsed), np.repeat(rows, len(parsed)))
        return engine.labelled(ledger, tape, market.dates[cutoff:])

    def _iter_tasks(self, split: str, examples: int) -> Iterator[Task]:
        dataset = self._dataset
        cutoffs = dataset.first_cutoffs(require_choice("split", split, SPLITS), examples)
        return (
            Task(
                task_id=f"{split}-{number:06d}",
                question=self._question(cutoff),
                answer="",
                as_of_index=cutoff,
                as_of_date=dataset.date_of(cutoff),
                data_source=dataset.source,
                benchmark=self.identity,
            )
            for number, cutoff in enumerate(cutoffs)
        )

    def _question(self, as_of_index: int) -> str:
        return f"{market_section(self._dataset, as_of_index, blind=self._identity['blind'])}\n{self._instructions}"

    def _read_group(self, record: Record) -> Group:
        return read_group(record, self._dataset, self._identity)

    def _score_batch(self, records: Sequence[Record], groups: Sequence[Group]) -> ScoredBatch:
        return ScoredBatch(records, groups, self._evaluator.score(groups), self._dataset, self._identity)

    def _valid_strategy(self, number: int, strategy: object) -> Strategy:
        parsed = parse(completion_text(strategy_text(strategy)), self._evaluator.grammar)
        if isinstance(parsed, str):
            raise GateRunnerError(f"strategy {number} is invalid: {parsed}")
        return parsed
