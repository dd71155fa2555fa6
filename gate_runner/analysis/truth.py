"""This module reveals what generated markets hide. That is for analysis, and never for a brief."""

from collections.abc import Iterable

import pyarrow as pa

from gate_runner.benchmark import GateRunnerBenchmark, environment_of
from gate_runner.errors import GateRunnerError


def planted_truth(benchmark: GateRunnerBenchmark, as_of_indices: Iterable[int]) -> pa.Table:
    """Return what the market of each of a `benchmark`'s `as_of_indices` hides, where edges are planted.

    On `planted`: its `edge` (trend, reversal, carry, anti_carry or none), `half_life` in sessions, and `strength`.
    """
    truth = environment_of(benchmark).dataset.truth(as_of_indices)
    if truth is None:
        raise GateRunnerError("only a dataset with a market for each task, such as planted, has a known truth")
    return truth
