import numpy as np
import pytest

from gate_runner import GateRunnerError
from gate_runner.datasets import draws


def test_the_draws_are_numpys():
    """To the bit on x86. Elsewhere NumPy's compiler may fuse a multiplication and an addition."""
    ours, theirs = np.random.default_rng(5), np.random.default_rng(5)
    shape = 5_000, 41
    np.testing.assert_allclose(draws.normals(ours, shape), theirs.standard_normal(shape), rtol=1e-15)
    np.testing.assert_allclose(draws.fat_tailed(ours, shape), theirs.standard_t(5, shape) * 0.6**0.5, rtol=1e-13)
    assert ours.random() == theirs.random()


def test_another_sampler_is_refused(monkeypatch):
    monkeypatch.setattr(draws, "_normals", lambda random, count: -random.standard_normal(count))
    draws._require_same_draws.cache_clear()
    with pytest.raises(GateRunnerError, match="numba=="):
        draws.normals(np.random.default_rng(0), (2, 2))
