"""A *download* holds a user's tables as they were read, before any action is applied or any price is checked.

The sealed file keeps one. An update joins its own to it, and the result is made a market just as a first one is.
"""

import io
import json
from dataclasses import dataclass, replace
from functools import reduce
from operator import or_

import numpy as np
import polars as pl

from gate_runner.errors import GateRunnerError
from gate_runner.ingest.actions import BASIS, DELISTING, EX_DATE_NAMES, Basis, is_none
from gate_runner.ingest.adjustment import UNADJUSTED
from gate_runner.ingest.dates import read_dates
from gate_runner.ingest.layouts import SYMBOL_NAMES
from gate_runner.ingest.long_table import Origin, symbols_of
from gate_runner.ingest.market import market_of
from gate_runner.ingest.sheet import ROW, ReadOptions, Sheet
from gate_runner.ingest.sources import read_sheets
from gate_runner.markets.panel import Market
from gate_runner.projects.data import without_unused
from gate_runner.projects.withholding import LEFT_OUT, unreadable_field
from gate_runner.settings import Settings

# For each table beside the prices, the headers that a row's subject and its date may have. The first ones are stored.
TABLE_KEYS = {
    "features_path": (("symbol", *SYMBOL_NAMES), ("available_date", "availabledate")),
    "rates_path": (("currency",), ("available_date", "availabledate")),
    "actions_path": (("symbol", *SYMBOL_NAMES), ("ex_date", *EX_DATE_NAMES)),
}
# In rescaled prices: the most by which rescaling has multiplied a row's rounding errors.
MAGNIFIED = "rounding magnified"
_PRICES, _ACCEPTED = "prices", "accepted"


@dataclass(frozen=True, eq=False)
class Download:
    """A download holds a long table of prices, as `read_prices` gives it, and the tables that go with it."""

    prices: pl.DataFrame
    tables: dict[str, pl.DataFrame]  # By the option that names each.
    accepted: tuple[str, ...] = ()  # The kinds of finding that `data import` was told to accept.

    @classmethod
    def of(cls, prices: pl.DataFrame, origin: Origin, tables: dict[str, pl.DataFrame]) -> "Download":
        symbols, actions = symbols_of(prices), tables.get("actions_path")
        # The actions of a panel's only symbol need not name it.
        if actions is not None and len(symbols) == 1 and symbols[0] not in actions["symbol"]:
            tables = tables | {"actions_path": actions.with_columns(symbol=pl.lit(symbols[0]))}
        return cls(prices, tables, tuple(sorted(origin.accepted)))

    def plain(self) -> "Download":
        """Return the download with text in place of its enums, as two can be joined only so."""
        return replace(self, prices=self.prices.cast({pl.selectors.enum(): pl.String}))

    @classmethod
    def attached(cls, attachments: dict[str, bytes]) -> "Download | None":
        """Return the download among a sealed file's `attachments`. A dataset's file has none, nor has format 1."""
        if _PRICES not in attachments:
            return None
        frames = {name: pl.read_parquet(attachments[name]) for name in (_PRICES, *TABLE_KEYS) if name in attachments}
        return cls(frames.pop(_PRICES), frames, tuple(json.loads(attachments[_ACCEPTED])))

    @classmethod
    def behind(cls, market: Market) -> "Download | None":
        """Return the prices that a `market` was made from, unless actions were applied to them."""
        if UNADJUSTED in market.columns:
            return None
        rows, assets = market.close.shape
        columns = {
            "date": pl.Series(market.dates.repeat(assets)),
            "symbol": pl.Series(market.symbols).gather(np.arange(rows * assets) % assets),
        }
        delistings = np.full((rows, assets), np.nan)
        for row, asset, value in market.delistings:
            delistings[row, asset] = value
        grids = {"close": market.close, **market.columns} | ({DELISTING: delistings} if market.delistings else {})
        for name, grid in grids.items():
            columns[name] = pl.Series(grid.ravel(), nan_to_null=True)
            if name in market.groups:
                columns[name] = pl.Series(market.group_labels[name]).gather(columns[name].cast(pl.Int64))
        return cls(pl.DataFrame(columns).filter(pl.any_horizontal(pl.exclude("date", "symbol").is_not_null())), {})

    def starts_as(self, market: Market) -> bool:
        """Return whether each symbol's first close is at the level that it has in the `market`."""
        firsts = dict(
            self.prices.drop_nulls("close").sort("date").unique("symbol", keep="first")["symbol", "close"].rows()
        )
        closes = market.close[(~np.isnan(market.close)).argmax(axis=0), np.arange(len(market.symbols))]
        return np.allclose([firsts[symbol] for symbol in market.symbols], closes, 1e-9, 0)

    def attachments(self) -> dict[str, bytes]:
        """Return what a sealed file keeps of the download."""
        attachments = {_ACCEPTED: json.dumps(self.accepted).encode()}
        for name, frame in {_PRICES: self.prices.drop(ROW, strict=False), **self.tables}.items():
            frame.write_parquet(file := io.BytesIO())
            attachments[name] = file.getvalue()
        return attachments

    def market(self, settings: Settings, origin: Origin) -> Market:
        """Make the market of a joined download. The rows that have a `ROW` came from the `origin`."""
        stored = Sheet("the project", origin.reading, [], [], pl.Series([0]))
        reading = replace(origin.reading, accepted=self.accepted, closes=settings.closes)
        texts = self.prices.select(pl.selectors.string())
        prices = self.prices.drop(MAGNIFIED, strict=False).cast(
            {column.name: pl.Enum(column.drop_nulls().unique().sort()) for column in texts}
        )
        prices = prices.with_columns(pl.col(ROW).fill_null(sum(len(sheet.numbering) for sheet in origin.sheets)))
        origin = replace(origin, reading=reading, sheets=[*origin.sheets, stored])
        return whole_market(prices, origin, replace(settings, **self.tables))  # type: ignore[arg-type]


