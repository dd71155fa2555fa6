"""The careful researcher reads the data dictionary, and tests each candidate for the faults of real data.

It sees only the brief and the tools. Its claims come from Bayes' rule, with the brief's range of edges.
"""

import math
import re
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np

from gate_runner.grading.rewards import MAX_SHARPE
from gate_runner.markets.panel import YEAR
from gate_runner.research.brief_facts import BriefFacts, read_brief
from gate_runner.research.language import ABSTAIN
from gate_runner.research.reasons import Say, say_nothing
from gate_runner.research.researchers import Call, other_windows, study_figures
from gate_runner.research.tools import PERSISTENCE_ROWS
from gate_runner.tools.tool import Figures

# Most signals have values from this row on, so the default start would waste half a year.
_FIRST_ROW = 120
_PORTFOLIO = {"method": "proportional", "direction": "market_neutral"}
# To divide by this leaves the other assets null, and so out of the ranking.
_LIQUID = "(rank(spread) < 0.5)"
_PRICES = "close"
_MIN_REFINED_SHARPE = 0.9
_MAX_REFINED = 3
_MIN_KEPT_SHARPE = 0.15
_MAX_KEPT = 4
_MIN_CLAIM = 0.15
_MIN_TIP_ROWS = 200
# What a fading edge shows in each fifth, over its mean.
_FADING = np.array([1.9, 1.85, 1.35, 0.4, 0.1])
# The odds that a trend comes from stale closes, before it is split by spread.
_STALE_ODDS = 0.5


class SignalPrior(NamedTuple):
    """This is what is believed of one kind of signal before any test."""

    steady: float  # The chance that it is an edge.
    fading: float  # The chance that it was one.
    sizes: tuple[float, float]  # What such an edge shows, over the ends of the brief's range.
    kept: float  # The share of that which is usually left after costs.
    first_fifth: float = 1.0  # The share that shows in the first fifth, where a long window is still filling.


PRIORS = {
    "level": SignalPrior(0.005, 0.002, (0.9, 1.2), 0.9),
    "late level": SignalPrior(0.035, 0.002, (0.85, 1.1), 0.9),
    "unadjusted level": SignalPrior(0.04, 0.002, (0.9, 1.25), 0.9),
    "change": SignalPrior(0.02, 0.011, (0.9, 1.2), 0.8),
    "distance": SignalPrior(0.022, 0.011, (1.0, 1.2), 0.9),
    "across": SignalPrior(0.028, 0.012, (0.7, 1.1), 0.9, first_fifth=0.7),
    "return": SignalPrior(0.04, 0.025, (0.9, 1.4), 0.8),
    "activity": SignalPrior(0.025, 0.0, (0.9, 1.2), 0.8),
    "fast": SignalPrior(0.12, 0.0, (1.5, 1.9), 0.55),
    "tip": SignalPrior(0.5, 0.0, (1.0, 1.0), 0.9),
}


class SignalHypothesis(NamedTuple):
    """A hypothesis is that one signal pays."""

    kind: str  # Its key in the priors.
    field: str  # Two signals on one field are one finding.
    signal: str
    lag: int = 0  # Rows from the date of a value to its publication.
    shown: float = 0.0  # Its Sharpe ratio on the history, before costs.
    expected: float = 0.0  # The same on the hidden sessions.
    persistence: float = 0.0  # Of its ranks, from one row to the next.

    @property
    def tested(self) -> str:
        """Return the form that the history can fairly test."""
        published = f"ts_delay({self.signal}, {self.lag})" if self.lag else self.signal
        # A sector's usual level may only mark a lucky run.
        return self._ranking(f"{published} - ts_mean({published}, 200)" if self.kind == "across" else published)

    @property
    def traded(self) -> str:
        """Return the form to trade live, where values already come late."""
        return self._ranking(self.signal)

    def expected_at(self, days: int) -> float:
        """Return what is left of `expected` when the portfolio is rebalanced only every so many `days`."""
        return self.expected * sum(self.persistence**age for age in range(days)) / days

    def _ranking(self, signal: str) -> str:
        within = f"group_demean({signal}, sector)"
        if self.kind == "across":
            return f"{signal} - {within}"
        return f"{within} / {_LIQUID}" if self.kind == "fast" else within


def careful_researcher(question: str, call: Call, say: Say = say_nothing) -> dict[str, Any]:
    """Screen, test what looks good, and claim what is left. Takes the brief and the tools, and gives the answer."""
    facts = read_brief(question)
    return Inquiry(facts, call, say).answer(list(first_hypotheses(facts)))


