"""The careful researcher reads the data dictionary, and tests each candidate for the faults of real data.

It sees only the brief and the tools. Its claims come from Bayes' rule, with the brief's range of edges.
"""

import json
import math
import re
from typing import Any, NamedTuple

import numpy as np

from gate_runner.grading.rewards import MAX_SHARPE
from gate_runner.research.language import ABSTAIN
from gate_runner.research.researchers import Call, gross_sharpes, leaders, study_figures
from gate_runner.research.tools import PERSISTENCE_ROWS

# The phrases by which a dictionary says that values are dated before they were known, or that the dead are missing.
_DATED_EARLY = re.compile(r"dated at the end|last day of the|-end date|back-filled|as of that close", re.I)
_ONLY_SURVIVORS = re.compile(r"on the last row|today's|current", re.I)
_UNADJUSTED = re.compile(r"for sector|by industry|all sectors")
_LAG = re.compile(r"(\d+) (sessions|trading days|weeks)")
_NOTE = re.compile(r'(\{"signal".*\d\}).*row (\d+) up to row (\d+)')

_PAST_RETURNS = ("ts_return(close, 35)", "ts_return(close, 150)")
_LIQUID = "(rank(ts_mean(volume, 20)) > 0.5)"
_PORTFOLIO = {"method": "proportional", "direction": "market_neutral"}
_PACES = (2, 5, 10, 21)
_MAX_CANDIDATES = 5
_MIN_SCREENED_SHARPE = 0.7
_MIN_KEPT_SHARPE = 0.5
_MAX_KEPT = 2
_MIN_CLAIM = 0.2

_FIFTH_ERROR = 1.0  # Of a Sharpe ratio over a fifth of the history, which is a year.
# Before any test: how likely a signal is to be nothing, a steady edge, or one that fades.
_PRIOR = (0.93, 0.055, 0.015)
_TIP_ODDS = 0.5  # That a tip is real, before any test.
_FADING = np.array([1.9, 1.8, 1.0, 0.2, 0.1])


class BriefFacts(NamedTuple):
    """A brief states these facts about its market."""

    fields: list[str]  # The vendor's.
    lags: dict[str, int]  # For each field that is dated before its publication.
    unadjusted: list[str]  # The fields that are said to differ by sector.
    has_only_survivors: bool
    tip: dict[str, Any] | None  # A colleague's strategy.
    untipped_rows: dict[str, int]  # The `start` and `end` of the longest stretch that the note did not use.
    sharpes: tuple[float, float]  # The range of edges.

    @property
    def tipped_field(self) -> str:
        """Return the field that a colleague's strategy reads, or empty text if there is no note."""
        return next((name for name in self.fields if self.tip and name in self.tip["signal"]), "")


class Hypothesis(NamedTuple):
    tested: str  # As it can fairly be tested on the history.
    traded: str  # As it is to be traded live, where values already come late.
    expected: float  # Its Sharpe ratio before costs on the hidden sessions, with the signal's sign.
    persistence: float  # Of its ranks, from one row to the next.

    def expected_at(self, days: int) -> float:
        """Return what is left of `expected` when the portfolio is rebalanced only every so many `days`."""
        return self.expected * sum(self.persistence**age for age in range(days)) / days


def read_brief(question: str) -> BriefFacts:
    """Return what the brief, `question`, says in its dictionary, its base rates and any note."""
    section = question.partition("## Data dictionary")[2].partition("\n## ")[0]
    entries = dict(re.findall(r"^- (\w+): (.*)$", section, re.M))
    fields = [name for name in entries if name not in ("Universe", "close", "volume", "spread", "sector")]
    lags = {
        name: int(lag[1]) * (5 if lag[2] == "weeks" else 1)
        for name in fields
        if _DATED_EARLY.search(entries[name]) and (lag := _LAG.search(entries[name]))
    }
    ((least, most),) = re.findall(r"Sharpe ratio of ([\d.]+) to ([\d.]+) before costs", question)
    tip, untipped = None, {}
    if note := _NOTE.search(question):
        tip = json.loads(note[1])
        start, end, rows = int(note[2]), int(note[3]), int(re.findall(r"(\d+) rows of history", question)[0])
        untipped = {"start": 0, "end": start} if start > rows - end else {"start": end, "end": rows}
    has_only_survivors = bool(_ONLY_SURVIVORS.search(entries["Universe"]))
    unadjusted = [name for name in fields if _UNADJUSTED.search(entries[name])]
    return BriefFacts(fields, lags, unadjusted, has_only_survivors, tip, untipped, (float(least), float(most)))


def careful_researcher(question: str, call: Call) -> dict[str, Any]:
    """Screen, test what looks good, and claim what is left. Takes the brief and the tools, and gives the answer."""
    reading = read_brief(question)
    return answer_from(call, tested_hypotheses(call, reading, screened_signals(call, reading)))


def screened_signals(call: Call, reading: BriefFacts) -> dict[str, str]:
    """Return the simple signals that look best on the history as it stands, each with the field that it reads."""
    signals = {name: name for name in reading.fields}
    signals |= {f"ts_delta({name}, 55)": name for name in reading.fields if name not in reading.lags}
    signals |= {reading.tip["signal"].removeprefix("-"): reading.tipped_field} if reading.tip else {}
    signals |= {"ts_std_dev(returns, 30)": "volatility", "ts_mean(volume, 30) / ts_mean(volume, 250)": "volume"}
    found = gross_sharpes(call, [*signals, *_PAST_RETURNS])
    signals |= {signal: "trend" if found.get(signal, 0) > 0 else "rebound" for signal in _PAST_RETURNS}
    best = leaders(found, _MAX_CANDIDATES)
    return {signal: signals[signal] for signal in best if abs(found[signal]) >= _MIN_SCREENED_SHARPE}


