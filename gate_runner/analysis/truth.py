"""This module reveals what generated markets hide. That is for analysis, and never for a brief."""

from collections.abc import Iterable

import pyarrow as pa

from gate_runner.benchmark import GateRunnerBenchmark, environment_of
from gate_runner.errors import GateRunnerError


def planted_truth(benchmark: GateRunnerBenchmark, as_of_indices: Iterable[int]) -> pa.Table:
    """Reveal what tasks' markets hide, where edges are planted.

    Args:
        benchmark: A benchmark in which each task has its own market.
        as_of_indices: The tasks' cutoffs.

    Returns:
        A table with a row for each task. On `planted` it has the `edge` (trend, reversal, carry, anti_carry or none),
        its `half_life` in sessions, and its `strength`.

    Example:
        >>> from gate_runner import GateRunnerBenchmark
        >>> benchmark = GateRunnerBenchmark(dataset="planted")
        >>> planted_truth(benchmark, benchmark.tasks("eval", 3)["as_of_index"].to_pylist())["edge"].to_pylist()
        ['none', 'none', 'anti_carry']
    """
    truth = environment_of(benchmark).dataset.truth(as_of_indices)
    if truth is None:
        raise GateRunnerError("only a dataset with a market for each task, such as planted, has a known truth")
    return truth
