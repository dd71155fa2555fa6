"""These compiled loops make target weights neutral, cap them and scale them.

The neutral and capped weights that lie nearest to `v` are `clip(v − Xλ)`, for the exposures `X` and the multipliers `λ`
at which no exposure is left. Newton's method finds `λ`, and a secant search finds the scale of `v` that gives the size
that was asked for. A rebalance visits only the assets that may be held, in their order, so no other affects it.
"""

from typing import NamedTuple

import numpy as np

from gate_runner._runtime.kernels import Flags, Floats, Integers, compiled

# What is left of a signal or an exposure is rounding, if it is at most this share of what there was.
_NO_SIGNAL = 1e-9
_NO_EXPOSURE = 1e-12
_EXPOSURE_TOLERANCE = 1e-14
_STALLED_TOLERANCE = 1e-11
_SIZE_TOLERANCE = 1e-11
_LINEAR = 1e-13
_SINGULAR = 1e-10
_MAX_STEPS = 100
# To make up for capped weights, the others grow at most this many times.
_MAX_GROWTH = 256.0


class Bounds(NamedTuple):
    """These are the sizes that targets may reach. One that does not apply is infinite."""

    gross: float
    weight: float
    deviation: float  # Of one session's return.
    window: int  # The sessions over which the deviation is measured.
    keeps_scale: bool  # The weights are never scaled up.


class _ExposureMatrix(NamedTuple):
    """These are one rebalance's exposures, as a sparse matrix. Those that are groups come first."""

    columns: Integers  # By [exposure, member]: the column of its entry. An exposure that is no group has one column.
    loads: Floats  # The same: the entry's value, which is 1 for a group.
    groups: int
    products: Floats  # The lower half of the matrix's product with itself.


@compiled
def sized_targets(
    wanted: Floats, eligible: Flags, groups: Floats, values: Floats, returns: Floats, rows: Integers, bounds: Bounds
) -> tuple[Floats, Floats, Flags]:
    """Return the targets, the share of the asked size that each keeps, and whether each has a capped weight.

    `wanted` and `eligible` are by [rebalance, asset], as is each grid of the exposures `groups` and `values`. `returns`
    are by [row, asset], and the `rows` rise. A share is NaN where nothing was asked for.
    """
    targets = np.zeros(wanted.shape)
    shares = np.full(len(wanted), np.nan)
    is_capped = np.zeros(len(wanted), np.bool_)
    # The window's returns lie together, where they are read twice as fast. Each row takes the place of the oldest.
    recent = np.empty((wanted.shape[1], bounds.window if bounds.deviation < np.inf else 0))
    window, next_row = recent.shape[1], 0
    for place in range(len(wanted)):
        first_row, next_row = max(next_row, rows[place] + 1 - window), rows[place] + 1
        _copy_rows(returns, first_row, next_row, recent)
        members = _true_places(eligible[place])
        signal = _taken(wanted[place], members)
        peak = _largest(signal)
        if peak == 0:
            continue
        for member in range(len(signal)):
            signal[member] /= peak
        design = _design(groups, values, place, members)
        neutral = np.empty(len(members))
        is_solved = _project(signal, 1.0, np.inf, design, np.zeros(len(design.products)), neutral)
        if not is_solved or _largest(neutral) <= _NO_SIGNAL:
            continue

        gross = _gross(neutral)
        deviation = _deviation(_earned((neutral,), members, recent)[0])
        limit = peak if bounds.keeps_scale else np.inf
        scale = min(limit, bounds.gross / gross, bounds.deviation / deviation)
        weights = _scaled(neutral, scale)
        final_deviation = scale * deviation
        if _largest(weights) > bounds.weight * (1 + _SIZE_TOLERANCE):
            is_capped[place] = True
            limit = min(limit, _MAX_GROWTH * scale)
            weights, final_deviation = _cap(neutral, scale, limit, design, members, recent, bounds)
        for member, asset in enumerate(members):
            targets[place, asset] = min(max(weights[member], -bounds.weight), bounds.weight)
        if bounds.deviation < np.inf:
            shares[place] = final_deviation / bounds.deviation
        else:
            shares[place] = _gross(weights) / (peak * gross if bounds.keeps_scale else bounds.gross)
    return targets, shares, is_capped