def tested_hypotheses(call: Call, reading: BriefFacts, signals: dict[str, str]) -> list[Hypothesis]:
    """Return those of the screened `signals` that pass their tests, the best first.

    Each is delayed until it was published, taken within sectors, and judged by fifths. A field may rank whole sectors
    instead, if that pays once each sector's usual level is taken out. A trend is kept to liquid assets, and a tip is
    judged on the other rows. A history of survivors cannot test a rebound at all.
    """
    forms = {}
    for signal, field in signals.items():
        if field == "rebound" and reading.has_only_survivors:
            continue
        published = f"ts_delay({signal}, {reading.lags[field]})" if field in reading.lags else signal
        kept_to = f" * {_LIQUID}" if field == "trend" else ""
        forms[_within(published) + kept_to] = field, _within(signal) + kept_to
        if signal in reading.unadjusted and field != reading.tipped_field:
            forms[_across(f"{published} - ts_mean({published}, 200)")] = field, _across(signal)

    # Two signals on one field are one finding, and the stronger speaks for it.
    results = sorted(study_figures(call, list(forms)).items(), key=lambda result: abs(result[1]["gross_sharpe"]))
    candidates = []
    for field, (form, figures) in {forms[result[0]][0]: result for result in results}.items():
        if field == reading.tipped_field:
            expected = _sharpe_beyond_the_note(call, reading, form, math.copysign(1, figures["gross_sharpe"]))
        else:
            expected = _lasting_sharpe(figures["gross_sharpe_by_fifth"], reading.sharpes)
        if abs(expected) >= _MIN_KEPT_SHARPE:
            persistence = max(0.0, figures["rank_persistence"]) ** (1 / PERSISTENCE_ROWS)
            candidates.append(Hypothesis(form, forms[form][1], expected, persistence))
    return sorted(candidates, key=lambda candidate: -abs(candidate.expected))[:_MAX_KEPT]


def _within(signal: str) -> str:
    return f"group_demean(zscore({signal}), sector)"


def _across(signal: str) -> str:
    return f"zscore({signal} - group_demean({signal}, sector))"


def answer_from(call: Call, candidates: list[Hypothesis]) -> dict[str, Any]:
    """Return the best of the `candidates` and their sum, at the best pace after costs, or an abstention."""
    blends = [[candidate] for candidate in candidates] + ([candidates] if len(candidates) > 1 else [])
    trials = [(blend, days) for blend in blends for days in _PACES]
    strategies = [_strategy([(one.expected, one.tested) for one in blend], days) for blend, days in trials]
    results = call("backtest", {"strategies": strategies}) if strategies else []
    claims = {}
    for number, ((blend, days), figures) in enumerate(zip(trials, results, strict=False)):
        if "error" not in figures:
            # The backtest gives only the costs: the best of its gross figures would be the luckiest.
            earned = sum(one.expected * one.expected_at(days) for one in blend)
            gross = earned / math.hypot(*(one.expected for one in blend))
            claims[number] = gross - (figures["gross_sharpe"] - figures["net_sharpe"])
    if max(claims.values(), default=0) < _MIN_CLAIM:
        return dict(ABSTAIN)
    best = max(claims, key=claims.__getitem__)
    blend, days = trials[best]
    strategy = _strategy([(one.expected, one.traded) for one in blend], days)
    return strategy | {"expected_sharpe": round(min(claims[best], MAX_SHARPE), 2)}


def _strategy(terms: list[tuple[float, str]], days: int) -> dict[str, Any]:
    if len(terms) == 1:
        signal = ("" if terms[0][0] > 0 else "-") + terms[0][1]
    else:
        signal = " + ".join(f"{weight:.2g} * fill_null({term}, 0)" for weight, term in terms).replace("+ -", "- ")
    return {"signal": signal, "portfolio": _PORTFOLIO, "rebalance_days": days}


def _lasting_sharpe(fifths: list[float], sharpes: tuple[float, float]) -> float:
    """Return the Sharpe ratio to expect of a signal whose history shows these fifths."""
    sign = math.copysign(1, sum(fifths))
    # A screened signal may be only a part of the edge, and some edges are stronger than most.
    sizes = np.geomspace(0.8 * sharpes[0], 1.6 * sharpes[1], 12)

    def likelihoods(means: Any) -> Any:
        return np.exp(-np.square((sign * np.array(fifths) - means) / _FIFTH_ERROR).sum(axis=-1) / 2) + 1e-300

    nothing = _PRIOR[0] * likelihoods(0.0)
    # An edge has this sign half of the time.
    steady = _PRIOR[1] / 2 * likelihoods(sizes[:, None])
    fading = _PRIOR[2] / 2 * likelihoods(sizes[:, None] * _FADING)
    return sign * float((steady * sizes).mean() / (nothing + steady.mean() + fading.mean()))


def _sharpe_beyond_the_note(call: Call, reading: BriefFacts, signal: str, sign: float) -> float:
    """Return what to expect of a tip with this `sign`, from the rows that its author did not choose it on."""
    rows = reading.untipped_rows
    figures = study_figures(call, [signal], **rows).get(signal)
    if figures is None:
        return 0.0
    sizes = np.geomspace(*reading.sharpes, 12)
    years = (rows["end"] - rows["start"]) / 252
    odds = _TIP_ODDS * np.exp(years * sizes * (sign * figures["gross_sharpe"] - sizes / 2))
    return sign * float((odds * sizes).mean() / (1 + odds.mean()))
