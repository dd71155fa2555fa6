"""A user's prices: their columns, what `data import` can select, and the checked panel. No price is ever invented."""

import re
from dataclasses import dataclass, replace
from datetime import date, time, timedelta
from typing import Literal

import numpy as np
import polars as pl

from gate_runner.errors import quoted
from gate_runner.ingest.actions import (
    ACTION_NAMES,
    BASIS,
    DELISTING,
    DIVIDEND,
    SPLIT,
    Basis,
    action_column,
    read_action_columns,
)
from gate_runner.ingest.adjustment import UNADJUSTED
from gate_runner.ingest.checks import Inspection
from gate_runner.ingest.features import read_field, read_fields
from gate_runner.ingest.layouts import TIME, Quantity, require_cells
from gate_runner.ingest.long_table import Origin, cell_of, refuse_repeats, symbols_of
from gate_runner.ingest.numbers import decimal_shown, read_numbers
from gate_runner.ingest.sheet import ROW, Sheet, listing
from gate_runner.markets.panel import Delisting, Market, market_from_panel

_CLOSE_NAMES = ("close", "closeprice", "closingprice", "closelast", "price")
_ADJUSTED_NAMES = (
    *(f"{mark}{name}" for name in _CLOSE_NAMES for mark in ("adj", "adjusted")),
    *(f"{name}{mark}" for name in _CLOSE_NAMES for mark in ("adj", "adjusted")),
    "adjusted",
)
_PRICE_NAMES = {name: (name, f"{name}price") for name in ("open", "high", "low")}
_SPREAD_NAMES = ("spreadbps", "spreadbp")
_BAR_NAMES = _PRICE_NAMES | {"volume": ("volume", "vol")}


@dataclass(frozen=True)
class Bars(Quantity):
    """`close`, and `high, low` or `volume` where they give the spread. With `all_columns`, the others follow."""

    name: str = "close"
    headers: tuple[str, ...] = (*_CLOSE_NAMES, *_ADJUSTED_NAMES)
    further_roles: tuple[str, ...] = ("adjusted", *_BAR_NAMES, *ACTION_NAMES, "spread_bps")
    all_columns: bool = False

    def find(self, sheet: Sheet) -> int | None:
        close = sheet.find("close", *_CLOSE_NAMES)
        return _adjusted(sheet) if close is None else close

    def read(self, sheet: Sheet, position: int, keys: set[int]) -> dict[str, pl.Series]:
        adjusted = _adjusted(sheet)
        positions = {"close": position} | _spread_columns(sheet)
        if adjusted is not None and adjusted != position:
            positions["adjusted"] = adjusted
        columns = dict(zip(positions, read_numbers(sheet, list(positions.values())), strict=True))
        adjusted_close = columns.pop("adjusted", None)
        if "volume" in columns and not (columns["volume"] != 0).any():
            sheet.tell("every volume is 0, so the column is ignored")
            del columns["volume"]
        decimal = decimal_shown(sheet, position)
        actions, basis = read_action_columns(sheet, decimal, is_panel=True)
        columns |= actions | _given_spreads(sheet, decimal)
        if basis := basis | _stated_basis(sheet, adjusted):
            columns[BASIS] = pl.repeat(int(basis), len(sheet.numbering), dtype=pl.UInt8, eager=True)
        if self.all_columns:
            # A delisting's return is no field: on the row of the last close, it is not yet known.
            no_fields = {action_column(sheet, DELISTING, is_panel=True), _spread_column(sheet)}
            used = keys | set(positions.values()) | {at for at in no_fields if at is not None}
            columns |= _other_columns(sheet, used, decimal)
        if adjusted_close is None:
            return columns
        header = sheet.headers[positions["adjusted"]]
        sheet.tell(f"{quoted(header)} is used in place of {quoted(sheet.headers[position])}")
        # The day's other prices keep their size relative to the close.
        ratio = adjusted_close / columns["close"]
        scaled = {name: (columns[name] * ratio).fill_nan(None) for name in _PRICE_NAMES if name in columns}
        return columns | scaled | {"close": adjusted_close}


def _adjusted(sheet: Sheet) -> int | None:
    """A close that the user chose gives way only to an adjusted close that they chose too."""
    return sheet.roles.get("adjusted") if "close" in sheet.roles else sheet.find("adjusted", *_ADJUSTED_NAMES)


