"""The random series that generated markets are made of."""

import math

import numpy as np

from gate_runner.arrays import Floats, compiled

_TAIL_DEGREES = 5


def fat_tailed(random: np.random.Generator, shape: tuple[int, int]) -> Floats:
    """Student's t with 5 degrees of freedom, scaled to a variance of 1."""
    return random.standard_t(_TAIL_DEGREES, shape) * math.sqrt(1 - 2 / _TAIL_DEGREES)


def smoothed(shocks: Floats, half_life: float) -> Floats:
    """An AR(1) of each column that keeps its unit variance."""
    values = np.array(shocks, order="C")
    _smooth_in_place(values, 0.5 ** (1 / half_life))
    return values


@compiled
def _smooth_in_place(values: Floats, decay: float) -> None:
    fresh = math.sqrt(1 - decay * decay)
    for row in range(1, len(values)):
        for column in range(values.shape[1]):
            values[row, column] = decay * values[row - 1, column] + fresh * values[row, column]
