"""This module decides what a user's numbers mean: returns, percents, logarithms or curves. What could be either is
refused.
"""

import math
import re
from typing import NamedTuple

import numpy as np

from gate_runner._runtime.kernels import Floats
from gate_runner.backtesting.history import MIN_PERIODS, periods_a_year
from gate_runner.backtesting.series import PERCENT_CELLS, Series
from gate_runner.errors import quoted
from gate_runner.grading.sharpe import NO_MOVEMENT
from gate_runner.ingest.checks import Inspection
from gate_runner.ingest.jumps import Settled, find_jumps
from gate_runner.ingest.sheet import listing
from gate_runner.markets.panel import Market

MEANINGS = {
    "returns": "returns",
    "percent": "returns in percent",
    "log": "log returns",
    "equity": "equity curves",
    "cumulative": "cumulative returns",
}
CURVES = ("equity", "cumulative")
# A typical return is far below this, and a typical price above it.
_MIN_PRICE = 0.5
# Returns that are more volatile than this, in a year, are likelier to be percentages.
MAX_VOLATILITY = 1.0
# And percentages that are calmer than this are likelier to be fractions, which a spreadsheet showed as percentages.
_MIN_VOLATILITY = 0.005
_MAX_LOG = 700.0
# Of a header's words. A strategy may be named for a logarithm, as "log_volume" is.
_SAYS_LOG = re.compile(r"\b(log|ln) ?(r|rets?|returns?|change|diff)\b|\b(log|ln)$|^logs$|continuously compounded")


class _Appearance(NamedTuple):
    """An appearance holds the clues to what a moving series' numbers mean."""

    name: str
    least: float
    is_priced: bool  # It is never negative, and starts too high for a return.
    is_large: bool  # It is never negative, and is typically too large for a return.
    wanders: bool  # Each value is near the last, as on a curve.
    surely_wanders: bool  # So much so that chance would not do it to one column of thousands.
    jumps: bool  # Each value is unrelated to the last, as returns are.
    size: float  # The root mean square of its values that are not 0.


class ValueMeaning(NamedTuple):
    is_curve: bool
    meaning: str


def convert_to_returns(series: Series, stated: str | None, option: str) -> ValueMeaning:
    """Convert the `series` to returns, and return how it was read. It works in place, since a table may be large.
    `stated` is a key of `MEANINGS`, and `option` is the one that states it.

    A curve has no return on its first date, or where it has no value.
    """
    signed = [row for row, header in enumerate(series.headers) if header.endswith(PERCENT_CELLS)]
    percents = [] if stated == "percent" else signed if stated == "returns" else series.rows_in_percent
    logs = _rows_of_logs(series, stated, option)
    for row in percents:
        series.values[row] /= 100
    unit = _unit_of(series, stated, option, has_logs=bool(logs))
    if unit not in CURVES:
        _refuse_calm_percents(series, sorted(set(percents) - set(signed)), option)
    if unit == "percent":
        series.values[:] /= 100
    for row in logs:
        series.values[row] = np.expm1(np.minimum(series.values[row], _MAX_LOG))
    if unit == "equity" and stated is None:
        _refuse_splits(series, option)
    if unit in CURVES:
        _curves_to_returns(series, unit)
    said = [f"logarithms in {len(logs):,}"] * (bool(logs) and unit != "log")
    said += [f"percents in {len(percents):,}"] * bool(percents)
    headed = f" (as marked, {' and '.join(said)} of the series)" if said else ""
    return ValueMeaning(unit in CURVES, MEANINGS[unit] + headed)


def _rows_of_logs(series: Series, stated: str | None, option: str) -> list[int]:
    if stated in ("log", "returns", "equity"):
        return list(range(len(series.names))) if stated == "log" else []
    words = [words_of(header) for header in series.headers]
    rows = [row for row, header in enumerate(words) if _SAYS_LOG.search(header)]
    if not rows and stated is None and all("log" in header.split() for header in words):
        raise series.error(
            f"the header {quoted(series.headers[0])} may mean log returns: pass {option} log if it does, or else "
            f"{option} returns or {option} equity"
        )
    return rows


def words_of(header: str) -> str:
    """Return a header's words in lower case, with one space between them."""
    return " ".join(re.findall(r"[^\W_]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", header).casefold()))


def _refuse_calm_percents(series: Series, rows: list[int], option: str) -> None:
    looks = [look for row in rows if (look := _appearance_of(series.names[row], series.values[row]))]
    if looks and (volatility := _volatility(series, looks)) < _MIN_VOLATILITY:
        raise series.error(
            f"the header says percent, but {quoted(looks[0].name)} would then have a volatility of {volatility:.2%} a "
            f"year: pass {option} returns if 0.015 means 1.5%, or {option} percent if it means 0.015%"
        )


