"""These compiled loops take sums, products, extremes and moments over the last d rows, at a cost that does not grow
with d. The median alone is slower for a longer window.

Each kernel returns a result for each of `rows`, which are ascending rows of the panel. Its grids hold every row from
the first that the first window reads, up to the last of `rows`.

Every d-th row of the panel is an *anchor*, so each window holds exactly one. A window is then a *tail*, the rows before
its anchor, and a *head*, the rest. Both accumulate outwards from the anchor, and nothing is ever subtracted. So no
value outside a window can affect its result, even in the last bit, and neither can the choice of `rows`.
In each kernel `tails[n]` covers the n rows before the anchor, and the head covers those from it up to `reached`.

Moments are taken about the anchor's value. It lies inside the window, so the squares do not cancel, at any price level.
"""

import numpy as np

from gate_runner._runtime.kernels import Floats, Integers, compiled

# Values are *flat* where their deviation is at most this share of their mean: what is left is rounding.
FLAT = 1e-12


def ts_delay(x: Floats, days: int, rows: Integers) -> Floats:
    return x[: len(rows)] if len(x) == days + len(rows) else x[rows - rows[0]]


@compiled
def ts_change(x: Floats, days: int, rows: Integers, as_return: bool) -> Floats:
    """Return the difference from the value d rows ago or, with `as_return`, the ratio to it less 1."""
    out = np.empty((len(rows), x.shape[1]))
    for place in range(len(rows)):
        earlier = rows[place] - rows[0]
        for asset in range(x.shape[1]):
            now = x[earlier + days, asset]
            past = x[earlier, asset]
            if as_return:
                out[place, asset] = now / past - 1 if abs(past) < np.inf else np.nan
            else:
                out[place, asset] = now - past
    return out


def ts_sum(x: Floats, days: int, rows: Integers) -> Floats:
    return _decayed_sums(x, days, rows, 1.0, 1.0, float(days))


def ts_mean(x: Floats, days: int, rows: Integers) -> Floats:
    return _decayed_sums(x, days, rows, 1.0, float(days), 1.0)


def ts_ema(x: Floats, days: int, rows: Integers) -> Floats:
    decay = 1 - 2 / (days + 1)
    return _decayed_sums(x, 3 * days, rows, decay, (1 - decay ** (3 * days)) / (1 - decay), 1.0)


def _decayed_sums(x: Floats, days: int, rows: Integers, decay: float, divisor: float, of_ones: float) -> Floats:
    """Return `Σ decay^age × x ÷ divisor`. Equal values give x × `of_ones`, the result for ones: see
    `_settle_flat_windows`.
    """
    out = _rounded_decayed_sums(x, days, rows, decay, divisor)
    _settle_flat_windows(x, days, rows, of_ones, out)
    return out


@compiled
def _rounded_decayed_sums(x: Floats, days: int, rows: Integers, decay: float, divisor: float) -> Floats:
    assets = x.shape[1]
    out = np.empty((len(rows), assets))
    tails = np.empty((days, assets))
    tails[0] = 0.0
    head = np.empty(assets)
    anchor = reached = -days
    weight = 1.0
    for place in range(len(rows)):
        row = rows[place] - rows[0] + days - 1
        if row >= anchor + days:
            anchor = reached = row - rows[place] % days
            weight = 1.0
            for back in range(1, days - (row - anchor)):
                for asset in range(assets):
                    tails[back, asset] = tails[back - 1, asset] + weight * x[anchor - back, asset]
                weight *= decay
            head[:] = 0.0
            weight = 1.0
        while reached <= row:
            for asset in range(assets):
                head[asset] = decay * head[asset] + x[reached, asset]
            weight *= decay
            reached += 1
        back = days - 1 - (row - anchor)
        for asset in range(assets):
            out[place, asset] = (weight * tails[back, asset] + head[asset]) / divisor
    return out


