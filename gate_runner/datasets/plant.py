"""The setting `plant` turns any panel into independent markets, each with real noise and a known truth.

Changing any number here, or in the files that this one uses, changes what planted tasks score.
"""

import hashlib
import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pyarrow as pa

from gate_runner._runtime.kernels import Floats, Integers
from gate_runner.datasets import lab
from gate_runner.datasets.generated import SPLIT_INDICES, MarketGenerator, MarketSeed, OwnMarkets, nominal_dates
from gate_runner.datasets.plant_bias import Target, bias_for
from gate_runner.datasets.plant_edges import PanelEdge, base_rates, live_edge, weights_of
from gate_runner.datasets.plant_flips import FlippedTruth, RealReturns, signs_of
from gate_runner.errors import GateRunnerError
from gate_runner.markets.dataset import SharedMarket
from gate_runner.markets.fields import Fields
from gate_runner.markets.panel import YEAR, Dates, Market, warm_up_rows
from gate_runner.settings import Settings

PLANTS = ("edges", "none")
MIN_ASSETS = 5
# Of a wider panel, each market takes this many at random, so that the markets that are kept fit in memory.
MAX_ASSETS = 500
_STUDIED_YEARS = 5
_MIN_STUDIED_ROWS = 60
_FIRST_CLOSE = 100.0
_MIN_QUARTER = 12
_SOURCE = "real returns with random signs"


