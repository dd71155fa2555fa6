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
_SIZE_TOLERANCE = 1e-11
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


# The exposures, as a sparse matrix: two grids by [exposure, member] give each entry's column and its value.
Design = tuple[Integers, Floats, int]


@compiled
def sized_targets(
    wanted: Floats, eligible: Flags, groups: Floats, values: Floats, returns: Floats, rows: Integers, bounds: Bounds
) -> tuple[Floats, Floats, Flags]:
    """Return the targets, the share of the asked size that each keeps, and whether each has a capped weight.

    `wanted` and `eligible` are by [rebalance, asset], as is each grid of the exposures `groups` and `values`. `returns`
    are by [asset, row]. A share is NaN where nothing was asked for.
    """
    targets = np.zeros(wanted.shape)
    shares = np.full(len(wanted), np.nan)
    is_capped = np.zeros(len(wanted), np.bool_)
    for place in range(len(wanted)):
        members = np.flatnonzero(eligible[place])
        signal = wanted[place][members]
        peak = _largest(signal)
        if peak == 0:
            continue
        signal /= peak
        design = _design(groups, values, place, members)
        neutral = np.empty(len(members))
        is_solved = _project(signal, 1.0, np.inf, design, np.zeros(design[2]), neutral)
        if not is_solved or _largest(neutral) <= _NO_SIGNAL:
            continue

        gross = _gross(neutral)
        deviation = _deviation(neutral, members, returns, rows[place], bounds)
        limit = peak if bounds.keeps_scale else np.inf
        scale = min(limit, bounds.gross / gross, bounds.deviation / deviation)
        weights = scale * neutral
        final_deviation = scale * deviation
        if _largest(weights) > bounds.weight * (1 + _SIZE_TOLERANCE):
            is_capped[place] = True
            limit = min(limit, _MAX_GROWTH * scale)
            final_deviation = _cap(neutral, scale, limit, design, members, returns, rows[place], bounds, weights)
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
    design: Design,
    members: Integers,
    returns: Floats,
    row: int,
    bounds: Bounds,
    weights: Floats,
) -> float:
    """Cap the `weights` in place, at the scale up to `limit` that fills their bounds. Return their deviation."""
    multipliers = np.zeros(design[2])
    low, high = 0.0, np.inf
    last_scale = last_load = 0.0
    # Shrinking every weight alike keeps them neutral too. That stands until a search succeeds.
    weights *= bounds.weight / _largest(weights)
    load = deviation = np.nan
    found = np.empty(len(weights))
    for _ in range(_MAX_STEPS):
        is_solved = _project(neutral, scale, bounds.weight, design, multipliers, found)
        for member in range(len(weights) if is_solved else 0):
            weights[member] = found[member]
        deviation = _deviation(weights, members, returns, row, bounds)
        load = max(_gross(weights) / bounds.gross, deviation / bounds.deviation)
        if not is_solved or abs(load - 1) <= _SIZE_TOLERANCE or (load < 1 and scale >= limit):
            break
        low, high = (scale, high) if load < 1 else (low, scale)
        guess = scale + (1 - load) * (scale - last_scale) / (load - last_load)
        if not low < guess < high:
            guess = min(4 * scale, (low + high) / 2)
        last_scale, last_load = scale, load
        scale = min(guess, 4 * scale, limit)
        multipliers *= scale / last_scale
    weights /= max(1.0, load)
    return deviation / max(1.0, load)


