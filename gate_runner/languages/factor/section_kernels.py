"""Ranks, means and sizes across the assets that are not null on a row, as compiled loops over [row, asset] grids.

Sums run in the assets' order. Ranks run from 0 to 1, and ties share their mean rank.
"""

import numpy as np

from gate_runner._runtime.kernels import Floats, Integers, compiled
from gate_runner.languages.factor.window_kernels import FLAT

# So many cells are compared with their past at a time: few enough to stay in the processor's nearest cache.
_CELLS_A_TILE = 512
# NumPy sorts this many keys without partitioning them, which on some processors makes it five times as slow.
_LONGEST_RUN = 256
_MAGNITUDE_BITS = np.iinfo(np.int64).max


def ts_rank(x: Floats, days: int, first_row: int, out: Floats) -> None:
    _fill_time_ranks(x.ravel(), days, x.shape[1], out.ravel())
    _null_broken_windows(x, days, out)


def rank(x: Floats, out: Floats) -> None:
    _fill_ranks(x, *_ascending(x), out)


def group_rank(x: Floats, groups: Floats, out: Floats) -> None:
    _fill_group_ranks(x, groups, group_count(groups), *_ascending(x), out)


def group_count(groups: Floats) -> int:
    return int(np.fmax.reduce(groups, axis=None, initial=0)) + 1


@compiled
def _fill_time_ranks(cells: Floats, days: int, assets: int, out: Floats) -> None:
    balance = np.empty(_CELLS_A_TILE, np.int64)  # Lower values in the window, less higher ones.
    for start in range((days - 1) * assets, len(cells), _CELLS_A_TILE):
        now = cells[start : start + _CELLS_A_TILE]
        balance[:] = 0
        for back in range(1, days):
            past = cells[start - back * assets :]
            for cell in range(len(now)):
                balance[cell] += np.int64(past[cell] < now[cell]) - np.int64(past[cell] > now[cell])
        ranks = out[start:]
        for cell in range(len(now)):
            ranks[cell] = (days - 1 + balance[cell]) / (2 * (days - 1))


@compiled
def _null_broken_windows(x: Floats, days: int, out: Floats) -> None:
    known_rows = np.zeros(x.shape[1])
    for row in range(len(x)):
        for asset in range(x.shape[1]):
            known_rows[asset] = known_rows[asset] + 1 if abs(x[row, asset]) < np.inf else 0.0
            out[row, asset] = out[row, asset] if known_rows[asset] >= days else np.nan


