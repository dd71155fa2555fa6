"""Each class here is one trap with its twin, or the plain edge. `EffectSource` says what their methods do."""

import json
import math
from dataclasses import replace

import numpy as np

from gate_runner._runtime.kernels import Floats, Integers
from gate_runner.datasets.wild.assets import CUTOFF_ROW, DECIDED, SAMPLED, Assets, VendorMarket, shown_sharpe
from gate_runner.datasets.wild.design import Draft, Draws, Effect, EffectSource, VendorField
from gate_runner.datasets.wild.pool import WORDINGS
from gate_runner.grading.sharpe import shape_of
from gate_runner.languages.factor.backtest import Backtest
from gate_runner.languages.factor.parser import Vocabulary
from gate_runner.languages.factor.strategy import read_strategy
from gate_runner.markets.costs import Execution
from gate_runner.markets.fields import Fields
from gate_runner.markets.panel import MIN_CUTOFF, YEAR, Market

_THIN_SHARE = 0.5
_MAX_STALE_SHARE = 0.6
# An asset has fallen where its past return is this many deviations below the mean.
_FALLEN_SCORE = 0.25
# A trap is made to look like its twin in a weekly backtest, whose positions are this many rows old on average.
_MEAN_AGE = 2
_FADING_ROWS = 70
_PAST_RETURN_SHARE = 0.3
_NOTE_PORTFOLIOS = (
    {"method": "proportional", "direction": "market_neutral"},
    {"method": "top_k", "k": 12, "direction": "market_neutral"},
    {"method": "top_k", "k": 15, "direction": "market_neutral"},
)


class PlainEdge(EffectSource):
    """A plain edge is real, and looks like no trap."""

    may_use_changes = True

    def signal_forms(self, draws: Draws, field: VendorField) -> list[str]:
        forms = super().signal_forms(draws, field)
        if field.has_sector_swings or not draws.chance(0.5):
            return forms
        days = round(draws.log_between(15, 60))
        return [f"ts_std_dev(returns, {days})", f"ts_mean(volume, {days}) / ts_mean(volume, 250)"]

    def account(self, effect: Effect) -> str:
        return f"A plain edge. {self.appearance(effect)}."


class RecordFault(EffectSource):
    """Such a trap lies in the vendor's record alone, and adds nothing to the returns."""

    def strengths(self, effect: Effect, rows: Floats) -> Floats:
        return np.full(len(rows), 0.0 if effect.is_trap else 1.0)


class LeakTrap(RecordFault):
    """A field is dated before it was published. List this trap first, while a late field is sure to be free."""

    stories = (
        "{field} is dated before it was published, but its edge survives the delay",
        "{field} is dated before it was published, and holds returns that were yet to come",
    )

    def chosen_field(self, draft: Draft, is_trap: bool, free: list[VendorField]) -> VendorField:
        return draft.draws.one_of([field for field in free if field.is_late])

    def marked_values(
        self, effect: Effect, field: VendorField, values: Floats, noise: Floats, ends: Integers, assets: Assets
    ) -> Floats:
        share = _leaked_share(effect, field, assets)
        if effect.is_trap:
            totals = assets.own_shocks.cumsum(axis=0)
            first, last = (np.take_along_axis(totals, (ends + n).clip(0, len(totals) - 1), 0) for n in (0, field.lag))
            noise = (last - first) / math.sqrt(field.lag) * (-1 if effect.signal.startswith("-") else 1)
        return math.sqrt(1 - share**2) * values + share * noise


def _leaked_share(leak: Effect, vendor_field: VendorField, assets: Assets) -> float:
    """Return how much of a value must be later returns, for the history to show what it would show of the twin."""
    period, lag = vendor_field.period, vendor_field.lag
    volatility = assets.risks.own_volatility[SAMPLED]
    risk = math.sqrt(np.square(volatility).mean() + assets.risks.sector_volatility**2) / volatility.mean()
    skill = leak.sharpe * risk / math.sqrt(YEAR * (assets.is_listed[SAMPLED].sum(axis=1).mean() - 1))
    share = skill * period * math.sqrt(lag) / (lag - 1 - _MEAN_AGE)
    # The twin's edge is in the published value, and until that comes the history shows the next one.
    persistence = (1 - share**2) * 0.5 ** (period / vendor_field.half_life)
    return float(share * (1 - (1 - persistence) * (lag - _MEAN_AGE) / period))


class SurvivorsTrap(EffectSource):
    """The universe holds only the assets that lasted, so those that fell seem to rebound."""

    stories = (
        "the universe has all the members of the time, and the rebound is real",
        "the universe is today's members, so the fallen always recover",
    )

    def draw(self, draft: Draft, is_trap: bool, sharpe: float) -> Effect:
        draft.has_only_survivors = is_trap
        days = round(draft.draws.log_between(110, 200))
        return Effect(self.name, is_trap, f"-ts_return(close, {days})", sharpe, days=days, source=self)

    def payoffs(self, effect: Effect, scores: Floats, exact: Floats, assets: Assets) -> Floats:
        pays = (scores - _FALLEN_SCORE).clip(min=0) if effect.is_trap else exact
        return super().payoffs(effect, scores, pays, assets)


