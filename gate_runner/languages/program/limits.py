"""This module says how much a program may use, and holds the errors of programs and of their sandbox."""

import os
from dataclasses import dataclass, fields, replace

from gate_runner.errors import GateRunnerError, quoted, require_number


class SandboxError(GateRunnerError):
    """The sandbox or the machine failed. This is never a program's fault."""


class ProgramError(GateRunnerError):
    """A program passed a limit, exited or sent a broken reply."""


_PASSED = {
    "cpu_seconds": "used more than {} seconds of processor time",
    "wall_seconds": "did not answer within {} seconds",
    "memory_mb": "used more than {} MB of memory",
    "processes": "ran more than {} processes and threads",
    "disk_mb": "wrote more than {} MB of files",
    "output_mb": "printed more than {} MB",
    "reply_mb": "sent a reply that is broken, or larger than {} MB",
}


def _variable(name: str) -> str:
    return f"GATE_RUNNER_PROGRAM_{name.upper()}"


@dataclass(frozen=True)
class Limits:
    """A program and all its descendants share these limits. `wall_seconds` and `reply_mb` are for one exchange."""

    cpu_seconds: float = 3600
    wall_seconds: float = 900
    memory_mb: float = 4096
    processes: float = 128
    disk_mb: float = 512
    output_mb: float = 16
    reply_mb: float = 64

    def __post_init__(self) -> None:
        for field in fields(self):
            require_number(field.name, getattr(self, field.name), 0.001, 1e9)

    def overridden(self) -> "Limits":
        """Return these limits, with the values that the owner has set in environment variables."""
        limits = self
        for field in fields(self):
            if text := os.environ.get(variable := _variable(field.name)):
                try:
                    limits = replace(limits, **{field.name: float(text)})
                except ValueError:
                    raise SandboxError(f"{variable} must be a number from 0.001 to 1e9, not {quoted(text)}") from None
        return limits

    def passed(self, name: str) -> ProgramError:
        """Return the error of a program that passed the limit `name`."""
        what = _PASSED[name].format(f"{getattr(self, name):,.10g}")
        return ProgramError(f"the program {what}: the owner can raise that limit with {_variable(name)}")
