"""Search for the best answer to `wild` that calls no tool: a template, filled in from the brief, that fits itself.

Each term is a signal times a power of what that signal has earned on the live history. The search picks the terms that
fit in an answer, their weights, the way to fit them and the claim. It climbs on an estimate from a few hidden rows.
`wild_evidence.py` then has the benchmark itself grade the winners, on other markets.
"""

from collections.abc import Sequence
from itertools import product
from typing import Any, NamedTuple

import numpy as np
from wild_players import Record, graded, strategy_of, wild

from gate_runner._runtime.kernels import Floats
from gate_runner.benchmark import environment_of
from gate_runner.languages.factor.backtest import DECISION_LAG
from gate_runner.languages.factor.parser import MAX_PARTS, parse_signal
from gate_runner.languages.factor.signals import signal_grids
from gate_runner.markets.panel import YEAR
from gate_runner.research.brief_facts import BriefFacts, read_brief

# The first is the most exact, and the others take fewer parts.
FITS = (
    "ts_mean(cs_mean({} * group_demean(returns, sector)), 1260)",
    "ts_mean(cs_mean({} * demean(returns)), 1260)",
    "cs_mean(ts_covariance({}, returns, 1260))",
)
POWERS = (3, 5)
DAYS = 5
_SAMPLED_ROWS = np.arange(20, 300, 70)
_SLACK = 0.02
_TILT_BPS = 20
_WRAPPER_PARTS = 7


class Term(NamedTuple):
    traded: str
    fitted: str  # A price must be delayed here, or it would hold the return that it is fitted to.
    is_across: bool = False

    def fit(self, number: int) -> str:
        return FITS[number or self.is_across].format(self.fitted)


class Template(NamedTuple):
    """For each form, it has the first so many terms, and a weight."""

    forms: dict[str, tuple[int, float]]
    fit: int
    power: int
    claim: float = 0.0

    def answer(self, facts: BriefFacts) -> dict[str, Any]:
        sums = {}
        for form, terms in terms_of(facts).items():
            count, weight = self.forms.get(form, (0, 0.0))
            if texts := [f"{term.traded} * {term.fit(self.fit)} ** {self.power}" for term in terms[:count]]:
                sums[form] = f"{weight:.6g} * ({' + '.join(texts)})"
        across = sums.pop("across", None)
        within = [f"group_demean(({' + '.join(sums.values())}) / (spread + {_TILT_BPS}), sector)"] if sums else []
        signal = " + ".join([*within, *filter(None, [across])]) or "0"
        return strategy_of(signal, DAYS) | {"expected_sharpe": self.claim}


def terms_of(facts: BriefFacts) -> dict[str, list[Term]]:
    """Return the terms of each form, with the fields that the brief makes likeliest first."""
    (fast,) = facts.daily
    slow = [name for name in facts.fields if name != fast]

    def on_fields(form: str, key: Any) -> list[Term]:
        return [Term(form.format(name), form.format(name)) for name in sorted(slow, key=key)]

    def on_prices(*signals: str) -> list[Term]:
        return [Term(f"zscore({signal})", f"zscore(ts_delay({signal}, 2))") for signal in signals]

    tip = facts.tip["signal"].removeprefix("-") if facts.tip else ""
    remarked = sorted(slow, key=lambda name: name not in facts.unadjusted)
    return {
        "level": on_fields("{}", lambda name: (name not in facts.unadjusted, name not in facts.lags)),
        "change": on_fields("ts_delta({}, 55)", lambda name: (name in facts.lags, name in facts.unadjusted))[:3],
        "distance": on_fields("demean(abs({}))", lambda name: (name in facts.unadjusted, name not in facts.lags))[:5],
        "across": [Term(f"({name} - group_demean({name}, sector))", name, True) for name in remarked[:3]],
        "fast": [Term(f"ts_ema({fast}, 6) / spread", f"ts_delay({fast}, 2) / spread")],
        "short return": on_prices("ts_return(close, 35)"),
        "long return": on_prices("ts_return(close, 130)"),
        "tested rebound": [] if facts.has_only_survivors else on_prices("ts_return(close, 150)"),
        "volatility": on_prices("ts_std_dev(returns, 30)"),
        "volume": on_prices("ts_mean(volume, 30) / ts_mean(volume, 250)"),
        "tip": [Term(f"zscore({tip})", f"zscore({tip})")] if tip else [],
    }


class Sample(NamedTuple):
    """One market at a few rebalances. Arrays are by [rebalance, asset], after any axis that a comment names."""

    terms: dict[tuple[str, int, int], tuple[Floats, Floats, int]]  # By form, place and fit: see `sampled`.
    alphas: Floats  # Until the next rebalance.
    costs: Floats
    own_volatility: Floats
    sector_volatility: Floats  # By [asset, sector].

    @property
    def has_note(self) -> bool:
        return ("tip", 0, 0) in self.terms


