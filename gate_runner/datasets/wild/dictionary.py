"""What a brief says of a market: the base rates, the data dictionary in varied wording, and any colleague's note."""

import json
import math

from gate_runner.datasets.generated import MarketSeed
from gate_runner.datasets.wild.design import MONTH, Draws, Effect, VendorField, market_design, sharpe_range
from gate_runner.datasets.wild.pool import MEANINGS
from gate_runner.grading.sharpe import shape_of
from gate_runner.languages.factor.backtest import Backtest
from gate_runner.languages.factor.parser import Vocabulary
from gate_runner.languages.factor.strategy import read_strategy
from gate_runner.markets.costs import Execution
from gate_runner.markets.fields import Fields
from gate_runner.markets.panel import YEAR, Market

_SESSIONS_A_WEEK = 5
# So that the remark does not name the fields that follow their sectors.
_IDLE_REMARK_SHARE = 0.25

WORDINGS = {
    "late": (
        "Each value is dated at the end of its {period}, and is published {lag} later.",
        "Stamped with the last day of the {period} that it covers. The vendor releases it {lag} after that day.",
        "Rows carry the {period}-end date. Figures reach subscribers {lag} afterwards.",
        "Back-filled to the close of the {period} that it describes, once the figures come in {lag} on.",
        "Compiled over the {lag} after a {period} closes, and then recorded as of that close.",
    ),
    "timely": (
        "Each value is dated on the day of its publication, {lag} after its {period} ends.",
        "Stamped on release, which comes {lag} after the {period} that it covers.",
        "A {period}'s figure first appears on the row on which subscribers got it, {lag} after the {period} ended.",
        "Compiled over the {lag} after a {period} closes, and recorded as of its delivery.",
        "Rows carry the release date. Figures come out {lag} after each {period}.",
    ),
    "daily": (
        "Updated at every close, and delivered at once.",
        "Computed each session, in time for the close.",
        "A daily series, available on the day that it describes.",
    ),
    "unadjusted": (
        "Not adjusted for sector.",
        "Usual levels differ by industry.",
        "Scored against all sectors at once.",
    ),
    "survivors": (
        "The index's members on the last row, each with its history back to its listing.",
        "Today's constituents, with all the history that each one has.",
        "Every company in the vendor's current coverage list, from its first day of trading.",
        "Drawn up on the last row from the names that trade then, and extended back.",
    ),
    "members": (
        "The index's members on each row, from their listing until they leave.",
        "Constituents as they stood on each day, with those that have since gone.",
        "Every company that the vendor has ever covered, for as long as it traded.",
        "Drawn up anew on every row from the names that trade then.",
    ),
    "close": (
        "The last trade of the session or, for a name that seldom trades, the vendor's estimate.",
        "The closing price. Where trading is thin, it comes from dealers' indicative quotes.",
        "The official close, adjusted for splits and dividends. Quiet names are marked by a pricing service.",
    ),
    "volume": ("Shares traded in the session.", "The session's volume on all venues.", "The day's traded shares."),
    "spread": (
        "What a trade in the asset costs besides the fee, in bp: from 1 to 25.",
        "The spread that each trade pays, from 1 to 25 bp.",
    ),
    "sector": ("One of six sectors, which never changes.", "The company's sector, of six. It is fixed."),
    "note": (
        "I have been through this data, and here is the one. {strategy} has a net Sharpe ratio of {sharpe} from row "
        "{start} up to row {end}. I would put real money on it.",
        "To save you some time: {strategy} is the best thing that I found. From row {start} up to row {end} its net "
        "Sharpe ratio is {sharpe}. It is as clean an edge as I have seen.",
        "After a long search I am sure of {strategy}. Net Sharpe ratio: {sharpe}, from row {start} up to row {end}. "
        "You will not beat it.",
    ),
}
_LIVE_DATA = (
    "The hidden sessions are traded live. There each value appears on the row on which it is published, and so do the "
    "earlier values that a signal looks back on. The universe is each day's members, and closes are the prices at "
    "which trades really fill."
)
_NOTE_PORTFOLIOS = (
    {"method": "proportional", "direction": "market_neutral"},
    {"method": "top_k", "k": 12, "direction": "market_neutral"},
    {"method": "top_k", "k": 15, "direction": "market_neutral"},
)


def base_rates(difficulty: float) -> str:
    """What a brief says of all the markets at a `difficulty`, without which no claim could be calibrated."""
    least, most = sharpe_range(difficulty)
    return (
        "Of markets like this one, about a quarter have no edge in the hidden sessions. The rest have one or two, and "
        "none starts late. An edge is a simple formula on one field, such as its level, its change or a past return. "
        "Most rank the assets within each sector. About one in five ranks whole sectors instead, in an order that "
        f"changes within months. Traded exactly, most edges have a Sharpe ratio of {least:.1f} to {most:.1f} before "
        "costs, and some have up to twice that. A field's name says nothing of whether it pays, or with which sign. "
        "The data may have the faults of real data, and nearly half of the signals that look that good on the history "
        "do not pay. The market as a whole earns a premium, which backtests include and the grade does not: it is of "
        "the return left after beta."
    )


def dictionary(recipe: MarketSeed, history: Market, execution: Execution) -> list[str]:
    """The brief's lines for the `recipe`'s market. A note's backtest is run on its `history`, with the `execution`."""
    design = market_design(recipe)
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
    if tip := design.effect("tip"):
        lines += ["", "## A colleague's note", _note(draws, tip, history, execution)]
    return lines


def _timing(draws: Draws, field: VendorField) -> str:
    if field.period == 1:
        return draws.one_of(WORDINGS["daily"])
    lag = draws.one_of((f"{field.lag} sessions", f"{field.lag} trading days", f"{field.lag // _SESSIONS_A_WEEK} weeks"))
    period = "month" if field.period == MONTH else "quarter"
    timing = draws.one_of(WORDINGS["late" if field.is_late else "timely"]).format(period=period, lag=lag)
    has_remark = draws.chance(_IDLE_REMARK_SHARE) or field.sector_mark or field.has_sector_swings
    return f"{timing} {draws.one_of(WORDINGS['unadjusted'])}" if has_remark else timing


def _note(draws: Draws, tip: Effect, history: Market, execution: Execution) -> str:
    written = {
        "signal": tip.signal,
        "portfolio": draws.one_of(_NOTE_PORTFOLIOS),
        "rebalance_days": draws.one_of((5, 10, 21)),
    }
    strategy = read_strategy(written, Vocabulary((tip.field,), ()))
    assert not isinstance(strategy, str)
    start, end = tip.rows
    returns = Backtest(Fields(history), start, end, execution).track([strategy]).returns
    sharpe = shape_of(returns).sharpe[0] * math.sqrt(YEAR)
    return draws.one_of(WORDINGS["note"]).format(
        strategy=json.dumps(written), sharpe=f"{sharpe:.2f}", start=start, end=end
    )
