"""What the `planted` markets hide: for analysis, and never for a brief."""

from collections.abc import Iterable

import pyarrow as pa

from gate_runner.benchmark import GateRunnerBenchmark
from gate_runner.errors import GateRunnerError
from gate_runner.markets.generated.planted import hidden_edge
from gate_runner.records.identity import Identity

_SCHEMA = pa.schema(
    {"as_of_index": pa.int64(), "edge": pa.string(), "half_life": pa.float64(), "strength": pa.float64()}
)


def planted_truth(benchmark: GateRunnerBenchmark, as_of_indices: Iterable[int]) -> pa.Table:
    """Each market's `edge` (trend, reversal, carry, anti_carry or none), `half_life` in sessions, and `strength`."""
    if benchmark.identity["dataset"] != "planted":
        raise GateRunnerError("only the dataset planted has a known truth")
    return truth_table(benchmark.identity, map(benchmark._dataset.checked_cutoff, as_of_indices))


def truth_table(identity: Identity, as_of_indices: Iterable[int]) -> pa.Table:
    edges = ((index, hidden_edge(identity["seed"], index, identity["difficulty"])) for index in as_of_indices)
    rows = [{"as_of_index": index, "edge": edge.kind, **vars(edge)} for index, edge in edges]
    return pa.Table.from_pylist(rows, schema=_SCHEMA)