def basis_of(prices: pl.DataFrame) -> Basis:
    """Return all that the headers of some `prices` said of their closes."""
    return Basis(reduce(or_, prices[BASIS].drop_nulls().unique(), 0) if BASIS in prices.columns else 0)


def whole_market(prices: pl.DataFrame, origin: Origin, settings: Settings) -> Market:
    """Return the market that a sealed file holds for these `prices`. Its errors and notes may quote any cell."""
    try:
        market = market_of(prices, origin, settings, any_panel=True, for_verdicts=True)
    except GateRunnerError as error:
        # A table whose only feature cannot be read seems to have none, and only a note says why.
        is_emptied = "no column of features" in str(error) and any(LEFT_OUT in note for note in origin.reading.notes)
        raise (GateRunnerError(unreadable_field("", origin.reading.notes)) if is_emptied else error) from None
    return without_unused(market.with_flat_spread(settings.spread_bps).with_uncapped_spreads())


def read_tables(settings: Settings) -> dict[str, pl.DataFrame]:
    """Read the features, rates and actions that the `settings` name. Only their subjects and dates are interpreted."""
    reading = replace(ReadOptions.of(settings), columns=None)
    tables = {}
    for name, (subjects, dates) in TABLE_KEYS.items():
        if (source := getattr(settings, name)) is not None and not is_none(source):
            frames = [_keyed(sheet, subjects, dates) for sheet in read_sheets(source, name, reading, dates)]
            tables[name] = pl.concat(frames, how="diagonal_relaxed")
    return tables


def _keyed(sheet: Sheet, subjects: tuple[str, ...], dates: tuple[str, ...]) -> pl.DataFrame:
    subject, date = sheet.find(subjects[0], *subjects), sheet.find("date", *dates)
    if date is None:
        raise sheet.error(f"there is no column of dates: head it {dates[0]}")
    others = {
        header: sheet.columns[at] for at, header in enumerate(sheet.headers) if header and at not in (subject, date)
    }
    names = pl.lit(sheet.stem) if subject is None else sheet.symbols(subject).cast(pl.String)
    return pl.DataFrame({**others, dates[0]: read_dates(sheet, date)}).with_columns(names.alias(subjects[0]))