def _stated_basis(sheet: Sheet, adjusted: int | None) -> Basis:
    basis = Basis(0)
    if adjusted is not None or "splits" in sheet.includes:
        basis |= Basis.INCLUDES_SPLITS
    if adjusted is not None or "dividends" in sheet.includes:
        return basis | Basis.INCLUDES_DIVIDENDS
    # The user chose the close over the adjusted close beside it.
    return basis if set(sheet.free_keys()).isdisjoint(_ADJUSTED_NAMES) else basis | Basis.EXCLUDES_DIVIDENDS


def _spread_column(sheet: Sheet) -> int | None:
    """Its header must give its unit, perhaps in brackets."""
    headers = (re.sub(r"[\W_]", "", header.casefold()) for header in sheet.headers)
    return sheet.roles.get("spread_bps", next((at for at, key in enumerate(headers) if key in _SPREAD_NAMES), None))


def _given_spreads(sheet: Sheet, decimal: str | None) -> dict[str, pl.Series]:
    """A column of spreads, or else half the gap between bid and ask, which is what a trade pays."""
    bid, ask = (sheet.find(name, name, f"{name}price") for name in ("bid", "ask"))
    if (position := _spread_column(sheet)) is not None:
        spreads = read_numbers(sheet, [position], decimal)[0]
    elif bid is not None and ask is not None:
        bids, asks = read_numbers(sheet, [bid, ask], decimal)
        # A quote that is crossed or one-sided gives none, so the last spread stands.
        spreads = (10_000 * (asks - bids) / (asks + bids)).set(~((bids > 0) & (asks >= bids)).fill_null(False), None)
        sheet.tell("a trade pays half the gap between bid and ask as its spread")
    else:
        if "spread" in sheet.free_keys():
            sheet.tell("the column spread has no unit, so it is not charged: if it is a cost, head it spread_bps")
        return {}
    return {"spread_bps": spreads} if spreads.count() else {}


def _spread_columns(sheet: Sheet) -> dict[str, int]:
    found = {name: sheet.find(name, *_BAR_NAMES[name]) for name in ("high", "low", "volume")}
    filled = {name: at for name, at in found.items() if at is not None and sheet.columns[at].count()}
    if "high" in filled and "low" in filled:
        return {"high": filled["high"], "low": filled["low"]}
    for name in {"high", "low"} & set(filled):
        sheet.tell(f"a spread needs both high and low, so {name} alone gives none")
        del filled[name]
    return filled


def _other_columns(sheet: Sheet, used: set[int], decimal: str | None) -> dict[str, pl.Series]:
    keys = sheet.free_keys()
    others = [position for position in range(len(keys)) if position not in used]
    columns: dict[str, pl.Series] = {}
    for name, spellings in _BAR_NAMES.items():
        position = sheet.roles.get(name, next((keys.index(key) for key in spellings if key in keys), -1))
        if position in others:
            others.remove(position)
            if (values := read_field(sheet, position, decimal, may_be_text=False)) is not None:
                columns[name] = values
    # A field with an adjusted close's name would pass for one, once the panel had been imported.
    return columns | read_fields(sheet, others, decimal, reserved=_ADJUSTED_NAMES)


# Midnight in the easternmost zone with an exchange, UTC+13. In the west it falls before this.
_EARLIEST_EASTERN_MIDNIGHT = time(11)
_DAY = ("symbol", "date")


def with_symbols(panel: pl.DataFrame, origin: Origin, symbols: list[str]) -> pl.DataFrame:
    known = symbols_of(panel).to_list()
    for unknown in sorted(set(symbols) - set(known)):
        raise origin.error(f"there is no symbol {quoted(unknown)}, among {listing(known)}")
    kept = panel.filter(pl.col("symbol").is_in(symbols))
    return kept.with_columns(pl.col("symbol").cast(pl.String).cast(pl.Enum(sorted(set(symbols)))))


def with_priced_symbols(panel: pl.DataFrame, origin: Origin) -> pl.DataFrame:
    """Without a word of the others: a wide table has a column for a symbol that lists after the rows that are read."""
    priced = panel.select("symbol", "close").drop_nulls()["symbol"].unique().to_list()
    return with_symbols(panel, origin, priced) if priced else panel


def between(panel: pl.DataFrame, origin: Origin, start: date, end: date) -> pl.DataFrame:
    """Both ends are included. Symbols with no price between them go."""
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
    """For local midnights that were stored in UTC, which puts an eastern exchange's on the day before."""
    _require_times(panel, origin, "--utc-midnights")
    is_eastern = pl.col(TIME) >= _EARLIEST_EASTERN_MIDNIGHT
    return panel.with_columns(date=pl.when(is_eastern).then(pl.col("date") + timedelta(days=1)).otherwise("date"))