@compiled
def _cap(
    neutral: Floats,
    scale: float,
    limit: float,
    design: _ExposureMatrix,
    members: Integers,
    recent: Floats,
    bounds: Bounds,
) -> tuple[Floats, float]:
    """Return the capped weights, at the scale up to `limit` that fills their bounds, and their deviation."""
    multipliers = np.zeros(len(design.products))
    # Shrinking every weight alike keeps them neutral too. That stands until a search succeeds.
    weights = _scaled(neutral, bounds.weight / _largest(neutral))
    last_weights = np.empty(len(weights))
    is_solved = _project(neutral, scale, bounds.weight, design, multipliers, last_weights)
    # To read the returns is the slow part. So the second scale goes by the gross weight, and one pass measures both.
    last_scale, scale = scale, min(limit, scale * min(4.0, scale * _gross(neutral) / _gross(last_weights)))
    multipliers = _scaled(multipliers, scale / last_scale)
    if is_solved:
        found = np.empty(len(weights))
        is_solved = _project(neutral, scale, bounds.weight, design, multipliers, found)
        weights = found if is_solved else last_weights
    both = _earned((weights, last_weights), members, recent)
    earned, last_earned = both[0], both[1]
    load, last_load = _load(weights, earned, bounds), _load(last_weights, last_earned, bounds)
    low, high = (last_scale, np.inf) if last_load < 1 else (0.0, last_scale)
    for _ in range(_MAX_STEPS if is_solved else 0):
        if abs(load - 1) <= _SIZE_TOLERANCE or (load < 1 and scale >= limit):
            break
        if low < scale < high:
            low, high = (scale, high) if load < 1 else (low, scale)
        guess = scale + (1 - load) * (scale - last_scale) / (load - last_load)
        if not low < guess < high:
            guess = min(4 * scale, (low + high) / 2)
        guess = min(guess, 4 * scale, limit)
        multipliers, found = _scaled(multipliers, guess / scale), np.empty(len(weights))
        if not _project(neutral, guess, bounds.weight, design, multipliers, found):
            break
        # While the same weights stay capped, all is linear in the scale. That spares most of a step's work.
        onward = (guess - scale) / (scale - last_scale)
        if _is_near(found, _beyond(weights, last_weights, onward), _LINEAR * bounds.weight):
            earned, last_earned = _beyond(earned, last_earned, onward), earned
        else:
            earned, last_earned = _earned((found,), members, recent)[0], earned
        weights, last_weights, scale, last_scale = found, weights, guess, scale
        load, last_load = _load(weights, earned, bounds), load
    return _scaled(weights, 1 / max(1.0, load)), _deviation(earned) / max(1.0, load)


@compiled
def _load(weights: Floats, earned: Floats, bounds: Bounds) -> float:
    """Return the larger of the shares that the `weights` use of their bounds on the gross weight and the deviation."""
    return max(_gross(weights) / bounds.gross, _deviation(earned) / bounds.deviation)


@compiled
def _design(groups: Floats, values: Floats, place: int, members: Integers) -> _ExposureMatrix:
    """Return one rebalance's exposures. Those that are numbers are made orthogonal, for precision."""
    count = len(members)
    columns = np.empty((len(groups) + len(values), count), np.uint64)
    loads = np.empty(columns.shape)
    width = 0
    for kind in range(len(groups)):
        labels = _taken(groups[kind, place], members)
        column_of = np.zeros(int(_largest(labels)) + 1)  # Counted from 1.
        for member in range(count):
            label = np.uint64(labels[member])
            if column_of[label] == 0:
                width += 1
                column_of[label] = width
            columns[kind, member], loads[kind, member] = column_of[label] - 1, 1.0
    for kind in range(len(groups), len(columns)):
        own = _taken(values[kind - len(groups), place], members)
        own = _scaled(own, 1 / max(_largest(own), 1e-300))
        for earlier in range(kind):
            products, squares = np.zeros(width), np.zeros(width)
            for member in range(count):
                products[columns[earlier, member]] += own[member] * loads[earlier, member]
                squares[columns[earlier, member]] += loads[earlier, member] * loads[earlier, member]
            for column in range(width):
                products[column] /= squares[column] + 1e-300
            for member in range(count):
                own[member] -= products[columns[earlier, member]] * loads[earlier, member]
        left = _largest(own)
        for member in range(count):
            columns[kind, member] = width
            loads[kind, member] = own[member] / left if left > _NO_EXPOSURE else 0.0
        width += 1
    lower = np.zeros((width, width))
    for kind in range(len(columns)):
        for other in range(kind + 1):
            if other >= len(groups):
                lower[columns[kind, 0], columns[other, 0]] = _dot(loads[kind], loads[other])
                continue
            for member in range(count):
                lower[columns[kind, member], columns[other, member]] += loads[kind, member] * loads[other, member]
    return _ExposureMatrix(columns, loads, len(groups), lower)


