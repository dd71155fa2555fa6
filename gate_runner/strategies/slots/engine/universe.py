"""Who can be entered on each row: the assets at both ends of each ranking, as deep as the largest `k`."""

import numpy as np

from gate_runner.arrays import Floats, Integers, compiled
from gate_runner.errors import GateRunnerError
from gate_runner.markets.panel import Market
from gate_runner.strategies.slots.engine.limits import MOST_RANKS

_STRENGTH_DAYS = 252
# The name follows from the length, so a grammar that names another length is refused.
BY_STRENGTH = f"relative_strength_{_STRENGTH_DAYS}d"
BY_CARRY = "long_eur_carry"


def ranked_assets(market: Market, first_row: int) -> Integers:
    """Asset numbers by [ranking, bottom or top, rank, row − first_row].

    The rankings are strength and, with rates, carry. With fewer assets than ranks the last one repeats; no strategy
    reads that far.
    """
    if first_row < _STRENGTH_DAYS:
        raise GateRunnerError(f"{BY_STRENGTH} needs {_STRENGTH_DAYS} rows before a decision, and there are {first_row}")
    close = market.close
    keys = [close[first_row:] / close[first_row - _STRENGTH_DAYS : -_STRENGTH_DAYS] - 1]
    if market.rates is not None:
        keys.append(np.ascontiguousarray(market.rates.differential[first_row:]))
    ranked = np.empty((len(keys), 2, MOST_RANKS, len(close) - first_row), np.int64)
    for key, ends in zip(keys, ranked, strict=True):
        _fill_ends(key, ends)
    return ranked


@compiled
def _fill_ends(keys: Floats, ends: Integers) -> None:
    """Sort each row by key, then by asset. Rankings change slowly, so it is quickest to mend the last row's order."""
    rows, assets = keys.shape
    order = np.arange(assets)
    ascending = np.empty(assets)
    for row in range(rows):
        for unsorted in range(assets):
            asset = order[unsorted]
            key = keys[row, asset]
            place = unsorted
            while place > 0 and (ascending[place - 1], order[place - 1]) > (key, asset):
                ascending[place] = ascending[place - 1]
                order[place] = order[place - 1]
                place -= 1
            ascending[place] = key
            order[place] = asset
        for rank in range(ends.shape[1]):
            place = min(rank, assets - 1)
            ends[0, rank, row] = order[place]
            ends[1, rank, row] = order[assets - 1 - place]