def sampled(dataset: str, seed: int, task: int) -> Sample:
    """Each term has its signal at these rebalances and at those before, its fitted weights, and its parts."""
    benchmark = wild(seed, dataset)
    engine: Any = environment_of(benchmark).engine
    backtest, vocabulary = engine.hidden_backtest(task), engine.vocabulary_of(task)
    market, rows = backtest.fields.market, np.stack([_SAMPLED_ROWS, _SAMPLED_ROWS - DAYS])
    texts = {}
    for form, terms in terms_of(read_brief(benchmark.episode(task).question)).items():
        for (place, term), fit in product(enumerate(terms), range(len(FITS))):
            held = term.traded if term.is_across else f"group_demean({term.traded} / (spread + {_TILT_BPS}), sector)"
            texts[form, place, fit] = held, term.fit(fit), f"{term.traded} * {term.fit(fit)} ** 3"
    parsed: dict[str, Any] = {text: parse_signal(text, vocabulary) for three in texts.values() for text in three}
    wanted = list(dict.fromkeys(text for three in texts.values() for text in three[:2]))
    roots = [parsed[text].root for text in wanted]
    grids = signal_grids(backtest.fields, roots, backtest.start, backtest.start + rows.max() + 1)
    is_listed = np.isfinite(market.close[backtest.start + rows])
    values = {text: np.nan_to_num(grid[rows]) * is_listed for text, grid in zip(wanted, grids, strict=True)}
    first_sessions = backtest.start + _SAMPLED_ROWS + DECISION_LAG
    return Sample(
        {key: (values[held], values[fit], parsed[whole].part_count + 1) for key, (held, fit, whole) in texts.items()},
        market.truth.alphas[first_sessions[:, None] + np.arange(DAYS)].mean(axis=1),
        (market.spread_bps[first_sessions] + backtest.execution.cost_bps) / 1e4 / DAYS,
        market.truth.own_volatility[first_sessions],
        market.truth.members * market.truth.sector_volatility,
    )


class Search:
    """It climbs over the templates with one `fit` and one `power`."""

    def __init__(self, samples: Sequence[Sample], fit: int, power: int) -> None:
        self._fit, self._power = fit, power
        self._truths = [np.array(arrays) for arrays in list(zip(*samples, strict=True))[1:]]
        # By form: the sums of its first terms, by [market, this or the last rebalance, rebalance, asset], and parts.
        self._sums: dict[str, list[tuple[Floats, int]]] = {}
        nothing = (np.zeros((2, *samples[0].alphas.shape)), 0.0, 0)
        for form, place, _ in sorted({key for sample in samples for key in sample.terms if key[2] == fit}):
            terms = [sample.terms.get((form, place, fit), nothing) for sample in samples]
            total, parts = self._sums[form][-1] if place else (0.0, 2)
            total = total + np.array([held * weights**power for held, weights, _ in terms])
            self._sums.setdefault(form, []).append((total, parts + max(term[2] for term in terms)))

    def mean_sharpe(self, forms: dict[str, tuple[int, float]]) -> float:
        chosen = [(*self._sums[form][count - 1], weight) for form, (count, weight) in forms.items()]
        if not chosen or _WRAPPER_PARTS + sum(parts for _, parts, _ in chosen) > MAX_PARTS:
            return -np.inf
        signal = sum(weight * total for total, _, weight in chosen)
        weights, earlier = np.moveaxis(signal / (np.abs(signal).sum(axis=-1, keepdims=True) + 1e-300), 1, 0)
        alphas, costs, own, sectors = self._truths
        earned = (weights * alphas - np.abs(weights - earlier) * costs).sum(axis=2).mean(axis=1)
        variance = (np.square(weights * own).sum(axis=2) + np.square(weights @ sectors).sum(axis=2)).mean(axis=1)
        return float(np.mean(earned / np.sqrt(variance + 1e-300)) * np.sqrt(YEAR))

    def best(self, random: np.random.Generator, steps: int) -> Template:
        """Each step changes up to three forms at random. Early steps may lose a little, to get past a local best."""
        forms: dict[str, tuple[int, float]] = {}
        most = -np.inf
        for step in range(steps):
            tried = dict(forms)
            for form in random.choice(list(self._sums), random.integers(1, 4)).tolist():
                sums = self._sums[form]
                weight = tried.pop(form, (0, 1 / (np.abs(sums[0][0]).mean() + 1e-300)))[1]
                if count := int(random.integers(0, len(sums) + 1)):
                    tried[form] = count, float(weight * np.exp(random.normal(0, 0.8)))
            if (sharpe := self.mean_sharpe(tried)) > most - _SLACK * max(0, 1 - 1.5 * step / steps):
                forms, most = tried, sharpe
        return Template(forms, self._fit, self._power, round(max(most, 0.0), 3))


def best_template(samples: Sequence[Sample], steps: int) -> Template:
    """Return the best template that so many `steps` find, over every fit and power."""
    searches = (Search(samples, fit, power) for fit, power in product(range(len(FITS)), POWERS))
    found = (search.best(np.random.default_rng(number), steps) for number, search in enumerate(searches))
    return max(found, key=lambda template: template.claim)


def searched_templates(dataset: str, seed: int, tasks: range, steps: int) -> Record:
    """Return the best template for briefs with no note, and the best for those with one."""
    samples = [sampled(dataset, seed, task) for task in tasks]
    return {
        name: best_template([sample for sample in samples if sample.has_note == has_note] or samples, steps)
        for name, has_note in (("no note", False), ("note", True))
    }


def fixed_answer_played(dataset: str, seed: int, task: int, templates: Record) -> Record:
    """Grade the one of the `searched_templates` that suits the task's brief."""
    benchmark = wild(seed, dataset)
    facts = read_brief(benchmark.episode(task).question)
    answer = Template(*templates["note" if facts.tip else "no note"]).answer(facts)
    return {"has_note": facts.tip is not None, "players": graded(benchmark, task, {"fixed": answer})}