def by_day(panel: pl.DataFrame, origin: Origin) -> pl.DataFrame:
    """Each day's last bar that has a close. Its open, high, low and volume become the whole day's."""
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


Remedy = Literal["trim", "drop_incomplete"]

# Outside these, powers of returns could overflow.
_PRICE_BOUNDS = (1e-15, 1e15)
_FIELD_WORDS = r"open|high|low|close|last|volume|eröffnung|hoch|tief|schluss|schlusskurs|volumen"
_SYMBOL = pl.col("symbol")
_DATE = pl.col("date")
_CLOSE = pl.col("close")


def by_date(panel: pl.DataFrame, origin: Origin) -> pl.DataFrame:
    """A long table with no times of day, if its symbols are symbols and none has two rows for a date."""
    if origin.is_wide:
        _refuse_field_words(origin, symbols_of(panel).to_list())
    refuse_repeats(panel, origin)
    return panel.drop(TIME, strict=False)


def usable_rows(panel: pl.DataFrame, origin: Origin, *, any_panel: bool, remedy: Remedy | None = None) -> pl.DataFrame:
    """A long table's rows that belong to the panel. With `any_panel` and no remedy, it keeps its holes."""
    priced = panel.select("date", "symbol", "close").drop_nulls("close")
    if priced.is_empty():
        raise origin.error("there are no prices")
    if remedy is not None:
        remedied = _trimmed if remedy == "trim" else _without_incomplete
        return remedied(origin, panel.drop_nulls("close"))
    if not any_panel:
        _refuse_holes(origin, priced)
    elif unpriced := _absent(symbols_of(panel), priced["symbol"]):
        origin.tell(f"symbols with no price at all are left out: {listing(unpriced)}")
    if priced.height == panel.height:
        return panel
    # A row with no close may still give another field, for one of the panel's dates and symbols.
    is_filled = pl.any_horizontal(pl.exclude(ROW, "date", "symbol").is_not_null())
    return panel.filter(is_filled, *(pl.col(key).is_in(priced[key].unique().implode()) for key in ("date", "symbol")))


def checked_market(panel: pl.DataFrame, origin: Origin, *, any_panel: bool) -> Market:
    """The market of these usable rows, unless its numbers are refused. Findings about them are noted."""
    require_cells(origin.name, panel["date"].n_unique(), panel["symbol"].n_unique())
    unused = [ROW, DELISTING] if any_panel else [ROW, DELISTING, UNADJUSTED]
    market = market_from_panel(panel.drop(unused, strict=False), any_panel=any_panel)
    if DELISTING in panel.columns:
        market = replace(market, delistings=_delistings(panel, market))
    if len(market.dates) < 2:
        raise origin.error(f"there are prices for {market.dates[0]} alone, and a return takes two dates")
    inspection = Inspection(market)
    for misreading in inspection.misread_columns():
        # A long table says itself what its symbols are, so there it is only noted.
        if origin.is_wide:
            raise origin.error(misreading)
        origin.note(misreading)
    _refuse_bad_values(origin, panel, any_panel)
    for misreading in inspection.misread_dates():
        raise origin.error(misreading)
    for doubt in inspection.doubts(any_panel=any_panel):
        origin.note(doubt)
    if _has_range(panel) and panel.select((~_CLOSE.is_between("low", "high")).sum()).item() > panel.height / 10:
        origin.note("many closes lie outside their low and high, so spreads are wrong: adjust all three alike")
    return market


def _delistings(panel: pl.DataFrame, market: Market) -> tuple[Delisting, ...]:
    """Each falls in the session after the last close, or in that of its own date if it is later."""
    delistings = []
    for symbol, day, value in panel.select("symbol", "date", DELISTING).drop_nulls(DELISTING).rows():
        asset = market.symbols.index(symbol)
        after_last = int(np.flatnonzero(~np.isnan(market.close[:, asset]))[-1]) + 1
        row = max(after_last, int(market.dates.searchsorted(np.datetime64(day))))
        if row < len(market.dates):
            delistings.append(Delisting(row, asset, value))
    return tuple(sorted(delistings))


def _has_range(panel: pl.DataFrame) -> bool:
    return "high" in panel.columns and "low" in panel.columns