@compiled
def _project(
    signal: Floats, scale: float, cap: float, design: _ExposureMatrix, multipliers: Floats, weights: Floats
) -> bool:
    """Set `weights` to the neutral ones within the `cap` that are nearest to the scaled `signal`, and return whether
    they were found. The search starts from the `multipliers`, and updates them.
    """
    tolerance = _EXPOSURE_TOLERANCE * scale * _gross(signal)
    reach = scale * _largest(signal)
    exposures = _exposures(signal, scale, cap, design, multipliers, weights)
    tried = np.empty(len(multipliers))
    least = np.inf
    for _ in range(_MAX_STEPS):
        left = _largest(exposures)
        # Large multipliers round more coarsely, and can keep the search just short of the tolerance.
        if left <= tolerance or (left >= least and left <= _STALLED_TOLERANCE * _gross(weights)):
            return True
        least = min(least, left)
        step = _newton_step(design, weights, cap, exposures, left / reach)
        for _ in range(_MAX_STEPS):
            for column in range(len(step)):
                tried[column] = multipliers[column] + step[column]
            exposures = _exposures(signal, scale, cap, design, tried, weights)
            # A step that overshoots is halved, unless it is much the best so far.
            if _largest(exposures) <= least / 2 or _dot(step, exposures) >= 0:
                break
            step = _scaled(step, 0.5)
        for column in range(len(step)):
            multipliers[column] = tried[column]
    return False


@compiled
def _exposures(
    signal: Floats, scale: float, cap: float, design: _ExposureMatrix, multipliers: Floats, weights: Floats
) -> Floats:
    """Set the `weights` that these `multipliers` give, and return their exposures. Its loops are vectorised."""
    for member in range(len(signal)):
        weights[member] = scale * signal[member]
    for kind in range(len(design.columns)):
        columns, loads = design.columns[kind], design.loads[kind]
        if kind < design.groups:
            for member in range(len(signal)):
                weights[member] -= multipliers[columns[member]]
        else:
            multiplier = multipliers[columns[0]]
            for member in range(len(signal)):
                weights[member] -= multiplier * loads[member]
    for member in range(len(signal)):
        weight = weights[member]
        weights[member] = cap if weight > cap else -cap if weight < -cap else weight
    exposures = np.zeros(len(multipliers))
    for kind in range(len(design.columns)):
        columns = design.columns[kind]
        if kind < design.groups:
            for member in range(len(signal)):
                exposures[columns[member]] += weights[member]
        else:
            exposures[columns[0]] = _dot(weights, design.loads[kind])
    return exposures


@compiled
def _newton_step(design: _ExposureMatrix, weights: Floats, cap: float, exposures: Floats, damping: float) -> Floats:
    """Return the change of the multipliers that would remove the `exposures` if the same weights stayed capped.

    It solves by Cholesky's method. A column that no uncapped weight can move takes `damping` as its pivot.
    """
    columns, loads, width = design.columns, design.loads, len(exposures)
    lower = design.products.copy()
    for member in range(len(weights)):
        if abs(weights[member]) >= cap:
            for kind in range(len(columns)):
                for other in range(kind + 1):
                    lower[columns[kind, member], columns[other, member]] -= loads[kind, member] * loads[other, member]
    step = _scaled(exposures, 1.0)
    for column in range(width):
        is_singular = lower[column, column] <= _SINGULAR
        pivot = np.sqrt(damping if is_singular else lower[column, column])
        lower[column, column] = pivot
        step[column] /= pivot
        for row in range(column + 1, width):
            lower[row, column] = 0.0 if is_singular else lower[row, column] / pivot
            if lower[row, column] != 0:
                step[row] -= lower[row, column] * step[column]
                for other in range(column + 1, row + 1):
                    lower[row, other] -= lower[row, column] * lower[other, column]
    for column in range(width - 1, -1, -1):
        for row in range(column + 1, width):
            step[column] -= lower[row, column] * step[row]
        step[column] /= lower[column, column]
    return step


