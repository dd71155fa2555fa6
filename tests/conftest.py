import gc
import os

import pytest
from hypothesis import HealthCheck, settings

settings.register_profile(
    "quick", derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("quick")
pytest.register_assert_rewrite("support", "dataset_contract")

os.environ |= {"HF_HUB_DISABLE_TELEMETRY": "1", "PRIME_RUNS_MODE": "disabled", "PRIME_DISABLE_VERSION_CHECK": "1"}
# Idle BLAS threads spin in every process, and the tests already keep the cores busy. Those of threads set their own.
os.environ |= {"OPENBLAS_NUM_THREADS": "1", "OMP_NUM_THREADS": "1"}


def pytest_collection_modifyitems(items):
    """The docs' examples are slow. Left at the end, they keep one worker busy while the others wait."""
    items.sort(key=lambda item: item.path.name != "test_docs.py")


def pytest_collection_finish():
    """Every library is loaded by now. Each full collection of garbage would go through all their objects again."""
    gc.freeze()
    gc.set_threshold(20_000, 20, 20)


@pytest.fixture
def working_sandbox(no_outside_world, monkeypatch, pytestconfig):
    from support import sandbox_problem  # At the top, it would be imported before its asserts can be rewritten.

    # With a cache of its own, each test would compile the sandbox's libraries again.
    monkeypatch.setenv("GATE_RUNNER_CACHE", str(pytestconfig.rootpath / ".pytest_cache" / "sandbox"))
    if problem := sandbox_problem():
        pytest.skip(problem)