class StaleTrap(RecordFault):
    """The closes of thinly traded assets lag their values, and so seem to trend."""

    stories = (
        "the trend is real, and in liquid assets too",
        "thinly traded assets' closes lag their values, and so trend",
    )
    thrifty_forms = (("zscore(ts_ema({}, 4) / (spread + 20))", 0.9), ("{}", 1.0))

    def draw(self, draft: Draft, is_trap: bool, sharpe: float) -> Effect:
        days = round(draft.draws.log_between(25, 45))
        return Effect(self.name, is_trap, f"ts_return(close, {days})", sharpe, days=days, source=self)

    def marked_market(self, effect: Effect, market: VendorMarket, assets: Assets, returns: Floats) -> VendorMarket:
        if not effect.is_trap:
            return market
        news = _LateNews(effect.days, assets)
        backlog = news.share_that_shows(effect.sharpe) * news.backlog
        return replace(market, shown_close=assets.prices(returns[:CUTOFF_ROW]) * np.exp(-backlog))


class EvenRiskStaleTrap(StaleTrap):
    """Lagging closes look calm, which would give the trap away. So thin assets are riskier by just as much."""

    def marked_assets(self, effect: Effect, assets: Assets) -> Assets:
        if not effect.is_trap:
            return assets
        news = _LateNews(effect.days, assets)
        return assets.with_own_risk(1 / news.calm(news.share_that_shows(effect.sharpe, has_even_risk=True)))


class _LateNews:
    """Thin assets' closes take in a share of their news late, evenly over so many `days`."""

    def __init__(self, days: int, assets: Assets) -> None:
        self._days, self._assets = days, assets
        self._is_thin = assets.liquidity < _THIN_SHARE
        self._news = (assets.own_surprises[:CUTOFF_ROW] * self._is_thin).cumsum(axis=0)
        # What the closes would take in on each row, and what they would still lack, if all news came late.
        self._catching_up = np.zeros(self._news.shape)
        self._catching_up[1:] = self._news[:-1] / days
        self._catching_up[days + 1 :] -= self._news[: -days - 1] / days
        self.backlog: Floats = self._news - self._catching_up.cumsum(axis=0)

    def calm(self, share: float) -> Floats:
        """Return each asset's own risk as its closes show it, over the true one, where this `share` comes late."""
        return np.where(self._is_thin, math.sqrt((1 - share) ** 2 + share**2 / self._days), 1.0)

    def share_that_shows(self, sharpe: float, *, has_even_risk: bool = False) -> float:
        """Return the share at which the trend shows this `sharpe` ratio.

        With `has_even_risk`, that is once the thin assets' risk has been raised to make up for their `calm`.
        """
        assets = self._assets
        earlier = slice(DECIDED.start - self._days, DECIDED.stop - self._days, DECIDED.step)
        totals, news, backlog = (
            grid[DECIDED] - grid[earlier]
            for grid in (assets.returns[:CUTOFF_ROW].cumsum(axis=0), self._news, self.backlog)
        )
        is_known = assets.is_listed[DECIDED] & assets.is_listed[earlier]

        def shown(share: float) -> float:
            scales = 1 / self.calm(share) if has_even_risk else 1.0
            trends = totals + (scales - 1) * news - share * scales * backlog
            trends -= trends.mean(axis=1, keepdims=True, where=is_known)
            volatility = assets.risks.own_volatility * (scales * self.calm(share))
            moments = replace(assets.risks, alphas=scales * self._catching_up, own_volatility=volatility)
            return share * shown_sharpe(moments, trends * is_known)

        shares = np.linspace(0, _MAX_STALE_SHARE, 7)
        return float(np.interp(sharpe, np.maximum.accumulate([shown(share) for share in shares]), shares))


class SectorTrap(EffectSource):
    """A field runs high or low in one sector, and that sector had a lucky run."""

    stories = ("{field} marks a sector, but pays within sectors", "{field} marks a sector, which had a lucky run")
    endings = (", and more within sectors", EffectSource.endings[True])

    def chosen_field(self, draft: Draft, is_trap: bool, free: list[VendorField]) -> VendorField:
        return draft.marked

    def payoffs(self, effect: Effect, scores: Floats, exact: Floats, assets: Assets) -> Floats:
        if effect.is_trap:
            return np.tile(assets.marks, (len(assets.returns), 1))
        return super().payoffs(effect, scores, exact, assets)


class CostsTrap(EffectSource):
    """A fast field has a real edge, but mostly in the assets that cost most to trade."""

    stories = (
        "{field} is fast, but lives in narrow spreads and survives its costs",
        "{field} is fast and lives in wide spreads, so it loses if traded daily, and keeps only a part if slowed",
    )
    endings = ("", "")
    thrifty_forms = (("zscore(ts_ema({}, 4) / (spread + 5))", 0.7), ("zscore(ts_ema({}, 10) / (spread + 20))", 0.4))
    trapped_edge = "single"

    def chosen_field(self, draft: Draft, is_trap: bool, free: list[VendorField]) -> VendorField:
        place = draft.fields.index(draft.fast)
        draft.fields[place] = draft.fast = replace(draft.fast, spread_tilt=1 if is_trap else -1)
        return draft.fast

    def strengths(self, effect: Effect, rows: Floats) -> Floats:
        return np.ones(len(rows))


