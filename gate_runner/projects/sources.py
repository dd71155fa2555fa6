"""A user's files are read here so that nothing that is said or kept open depends on a sealed row.

The files are read twice. Once they are read as if they ended before the seal, which gives the open rows, the notes and
the refusals. Once they are read whole and in silence, for the sealed file.
"""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from datetime import date
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import polars as pl

from gate_runner._runtime.files import existing_paths
from gate_runner._runtime.kernels import Floats
from gate_runner.backtesting.benchmark_sets import on_rows, sources_in
from gate_runner.backtesting.benchmarks import NONE, read_one_series
from gate_runner.backtesting.cash import is_currency, with_stated_cash
from gate_runner.backtesting.history import MIN_PERIODS, History, periods_a_year
from gate_runner.backtesting.panel import Day, Panel, day_of
from gate_runner.backtesting.rules import OWN_DATA_RULES
from gate_runner.backtesting.series import Series
from gate_runner.errors import GateRunnerError, quoted, require_number
from gate_runner.ingest.actions import is_none
from gate_runner.ingest.dates import holds_dates, read_dates
from gate_runner.ingest.french import RISK_FREE
from gate_runner.ingest.layouts import DATE_NAMES, stacked
from gate_runner.ingest.long_table import read_long
from gate_runner.ingest.market import read_prices, user_market
from gate_runner.ingest.prices import Bars
from gate_runner.ingest.sheet import ReadOptions, header_key
from gate_runner.ingest.sources import read_sheets
from gate_runner.markets.panel import Dates, Market
from gate_runner.projects.against import Against, given_again, read_against
from gate_runner.projects.arguments import READING_SETTINGS
from gate_runner.projects.data import BENCHMARK, CASH, Data, without_unused
from gate_runner.projects.downloads import TABLE_KEYS, Download, read_tables, whole_market
from gate_runner.projects.terms import Terms
from gate_runner.projects.withholding import SealedFaultError, unreadable_field, withholding_cells
from gate_runner.settings import Settings

MIN_OPEN_ROWS = 2 * MIN_PERIODS
_SEALED_SHARE = 0.25
_MIN_BENCHMARK_COVER = 0.9
_SERIES_OPTIONS = ("against", "against_values", "cash", "cash_values")


class Table(NamedTuple):
    """A table holds a user's series of a benchmark or of cash, and says what its numbers are, where that is stated."""

    series: Series
    values: str | None


class Division(NamedTuple):
    """A division holds a panel's open rows, all its rows, and the download that they were made from, if any."""

    opened: Data
    whole: Data
    download: Download | None


