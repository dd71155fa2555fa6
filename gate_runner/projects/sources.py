"""Reading a user's files for a project, so that nothing that is said or kept open depends on a sealed row.

The files are read twice. Once they are read as if they ended before the seal, which gives the open rows, the notes and
the refusals. Once they are read whole and in silence, for the sealed file.
"""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from datetime import date
from functools import cached_property

import numpy as np

from gate_runner._runtime.kernels import Floats
from gate_runner.analysis.audits.benchmarks import NONE, read_one_series, with_benchmark
from gate_runner.analysis.audits.cash import is_currency, with_stated_cash
from gate_runner.analysis.audits.history import MIN_PERIODS, History, periods_a_year
from gate_runner.analysis.audits.panel import Day, Panel, day_of
from gate_runner.analysis.audits.series import Series
from gate_runner.errors import GateRunnerError
from gate_runner.ingest.adjustment import UNADJUSTED
from gate_runner.ingest.long_table import read_long
from gate_runner.ingest.market import user_market
from gate_runner.ingest.prices import Bars
from gate_runner.ingest.sheet import ReadOptions
from gate_runner.markets.panel import Dates, Market
from gate_runner.projects.data import BENCHMARK, CASH, Data, without_unused
from gate_runner.projects.simulator import RULES
from gate_runner.settings import Settings

MIN_OPEN_ROWS = 2 * MIN_PERIODS
_SEALED_SHARE = 0.25
_MIN_BENCHMARK_COVER = 0.9


@dataclass(frozen=True, eq=False)
class Sources:
    """A user's panel, benchmark and cash, as `Project.create` takes them."""

    settings: Settings
    against: object = None
    against_values: str | None = None
    cash: object = None
    cash_values: str | None = None

    def divided(self, holdout_from: Day) -> tuple[Data, Data]:
        """The rows before `holdout_from`, by default the first three quarters; and all the rows."""
        day = day_of("holdout_from", holdout_from)
        try:
            whole = self.whole_market()
        except GateRunnerError:
            if self.settings.data_path is None:
                raise
            day = _first_sealed(self.dates, day)
            self.market_before(day)
            raise sealed_fault(day) from None
        day = _first_sealed(whole.dates, day)
        rows = int(whole.dates.searchsorted(day))
        opened = without_unused(whole.before(rows)) if self.settings.data_path is None else self.market_before(day)
        tables = self.tables(opened.symbols)
        open_series = {name: self._on_rows(name, _before(table, day), opened.dates) for name, table in tables.items()}
        sealed_series = self.series_from(tables, whole.dates, rows)
        series = {name: np.append(open_series[name], sealed_series[name]) for name in tables}
        return Data(opened, open_series), Data(whole, series, UNADJUSTED in whole.columns)

    def whole_market(self) -> Market:
        """In silence. Its error may quote a sealed number."""
        with _silence():
            return without_unused(replace(Panel.open(self.settings, RULES, None, None).market, notes=()))

    def market_before(self, day: np.datetime64) -> Market:
        """As if the user's files ended before this `day`. Clear splits are refused, as they would spoil every trial."""
        market = user_market(self.settings, any_panel=True, before=day.astype(date))
        return without_unused(market.with_flat_spread(self.settings.spread_bps).with_uncapped_spreads())

    @cached_property
    def dates(self) -> Dates:
        """Those of a panel that may be refused for its numbers."""
        with _silence():
            panel, _ = read_long(self.settings.data_path, "data_path", Bars(), ReadOptions.of(self.settings))
        dates: Dates = panel.drop_nulls("close")["date"].unique().sort().to_numpy()
        return dates

    def tables(self, symbols: tuple[str, ...]) -> dict[str, Series]:
        """`BENCHMARK` and `CASH`, where they are tables, and not one of the `symbols`, a currency or the word none."""
        reading = ReadOptions.of(self.settings)
        tables = {}
        if self.against is not None and not (isinstance(self.against, str) and self.against in (NONE, *symbols)):
            tables[BENCHMARK] = read_one_series(self.against, "against", reading, [NONE, *symbols])
        if self.cash is not None and not (isinstance(self.cash, str) and (self.cash == NONE or is_currency(self.cash))):
            tables[CASH] = read_one_series(self.cash, "cash", reading, [NONE, "USD"])
        return tables

    def series_from(self, tables: dict[str, Series], dates: Dates, row: int) -> dict[str, Floats]:
        """The returns of the `tables` on the `dates` from a `row` on, which are sealed."""
        series = {}
        for name, table in tables.items():
            # A benchmark's units show only over many dates, but cash must cover all that it is asked for.
            first = row - 1 if name == CASH else 0
            try:
                with _silence():
                    series[name] = self._on_rows(name, table, dates[first:])[row - first :]
            except GateRunnerError:
                series[name] = np.full(1, np.nan)
            if np.isfinite(series[name]).mean() < _MIN_BENCHMARK_COVER:
                raise table.error(
                    f"the {name} from {dates[row]} to {dates[-1]} are missing or unreadable: extend the table over "
                    f"those dates, or state its units with --{'cash' if name == CASH else 'against'}-values"
                )
        return series

    def _on_rows(self, name: str, table: Series, dates: Dates) -> Floats:
        reading = ReadOptions.of(self.settings)
        table = replace(table, values=table.values.copy())
        year = periods_a_year(dates)
        history = History(dates[1:], [name], np.zeros((1, len(dates) - 1)), year, "", opening=dates[0])
        returns = np.full(len(dates), np.nan)
        if name == CASH:
            cash = with_stated_cash(history, table, self.cash_values, reading, []).cash
            assert cash is not None
            return np.append(0.0, cash.returns)
        history = with_benchmark(history, table, self.against_values, None, reading)
        assert history.benchmark is not None
        returns[dates.searchsorted(history.dates)] = history.benchmark.returns + history.returns[0]
        return returns


def sealed_fault(day: np.datetime64 | date) -> GateRunnerError:
    """The refusal of rows from this `day` on, which tells nothing of them."""
    return GateRunnerError(
        f"the rows from {day} on have a fault, which is not shown as they are to be sealed: "
        "gate-runner data check --rules factor names it"
    )


def _first_sealed(dates: Dates, day: np.datetime64 | None) -> np.datetime64:
    row = len(dates) - round(_SEALED_SHARE * len(dates)) if day is None else int(dates.searchsorted(day))
    if row < MIN_OPEN_ROWS or len(dates) - row < MIN_PERIODS:
        span = f", from {dates[0]} to {dates[-1]}" if len(dates) else ""
        raise GateRunnerError(
            f"of the panel's {len(dates):,} dates{span}, {row:,} would be open and {len(dates) - row:,} sealed, but "
            f"a project needs {MIN_OPEN_ROWS} and {MIN_PERIODS}: give more dates, or another --holdout-from"
        )
    first: np.datetime64 = dates[row]
    return first


def _before(table: Series, day: np.datetime64) -> Series:
    is_open = table.dates < day
    if not is_open.any():
        raise table.error(f"there is no value before {day}, where the hold-out starts")
    return replace(table, dates=table.dates[is_open], values=table.values[:, is_open])


@contextmanager
def _silence() -> Iterator[None]:
    with warnings.catch_warnings(action="ignore"):
        yield
