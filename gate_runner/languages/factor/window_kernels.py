"""Sums, products, extremes and moments over the last d rows, as compiled loops whose cost does not grow with d.

Every d-th row of the panel is an *anchor*, so each window holds exactly one. A window is then a *tail*, the rows before
its anchor, and a *head*, the rest. Both accumulate outwards from the anchor, and nothing is ever subtracted. So no
value outside a window can affect its result, even in the last bit, and neither can the row at which a grid starts.

In each kernel `tails[n]` covers the n rows before the anchor, and `first_anchor` is the grid's first anchor.

Moments are taken about the anchor's value. It lies inside the window, so the squares do not cancel, at any price level.
Division is here too: Polars divides by a constant by multiplying with its reciprocal, so that 3 / 10 is not 0.3 there.
"""

import numpy as np

from gate_runner._runtime.kernels import Floats, compiled


def ts_sum(x: Floats, days: int, first_row: int, out: Floats) -> None:
    _fill_decayed_sums(x, days, -first_row % days, 1.0, 1.0, float(days), out)


def ts_mean(x: Floats, days: int, first_row: int, out: Floats) -> None:
    _fill_decayed_sums(x, days, -first_row % days, 1.0, float(days), 1.0, out)


def ts_ema(x: Floats, days: int, first_row: int, out: Floats) -> None:
    length = 3 * days
    decay = 1 - 2 / (days + 1)
    _fill_decayed_sums(x, length, -first_row % length, decay, (1 - decay**length) / (1 - decay), 1.0, out)


def ts_decay_linear(x: Floats, days: int, first_row: int, out: Floats) -> None:
    _fill_ramped_means(x, days, -first_row % days, out)
    _settle_flat_means(x, days, out)


def ts_product(x: Floats, days: int, first_row: int, out: Floats) -> None:
    _fill_products(x, days, -first_row % days, out)


def ts_extreme(x: Floats, days: int, first_row: int, out: Floats, *, sign: float, as_age: bool) -> None:
    """The highest value where `sign` is 1, and the lowest where it is −1; or how many rows ago that was."""
    _fill_extremes(x, days, -first_row % days, sign, as_age, out)


@compiled
def _fill_decayed_sums(
    x: Floats, days: int, first_anchor: int, decay: float, divisor: float, of_ones: float, out: Floats
) -> None:
    """`Σ decay^age × x ÷ divisor`. Equal values give x × `of_ones`, the result for ones: see `_settle_flat_means`."""
    rows, assets = x.shape
    out[: days - 1] = np.nan
    tails = np.zeros((min(days, rows), assets))
    head = np.empty(assets)
    runs = np.zeros(assets)  # How many rows in a row have had the latest value.
    for row in range(min(first_anchor, rows)):
        for asset in range(assets):
            runs[asset] = runs[asset] + 1 if x[row, asset] == x[max(0, row - 1), asset] else 1.0
    for anchor in range(first_anchor, rows, days):
        weight = 1.0
        for back in range(1, min(days, anchor + 1)):
            for asset in range(assets):
                tails[back, asset] = tails[back - 1, asset] + weight * x[anchor - back, asset]
            weight *= decay
        head[:] = 0.0
        weight = 1.0
        for row in range(anchor, min(anchor + days, rows)):
            weight *= decay
            previous = max(0, row - 1)
            for asset in range(assets):
                head[asset] = decay * head[asset] + x[row, asset]
                runs[asset] = runs[asset] + 1 if x[row, asset] == x[previous, asset] else 1.0
            if row >= days - 1:
                back = days - 1 - (row - anchor)
                for asset in range(assets):
                    summed = (weight * tails[back, asset] + head[asset]) / divisor
                    settled = x[row, asset] * of_ones
                    out[row, asset] = settled if runs[asset] >= days else summed


@compiled
def _fill_ramped_means(x: Floats, days: int, first_anchor: int, out: Floats) -> None:
    """With weights 1..d. A tail's weights start at 1, which makes it a running sum of running sums."""
    rows, assets = x.shape
    out[: days - 1] = np.nan
    tails = np.zeros((min(days, rows), assets))
    plain = np.empty(assets)
    head = np.empty(assets)
    total_weight = days * (days + 1) / 2
    for anchor in range(first_anchor, rows, days):
        plain[:] = 0.0
        for back in range(1, min(days, anchor + 1)):
            for asset in range(assets):
                plain[asset] += x[anchor - back, asset]
                tails[back, asset] = tails[back - 1, asset] + plain[asset]
        plain[:] = 0.0
        head[:] = 0.0
        for row in range(anchor, min(anchor + days, rows)):
            for asset in range(assets):
                plain[asset] += x[row, asset]
                head[asset] += (row - anchor + 1) * x[row, asset]
            if row >= days - 1:
                back = days - 1 - (row - anchor)
                for asset in range(assets):
                    out[row, asset] = (tails[back, asset] + back * plain[asset] + head[asset]) / total_weight


