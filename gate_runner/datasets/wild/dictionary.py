"""This module writes what a brief says of a market: the base rates, and the data dictionary in varied wording."""

from gate_runner.datasets.generated import MarketSeed
from gate_runner.datasets.wild.design import MONTH, Draws, VendorField, WildVersion, market_design
from gate_runner.datasets.wild.pool import MEANINGS, WORDINGS
from gate_runner.markets.costs import Execution
from gate_runner.markets.panel import Market

_SESSIONS_A_WEEK = 5
# So that the remark does not name the fields that follow their sectors.
_IDLE_REMARK_SHARE = 0.25

_LIVE_DATA = (
    "The hidden sessions are traded live. There each value appears on the row on which it is published, and so do the "
    "earlier values that a signal looks back on. The universe is each day's members, and closes are the prices at "
    "which trades really fill."
)


def base_rates(version: WildVersion, difficulty: float) -> str:
    """Return what a brief says of all the markets at a `difficulty`, without which no claim could be calibrated."""
    least, most = version.sharpe_range(difficulty)
    return version.base_rates.format(least=least, most=most)


def dictionary(version: WildVersion, recipe: MarketSeed, history: Market, execution: Execution) -> list[str]:
    """Return the brief's lines for the `recipe`'s market. Any backtest runs on its `history`, with the `execution`."""
    design = market_design(version, recipe)
    draws = Draws(recipe.stream(2))
    lines = [
        "",
        "## Data dictionary",
        f"- Universe: {draws.one_of(WORDINGS['survivors' if design.has_only_survivors else 'members'])}",
        *(f"- {name}: {draws.one_of(WORDINGS[name])}" for name in ("close", "volume", "spread", "sector")),
        "The vendor gives the other fields as scores, with a mean near 0 and a deviation near 1. Companies' months and "
        "quarters end on different days. A week is five rows.",
        *(f"- {field.name}: {MEANINGS[field.name]}. {_timing(draws, field)}" for field in design.fields),
        _LIVE_DATA,
    ]
    for effect in design.effects:
        lines += effect.source.dictionary_lines(effect, draws, history, execution)
    return lines


def _timing(draws: Draws, field: VendorField) -> str:
    if field.period == 1:
        return draws.one_of(WORDINGS["daily"])
    lag = draws.one_of((f"{field.lag} sessions", f"{field.lag} trading days", f"{field.lag // _SESSIONS_A_WEEK} weeks"))
    period = "month" if field.period == MONTH else "quarter"
    timing = draws.one_of(WORDINGS["late" if field.is_late else "timely"]).format(period=period, lag=lag)
    has_remark = draws.chance(_IDLE_REMARK_SHARE) or field.sector_mark or field.has_sector_swings
    return f"{timing} {draws.one_of(WORDINGS['unadjusted'])}" if has_remark else timing
