"""Who can be entered on each row: the ten lowest and ten highest assets of each ranking."""

import numpy as np
import polars as pl

from gate_runner.arrays import Floats, Integers
from gate_runner.markets.panel import YEAR, Market

DEPTH = 10
_CELLS_A_SORT = 1_000_000


def ranked_assets(market: Market, first_row: int) -> Integers:
    """Asset numbers by [ranking, bottom or top, rank, row − first_row].

    The rankings are strength and, with rates, carry. With fewer than ten assets the last rank repeats; no strategy
    reads that far.
    """
    rows, assets = market.close.shape
    ranks = np.minimum(np.arange(DEPTH), assets - 1)
    ends = np.stack([ranks, assets - 1 - ranks])
    step = max(1, _CELLS_A_SORT // assets)
    pieces = []
    for start in range(first_row, rows, step):
        stop = min(start + step, rows)
        keys = [market.close[start:stop] / market.close[start - YEAR : stop - YEAR] - 1]
        if market.rates is not None:
            keys.append(market.rates.differential[start:stop])
        pieces.append(np.stack([_ascending(key).T[ends] for key in keys]))
    return np.concatenate(pieces, axis=-1)


def _ascending(keys: Floats) -> Integers:
    rows, assets = keys.shape
    cells = pl.LazyFrame({"row": np.repeat(np.arange(rows, dtype=np.uint32), assets), "key": keys.ravel()})
    order = cells.select(pl.arg_sort_by("row", "key", maintain_order=True) % assets)
    return order.collect(engine="in-memory").to_series().to_numpy().reshape(rows, assets)