@compiled
def ts_decay_linear(x: Floats, days: int, rows: Integers) -> Floats:
    """Return the mean with weights 1..d. A tail's weights start at 1, which makes it a running sum of running sums."""
    assets = x.shape[1]
    out = np.empty((len(rows), assets))
    tails = np.empty((days, assets))
    tails[0] = 0.0
    plain = np.empty(assets)
    head = np.empty(assets)
    total_weight = days * (days + 1) / 2
    anchor = reached = -days
    for place in range(len(rows)):
        row = rows[place] - rows[0] + days - 1
        if row >= anchor + days:
            anchor = reached = row - rows[place] % days
            plain[:] = 0.0
            for back in range(1, days - (row - anchor)):
                for asset in range(assets):
                    plain[asset] += x[anchor - back, asset]
                    tails[back, asset] = tails[back - 1, asset] + plain[asset]
            plain[:] = 0.0
            head[:] = 0.0
        while reached <= row:
            for asset in range(assets):
                plain[asset] += x[reached, asset]
                head[asset] += (reached - anchor + 1) * x[reached, asset]
            reached += 1
        back = days - 1 - (row - anchor)
        for asset in range(assets):
            out[place, asset] = (tails[back, asset] + back * plain[asset] + head[asset]) / total_weight
    _settle_flat_windows(x, days, rows, 1.0, out)
    return out


@compiled
def _settle_flat_windows(x: Floats, days: int, rows: Integers, of_ones: float, out: Floats) -> None:
    """Correct `out` where a window's values are all equal. The mean of equal values is that value. Otherwise rounding
    would make a peg move, and `rank` would magnify it.
    """
    assets = x.shape[1]
    runs = np.empty(assets)  # How many rows in a row, up to `reached`, have had the latest value.
    reached = -1
    for place in range(len(rows)):
        row = rows[place] - rows[0] + days - 1
        first = row - days + 1
        # On most rows no window even ends as it starts.
        alike = 0
        for asset in range(assets):
            alike += x[row, asset] == x[first, asset]
        if not alike:
            continue
        if reached < first:
            reached = first
            runs[:] = 1.0
        while reached < row:
            for asset in range(assets):
                runs[asset] = runs[asset] + 1 if x[reached + 1, asset] == x[reached, asset] else 1.0
            reached += 1
        for asset in range(assets):
            settled = x[row, asset] * of_ones
            out[place, asset] = settled if runs[asset] >= days else out[place, asset]


@compiled
def ts_product(x: Floats, days: int, rows: Integers) -> Floats:
    assets = x.shape[1]
    out = np.empty((len(rows), assets))
    tails = np.empty((days, assets))
    tails[0] = 1.0
    head = np.empty(assets)
    anchor = reached = -days
    for place in range(len(rows)):
        row = rows[place] - rows[0] + days - 1
        if row >= anchor + days:
            anchor = reached = row - rows[place] % days
            for back in range(1, days - (row - anchor)):
                for asset in range(assets):
                    tails[back, asset] = tails[back - 1, asset] * x[anchor - back, asset]
            head[:] = 1.0
        while reached <= row:
            for asset in range(assets):
                head[asset] *= x[reached, asset]
            reached += 1
        back = days - 1 - (row - anchor)
        for asset in range(assets):
            out[place, asset] = tails[back, asset] * head[asset]
    return out


@compiled
def ts_extreme(x: Floats, days: int, rows: Integers, sign: float, as_age: bool) -> Floats:
    """Return the highest value where `sign` is 1, and the lowest where it is −1; or how many rows ago that was.

    Of ties, the oldest wins. A null is taken as +infinity, so that it wins every window that holds it.
    """
    assets = x.shape[1]
    out = np.empty((len(rows), assets))
    tails = np.empty((days, assets))
    tail_rows = np.empty((days, assets))
    tails[0] = -np.inf
    tail_rows[0] = 0.0
    head = np.empty(assets)
    head_rows = np.zeros(assets)
    anchor = reached = -days
    for place in range(len(rows)):
        row = rows[place] - rows[0] + days - 1
        if row >= anchor + days:
            anchor = reached = row - rows[place] % days
            for back in range(1, days - (row - anchor)):
                for asset in range(assets):
                    value = _signed(x[anchor - back, asset], sign)
                    best = tails[back - 1, asset]
                    tails[back, asset] = value if value >= best else best
                for asset in range(assets if as_age else 0):
                    best_row = tail_rows[back - 1, asset]
                    is_best = _signed(x[anchor - back, asset], sign) >= tails[back - 1, asset]
                    tail_rows[back, asset] = float(anchor - back) if is_best else best_row
            head[:] = -np.inf
        while reached <= row:
            for asset in range(assets if as_age else 0):
                best_row = head_rows[asset]
                head_rows[asset] = float(reached) if _signed(x[reached, asset], sign) > head[asset] else best_row
            for asset in range(assets):
                head[asset] = max(head[asset], _signed(x[reached, asset], sign))
            reached += 1
        back = days - 1 - (row - anchor)
        for asset in range(assets):
            best = max(tails[back, asset], head[asset])
            if as_age:
                tail_row = tail_rows[back, asset]
                head_row = head_rows[asset]
                result = row - (tail_row if tails[back, asset] >= head[asset] else head_row)
            else:
                result = sign * best
            out[place, asset] = result if best < np.inf else np.nan
    return out


