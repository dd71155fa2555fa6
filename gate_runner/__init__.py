"""Gate Runner: a benchmark and RL environment for honest quantitative-strategy design."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from gate_runner.benchmark import GateRunnerBenchmark
    from gate_runner.errors import GateRunnerError

__version__ = "1.0.0"
__all__ = ["GateRunnerBenchmark", "GateRunnerError"]

# Loaded on first use, so that `gate-runner --help` imports no engine.
_HOMES = {"GateRunnerBenchmark": "benchmark", "GateRunnerError": "errors"}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)
