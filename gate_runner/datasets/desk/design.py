"""A market's *design* is chosen before any row is drawn: its tables, their layouts, its edge and its faults."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import TypeVar

import numpy as np

from gate_runner.datasets.desk.draws import MarketDraws
from gate_runner.datasets.desk.faults.base import Case, Fault
from gate_runner.datasets.desk.forms import MARKET_VALUE, Among, Hypothesis
from gate_runner.datasets.desk.layouts import FileLayout, draw_layout
from gate_runner.datasets.desk.tables.base import TableKind, VendorFile
from gate_runner.datasets.desk.tables.exchange import EXCHANGE_FILES, PRICE_HYPOTHESES
from gate_runner.datasets.generated import SPLIT_INDICES, MarketSeed

NO_EDGE_SHARE = 0.25
# An edge is this often one that nobody would think of, so that a list of hypotheses is never certain.
_ODD_SHARE = 0.04
_DIFFICULTIES = (0, 0.5, 1)
# Before costs, traded weekly, at each of those difficulties. Costs take about 0.15.
_LEAST_SHARPES, _MOST_SHARPES = (2.0, 1.15, 0.8), (3.0, 1.65, 1.2)
_FAULT_RATES = (0.3, 1.0, 1.3)
_COLLEAGUE_SHARE, _SOUND_SHARE = 0.35, 0.25

_Option = TypeVar("_Option")


@dataclass(frozen=True, eq=False)
class DeskVersion:
    """A version lists the kinds of table and of fault. A new kind belongs in a new version, under a new name."""

    tables: tuple[TableKind, ...]
    faults: tuple[Fault, ...]


@dataclass(frozen=True, eq=False)
class DeskDesign:
    version: DeskVersion
    seed: MarketSeed
    listed: int  # About how many companies are listed at a time.
    tables: tuple[TableKind, ...]
    layouts: Mapping[str, FileLayout]  # By our name for each file.
    hypotheses: tuple[Hypothesis, ...]
    edge: Hypothesis | None
    sharpe: float  # The edge's.
    cases: tuple[Case, ...]
    possible_faults: tuple[Fault, ...]  # Those of its split.
    colleague: Hypothesis | None  # What a colleague's program trades, if the task has one.

    def of_seed(self, seed: MarketSeed) -> "DeskDesign":
        """Return the design of another market of the same version."""
        return draw_design(self.version, seed)

    @property
    def files(self) -> dict[str, VendorFile]:
        return {name: layout.file for name, layout in self.layouts.items()}

    @property
    def twins(self) -> list[Fault]:
        """Return the faults that could have invented the real edge."""
        real = [self.edge] if self.edge else []
        return [
            fault
            for fault in self.possible_faults
            if any(place.hypothesis in real for place in fault.places(self.files, real))
            and fault not in [case.fault for case in self.cases]
        ]


def sharpe_range(difficulty: float) -> tuple[float, float]:
    """Return the least and the greatest Sharpe ratio of an edge, before costs, at a `difficulty`."""
    least, most = (float(np.interp(difficulty, _DIFFICULTIES, ends)) for ends in (_LEAST_SHARPES, _MOST_SHARPES))
    return least, most


@lru_cache(maxsize=256)
def draw_design(version: DeskVersion, seed: MarketSeed) -> DeskDesign:
    """Return the design of the `seed`'s market. Faults are placed with no regard to the edge, but never invent it."""
    random = MarketDraws(seed, "design").traits()
    is_eval = seed.as_of_index in SPLIT_INDICES["eval"]
    pool = [kind for kind in version.tables if is_eval or not kind.is_eval_only]
    tables = {pool[place].name: pool[place] for place in random.permutation(len(pool))[: random.integers(3, 6)]}
    files = {file.name: file for file in (*EXCHANGE_FILES, *(file for kind in tables.values() for file in kind.files))}
    hypotheses = (*PRICE_HYPOTHESES, *(one for kind in tables.values() for one in kind.hypotheses(tables)))
    sharpes = sharpe_range(seed.difficulty)

    edge = _one_of(random, hypotheses) if random.random() > NO_EDGE_SHARE else None
    faults = tuple(fault for fault in version.faults if is_eval or not fault.is_eval_only)
    cases: list[Case] = []
    for fault in faults:
        # Two faults of one sort in a vendor's file would cover each other's traces.
        taken = [case.place.file for case in cases if case.fault.invents == fault.invents and case.place.file.is_feed]
        places = [place for place in fault.places(files, hypotheses) if place.file not in taken]
        if places and random.random() < fault.chance * np.interp(seed.difficulty, _DIFFICULTIES, _FAULT_RATES):
            place = _one_of(random, places)
            if edge is None or place.hypothesis != edge:
                cases.append(Case(fault, place, 1.15 * random.uniform(*sharpes)))

    colleague = None
    if random.random() < _COLLEAGUE_SHARE:
        invented = [case.place.hypothesis for case in cases if case.fault.invents]
        colleague = edge if random.random() < _SOUND_SHARE else _one_of(random, invented or [None])
    if edge and edge != colleague and random.random() < _ODD_SHARE:
        edge = Hypothesis(
            f"odd {edge.name}", "It has no good reason.", Among(edge.form, MARKET_VALUE, True), -edge.sign
        )
    listed = random.uniform(75, 125) * np.prod([case.fault.companies_needed for case in cases])
    layouts = {name: draw_layout(file, MarketDraws(seed, f"layout {name}").traits()) for name, file in files.items()}
    sharpe = random.uniform(*sharpes) if edge else 0.0
    return DeskDesign(
        version,
        seed,
        round(listed),
        tuple(tables.values()),
        layouts,
        hypotheses,
        edge,
        sharpe,
        tuple(cases),
        faults,
        colleague,
    )


def _one_of(random: np.random.Generator, options: Sequence[_Option]) -> _Option:
    return options[int(random.integers(len(options)))]
