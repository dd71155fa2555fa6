"""All of a model's code on `desk` runs in the sandbox that is chosen here, within limits that no setting changes."""

import os
from dataclasses import dataclass
from importlib.util import find_spec

from gate_runner.errors import GateRunnerError, how_to_add, require_choice
from gate_runner.languages.program.limits import Limits, ProgramError, SandboxError
from gate_runner.languages.program.sandbox import Sandbox

SANDBOX_VARIABLE = "GATE_RUNNER_SANDBOX"
# The processor time of a whole episode's tools, and of an answer's run on the hidden sessions.
EPISODE_SECONDS, HIDDEN_SECONDS = 600, 120
LIBRARIES = {
    "numpy": "NumPy",
    "pandas": "pandas",
    "polars": "Polars",
    "scipy": "SciPy",
    "statsmodels": "statsmodels",
    "sklearn": "scikit-learn",
}


@dataclass(frozen=True)
class DeskLimits(Limits):
    """These limits are a part of what is scored, so the owner's environment variables do not apply."""

    memory_mb: float = 2_048
    disk_mb: float = 256
    wall_seconds: float = 3 * EPISODE_SECONDS

    def overridden(self) -> "DeskLimits":
        return self

    def passed(self, name: str) -> ProgramError:
        return ProgramError(str(super().passed(name)).partition(":")[0])


def desk_sandbox(cpu_seconds: float = HIDDEN_SECONDS) -> Sandbox:
    """Return the sandbox for a model's code, which may use so many `cpu_seconds`."""
    kind = require_choice(SANDBOX_VARIABLE, os.environ.get(SANDBOX_VARIABLE) or Sandbox.kind, ("bubblewrap", "user"))
    return Sandbox(kind, limits=DeskLimits(cpu_seconds))


def require_libraries() -> None:
    """Refuse unless the libraries that a brief promises are installed."""
    if missing := [name for module, name in LIBRARIES.items() if find_spec(module) is None]:
        raise GateRunnerError(f"desk promises a model {', '.join(missing)}: {how_to_add('programs')}")


def require_sandbox() -> None:
    """Refuse unless a model's code can run here."""
    require_libraries()
    try:
        desk_sandbox().require()
    except SandboxError as error:
        raise SandboxError(
            f"desk runs a model's code only in a sandbox, and none works here. Install bubblewrap or, as root in a "
            f"container, set {SANDBOX_VARIABLE}=user. The cause: {str(error).partition(': ')[0]}"
        ) from None
