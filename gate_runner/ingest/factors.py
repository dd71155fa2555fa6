"""This module reads what a vendor's own columns say of each day's actions: adjusted closes, cumulative factors and
previous closes.
"""

from typing import NamedTuple

import numpy as np
import polars as pl

from gate_runner._runtime.kernels import Floats, Integers
from gate_runner.ingest.actions import ADJUSTED_CLOSE, FACTOR, PREVIOUS, SPLIT_FACTOR
from gate_runner.ingest.closes import Closes
from gate_runner.ingest.jumps import log_density, usual_moves
from gate_runner.ingest.long_table import Origin, cell_of

# The log of the odds, about 400 to 1, at which the closes settle what their headers leave open.
DECISIVE = 6.0
# Vendors' numbers have single precision, or six decimals.
PRECISION = 2e-6
_ENOUGH_ROWS = 20
_WAY_OUT = "give a cumulative factor on every row or, if it is each day's split, pass --columns split=HEADER"


class VendorSteps(NamedTuple):
    """These are the steps that a vendor's columns imply. Each array has one value for each place."""

    logs: Floats  # The log of what the day's actions multiply a holding by; NaN where the vendor does not say.
    noise: Floats  # How much of that may be rounding.
    is_factor_included: bool  # The closes had been multiplied by their factor already.


def vendor_steps(closes: Closes, origin: Origin) -> VendorSteps:
    """Return the steps of an adjusted close or, where there is none, of a factor or a previous close."""
    logs = np.full(len(closes.keys), np.nan)
    noise = np.full(len(logs), PRECISION)
    names = closes.panel.columns
    is_included = False
    if PREVIOUS in names:
        logs = _of_previous_closes(closes, origin)
    if FACTOR in names:
        steps = _of_factor(closes, FACTOR, origin)
        power = _power(closes, steps)
        if is_included := power == 0:
            origin.tell("the closes already include their adjustment factor, so it is not applied again")
        logs = np.where(np.isnan(steps), logs, power * steps)
    if ADJUSTED_CLOSE in names:
        adjusted = closes.of(ADJUSTED_CLOSE)
        steps = closes.changes(np.log(adjusted / closes.values))
        logs = np.where(np.isnan(steps), logs, steps)
        places = np.flatnonzero(np.abs(steps) > PRECISION)
        before, after = adjusted[places - 1], adjusted[places]
        noise[places] += np.minimum(_last_digit(before), _last_digit(after)) * (1 / before + 1 / after)
    return VendorSteps(logs, noise, is_included)


def with_factor_splits(closes: Closes, splits: pl.DataFrame, origin: Origin) -> pl.DataFrame:
    """Return the placed `splits`, and those that only a cumulative factor for splits tells of."""
    if SPLIT_FACTOR not in closes.panel.columns:
        return splits
    steps = _of_factor(closes, SPLIT_FACTOR, origin)
    places = np.setdiff1d(np.flatnonzero(np.abs(steps) > PRECISION), splits["place"].to_numpy())
    shown = closes.panel.select("symbol", "date")[closes.rows[places]]
    return pl.concat([splits, shown.with_columns(value=np.exp(-steps[places]), place=places)]).sort("place")


def _last_digit(values: Floats) -> Floats:
    """Return the unit of each number's last decimal, from 0.01 down; 0 where there are more than six."""
    units = np.zeros(len(values))
    for decimals in range(6, 1, -1):
        units[np.abs(values - values.round(decimals)) < 1e-13 * values] = 10.0**-decimals
    return units


def _of_factor(closes: Closes, name: str, origin: Origin) -> Floats:
    """Return the changes in a factor's log. Where a row has no factor, the one before it stands."""
    factors = closes.of(name)
    known = np.flatnonzero(~np.isnan(factors))
    if 2 * len(known) < closes.by_symbol(known)[closes.assets].sum():
        raise origin.error(f"most rows have no adjustment factor: {_WAY_OUT}")
    steps = np.full(len(factors), np.nan)
    is_same = closes.assets[known[1:]] == closes.assets[known[:-1]]
    steps[known[1:][is_same]] = np.diff(np.log(factors[known]))[is_same]
    for place in np.flatnonzero((np.abs(steps[:-1]) > 0.02) & (np.abs(steps[:-1] + steps[1:]) < PRECISION))[:1]:
        raise origin.error(f"the adjustment factor of {cell_of(closes.row(place))} lasts for one row: {_WAY_OUT}")
    return steps


def _power(closes: Closes, steps: Floats) -> int:
    """Return 1 where the closes are to be multiplied by their factor, -1 where divided, and 0 where that
    has been done.
    """
    places = np.flatnonzero(np.abs(steps) > PRECISION)
    usual = usual_moves(closes.moves, closes.assets, places)
    fits = {
        power: once_a_date(closes, places, log_density(closes.moves[places] + power * steps[places], usual))
        for power in (1, 0, -1)
    }
    best = max(fits, key=fits.__getitem__)
    return best if fits[best] - fits[1] > DECISIVE else 1


def once_a_date(closes: Closes, places: Integers, evidence: Floats) -> float:
    """Return the sum of the `evidence` at these `places`. A date counts once, since assets move together."""
    _, dates, counts = np.unique(closes.keys[places] & 0xFFFFFFFF, return_inverse=True, return_counts=True)
    return float((evidence / counts[dates]).sum())


def _of_previous_closes(closes: Closes, origin: Origin) -> Floats:
    """Return the steps that a column of previous closes implies. A previous close is the last session's, which is the
    row before only if the user has left none out.
    """
    steps = np.log(closes.values / closes.of(PREVIOUS)) - closes.moves
    places = np.flatnonzero(np.abs(steps) > PRECISION)
    if len(places) > max(_ENOUGH_ROWS, len(steps) / 2):
        origin.tell("the returns or previous closes that are given do not run from row to row, so they are not used")
        return np.full(len(steps), np.nan)
    # Across a hole, it counts only where it explains a jump.
    moves = closes.moves[places]
    is_explained = np.abs(moves + steps[places]) < np.abs(moves) - np.log(1.1)
    steps[places[(closes.spans(places) > 1) & ~is_explained]] = np.nan
    return steps
