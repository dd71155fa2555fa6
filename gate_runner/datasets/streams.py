"""This module checks that NumPy still draws the numbers that define generated markets, task order and blind briefs.

NumPy lets a `Generator` method change its stream in any release. A `data_hash` sees only a few of the draws, and
cannot be widened without changing the hashes that released files carry.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from numpy.random import Generator
from numpy.typing import ArrayLike

from gate_runner.errors import GateRunnerError

_DRAWS = 4_096  # Enough to reach the samplers' rare branches, such as the normal's tail.
# The last bits of `exp` and `log` differ between processors. Any other change moves a fingerprint far more than this.
_TOLERANCE = 1e-11


class Probe(NamedTuple):
    """A probe calls one method, in each form that could take its own path through NumPy."""

    draw: Callable[[Generator], list[ArrayLike]]
    expected: float


def _seeded_streams(_: Generator) -> list[ArrayLike]:
    """Return draws for each way of seeding: a number, a list, and a secret's long key with a spawn key."""
    seeds = (2**63 - 1, [17, 2_305], np.random.SeedSequence(2**255 + 17, spawn_key=(2_000_000, 3)))
    return [np.random.default_rng(seed).bit_generator.random_raw(4) / 2**64 for seed in seeds]


def _shuffled(stream: Generator) -> list[ArrayLike]:
    numbers = np.arange(100)
    stream.shuffle(numbers)
    return [numbers]


PROBES = {
    "default_rng": Probe(_seeded_streams, 11.463073342738692),
    "random": Probe(lambda stream: [stream.random(), stream.random(_DRAWS)], 3056.909852783743),
    "uniform": Probe(lambda stream: [stream.uniform(1, 5), stream.uniform(0.75, 1.25, _DRAWS)], 6140.962464317256),
    "standard_normal": Probe(
        lambda stream: [stream.standard_normal(), stream.standard_normal((_DRAWS, 4))], 25.67994322485678
    ),
    "standard_t": Probe(
        lambda stream: [stream.standard_t(degrees, (_DRAWS // 4, 2)) for degrees in (3, 4, 5.5)], 261.29297851928953
    ),
    "lognormal": Probe(lambda stream: [stream.lognormal(0, 0.35, (_DRAWS // 2, 2))], 6582.774044203599),
    "integers": Probe(
        lambda stream: [
            [stream.integers(0, 20) for _ in range(16)],
            stream.integers(0, 1_000, _DRAWS),
            stream.integers(2**40, size=64) / 2**40,
        ],
        3071847.7807254246,
    ),
    "choice": Probe(
        lambda stream: [
            stream.choice(20),
            stream.choice(20, 64),
            stream.choice(500, 20, replace=False),
            stream.choice(20, 20, replace=False),
            stream.choice(3, 64, p=[0.2, 0.3, 0.5]),
            stream.choice(3, 2, replace=False, p=[0.2, 0.3, 0.5]),
        ],
        8614.687532173934,
    ),
    "shuffle": Probe(_shuffled, 7474.077774505924),
    "permutation": Probe(
        lambda stream: [stream.permutation(22), stream.permutation(np.arange(1_000)), stream.permutation([*range(30)])],
        749799.9976799705,
    ),
}


def fingerprint(probe: Probe) -> float:
    """Return a weighted sum of the draws, so that order counts. One more draw shows where they left the stream."""
    stream = np.random.default_rng(17)
    draws = np.concatenate(
        [np.ravel(part) for part in (*probe.draw(stream), stream.bit_generator.random_raw() / 2**64)]
    )
    return float((draws * np.linspace(1, 2, len(draws))).sum())


def require_known_streams() -> None:
    for method, probe in PROBES.items():
        if not math.isclose(fingerprint(probe), probe.expected, rel_tol=_TOLERANCE):
            raise GateRunnerError(
                f"NumPy {np.__version__} draws other numbers from {method} than those that define Gate Runner's tasks "
                'and scores: run pip install "numpy==2.4.6"'
            )
