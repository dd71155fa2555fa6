"""These compiled loops take means and sizes across the assets that are not null on each row of a [row, asset] grid.

Sums run in the assets' order.
"""

import numpy as np

from gate_runner._runtime.kernels import Floats, Integers, compiled, frozen_grid
from gate_runner.languages.factor.window_kernels import FLAT

# Each addition to a row's sum waits for the last. So this many rows are summed side by side.
_ROWS_AT_ONCE = 4


@compiled
def _row_sums(terms: Floats) -> Floats:
    sums = np.empty(len(terms))
    last = len(terms) - 1
    for row in range(0, len(terms), _ROWS_AT_ONCE):
        second, third, fourth = min(row + 1, last), min(row + 2, last), min(row + 3, last)
        a = b = c = d = 0.0
        for asset in range(terms.shape[1]):
            a += terms[row, asset]
            b += terms[second, asset]
            c += terms[third, asset]
            d += terms[fourth, asset]
        sums[row], sums[second], sums[third], sums[fourth] = a, b, c, d
    return sums


@compiled
def _means(x: Floats, scratch: Floats) -> tuple[Floats, Floats]:
    """Return each row's mean, and how many values it has."""
    counts = np.empty(len(x))
    for row in range(len(x)):
        count = 0
        for asset in range(x.shape[1]):
            is_known = abs(x[row, asset]) < np.inf
            scratch[row, asset] = x[row, asset] if is_known else 0.0
            count += is_known
        counts[row] = count
    means = _row_sums(scratch)
    for row in range(len(x)):
        means[row] /= counts[row]
    return means, counts


@compiled
def cs_mean(x: Floats) -> Floats:
    out = np.empty(x.shape)
    for row, mean in enumerate(_means(x, out)[0]):
        out[row] = mean
    return out


@compiled
def scale(x: Floats) -> Floats:
    out = np.empty(x.shape)
    for row in range(len(x)):
        for asset in range(x.shape[1]):
            size = abs(x[row, asset])
            out[row, asset] = size if size < np.inf else 0.0
    for row, total in enumerate(_row_sums(out)):
        for asset in range(x.shape[1]):
            out[row, asset] = x[row, asset] / total
    return out


@compiled
def centred(x: Floats, as_zscore: bool) -> Floats:
    """Return each value's distance from its row's mean, in deviations if `as_zscore` is true."""
    out = np.empty(x.shape)
    means, counts = _means(x, out)
    for row, mean in enumerate(means):
        for asset in range(x.shape[1]):
            gap = x[row, asset] - mean
            out[row, asset] = gap * gap if abs(x[row, asset]) < np.inf else 0.0
    for row, squares in enumerate(_row_sums(out)):
        mean = means[row]
        deviation = np.sqrt(squares / counts[row])
        kept = 0.0 if deviation <= FLAT * abs(mean) else 1.0
        for asset in range(x.shape[1]):
            gap = kept * (x[row, asset] - mean)
            out[row, asset] = gap / (kept * deviation) if as_zscore else gap
    return out


def group_count(groups: Floats) -> int:
    return int(np.fmax.reduce(groups, axis=None, initial=0)) + 1


def group_demean(x: Floats, groups: Floats) -> Floats:
    out = np.empty(x.shape)
    _centre_groups(x, groups, np.empty((3, group_count(groups) + 1)), np.empty(x.shape[1], np.uint32), out)
    return out


@compiled
def _centre_groups(x: Floats, groups: Floats, sums: Floats, places: Integers, out: Floats) -> None:
    """`sums` has three rows with a place for each group, and a last place for the assets that are left out."""
    means, counts, kept = sums[0], sums[1], sums[2]
    left_out = len(means) - 1
    for row in range(len(x)):
        values, labels, gaps = x[row], groups[row], out[row]
        for asset in range(len(values)):
            places[asset] = labels[asset] if abs(values[asset] + 0 * labels[asset]) < np.inf else left_out
        for group in range(len(means)):
            means[group] = counts[group] = kept[group] = 0.0
        for asset in range(len(values)):
            means[places[asset]] += values[asset]
            counts[places[asset]] += 1
        for group in range(len(means)):
            means[group] /= counts[group]
        means[left_out] = np.nan
        for asset in range(len(values)):
            gaps[asset] = gap = values[asset] - means[places[asset]]
            kept[places[asset]] += gap * gap
        for group in range(len(means)):
            kept[group] = 0.0 if np.sqrt(kept[group] / counts[group]) <= FLAT * abs(means[group]) else 1.0
        for asset in range(len(values)):
            gaps[asset] *= kept[places[asset]]


