"""A design says what one market holds: its fields, its universe and its *effects*. Drawing one builds no market.

An effect is a signal that looks good on the history. It is a *trap*, the trap's *twin*, or a plain edge. Everything
that a brief shows is drawn apart from the coin that makes an effect a trap or a twin, but for the universe.
"""

import dataclasses
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import ClassVar, TypeVar

import numpy as np

from gate_runner._runtime.kernels import Floats, Integers
from gate_runner.datasets.generated import SPLIT_INDICES, MarketSeed
from gate_runner.datasets.wild.assets import CUTOFF_ROW, Assets, VendorMarket
from gate_runner.datasets.wild.pool import DAILY_FIELDS, MONTHLY_FIELDS, QUARTERLY_FIELDS
from gate_runner.languages.factor.backtest import DECISION_LAG
from gate_runner.markets.costs import Execution
from gate_runner.markets.panel import MIN_CUTOFF, Market

MONTH = 21
QUARTER = 63
_LAGS = {MONTH: (10, 15, 20), QUARTER: (25, 30, 35, 40, 45)}
_NOTE_ROWS = 840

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
    """An effect is one signal that looks good on one market's history."""

    kind: str  # The name of its `source`.
    is_trap: bool
    signal: str
    sharpe: float  # What the signal is expected to show before costs: on the history, or on a tip's rows.
    field: str = ""
    days: int = 0  # The window of a past return.
    rows: tuple[int, int] = (0, 0)  # Those that a tip names.
    fading_row: int = 0  # Where a decaying edge is half gone.
    floor: float = 0.0  # The share of its peak that it keeps.
    is_across_sectors: bool = False  # It ranks whole sectors, and not the assets within each.

    source: "EffectSource" = dataclasses.field(kw_only=True, repr=False)

    def strengths(self, rows: int) -> Floats:
        """Return, for each of the first `rows` rows, the share of `sharpe` that it adds to the expected returns."""
        return self.source.strengths(self, np.arange(max(rows, CUTOFF_ROW), dtype=np.float64))[:rows]

    @property
    def lasting_sharpe(self) -> float:
        """Return what the signal is worth at the cutoff, before costs."""
        return round(self.sharpe * float(self.strengths(CUTOFF_ROW + 1)[-1]), 2)

    @property
    def formula(self) -> str:
        """Return the formula that ranks the expected returns, where the effect is real."""
        return self.source.formula(self)


@dataclass(frozen=True)
class Design:
    fields: tuple[VendorField, ...]
    effects: tuple[Effect, ...]  # In the order of the version's traps, and then any plain edge.
    has_only_survivors: bool

    def effect(self, kind: str) -> Effect | None:
        """Return the market's trap or twin of that `kind`, if it has one."""
        return next((effect for effect in self.effects if effect.kind == kind), None)


class Draws:
    """Each method makes one random choice, from the same stream."""

    def __init__(self, random: np.random.Generator) -> None:
        self._random = random

    def between(self, least: float, most: float) -> float:
        """Draw a number evenly from `least` to `most`."""
        return least + (most - least) * float(self._random.random())

    def log_between(self, least: float, most: float) -> float:
        """Draw a number evenly in its logarithm, and round it to two decimals so that all processors agree."""
        return round(float(least * (most / least) ** self.between(0, 1)), 2)

    def chance(self, share: float) -> bool:
        """Return True in that `share` of draws."""
        return self.between(0, 1) < share

    def one_of(self, items: Sequence[Item]) -> Item:
        """Return any one of the `items`."""
        return items[int(self.between(0, len(items)))]

    def taken(self, items: list[Item]) -> Item:
        """Remove any one of the `items` from the list, and return it."""
        return items.pop(int(self.between(0, len(items))))


class Draft:
    """A draft is a design that is still being drawn. Every market has each sort of field, so that none shows a trap."""

    def __init__(self, draws: Draws, version: "WildVersion") -> None:
        self.draws = draws
        self._names = [*MONTHLY_FIELDS, *QUARTERLY_FIELDS]
        either_way = [draws.chance(0.5) for _ in range(version.ordinary_fields - 2)]
        self.ordinary = [self._periodic(is_late) for is_late in (True, False, *either_way)]
        self.swinging = replace(self._periodic(draws.chance(0.5)), has_sector_swings=True)
        self.marked = self._periodic(draws.chance(0.5), sector_mark=draws.one_of((1, -1)))
        tilt = draws.one_of(version.spread_tilts)
        name, half_life = draws.one_of(list(DAILY_FIELDS)), draws.log_between(*version.fast_half_lives)
        self.fast = VendorField(name, 1, 0, False, half_life, spread_tilt=tilt)
        unplaced = [*self.ordinary, self.swinging, self.marked, self.fast]
        self.fields = [draws.taken(unplaced) for _ in range(len(unplaced))]
        self.has_only_survivors = draws.chance(0.5)
        self.effects: list[Effect] = []

    def _periodic(self, is_late: bool, sector_mark: int = 0) -> VendorField:
        name = self.draws.taken(self._names)
        period = MONTH if name in MONTHLY_FIELDS else QUARTER
        lag = self.draws.one_of(_LAGS[period])
        return VendorField(name, period, lag, is_late, self.draws.log_between(120, 300), sector_mark)


