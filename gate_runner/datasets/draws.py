"""NumPy's normal and Student's t draws, to the bit, from compiled loops that take under half the time."""

import math
from functools import cache

import numba
import numpy as np

from gate_runner._runtime.kernels import Floats, compiled
from gate_runner.errors import GateRunnerError

_TAIL_DEGREES = 5
_CHECKED_DRAWS = 16_384  # Enough to reach the samplers' rare branches.


def normals(random: np.random.Generator, shape: tuple[int, int]) -> Floats:
    """What `random.standard_normal(shape)` gives."""
    _require_same_draws()
    return _normals(random, math.prod(shape)).reshape(shape)


def fat_tailed(random: np.random.Generator, shape: tuple[int, int]) -> Floats:
    """A grid of this `shape` from `random`: Student's t with 5 degrees of freedom, scaled to a variance of 1."""
    _require_same_draws()
    return _students(random, math.prod(shape), math.sqrt(1 - 2 / _TAIL_DEGREES)).reshape(shape)


@compiled
def _normals(random: np.random.Generator, count: int) -> Floats:
    values = np.empty(count)
    for place in range(count):
        values[place] = random.standard_normal()
    return values


@compiled
def _students(random: np.random.Generator, count: int, scale: float) -> Floats:
    """A normal over the root of a gamma, which is drawn by Marsaglia and Tsang's method (2000)."""
    values = np.empty(count)
    shape = _TAIL_DEGREES / 2
    centre = shape - 1 / 3
    width = 1 / math.sqrt(9 * centre)
    for place in range(count):
        normal = random.standard_normal()
        while True:
            trial = random.standard_normal()
            root = 1 + width * trial
            if root <= 0:
                continue
            cube = root * root * root
            chance = random.random()
            if chance < 1 - 0.0331 * (trial * trial) * (trial * trial):
                break
            if np.log(chance) < 0.5 * trial * trial + centre * (1 - cube + np.log(cube)):
                break
        values[place] = math.sqrt(shape) * normal / math.sqrt(centre * cube) * scale
    return values


@cache
def _require_same_draws() -> None:
    """Numba has its own copy of NumPy's samplers. `streams.py` checks NumPy's."""
    ours = _normals(np.random.default_rng(17), _CHECKED_DRAWS)
    if not np.allclose(ours, np.random.default_rng(17).standard_normal(_CHECKED_DRAWS), rtol=1e-12, atol=0):
        raise GateRunnerError(
            f"Numba {numba.__version__} draws other numbers than those that define Gate Runner's markets: "
            'run pip install "numba==0.68.1"'
        )
