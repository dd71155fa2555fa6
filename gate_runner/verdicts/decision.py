"""This module is the one way from track records to a verdict, for audits and projects alike.

The best strategy must be significant as the data stands, and under each other *reading* of it. Where a reading that
the user could rule out would change the result, there is no verdict, but a *doubt* that says how to settle it.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import chain
from typing import Literal, NamedTuple

import numpy as np

from gate_runner.backtesting.backtests import Backtests
from gate_runner.backtesting.history import History
from gate_runner.grading.track import yearly_growth
from gate_runner.verdicts import readings
from gate_runner.verdicts.best import Best
from gate_runner.verdicts.crashes import could_crash, crash_score
from gate_runner.verdicts.evidence import weigh
from gate_runner.verdicts.look_ahead import hindsight_sign
from gate_runner.verdicts.readings import Reading
from gate_runner.verdicts.significance import LEVEL, Judgement, NothingToTestError, judge

# What is left after beta is as steady as interest if its volatility is below this.
_MAX_STEADY_VOLATILITY = 0.01
_MAX_INTEREST = 0.25
# Bills and deposits pay up to about this much more than the policy rate.
_MAX_SPREAD_OVER_POLICY = 0.01
CashStatement = Literal["unstated", "policy rate", "exact"]
_CRASHES = "once the cost of its rare crashes is allowed for"


@dataclass(frozen=True)
class Statements:
    """These statements are what the user has said, and they decide which readings are tried."""

    cash: CashStatement
    has_chosen_benchmark: bool = True
    trusts_timing: bool = False  # Nothing uses later data.
    # The time for questions is over, as at a project's look. A verdict must then hold whatever their answers.
    is_final: bool = False
    earlier_trials: int = 1  # How many strategies were tried on the rows before the record.


class ReadingOutcome(NamedTuple):
    """An outcome gives a reading's verdict, and its figures for the strategy that is best as the data stands."""

    case: str
    significant: bool
    p_value: float
    sharpe: float
    growth: float


class Doubt(NamedTuple):
    """A doubt says why there is no verdict, and what the user can do about it."""

    cause: str
    way_out: str

    def __str__(self) -> str:
        return f"{self.cause}; {self.way_out}"


class Decision(NamedTuple):
    """A decision holds a verdict, with all that it rests on."""

    judgement: Judgement  # Its p-value is the highest under the readings that must hold.
    significant: bool | None  # None where there is no verdict.
    doubts: list[Doubt]
    failures: list[str]  # The cases in which a result that is significant as the data stands is not.
    outcomes: list[ReadingOutcome]
    held: list[str]  # The harsher cases in which it is significant too.
    best: Best | None  # Its holdings, where it was run on a panel.


def decide(
    history: History,
    stated: Statements,
    backtests: Backtests | None = None,
    trials: int | None = None,
    level: float = LEVEL,
) -> Decision:
    """Return the verdict on the best strategy of a `history`, as one of so many `trials`, at this `level`.

    `backtests` says how the history was made, if it was on a panel. It raises `NothingToTestError` if nothing varies.
    """
    plain = judge(history, trials, level)
    best = None if backtests is None else Best(backtests, plain)
    test = _Test(plain, best, stated.earlier_trials)
    p_value = test.with_crashes(plain.p_value, history.only(plain.best))
    failures = [_CRASHES] if plain.p_value <= level < p_value else []
    outcomes = []
    doubts: dict[str, Doubt] = {}  # By way out, since one answer settles them all.

    # These can only take a verdict away, so they are tried on a significant one alone.
    for case, way_out, other in _harsher_readings(plain, stated, best) if p_value <= level else ():
        outcomes.append(outcome := test.outcome(case, other))
        if way_out is None or stated.is_final:
            p_value = max(p_value, outcome.p_value)
            failures += [] if outcome.significant else [case]
        elif not outcome.significant:
            doubts[way_out] = Doubt(f"the strategy is significant, but not {case}", way_out)
    judgement = plain.with_p_value(p_value)
    held = [outcome.case for outcome in outcomes if outcome.significant]

    for case, way_out, other in _open_readings(plain, stated, best):
        outcomes.append(outcome := test.outcome_of_search(case, other))
        if outcome.significant != judgement.significant and not failures:
            turn = "significant, but not" if judgement.significant else "not significant, but would be"
            doubts[str(way_out)] = Doubt(f"the strategy is {turn} {case}", str(way_out))
    asked = [*_doubts(judgement, stated, best), *(() if failures else doubts.values())]
    return Decision(judgement, None if asked else judgement.significant, asked, failures, outcomes, held, best)


def _harsher_readings(judgement: Judgement, stated: Statements, best: Best | None) -> Iterator[Reading]:
    """Yield the readings that can only take a verdict away. Each holds the best strategy alone."""
    if best is not None:
        yield from chain(readings.with_real_fills(best), readings.with_rebased_prices(best))
        yield from () if stated.trusts_timing else readings.without_bounce(best)
    alone, loadings = judgement.history.only(judgement.best), judgement.evidence.loadings[judgement.best]
    yield from readings.without_costs_of_benchmarks(alone, loadings)
    if stated.cash == "unstated":
        yield from readings.with_high_cash(alone, loadings)
        yield from readings.with_us_cash(alone) if stated.is_final else ()