@compiled
def _design(groups: Floats, values: Floats, place: int, members: Integers) -> Design:
    """Return one rebalance's exposures. Those that are numbers are made orthogonal, for precision."""
    count = len(members)
    columns = np.empty((len(groups) + len(values), count), np.int64)
    loads = np.ones(columns.shape)
    width = 0
    for kind in range(len(groups)):
        labels = groups[kind, place][members]
        column_of = np.full(int(_largest(labels)) + 1, -1)
        for member in range(count):
            label = int(labels[member])
            if column_of[label] < 0:
                column_of[label] = width
                width += 1
            columns[kind, member] = column_of[label]
    for kind in range(len(groups), len(columns)):
        own = values[kind - len(groups), place][members]
        own /= max(_largest(own), 1e-300)
        for earlier in range(kind):
            products, squares = np.zeros(width), np.zeros(width)
            for member in range(count):
                products[columns[earlier, member]] += own[member] * loads[earlier, member]
                squares[columns[earlier, member]] += loads[earlier, member] ** 2
            products /= squares + 1e-300
            for member in range(count):
                own[member] -= products[columns[earlier, member]] * loads[earlier, member]
        left = _largest(own)
        for member in range(count):
            columns[kind, member] = width
            loads[kind, member] = own[member] / left if left > _NO_EXPOSURE else 0.0
        width += 1
    return columns, loads, width


@compiled
def _project(signal: Floats, scale: float, cap: float, design: Design, multipliers: Floats, weights: Floats) -> bool:
    """Set `weights` to the neutral ones within the `cap` that are nearest to the scaled `signal`, and return whether
    they were found. The search starts from the `multipliers`, and updates them.
    """
    tolerance = _EXPOSURE_TOLERANCE * scale * _gross(signal)
    reach = scale * _largest(signal)
    exposures = _exposures(signal, scale, cap, design, multipliers, weights)
    least = np.inf
    for _ in range(_MAX_STEPS):
        left = _largest(exposures)
        if left <= tolerance:
            return True
        least = min(least, left)
        step = _newton_step(design, weights, cap, exposures, left / reach)
        for _ in range(_MAX_STEPS):
            exposures = _exposures(signal, scale, cap, design, multipliers + step, weights)
            # A step that overshoots is halved, unless it is much the best so far.
            if _largest(exposures) <= least / 2 or (step * exposures).sum() >= 0:
                break
            step /= 2
        multipliers += step
    return False


@compiled
def _exposures(
    signal: Floats, scale: float, cap: float, design: Design, multipliers: Floats, weights: Floats
) -> Floats:
    """Set the `weights` that these `multipliers` give, and return their exposures."""
    columns, loads, width = design
    exposures = np.zeros(width)
    for member in range(len(signal)):
        weight = scale * signal[member]
        for kind in range(len(columns)):
            weight -= multipliers[np.uint64(columns[kind, member])] * loads[kind, member]
        weights[member] = weight = min(max(weight, -cap), cap)
        for kind in range(len(columns)):
            exposures[np.uint64(columns[kind, member])] += weight * loads[kind, member]
    return exposures


@compiled
def _newton_step(design: Design, weights: Floats, cap: float, exposures: Floats, damping: float) -> Floats:
    """Return the change of the multipliers that would remove the `exposures` if the same weights stayed capped.

    It solves by Cholesky's method. A column that no uncapped weight can move takes `damping` as its pivot.
    """
    columns, loads, width = design
    lower = np.zeros((width, width))
    for member in range(len(weights)):
        if abs(weights[member]) < cap:
            for kind in range(len(columns)):
                for other in range(kind + 1):
                    cell = np.uint64(columns[kind, member]), np.uint64(columns[other, member])
                    lower[cell] += loads[kind, member] * loads[other, member]
    step = exposures.copy()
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
def _deviation(weights: Floats, members: Integers, returns: Floats, row: int, bounds: Bounds) -> float:
    """Return the sample deviation of what the `weights` would have earned up to `row`, or 0 if it has no bound."""
    if bounds.deviation == np.inf:
        return 0.0
    earned = np.zeros(bounds.window)
    for member, asset in enumerate(members):
        weight = weights[member]
        if weight != 0:
            own = returns[asset, row + 1 - bounds.window : row + 1]
            for session in range(len(own)):
                earned[session] += weight * own[session]
    earned -= earned.sum() / len(earned)
    return float(np.sqrt((earned * earned).sum() / (len(earned) - 1)))


@compiled
def _largest(values: Floats) -> float:
    largest = 0.0
    for value in values:
        largest = max(largest, abs(value))
    return largest


@compiled
def _gross(weights: Floats) -> float:
    gross = 0.0
    for weight in weights:
        gross += abs(weight)
    return gross
