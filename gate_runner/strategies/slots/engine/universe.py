"""Who can be entered on each row: the assets at both ends of each ranking, as deep as the largest `k`."""

import numpy as np

from gate_runner.arrays import Integers
from gate_runner.errors import GateRunnerError
from gate_runner.markets.panel import Market
from gate_runner.strategies.slots.engine.limits import MOST_RANKS

_STRENGTH_DAYS = 252
# The name follows from the length, so a grammar that names another length is refused.
BY_STRENGTH = f"relative_strength_{_STRENGTH_DAYS}d"
BY_CARRY = "long_eur_carry"
_KEYS_A_SORT = 1_000_000


def ranked_assets(market: Market, first_row: int) -> Integers:
    """Asset numbers by [ranking, bottom or top, rank, row − first_row].

    The rankings are strength and, with rates, carry. With fewer assets than ranks the last one repeats; no strategy
    reads that far.
    """
    if first_row < _STRENGTH_DAYS:
        raise GateRunnerError(f"{BY_STRENGTH} needs {_STRENGTH_DAYS} rows before a decision, and there are {first_row}")
    rows, assets = market.close.shape
    ranks = np.minimum(np.arange(MOST_RANKS), assets - 1)
    ends = np.stack([ranks, assets - 1 - ranks])
    rows_a_sort = max(1, _KEYS_A_SORT // assets)
    pieces = []
    for start in range(first_row, rows, rows_a_sort):
        stop = min(start + rows_a_sort, rows)
        keys = [market.close[start:stop] / market.close[start - _STRENGTH_DAYS : stop - _STRENGTH_DAYS] - 1]
        if market.rates is not None:
            keys.append(market.rates.differential[start:stop])
        pieces.append(np.stack([key.argsort(kind="stable").T[ends] for key in keys]))
    return np.concatenate(pieces, axis=-1)
