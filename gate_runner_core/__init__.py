"""This package keeps the original Gate Runner's import name, for programs written against it."""

from gate_runner import GateRunnerBenchmark, GateRunnerError

__all__ = ["GateRunnerBenchmark", "GateRunnerError"]
