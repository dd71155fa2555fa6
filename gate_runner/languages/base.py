"""These protocols are what the rest of the package knows of a strategy language. A rule set picks one, and nothing
above asks which.
"""

from collections.abc import Iterator, Mapping, Sequence
from random import Random
from typing import Any, Protocol

import polars as pl

from gate_runner._runtime.kernels import Integers
from gate_runner.grading.track import TrackRecord
from gate_runner.markets.costs import Execution
from gate_runner.markets.dataset import Dataset

# A valid strategy, and many of them packed for a backtest. Only the engine that made one looks inside it.
Parsed = Any
Packed = Any
# A strategy as a user or a model writes it.
Written = dict[str, Any]


class Engine(Protocol):
    """An engine is a language at work on one dataset. It can be shared by threads and pickled."""

    @property
    def batch_size(self) -> int:
        """Return how many strategies are best backtested together."""

    @property
    def gains_from_threads(self) -> bool:
        """Return whether batches are faster side by side than in turn."""

    @property
    def closes_each_window(self) -> bool:
        """Return whether each window starts and ends flat. If not, there is one run, which rebalances on a schedule."""

    @property
    def runs_code(self) -> bool:
        """Return whether `parse` runs an answer's program, which is slow, and raises an error if the sandbox fails."""

    def run_text(self, strategy: Parsed) -> str | None:
        """Return what a result keeps of the run of a strategy's program, if it has one."""

    def parse(self, answer: object, as_of_index: int | None = None) -> Parsed | str:
        """Return the strategy, or a short error that names why the answer is invalid. No answer makes it raise.

        With no task, it may read only the fields that all the tasks' markets have.
        """

    def pack(self, strategies: Sequence[Parsed]) -> Packed:
        """Return the form that `track` reads. It has a length, and can be sliced."""

    def track(self, strategies: Packed, cutoffs: Sequence[int], members: Integers) -> Iterator[TrackRecord]:
        """Backtest the first `members[0]` strategies at `cutoffs[0]`, and so on, a few at a time and in order."""

    def truth_metrics(self, as_of_index: int) -> dict[str, float]:
        """Return the value of each metric that is of a task's truth, if the language has any."""

    def ledger(self, strategies: Sequence[Parsed], as_of_index: int) -> pl.LazyFrame:
        """Return a row for each strategy, date and symbol that is held or sold."""

    def signals(self, expressions: Mapping[str, str], as_of_index: int | None) -> pl.LazyFrame:
        """Return the frame that `GateRunnerBenchmark.signals` describes. A language without signals raises an error."""

    def why_idle(self, strategy: Parsed, ledger: pl.DataFrame, as_of_index: int) -> str:
        """Return the reason why a strategy never held anything."""

    def sample(self, random: Random) -> Written:
        """Return a random valid strategy."""

    def examples(self) -> dict[str, Written]:
        """Return the demo's strategies, by name."""

    def describe_market(self, as_of_index: int, *, blind: bool) -> str:
        """Return the start of a brief, from the rows before the cutoff alone."""

    def describe_backtest(self) -> str: ...

    def describe_answer(self, as_of_index: int | None = None) -> str: ...


class Language(Protocol):
    @property
    def name(self) -> str: ...

    @property
    def parameters(self) -> str:
        """Return what `parameter_count` counts, as the start of a sentence."""

    @property
    def takes_any_panel(self) -> bool:
        """Return whether it reads holes, further columns and any calendar.

        If not, it needs daily closes with no hole.
        """

    @property
    def reads_files(self) -> bool:
        """Return whether its strategies are programs that read vendors' files, and not a market's fields."""

    def json_schema(self) -> dict[str, Any]: ...

    def engine(self, dataset: Dataset, execution: Execution, window_days: int) -> Engine: ...