@compiled
def _signed(value: float, sign: float) -> float:
    return sign * value if abs(value) < np.inf else np.inf


@compiled
def _scaled_deviation(total: float, squares: float, origin: float, days: int) -> float:
    """Return d × the deviation, from sums relative to `origin`: 0 if flat, and NaN if anything is not finite."""
    scaled = np.sqrt(abs(days * squares - total * total))
    scaled = scaled if scaled < np.inf else np.nan
    return 0.0 if scaled <= FLAT * abs(days * origin + total) else scaled


@compiled
def ts_spread(x: Floats, days: int, rows: Integers, as_zscore: bool) -> Floats:
    """Return each window's deviation or, with `as_zscore`, its last value's distance from the mean in deviations."""
    assets = x.shape[1]
    out = np.empty((len(rows), assets))
    tail_sums = np.empty((days, assets))
    tail_squares = np.empty((days, assets))
    tail_sums[0] = tail_squares[0] = 0.0
    head_sums = np.empty(assets)
    head_squares = np.empty(assets)
    anchor = reached = -days
    for place in range(len(rows)):
        row = rows[place] - rows[0] + days - 1
        if row >= anchor + days:
            anchor = reached = row - rows[place] % days
            for back in range(1, days - (row - anchor)):
                for asset in range(assets):
                    gap = x[anchor - back, asset] - x[anchor, asset]
                    tail_sums[back, asset] = tail_sums[back - 1, asset] + gap
                for asset in range(assets):
                    gap = x[anchor - back, asset] - x[anchor, asset]
                    tail_squares[back, asset] = tail_squares[back - 1, asset] + gap * gap
            head_sums[:] = 0.0
            head_squares[:] = 0.0
        while reached <= row:
            for asset in range(assets):
                gap = x[reached, asset] - x[anchor, asset]
                head_sums[asset] += gap
                head_squares[asset] += gap * gap
            reached += 1
        back = days - 1 - (row - anchor)
        for asset in range(assets):
            total = tail_sums[back, asset] + head_sums[asset]
            squares = tail_squares[back, asset] + head_squares[asset]
            scaled = _scaled_deviation(total, squares, x[anchor, asset], days)
            distance = days * (x[row, asset] - x[anchor, asset]) - total
            out[place, asset] = (distance if as_zscore else scaled) / (scaled if as_zscore else days)
    return out


# The sums that a covariance needs.
_X, _Y, _XX, _YY, _XY = range(5)


@compiled
def ts_comovement(x: Floats, y: Floats, days: int, rows: Integers, as_correlation: bool) -> Floats:
    """Return each window's covariance or, with `as_correlation`, its correlation."""
    assets = x.shape[1]
    out = np.empty((len(rows), assets))
    tails = np.empty((days, 5, assets))
    tails[0] = 0.0
    head = np.empty((5, assets))
    anchor = reached = -days
    for place in range(len(rows)):
        row = rows[place] - rows[0] + days - 1
        if row >= anchor + days:
            anchor = reached = row - rows[place] % days
            for back in range(1, days - (row - anchor)):
                for kind in range(5):
                    for asset in range(assets):
                        x_gap = x[anchor - back, asset] - x[anchor, asset]
                        y_gap = y[anchor - back, asset] - y[anchor, asset]
                        tails[back, kind, asset] = tails[back - 1, kind, asset] + _term(kind, x_gap, y_gap)
            head[:] = 0.0
        while reached <= row:
            for kind in range(5):
                for asset in range(assets):
                    x_gap = x[reached, asset] - x[anchor, asset]
                    y_gap = y[reached, asset] - y[anchor, asset]
                    head[kind, asset] += _term(kind, x_gap, y_gap)
            reached += 1
        back = days - 1 - (row - anchor)
        for asset in range(assets):
            x_total = tails[back, _X, asset] + head[_X, asset]
            y_total = tails[back, _Y, asset] + head[_Y, asset]
            x_scaled = _scaled_deviation(x_total, tails[back, _XX, asset] + head[_XX, asset], x[anchor, asset], days)
            y_scaled = _scaled_deviation(y_total, tails[back, _YY, asset] + head[_YY, asset], y[anchor, asset], days)
            # No covariance exceeds the product of the deviations, which is 0 where either side is flat.
            bound = x_scaled * y_scaled
            scaled = days * (tails[back, _XY, asset] + head[_XY, asset]) - x_total * y_total
            scaled = scaled if abs(scaled) <= bound else np.copysign(bound, scaled)
            out[place, asset] = scaled / (bound if as_correlation else days * days)
    return out


