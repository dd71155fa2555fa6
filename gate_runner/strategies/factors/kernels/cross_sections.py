"""Means and sizes across the assets that are not null on a row. Sums run in the assets' order."""

import numpy as np

from gate_runner.arrays import Floats, compiled
from gate_runner.strategies.factors.kernels.ranks import group_count
from gate_runner.strategies.factors.kernels.window_moments import FLAT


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
