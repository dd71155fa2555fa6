"""NumPy's normal draws, made by Numba's copy of its sampler, which takes half the time."""

import math
from functools import cache

import numba
import numpy as np

from gate_runner._runtime.kernels import Floats, compiled
from gate_runner.errors import GateRunnerError

_CHECKED_DRAWS = (4_096, 4)  # Enough to reach the sampler's rare branches.


def normals(random: np.random.Generator, shape: tuple[int, int], half_life: float | None = None) -> Floats:
    """`random.standard_normal(shape)`, to the bit; with a `half_life`, `smoothed` of that."""
    _require_same_draws()
    return _drawn(random, *shape, 0.0 if half_life is None else 0.5 ** (1 / half_life))


@compiled
def _drawn(random: np.random.Generator, rows: int, columns: int, decay: float) -> Floats:
    values = np.empty((rows, columns))
    fresh = math.sqrt(1 - decay * decay)
    for row in range(rows):
        for column in range(columns):
            shock = random.standard_normal()
            values[row, column] = decay * values[row - 1, column] + fresh * shock if row else shock
    return values


@cache
def _require_same_draws() -> None:
    ours = _drawn(np.random.default_rng(17), *_CHECKED_DRAWS, 0.0)
    if not np.allclose(ours, np.random.default_rng(17).standard_normal(_CHECKED_DRAWS), rtol=1e-12, atol=0):
        raise GateRunnerError(
            f"Numba {numba.__version__} draws other numbers than those that define Gate Runner's markets: "
            'run pip install "numba==0.68.1"'
        )