@compiled
def _copy_rows(returns: Floats, start: int, stop: int, recent: Floats) -> None:
    """Copy the rows of `returns` from `start` up to `stop` into the window of `recent` ones, by [asset, session]."""
    for row in range(start, stop):
        session = np.uint64(row % recent.shape[1])
        for asset in range(len(recent)):
            recent[asset, session] = returns[np.uint64(row), asset]


@compiled
def _earned(portfolios: tuple[Floats, ...], members: Integers, recent: Floats) -> Floats:
    """Return what each of the `portfolios` would have earned in each of the `recent` sessions."""
    window, whole = recent.shape[1], len(members) - len(members) % 4
    earned = np.zeros((len(portfolios), window))
    # Four assets are added at a time, which spares three in four of the reads and writes of `earned`.
    for member in range(0, whole if window else 0, 4):
        a, b, c, d = members[member], members[member + 1], members[member + 2], members[member + 3]
        for which in range(len(portfolios)):
            weights = portfolios[which]
            of_a, of_b, of_c, of_d = weights[member], weights[member + 1], weights[member + 2], weights[member + 3]
            for at in range(window if of_a or of_b or of_c or of_d else 0):
                earned[which, at] += (
                    of_a * recent[a, at] + of_b * recent[b, at] + of_c * recent[c, at] + of_d * recent[d, at]
                )
    for member in range(whole, len(members)):
        for which in range(len(portfolios)):
            for at in range(window):
                earned[which, at] += portfolios[which][member] * recent[members[member], at]
    return earned


@compiled
def _deviation(earned: Floats) -> float:
    """Return the sample deviation, or 0 if there are no sessions."""
    mean = squares = 0.0
    for value in earned:
        mean += value
    mean /= max(1, len(earned))
    for value in earned:
        squares += (value - mean) * (value - mean)
    return float(np.sqrt(squares / max(1, len(earned) - 1)))


# Each step of a sum waits for the last. So the next three functions keep four sums, side by side.


@compiled
def _largest(values: Floats) -> float:
    a = b = c = d = 0.0
    for place in range(len(values)):
        size = abs(values[place])
        a, b, c, d = b, c, d, size if size > a else a
    return max(a, b, c, d)


@compiled
def _gross(weights: Floats) -> float:
    a = b = c = d = 0.0
    for place in range(len(weights)):
        a, b, c, d = b, c, d, a + abs(weights[place])
    return a + b + c + d


@compiled
def _dot(first: Floats, second: Floats) -> float:
    a = b = c = d = 0.0
    for place in range(len(first)):
        a, b, c, d = b, c, d, a + first[place] * second[place]
    return a + b + c + d


# These do what NumPy's expressions do, and compile several times faster.


@compiled
def _scaled(values: Floats, scale: float) -> Floats:
    scaled = np.empty(len(values))
    for place in range(len(values)):
        scaled[place] = scale * values[place]
    return scaled


@compiled
def _beyond(values: Floats, earlier: Floats, onward: float) -> Floats:
    """Return where the `values` get to by going `onward` times as far again as they came from the `earlier` ones."""
    beyond = np.empty(len(values))
    for place in range(len(values)):
        beyond[place] = values[place] + onward * (values[place] - earlier[place])
    return beyond


@compiled
def _is_near(values: Floats, others: Floats, distance: float) -> bool:
    near = 0
    for place in range(len(values)):
        near += abs(values[place] - others[place]) <= distance
    return near == len(values)


@compiled
def _taken(values: Floats, places: Integers) -> Floats:
    taken = np.empty(len(places))
    for number in range(len(places)):
        taken[number] = values[places[number]]
    return taken


@compiled
def _true_places(flags: Flags) -> Integers:
    places, count = np.empty(len(flags) + 1, np.uint64), 0
    for place in range(len(flags)):
        places[count] = place
        count += flags[place]
    return places[:count]
