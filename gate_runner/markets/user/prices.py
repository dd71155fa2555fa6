"""A user's panel, checked to be positive and, where the rules need it, complete. No price is ever invented."""

import re
from typing import Literal

import polars as pl

from gate_runner.errors import quoted
from gate_runner.markets.panel import Market, market_from_panel
from gate_runner.markets.user.doubts import Inspection
from gate_runner.markets.user.layout import TIME, require_cells
from gate_runner.markets.user.sheet import ROW, listing
from gate_runner.markets.user.table import Origin, cell_of, refuse_repeats, symbols_of

Remedy = Literal["trim", "drop_incomplete"]

# Outside these, powers of returns could overflow.
_PRICE_BOUNDS = (1e-15, 1e15)
_FIELD_WORDS = r"open|high|low|close|last|volume|eröffnung|hoch|tief|schluss|schlusskurs|volumen"
_SYMBOL = pl.col("symbol")
_DATE = pl.col("date")
_CLOSE = pl.col("close")


def usable_rows(panel: pl.DataFrame, origin: Origin, *, any_panel: bool, remedy: Remedy | None = None) -> pl.DataFrame:
    """A long table's rows that belong to the panel. With `any_panel` and no remedy, it keeps its holes."""
    if origin.is_wide:
        _refuse_field_words(origin, symbols_of(panel).to_list())
    refuse_repeats(panel, origin)
    panel = panel.drop(TIME, strict=False)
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


def checked_market(panel: pl.DataFrame, origin: Origin, *, horizon: int, any_panel: bool) -> Market:
    """The market of these usable rows, unless its numbers are refused. Doubts about them are noted."""
    require_cells(origin.name, panel["date"].n_unique(), panel["symbol"].n_unique())
    market = market_from_panel(panel.drop(ROW), any_panel=any_panel)
    inspection = Inspection(market)
    for misreading in inspection.misread_columns():
        # A long table says itself what its symbols are, so there it is only a doubt.
        if origin.is_wide:
            raise origin.error(misreading)
        origin.note(misreading)
    _refuse_bad_values(origin, panel, any_panel)
    for misreading in inspection.misread_dates():
        raise origin.error(misreading)
    _require_history(origin, market, horizon)
    for doubt in inspection.doubts(any_panel=any_panel):
        origin.note(doubt)
    if _has_range(panel) and panel.select((~_CLOSE.is_between("low", "high")).sum()).item() > panel.height / 10:
        origin.note("many closes lie outside their low and high, so spreads are wrong: adjust all three alike")
    return market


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
        ("close", _CLOSE > 0, f"is not positive: {price_way_out}"),
        ("close", _CLOSE.is_between(*_PRICE_BOUNDS), f"is outside 1e-15..1e15: {price_way_out}"),
        ("low", pl.col("low").is_between(*_PRICE_BOUNDS), "is not a positive price: correct it, or remove the column"),
        ("high", pl.col("high").is_between("low", _PRICE_BOUNDS[1]), "is not a price at or above the low: correct it"),
        ("volume", pl.col("volume").is_between(0, 1e300), "is not 0 or more: correct it, or remove the column"),
    ]
    scored = {"close", "high", "low"} if _has_range(panel) else {"close", "volume"} & set(panel.columns)
    for name, holds, fault in checks:
        if name not in scored:
            continue
        # Where a panel may have holes, so may the columns that give its spread.
        for bad in panel.filter(_CLOSE.is_not_null(), ~holds.fill_null(any_panel)).head(1).to_dicts():
            value = "missing" if bad[name] is None else f"{bad[name]:g}"
            raise origin.error(f"the {name} of {cell_of(bad)} ({value}) {fault}", bad[ROW])


def _require_history(origin: Origin, market: Market, horizon: int) -> None:
    dates = market.dates
    if horizon and len(dates) < (needed := market.first_cutoff + horizon):
        raise origin.error(
            f"there are {len(dates):,} dates, {dates[0]} to {dates[-1]}, but {needed:,} are needed "
            f"({market.first_cutoff} of history and {horizon:,} hidden): "
            "add history, or lower --windows or --window-days"
        )
