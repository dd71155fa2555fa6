"""A flat panel lays markets out as columns, so that any lookback is a gather, and lists each row's possible entries.

A *cell* is a position in the flat panel. An asset's rows are neighbours there, so `cell − 20` is the same asset twenty
rows earlier. Each asset's rows are cut into *blocks*, and only those within reach of a universe are kept, which is
what makes a wide panel cheap.
"""

from collections.abc import Callable, Sequence
from functools import cached_property
from threading import RLock
from typing import Any, TypeVar

import numpy as np
import polars as pl

from gate_runner._runtime.kernels import Flags, Floats, Integers, compiled
from gate_runner.errors import GateRunnerError
from gate_runner.languages.slot.engine.columns import MAX_DELAY, MAX_HISTORY, MAX_RANKS
from gate_runner.markets.panel import Market

_STRENGTH_DAYS = 252
# The name follows from the length, so a grammar that names another length is refused.
BY_STRENGTH = f"relative_strength_{_STRENGTH_DAYS}d"
BY_CARRY = "long_eur_carry"


def ranked_assets(market: Market, first_row: int) -> Integers:
    """Return asset numbers by [ranking, bottom or top, rank, row − first_row].

    The rankings are strength and, with rates, carry. With fewer assets than ranks the last one repeats; no strategy
    reads that far.
    """
    if first_row < _STRENGTH_DAYS:
        raise GateRunnerError(f"{BY_STRENGTH} needs {_STRENGTH_DAYS} rows before a decision, and there are {first_row}")
    close = market.close
    keys = [close[first_row:] / close[first_row - _STRENGTH_DAYS : -_STRENGTH_DAYS] - 1]
    if market.rates is not None:
        keys.append(np.ascontiguousarray(market.rates.differential[first_row:]))
    ranked = np.empty((len(keys), 2, MAX_RANKS, len(close) - first_row), np.int64)
    for key, ends in zip(keys, ranked, strict=True):
        _fill_ends(key, np.arange(key.shape[1]), np.empty(key.shape[1]), ends)
    return ranked


@compiled
def _fill_ends(keys: Floats, order: Integers, ascending: Floats, ends: Integers) -> None:
    """Sort each row by key, then by asset. Rankings change slowly, so it is quickest to mend the last row's `order`."""
    rows, assets = keys.shape
    for row in range(rows):
        for unsorted in range(assets):
            asset = order[unsorted]
            key = keys[row, asset]
            place = unsorted
            while place > 0 and (
                order[place - 1] > asset if ascending[place - 1] == key else ascending[place - 1] > key
            ):
                ascending[place] = ascending[place - 1]
                order[place] = order[place - 1]
                place -= 1
            ascending[place] = key
            order[place] = asset
        for rank in range(ends.shape[1]):
            place = min(rank, assets - 1)
            ends[0, rank, row] = order[place]
            ends[1, rank, row] = order[assets - 1 - place]


# Rows in a block. Any lookback ends in the block before. A power of two, so that the anchor of a window's sums
# (see `Moments`) falls on the same row whichever blocks are kept.
BLOCK = 1 << (MAX_HISTORY - 1).bit_length()

Derived = TypeVar("Derived")


