"""A user's panel, checked to be complete and positive. No price is ever invented."""

from typing import Literal

import polars as pl

from gate_runner.errors import quoted
from gate_runner.markets.panel import LEAST_CUTOFF
from gate_runner.markets.user.layout import DATE_NAMES, long_form
from gate_runner.markets.user.sheet import Sheet
from gate_runner.markets.user.source import read_sheet

Remedy = Literal["trim", "drop_incomplete"]

# Outside these, powers of returns could overflow.
_PRICE_BOUNDS = (1e-15, 1e15)
_LISTED = 10
_SATURDAY = 6
_SUNDAY = 7
_SYMBOL = pl.col("symbol")
_DATE = pl.col("date")
_CLOSE = pl.col("close")


def read_panel(
    source: object, *, horizon: int, date_order: str | None, decimal: str | None, remedy: Remedy | None = None
) -> pl.DataFrame:
    """The panel in long form, by symbol and date. Notes, such as what a remedy dropped, are issued as warnings."""
    sheet = read_sheet(source, "data_path", DATE_NAMES)
    panel = long_form(sheet, date_order, decimal)
    sheet = sheet.without_cells()
    panel = panel.sort("symbol", "date", "row")
    _refuse_repeats(sheet, panel)
    panel = _priced(sheet, panel)
    if remedy is not None:
        panel = _trimmed(sheet, panel) if remedy == "trim" else _without_incomplete(sheet, panel)
    else:
        _refuse_holes(sheet, panel)
    _refuse_bad_values(sheet, panel)
    _require_history(sheet, panel, horizon)
    _note_doubts(sheet, panel)
    _note_splits(sheet, panel)
    return panel.drop("row")


def _cell(row: dict[str, object]) -> str:
    return f"{quoted(row['symbol'])} on {row['date']}"


def _refuse_repeats(sheet: Sheet, panel: pl.DataFrame) -> None:
    repeats = panel.select(pl.arg_where((_SYMBOL.shift() == _SYMBOL) & (_DATE.shift() == _DATE))).to_series()
    if len(repeats):
        first, second = panel.slice(repeats[0] - 1, 2).to_dicts()
        cause = f"{_cell(second)} is also on {sheet.place(first['row'])}: keep one row for each symbol and date"
        raise sheet.error(cause, second["row"])


def _priced(sheet: Sheet, panel: pl.DataFrame) -> pl.DataFrame:
    if not panel["close"].null_count():
        return panel
    priced = panel.drop_nulls("close")
    if priced.is_empty():
        raise sheet.error("there are no prices")
    if holidays := _absent(panel["date"], priced["date"]):
        sheet.note(f"dates on which no symbol has a price are skipped: {_listing(holidays)}")
    return priced


def _absent(before: pl.Series, after: pl.Series) -> list[str]:
    return sorted(map(str, set(before.unique()) - set(after.unique())))


def _all_symbols(panel: pl.DataFrame) -> pl.Series:
    return pl.Series(getattr(panel.schema["symbol"], "categories", None))


def _complete_symbols(panel: pl.DataFrame) -> pl.Series:
    return panel["symbol"].value_counts().filter(pl.col("count") == panel["date"].n_unique())["symbol"]


def _refuse_holes(sheet: Sheet, panel: pl.DataFrame) -> None:
    if incomplete := _absent(_all_symbols(panel), _complete_symbols(panel)):
        missing = _absent(panel["date"], panel.filter(incomplete[0] == _SYMBOL)["date"])
        raise sheet.error(
            f"{quoted(incomplete[0])} has no price on {missing[0]} (dates that it lacks: {len(missing):,}; incomplete "
            f"symbols: {len(incomplete):,}): add the prices, or run gate-runner data import with --trim to keep the "
            "dates that all symbols share, or with --drop-incomplete"
        )


def _trimmed(sheet: Sheet, panel: pl.DataFrame) -> pl.DataFrame:
    shared = panel["date"].value_counts().filter(pl.col("count") == len(_all_symbols(panel)))["date"]
    if shared.is_empty():
        counts = dict.fromkeys(_all_symbols(panel), 0) | dict(panel["symbol"].value_counts().iter_rows())
        shortest = quoted(min(counts, key=counts.__getitem__))
        raise sheet.error(
            f"no date has a price for every symbol: remove those with the least history, first {shortest}"
        )
    if dropped := _absent(panel["date"], shared):
        inside = [day for day in dropped if str(shared.min()) < day < str(shared.max())]
        sheet.note(f"dropped the dates that some symbol lacks: {_listing(dropped)}")
        if inside:
            sheet.note(f"a session's return now spans each dropped date inside the history: {_listing(inside)}")
    return panel.filter(_DATE.is_in(shared.implode()))