@compiled
def _settle_flat_means(x: Floats, days: int, out: Floats) -> None:
    """The mean of equal values is that value. Otherwise rounding would make a peg move, and `rank` would magnify it."""
    rows, assets = x.shape
    runs = np.ones(assets)
    for row in range(1, rows):
        for asset in range(assets):
            runs[asset] = runs[asset] + 1 if x[row, asset] == x[row - 1, asset] else 1.0
            out[row, asset] = x[row, asset] if runs[asset] >= days else out[row, asset]


@compiled
def _fill_products(x: Floats, days: int, first_anchor: int, out: Floats) -> None:
    rows, assets = x.shape
    out[: days - 1] = np.nan
    tails = np.ones((min(days, rows), assets))
    head = np.empty(assets)
    for anchor in range(first_anchor, rows, days):
        for back in range(1, min(days, anchor + 1)):
            for asset in range(assets):
                tails[back, asset] = tails[back - 1, asset] * x[anchor - back, asset]
        head[:] = 1.0
        for row in range(anchor, min(anchor + days, rows)):
            for asset in range(assets):
                head[asset] *= x[row, asset]
            if row >= days - 1:
                back = days - 1 - (row - anchor)
                for asset in range(assets):
                    out[row, asset] = tails[back, asset] * head[asset]


@compiled
def _fill_extremes(x: Floats, days: int, first_anchor: int, sign: float, as_age: bool, out: Floats) -> None:
    """Of ties, the oldest wins. A null is taken as +infinity, so that it wins every window that holds it."""
    rows, assets = x.shape
    out[: days - 1] = np.nan
    tails = np.full((min(days, rows), assets), -np.inf)
    tail_rows = np.zeros(tails.shape)
    head = np.empty(assets)
    head_rows = np.zeros(assets)
    for anchor in range(first_anchor, rows, days):
        for back in range(1, min(days, anchor + 1)):
            for asset in range(assets):
                value = sign * x[anchor - back, asset]
                value = value if abs(value) < np.inf else np.inf
                best = tails[back - 1, asset]
                best_row = tail_rows[back - 1, asset]
                tails[back, asset] = value if value >= best else best
                tail_rows[back, asset] = float(anchor - back) if value >= best else best_row
        head[:] = -np.inf
        for row in range(anchor, min(anchor + days, rows)):
            for asset in range(assets):
                value = sign * x[row, asset]
                value = value if abs(value) < np.inf else np.inf
                best = head[asset]
                best_row = head_rows[asset]
                head[asset] = value if value > best else best
                head_rows[asset] = float(row) if value > best else best_row
            if row >= days - 1:
                back = days - 1 - (row - anchor)
                for asset in range(assets):
                    tail_row = tail_rows[back, asset]
                    head_row = head_rows[asset]
                    best = max(tails[back, asset], head[asset])
                    age = row - (tail_row if tails[back, asset] >= head[asset] else head_row)
                    out[row, asset] = (age if as_age else sign * best) if best < np.inf else np.nan


# Values are *flat* where their deviation is at most this share of their mean: what is left is rounding.
FLAT = 1e-12


def ts_spread(x: Floats, days: int, first_row: int, out: Floats, *, as_zscore: bool) -> None:
    """The deviation; or the last value's distance from the mean, in deviations."""
    _fill_deviations(x, days, -first_row % days, as_zscore, out)


def ts_comovement(x: Floats, y: Floats, days: int, first_row: int, out: Floats, *, as_correlation: bool) -> None:
    _fill_covariances(x, y, days, -first_row % days, as_correlation, out)


@compiled
def _scaled_deviation(total: float, squares: float, origin: float, days: int) -> float:
    """d × the deviation, from sums relative to `origin`: 0 if flat, and NaN if anything is not finite."""
    scaled = np.sqrt(abs(days * squares - total * total))
    scaled = scaled if scaled < np.inf else np.nan
    return 0.0 if scaled <= FLAT * abs(days * origin + total) else scaled