@dataclass(frozen=True, eq=False)
class Sources:
    """The sources are a user's panel, benchmarks and cash, as `Project.create` takes them."""

    settings: Settings
    against: object = None
    against_values: str | None = None
    cash: object = None
    cash_values: str | None = None
    terms: Terms | None = None  # Those of the project that is being updated.

    @classmethod
    def given(cls, data_path: object, options: dict[str, Any], also: tuple[str, ...] = ()) -> "Sources":
        """Check the `options` of `Project.create` or `Project.update`. Those named in `also` are allowed too."""
        given = {name: value for name, value in options.items() if value is not None}
        for name in sorted(given.keys() - {"dataset", *TABLE_KEYS, *READING_SETTINGS, *_SERIES_OPTIONS, *also}):
            raise GateRunnerError(f"{quoted(name)} is not an option here")
        if (data_path is None) == ("dataset" not in given):
            raise GateRunnerError("give either --data-path or --dataset (data_path or dataset in Python)")
        if "spread_bps" in given:
            require_number("spread_bps", given["spread_bps"], 0, 1_000)
        series = {name: given.pop(name, None) for name in _SERIES_OPTIONS}
        return cls(Settings(data_path=data_path, **given), **series)

    @property
    def reading(self) -> dict[str, Any]:
        """Return the options that say how the files are read, which an update follows."""
        reading = {name: getattr(self.settings, name) for name in READING_SETTINGS}
        reading |= {"against_values": self.against_values, "cash_values": self.cash_values}
        return reading | ({"actions_path": NONE} if is_none(self.settings.actions_path) else {})

    @property
    def paths(self) -> list[str]:
        """Return the absolute paths of the sources that are files or folders."""
        return existing_paths(*vars(self.settings).values(), sources_in(self.against), self.cash)

    def divided(self, holdout_from: Day) -> Division:
        """Read the rows before `holdout_from`, by default the first three quarters, and then all the rows."""
        day = day_of("holdout_from", holdout_from)
        if self.settings.data_path is None:
            download, whole = None, self.dataset()
            rows = int(whole.dates.searchsorted(day := _first_sealed(whole.dates, day)))
            opened = without_unused(whole.before(rows))
        else:
            download, opened, whole = self._own_markets(day)
            rows = len(opened.dates)
            day = whole.dates[rows]
        tables = self.tables(opened)
        series = {name: self.series_of(name, table, whole.dates, rows) for name, table in tables.items()}
        open_series = {name: values[:rows] for name, values in series.items()}
        return Division(Data(opened, open_series), Data(whole, series), download)

    def dataset(self) -> Market:
        """Return the market of the dataset that the settings name."""
        with silence():
            return without_unused(replace(Panel.open(self.settings, OWN_DATA_RULES, None, None).market, notes=()))

    def _own_markets(self, day: np.datetime64 | None) -> tuple[Download, Market, Market]:
        tables = self.side_tables()
        try:
            with silence():
                prices, origin = read_prices(self.settings, any_panel=True)
                whole = whole_market(prices, origin, self.settings)
        except GateRunnerError as error:
            day = _first_sealed(self.dates, day)
            self.market_before(day)
            raise SealedFaultError(day, error, f"--holdout-from {day}") from None
        day = _first_sealed(whole.dates, day)
        opened = self.market_before(day)
        require_fields(opened, whole, day, f"--holdout-from {day}")
        return Download.of(prices, origin, tables), opened, replace(whole, notes=())

    def market_before(self, day: np.datetime64) -> Market:
        """Return the market as if the files ended before this `day`.

        Clear splits are refused, as they would spoil every trial.
        """
        market = user_market(self.settings, any_panel=True, before=day.astype(date))
        return without_unused(market.with_flat_spread(self.settings.spread_bps).with_uncapped_spreads())

    def side_tables(self) -> dict[str, pl.DataFrame]:
        """Return the tables of features, rates and actions, by the option that names each."""
        with silence(), withholding_cells():
            return read_tables(self.settings)

    @cached_property
    def dates(self) -> Dates:
        """Return the dates of a panel whose numbers may be unreadable."""
        source, reading, bars = self.settings.data_path, ReadOptions.of(self.settings), Bars()
        days = []
        with silence(), withholding_cells():
            try:
                days.append(read_long(source, "data_path", bars, reading)[0].drop_nulls("close")["date"])
            except GateRunnerError:
                for sheet in read_sheets(source, "data_path", reading, DATE_NAMES):
                    named = stacked(sheet, bars).with_roles(("date", "symbol", bars.name, *bars.further_roles))
                    found = [named.find("date", *DATE_NAMES)]
                    found += [at for at, column in enumerate(named.columns) if holds_dates(column)]
                    if (position := next((at for at in found if at is not None), None)) is None:
                        raise
                    days.append(read_dates(named, position))
        dates: Dates = pl.concat(days).unique().sort().to_numpy()
        return dates

    def benchmarks(self, market: Market) -> Against:
        """Return the benchmarks, which may be symbols of the `market`."""
        reading = ReadOptions.of(self.settings)
        if self.terms is None:
            return read_against(self.against, self.against_values, reading, market.symbols)
        return given_again(self.against, self.against_values, reading, self.terms)

    def tables(self, market: Market) -> dict[str, Table]:
        """Return the benchmarks and cash that are tables, by the names under which they are stored.

        Where no cash is stated, the RF of a file of factors is cash, unless the `market` is net of interest already.
        """
        against = self.benchmarks(market)
        tables = {name: Table(one.series, one.values) for name, one in against.tables.items()}
        if self.cash is None:
            is_wanted = self.terms is None or header_key(self.terms.cash or "") == RISK_FREE
            if against.cash and market.rates is None and is_wanted:
                tables[CASH] = Table(against.cash, self.cash_values)
            elif self.terms is not None and "cash" in self.terms.tables:
                raise GateRunnerError("the project was made with --cash: give it for the new dates")
        elif not (isinstance(self.cash, str) and (self.cash == NONE or is_currency(self.cash))):
            with withholding_cells():
                cash = read_one_series(self.cash, "cash", ReadOptions.of(self.settings), [NONE, "USD"])
            tables[CASH] = Table(cash, self.cash_values)
        return tables

    def series_of(self, name: str, table: Table, dates: Dates, open_rows: int) -> Floats:
        """Return the returns of the `table` of this `name` on all the `dates`. The open ones rest on no later row."""
        if open_rows == len(dates):
            return self._on_rows(name, table, dates)
        opened = self._on_rows(name, table._replace(series=_before(table.series, dates[open_rows])), dates[:open_rows])
        return np.append(opened, self.series_from({name: table}, dates, open_rows)[name])

    def series_from(self, tables: dict[str, Table], dates: Dates, row: int) -> dict[str, Floats]:
        """Return the returns of the `tables` on the `dates` from a `row` on, which are sealed."""
        series = {}
        for name, table in tables.items():
            # A benchmark's units show only over many dates, but cash must cover all that it is asked for.
            first = row - 1 if name == CASH else 0
            try:
                with silence():
                    series[name] = self._on_rows(name, table, dates[first:])[row - first :]
            except GateRunnerError:
                series[name] = np.full(1, np.nan)
            if np.isfinite(series[name]).mean() < _MIN_BENCHMARK_COVER:
                raise table.series.error(
                    f"the {CASH if name == CASH else BENCHMARK} from {dates[row]} to {dates[-1]} are missing or "
                    "unreadable: extend the table over those dates, or state its units with "
                    f"--{'cash' if name == CASH else 'against'}-values"
                )
        return series

    def _on_rows(self, name: str, table: Table, dates: Dates) -> Floats:
        reading = ReadOptions.of(self.settings)
        if name != CASH:
            return on_rows(table.series, table.values, dates, None, reading)
        history = History(dates[1:], [name], np.zeros((1, len(dates) - 1)), periods_a_year(dates), "", opening=dates[0])
        cash = with_stated_cash(history, table.series, table.values, reading, []).cash
        assert cash is not None
        return np.append(0.0, cash.returns)


def require_fields(opened: Market, later: Market, day: np.datetime64, option: str) -> None:
    """Refuse a market that has lost one of the open rows' fields, as one unreadable cell drops its whole column."""
    fields = {*later.columns, *later.features}
    for name in (*opened.columns, *opened.features):
        if name not in fields or (name in opened.groups) != (name in later.groups):
            raise SealedFaultError(day, unreadable_field(name, later.notes), option)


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
def silence() -> Iterator[None]:
    """Drop the notes of a reader, which may quote sealed cells."""
    with warnings.catch_warnings(action="ignore"):
        yield
