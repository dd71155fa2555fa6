import numpy as np
import pytest

from gate_runner import GateRunnerError
from gate_runner.datasets import draws
from gate_runner.datasets.generated import smoothed


@pytest.mark.parametrize("half_life", [None, 15.0])
def test_the_draws_are_numpys_to_the_bit(half_life):
    ours, theirs = np.random.default_rng(5), np.random.default_rng(5)
    expected = theirs.standard_normal((5_000, 41))
    expected = smoothed(expected, half_life) if half_life else expected
    np.testing.assert_array_equal(draws.normals(ours, (5_000, 41), half_life), expected)
    assert ours.random() == theirs.random()


def test_another_sampler_is_refused(monkeypatch):
    monkeypatch.setattr(draws, "_drawn", lambda random, rows, columns, decay: -random.standard_normal((rows, columns)))
    draws._require_same_draws.cache_clear()
    with pytest.raises(GateRunnerError, match="numba=="):
        draws.normals(np.random.default_rng(0), (2, 2))
