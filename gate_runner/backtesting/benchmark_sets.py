"""This module reads all that a user gave as `against`, and works out which of those benchmarks are charged cash.

A *funded* benchmark is bought with capital, as a market is, so cash is taken from its returns. A long-short factor
needs no capital, and an excess return has had cash taken from it already.
"""

import os
import re
from collections import Counter
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from gate_runner._runtime.kernels import Floats
from gate_runner.backtesting.benchmarks import NONE, from_factors, named_for_file, read_named_series, with_benchmark
from gate_runner.backtesting.history import MIN_PERIODS, History, periods_a_year
from gate_runner.backtesting.series import Series
from gate_runner.backtesting.units import words_of
from gate_runner.errors import GateRunnerError, quoted
from gate_runner.ingest.french import EXCESS_MARKET, RISK_FREE
from gate_runner.ingest.sheet import ReadOptions, header_key, listing
from gate_runner.markets.panel import Dates

MAX_BENCHMARKS = 12
TRIAL = "trial:"
STATE_FUNDING = (
    "write excess:NAME in --against for a long-short factor or a return over cash, and total:NAME for what is bought "
    "with capital; in a file of several, add the word excess or total to the column's header"
)
_PREFIXES = {"total:": True, "excess:": False}
# The long-short factors of French's library and of AQR's.
_FACTORS = {EXCESS_MARKET, "smb", "hml", "rmw", "cma", "mom", "umd", "wml", "strev", "ltrev", "bab", "qmj"}
_SAYS_EXCESS = re.compile(r"\b(excess|long short|minus|market neutral)\b|. rf$")
_SAYS_TOTAL = re.compile(r"\b(total|long only)\b|^(market|index|benchmark|spy|spx|s ?p ?500)( returns?)?$")
_BAR_FIELDS = {"open", "high", "low", "close", "adjclose", "volume"}
_MIN_PRICE = 0.5
# A benchmark is a blend of the others if they leave less than this share of its deviation.
_MIN_OWN_SHARE = 1e-4


class Mention(NamedTuple):
    """A mention is one thing that was given as `against`, with what its prefix says of it."""

    source: object
    is_funded: bool | None


class GivenBenchmark(NamedTuple):
    """A given benchmark has been read, but is not yet on the strategies' dates."""

    series: Series
    values: str | None  # What its numbers are, where that is known.
    is_funded: bool | None  # None where nothing shows it.

    @property
    def name(self) -> str:
        return self.series.names[0]


def mentions_in(against: object) -> list[Mention]:
    """Return each thing in `against`, which may be a list."""
    sources = list(against) if isinstance(against, list | tuple) else [] if against is None else [against]
    if against is not None and not sources:
        raise GateRunnerError("against is an empty list: name a benchmark, or give none")
    if len(sources) > 1 and any(is_none(source) for source in sources):
        raise GateRunnerError("--against none cannot stand beside a benchmark: leave one of them out")
    return [_mention(source) for source in sources]


def _mention(source: object) -> Mention:
    for prefix, is_funded in _PREFIXES.items():
        if isinstance(source, str) and source.startswith(prefix) and not os.path.lexists(source):
            return Mention(source.removeprefix(prefix), is_funded)
    return Mention(source, None)


def sources_in(against: object) -> list[object]:
    """Return each thing in `against`, without its prefix."""
    return [mention.source for mention in mentions_in(against)]


def is_none(source: object) -> bool:
    """Return whether a `source` is the word for no benchmark."""
    return isinstance(source, str) and source == NONE


def is_trial(source: object) -> bool:
    """Return whether a `source` names one of a project's trials."""
    return isinstance(source, str) and source.lower().startswith(TRIAL) and not os.path.lexists(source)


def funding_of(header: str) -> bool | None:
    """Return whether a series with this `header` is funded, or None if the header does not show it."""
    words = words_of(header)
    if _SAYS_EXCESS.search(words):
        return False
    if _SAYS_TOTAL.search(words):
        return True
    return False if header_key(header) in _FACTORS else None