@compiled
def _fill_deviations(x: Floats, days: int, first_anchor: int, as_zscore: bool, out: Floats) -> None:
    rows, assets = x.shape
    out[: days - 1] = np.nan
    tail_sums = np.zeros((min(days, rows), assets))
    tail_squares = np.zeros(tail_sums.shape)
    head_sums = np.empty(assets)
    head_squares = np.empty(assets)
    for anchor in range(first_anchor, rows, days):
        for back in range(1, min(days, anchor + 1)):
            for asset in range(assets):
                gap = x[anchor - back, asset] - x[anchor, asset]
                tail_sums[back, asset] = tail_sums[back - 1, asset] + gap
                tail_squares[back, asset] = tail_squares[back - 1, asset] + gap * gap
        head_sums[:] = 0.0
        head_squares[:] = 0.0
        for row in range(anchor, min(anchor + days, rows)):
            for asset in range(assets):
                gap = x[row, asset] - x[anchor, asset]
                head_sums[asset] += gap
                head_squares[asset] += gap * gap
            if row >= days - 1:
                back = days - 1 - (row - anchor)
                for asset in range(assets):
                    total = tail_sums[back, asset] + head_sums[asset]
                    squares = tail_squares[back, asset] + head_squares[asset]
                    scaled = _scaled_deviation(total, squares, x[anchor, asset], days)
                    distance = days * (x[row, asset] - x[anchor, asset]) - total
                    out[row, asset] = (distance if as_zscore else scaled) / (scaled if as_zscore else days)


# The sums that a covariance needs.
_X, _Y, _XX, _YY, _XY = range(5)


@compiled
def _fill_covariances(x: Floats, y: Floats, days: int, first_anchor: int, as_correlation: bool, out: Floats) -> None:
    rows, assets = x.shape
    out[: days - 1] = np.nan
    tails = np.zeros((min(days, rows), 5, assets))
    head = np.empty((5, assets))
    for anchor in range(first_anchor, rows, days):
        for back in range(1, min(days, anchor + 1)):
            for kind in range(5):
                for asset in range(assets):
                    term = _term(
                        kind, x[anchor - back, asset] - x[anchor, asset], y[anchor - back, asset] - y[anchor, asset]
                    )
                    tails[back, kind, asset] = tails[back - 1, kind, asset] + term
        head[:] = 0.0
        for row in range(anchor, min(anchor + days, rows)):
            for kind in range(5):
                for asset in range(assets):
                    head[kind, asset] += _term(kind, x[row, asset] - x[anchor, asset], y[row, asset] - y[anchor, asset])
            if row >= days - 1:
                tail = tails[days - 1 - (row - anchor)]
                for asset in range(assets):
                    x_total = tail[_X, asset] + head[_X, asset]
                    y_total = tail[_Y, asset] + head[_Y, asset]
                    x_scaled = _scaled_deviation(x_total, tail[_XX, asset] + head[_XX, asset], x[anchor, asset], days)
                    y_scaled = _scaled_deviation(y_total, tail[_YY, asset] + head[_YY, asset], y[anchor, asset], days)
                    # No covariance exceeds the product of the deviations, which is 0 where either side is flat.
                    bound = x_scaled * y_scaled
                    scaled = days * (tail[_XY, asset] + head[_XY, asset]) - x_total * y_total
                    scaled = scaled if abs(scaled) <= bound else np.copysign(bound, scaled)
                    out[row, asset] = scaled / (bound if as_correlation else days * days)


@compiled
def _term(kind: int, x_gap: float, y_gap: float) -> float:
    first = y_gap if kind == _Y or kind == _YY else x_gap  # noqa: SIM109
    second = 1.0 if kind < _XX else x_gap if kind == _XX else y_gap
    return first * second


@compiled
def divide(x: Floats, y: Floats, out: Floats) -> None:
    for row in range(len(x)):
        for asset in range(x.shape[1]):
            quotient = x[row, asset] / y[row, asset]
            out[row, asset] = quotient if abs(y[row, asset]) < np.inf else np.nan


def ts_return(x: Floats, days: int, first_row: int, out: Floats) -> None:
    out[:days] = np.nan
    divide(x[days:], x[:-days], out[days:])
    out[days:] -= 1