def group_mean(x: Floats, groups: Floats) -> Floats:
    return _group_means(x, groups, group_count(groups))


def group_zscore(x: Floats, groups: Floats) -> Floats:
    gaps = group_demean(x, groups)
    deviations = np.sqrt(group_mean(frozen_grid(gaps * gaps), groups))
    return np.where(np.isfinite(deviations), gaps / deviations, np.nan)


@compiled
def _group_means(x: Floats, groups: Floats, kinds: int) -> Floats:
    out = np.full(x.shape, np.nan)
    for row in range(len(x)):
        totals, counts = np.zeros(kinds), np.zeros(kinds)
        for asset in range(x.shape[1]):
            if np.isfinite(x[row, asset]) and np.isfinite(groups[row, asset]):
                totals[int(groups[row, asset])] += x[row, asset]
                counts[int(groups[row, asset])] += 1
        for asset in range(x.shape[1]):
            if np.isfinite(groups[row, asset]):
                out[row, asset] = totals[int(groups[row, asset])] / counts[int(groups[row, asset])]
    return out


def neutralize(x: Floats, y: Floats) -> Floats:
    """Return what a regression on `y` and a constant leaves of `x`, over the assets that have both."""
    has_both = np.isfinite(x) & np.isfinite(y)
    x_gaps, y_gaps = (centred(frozen_grid(np.where(has_both, each, np.nan)), as_zscore=False) for each in (x, y))
    return _residuals(x_gaps, y_gaps)


@compiled
def _residuals(x_gaps: Floats, y_gaps: Floats) -> Floats:
    out = np.empty(x_gaps.shape)
    for row in range(len(out)):
        x_squares = y_squares = products = left = 0.0
        for asset in range(x_gaps.shape[1]):
            if np.isfinite(x_gaps[row, asset]):
                x_squares += x_gaps[row, asset] ** 2
                y_squares += y_gaps[row, asset] ** 2
                products += x_gaps[row, asset] * y_gaps[row, asset]
        slope = products / y_squares if y_squares != 0 else 0.0
        for asset in range(x_gaps.shape[1]):
            out[row, asset] = x_gaps[row, asset] - slope * y_gaps[row, asset]
            left += out[row, asset] ** 2 if np.isfinite(out[row, asset]) else 0.0
        # Where y explains all of x, what is left is rounding, which `rank` would magnify.
        if left <= FLAT * FLAT * x_squares:
            for asset in range(x_gaps.shape[1]):
                out[row, asset] *= 0.0
    return out


def cs_median(x: Floats) -> Floats:
    (medians,) = _quantiles(x, 0.5)
    return medians.repeat(x.shape[1], axis=1)


def winsorize(x: Floats, shares: Floats) -> Floats:
    """Return `x` clipped to each row's quantiles. `shares` holds one number wherever it is not null."""
    share = float(np.fmax.reduce(shares, axis=None, initial=0))
    low, high = _quantiles(x, share, 1 - share)
    return np.where(np.isfinite(x), x.clip(low, high), np.nan)


def _quantiles(x: Floats, *shares: float) -> list[Floats]:
    """Return a column for each of the `shares`, with each row's quantile. It is interpolated between two values."""
    is_known = np.isfinite(x)
    ordered = np.sort(np.where(is_known, x, np.nan), axis=1)
    last = np.maximum(is_known.sum(axis=1, keepdims=True) - 1, 0)
    quantiles = []
    for share in shares:
        places = share * last
        below, above = (np.take_along_axis(ordered, near(places).astype(np.int64), 1) for near in (np.floor, np.ceil))
        quantiles.append(below + places % 1 * (above - below))
    return quantiles
