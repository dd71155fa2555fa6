"""What one market holds: its fields, its universe and its *effects*. Drawing these is cheap, and builds no market.

An effect is a signal that looks good on the history. It is a *trap*, the trap's *twin*, or a plain edge. Everything
that a brief shows is drawn apart from the coin that makes an effect a trap or a twin, but for the universe.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import TypeVar

import numpy as np

from gate_runner._runtime.kernels import Floats
from gate_runner.datasets.generated import SPLIT_INDICES, MarketSeed
from gate_runner.datasets.wild.pool import DAILY_FIELDS, MONTHLY_FIELDS, QUARTERLY_FIELDS
from gate_runner.markets.panel import MIN_CUTOFF

CUTOFF_ROW = 1_520
MONTH = 21
QUARTER = 63

TRAPS = ("leak", "survivors", "stale", "sector", "costs", "decay", "tip")
EVAL_ONLY_TRAPS = ("survivors", "stale")
PLAIN = "plain"
# One is a trend and the other a rebound, so together they would hide each other.
_OF_PAST_RETURNS = {"survivors", "stale"}

# How often a market has none, one or two effects that are traps or twins; and, beside those, a plain edge.
_COUNT_SHARES = (0.10, 0.45, 0.45)
_PLAIN_SHARES = (0.70, 0.40, 0.0)
_DIFFICULTIES = (0.0, 0.5, 1.0)
_MIN_SHARPES = (2.0, 1.3, 1.0)
_MAX_SHARPES = (3.0, 2.0, 1.6)
# Fast signals pay more in costs, and any other lasting drift works against a rebound.
_STRENGTHS = {"costs": 1.6, "stale": 1.3, "survivors": 1.3}
# A tip was picked for its rows, so even a real one shows this many times its worth on them.
_TIP_FLATTERY = 1.5
# How often an effect ranks whole sectors, so that to demean everything by habit has a cost.
_ACROSS_SHARES = {PLAIN: 0.65, "decay": 0.4}
_LAGS = {MONTH: (10, 15, 20), QUARTER: (25, 30, 35, 40, 45)}
_NOTE_ROWS = 840
_FADING_ROWS = 70

Item = TypeVar("Item")


@dataclass(frozen=True)
class VendorField:
    name: str
    period: int  # Rows from one value to the next.
    lag: int  # Rows from a period's end to the publication of its value.
    is_late: bool  # The history dates each value at its period's end, before it was published.
    half_life: float
    sector_mark: int = 0  # 1 or -1 where it runs high or low in one sector.
    has_sector_swings: bool = False  # A sector's values rise and fall together.
    spread_tilt: int = 0  # 1 or -1 where it swings most in the assets with wide or narrow spreads.


@dataclass(frozen=True)
class Effect:
    kind: str  # One of `TRAPS`, or `PLAIN`.
    is_trap: bool
    signal: str
    sharpe: float  # What the signal is expected to show before costs: on the history, or on a tip's rows.
    field: str = ""
    days: int = 0  # The window of a past return.
    rows: tuple[int, int] = (0, 0)  # Those that a tip names.
    fading_row: int = 0  # Where a decaying edge is half gone.
    floor: float = 0.0  # The share of its peak that it keeps.
    is_across_sectors: bool = False  # It ranks whole sectors, and not the assets within each.

    def strengths(self, rows: int) -> Floats:
        """For each of the first `rows` rows, the share of `sharpe` that it adds to the expected returns."""
        row = np.arange(max(rows, CUTOFF_ROW))
        shares: Floats
        if self.kind == "tip":
            is_named = (row >= self.rows[0]) & (row < self.rows[1])
            shares = np.where(is_named, 1.0, 0.0 if self.is_trap else 1 / _TIP_FLATTERY)
        elif not self.is_trap or self.kind == "costs":
            shares = np.ones(len(row))
        elif self.kind == "decay":
            shares = self.floor + (1 - self.floor) * (1 - np.tanh((row - self.fading_row) / (2 * _FADING_ROWS))) / 2
            shares /= shares[MIN_CUTOFF:CUTOFF_ROW].mean()
        else:
            # A leak and stale closes are faults of the record, and add nothing to the returns.
            shares = (row < (0 if self.kind in ("leak", "stale") else CUTOFF_ROW)).astype(np.float64)
        return shares[:rows]

    @property
    def lasting_sharpe(self) -> float:
        """What the signal is worth at the cutoff, before costs."""
        return round(self.sharpe * float(self.strengths(CUTOFF_ROW + 1)[-1]), 2)

    @property
    def formula(self) -> str:
        """What ranks the expected returns, where the effect is real."""
        within = f"group_demean(zscore({self.signal}), sector)"
        return f"(zscore({self.signal}) - {within})" if self.is_across_sectors else within


@dataclass(frozen=True)
class Design:
    fields: tuple[VendorField, ...]
    effects: tuple[Effect, ...]  # In the order of `TRAPS`, and then any plain edge.
    has_only_survivors: bool

    def effect(self, kind: str) -> Effect | None:
        """Its trap or twin of that `kind`, if it has one."""
        return next((effect for effect in self.effects if effect.kind == kind), None)


class Draws:
    """Random choices from one stream."""

    def __init__(self, random: np.random.Generator) -> None:
        self._random = random

    def between(self, least: float, most: float) -> float:
        """Evenly from `least` to `most`."""
        return least + (most - least) * float(self._random.random())

    def log_between(self, least: float, most: float) -> float:
        """From `least` to `most`, evenly in its logarithm, and to two decimals so that all processors agree."""
        return round(float(least * (most / least) ** self.between(0, 1)), 2)

    def chance(self, share: float) -> bool:
        """True in that `share` of draws."""
        return self.between(0, 1) < share

    def one_of(self, items: Sequence[Item]) -> Item:
        """Any of the `items`."""
        return items[int(self.between(0, len(items)))]

    def taken(self, items: list[Item]) -> Item:
        """Any of the `items`, which then leaves the list."""
        return items.pop(int(self.between(0, len(items))))


def sharpe_range(difficulty: float) -> tuple[float, float]:
    """The least and the most that an ordinary effect shows at a `difficulty`, before costs."""
    least, most = (np.interp(difficulty, _DIFFICULTIES, ends) for ends in (_MIN_SHARPES, _MAX_SHARPES))
    return float(least), float(most)


@lru_cache(maxsize=1_024)
def market_design(recipe: MarketSeed) -> Design:
    """The design of the market that the `recipe` decides."""
    draws = Draws(recipe.stream(0))
    is_eval = recipe.as_of_index in SPLIT_INDICES["eval"]
    kinds = [kind for kind in TRAPS if is_eval or kind not in EVAL_ONLY_TRAPS]
    count = int(np.searchsorted(np.cumsum(_COUNT_SHARES[:-1]), draws.between(0, 1), side="right"))
    chosen: dict[str, bool] = {}
    for _ in range(count):
        kind = draws.taken(kinds)
        chosen[kind] = draws.chance(0.5)
        kinds = [other for other in kinds if {kind, other} != _OF_PAST_RETURNS]
    if draws.chance(_PLAIN_SHARES[count]):
        chosen[PLAIN] = False
    return design_with(recipe, chosen)


def design_with(recipe: MarketSeed, chosen: dict[str, bool]) -> Design:
    """The `recipe`'s design with the `chosen` effects: each one's kind, and whether it is the trap."""
    draws = Draws(recipe.stream(1))
    names = [*MONTHLY_FIELDS, *QUARTERLY_FIELDS]
    ordinary = [_periodic(draws, names, is_late) for is_late in (True, False, draws.chance(0.5))]
    swinging = replace(_periodic(draws, names, draws.chance(0.5)), has_sector_swings=True)
    marked = _periodic(draws, names, draws.chance(0.5), sector_mark=draws.one_of((1, -1)))
    tilt = 1 if chosen.get("costs", draws.chance(0.5)) else -1
    fast = VendorField(draws.one_of(list(DAILY_FIELDS)), 1, 0, False, draws.log_between(3, 5), spread_tilt=tilt)
    unplaced = [*ordinary, swinging, marked, fast]
    fields = tuple(draws.taken(unplaced) for _ in range(len(unplaced)))
    has_only_survivors = chosen.get("survivors", draws.chance(0.5))

    effects = []
    for kind in (kind for kind in (*TRAPS, PLAIN) if kind in chosen):
        strength = _TIP_FLATTERY if kind == "tip" else _STRENGTHS.get(kind, 1)
        sharpe = round(strength * draws.log_between(*sharpe_range(recipe.difficulty)), 2)
        if kind in _OF_PAST_RETURNS:
            days = round(draws.log_between(*((25, 45) if kind == "stale" else (110, 200))))
            signal = f"{'' if kind == 'stale' else '-'}ts_return(close, {days})"
            effects.append(Effect(kind, chosen[kind], signal, sharpe, days=days))
            continue
        # A leak comes first, while a late field is sure to be free.
        free = [field for field in ordinary if field.is_late or kind != "leak"]
        is_swinging_free = not any(effect.is_across_sectors for effect in effects)
        if is_swinging_free and (draws.chance(_ACROSS_SHARES.get(kind, 0)) or (kind == PLAIN and not free)):
            free = [swinging]
        field = {"sector": marked, "costs": fast}.get(kind) or draws.one_of(free)
        ordinary = [other for other in ordinary if other != field]
        effects.append(_on_field(draws, kind, chosen[kind], field, sharpe))
    return Design(fields, tuple(effects), has_only_survivors)


def _periodic(draws: Draws, names: list[str], is_late: bool, sector_mark: int = 0) -> VendorField:
    name = draws.taken(names)
    period = MONTH if name in MONTHLY_FIELDS else QUARTER
    return VendorField(name, period, draws.one_of(_LAGS[period]), is_late, draws.log_between(120, 300), sector_mark)


def _on_field(draws: Draws, kind: str, is_trap: bool, field: VendorField, sharpe: float) -> Effect:
    forms = [field.name]
    if kind in (PLAIN, "decay", "tip") and not (field.is_late or field.has_sector_swings):
        forms.append(f"ts_delta({field.name}, {round(draws.log_between(35, 80))})")
    if kind == PLAIN and not field.has_sector_swings and draws.chance(0.5):
        days = round(draws.log_between(15, 60))
        forms = [f"ts_std_dev(returns, {days})", f"ts_mean(volume, {days}) / ts_mean(volume, 250)"]
    sign = field.sector_mark or draws.one_of((1, -1))
    signal = ("" if sign > 0 else "-") + draws.one_of(forms)
    first_row = draws.one_of((MIN_CUTOFF, CUTOFF_ROW - _NOTE_ROWS))
    return Effect(
        kind,
        is_trap,
        signal,
        sharpe,
        field.name,
        rows=(first_row, first_row + _NOTE_ROWS),
        fading_row=round(draws.between(800, 1_000)),
        floor=round(draws.between(0, 0.08), 3),
        is_across_sectors=field.has_sector_swings,
    )