class FlatPanel:
    def __init__(self, markets: Sequence[Market], window_days: int) -> None:
        self.markets = tuple(markets)
        self.assets = len(markets[0].symbols)
        self._blocks: list[tuple[Integers, Integers]] = []
        self._row_offsets: dict[Market, int] = {}
        self._derived: dict[Callable[[FlatPanel], Any], Any] = {}
        self._lock = RLock()

        universes = []
        histories = []
        block_count = 0
        row_count = 0
        for market in markets:
            first_row = market.first_cutoff - MAX_DELAY
            members = ranked_assets(market, first_row)
            rows = np.arange(first_row, len(market.dates))
            histories.append(rows)
            kept = _blocks_in_reach(market, members, first_row, window_days)
            positions = kept.cumsum().reshape(kept.shape) - 1 + block_count
            universes.append(_cells_of(members, rows // BLOCK, rows % BLOCK, positions * BLOCK))
            assets, blocks = np.nonzero(kept)
            self._blocks.append((assets, blocks))
            self._row_offsets[market] = row_count - first_row
            block_count += len(blocks)
            row_count += len(rows)
        # Cells by [ranking, bottom or top, rank, row].
        self.universes = np.ascontiguousarray(np.concatenate(universes, axis=-1))
        # For each of those rows, how many rows of its market come before it.
        self.history = np.concatenate(histories)
        self.min_history = min(market.first_cutoff for market in markets) - MAX_DELAY

    def row_of(self, market: Market, row: int) -> int:
        """Return a market's row, counted among the rows of all the panel's universes."""
        return self._row_offsets[market] + row

    def derived(self, build: Callable[["FlatPanel"], Derived]) -> Derived:
        """Return `build(self)`, made once, so that tables and expressions exist only for the primitives that are used.

        What is built must not refer to the panel, or the panel would outlive its batch until a garbage collection.
        """
        if build not in self._derived:
            with self._lock:
                if build not in self._derived:
                    self._derived[build] = build(self)
        made: Derived = self._derived[build]
        return made

    @cached_property
    def close(self) -> Floats:
        return self._lay_out(lambda market: market.close)

    @cached_property
    def spread_bps(self) -> Floats:
        return self._lay_out(lambda market: market.spread_bps)

    @cached_property
    def spot(self) -> Floats:
        return self._lay_out(lambda market: market.spot)

    @cached_property
    def carry(self) -> Floats:
        """Return carry on the session's closing value, so that spot + carry is the total return."""
        return (1 + self.spot) * self._lay_out(lambda market: market.carry)

    def symbol_at(self, cell: pl.Expr) -> pl.Expr:
        symbols = [
            market.symbols[asset]
            for market, (assets, _) in zip(self.markets, self._blocks, strict=True)
            for asset in assets
        ]
        return pl.lit(pl.Series(symbols)).gather(cell // BLOCK)

    def _lay_out(self, field: Callable[[Market], Floats]) -> Floats:
        counts = [len(blocks) for _, blocks in self._blocks]
        cells = np.empty((sum(counts), BLOCK))
        pieces = np.split(cells, np.cumsum(counts[:-1]))
        for market, (assets, blocks), piece in zip(self.markets, self._blocks, pieces, strict=True):
            _fill_blocks(field(market), assets, blocks, piece)
        return cells.ravel()


@compiled
def _fill_blocks(values: Floats, assets: Integers, blocks: Integers, cells: Floats) -> None:
    """Copy `values` into their blocks of `cells`. The market's last row fills what is left of its last block."""
    size = cells.shape[1]
    for number in range(len(cells)):
        column = values[blocks[number] * size :, assets[number]]
        block = cells[number]
        filled = min(size, len(column))
        for row in range(filled):
            block[row] = column[row]
        block[filled:] = values[-1, assets[number]]


def _cells_of(members: Integers, blocks: Integers, offsets: Integers, first_cells: Integers) -> Integers:
    """Return assets by [..., row] as cells, given each row's block and offset, and each [asset, block]'s first cell."""
    assets = members.reshape(-1, len(blocks))
    cells = np.empty(assets.shape, np.uint32)
    _fill_cells(assets, blocks, offsets, first_cells, cells)
    return cells.reshape(members.shape)


@compiled
def _fill_cells(assets: Integers, blocks: Integers, offsets: Integers, first_cells: Integers, cells: Integers) -> None:
    for rank in range(len(assets)):
        for row in range(len(blocks)):
            cells[rank, row] = first_cells[assets[rank, row], blocks[row]] + offsets[row]


def _blocks_in_reach(market: Market, members: Integers, first_row: int, window_days: int) -> Flags:
    """Mark, by [asset, block], a member's own block, the one before for lookbacks, and those where it may be held."""
    own = np.zeros((len(market.symbols), -(-len(market.dates) // BLOCK)), dtype=bool)
    for block in range(first_row // BLOCK, own.shape[1]):
        start = block * BLOCK - first_row
        own[members[..., max(0, start) : start + BLOCK].ravel(), block] = True
    kept = own.copy()
    kept[:, :-1] |= own[:, 1:]
    for ahead in range(1, (window_days + MAX_DELAY) // BLOCK + 2):
        kept[:, ahead:] |= own[:, :-ahead]
    return kept
