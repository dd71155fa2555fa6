"""A `Dataset` gives tasks and scoring what they need from data. In a `SharedMarket`, all tasks share one market."""

import hashlib
import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pyarrow as pa

from gate_runner.errors import GateRunnerError, quoted, require_integer
from gate_runner.markets.costs import Execution
from gate_runner.markets.panel import MIN_CUTOFF, YEAR, Market, sessions_a_year

SPLITS = ("train", "eval")
_FIRST_TASK_ROW = 300
_TASK_STEP = 5
_TRAIN_SHARE = 0.70
_MAX_WINDOW_DAYS = 5_000

# From a brief's text to an answer.
Policy = Callable[[str], str]


def checked_windows(windows: object, window_days: object) -> tuple[int, int]:
    count = require_integer("windows", windows, 4, 20)
    if count % 2:
        raise GateRunnerError(f"windows must be even, not {count}")
    return count, require_integer("window_days", window_days, 20, _MAX_WINDOW_DAYS)


@dataclass(frozen=True, eq=False)
class Dataset(ABC):
    name: str
    source: str
    seed: int
    horizon: int
    data_hash: str
    has_rates: bool
    difficulty: float | None
    stated_periods_per_year: int | None = field(default=None, kw_only=True)

    @property
    def has_independent_tasks(self) -> bool:
        """Return whether no two tasks share a hidden row."""
        return False

    @property
    def calendar(self) -> int:
        """Return the number of sessions in a year of the market's dates."""
        return YEAR

    @property
    def periods_per_year(self) -> int:
        """Return the sessions a year that annual figures use, in a language that takes any calendar."""
        return self.stated_periods_per_year or self.calendar

    @property
    def knows_true_sharpe(self) -> bool:
        return self.any_market().truth is not None

    def base_rates(self) -> list[str]:
        """Return lines for a brief, on how often such markets have an edge. They say nothing of any one market."""
        return []

    def task_fields(self, as_of_index: int | None) -> tuple[str, ...]:
        """Return a task's numeric fields or, for None, those that all tasks have. Return none if they never vary."""
        return ()

    @property
    def has_dictionary(self) -> bool:
        """Return whether its briefs have a data dictionary, without which its histories may mislead."""
        return False

    def dictionary(self, as_of_index: int, execution: Execution) -> list[str]:
        """Return lines for a brief, on how the task's data was made. A quoted backtest pays the `execution`."""
        return []

    def cutoff_row(self, as_of_index: int) -> int:
        """Return a task's first hidden row, with no need to build its market."""
        return as_of_index

    @property
    def notes(self) -> tuple[str, ...]:
        """Return findings about the data."""
        return ()

    def evidence(self, as_of_index: int) -> list[str]:
        """Return lines for a brief, from which a reader can infer what the market hides."""
        return []

    def truth(self, as_of_indices: Iterable[int]) -> pa.Table | None:
        """Return what these tasks' markets hide, if that is known: for analysis, and never for a brief."""
        return None

    def truth_in_words(self, truth: Mapping[str, Any]) -> str:
        """Return a row of the table of truths as a line for a reader."""
        return ""

    @property
    def has_detailed_tools(self) -> bool:
        """Return whether its episodes get the rule set's detailed tools."""
        return False

    @property
    def has_files(self) -> bool:
        """Return whether its tasks are folders of vendors' files, which only a program can read."""
        return False

    def reference_policy(self, language: str) -> Policy | None:
        """Return a small policy that answers from the brief alone, if the dataset has one for this language."""
        return None

    def cutoff_on(self, day: np.datetime64) -> int:
        """Return the cutoff whose first hidden session is the first on or after a day."""
        raise GateRunnerError(f"all {self.name} tasks share one date: give the task's as_of_index")

    def first_cutoffs(self, split: str, examples: object) -> Sequence[int]:
        cutoffs = self.cutoffs(split)
        wanted = require_integer("examples", examples, 0)
        if wanted > len(cutoffs):
            raise GateRunnerError(
                f"{quoted(wanted)} {split} tasks were asked for, but {self.name} has {len(cutoffs):,} "
                f"with a horizon of {self.horizon:,} sessions"
            )
        return cutoffs[:wanted]

    @abstractmethod
    def cutoffs(self, split: str) -> Sequence[int]:
        """Return every `as_of_index` of a split, in the order in which tasks take them."""

    @abstractmethod
    def checked_cutoff(self, as_of_index: object) -> int:
        """Return the cutoff, or refuse one that cannot be scored."""

    @abstractmethod
    def locate(self, as_of_index: int) -> tuple[Market, int]:
        """Return a task's market, and its first hidden row there."""

    @abstractmethod
    def any_market(self) -> Market:
        """Return a market with the symbols and fields that all have. `task_fields` gives any that differ."""

    @abstractmethod
    def history(self, as_of_index: int | None) -> tuple[Market, int]:
        """Return a market, and how many of its rows come before a cutoff, which need not leave room for a task."""

    @abstractmethod
    def date_of(self, as_of_index: int) -> str:
        """Return the date of a task's first hidden row."""


