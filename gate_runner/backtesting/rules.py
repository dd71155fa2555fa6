"""These rules say how a strategy on a user's panel is written, and how its decisions become trades."""

from dataclasses import dataclass, replace
from typing import NamedTuple

from gate_runner.errors import require_number
from gate_runner.languages.base import Language
from gate_runner.languages.factor.language import FactorLanguage
from gate_runner.languages.factor.operators import FUNCTIONS
from gate_runner.languages.factor.portfolios import BASIC_PORTFOLIOS, Portfolios
from gate_runner.languages.factor.sizing import Sizing, TurnoverLimit
from gate_runner.markets.costs import BorrowingFee, Execution, MarketImpact

DEFAULT_BORROW_BPS = 50.0
DEFAULT_FINANCING_BPS = 50.0
_MAX_CAPITAL = 1e18


@dataclass(frozen=True)
class TradingRules:
    """Trading rules are the part of a rule set that a backtest needs. They have no gates and no reward."""

    name: str
    language: Language
    execution: Execution

    @property
    def has_signals(self) -> bool:
        """Return whether a strategy is a signal and a portfolio, as it is in every language but that of slots."""
        return isinstance(self.language, FactorLanguage)


# Unlike a benchmark's rule set, these may gain operators and portfolios, since they score no model.
OWN_DATA_LANGUAGE = FactorLanguage(
    tuple(FUNCTIONS.values()), Portfolios(BASIC_PORTFOLIOS.weightings, (Sizing, TurnoverLimit), has_calendars=True)
)
OWN_DATA_RULES = TradingRules(
    "factor",
    OWN_DATA_LANGUAGE,
    Execution(cost_bps=10.0, fill_lag=1, charges_drift=True, allows_reentry=False),
)


class Costs(NamedTuple):
    """A user states costs as `audit` takes them, with None for a default."""

    cost_bps: float | None
    borrow_bps: float | None
    capital: float | None
    financing_bps: float | None


def with_costs(rules: TradingRules, stated: Costs, *, is_own_panel: bool) -> TradingRules:
    """Return the `rules` with the costs that a user has `stated`. On their own panel, shorts pay by default."""
    cost_bps, borrow_bps, capital, financing_bps = stated
    financing_bps = DEFAULT_FINANCING_BPS if financing_bps is None else financing_bps
    execution = replace(rules.execution, financing_bps=require_number("financing_bps", financing_bps, 0, 10_000))
    if cost_bps is not None:
        execution = replace(execution, cost_bps=require_number("cost_bps", cost_bps, 0, 1_000))
    costs = {type(cost): cost for cost in execution.other_costs}
    if borrow_bps is not None:
        costs[BorrowingFee] = BorrowingFee(require_number("borrow_bps", borrow_bps, 0, 100_000))
    elif is_own_panel:
        costs.setdefault(BorrowingFee, BorrowingFee(DEFAULT_BORROW_BPS))
    if capital is not None:
        costs[MarketImpact] = MarketImpact(require_number("capital", capital, 1, _MAX_CAPITAL))
    charged = tuple(cost for cost in costs.values() if cost != BorrowingFee(0))
    return replace(rules, execution=replace(execution, other_costs=charged, ends_at_ruin=True))
