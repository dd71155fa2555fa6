"""A user's panel, checked to be positive and, where the rules need it, complete. No price is ever invented."""

from typing import Literal

import polars as pl

from gate_runner.errors import quoted
from gate_runner.markets.panel import LEAST_CUTOFF, sessions_a_year, warm_up_rows
from gate_runner.markets.user.layout import long_form
from gate_runner.markets.user.sheet import ROW, Sheet, listing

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
    sheet: Sheet, *, horizon: int, any_panel: bool, date_order: str | None, decimal: str | None, remedy: Remedy | None
) -> pl.DataFrame:
    """The panel in long form, by symbol and date. With `any_panel`, it keeps its holes and all its columns."""
    panel = long_form(sheet, date_order, decimal, all_columns=any_panel)
    sheet.forget_cells()
    panel = panel.sort("symbol", "date", ROW)
    _refuse_repeats(sheet, panel)
    priced = _priced(sheet, panel)
    if remedy is not None:
        priced = _trimmed(sheet, priced) if remedy == "trim" else _without_incomplete(sheet, priced)
    elif not any_panel:
        _refuse_holes(sheet, priced)
    elif unpriced := _absent(_all_symbols(panel), priced["symbol"]):
        sheet.tell(f"symbols with no price at all are left out: {listing(unpriced)}")
    _refuse_bad_values(sheet, priced, any_panel)
    _require_history(sheet, priced, horizon, any_panel)
    _note_doubts(sheet, priced, any_panel)
    _note_splits(sheet, priced)
    if any_panel and remedy is None and priced.height < panel.height:
        return _with_unpriced_fields(panel, priced).drop(ROW)
    return priced.drop(ROW)


def _with_unpriced_fields(panel: pl.DataFrame, priced: pl.DataFrame) -> pl.DataFrame:
    """A row with no close may still give another field, for one of the panel's dates and symbols."""
    is_filled = pl.any_horizontal(pl.exclude(ROW, "date", "symbol").is_not_null())
    return panel.filter(is_filled, *(pl.col(key).is_in(priced[key].unique().implode()) for key in ("date", "symbol")))


def _cell(row: dict[str, object]) -> str:
    return f"{quoted(row['symbol'])} on {row['date']}"


def _refuse_repeats(sheet: Sheet, panel: pl.DataFrame) -> None:
    repeats = panel.select(pl.arg_where((_SYMBOL.shift() == _SYMBOL) & (_DATE.shift() == _DATE))).to_series()
    if len(repeats):
        first, second = panel.slice(repeats[0] - 1, 2).to_dicts()
        cause = f"{_cell(second)} is also on {sheet.place(first[ROW])}: keep one row for each symbol and date"
        raise sheet.error(cause, second[ROW])


def _priced(sheet: Sheet, panel: pl.DataFrame) -> pl.DataFrame:
    if not panel["close"].null_count():
        return panel
    priced = panel.drop_nulls("close")
    if priced.is_empty():
        raise sheet.error("there are no prices")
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
            f"symbols: {len(incomplete):,}): pass --rules factor, which takes any panel, or run "
            "gate-runner data import with --trim to keep the dates that all symbols share, or with --drop-incomplete"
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
        sheet.tell(f"dropped the dates that some symbol lacks: {listing(dropped)}")
        if inside:
            sheet.tell(f"a session's return now spans each dropped date inside the history: {listing(inside)}")
    return panel.filter(_DATE.is_in(shared.implode()))


def _without_incomplete(sheet: Sheet, panel: pl.DataFrame) -> pl.DataFrame:
    complete = _complete_symbols(panel)
    if complete.is_empty():
        raise sheet.error("no symbol has a price on every date: use --trim in place of --drop-incomplete")
    if dropped := _absent(_all_symbols(panel), complete):
        sheet.tell(f"dropped the incomplete symbols: {listing(dropped, len(dropped))}")
    return panel.filter(_SYMBOL.is_in(complete.implode()))


def _refuse_bad_values(sheet: Sheet, panel: pl.DataFrame, any_panel: bool) -> None:
    price_way_out = "correct it, or delete it and run gate-runner data import with --trim or --drop-incomplete"
    checks = [
        ("close", _CLOSE > 0, f"is not positive: {price_way_out}"),
        ("close", _CLOSE.is_between(*_PRICE_BOUNDS), f"is outside 1e-15..1e15: {price_way_out}"),
        ("low", pl.col("low").is_between(*_PRICE_BOUNDS), "is not a positive price: correct it, or remove the column"),
        ("high", pl.col("high").is_between("low", _PRICE_BOUNDS[1]), "is not a price at or above the low: correct it"),
        ("volume", pl.col("volume").is_between(0, 1e300), "is not 0 or more: correct it, or remove the column"),
    ]
    scored = {"close", "high", "low"} if {"high", "low"} <= set(panel.columns) else {"close", "volume"}
    for name, holds, fault in checks:
        if name in scored & set(panel.columns) and (
            bad := panel.filter(~holds.fill_null(any_panel)).head(1).to_dicts()
        ):
            value = "missing" if bad[0][name] is None else f"{bad[0][name]:g}"
            raise sheet.error(f"the {name} of {_cell(bad[0])} ({value}) {fault}", bad[0][ROW])


def _require_history(sheet: Sheet, panel: pl.DataFrame, horizon: int, any_panel: bool) -> None:
    dates = panel["date"].unique().sort()
    warm_up = warm_up_rows(sessions_a_year(dates.to_numpy())) if any_panel else LEAST_CUTOFF
    if len(dates) < warm_up + horizon:
        raise sheet.error(
            f"{quoted(panel['symbol'][0])} and every other symbol have {len(dates):,} dates, "
            f"{dates[0]} to {dates[-1]}, but {warm_up + horizon:,} are needed "
            f"({warm_up} of history and {horizon:,} hidden): add history, or lower --windows or --window-days"
        )


def _note_doubts(sheet: Sheet, panel: pl.DataFrame, any_panel: bool) -> None:
    dates = panel["date"].unique().sort()
    if not any_panel and (dates.diff().dt.total_days() > 4).sum() > len(dates) / 2:
        sheet.note("most dates are more than four days apart, but every statistic takes a row as one trading day")
    if _SUNDAY in dates.dt.weekday() and _SATURDAY not in dates.dt.weekday():
        sheet.note("there are Sundays but no Saturdays: if these are local midnights in UTC, convert them back")
    if {"high", "low"} <= set(panel.columns) and panel.filter(
        ~_CLOSE.is_between("low", "high")
    ).height > panel.height / 10:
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