@dataclass(frozen=True, eq=False)
class SharedMarket(Dataset):
    market: Market

    @property
    def calendar(self) -> int:
        return sessions_a_year(self.market.dates)

    @property
    def notes(self) -> tuple[str, ...]:
        return self.market.notes

    def cutoffs(self, split: str) -> Sequence[int]:
        """Return a split's cutoffs. An embargo keeps every training task's hidden rows before the first eval cutoff."""
        self._require_room_for_a_task()
        # A weekly or monthly panel has a shorter warm-up, and its tasks are as far apart in time.
        scale = self.market.first_cutoff / MIN_CUTOFF
        first = round(_FIRST_TASK_ROW * scale)
        step = max(1, round(_TASK_STEP * scale))
        last = len(self.market.dates) - self.horizon - 1
        boundary = first + math.floor(_TRAIN_SHARE * (last - first))
        random = np.random.default_rng(self.seed)
        train = random.permutation(np.arange(first, boundary - self.horizon + 1, step))
        held_out = random.permutation(np.arange(boundary, last, step))
        order: list[int] = (train if split == "train" else held_out).tolist()
        return order

    def checked_cutoff(self, as_of_index: object) -> int:
        self._require_room_for_a_task()
        return require_integer(
            "as_of_index", as_of_index, self.market.first_cutoff, len(self.market.dates) - self.horizon
        )

    def locate(self, as_of_index: int) -> tuple[Market, int]:
        return self.market, as_of_index

    def any_market(self) -> Market:
        return self.market

    def history(self, as_of_index: int | None) -> tuple[Market, int]:
        rows = len(self.market.dates)
        return self.market, rows if as_of_index is None else require_integer("as_of_index", as_of_index, 1, rows)

    def date_of(self, as_of_index: int) -> str:
        return str(self.market.dates[as_of_index])

    def cutoff_on(self, day: np.datetime64) -> int:
        self._require_room_for_a_task()
        first = self.market.dates[self.market.first_cutoff]
        last = self.market.dates[-self.horizon]
        if not first <= day <= last:
            raise GateRunnerError(f"cutoff must be from {first} to {last}, not {day}")
        return int(self.market.dates.searchsorted(day))

    def _require_room_for_a_task(self) -> None:
        if (rows := len(self.market.dates)) < (needed := self.market.first_cutoff + self.horizon):
            raise GateRunnerError(
                f"{self.name} has {rows:,} dates, but these windows need {needed:,}: lower windows or window_days"
            )


def generated_hash(recipe: str, sample: Market) -> str:
    """Return a digest of a generator and a few closes, rounded as the last bits of `exp` differ between processors."""
    closes = ",".join(f"{close:.6g}" for close in sample.close[sample.first_cutoff])
    return hashlib.sha256(f"{recipe}:{closes}".encode()).hexdigest()[:16]