def _open_readings(judgement: Judgement, stated: Statements, best: Best | None) -> Iterator[Reading]:
    """Yield the readings that can give a verdict as well as take one away. Each holds the whole search."""
    history, loadings = judgement.history, judgement.evidence.loadings[judgement.best]
    if best is not None:
        yield from chain(readings.without_jumps(best.backtests), readings.with_delisting_losses(best))
    if stated.cash == "unstated" and not stated.is_final:
        for reading in readings.with_us_cash(history):
            yield reading
            for other in readings.with_unclear_funding(reading.history, loadings):
                yield reading._replace(case=f"{reading.case}, and {other.case}", history=other.history)
    yield from readings.with_unclear_funding(history, loadings)
    yield from readings.with_unknown_blanks(history)


def _doubts(judgement: Judgement, stated: Statements, best: Best | None) -> Iterator[Doubt]:
    """Yield the doubts that need no other reading."""
    if not stated.trusts_timing:
        if best is None:
            sign = hindsight_sign(judgement.history, judgement.best) if judgement.significant else None
            remedy = "leave it out"
        else:
            sign = best.look_ahead_sign()
            remedy = (
                "correct its data's dates" if best.holdings.targets is None else "correct its dates or pass --delay"
            )
        if sign:
            cause = f"suspect look-ahead in the best, since {sign}"
            yield Doubt(cause, f"{remedy}, or pass --look-ahead none if it has none")
    if judgement.significant and not stated.has_chosen_benchmark:
        yield Doubt("without a benchmark, market exposure would pass for skill", "give --against, or --against none")
    if stated.cash != "exact" and best is not None and best.backtests.panel.lacks_interest:
        yield Doubt(
            "these exchange rates leave out the interest that each currency pays",
            "give --rates-path or --dataset ecb_fx_recent, or pass --cash none to test the prices alone",
        )
    elif stated.cash != "exact" and judgement.significant and (gain := steady_gain(judgement)) is not None:
        yield Doubt(
            f"the strategy's gain of {gain:.2%} a year is as steady as interest",
            "give --cash the column or file of what your cash earned, or --cash none",
        )


def steady_gain(judgement: Judgement) -> float | None:
    """Return the best strategy's yearly alpha if it is so steady that a small error in the rate on cash would explain
    it.
    """
    history, evidence, best = judgement.history, judgement.evidence, judgement.best
    deviation = evidence.shape.deviation[best]
    alpha = float(evidence.shape.sharpe[best] * deviation * history.periods_per_year)
    invested = 1.0 if history.net_exposure is None else float(history.net_exposure[best, history.life(best)].mean())
    error = _MAX_INTEREST if history.cash is None else _MAX_SPREAD_OVER_POLICY
    is_steady = deviation * math.sqrt(history.periods_per_year) < _MAX_STEADY_VOLATILITY
    return (
        alpha if is_steady and 0 < alpha < error * (invested - history.invested_by(evidence.loadings[best])) else None
    )


@dataclass(frozen=True, eq=False)
class _Test:
    """This class applies the test that the best strategy of a `judgement` faced to other returns of that strategy."""

    judgement: Judgement
    best: Best | None
    earlier_trials: int

    def outcome(self, case: str, alone: History) -> ReadingOutcome:
        """Test the best strategy's returns, which are all that `alone` holds, against the bar that the whole search
        set.
        """
        evidence = weigh(alone)
        p_value = self._p_value(float(evidence.score[0])) if evidence.is_tested[0] | evidence.is_replica[0] else 1.0
        p_value = self.with_crashes(p_value, alone)
        year = alone.periods_per_year
        sharpe = float(evidence.shape.sharpe[0]) * math.sqrt(year)
        grown = yearly_growth(alone.returns[0, alone.life(0)], year)
        return ReadingOutcome(case, p_value <= self.judgement.level, p_value, sharpe, grown)

    def with_crashes(self, p_value: float, alone: History) -> float:
        """Return the `p_value` of the returns in `alone`, once any rare crashes are allowed for."""
        evidence = weigh(alone)
        if not evidence.is_tested[0] or (p_value > self.judgement.level and not could_crash(evidence, 0)):
            return p_value
        crashes = crash_score(alone, evidence, self.best.earlier_returns if self.best else ())
        if crashes is None:
            return p_value
        # A search may have picked earlier rows with few crashes, so any help from them is charged for it.
        helped = 1 - (1 - self._p_value(crashes.with_earlier)) ** self.earlier_trials
        return max(self._p_value(crashes.score), min(p_value, helped))

    def outcome_of_search(self, case: str, history: History) -> ReadingOutcome:
        """Judge the whole search again on a `history` of all the strategies, in which another of them
        may be the best.
        """
        own = self.judgement
        try:
            other = judge(history, own.trials, own.level)
        except NothingToTestError:
            return self.outcome(case, history.only(own.best))
        outcome = replace(self, judgement=replace(other, best=own.best)).outcome(case, history.only(own.best))
        return outcome if other.best == own.best else outcome._replace(significant=other.significant)

    def _p_value(self, score: float) -> float:
        judgement = self.judgement
        return float(judgement.luck.p_values(np.array([score - judgement.gains[judgement.best]]))[0])


def outcome_with_delay(decision: Decision, late: History) -> ReadingOutcome:
    """Return the outcome of the best of a `decision` in `late`, which is the history with one more session of delay."""
    return _Test(decision.judgement, None, 1).outcome_of_search("one session later", late)
