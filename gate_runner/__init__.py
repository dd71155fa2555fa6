"""Gate Runner is a benchmark and RL environment for honest quantitative-strategy design."""

import sys
from importlib import import_module
from typing import TYPE_CHECKING, Any

from gate_runner._runtime import fork_detection as fork_detection

if TYPE_CHECKING:
    from gate_runner.adapters.verifiers_legacy import load_environment as load_environment
    from gate_runner.benchmark import GateRunnerBenchmark as GateRunnerBenchmark
    from gate_runner.errors import GateRunnerError as GateRunnerError
    from gate_runner.projects.project import Project as Project

__version__ = "3.1.0"

# Loaded on first use, so that `gate-runner --help` imports no engine, and the core no platform.
_CORE = {
    "GateRunnerBenchmark": "benchmark",
    "GateRunnerError": "errors",
    "Project": "projects.project",
    "load_environment": "adapters.verifiers_legacy",
}
_VERIFIERS = dict.fromkeys(("GateRunnerTaskset", "GateRunnerEnv", "GateRunnerHarness"), "adapters.verifiers")


def __getattr__(name: str) -> Any:
    if name == "__all__":
        # Verifiers finds its classes here. For anyone else, `import *` must not need it.
        return [*_CORE, *(_VERIFIERS if "verifiers.v1" in sys.modules else ())]
    if home := (_CORE | _VERIFIERS).get(name):
        return getattr(import_module(f"{__name__}.{home}"), name)
    if name in ("analysis", "datasets"):
        return import_module(f"{__name__}.{name}")
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