@dataclass(frozen=True)
class EffectSource:
    """A source draws an effect, marks a market with it, and writes about it. Each trap is a subclass.

    Unless a subclass says otherwise, the signal is a vendor's field. The twin pays on every row, and the trap only
    before the cutoff.
    """

    name: str
    strength: float = 1.0  # Its Sharpe ratio on the history, over an ordinary effect's.
    across_share: float = 0.0  # How often it ranks whole sectors, so that to demean everything by habit has a cost.
    is_eval_only: bool = False
    excludes: tuple[str, ...] = ()  # The traps that are not drawn after it in one market.
    frequency: int = 1  # How often it is drawn, against the version's other traps.

    # Each pair is for the twin and then for the trap. A story may name the fields of the `Effect`.
    stories: ClassVar = ("the edge is real", "the edge ends at the cutoff")
    endings: ClassVar = ("", ", and {:.1f} without the trap")
    # The oracle may smooth a signal that trades much: the form, and the share of the Sharpe ratio left after costs.
    thrifty_forms: ClassVar = (("{}", 1.0), ("{}", 1.0))
    shown_on: ClassVar = "the history"
    trapped_edge: ClassVar = "none"  # What the trap leaves: "none", "ended" or "single".
    may_use_changes: ClassVar = False

    def draw(self, draft: Draft, is_trap: bool, sharpe: float) -> Effect:
        """Draw the trap or its twin, which shows this `sharpe` ratio. It may change the `draft`."""
        draws, used = draft.draws, {effect.field for effect in draft.effects}
        free = [field for field in draft.ordinary if field.name not in used]
        if draft.swinging.name not in used and (draws.chance(self.across_share) or not free):
            free = [draft.swinging]
        field = self.chosen_field(draft, is_trap, free or draft.ordinary)
        forms = self.signal_forms(draws, field)
        sign = field.sector_mark or draws.one_of((1, -1))
        signal = ("" if sign > 0 else "-") + draws.one_of(forms)
        first_row = draws.one_of((MIN_CUTOFF, CUTOFF_ROW - _NOTE_ROWS))
        return Effect(
            self.name,
            is_trap,
            signal,
            sharpe,
            field.name,
            rows=(first_row, first_row + _NOTE_ROWS),
            fading_row=round(draws.between(800, 1_000)),
            floor=round(draws.between(0, 0.08), 3),
            is_across_sectors=field.has_sector_swings,
            source=self,
        )

    def chosen_field(self, draft: Draft, is_trap: bool, free: list[VendorField]) -> VendorField:
        """Return the field that carries the effect. No other effect uses those that are `free`."""
        return draft.draws.one_of(free)

    def signal_forms(self, draws: Draws, field: VendorField) -> list[str]:
        """Return the signals on a `field` from which one is drawn."""
        if self.may_use_changes and not (field.is_late or field.has_sector_swings):
            return [field.name, f"ts_delta({field.name}, {round(draws.log_between(35, 80))})"]
        return [field.name]

    def formula(self, effect: Effect) -> str:
        """Return the formula that ranks the `effect`'s expected returns."""
        within = f"group_demean(zscore({effect.signal}), sector)"
        return f"(zscore({effect.signal}) - {within})" if effect.is_across_sectors else within

    def thrifty_form(self, effect: Effect) -> tuple[str, float]:
        """Return the one of `thrifty_forms` that suits the `effect`."""
        return self.thrifty_forms[effect.is_trap]

    def strengths(self, effect: Effect, rows: Floats) -> Floats:
        """Return, for each of these row numbers, the share of the `effect` that is in the expected returns."""
        return np.where(rows < CUTOFF_ROW, 1.0, 0.0 if effect.is_trap else 1.0)

    def payoffs(self, effect: Effect, scores: Floats, exact: Floats, assets: Assets) -> Floats:
        """Return expected returns by [row, asset], at any scale, from the signal's `scores` and its `exact` formula."""
        means = np.zeros(assets.returns.shape)
        np.multiply(exact, assets.risks.own_volatility[DECISION_LAG:], out=means[DECISION_LAG:])
        return means

    def marked_assets(self, effect: Effect, assets: Assets) -> Assets:
        """Return the `assets`, with any change that the `effect` needs before the market is built on them."""
        return assets

    def marked_values(
        self, effect: Effect, field: VendorField, values: Floats, noise: Floats, ends: Integers, assets: Assets
    ) -> Floats:
        """Return the `values` of the effect's own `field`, by [period, asset]. `ends` has each period's last row."""
        return values

    def marked_market(self, effect: Effect, market: VendorMarket, assets: Assets, returns: Floats) -> VendorMarket:
        """Return the finished `market`, with any fault that the `effect` puts in its history."""
        return market

    def dictionary_lines(self, effect: Effect, draws: Draws, history: Market, execution: Execution) -> list[str]:
        """Return the lines that the `effect` adds to the dictionary. They must not tell the trap from its twin."""
        return []

    def account(self, effect: Effect) -> str:
        """Return the sentences with which `explain` describes the `effect`."""
        story = self.stories[effect.is_trap].format(**vars(effect))
        ending = self.endings[effect.is_trap].format(effect.lasting_sharpe)
        return f"The {'trap' if effect.is_trap else 'twin of'} {self.name}: {story}. {self.appearance(effect)}{ending}."

    def appearance(self, effect: Effect) -> str:
        """Return a sentence, with no full stop, on what a backtest of the `effect` shows."""
        shown = f"As it stands, {effect.signal} should show a Sharpe ratio of about {effect.sharpe:.1f}"
        across = ", by ranking whole sectors" if effect.is_across_sectors else ""
        return f"{shown} on {self.shown_on}, before costs{across}"