def first_hypotheses(facts: BriefFacts) -> Iterator[SignalHypothesis]:
    """Yield the simple signals of a market with these `facts`. A field that a note names is tried in its form alone."""
    for name in facts.fields:
        lag = facts.lags.get(name, 0)
        if name in facts.daily:
            yield SignalHypothesis("fast", name, name)
        elif facts.tip and name == facts.tipped_field:
            yield SignalHypothesis("tip", name, facts.tip["signal"], lag)
        else:
            level = "unadjusted level" if name in facts.unadjusted else "late level" if lag else "level"
            yield SignalHypothesis(level, name, name, lag)
            yield SignalHypothesis("distance", name, f"abs({name})", lag)
            if not lag:
                yield SignalHypothesis("change", name, f"ts_delta({name}, 55)")
            if name in facts.unadjusted:
                yield SignalHypothesis("across", name, name, lag)
    for days in (30, 70, 150):
        yield SignalHypothesis("return", _PRICES, f"ts_return(close, {days})")
    yield SignalHypothesis("activity", "returns", "ts_std_dev(returns, 30)")
    yield SignalHypothesis("activity", "volume", "ts_mean(volume, 30) / ts_mean(volume, 250)")


class Inquiry(NamedTuple):
    """An inquiry tests hypotheses on one market, and says why before each call."""

    facts: BriefFacts
    call: Call
    say: Say = say_nothing
    priors: Mapping[str, SignalPrior] = PRIORS

    def answer(self, hypotheses: list[SignalHypothesis]) -> dict[str, Any]:
        """Return the answer that is left of these `hypotheses` after their tests."""
        found = self._screened([one for one in hypotheses if one.kind != "tip"])
        found = _best_by_field([*found, *self._refined(found)])
        found = [self._unless_a_fault_of_closes(one) if one.kind == "return" else one for one in found]
        found += [self._beyond_the_note(one) for one in hypotheses if one.kind == "tip"]
        return self._traded([one for one in _best_by_field(found) if abs(one.expected) >= _MIN_KEPT_SHARPE][:_MAX_KEPT])

    def _screened(self, hypotheses: list[SignalHypothesis]) -> list[SignalHypothesis]:
        first = [one for one in hypotheses if one.kind not in ("change", "distance", "across")]
        late = [one.field for one in first if one.lag]
        self.say("screen")
        if late:
            self.say("delay", fields=late)
        if daily := [one.field for one in first if one.kind == "fast"]:
            self.say("fast", fields=daily)
        found = self._studied(first)
        if others := [one for one in hypotheses if one not in first]:
            if best := max(found, key=lambda one: abs(one.shown), default=None):
                self.say("best so far", signal=best.signal, sharpe=best.shown)
            self.say("other forms")
            if across := [one.field for one in others if one.kind == "across"]:
                self.say("across", fields=across)
            found += self._studied(others)
        return found

    def _refined(self, found: list[SignalHypothesis]) -> list[SignalHypothesis]:
        promising = [one for one in _best_by_field(found) if abs(one.shown) >= _MIN_REFINED_SHARPE]
        leaders = [one for one in promising if re.search(r", \d", one.signal)][:_MAX_REFINED]
        if leaders:
            self.say("windows", signals=[one.signal for one in leaders])
        return self._studied(
            [one._replace(signal=signal) for one in leaders for signal in other_windows(one.signal, (0.75, 1.3))]
        )

    def _studied(self, hypotheses: list[SignalHypothesis]) -> list[SignalHypothesis]:
        results = study_figures(self.call, [one.tested for one in hypotheses], start=_FIRST_ROW)
        return [self._judged(one, results[one.tested]) for one in hypotheses if one.tested in results]

    def _judged(self, hypothesis: SignalHypothesis, figures: Figures) -> SignalHypothesis:
        """Weigh three accounts of the fifths: luck, a steady edge, and one that has faded."""
        prior = self.priors[hypothesis.kind]
        sizes = self._sizes(prior)
        sizes = np.concatenate([sizes, -sizes])
        steady = np.ones(len(_FADING))
        means = np.vstack([0 * steady, np.outer(sizes, steady), np.outer(sizes, _FADING)])
        means[:, 0] *= prior.first_fifth
        chances = np.repeat([1 - prior.steady - prior.fading, prior.steady, prior.fading], [1, len(sizes), len(sizes)])
        chances[1:] /= len(sizes)
        years = (self.facts.rows - _FIRST_ROW) / YEAR / len(_FADING)
        misfits = years * np.square(np.array(figures["gross_sharpe_by_fifth"]) - means).sum(axis=1) / 2
        chances *= np.exp(misfits.min() - misfits)
        expected = float(chances[1 : 1 + len(sizes)] @ sizes / chances.sum())
        return hypothesis._replace(shown=figures["gross_sharpe"], expected=expected, persistence=_persistence(figures))

    def _sizes(self, prior: SignalPrior) -> Any:
        least, most = np.multiply(prior.sizes, self.facts.sharpes)
        return np.geomspace(least, most, 9)

    def _unless_a_fault_of_closes(self, past: SignalHypothesis) -> SignalHypothesis:
        """A history of survivors cannot test a rebound, and a trend must also show where closes are fresh."""
        if past.expected < -_MIN_KEPT_SHARPE and self.facts.has_only_survivors:
            self.say("survivors", signal=past.signal)
            return past._replace(expected=0.0)
        if past.expected < _MIN_KEPT_SHARPE:
            return past
        self.say("stale", signal=past.signal, sharpe=past.shown)
        liquid = f"{past.tested} / {_LIQUID}"
        figures = study_figures(self.call, [liquid], start=_FIRST_ROW).get(liquid)
        if figures is None:
            return past._replace(expected=0.0)
        # Half of the assets should show this, give or take the half of its variance that the whole does not fix.
        due, years = past.shown / math.sqrt(2), (self.facts.rows - _FIRST_ROW) / YEAR
        evidence = 2 * years * due * (figures["gross_sharpe"] - due / 2)
        return past._replace(expected=past.expected * (1 + math.tanh((evidence - math.log(_STALE_ODDS)) / 2)) / 2)

    def _beyond_the_note(self, tip: SignalHypothesis) -> SignalHypothesis:
        """A tip is judged only on the rows that its author did not choose it on."""
        prior = self.priors["tip"]
        sizes = self._sizes(prior)
        evidence = np.zeros(len(sizes))
        longest, first_tipped = self.facts.untipped_rows, self.facts.tipped_rows[0]
        stretches = [(longest["start"], longest["end"])]
        if longest["start"] and first_tipped >= _MIN_TIP_ROWS:
            stretches.append((0, first_tipped))
        for number, (start, end) in enumerate(stretches):
            self.say("tip again" if number else "tip", signal=tip.signal, start=start, end=end)
            if figures := study_figures(self.call, [tip.tested], start=start, end=end).get(tip.tested):
                evidence += (end - start) / YEAR * sizes * (figures["gross_sharpe"] - sizes / 2)
                tip = tip._replace(shown=figures["gross_sharpe"], persistence=_persistence(figures))
        odds = np.exp(evidence) * prior.steady / (1 - prior.steady)
        return tip._replace(expected=float((odds * sizes).mean() / (1 + odds.mean())))

    def _traded(self, kept: list[SignalHypothesis]) -> dict[str, Any]:
        """Return the blend of those `kept` at its best pace after costs, or an abstention."""
        slow = [one for one in kept if one.kind != "fast"]
        trials = [(slow, days) for days in (3, 8, 20) if slow] + [(kept, days) for days in (1, 2, 3) if kept != slow]
        if not trials or math.hypot(*map(_weight, kept)) < _MIN_CLAIM:
            return dict(ABSTAIN)
        self.say("costs", signals=[one.signal for one in kept])
        results = self.call("backtest", {"strategies": [_strategy(*trial, is_live=False) for trial in trials]})
        claims = {}
        for number, ((blend, days), figures) in enumerate(zip(trials, results, strict=False)):
            if "error" not in figures:
                # The backtest gives only the costs: the best of its gross figures would be the luckiest.
                gross = sum(_weight(one) * one.expected_at(days) for one in blend) / math.hypot(*map(_weight, blend))
                claims[number] = gross - (figures["gross_sharpe"] - figures["net_sharpe"])
        if max(claims.values(), default=0) < _MIN_CLAIM:
            return dict(ABSTAIN)
        best = max(claims, key=claims.__getitem__)
        return _strategy(*trials[best], is_live=True) | {"expected_sharpe": round(min(claims[best], MAX_SHARPE), 2)}


def _best_by_field(hypotheses: list[SignalHypothesis]) -> list[SignalHypothesis]:
    """Return the best of each field's `hypotheses`, from the best down."""
    # Of several windows the strongest speaks for all. One that merely looks steadier would hide a fading edge.
    strongest = {(one.field, one.kind): one for one in sorted(hypotheses, key=lambda one: abs(one.shown))}
    best: dict[str, SignalHypothesis] = {}
    for one in sorted(strongest.values(), key=lambda one: -abs(_weight(one))):
        best.setdefault(one.field, one)
    return list(best.values())


def _persistence(figures: Figures) -> float:
    return float(max(0.0, figures["rank_persistence"] or 0.0) ** (1 / PERSISTENCE_ROWS))


def _weight(hypothesis: SignalHypothesis) -> float:
    return round(hypothesis.expected * PRIORS[hypothesis.kind].kept, 2)


def _strategy(blend: list[SignalHypothesis], days: int, *, is_live: bool) -> dict[str, Any]:
    terms = [f"{_weight(one):g} * fill_null(zscore({one.traded if is_live else one.tested}), 0)" for one in blend]
    return {"signal": " + ".join(terms).replace("+ -", "- "), "portfolio": _PORTFOLIO, "rebalance_days": days}
