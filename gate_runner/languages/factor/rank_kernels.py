"""These compiled loops rank values across assets and over time, on [row, asset] grids.

Ranks run from 0 to 1, and ties share their mean rank. They are counted in integers, so all methods agree exactly.
"""

from typing import NamedTuple

import numpy as np

from gate_runner._runtime.kernels import Floats, Integers, compiled, frozen_grid
from gate_runner.languages.factor.section_kernels import group_count


class Ranking(NamedTuple):
    """A ranking gives the order of the values in each row of a grid."""

    order: Integers  # The columns, from the lowest value up. Nulls come last.
    doubled: Integers  # By column: twice the mean place of its ties in that order, or −1 for a null.
    counts: Integers  # Of values that are not null.


def ranking(x: Floats) -> Ranking:
    """Return the ranking of each row of `x`.

    NumPy sorts 32-bit integers several times faster than it can `argsort`. So each value becomes a rough key of the
    same order, whose last bits are its column. Values whose keys agree in the rest are then compared exactly.
    """
    column_bits = (x.shape[1] - 1).bit_length()
    ranked = Ranking(np.empty(x.shape, np.int32), np.full(x.shape, -1, np.int32), np.empty(len(x), np.int64))
    _fill_rough_keys(x, column_bits, ranked.order, ranked.counts)
    ranked.order.sort(axis=1)
    _settle_order(x, column_bits, *ranked)
    return ranked


_MANTISSA_BITS = 52
# A key tells distances apart over this many bits of their exponent, down from the row's largest.
_EXPONENT_BITS = 5
_NULL_KEY = np.iinfo(np.int32).max


@compiled
def _fill_rough_keys(x: Floats, column_bits: int, keys: Integers, counts: Integers) -> None:
    """Fill in a sort key for each cell, and each row's count of values. A key is the leading bits of the distance from
    one of the row's values. A float's bits rise with its size.
    """
    dropped_bits = _MANTISSA_BITS + _EXPONENT_BITS + column_bits - 31
    max_size = (1 << (31 - column_bits)) - 2
    for row in range(len(x)):
        first = 0
        while first < x.shape[1] - 1 and not abs(x[row, first]) < np.inf:
            first += 1
        origin = x[row, first]
        largest = np.int64(0)
        count = 0
        for column in range(x.shape[1]):
            is_known = abs(x[row, column]) < np.inf
            bits = np.float64(abs(x[row, column] - origin)).view(np.int64)
            largest = max(largest, bits if is_known else np.int64(0))
            count += is_known
        counts[row] = count
        smallest = (largest >> dropped_bits) - max_size
        for column in range(x.shape[1]):
            value = x[row, column]
            size = max(np.int64(0), (np.float64(abs(value - origin)).view(np.int64) >> dropped_bits) - smallest)
            key = ((size if value > origin else -size) << column_bits) | column
            keys[row, column] = key if abs(value) < np.inf else _NULL_KEY


@compiled
def _settle_order(x: Floats, column_bits: int, keys: Integers, doubled: Integers, counts: Integers) -> None:
    """Turn sorted `keys` into a ranking's `order`, and fill in its `doubled`."""
    mask = (1 << column_bits) - 1
    for row in range(len(x)):
        count = counts[row]
        # Most values are alone, so every place is first written as if none were tied.
        alike = 0
        for place in range(count - 1):
            alike += keys[row, place] | mask == keys[row, place + 1] | mask
        for place in range(count):
            doubled[row, _index(keys[row, place] & mask)] = 2 * place
        stop = 0
        while alike:
            start = stop
            while keys[row, _index(start)] | mask != keys[row, _index(start + 1)] | mask:
                start += 1
            stop = start + 1
            is_tie = True
            while stop < count and keys[row, stop] | mask == keys[row, start] | mask:
                is_tie &= x[row, _index(keys[row, stop] & mask)] == x[row, _index(keys[row, start] & mask)]
                stop += 1
            alike -= stop - start - 1
            if not is_tie:
                _sort_run(x, row, keys, start, stop, mask)
            for end in range(stop if is_tie else start + 1, stop + 1):
                if end == stop or x[row, keys[row, end] & mask] != x[row, keys[row, start] & mask]:
                    for place in range(start, end):
                        doubled[row, _index(keys[row, _index(place)] & mask)] = start + end - 1
                    start = end
    for row in range(len(x)):
        for place in range(x.shape[1]):
            keys[row, place] &= mask


