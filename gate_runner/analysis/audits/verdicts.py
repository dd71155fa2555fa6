"""Whether the data settles the verdict. Where it leaves open a question that decides it, there is none."""

import math
from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np

from gate_runner.analysis.audits.cash import us_cash
from gate_runner.analysis.audits.history import History
from gate_runner.analysis.audits.significance import Judgement, NothingToTestError, judge
from gate_runner.analysis.audits.tables import growth

# What is left after beta is as steady as interest if its volatility is below this.
_MAX_STEADY_VOLATILITY = 0.01
_MAX_INTEREST = 0.25
# Bills and deposits pay up to about this much more than the policy rate.
_MAX_SPREAD_OVER_POLICY = 0.01


class Alternative(NamedTuple):
    """Another reading of the same data."""

    case: str  # Such as "with the US policy rate on cash".
    way_out: str  # How the user settles which is right.
    history: History


class Outcome(NamedTuple):
    """An alternative's verdict, and its figures for the strategy that is best as the data stands."""

    case: str
    significant: bool
    p_value: float
    sharpe: float
    growth: float


class Verdict(NamedTuple):
    significant: bool | None
    doubts: list[str]  # Why there is none: each a cause, and the option that settles it.
    outcomes: list[Outcome]


def decide(judgement: Judgement, doubts: Iterable[str], alternatives: Iterable[Alternative]) -> Verdict:
    """The `judgement` stands unless there are `doubts`, or one of the `alternatives` would reverse it."""
    doubts = list(doubts)
    outcomes = []
    for case, way_out, history in alternatives:
        outcomes.append(outcome := outcome_of(judgement, case, history))
        if outcome.significant != judgement.significant:
            turn = "significant, but not" if judgement.significant else "not significant, but would be"
            doubts.append(f"the best is {turn} {case}; {way_out}")
    return Verdict(None if doubts else judgement.significant, doubts, outcomes)


def outcome_of(judgement: Judgement, case: str, history: History) -> Outcome:
    best, year = judgement.best, history.periods_per_year
    grown = growth(history.returns[best, history.life(best)], year)
    try:
        other = judge(history, judgement.trials, judgement.level)
    except NothingToTestError:
        return Outcome(case, False, 1.0, 0.0, grown)
    p_value = float(np.nan_to_num(other.p_values[best], nan=1.0))
    return Outcome(case, other.significant, p_value, float(other.evidence.shape.sharpe[best]) * math.sqrt(year), grown)


def unstated_cash(history: History) -> Iterator[Alternative]:
    way_out = "say what cash earned with --cash: a currency such as USD, a column, a file or none"
    yield Alternative("if cash earned the US policy rate", way_out, history.with_cash(us_cash(history.edges)))


def unstated_blanks(history: History) -> Iterator[Alternative]:
    if history.filled is not None:
        yield Alternative(
            "if its blanks are unknown returns",
            "pass --blanks flat or --blanks missing",
            history.without(history.filled),
        )


def unstated_benchmark(judgement: Judgement) -> Iterator[str]:
    if judgement.significant:
        yield "without a benchmark, market exposure would pass for skill; give --against, or --against none"


def steady_as_interest(judgement: Judgement) -> Iterator[str]:
    """For cash that is unstated or a policy rate. A small error in that is significant if nothing else is left."""
    history, evidence, best = judgement.history, judgement.evidence, judgement.best
    deviation = evidence.shape.deviation[best]
    alpha = evidence.shape.sharpe[best] * deviation * history.periods_per_year
    invested = 1.0 if history.net_exposure is None else float(history.net_exposure[best, history.life(best)].mean())
    error = _MAX_INTEREST if history.cash is None else _MAX_SPREAD_OVER_POLICY
    is_steady = deviation * math.sqrt(history.periods_per_year) < _MAX_STEADY_VOLATILITY
    if judgement.significant and is_steady and alpha < error * (invested - evidence.beta[best]):
        yield (
            f"the best's gain of {alpha:.2%} a year is as steady as interest; give --cash the column or file of what "
            "your cash earned, or --cash none"
        )