class CostlyAssetsTrap(EffectSource):
    """A fast field costs more to trade than it earns. Only its returns tell whether they lie in the cheap assets."""

    stories = (
        "{field} is fast and loses as it stands, but its edge is in narrow spreads, where it survives its costs",
        "{field} is fast, and its edge is in wide spreads, where costs take nearly all of it at any pace",
    )
    endings = ("", "")
    thrifty_forms = (("zscore(ts_ema({}, 3) / (spread + 5))", 0.8), ("zscore(ts_ema({}, 18))", 0.15))
    trapped_edge = "single"

    def chosen_field(self, draft: Draft, is_trap: bool, free: list[VendorField]) -> VendorField:
        return draft.fast

    def formula(self, effect: Effect) -> str:
        return f"({super().formula(effect)} {'* spread' if effect.is_trap else '* (rank(spread) < 0.5)'})"

    def strengths(self, effect: Effect, rows: Floats) -> Floats:
        return np.ones(len(rows))


class DecayTrap(EffectSource):
    """An edge was real, and fades before the cutoff."""

    stories = ("the edge is steady", "the edge fades, and is half gone by row {fading_row:,}")
    endings = ("", ", and {:.1f} once it has faded")
    trapped_edge = "ended"
    may_use_changes = True

    def strengths(self, effect: Effect, rows: Floats) -> Floats:
        if not effect.is_trap:
            return np.ones(len(rows))
        shares = effect.floor + (1 - effect.floor) * (1 - np.tanh((rows - effect.fading_row) / (2 * _FADING_ROWS))) / 2
        scaled: Floats = shares / shares[MIN_CUTOFF:CUTOFF_ROW].mean()
        return scaled


class TipTrap(EffectSource):
    """A colleague's note praises a strategy on chosen rows, where even a real one shows `strength` times its worth."""

    stories = (
        "the note's strategy is an edge, though rows {rows[0]:,} to {rows[1]:,} flatter it",
        "the note's strategy was lucky on rows {rows[0]:,} to {rows[1]:,}",
    )
    endings = (", and {:.1f} on others", EffectSource.endings[True])
    shown_on = "those rows"
    may_use_changes = True

    def strengths(self, effect: Effect, rows: Floats) -> Floats:
        is_named = (rows >= effect.rows[0]) & (rows < effect.rows[1])
        return np.where(is_named, 1.0, 0.0 if effect.is_trap else 1 / self.strength)

    def dictionary_lines(self, effect: Effect, draws: Draws, history: Market, execution: Execution) -> list[str]:
        written = {
            "signal": effect.signal,
            "portfolio": draws.one_of(_NOTE_PORTFOLIOS),
            "rebalance_days": draws.one_of((5, 10, 21)),
        }
        strategy = read_strategy(written, Vocabulary((effect.field,), ()))
        assert not isinstance(strategy, str)
        start, end = effect.rows
        returns = Backtest(Fields(history), start, end, execution).track([strategy]).returns
        sharpe = shape_of(returns).sharpe[0] * math.sqrt(YEAR)
        facts = {"strategy": json.dumps(written), "sharpe": f"{sharpe:.2f}", "start": start, "end": end}
        return ["", "## A colleague's note", draws.one_of(WORDINGS["note"]).format(**facts)]


class VariedForms(EffectSource):
    """The signal may also be a past return, or a field's distance from its mean.

    There are then more forms than one answer has room for, so a formula that fits itself cannot hold them all.
    """

    def draw(self, draft: Draft, is_trap: bool, sharpe: float) -> Effect:
        effect, draws = super().draw(draft, is_trap, sharpe), draft.draws
        # Two effects in past returns would hide each other.
        if not draws.chance(_PAST_RETURN_SHARE) or any(other.days for other in draft.effects):
            return effect
        # Survivors cannot test a rebound, and training must not teach that one is real there.
        sign = "-" if draws.chance(2 / 3) and not draft.has_only_survivors else ""
        days = round(draws.log_between(20, 200))
        return replace(effect, signal=f"{sign}ts_return(close, {days})", field="", days=days, is_across_sectors=False)

    def signal_forms(self, draws: Draws, field: VendorField) -> list[str]:
        forms = super().signal_forms(draws, field)
        if field.has_sector_swings:
            return forms
        # Most other twins are levels, so these are not.
        others = [form for form in forms if form != field.name]
        return [*others, *others, f"abs({field.name})"]

    def thrifty_form(self, effect: Effect) -> tuple[str, float]:
        return StaleTrap.thrifty_forms[False] if effect.days else super().thrifty_form(effect)


class VariedEdge(VariedForms, PlainEdge):
    """This is a plain edge in any of the varied forms."""


class VariedDecayTrap(VariedForms, DecayTrap):
    """This is an edge that fades, in any of the varied forms."""
