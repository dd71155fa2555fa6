"""This module turns what an owner gave as `against` into a project's terms, and reads the tables among it."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from gate_runner.backtesting.benchmark_sets import (
    TRIAL,
    GivenBenchmark,
    is_none,
    is_trial,
    mentions_in,
    read_benchmarks,
    require_distinct,
)
from gate_runner.backtesting.benchmarks import NONE
from gate_runner.backtesting.panel import EQUAL_WEIGHT, is_equal_weight, symbol_meant
from gate_runner.backtesting.series import Series
from gate_runner.errors import GateRunnerError, quoted
from gate_runner.ingest.french import EXCESS_MARKET
from gate_runner.ingest.sheet import ReadOptions, header_key, listing
from gate_runner.projects.terms import BENCHMARK, BenchmarkTerm, Terms
from gate_runner.projects.trials import Trial
from gate_runner.projects.withholding import withholding_cells


class Against(NamedTuple):
    """This tuple holds the benchmarks that an owner has named."""

    benchmarks: list[BenchmarkTerm]
    tables: dict[str, GivenBenchmark]  # By the name under which each is stored.
    cash: Series | None  # The column RF of a file of factors.

    @property
    def terms(self) -> dict[str, Any]:
        """Return the terms that name these benchmarks."""
        names = ", ".join(one.name for one in self.benchmarks) or NONE
        return {
            "against": None if self.benchmarks == [BenchmarkTerm(EQUAL_WEIGHT, "default")] else names,
            "benchmarks": [one._asdict() for one in self.benchmarks],
        }


def read_against(
    against: object,
    stated: str | None,
    reading: ReadOptions,
    symbols: tuple[str, ...],
    trials: Sequence[Trial] | None = None,
) -> Against:
    """Return the benchmarks in `against`, whose tables hold the `stated` values. It may name `symbols` and `trials`."""
    benchmarks, tables, cash = [], dict[str, GivenBenchmark](), None
    for mention in mentions_in(EQUAL_WEIGHT if against is None else against):
        source = mention.source
        if against is not None and (symbol := symbol_meant(source, symbols)):
            benchmarks.append(BenchmarkTerm(symbol, "symbol", is_funded=mention.is_funded is not False))
        elif against is None or is_equal_weight(source):
            benchmarks.append(BenchmarkTerm(EQUAL_WEIGHT, "default"))
        elif is_trial(source) and trials is not None:
            benchmarks.append(_trial_term(str(source), trials))
        elif not is_none(source):
            with withholding_cells():
                found, risk_free = read_benchmarks(mention, stated, reading, [NONE, *symbols])
            cash = cash or risk_free
            for one in found:
                key = f"{BENCHMARK} {len(tables) + 1}" if tables else BENCHMARK
                tables[key] = one
                benchmarks.append(BenchmarkTerm(one.name, "table", key, one.is_funded))
    require_distinct([one.name for one in benchmarks])
    if len(benchmarks) == 1 and benchmarks[0].is_funded is None:
        benchmarks = [benchmarks[0]._replace(is_funded=True)]
    return Against(benchmarks, tables, cash)


def _trial_term(source: str, trials: Sequence[Trial]) -> BenchmarkTerm:
    trial = next((trial for trial in trials if str(trial.number) == source[len(TRIAL) :].strip()), None)
    if trial is None:
        raise GateRunnerError(f"{quoted(source)} is none of the project's {len(trials):,} trials: give one's number")
    if trial.strategy is None:
        raise GateRunnerError(
            f"trial {trial.number} is no backtest, so it cannot be run on the sealed dates: backtest a strategy, and "
            "name that trial"
        )
    if not trial.had_a_chance:
        raise GateRunnerError(f"trial {trial.number} has no returns, so nothing has a loading on it: leave it out")
    return BenchmarkTerm(f"trial {trial.number}", "trial", trial.text)


def given_again(against: object, stated: str | None, reading: ReadOptions, terms: Terms) -> Against:
    """Return the tables of a project with these `terms`, from the `against` of an update."""
    own = terms.benchmark_terms
    wanted = [one for one in own if one.kind == "table"]
    names = {header_key(one.name) for one in own if one.kind != "table"}
    sources = [
        mention.source
        for mention in mentions_in(against)
        if not (isinstance(mention.source, str) and header_key(mention.source) in names)
    ]
    given = read_against(sources or NONE, stated, reading, ())
    found = {header_key(one.name): one for one in given.tables.values()}
    # A lone file is named for itself, and a newer one may have another name. Of French's, the market alone may be used.
    lone = [one for key, one in found.items() if len(found) == 1 or key.startswith(EXCESS_MARKET)]
    tables = {}
    for one in wanted:
        table = found.get(header_key(one.name)) or (lone[0] if len(wanted) == len(lone) == 1 else None)
        if table is None:
            raise GateRunnerError(
                f"the project's benchmarks are {listing([one.name for one in own])}, but --against lacks "
                f"{quoted(one.name)}: give it under that name, or change them with gate-runner project state --against"
            )
        tables[one.source] = table
    return Against(own, tables, given.cash)