def _ascending(x: Floats) -> tuple[Integers, Integers]:
    """Each row's assets from the lowest value up, and how many of them are not null.

    NumPy sorts integers several times faster than it can `argsort`. So each value becomes an integer key of the same
    order, whose last bits are replaced by the asset's number; values that differ only there are put right later.
    """
    rows, assets = x.shape
    asset_bits = (1 << (assets - 1).bit_length()) - 1
    runs = 1 << ((assets - 1) // _LONGEST_RUN).bit_length()
    run_length = -(-assets // runs)
    keys = np.empty((rows, runs * run_length), np.int64)
    _fill_keys(x, x.view(np.int64), asset_bits, keys)
    keys.reshape(-1, run_length).sort(axis=1)
    if runs > 1:
        _merge_runs(keys, run_length)
    return keys, _keys_to_assets(x, asset_bits, keys)


@compiled
def _fill_keys(x: Floats, bits: Integers, asset_bits: int, keys: Integers) -> None:
    """Nulls come last, and then the keys that only fill the last run."""
    for row in range(len(x)):
        for asset in range(x.shape[1]):
            magnitude = bits[row, asset] & _MAGNITUDE_BITS
            key = -magnitude if bits[row, asset] < 0 else magnitude
            key = key if abs(x[row, asset]) < np.inf else _MAGNITUDE_BITS
            keys[row, asset] = (key & ~asset_bits) | asset
        keys[row, x.shape[1] :] = _MAGNITUDE_BITS


@compiled
def _merge_runs(keys: Integers, run_length: int) -> None:
    """Merge each row's sorted runs in pairs. Working from both ends at once, neither run can be read past its end."""
    spare = np.empty(keys.shape[1], np.int64)
    for row in keys:
        length = run_length
        while length < len(row):
            for start in range(0, len(row), 2 * length):
                # Unsigned, which spares Numba's test for a negative index.
                left = np.uint64(start)
                right = np.uint64(start + length)
                left_end = np.uint64(start + length - 1)
                right_end = np.uint64(start + 2 * length - 1)
                for step in range(length):
                    left_is_less = row[left] <= row[right]
                    spare[np.uint64(start + step)] = min(row[left], row[right])
                    left += np.uint64(left_is_less)
                    right += np.uint64(not left_is_less)
                    left_is_more = row[left_end] > row[right_end]
                    spare[np.uint64(start + 2 * length - 1 - step)] = max(row[left_end], row[right_end])
                    left_end -= np.uint64(left_is_more)
                    right_end -= np.uint64(not left_is_more)
            for place in range(len(row)):
                row[place] = spare[place]
            length *= 2


@compiled
def _keys_to_assets(x: Floats, asset_bits: int, keys: Integers) -> Integers:
    counts = np.zeros(len(x), np.int64)
    null_key = _MAGNITUDE_BITS & ~asset_bits
    for row in range(len(x)):
        count = 0
        previous = null_key
        while count < x.shape[1] and keys[row, count] < null_key:
            asset = keys[row, count] & asset_bits
            key = keys[row, count] - asset
            place = count
            while key == previous and place > 0 and x[row, keys[row, place - 1]] > x[row, asset]:
                keys[row, place] = keys[row, place - 1]
                place -= 1
            keys[row, place] = asset
            previous = key
            count += 1
        counts[row] = count
    return counts


@compiled
def _fill_ranks(x: Floats, order: Integers, counts: Integers, out: Floats) -> None:
    for row in range(len(x)):
        count = counts[row]
        if count < x.shape[1]:
            out[row] = np.nan
        values = x[row]
        ranks = out[row]
        assets = order[row].view(np.uint64)
        # Most values are alone, so every rank is first written as if none were tied.
        ties = 0
        previous = np.nan
        for place in range(count):
            ranks[assets[place]] = place / (count - 1)
            ties += values[assets[place]] == previous
            previous = values[assets[place]]
        first = 0
        for stop in range(1, count + 1 if ties else 0):
            if stop == count or values[assets[stop]] != values[assets[first]]:
                shared_rank = (first + stop - 1) / (2 * (count - 1))
                for place in range(first, stop):
                    ranks[assets[place]] = shared_rank
                first = stop


@compiled
def _fill_group_ranks(x: Floats, groups: Floats, kinds: int, order: Integers, counts: Integers, out: Floats) -> None:
    """Walk up the whole row's order, a run of ties at a time, and count each group's members on the way."""
    seen = np.zeros(kinds)
    out[:] = np.nan
    for row in range(len(x)):
        members = np.array([asset for asset in order[row, : counts[row]] if not np.isnan(groups[row, asset])], np.int64)
        first = 0
        for stop in range(1, len(members) + 1):
            if stop == len(members) or x[row, members[stop]] != x[row, members[first]]:
                ties = members[first:stop]
                for asset in ties:
                    out[row, asset] = seen[int(groups[row, asset])]
                for asset in ties:
                    seen[int(groups[row, asset])] += 1
                for asset in ties:
                    out[row, asset] += seen[int(groups[row, asset])] - 1
                first = stop
        for asset in members:
            out[row, asset] /= 2 * (seen[int(groups[row, asset])] - 1)
        for asset in members:
            seen[int(groups[row, asset])] = 0


def demean(x: Floats, out: Floats) -> None:
    _fill_centred(x, False, out)


def zscore(x: Floats, out: Floats) -> None:
    _fill_centred(x, True, out)


def group_demean(x: Floats, groups: Floats, out: Floats) -> None:
    _fill_group_centred(x, groups, group_count(groups), out)


@compiled
def cs_mean(x: Floats, out: Floats) -> None:
    for row in range(len(x)):
        total = 0.0
        count = 0.0
        for asset in range(x.shape[1]):
            is_known = abs(x[row, asset]) < np.inf
            total += x[row, asset] if is_known else 0.0
            count += 1.0 if is_known else 0.0
        out[row] = total / count


@compiled
def scale(x: Floats, out: Floats) -> None:
    for row in range(len(x)):
        total = 0.0
        for asset in range(x.shape[1]):
            size = abs(x[row, asset])
            total += size if size < np.inf else 0.0
        for asset in range(x.shape[1]):
            out[row, asset] = x[row, asset] / total


@compiled
def _fill_centred(x: Floats, as_zscore: bool, out: Floats) -> None:
    for row in range(len(x)):
        total = 0.0
        count = 0.0
        for asset in range(x.shape[1]):
            is_known = abs(x[row, asset]) < np.inf
            total += x[row, asset] if is_known else 0.0
            count += 1.0 if is_known else 0.0
        mean = total / count
        squares = 0.0
        for asset in range(x.shape[1]):
            gap = x[row, asset] - mean
            squares += gap * gap if abs(x[row, asset]) < np.inf else 0.0
        deviation = np.sqrt(squares / count)
        kept = 0.0 if deviation <= FLAT * abs(mean) else 1.0
        divisor = kept * deviation if as_zscore else 1.0
        for asset in range(x.shape[1]):
            out[row, asset] = kept * (x[row, asset] - mean) / divisor


@compiled
def _fill_group_centred(x: Floats, groups: Floats, kinds: int, out: Floats) -> None:
    totals = np.zeros(kinds)
    counts = np.zeros(kinds)
    squares = np.zeros(kinds)
    out[:] = np.nan
    for row in range(len(x)):
        members = np.flatnonzero(np.isfinite(x[row]) & np.isfinite(groups[row]))
        member_groups = groups[row][members].astype(np.int64)
        for place, group in enumerate(member_groups):
            totals[group] += x[row, members[place]]
            counts[group] += 1
        for place, group in enumerate(member_groups):
            out[row, members[place]] = x[row, members[place]] - totals[group] / counts[group]
            squares[group] += out[row, members[place]] ** 2
        for place, group in enumerate(member_groups):
            if np.sqrt(squares[group] / counts[group]) <= FLAT * abs(totals[group] / counts[group]):
                out[row, members[place]] *= 0.0
        for group in member_groups:
            totals[group] = 0.0
            counts[group] = 0.0
            squares[group] = 0.0