def _volatility(series: Series, looks: list[_Appearance]) -> float:
    return float(np.median([look.size for look in looks])) * math.sqrt(periods_a_year(series.dates))


def _unit_of(series: Series, stated: str | None, option: str, *, has_logs: bool) -> str:
    if stated in CURVES:
        return stated
    looks = [
        look for name, values in zip(series.names, series.values, strict=True) if (look := _appearance_of(name, values))
    ]
    if not looks:
        return stated or "returns"
    priced = [look for look in looks if look.is_priced]
    if priced and has_logs and stated != "percent":
        raise series.error(f"{quoted(priced[0].name)} is no log return: give the returns, or the curve itself")
    if priced and _is_majority([look.jumps for look in priced]) and stated is None:
        raise series.error(
            f"{quoted(priced[0].name)} is always positive, but does not move as a curve does: if it is 1 + the return, "
            f"subtract 1; otherwise pass {option} equity or {option} percent"
        )
    if len(priced) == len(looks) and stated is None:
        return "equity"
    suspects = priced or [look for look in looks if look.is_large and stated]
    # Cash, in percent, is always positive too.
    if suspects and (stated != "percent" or _is_majority([look.is_large and look.wanders for look in looks])):
        raise series.error(
            f"{quoted(suspects[0].name)} looks like prices or equity, not returns: pass {option} equity if all the "
            "columns are, or else leave it out with --columns ignore=NAME"
        )
    if stated is None:
        _refuse_doubtful_returns(series, looks, option, has_logs=has_logs)
    return stated or "returns"


def _appearance_of(name: str, values: Floats) -> _Appearance | None:
    known = values[~np.isnan(values)]
    moved = known[known != 0]
    if len(moved) < MIN_PERIODS or (variance := known.var()) <= NO_MOVEMENT**2:
        return None
    # Von Neumann's ratio is about 2 for independent values. For a random walk, 99% are under 40/n.
    ratio = float(np.mean(np.diff(known) ** 2) / variance)
    walk = max(0.05, 40 / len(known))
    return _Appearance(
        name,
        least=float(known.min()),
        is_priced=bool(known.min() >= 0 and known[0] > _MIN_PRICE),
        is_large=bool(known.min() >= 0 and np.median(moved) > _MIN_PRICE),
        wanders=ratio < min(1.0, walk),
        surely_wanders=ratio < min(0.25, walk),
        jumps=ratio > 1.0,
        size=math.sqrt(np.mean(moved * moved)),
    )


def _is_majority(flags: list[bool]) -> bool:
    return 2 * sum(flags) > len(flags)


def _refuse_doubtful_returns(series: Series, looks: list[_Appearance], option: str, *, has_logs: bool) -> None:
    most_wander = _is_majority([look.wanders for look in looks])
    for look in looks:
        if look.surely_wanders or (most_wander and look.wanders):
            raise series.error(
                f"{quoted(look.name)} moves as a curve does, but starts too low for equity: if all the columns are "
                f"alike, pass {option} cumulative (0.5 is a gain of 50%), {option} equity or {option} returns; to "
                "profits in money, first add the starting capital"
            )
    fractions = "log" if has_logs else "returns"
    ways_out = f"pass {option} percent if 1.5 means 1.5%, or {option} {fractions} if it means 150%"
    worst = min(looks, key=lambda look: look.least)
    if worst.least < -1 and not has_logs:
        raise series.error(f"{quoted(worst.name)} has a return of {worst.least:g}, which loses everything: {ways_out}")
    if (volatility := _volatility(series, looks)) > MAX_VOLATILITY:
        raise series.error(f"as fractions, the returns would have a volatility of {volatility:.0%} a year: {ways_out}")


def _refuse_splits(series: Series, option: str) -> None:
    closes = np.where(series.values > 0, series.values, np.nan).T
    market = Market(series.dates, tuple(series.names), closes, np.broadcast_to(0.0, closes.shape))
    if clear := find_jumps(market, Inspection(market).screen, Settled())[1]:
        raise series.error(
            f"these look like unadjusted splits or bad values: {listing(list(map(market.describe, clear)))}: give "
            f"adjusted prices, or pass {option} equity if the jumps are real"
        )


def _curves_to_returns(series: Series, unit: str) -> None:
    for name, values in zip(series.names, series.values, strict=True):
        known = np.flatnonzero(~np.isnan(values))
        levels = values[known] + (unit == "cumulative")
        for day in known[levels < 0][:1]:
            raise series.error(
                f"{quoted(name)} is {values[day]:g} on {series.dates[day]}, but {MEANINGS[unit]} cannot fall so "
                "low: to profits in money, first add the starting capital"
            )
        values[:] = np.nan
        # Before it is funded and after it is ruined, a curve is at 0.
        is_funded = levels[:-1] > 0
        values[known[1:][is_funded]] = levels[1:][is_funded] / levels[:-1][is_funded] - 1