def _refuse_field_words(origin: Origin, symbols: list[str]) -> None:
    """LOW and OPEN are tickers too, so it takes many such headers to show that the columns are not all closes."""
    fields = [set(re.findall(rf"(?<![^\W_])(?:{_FIELD_WORDS})(?![^\W_])", symbol.casefold())) for symbol in symbols]
    words = set().union(*fields)
    if 2 * sum(map(bool, fields)) >= len(symbols) and words not in ({"close"}, {"last"}, {"low"}, {"open"}):
        raise origin.error(
            f"the columns {quoted(symbols, 80)} are price fields, not symbols: for one asset, name its close, as in "
            '--columns close=5; for several, keep one column of closes for each (in pandas, frame["Close"])'
        )


def _absent(before: pl.Series, after: pl.Series) -> list[str]:
    return sorted(map(str, set(before.unique()) - set(after.unique())))


def _complete_symbols(panel: pl.DataFrame) -> pl.Series:
    return panel["symbol"].value_counts().filter(pl.col("count") == panel["date"].n_unique())["symbol"]


def _refuse_holes(origin: Origin, panel: pl.DataFrame) -> None:
    if incomplete := _absent(symbols_of(panel), _complete_symbols(panel)):
        missing = _absent(panel["date"], panel.filter(incomplete[0] == _SYMBOL)["date"])
        raise origin.error(
            f"{quoted(incomplete[0])} has no price on {missing[0]} (dates that it lacks: {len(missing):,}; incomplete "
            f"symbols: {len(incomplete):,}): pass --rules factor, which takes any panel, or run "
            "gate-runner data import with --trim to keep the dates that all symbols share, or with --drop-incomplete"
        )


def _trimmed(origin: Origin, panel: pl.DataFrame) -> pl.DataFrame:
    shared = panel["date"].value_counts().filter(pl.col("count") == len(symbols_of(panel)))["date"]
    if shared.is_empty():
        counts = dict.fromkeys(symbols_of(panel), 0) | dict(panel["symbol"].value_counts().iter_rows())
        shortest = quoted(min(counts, key=counts.__getitem__))
        raise origin.error(
            f"no date has a price for every symbol: with --symbols, leave out those with the least history, "
            f"first {shortest}"
        )
    if dropped := _absent(panel["date"], shared):
        inside = [day for day in dropped if str(shared.min()) < day < str(shared.max())]
        origin.tell(f"dropped the dates that some symbol lacks: {listing(dropped)}")
        if inside:
            origin.tell(f"a session's return now spans each dropped date inside the history: {listing(inside)}")
    return panel.filter(_DATE.is_in(shared.implode()))


def _without_incomplete(origin: Origin, panel: pl.DataFrame) -> pl.DataFrame:
    complete = _complete_symbols(panel)
    if complete.is_empty():
        raise origin.error("no symbol has a price on every date: use --trim in place of --drop-incomplete")
    if dropped := _absent(symbols_of(panel), complete):
        origin.tell(f"dropped the incomplete symbols: {listing(dropped, len(dropped))}")
    return panel.filter(_SYMBOL.is_in(complete.implode()))


def _refuse_bad_values(origin: Origin, panel: pl.DataFrame, any_panel: bool) -> None:
    price_way_out = "correct it, or delete it and pass --rules factor"
    checks = [
        ("close", _CLOSE > 0, f"is not positive: {price_way_out}; a total loss is a delisting_return of -1"),
        ("close", _CLOSE.is_between(*_PRICE_BOUNDS), f"is outside 1e-15..1e15: {price_way_out}"),
        ("low", pl.col("low").is_between(*_PRICE_BOUNDS), "is not a positive price: correct it, or remove the column"),
        ("high", pl.col("high").is_between("low", _PRICE_BOUNDS[1]), "is not a price at or above the low: correct it"),
        ("volume", pl.col("volume").is_between(0, 1e300), "is not 0 or more: correct it, or remove the column"),
        ("spread_bps", pl.col("spread_bps").is_between(0, 10_000), "is not from 0 to 10,000: correct it"),
    ]
    scored = {"close", "high", "low"} if _has_range(panel) else {"close", "volume"} & set(panel.columns)
    scored |= {"spread_bps"} & set(panel.columns)
    for name, holds, fault in checks:
        if name not in scored:
            continue
        # Where a panel may have holes, so may the columns that give its spread.
        for bad in (
            panel.filter(_CLOSE.is_not_null(), ~holds.fill_null(any_panel or name == "spread_bps")).head(1).to_dicts()
        ):
            value = "missing" if bad[name] is None else f"{bad[name]:g}"
            raise origin.error(f"the {name} of {cell_of(bad)} ({value}) {fault}", bad[ROW])