def _without_incomplete(sheet: Sheet, panel: pl.DataFrame) -> pl.DataFrame:
    complete = _complete_symbols(panel)
    if complete.is_empty():
        raise sheet.error("no symbol has a price on every date: use --trim in place of --drop-incomplete")
    if dropped := _absent(_all_symbols(panel), complete):
        sheet.note(f"dropped the incomplete symbols: {_listing(dropped, len(dropped))}")
    return panel.filter(_SYMBOL.is_in(complete.implode()))


def _refuse_bad_values(sheet: Sheet, panel: pl.DataFrame) -> None:
    price_way_out = "correct it, or delete it and run gate-runner data import with --trim or --drop-incomplete"
    checks = [
        ("close", _CLOSE > 0, f"is not positive: {price_way_out}"),
        ("close", _CLOSE.is_between(*_PRICE_BOUNDS), f"is outside 1e-15..1e15: {price_way_out}"),
        ("low", pl.col("low").is_between(*_PRICE_BOUNDS), "is not a positive price: correct it, or remove the column"),
        ("high", pl.col("high").is_between("low", _PRICE_BOUNDS[1]), "is not a price at or above the low: correct it"),
        ("volume", pl.col("volume").is_between(0, 1e300), "is not 0 or more: correct it, or remove the column"),
    ]
    for name, holds, fault in checks:
        if name in panel.columns and (bad := panel.filter(~holds.fill_null(False)).head(1).to_dicts()):
            value = "missing" if bad[0][name] is None else f"{bad[0][name]:g}"
            raise sheet.error(f"the {name} of {_cell(bad[0])} ({value}) {fault}", bad[0]["row"])


def _require_history(sheet: Sheet, panel: pl.DataFrame, horizon: int) -> None:
    dates = panel["date"].unique().sort()
    if len(dates) < LEAST_CUTOFF + horizon:
        raise sheet.error(
            f"{quoted(panel['symbol'][0])} and every other symbol have {len(dates):,} dates, "
            f"{dates[0]} to {dates[-1]}, but {LEAST_CUTOFF + horizon:,} are needed "
            f"({LEAST_CUTOFF} of history and {horizon:,} hidden): add history, or lower --windows or --window-days"
        )


def _note_doubts(sheet: Sheet, panel: pl.DataFrame) -> None:
    dates = panel["date"].unique().sort()
    if (dates.diff().dt.total_days() > 4).sum() > len(dates) / 2:
        sheet.note("most dates are more than four days apart, but every statistic takes a row as one trading day")
    if _SUNDAY in dates.dt.weekday() and _SATURDAY not in dates.dt.weekday():
        sheet.note("there are Sundays but no Saturdays: if these are local midnights in UTC, convert them back")
    if "low" in panel.columns and panel.filter(~_CLOSE.is_between("low", "high")).height > panel.height / 10:
        sheet.note("many closes lie outside their low and high, so spreads are wrong: adjust all three alike")


def _note_splits(sheet: Sheet, panel: pl.DataFrame) -> None:
    ratio = pl.col("ratio")
    size = pl.max_horizontal(ratio, 1 / ratio)
    jumps = (
        panel.lazy()
        .select("symbol", "date", ratio=pl.when(_SYMBOL.shift() == _SYMBOL).then(_CLOSE / _CLOSE.shift()))
        .filter((size > 1.85) | size.is_between(1.45, 1.55))
        .collect()
    )
    if jumps.height:
        listed = [f"{_cell(jump)} (×{jump['ratio']:.3g})" for jump in jumps.head(_LISTED).to_dicts()]
        more = f", and {jumps.height - _LISTED:,} more" if jumps.height > _LISTED else ""
        sheet.note(
            f"a jump looks like a split, and is scored as a return unless you adjust it: {', '.join(listed)}{more}"
        )


def _listing(items: list[str], most: int = _LISTED) -> str:
    shown = items if len(items) <= most else [*items[: most - 1], "...", items[-1]]
    return f"{', '.join(shown)} ({len(items):,} in all)"
