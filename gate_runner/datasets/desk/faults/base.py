"""A *fault* spoils a vendor's copy of a table. Some invent an edge, and the others hide a real one."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import ClassVar, NamedTuple

import numpy as np
import polars as pl

from gate_runner._runtime.kernels import Flags, Floats
from gate_runner.datasets.desk.companies import Companies
from gate_runner.datasets.desk.draws import FILE_ROWS, WEEK, MarketDraws
from gate_runner.datasets.desk.forms import Hypothesis, Measure, Records, View
from gate_runner.datasets.desk.history import WEEKLY_ROWS, returns_ahead, weekly_sharpe
from gate_runner.datasets.desk.tables.base import VendorColumn, VendorFile

_HINDSIGHT_ROWS = 40
_FIRST_TRY = 0.002


class Place(NamedTuple):
    """A fault can occur in this `file`. One that invents an edge makes this `hypothesis` look true."""

    file: VendorFile
    column: VendorColumn | None = None
    hypothesis: Hypothesis | None = None


class Case(NamedTuple):
    """A case is one fault in one market. Where it can be set, it adds this `sharpe` to its hypothesis' history."""

    fault: "Fault"
    place: Place
    sharpe: float


class Scene(NamedTuple):
    """A fault may read these, of the market that it spoils."""

    draws: MarketDraws
    companies: Companies
    records: Records  # The clean tables.
    returns: Floats  # By [row, asset], with NaN where there is no listing.

    def shown_sharpe(self, hypothesis: Hypothesis, tables: Records, returns: Floats | None = None) -> float:
        """Return how a `hypothesis` did in the history, with these `tables` or `returns` in place of the clean ones."""
        view = View({**self.records, **tables}, self.companies.is_listed, self.companies.sectors)
        ahead = returns_ahead(self.returns if returns is None else returns, WEEK)
        return weekly_sharpe(hypothesis.scores(view, WEEKLY_ROWS), ahead)


class Fault(ABC):
    """Subclass this in a file of its own, and list it in `FAULTS`."""

    name: ClassVar[str]
    chance: ClassVar[float]  # Of occurring in a market that has a place for it, at the default difficulty.
    story: ClassVar[str]  # For `explain`. It may name the {file} and the {column}.
    admission: ClassVar[str]  # What a vendor's notes say if they mention it.
    denial: ClassVar[str]
    invents: ClassVar[bool] = True
    is_eval_only: ClassVar[bool] = False
    companies_needed: ClassVar[float] = 1.0  # A fault that drops companies needs more, or the files' size would tell.

    @abstractmethod
    def places(self, files: Mapping[str, VendorFile], hypotheses: Sequence[Hypothesis]) -> Iterator[Place]:
        """Yield where it can occur in a market with these `files` and `hypotheses`."""

    def reactions(self, case: Case, scene: Scene) -> tuple[Floats, Floats] | None:
        """Return returns that it adds to the real market, which nobody can trade on, and their variance."""
        return None

    @abstractmethod
    def spoil(self, case: Case, scene: Scene, tables: Records) -> Records:
        """Return those of the vendor's `tables` that it changes. Rows in the files must depend on no later row."""

    def mend(self, case: Case) -> str | None:
        """Return a line of code that undoes it in a `table` as it is read, if a program needs one."""
        return None

    @abstractmethod
    def is_seen(self, place: Place, tables: Records) -> bool:
        """Return whether the files show it. The `tables` are read from them alone, with our names for the columns."""


def own_sources(files: Mapping[str, VendorFile], hypotheses: Sequence[Hypothesis]) -> Iterator[Place]:
    """Yield each hypothesis that is measured on a vendor's rows about the company itself, with the column it reads."""
    for hypothesis in hypotheses:
        if (source := hypothesis.form.source) is None or not (file := files[source.table]).is_feed:
            continue
        if (column := file.column(source.first_column)).unit != "count":
            yield Place(file, column, hypothesis)


def source_of(case: Case) -> Measure:
    """Return the measure that a `case` from `own_sources` spoils."""
    assert case.place.hypothesis and case.place.hypothesis.form.source
    return case.place.hypothesis.form.source


def strength_for(sharpe: float, shown: Callable[[float], float]) -> float:
    """Return the strength at which a fault adds this `sharpe`, given what is `shown` at any strength."""
    plain = shown(0)
    strength = _FIRST_TRY
    for _ in range(3):
        strength *= np.clip(sharpe / (shown(strength) - plain), -30, 30)
    return strength


def with_hindsight(case: Case, scene: Scene, table: pl.DataFrame, is_chosen: Flags) -> pl.DataFrame:
    """Return a `table` in whose chosen rows the case's column leans towards the returns that followed."""
    file, column, hypothesis = case.place
    assert column and hypothesis
    known, keys, values = (table[name].to_numpy() for name in ("known", "key", column.name))
    ahead = returns_ahead(scene.returns, _HINDSIGHT_ROWS)
    leanings = np.where(is_chosen, ahead[known.clip(max=FILE_ROWS - 1), keys] / ahead.std(), 0)
    sizes = np.abs(values)
    if column.is_signed:
        in_files = known < FILE_ROWS
        counts, sums = (np.bincount(keys, weights, scene.companies.count) for weights in (in_files, sizes * in_files))
        sizes = (sums / counts.clip(min=1))[keys]

    def leaning(strength: float) -> pl.DataFrame:
        moved = values + sizes * strength * leanings if column.is_signed else values * np.exp(strength * leanings)
        return table.with_columns(pl.Series(column.name, moved))

    return leaning(
        strength_for(case.sharpe, lambda strength: scene.shown_sharpe(hypothesis, {file.name: leaning(strength)}))
    )


def measured_columns(files: Mapping[str, VendorFile], hypotheses: Sequence[Hypothesis]) -> Iterator[Place]:
    """Yield each column of a vendor's that a hypothesis reads first."""
    yield from dict.fromkeys(Place(place.file, place.column) for place in own_sources(files, hypotheses))