@compiled
def _term(kind: int, x_gap: float, y_gap: float) -> float:
    first = y_gap if kind == _Y or kind == _YY else x_gap  # noqa: SIM109
    second = 1.0 if kind < _XX else x_gap if kind == _XX else y_gap
    return first * second


def ts_beta(x: Floats, y: Floats, days: int, rows: Integers) -> Floats:
    """Return each window's slope of `x` on `y`."""
    variances = ts_spread(y, days, rows, False) ** 2
    return ts_comovement(x, y, days, rows, False) / variances


@compiled
def ts_skew(x: Floats, days: int, rows: Integers) -> Floats:
    """Return each window's third moment about its mean, over the cube of its deviation."""
    assets = x.shape[1]
    out = np.empty((len(rows), assets))
    tails = np.zeros((days, 3, assets))  # The sums of the first three powers.
    head = np.empty((3, assets))
    anchor = reached = -days
    for place in range(len(rows)):
        row = rows[place] - rows[0] + days - 1
        if row >= anchor + days:
            anchor = reached = row - rows[place] % days
            for back in range(1, days - (row - anchor)):
                for asset in range(assets):
                    gap = x[anchor - back, asset] - x[anchor, asset]
                    for kind, term in enumerate((gap, gap * gap, gap * gap * gap)):
                        tails[back, kind, asset] = tails[back - 1, kind, asset] + term
            head[:] = 0.0
        while reached <= row:
            for asset in range(assets):
                gap = x[reached, asset] - x[anchor, asset]
                for kind, term in enumerate((gap, gap * gap, gap * gap * gap)):
                    head[kind, asset] += term
            reached += 1
        back = days - 1 - (row - anchor)
        for asset in range(assets):
            total = tails[back, 0, asset] + head[0, asset]
            squares = tails[back, 1, asset] + head[1, asset]
            cubes = tails[back, 2, asset] + head[2, asset]
            scaled = _scaled_deviation(total, squares, x[anchor, asset], days)
            out[place, asset] = (days * (days * cubes - 3 * total * squares) + 2 * total**3) / scaled**3
    return out


@compiled
def ts_median(x: Floats, days: int, rows: Integers) -> Floats:
    """Return each window's median. The window is kept in order as it slides, with a null as +infinity."""
    out = np.empty((len(rows), x.shape[1]))
    ordered = np.empty(days)
    for asset in range(x.shape[1]):
        ordered[:] = np.inf
        place = 0
        for row in range(len(x)):
            leaving = _signed(x[row - days, asset], 1.0) if row >= days else np.inf
            entering = _signed(x[row, asset], 1.0)
            slot = np.searchsorted(ordered, leaving)
            while slot + 1 < days and ordered[slot + 1] < entering:
                ordered[slot] = ordered[slot + 1]
                slot += 1
            while slot > 0 and ordered[slot - 1] > entering:
                ordered[slot] = ordered[slot - 1]
                slot -= 1
            ordered[slot] = entering
            if place < len(rows) and row == rows[place] - rows[0] + days - 1:
                middle = ordered[(days - 1) // 2] / 2 + ordered[days // 2] / 2
                out[place, asset] = middle + 0.0 if ordered[-1] < np.inf else np.nan
                place += 1
    return out
