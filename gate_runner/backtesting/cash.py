"""This module finds what cash earned, from a currency's policy rate or from a user's column or file."""

import os
import re

import numpy as np

from gate_runner._runtime.kernels import Floats
from gate_runner.backtesting.benchmarks import NONE, read_one_series
from gate_runner.backtesting.blanks import gaps_in
from gate_runner.backtesting.history import Benchmark, History, edges_of, usual_step
from gate_runner.backtesting.series import Series
from gate_runner.backtesting.units import words_of
from gate_runner.datasets.interest import cash_currencies, cash_returns
from gate_runner.errors import GateRunnerError, quoted
from gate_runner.ingest.sheet import ReadOptions
from gate_runner.markets.panel import Dates

CASH_MEANINGS = ("returns", "percent", "equity", "rate")
_DAYS_A_YEAR = 365
_SAYS_RATE = re.compile(r"\b(rates?|yields?|annual\w*|year\w*|apy|p ?a)\b")
# Cash is taken for what it seems only if it then earns about what cash does: from this, to that above the US rate.
_MIN_YIELD = -0.02
_MAX_EXTRA_YIELD = 0.08
_MAX_FUND_VOLATILITY = 0.02
# For dates that are far from any for which the US rate is known.
_USUAL_YIELD = 0.04
_MAX_DAYS_UNCOVERED = 7


def is_currency(cash: object) -> bool:
    return isinstance(cash, str) and cash.upper() in cash_currencies() and not os.path.lexists(cash)


def policy_cash(currency: str, dates: Dates, opening: np.datetime64 | None = None) -> Benchmark:
    """Return the `currency`'s policy rate, earned in the periods that end on `dates`. The first starts on `opening`."""
    edges = edges_of(dates) if opening is None else np.append(opening, dates)
    returns = cash_returns(currency, edges[:-1], edges[1:])
    for date in dates[np.isnan(returns)][:1]:
        raise GateRunnerError(
            f"no {currency} policy rate is known for {date}: give --cash a column or a file, or audit other dates"
        )
    return Benchmark(f"the {currency} policy rate", returns)


def us_cash(edges: Dates) -> Benchmark:
    """Return the US policy rate between these dates. Where it is not known, the nearest that is stands for it."""
    days = _days(edges)
    daily = cash_returns("USD", edges[:-1], edges[1:]) / np.maximum(days, 1)
    known = np.flatnonzero(~np.isnan(daily))
    filled = np.interp(np.arange(len(days)), known, daily[known]) if len(known) else _USUAL_YIELD / _DAYS_A_YEAR
    return Benchmark("the USD policy rate", filled * days)


def with_stated_cash(
    history: History, cash: object, stated: str | None, reading: ReadOptions, names: list[str]
) -> History:
    """Return the `history` with the `cash` that the user gave, as `audit` takes it or as a series. `stated` says what
    its numbers are. An error lists `names` as the columns that the user may have meant.
    """
    if cash is None or (isinstance(cash, str) and cash == NONE):
        return history
    if is_currency(cash):
        earned = policy_cash(str(cash).upper(), history.dates, history.opening)
    else:
        series = cash if isinstance(cash, Series) else read_one_series(cash, "cash", reading, [NONE, "USD", *names])
        earned = Benchmark(quoted(series.names[0]), _on_periods(series, stated, history))
    mean = earned.returns.sum() / _days(history.edges).sum() * _DAYS_A_YEAR
    return history.with_cash(earned).saying(f"Cash earns {earned.name}, which averages {mean:.2%} a year.")


def _on_periods(series: Series, stated: str | None, history: History) -> Floats:
    """Return what cash earned in each period of the `history`. Interest accrues by the day, so cash need not keep the
    strategies' calendar.
    """
    is_known = ~np.isnan(series.values[0])
    dates, values = series.dates[is_known], series.values[0, is_known]
    if len(dates) < 2:
        raise series.error("cash needs at least two values")
    unit = stated or _unit_of(series, dates, values)
    if unit == "returns" and stated is None and series.rows_in_percent:
        unit = "percent"
    if unit == "equity" and values.min() <= 0:
        raise series.error(f"the value of cash cannot be {values.min():g}: check --cash-values")
    step = usual_step(dates)
    if unit == "equity":
        edges, growth = dates, np.diff(np.log(values))
    elif unit == "rate":
        edges, growth = dates, np.log1p(values[:-1].clip(-99) / 100 / _DAYS_A_YEAR) * _days(dates)
    else:
        edges, growth = edges_of(dates), np.log1p((values / 100 if unit == "percent" else values).clip(-0.99))
        # A return that follows a gap is for one period, and its rate stands for the gap.
        gaps = gaps_in(edges, step)
        growth[gaps] *= _days(edges)[gaps] / step
    wanted = history.edges
    if dates[0] == history.dates[0] and unit in ("returns", "percent"):
        edges[0] = min(wanted[0], dates[0] - 1)
    slack = step + _MAX_DAYS_UNCOVERED
    if wanted[1] < edges[0] - slack or wanted[-1] > edges[-1] + slack:
        raise series.error(
            f"cash runs from {dates[0]} to {dates[-1]}, but the strategies from {history.dates[0]} to "
            f"{history.dates[-1]}: extend it, or give --cash a currency"
        )
    daily = growth / _days(edges)
    offsets = (np.arange(wanted[0], wanted[-1]) + 1).astype(edges.dtype)
    accrued = np.append(0.0, daily[(edges.searchsorted(offsets) - 1).clip(0, len(daily) - 1)].cumsum())
    returns: Floats = np.expm1(np.diff(accrued[(wanted - wanted[0]).astype(np.int64)]))
    return returns


def _unit_of(series: Series, dates: Dates, values: Floats) -> str:
    years = _days(edges_of(dates)).sum() / _DAYS_A_YEAR
    highest = us_cash(edges_of(dates)).returns.sum() / years + _MAX_EXTRA_YIELD
    if not _SAYS_RATE.search(words_of(series.headers[0])):
        if _MIN_YIELD <= values.sum() / years / (100 if series.rows_in_percent else 1) <= highest:
            return "returns"
        if values.min() > 0 and 2 * len(np.unique(values)) > len(values):
            moves = np.diff(np.log(values))
            is_calm = moves.std() * np.sqrt(len(moves) / years) < _MAX_FUND_VOLATILITY
            if is_calm and _MIN_YIELD <= moves.sum() / years <= highest:
                return "equity"
    raise series.error(
        f"it is unclear what the numbers of {quoted(series.names[0])} are, such as {np.median(values):g}: pass "
        "--cash-values rate for percent a year, returns or percent for each period's, or equity for a fund's price"
    )


def _days(edges: Dates) -> Floats:
    return np.diff(edges).astype(np.float64)
