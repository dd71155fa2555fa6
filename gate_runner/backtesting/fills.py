"""This module works out what orders could really have earned, where a panel's closes are not prices at which anyone
could trade.

A backtest reaches its target weights exactly at the close at which it fills. That buys more whenever the close is at
the bid and less at the ask, which is a gain that no order can have. A real order is for a number of shares, set at an
earlier close (Asparouhova, Bessembinder and Kalcheva, 2013). Nor can it fill at a close that only repeats the last.
"""

import math

import numpy as np

from gate_runner._runtime.kernels import Flags, Floats
from gate_runner.grading.sharpe import NO_MOVEMENT
from gate_runner.markets.fields import Fields

# Yahoo's prices have single precision, so a repeated close can move by this much.
_NO_MOVE = 1e-6
# A weight counts as kept if it ends this much nearer to where it drifted than to where it was. It allows for rounding.
_KEPT = 0.25
_MIN_LEANING = 4.0  # In standard errors.


def equal_weight_returns(fields: Fields) -> Floats:
    """Return, by row, what equal amounts of every asset earn if ordered at one close and filled at the next."""
    returns = fields.grid("returns")
    weights = np.isfinite(returns).astype(np.float64)
    weights[1:] *= 1 + np.nan_to_num(returns[:-1])
    earned: Floats = np.nansum(weights * returns, axis=1) / np.maximum(weights.sum(axis=1), NO_MOVEMENT)
    return earned


def as_ordered(weights: Floats, fields: Fields) -> Floats:
    """Return the `weights` that orders would have left: sized a close before they fill, and filled at a live close.

    Both are by [row, asset], and say what is held in each session.
    """
    growth = 1 + total_returns(fields)
    sized = weights * _latest(_previous(growth, 1.0), traded_cells(weights, fields))
    gross = np.abs(sized).sum(axis=1, keepdims=True)
    sized *= np.abs(weights).sum(axis=1, keepdims=True) / np.maximum(gross, NO_MOVEMENT)
    return _latest(sized, ~_previous(_cannot_fill(fields), False))


def traded_cells(weights: Floats, fields: Fields) -> Flags:
    """Return the cells of `weights` that a trade set, and that did not only drift there."""
    drifted = _drifted(weights, 1 + total_returns(fields))
    is_traded: Flags = np.abs(weights - drifted) > np.maximum(_KEPT * np.abs(drifted - _previous(weights)), NO_MOVEMENT)
    return is_traded


def a_close_later(weights: Floats, fields: Fields) -> Floats:
    """Return the weights of one who makes the same trades, in shares, one close after those who hold `weights`."""
    return _drifted(weights, 1 + total_returns(fields))


def buys_dips(weights: Floats, fields: Fields) -> bool:
    """Return whether the trades that lead to these `weights` lean against the moves of the closes that they fill at."""
    returns = total_returns(fields)
    leaning = ((weights - _drifted(weights, 1 + returns)) * _previous(returns)).sum(axis=1)
    return bool(leaning.mean() * math.sqrt(len(leaning)) < -_MIN_LEANING * leaning.std())


def total_returns(fields: Fields) -> Floats:
    """Return each asset's return with its carry, by [row, asset], and 0 where it has none."""
    return fields.spot + fields.carry_return


def _cannot_fill(fields: Fields) -> Flags:
    """Return the cells in which no order can fill.

    A close that repeats the last is stale, unless it never moves again, as under a peg. So is one whose return several
    assets share, as stale closes do once they are converted to another currency. A session with one price from its
    high to its low is locked at a price limit, if the asset usually has a range.
    """
    has_moved = (np.abs(fields.spot) > _NO_MOVE) & ~_is_shared(fields.spot)
    moves_later = np.logical_or.accumulate(has_moved[::-1], axis=0)[::-1]
    cannot: Flags = ~has_moved & moves_later & ~np.isnan(_previous(fields.last_close, np.nan))
    columns = fields.market.columns
    if {"high", "low"} <= columns.keys() - fields.market.groups:
        is_locked = columns["high"] == columns["low"]
        cannot |= is_locked & (2 * is_locked.sum(axis=0) < fields.quoted.sum(axis=0))
    return cannot


def _is_shared(returns: Floats) -> Flags:
    """Return the cells whose return at least two other assets have on the same row."""
    order = returns.argsort(axis=1)
    ordered = np.take_along_axis(returns, order, axis=1)
    starts_three = np.pad(ordered[:, 2:] - ordered[:, :-2] < _NO_MOVE, ((0, 0), (2, 2)))[:, : returns.shape[1] + 2]
    is_shared = np.zeros(returns.shape, np.bool_)
    np.put_along_axis(is_shared, order, starts_three[:, 2:] | starts_three[:, 1:-1] | starts_three[:, :-2], axis=1)
    return is_shared


def _drifted(weights: Floats, growth: Floats) -> Floats:
    """Return the weights that each session would start with if nothing were traded."""
    grown = weights * growth
    equity = np.maximum(0.01, 1 + (grown - weights).sum(axis=1, keepdims=True))
    return _previous(grown / equity)


def _previous(grid: np.ndarray, first: float | bool = 0.0) -> np.ndarray:
    return np.pad(grid[:-1], ((1, 0), (0, 0)), constant_values=first)


def _latest(values: Floats, is_new: Flags) -> Floats:
    """Return each asset's value on the latest row on which it `is_new`."""
    rows = np.maximum.accumulate(np.where(is_new, np.arange(len(values))[:, None], 0), axis=0)
    return np.take_along_axis(values, rows, axis=0)
