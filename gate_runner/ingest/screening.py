"""One quick pass over a panel's closes shows which few assets the slower checks need to look at."""

from functools import partial
from operator import call
from typing import NamedTuple

import numpy as np

from gate_runner._runtime.kernels import Floats, Integers, compiled
from gate_runner._runtime.threads import in_parallel


class Screen(NamedTuple):
    """A screen holds figures for each asset. A *step* is from one of an asset's closes to its next; its size is |b −
    a|/(b + a).
    """

    closes: Floats
    whole_closes: Floats
    steps: Floats  # Their sizes, summed.
    large_steps: Floats  # How many are over 14%.
    largest_step: Floats
    longest_still: Floats  # The most steps of 0 in a row.
    by_weekday: Floats  # Closes, by [weekday, asset].
    reordered_steps: Floats  # As `steps`, with the rows in another order.


def screen(close: Floats, weekdays: Integers, other_order: Integers) -> Screen:
    """Measure every asset's closes. `weekdays` gives each row's day of the week, from 0, and `other_order` gives the
    rows in the order for `reordered_steps`.
    """
    assets = close.shape[1]
    whole, steps, large, largest, still, longest_still, reordered = np.zeros((7, assets))
    by_weekday = np.zeros((7, assets))
    passes = [
        partial(_measure_steps, close, np.full(assets, np.nan), still, steps, large, largest, longest_still),
        partial(_count_closes, close, weekdays.astype(np.int64), by_weekday, whole),
        partial(_sum_steps, close, other_order.astype(np.int64), np.full(assets, np.nan), reordered),
    ]
    in_parallel(call, passes)
    return Screen(by_weekday.sum(axis=0), whole, steps, large, largest, longest_still, by_weekday, reordered)


# The loops over assets have no branches, so that they are vectorised.
@compiled
def _count_closes(close: Floats, weekdays: Integers, by_weekday: Floats, whole: Floats) -> None:
    for row in range(len(close)):
        values = close[row]
        counts = by_weekday[weekdays[row]]
        for asset in range(len(values)):
            counts[asset] += values[asset] == values[asset]
            whole[asset] += values[asset] == np.floor(values[asset])


@compiled
def _measure_steps(
    close: Floats, latest: Floats, still: Floats, steps: Floats, large: Floats, largest: Floats, longest_still: Floats
) -> None:
    for values in close:
        for asset in range(len(values)):
            value = values[asset]
            size = abs(value - latest[asset]) / (value + latest[asset])
            still[asset] = 0.0 if size > 0 else still[asset] + (size == 0)
            size = size if size > 0 else 0.0
            latest[asset] = value if value == value else latest[asset]
            steps[asset] += size
            large[asset] += size > 0.07
            largest[asset] = size if size > largest[asset] else largest[asset]
            longest_still[asset] = still[asset] if still[asset] > longest_still[asset] else longest_still[asset]


@compiled
def _sum_steps(close: Floats, order: Integers, latest: Floats, steps: Floats) -> None:
    for row in order:
        values = close[row]
        for asset in range(len(values)):
            value = values[asset]
            size = abs(value - latest[asset]) / (value + latest[asset])
            steps[asset] += size if size > 0 else 0.0
            latest[asset] = value if value == value else latest[asset]
