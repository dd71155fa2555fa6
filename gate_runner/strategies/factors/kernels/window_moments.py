"""Deviations and covariances over the last d rows, with anchors, tails and heads as in `window_sums.py`.

Values are taken relative to the anchor's. It lies inside the window, so the squares do not cancel, at any price level.
"""

import numpy as np

from gate_runner.arrays import Floats, compiled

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