@compiled
def _index(number: int) -> np.uint64:
    """Return `number` as an unsigned integer, which spares Numba's test for a negative index."""
    return np.uint64(number)


@compiled
def _sort_run(x: Floats, row: int, keys: Integers, start: int, stop: int, mask: int) -> None:
    """Sort a run of keys by their exact values. Shell's sort stays quick where there are thousands."""
    gap = stop - start
    while gap > 1:
        gap = (gap + 1) // 3
        for end in range(start + gap, stop):
            key = keys[row, end]
            place = end
            while place - gap >= start and x[row, keys[row, place - gap] & mask] > x[row, key & mask]:
                keys[row, place] = keys[row, place - gap]
                place -= gap
            keys[row, place] = key


def rank(x: Floats) -> Floats:
    return _as_shares(*ranking(x)[1:])


@compiled
def _as_shares(doubled: Integers, counts: Integers) -> Floats:
    out: Floats = np.empty(doubled.shape)
    for row in range(len(out)):
        highest = 2.0 * (counts[row] - 1)
        for asset in range(out.shape[1]):
            out[row, asset] = doubled[row, asset] / highest if doubled[row, asset] >= 0 else np.nan
    return out


def group_rank(x: Floats, groups: Floats) -> Floats:
    return _group_ranks(groups, group_count(groups), *ranking(x))


@compiled
def _group_ranks(groups: Floats, kinds: int, order: Integers, doubled: Integers, counts: Integers) -> Floats:
    """Walk up the whole row's order, a run of ties at a time, and count each group's members on the way."""
    out = np.full(groups.shape, np.nan)
    seen = np.zeros(kinds)
    members = np.empty(groups.shape[1], np.int64)
    for row in range(len(out)):
        count = 0
        for place in range(counts[row]):
            members[count] = order[row, place]
            count += not np.isnan(groups[row, order[row, place]])
        first = 0
        for stop in range(1, count + 1):
            if stop == count or doubled[row, members[stop]] != doubled[row, members[first]]:
                for place in range(first, stop):
                    out[row, members[place]] = seen[int(groups[row, members[place]])]
                for place in range(first, stop):
                    seen[int(groups[row, members[place]])] += 1
                for place in range(first, stop):
                    out[row, members[place]] += seen[int(groups[row, members[place]])] - 1
                first = stop
        for asset in members[:count]:
            out[row, asset] /= 2 * (seen[int(groups[row, asset])] - 1)
        for asset in members[:count]:
            seen[int(groups[row, asset])] = 0
    return out


# Sorting and counting a value costs about as much as this many comparisons.
_COMPARISONS_A_COUNT = 80
# Counts are kept in this many blocks, of as many places each. Their product must exceed the longest window.
_BLOCK = 64
_SIGNS = np.sign(np.arange(_BLOCK) - np.arange(_BLOCK)[:, None]).astype(np.int16)


def ts_rank(x: Floats, days: int, rows: Integers) -> Floats:
    """Return each value's rank in its window. The arguments are as in `window_kernels`. Both methods find a *balance*:
    lower values less higher ones.
    """
    starts = rows - rows[0]
    if len(rows) * days <= _COMPARISONS_A_COUNT * len(x):
        return _ranks_by_comparing(x, days, starts)
    out = np.empty((len(rows), x.shape[1]))
    place = 0
    while place < len(rows):
        first = starts[place]
        stop = int(starts.searchsorted(first + _BLOCK**2 - days, side="right"))
        by_asset = frozen_grid(x[first : starts[stop - 1] + days].T)
        out[place:stop] = _ranks_by_counting(ranking(by_asset).doubled, days, starts[place:stop] - first).T
        place = stop
    return out


