"""This module makes the vendors' copies of a market's tables, with their faults, and lays them out as frames."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import polars as pl

from gate_runner.datasets.desk.draws import FILE_ROWS, MarketDraws
from gate_runner.datasets.desk.faults.after_close import CLOSING_MINUTE
from gate_runner.datasets.desk.faults.base import Scene
from gate_runner.datasets.desk.forms import Records, View
from gate_runner.datasets.desk.history import returns_of
from gate_runner.datasets.desk.layouts import FileLayout
from gate_runner.datasets.desk.market import DeskMarket
from gate_runner.datasets.desk.tables.base import COMPANY, VendorFile
from gate_runner.markets.panel import Market

# A row of the history arrives on the session of its stamp, and a later one when it is really published.
ARRIVAL = pl.when(pl.col("known") < FILE_ROWS).then("stamped").otherwise("known")
_RESTATED_SHARE = 0.3
_PERIOD_LAG, _RESTATEMENT_LAG = 8, 60
_TRADING_MINUTES = 8 * 60


@dataclass(frozen=True, eq=False)
class VendorData:
    """This is what vendors sell about a `market`, through its hidden sessions too."""

    market: DeskMarket

    @cached_property
    def tables(self) -> Records:
        """Return the vendors' tables under our names. A row may be `stamped` before it is really `known`."""
        market, design = self.market, self.market.design
        tables = {
            name: _as_stored(layout.in_units(market.records[name]), layout.file, market.draws.part(f"vendor {name}"))
            for name, layout in design.layouts.items()
        }
        returns = returns_of(market.close)
        for case in design.cases:
            scene = Scene(market.draws.part(case.fault.name), market.companies, market.records, returns)
            tables |= case.fault.spoil(case, scene, tables)
        return tables

    @cached_property
    def frames(self) -> dict[str, pl.DataFrame]:
        """Return each file's rows by its name, with `known` and `stamped`. The history comes first."""
        return {layout.file_name: self._frame(layout) for layout in self.market.design.layouts.values()}

    def history(self) -> dict[str, pl.DataFrame]:
        """Return each file's frame by its name, as a task's folder has it."""
        return {
            name: frame.filter(pl.col("known") < FILE_ROWS).drop("known", "stamped")
            for name, frame in self.frames.items()
        }

    @cached_property
    def shown_market(self) -> Market:
        """Return the history as the prices tell it, with what 1 grows to as its closes."""
        prices = self.tables["prices"].filter(pl.col("known") < FILE_ROWS)
        close = np.full((FILE_ROWS, self.market.companies.count), np.nan)
        close[prices["known"].to_numpy(), prices["key"].to_numpy()] = prices["growth"].to_numpy()
        return replace(self.market.before(FILE_ROWS), close=close)

    def trusting_view(self, rows: int = FILE_ROWS) -> View:
        """Return the first `rows` as one sees them who believes every stamp, and joins by the latest tickers."""
        companies = self.market.companies
        owners = self.tables["securities"].filter(pl.col("known") < rows).unique("ticker", keep="last")
        records = {}
        for name, layout in self.market.design.layouts.items():
            table = self.tables[name].filter(pl.col("known") < rows)
            if layout.identifier == "ticker" and layout.company_columns:
                key = pl.col("ticker").replace_strict(owners["ticker"], owners["key"], default=None)
                table = self._with_tickers(table).with_columns(key=key).drop_nulls("key")
            records[name] = table.with_columns(known=ARRIVAL)
        is_shown = np.isin(np.arange(companies.count), self.tables["securities"]["key"])
        return View(records, companies.is_listed & is_shown, companies.sectors)

    def _with_tickers(self, table: pl.DataFrame) -> pl.DataFrame:
        """Add the ticker that each row's company had on its stamp. One that the list has dropped has its first."""
        tickers = self.tables["securities"].select("key", "ticker", stamped="known")
        dated = table.sort("stamped", maintain_order=True).join_asof(
            tickers, on="stamped", by="key", check_sortedness=False
        )
        return dated.with_columns(pl.col("ticker").fill_null(pl.col("key")))

    def _frame(self, layout: FileLayout) -> pl.DataFrame:
        file, companies = layout.file, self.market.companies
        table = _with_restatements(self.tables[file.name], file)
        if layout.identifier == "ticker" and layout.company_columns:
            table = self._with_tickers(table).with_columns(key="ticker")
        names = {COMPANY: companies.tickers}
        if layout.identifier != "ticker":
            listings = companies.securities.unique("key")
            names[COMPANY] = pl.Series([""] * companies.count).scatter(listings["key"], listings[layout.identifier])
        for kind in self.market.design.tables:
            labels = kind.labels(self.market.draws.part(f"labels {kind.name}").traits(), companies.count)
            names |= {subject: pl.Series(texts) for subject, texts in labels.items()}
        ends = {"key": file.subject} | ({"other": file.other} if file.other else {})
        table = table.with_columns(names[subject].gather(table[end]).alias(end) for end, subject in ends.items())
        if file.name == "securities":
            table = table.with_columns(companies.tickers.gather(table["ticker"]))
        # Keys are sorted as texts, since their numbers tell which companies list later.
        return layout.frame(table.sort(ARRIVAL, *ends, maintain_order=True))


def _as_stored(table: pl.DataFrame, file: VendorFile, draws: MarketDraws) -> pl.DataFrame:
    """Add what a vendor records beside each row of a clean `table`, when nothing has gone wrong."""
    table = table.with_columns(stamped="known", loaded="known")
    known = table["known"].to_numpy()
    if file.has_times:
        minutes = CLOSING_MINUTE - 1 - (draws.each("random", known) * _TRADING_MINUTES).astype(np.int64)
        table = table.with_columns(minute=minutes)
    if file.has_periods:
        is_restated = pl.Series(draws.each("random", known) < _RESTATED_SHARE)
        table = table.with_columns(
            period=pl.col("known") - _PERIOD_LAG,
            revision=pl.lit(1, pl.Int64),
            restated=pl.when(is_restated, pl.col("known") + _RESTATEMENT_LAG < draws.rows).then(
                pl.col("known") + _RESTATEMENT_LAG
            ),
            correction=0.03 * draws.each("standard_normal", known),
        )
    return table


def _with_restatements(table: pl.DataFrame, file: VendorFile) -> pl.DataFrame:
    """Add a later row for each one that is restated."""
    if not file.has_periods:
        return table
    money = pl.col([column.name for column in file.columns if column.unit == "money"])
    # A code for a missing value is no figure to correct.
    corrected = pl.when(money.abs() != 999_999).then(money * pl.col("correction").exp()).otherwise(money).name.keep()
    later = table.drop_nulls("restated").with_columns(
        corrected,
        known="restated",
        stamped="restated",
        loaded=pl.max_horizontal("loaded", "restated"),
        revision=pl.lit(2, pl.Int64),
    )
    return pl.concat([table, later])
