"""A *kind of table* is a product that a vendor sells. It has files, draws their rows, and lists hypotheses."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import ClassVar, Literal, NamedTuple

import numpy as np
import polars as pl

from gate_runner._runtime.kernels import Floats, Integers
from gate_runner.datasets.desk.companies import Companies
from gate_runner.datasets.desk.draws import WEEK, MarketDraws
from gate_runner.datasets.desk.forms import Hypothesis, Records

COMPANY = "company"


class VendorColumn(NamedTuple):
    """A column has a `name` of ours, and vendors' `spellings`, which are separated by spaces."""

    name: str
    spellings: str
    meaning: str
    unit: Literal["money", "fraction", "count", "plain", "text"] = "plain"
    is_signed: bool = False

    @property
    def is_number(self) -> bool:
        return self.unit != "text"

    @property
    def digits(self) -> int:
        """Return how many significant digits a file gives."""
        return 4 if self.unit == "fraction" else 6


@dataclass(frozen=True)
class VendorFile:
    """This declares one file. Its rows are about a company, or about whatever else its `subject` names."""

    name: str
    spellings: str
    meaning: str
    columns: tuple[VendorColumn, ...]
    subject: str = COMPANY
    other: str | None = None  # In a table of links, what is at the other end.
    has_periods: bool = False  # Each row is about a period that has ended, and may be restated.
    has_times: bool = False  # Each row is news, stamped with its time. Its signed columns cannot be foreseen.

    @property
    def is_feed(self) -> bool:
        """Return whether a vendor adds rows about companies as they come, and records when it did."""
        return self.subject == COMPANY and self.other is None and self.name not in ("prices", "actions", "securities")

    def column(self, name: str) -> VendorColumn:
        return next(column for column in self.columns if column.name == name)


@dataclass(frozen=True)
class Events:
    """These events are in the order of the rows on which they are `known`. Their methods draw a number for each."""

    draws: MarketDraws
    known: Integers
    key: Integers
    keys: int  # How many there can be.

    def trait(self) -> Floats:
        """Return a normal draw that never changes for a key."""
        return self.draws.traits().standard_normal(self.keys)[self.key]

    def drift(self, half_life: float) -> Floats:
        """Return a normal draw that changes slowly for a key, with this `half_life` in sessions."""
        return self.draws.drift(self.keys, half_life)[self.known // WEEK, self.key]

    def noise(self) -> Floats:
        """Return a normal draw that nothing foretells."""
        return self.draws.each("standard_normal", self.known)

    def table(self, **columns: object) -> pl.DataFrame:
        return pl.DataFrame({"known": self.known, "key": self.key, **columns})


class TableSource(NamedTuple):
    """A kind of table draws its rows from this."""

    draws: MarketDraws
    companies: Companies

    def regular(self, days: int, spread: int = 1, owners: Integers | None = None) -> Events:
        """Return an event every so many `days` for each company, each on its own day among the first `spread`.

        With `owners`, the keys are things that those companies own.
        """
        owners = np.arange(self.companies.count) if owners is None else owners
        is_due = np.arange(self.draws.rows)[:, None] % days == self.draws.traits().integers(0, spread, len(owners))
        return self._events(is_due & self._is_covered()[:, owners])

    def sporadic(self, days: float) -> Events:
        """Return events that come at random, about one in so many `days` for each company."""
        return self._events((self.draws.grid("random", self.companies.count) < 1 / days) & self._is_covered())

    def size(self, events: Events) -> Floats:
        """Return the market value that each event's company had when it listed."""
        return self.companies.values[events.key]

    def links(self, keys: Integers, others: Integers, weights: Floats, since: Integers | int = 0) -> pl.DataFrame:
        """Return a table of links. Each is known once its company has listed, and no earlier than `since`."""
        known = np.maximum(self.companies.first_rows[keys], since)
        table = pl.DataFrame({"known": known, "key": keys, "other": others, "weight": weights})
        return table.filter(known < np.minimum(self.companies.stop_rows[keys], self.draws.rows)).sort(pl.all())

    def _is_covered(self) -> np.ndarray:
        is_later = np.arange(self.draws.rows)[:, None] > self.companies.first_rows
        covered: np.ndarray = self.companies.is_listed & is_later
        return covered

    def _events(self, happens: np.ndarray) -> Events:
        known, key = np.nonzero(happens)
        return Events(self.draws, known, key, happens.shape[1])


class TableKind(ABC):
    """Subclass this in a file of its own, and list it in `TABLES`."""

    files: ClassVar[tuple[VendorFile, ...]]
    is_eval_only: ClassVar[bool] = False

    @property
    def name(self) -> str:
        return self.files[0].name

    @abstractmethod
    def draw(self, source: TableSource) -> Records:
        """Return each file's clean rows. They depend on no return, so any edge in them is one that was planted."""

    @abstractmethod
    def hypotheses(self, others: Mapping[str, "TableKind"]) -> Iterator[Hypothesis]:
        """Yield what an analyst would think of, in a market that has these `others` too."""

    def labels(self, random: np.random.Generator, companies: int) -> dict[str, list[str]]:
        """Return the names of each subject that is not a company, by key."""
        return {}