@dataclass(frozen=True)
class WildVersion:
    """A version lists the traps and numbers of one dataset. A released one never changes: `replace` makes another."""

    traps: tuple[EffectSource, ...]
    plain: EffectSource  # It draws the edges that are neither traps nor twins.
    count_shares: tuple[float, ...]  # How often a market has none, one or two effects that are traps or twins.
    plain_shares: tuple[float, ...]  # For each of those counts, how often it also has a plain edge.
    sharpe_ranges: tuple[tuple[float, float], ...]  # Of an ordinary effect, at difficulties 0, 0.5 and 1.
    volume_response: float  # How far log volume rises on a shock of one deviation.
    base_rates: str  # For every brief, with the range of Sharpe ratios as `least` and `most`.
    ordinary_fields: int = 3  # Besides the three that swing with their sectors, mark a sector, and are fast.
    fast_half_lives: tuple[float, float] = (3, 5)  # The least and the most, in rows.
    spread_tilts: tuple[int, ...] = (1, -1)  # The fast field has one of these.

    def sharpe_range(self, difficulty: float) -> tuple[float, float]:
        """Return the least and the most that an ordinary effect shows at a `difficulty`, before costs."""
        least, most = (np.interp(difficulty, (0, 0.5, 1), ends) for ends in np.transpose(self.sharpe_ranges))
        return float(least), float(most)


@lru_cache(maxsize=1_024)
def market_design(version: WildVersion, recipe: MarketSeed) -> Design:
    """Return the design of the `recipe`'s market in this `version`."""
    draws = Draws(recipe.stream(0))
    traps = [trap for trap in version.traps if recipe.as_of_index in SPLIT_INDICES["eval"] or not trap.is_eval_only]
    traps = [trap for trap in traps for _ in range(trap.frequency)]
    count = int(np.searchsorted(np.cumsum(version.count_shares[:-1]), draws.between(0, 1), side="right"))
    chosen: dict[str, bool] = {}
    while traps and len(chosen) < count:
        trap = draws.taken(traps)
        chosen[trap.name] = draws.chance(0.5)
        traps = [other for other in traps if other.name not in (trap.name, *trap.excludes)]
    if draws.chance(version.plain_shares[count]):
        chosen[version.plain.name] = False
    return design_with(version, recipe, chosen)


def design_with(version: WildVersion, recipe: MarketSeed, chosen: Mapping[str, bool]) -> Design:
    """Return the `recipe`'s design with the `chosen` effects: each one's name, and whether it is the trap."""
    draft = Draft(Draws(recipe.stream(1)), version)
    for source in (*version.traps, version.plain):
        if source.name in chosen:
            sharpe = round(source.strength * draft.draws.log_between(*version.sharpe_range(recipe.difficulty)), 2)
            draft.effects.append(source.draw(draft, chosen[source.name], sharpe))
    return Design(tuple(draft.fields), tuple(draft.effects), draft.has_only_survivors)
