"""A project tests strategies on these terms."""

from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

from gate_runner.backtesting.benchmarks import NONE
from gate_runner.backtesting.panel import EQUAL_WEIGHT

# The names of stored series. Each further benchmark's starts as the first's does.
BENCHMARK, CASH = "benchmark returns", "cash returns"


class BenchmarkTerm(NamedTuple):
    """A benchmark's term says where a project gets its returns."""

    name: str
    kind: Literal["default", "symbol", "table", "trial"]
    source: str = ""  # The name of a table's stored series, or a trial's strategy as JSON.
    is_funded: bool | None = True  # Whether it is charged cash; None if that is unclear. A trial's weights show it.


@dataclass(frozen=True)
class Terms:
    """Terms are set when a project is made, so that no default is left to a later release. The owner may state more."""

    identifier: str  # Random. It ties the project's files together.
    dataset: str
    sealed_path: str | None  # None for the folder's own file.
    looks: int
    periods_per_year: int
    cost_bps: float
    borrow_bps: float
    capital: float | None
    spread_bps: float | None
    against: str | None  # None for equal weights; or the benchmarks' names, or none.
    cash: str | None  # None if it was not stated; or a currency, a table's name, or none.
    tables: list[str]  # The options that named a table, which an update needs again.
    reading: dict[str, Any]  # How the files were read, which an update follows.
    closes: str | None = None  # As-traded or adjusted, if the owner has said which.
    are_jumps_real: bool = False  # The owner has said that no suspect jump is a split or a bad price.
    financing_bps: float = 50.0
    past_only_fields: list[str] = field(default_factory=list)  # The owner has said that they use no later data.
    input_paths: list[str] = field(default_factory=list)  # The owner's files, which no program may read.
    # The fields of each `BenchmarkTerm`. A project of an earlier release has `against` alone.
    benchmarks: list[dict[str, Any]] = field(default_factory=list)

    @property
    def hedged_term(self) -> BenchmarkTerm:
        """Return the benchmark to which portfolios measure beta. A trial may itself be neutral, so it is no trial."""
        return next(
            (one for one in self.benchmark_terms if one.kind != "trial"), BenchmarkTerm(EQUAL_WEIGHT, "default")
        )

    @property
    def benchmark_terms(self) -> list[BenchmarkTerm]:
        """Return the benchmarks, in order."""
        if self.benchmarks or (self.against == NONE and "against" not in self.tables):
            return [BenchmarkTerm(**one) for one in self.benchmarks]
        if self.against is None:
            return [BenchmarkTerm(EQUAL_WEIGHT, "default")]
        is_table = "against" in self.tables
        return [BenchmarkTerm(self.against, "table", BENCHMARK) if is_table else BenchmarkTerm(self.against, "symbol")]
