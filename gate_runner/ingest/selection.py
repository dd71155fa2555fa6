"""These functions choose what `data import` can keep of a long table of prices. No price is ever invented."""

from datetime import date, time, timedelta

import numpy as np
import polars as pl

from gate_runner.errors import quoted
from gate_runner.ingest.actions import DELISTING, DIVIDEND, SPLIT
from gate_runner.ingest.breaks import gaps_to_other_levels
from gate_runner.ingest.checks import Inspection
from gate_runner.ingest.jumps import Settled
from gate_runner.ingest.layouts import TIME, require_cells
from gate_runner.ingest.long_table import Origin, absent, complete_symbols, refuse_repeats, symbols_of
from gate_runner.ingest.sheet import ROW, listing
from gate_runner.markets.panel import market_from_panel

# Midnight in the easternmost zone with an exchange, UTC+13. In the west it falls before this.
_EARLIEST_EASTERN_MIDNIGHT = time(11)
_DAY = ("symbol", "date")
_IS_COPY = "is a copy"


def with_symbols(panel: pl.DataFrame, origin: Origin, symbols: list[str]) -> pl.DataFrame:
    """Keep only these symbols, which must all have been read."""
    known = symbols_of(panel).to_list()
    for unknown in sorted(set(symbols) - set(known)):
        raise origin.error(f"there is no symbol {quoted(unknown)}, among {listing(known)}")
    kept = panel.filter(pl.col("symbol").is_in(symbols))
    return kept.with_columns(pl.col("symbol").cast(pl.String).cast(pl.Enum(sorted(set(symbols)))))


def with_priced_symbols(panel: pl.DataFrame, origin: Origin) -> pl.DataFrame:
    """Keep the symbols that have a price, and say nothing of the others: a wide table has a column for a symbol that
    lists after the rows that are read.
    """
    priced = panel.select("symbol", "close").drop_nulls()["symbol"].unique().to_list()
    return with_symbols(panel, origin, priced) if priced else panel


def between(panel: pl.DataFrame, origin: Origin, start: date, end: date) -> pl.DataFrame:
    """Keep the rows from `start` to `end`, both included. Symbols with no price between them are dropped."""
    kept = panel.filter(pl.col("date").is_between(start, end))
    priced = set(kept.drop_nulls("close")["symbol"].unique())
    if not priced:
        first = panel["date"].min()
        last = panel["date"].max()
        raise origin.error(f"there are no prices between --start and --end: the dates run from {first!s} to {last!s}")
    if others := sorted(set(symbols_of(panel)) - priced):
        origin.tell(f"symbols with no price between --start and --end are left out: {listing(others)}")
    return with_symbols(kept, origin, list(priced))


def on_local_dates(panel: pl.DataFrame, origin: Origin) -> pl.DataFrame:
    """Correct the dates of local midnights that were stored in UTC, which puts an eastern exchange's on
    the day before.
    """
    _require_times(panel, origin, "--utc-midnights")
    is_eastern = pl.col(TIME) >= _EARLIEST_EASTERN_MIDNIGHT
    return panel.with_columns(date=pl.when(is_eastern).then(pl.col("date") + timedelta(days=1)).otherwise("date"))


def with_daily_bars(panel: pl.DataFrame, origin: Origin) -> pl.DataFrame:
    """Keep each day's last bar that has a close. Its open, high, low and volume become the whole day's."""
    _require_times(panel, origin, "--last-bar")
    bars = panel.drop_nulls("close").sort(*_DAY, TIME, ROW)
    refuse_repeats(bars.filter(pl.col(TIME).eq_missing(pl.col(TIME).last().over(_DAY))), origin)
    volume = pl.col("volume")
    whole_day = {
        "open": pl.col("open").first(),
        "high": pl.col("high").max(),
        "low": pl.col("low").min(),
        # A running sum adds in one order, so that its last bits never vary.
        "volume": volume.drop_nulls().cum_sum().last(),
        **{name: pl.col(name).drop_nulls().last() for name in (SPLIT, DIVIDEND, DELISTING)},
    }
    columns = [whole_day.get(name, pl.col(name).last()) for name in bars.columns if name not in _DAY]
    return bars.group_by(_DAY).agg(columns).select(bars.columns)


