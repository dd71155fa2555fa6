"""NumPy's normal and Student's t draws, to the bit, from compiled loops that take under half the time."""

import math
from functools import cache
from typing import Any

import numba
import numpy as np
from numba.np.random.distributions import fi_double, ki_double, next_double, next_uint64, wi_double, ziggurat_nor_r

from gate_runner._runtime.kernels import Floats, compiled
from gate_runner.errors import GateRunnerError

_TAIL_DEGREES = 5
_CHECKED_DRAWS = 16_384  # Enough to reach the samplers' rare branches.
# The ziggurat's 256 layers, each twice: the ninth bit of a draw picks the sign.
_SIGNED_WIDTHS = np.concatenate([wi_double, -wi_double])


def normals(random: np.random.Generator, shape: tuple[int, int]) -> Floats:
    """What `random.standard_normal(shape)` gives."""
    _require_same_draws()
    return _normals(random, math.prod(shape)).reshape(shape)


def fat_tailed(random: np.random.Generator, shape: tuple[int, int]) -> Floats:
    """A grid of this `shape` from `random`: Student's t with 5 degrees of freedom, scaled to a variance of 1."""
    _require_same_draws()
    return _students(random, math.prod(shape), math.sqrt(1 - 2 / _TAIL_DEGREES)).reshape(shape)


@numba.njit(inline="always")  # type: ignore[untyped-decorator]
def _normal(bits: Any) -> float:
    """Marsaglia and Tsang's ziggurat (2000), with NumPy's use of the bits. The sign comes from a table, since a branch
    on it is mispredicted half of the time, which costs more than all the rest.
    """
    while True:
        word = np.int64(next_uint64(bits))
        layer, size = word & 255, word >> 9 & (2**52 - 1)
        value: float = size * _SIGNED_WIDTHS[word & 511]
        if size < np.int64(ki_double[layer]):
            return value
        if layer == 0:
            return _in_tail(bits) * (1 - 2 * (size >> 8 & 1))
        height = (fi_double[layer - 1] - fi_double[layer]) * next_double(bits) + fi_double[layer]
        if height < np.exp(-0.5 * value * value):
            return value


@compiled
def _in_tail(bits: Any) -> float:
    while True:
        excess: float = -(1 / ziggurat_nor_r) * np.log1p(-next_double(bits))
        if -2 * np.log1p(-next_double(bits)) > excess * excess:
            return float(ziggurat_nor_r + excess)


@compiled
def _normals(random: np.random.Generator, count: int) -> Floats:
    values = np.empty(count)
    for place in range(count):
        values[place] = _normal(random.bit_generator)
    return values


@compiled
def _students(random: np.random.Generator, count: int, scale: float) -> Floats:
    """A normal over the root of a gamma, which is drawn by Marsaglia and Tsang's method (2000)."""
    values = np.empty(count)
    shape = _TAIL_DEGREES / 2
    centre = shape - 1 / 3
    width = 1 / math.sqrt(9 * centre)
    for place in range(count):
        normal = _normal(random.bit_generator)
        while True:
            trial = _normal(random.bit_generator)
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
    """The ziggurat's tables are Numba's copy of NumPy's. `streams.py` checks NumPy's own draws."""
    ours = _normals(np.random.default_rng(17), _CHECKED_DRAWS)
    if not np.allclose(ours, np.random.default_rng(17).standard_normal(_CHECKED_DRAWS), rtol=1e-12, atol=0):
        raise GateRunnerError(
            f"Numba {numba.__version__} draws other numbers than those that define Gate Runner's markets: "
            'run pip install "numba==0.68.1"'
        )
