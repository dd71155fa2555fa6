"""What a table's numbers are. Returns and equity curves are told apart; whatever could be either is refused."""

import math
from typing import NamedTuple

import numpy as np

from gate_runner.analysis.auditing.history import LEAST_PERIODS, periods_a_year
from gate_runner.analysis.auditing.series import Series
from gate_runner.arrays import Floats
from gate_runner.errors import quoted
from gate_runner.grading.sharpe import NO_MOVEMENT

MEANINGS = {
    "returns": "returns",
    "percent": "returns in percent",
    "equity": "equity curves",
    "cumulative": "cumulative returns",
}
CURVES = ("equity", "cumulative")
# A typical return is far below this, and a typical price above it.
_LEAST_PRICE = 0.5
# Returns that are more volatile than this, in a year, are likelier to be percentages.
MOST_VOLATILITY = 1.0


class _Look(NamedTuple):
    """How a series that moves looks."""

    name: str
    least: float
    is_priced: bool  # It is never negative, and starts too high for a return.
    is_large: bool  # It is never negative, and is typically too large for a return.
    wanders: bool  # Each value is near the last, as on a curve.
    surely_wanders: bool  # So much so that chance would not do it to one column of thousands.
    jumps: bool  # Each value is unrelated to the last, as returns are.
    size: float  # The root mean square of its values that are not 0.


def unit_of(series: Series, stated: str | None, option: str) -> str:
    """A key of `MEANINGS`. `option` is the one that states it."""
    if stated in CURVES:
        return stated
    looks = [look for name, values in zip(series.names, series.values, strict=True) if (look := _look(name, values))]
    if not looks:
        return stated or "returns"
    priced = [look for look in looks if look.is_priced]
    if priced and _most([look.jumps for look in priced]) and stated is None:
        raise series.error(
            f"{quoted(priced[0].name)} is always positive, but does not move as a curve does: if it is 1 + the return, "
            f"subtract 1; otherwise pass {option} equity or {option} percent"
        )
    if len(priced) == len(looks) and stated is None:
        return "equity"
    suspects = priced or [look for look in looks if look.is_large and stated]
    # Cash, in percent, is always positive too.
    if suspects and (stated != "percent" or _most([look.is_large and look.wanders for look in looks])):
        raise series.error(
            f"{quoted(suspects[0].name)} looks like prices or equity, not returns: pass {option} equity if all the "
            "columns are, or else leave it out with --columns ignore=NAME"
        )
    if stated is None:
        _refuse_doubtful_returns(series, looks, option)
    return stated or "returns"


def _look(name: str, values: Floats) -> _Look | None:
    known = values[~np.isnan(values)]
    moved = known[known != 0]
    if len(moved) < LEAST_PERIODS or (variance := known.var()) <= NO_MOVEMENT**2:
        return None
    # Von Neumann's ratio is about 2 for independent values. For a random walk, 99% are under 40/n.
    ratio = float(np.mean(np.diff(known) ** 2) / variance)
    walk = max(0.05, 40 / len(known))
    return _Look(
        name,
        least=float(known.min()),
        is_priced=bool(known.min() >= 0 and known[0] > _LEAST_PRICE),
        is_large=bool(known.min() >= 0 and np.median(moved) > _LEAST_PRICE),
        wanders=ratio < min(1.0, walk),
        surely_wanders=ratio < min(0.25, walk),
        jumps=ratio > 1.0,
        size=math.sqrt(np.mean(moved * moved)),
    )


def _most(flags: list[bool]) -> bool:
    return 2 * sum(flags) > len(flags)


def _refuse_doubtful_returns(series: Series, looks: list[_Look], option: str) -> None:
    most_wander = _most([look.wanders for look in looks])
    for look in looks:
        if look.surely_wanders or (most_wander and look.wanders):
            raise series.error(
                f"{quoted(look.name)} moves as a curve does, but starts too low for equity: if all the columns are "
                f"alike, pass {option} cumulative (0.5 is a gain of 50%), {option} equity or {option} returns; to "
                "profits in money, first add the starting capital"
            )
    ways_out = f"pass {option} percent if 1.5 means 1.5%, or {option} returns if it means 150%"
    worst = min(looks, key=lambda look: look.least)
    if worst.least < -1:
        raise series.error(f"{quoted(worst.name)} has a return of {worst.least:g}, which loses everything: {ways_out}")
    volatility = np.median([look.size for look in looks]) * math.sqrt(periods_a_year(series.dates))
    if volatility > MOST_VOLATILITY:
        raise series.error(f"as fractions, the returns would have a volatility of {volatility:.0%} a year: {ways_out}")


def convert_to_returns(series: Series, unit: str) -> None:
    """In place, since a table may be large. A curve has no return on its first date, or where it has no value."""
    for name, values in zip(series.names, series.values, strict=True):
        if unit == "percent":
            values /= 100
        elif unit in CURVES:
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