def read_benchmarks(
    mention: Mention, stated: str | None, reading: ReadOptions, names: list[str]
) -> tuple[list[GivenBenchmark], Series | None]:
    """Return the benchmarks in a file or a frame, and its column RF if it has one beside them.

    `stated` says what its numbers are. An error lists the `names` that the user may have meant.
    """
    if is_trial(mention.source):
        raise GateRunnerError(
            f"{quoted(mention.source)} names a trial, which only a project has: make it there, and then run "
            "gate-runner project state --against"
        )
    table = read_named_series(mention.source, "against", reading, names)
    keys = [header_key(name) for name in table.names]
    if len(keys) > 1 and _BAR_FIELDS & set(keys):
        raise table.error(f"against takes one series for each asset, but there are {listing(table.names)}: keep one")
    # No market loses more than everything, so this shows the unit where the file's prose has been cut off.
    if EXCESS_MARKET in keys and (table.values[keys.index(EXCESS_MARKET)] < -1).any() and not table.rows_in_percent:
        table = replace(table, headers=[f"{header} (%)" for header in table.headers])
    cash = keys.index(RISK_FREE) if RISK_FREE in keys and len(keys) > 1 else None
    if stated == "equity" and _FACTORS & set(keys) and table.rows_in_percent:
        stated = None  # It was said of another file.
    found = []
    for row, key in enumerate(keys):
        series, is_funded = table.only([row]), funding_of(table.names[row])
        if key == EXCESS_MARKET and cash is not None:
            found.append(GivenBenchmark(from_factors(table, row, cash, is_cash=False), stated, True))
        elif row != cash:
            if len(keys) == 1 and key not in _FACTORS:
                series = named_for_file(series, mention.source)
                is_funded = funding_of(series.names[0]) if is_funded is None else is_funded
            if is_funded is None and (series.values[~np.isnan(series.values)][:MIN_PERIODS] > _MIN_PRICE).all():
                is_funded = True  # These are prices.
            found.append(GivenBenchmark(series, stated, is_funded if mention.is_funded is None else mention.is_funded))
    return found, None if cash is None else table.only([cash])


def require_distinct(names: list[str]) -> None:
    """Refuse benchmarks with these `names` if they are too many, or if two share a name."""
    if len(names) > MAX_BENCHMARKS:
        raise GateRunnerError(f"--against takes up to {MAX_BENCHMARKS} benchmarks, not {listing(names)}: keep fewer")
    for name, count in Counter(names).most_common(1):
        if count > 1:
            raise GateRunnerError(f"{count} benchmarks are named {quoted(name)}: give each once, under its own name")


def require_independent(history: History) -> None:
    """Refuse a `history` in which one benchmark is a blend of the others, since its loading could be anything."""
    if not history.other_benchmarks:
        return
    excess = history.benchmark_excess[:, ~np.isnan(history.returns).all(axis=0)]
    if excess.shape[1] < history.min_periods:
        raise GateRunnerError(
            f"{len(excess)} benchmarks need {history.min_periods} periods that all of them cover, but there are "
            f"{excess.shape[1]}: give fewer, or longer ones"
        )
    centred = (excess - excess.mean(axis=1, keepdims=True)).T
    own = np.abs(np.linalg.qr(centred).R.diagonal())
    for place in np.flatnonzero(own <= _MIN_OWN_SHARE * np.linalg.norm(centred, axis=0))[:1]:
        name = quoted(history.benchmarks[place].name)
        raise GateRunnerError(f"the benchmark {name} only repeats those before it, or a blend of them: leave it out")


def with_benchmarks(history: History, given: list[GivenBenchmark], blanks: str | None, reading: ReadOptions) -> History:
    """Return the `history` with the `given` benchmarks, cut to the periods that all of them cover."""
    if not given:
        return history
    require_distinct([one.name for one in given])
    # Their mean stands for all the strategies, so that a large table is not copied for each benchmark.
    is_known = ~np.isnan(history.returns)
    with np.errstate(invalid="ignore"):
        means = history.returns.sum(axis=0, keepdims=True, where=is_known) / is_known.sum(axis=0)
    parts = [with_benchmark(replace(history, returns=means), one.series, one.values, blanks, reading) for one in given]
    first, last = max(part.dates[0] for part in parts), min(part.dates[-1] for part in parts)

    def shared(whole: History) -> History:
        return whole.during(slice(int(whole.dates.searchsorted(first)), int(whole.dates.searchsorted(last, "right"))))

    if first > last:
        raise GateRunnerError("the benchmarks share no dates: give them for the same years")
    history, parts = shared(history), list(map(shared, parts))
    if (is_unknown := np.isnan([part.returns[0] for part in parts]).any(axis=0)).any():
        history = history.without(np.asarray(is_unknown))
    history = history.with_benchmarks(
        [
            replace(
                part.benchmarks[0],
                invested=float(one.is_funded is not False),
                is_unclear=one.is_funded is None and len(given) > 1,
            )
            for one, part in zip(given, parts, strict=True)
        ]
    )
    require_independent(history)
    return history


def on_rows(series: Series, stated: str | None, dates: Dates, blanks: str | None, reading: ReadOptions) -> Floats:
    """Return a benchmark's returns on each of a panel's `dates`, with NaN where they are not known."""
    history = History(dates[1:], [""], np.zeros((1, len(dates) - 1)), periods_a_year(dates), "", opening=dates[0])
    history = with_benchmark(history, series.only([0]), stated, blanks, reading)
    returns = np.full(len(dates), np.nan)
    returns[dates.searchsorted(history.dates)] = history.benchmarks[0].returns + history.returns[0]
    return returns