@dataclass(frozen=True, eq=False)
class Planter:
    """A planter makes the markets of one panel. All have the same number of rows, and the same nominal dates."""

    real: RealReturns
    starts: Integers  # The panel's rows on which a market can start.
    dates: Dates
    cutoff: int
    calendar: int
    periods_per_year: int
    has_edges: bool

    def market(self, recipe: MarketSeed, horizon: int) -> Market:
        """Return the market that a `recipe` draws. Its hidden rows are always the dataset's, whatever the `horizon`."""
        return self._market_and_edge(recipe, self._stretch(recipe))[0]

    def truth(self, recipe: MarketSeed) -> dict[str, Any]:
        """Return what the market of a `recipe` hides: as in `lab`, and the real date of its first row.

        A coin can lean only so far, so `gross_sharpe` is measured on the history, and may be below `drawn_sharpe`.
        """
        real = self._stretch(recipe)
        market, edge = self._market_and_edge(recipe, real)
        sharpe = 0.0
        if edge.formula and market.truth:
            rows = slice(warm_up_rows(self.calendar), edge.end_row or self.cutoff)
            weights = weights_of(edge.formula.text, Fields(market))[rows]
            sharpe = math.sqrt(self.periods_per_year) * market.truth.sharpe(weights, np.zeros(weights.shape), rows)
        return {
            "edge": edge.kind,
            "formula": edge.formula.text if edge.formula else "",
            "gross_sharpe": round(sharpe, 2),
            "drawn_sharpe": edge.gross_sharpe,
            "end_row": edge.end_row or 0,
            "real_first_date": str(real.market.dates[0]),
        }

    def _market_and_edge(self, recipe: MarketSeed, real: RealReturns) -> tuple[Market, PanelEdge]:
        symbols = tuple(f"A{number:03d}" for number in range(1, len(real.market.symbols) + 1))
        anonymous = replace(real.market, dates=self.dates, symbols=symbols, first_cutoff=self.cutoff)
        stretch = replace(real, market=anonymous)
        draws = recipe.stream(2).random(len(self.dates))
        market = stretch.flipped(signs_of(draws), _FIRST_CLOSE)
        first = warm_up_rows(self.calendar)
        found = live_edge(recipe, market, first, self.calendar) if self.has_edges else (PanelEdge("none"), np.zeros(0))
        if found is None:
            raise GateRunnerError(
                f"no edge can be planted on the panel from {real.market.dates[0]}, where too few assets' prices move "
                "apart: leave those dates out"
            )
        edge, weights = found
        bias = np.zeros(len(draws))
        if edge.formula:
            target = Target(
                sharpe=edge.gross_sharpe / math.sqrt(self.periods_per_year),
                studied=slice(first, self.cutoff),
                end_row=edge.end_row or len(draws),
                quarter=max(_MIN_QUARTER, self.calendar // 4),
            )
            bias = bias_for(edge.formula, weights, stretch, draws, target)
            market = stretch.flipped(signs_of(draws, bias), _FIRST_CLOSE)
        formulas = (edge.formula.text,) if edge.formula and edge.end_row is None else ()
        return replace(market, truth=FlippedTruth(stretch.moves, bias, formulas, self.periods_per_year)), edge

    def _stretch(self, recipe: MarketSeed) -> RealReturns:
        random = recipe.stream(1)
        start = int(self.starts[random.integers(len(self.starts))])
        rows = slice(start, start + len(self.dates))
        present = np.flatnonzero(np.isfinite(self.real.market.close[rows]).any(axis=0))
        return self.real.part(rows, random.permutation(present)[:MAX_ASSETS])


@dataclass(frozen=True, eq=False)
class PlantedMarkets(OwnMarkets):
    planter: Planter = field(kw_only=True, repr=False)

    @property
    def calendar(self) -> int:
        return self.planter.calendar

    @property
    def notes(self) -> tuple[str, ...]:
        return self.planter.real.market.notes

    def date_of(self, as_of_index: int) -> str:
        return str(self.planter.dates[self.planter.cutoff])


def planted_on(panel: SharedMarket, settings: Settings, key: int, difficulty: float) -> PlantedMarkets:
    """Return the dataset that the `settings` plant on a `panel`. `key` is their `generator_key`."""
    real = RealReturns.of(panel.market)
    calendar = panel.calendar
    cutoff, starts = _cutoff_and_starts(real, calendar, panel.horizon)
    dates = _nominal_dates(cutoff + panel.horizon, calendar)
    year = settings.periods_per_year or calendar
    planter = Planter(real, starts, dates, cutoff, calendar, year, has_edges=settings.plant == "edges")
    data_hash = hashlib.sha256(f"{panel.data_hash}:{settings.plant}:{key}:{difficulty}".encode()).hexdigest()[:16]
    family = MarketGenerator(
        cutoff,
        has_rates=False,
        market=planter.market,
        truth=planter.truth,
        base_rates=base_rates,
        truth_in_words=lab.LAB.truth_in_words,
        has_detailed_tools=True,
    )
    key = _markets_key(key, data_hash)
    return PlantedMarkets(
        name=panel.name,
        source=_SOURCE,
        seed=panel.seed,
        horizon=panel.horizon,
        data_hash=data_hash,
        has_rates=False,
        difficulty=difficulty,
        family=family,
        key=key,
        spread_bps=None,  # The panel has it already.
        sample=planter.market(MarketSeed(key, SPLIT_INDICES["eval"][0], difficulty), panel.horizon),
        planter=planter,
    )


def planted_kinds(identity: Mapping[str, Any], as_of_indices: Iterable[int]) -> pa.Table:
    """Return each task's `as_of_index` and kind of `edge`, from the `identity` of a record that has no secret."""
    key = _markets_key(identity["seed"], identity["data_hash"])
    indices = list(as_of_indices)
    edges = (lab.hidden_edge(MarketSeed(key, index, identity["difficulty"])) for index in indices)
    kinds = [edge.form if identity["plant"] == "edges" else "none" for edge in edges]
    return pa.table({"as_of_index": indices, "edge": kinds})


def _markets_key(key: int, data_hash: str) -> int:
    """Return a key that no other panel has, nor this one's placebos: shared draws would give an edge away."""
    return int.from_bytes(hashlib.sha256(f"{key}:{data_hash}".encode()).digest())


def _cutoff_and_starts(real: RealReturns, calendar: int, horizon: int) -> tuple[int, Integers]:
    """Return the rows before each market's cutoff, and the panel's rows on which one can start."""
    rows = len(real.moves)
    warm_up = warm_up_rows(calendar)
    needed = warm_up + max(_MIN_STUDIED_ROWS, min(calendar, YEAR)) + horizon
    way_out = "lower windows or window_days, or give a longer panel"
    if rows < needed:
        raise GateRunnerError(
            f"the panel is too short to plant on: it has {rows:,} dates, and a market needs {needed - horizon:,} of "
            f"history and {horizon:,} hidden: {way_out}"
        )
    counts = np.isfinite(Fields(real.market).grid("close"))[:, _distinct_assets(real.moves)].sum(axis=1)
    if counts.max() < MIN_ASSETS:
        raise GateRunnerError(
            f"the panel is too narrow to plant on: an edge ranks at least {MIN_ASSETS} assets, and it never has more "
            f"than {counts.max()} whose prices move and are no copies of each other: add assets"
        )
    # From each row, how many in a row are wide enough.
    stops = np.append(np.flatnonzero(counts < MIN_ASSETS), rows)
    room = stops[stops.searchsorted(np.arange(rows))] - np.arange(rows)
    if room.max() < needed:
        raise GateRunnerError(
            f"the panel is too narrow to plant on: a market needs {needed:,} dates in a row with at least {MIN_ASSETS} "
            f"assets, and the longest such run has {room.max():,}, from {real.market.dates[room.argmax()]}: add "
            "assets, or lower windows or window_days"
        )
    length = min(int(room.max()), warm_up + _STUDIED_YEARS * calendar + horizon)
    return length - horizon, np.flatnonzero(room >= length)


def _distinct_assets(moves: Floats) -> Integers:
    """Return one of each set of assets with the same returns, and none that never moves."""
    fingerprints = (moves * np.linspace(1, 2, len(moves))[:, None]).sum(axis=0).round(9)
    firsts = np.unique(fingerprints, return_index=True)[1]
    assets: Integers = firsts[moves[:, firsts].any(axis=0)]
    return assets


def _nominal_dates(rows: int, calendar: int) -> Dates:
    """Return dates that keep the panel's calendar, so that an exported market is read with the same one."""
    if calendar == YEAR:
        return nominal_dates(rows)
    unit, step = {12: ("M", 1), 52: ("D", 7)}.get(calendar, ("D", 1))
    dates: Dates = (nominal_dates(1).astype(f"datetime64[{unit}]") + step * np.arange(rows)).astype("datetime64[D]")
    return dates