@compiled
def _ranks_by_counting(doubled: Integers, days: int, starts: Integers) -> Floats:
    """Return the ranks by [asset, row]. Every place's balance is kept as the window moves: that among blocks, plus that
    in its block.
    """
    out = np.empty((len(doubled), len(starts)))
    among_blocks = np.empty(_BLOCK, np.int16)
    in_blocks = np.empty((_BLOCK, _BLOCK), np.int16)
    for asset in range(len(doubled)):
        among_blocks[:] = 0
        in_blocks[:] = 0
        last_null = -1
        wanted = 0
        for row in range(doubled.shape[1]):
            start = row - days + 1
            last_null = row if doubled[asset, row] < 0 else last_null
            block, place = _block_and_place(doubled[asset, row])
            for other in range(_BLOCK):
                among_blocks[other] += _SIGNS[block, other]
                in_blocks[block, other] += _SIGNS[place, other]
            if start == starts[wanted]:
                balance = among_blocks[block] + in_blocks[block, place]
                out[asset, wanted] = (days - 1 + balance) / (2 * (days - 1)) if last_null < start else np.nan
                wanted += 1
            if start >= 0:
                block, place = _block_and_place(doubled[asset, start])
                for other in range(_BLOCK):
                    among_blocks[other] -= _SIGNS[block, other]
                    in_blocks[block, other] -= _SIGNS[place, other]
    return out


@compiled
def _block_and_place(doubled: int) -> tuple[int, int]:
    place = max(0, doubled) // 2
    return place // _BLOCK, place % _BLOCK


# So many cells are compared with their past at a time: few enough to stay in the processor's nearest cache.
_CELLS_A_TILE = 512


@compiled
def _ranks_by_comparing(x: Floats, days: int, starts: Integers) -> Floats:
    """Rank each value by comparing it with its past, a tile of cells at a time. A tile may take in several rows, where
    they follow one another.
    """
    assets = x.shape[1]
    out = np.empty((len(starts), assets))
    balance = np.empty(_CELLS_A_TILE, np.int64)
    cells = x.ravel()
    ranks = out.ravel()
    first = 0
    for stop in range(1, len(starts) + 1):
        if stop < len(starts) and starts[stop] == starts[stop - 1] + 1:
            continue
        for tile in range(first * assets, stop * assets, _CELLS_A_TILE):
            size = min(_CELLS_A_TILE, stop * assets - tile)
            oldest = tile + (starts[first] - first) * assets
            newest = oldest + (days - 1) * assets
            balance[:size] = 0
            for earlier in range(oldest, newest, assets):
                for cell in range(size):
                    past = cells[_index(earlier + cell)]
                    now = cells[_index(newest + cell)]
                    balance[cell] += np.int64(past < now) - np.int64(past > now)
            for cell in range(size):
                ranks[_index(tile + cell)] = (days - 1 + balance[cell]) / (2 * (days - 1))
        first = stop
    _null_broken_windows(x, days, starts, out)
    return out


@compiled
def _null_broken_windows(x: Floats, days: int, starts: Integers, out: Floats) -> None:
    last_nulls = np.full(x.shape[1], -1)
    reached = 0
    for place, start in enumerate(starts):
        for row in range(max(reached, start), start + days):
            for asset in range(x.shape[1]):
                last_nulls[asset] = last_nulls[asset] if abs(x[row, asset]) < np.inf else row
        reached = start + days
        for asset in range(x.shape[1]):
            out[place, asset] = out[place, asset] if last_nulls[asset] < start else np.nan