def _require_times(panel: pl.DataFrame, origin: Origin, option: str) -> None:
    if TIME not in panel.columns:
        raise origin.error(f"{option} needs times of day, as in 2012-01-31 16:00, and the dates have none")


def on_shared_dates(panel: pl.DataFrame, origin: Origin) -> pl.DataFrame:
    """Keep only the dates on which every symbol has a close."""
    panel = panel.drop_nulls("close")
    shared = panel["date"].value_counts().filter(pl.col("count") == len(symbols_of(panel)))["date"]
    if shared.is_empty():
        counts = dict.fromkeys(symbols_of(panel), 0) | dict(panel["symbol"].value_counts().iter_rows())
        shortest = quoted(min(counts, key=counts.__getitem__))
        raise origin.error(
            f"no date has a price for every symbol: with --symbols, leave out those with the least history, "
            f"first {shortest}"
        )
    if dropped := absent(panel["date"], shared):
        inside = [day for day in dropped if str(shared.min()) < day < str(shared.max())]
        origin.tell(f"dropped the dates that some symbol lacks: {listing(dropped)}")
        if inside:
            origin.tell(f"a session's return now spans each dropped date inside the history: {listing(inside)}")
    return panel.filter(pl.col("date").is_in(shared.implode()))


def without_incomplete(panel: pl.DataFrame, origin: Origin) -> pl.DataFrame:
    """Keep only the symbols that have a close on every date."""
    panel = panel.drop_nulls("close")
    complete = complete_symbols(panel)
    if complete.is_empty():
        raise origin.error("no symbol has a price on every date: use --trim in place of --drop-incomplete")
    if dropped := absent(symbols_of(panel), complete):
        origin.tell(f"dropped the incomplete symbols: {listing(dropped, len(dropped))}")
    return with_symbols(panel, origin, complete.to_list())


def with_reused_parted(panel: pl.DataFrame, origin: Origin, settled: Settled) -> pl.DataFrame:
    """Give the rows after a long gap to another level a symbol of their own, which ends in the date of the first."""
    priced = panel.select("date", "symbol", "close").drop_nulls("close")
    if priced.is_empty():
        return panel
    require_cells(origin.name, priced["date"].n_unique(), priced["symbol"].n_unique())
    market = market_from_panel(priced, any_panel=True)
    starts = [(market.symbols[asset], market.dates[row].item()) for asset, _, row in gaps_to_other_levels(market)]
    names = {(symbol, day): f"{symbol}@{day}" for symbol, day in starts if (symbol, day) not in settled.real_moves}
    if not names:
        return panel
    origin.tell(f"tickers that were used again are parted: {listing(list(names.values()))}")
    symbols = panel["symbol"].cast(pl.String)
    for (symbol, day), name in names.items():
        symbols = symbols.set((panel["symbol"] == symbol) & (panel["date"] >= day), name)
    return panel.with_columns(symbols.cast(pl.Enum(sorted({*symbols_of(panel), *names.values()}))))


def without_filled(panel: pl.DataFrame, origin: Origin) -> pl.DataFrame:
    """Blank the copies of a price that stands still. The real one is the first, or the last before a listing."""
    priced = panel.filter(pl.col("close").is_between(0, np.inf, "none"))
    priced = priced.select(name for name in ("date", "symbol", "close", "volume", "high") if name in panel.columns)
    if priced.is_empty():
        return panel
    require_cells(origin.name, priced["date"].n_unique(), priced["symbol"].n_unique())
    market = market_from_panel(priced, any_panel=True)
    copies = [
        pl.DataFrame({"date": market.dates[rows[:-1] if starts_history else rows[1:]], "symbol": market.symbols[asset]})
        for asset, rows, starts_history, _ in Inspection(market).still_stretches
    ]
    if not copies:
        return panel
    dropped = pl.concat(copies)
    origin.tell(f"dropped {dropped.height:,} filled prices, of {listing(sorted(set(dropped['symbol'])))}")
    dropped = dropped.cast({"symbol": panel.schema["symbol"]}).with_columns(pl.lit(True).alias(_IS_COPY))
    marked = panel.join(dropped, on=_DAY, how="left", maintain_order="left")
    # The row stays, since it may carry a delisting's return.
    return marked.with_columns(close=pl.when(pl.col(_IS_COPY).is_null()).then("close")).drop(_IS_COPY)
