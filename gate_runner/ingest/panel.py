"""This module turns a long table of prices into a market, unless its rows or numbers would make scores wrong."""

import re
from collections.abc import Iterable
from dataclasses import replace

import numpy as np
import polars as pl

from gate_runner.errors import quoted
from gate_runner.ingest.actions import BASIS, DELISTING, DIVIDEND, SPLIT, Basis
from gate_runner.ingest.adjustment import UNADJUSTED
from gate_runner.ingest.breaks import HALTS_TOLD, gaps_to_other_levels
from gate_runner.ingest.checks import Finding, Inspection
from gate_runner.ingest.jumps import MIN_JUMP, Settled, find_jumps
from gate_runner.ingest.layouts import TIME, require_cells
from gate_runner.ingest.long_table import Origin, absent, cell_of, complete_symbols, refuse_repeats, symbols_of
from gate_runner.ingest.sheet import AS_TRADED, ROW, listing
from gate_runner.ingest.stored import stored_faults
from gate_runner.markets.grids import Axes
from gate_runner.markets.panel import MIN_CUTOFF, Delisting, Jump, Market, market_from_panel

# Among the words that `data import` stores: the panel has none of an earlier release's faults.
CHECKED = "checked"
STORED_FAULTS = "an earlier release imported this panel with faults"
# Outside these, powers of returns could overflow.
_PRICE_BOUNDS = (1e-15, 1e15)
_FIELD_WORDS = r"open|high|low|close|last|volume|eröffnung|hoch|tief|schluss|schlusskurs|volumen"
_SYMBOL = pl.col("symbol")
_CLOSE = pl.col("close")


def by_date(panel: pl.DataFrame, origin: Origin) -> pl.DataFrame:
    """Return the long table without times of day. Refuse it if its symbols are really fields, or if one has two rows
    for a date.
    """
    if origin.is_wide:
        _refuse_field_words(origin, symbols_of(panel).to_list())
    if BASIS in panel.columns and all(basis and basis & Basis.FROM_CRSP for basis in panel[BASIS].unique()):
        panel = _with_distributions_joined(panel)
    refuse_repeats(panel, origin)
    return panel.drop(TIME, strict=False)


def _with_distributions_joined(panel: pl.DataFrame) -> pl.DataFrame:
    """Join a day's rows into one. CRSP repeats a day's row for each of its distributions. Rows that differ in none
    stay, to be refused.
    """
    day = ("symbol", "date")
    totals = {SPLIT: pl.col(SPLIT).product(), DIVIDEND: pl.col(DIVIDEND).sum()}
    names = [name for name in totals if name in panel.columns]
    if not names:
        return panel
    paying = panel.filter(pl.any_horizontal(pl.col(names).is_not_null()))
    is_one_day = (pl.len() > 1) & (_CLOSE.n_unique() == 1) & (pl.struct(names).n_unique() == pl.len())
    several = paying.filter(is_one_day.over(day))
    if several.is_empty():
        return panel
    joined = several.with_columns(
        pl.when(pl.col(name).count() > 0).then(totals[name]).over(day).alias(name) for name in names
    )
    others = panel.filter(~pl.col(ROW).is_in(several[ROW].implode()))
    return pl.concat([others, joined.unique(day, keep="first", maintain_order=True)], rechunk=True)


def usable_rows(panel: pl.DataFrame, origin: Origin, *, any_panel: bool) -> pl.DataFrame:
    """Return a long table's rows that belong to the panel. With `any_panel`, it keeps its holes."""
    priced = panel.select("date", "symbol", "close").drop_nulls("close")
    if priced.is_empty():
        raise origin.error("there are no prices")
    axes = Axes(priced)
    if not any_panel and priced.height < len(axes.dates) * len(symbols_of(panel)):
        _refuse_holes(origin, priced)
    require_cells(origin.name, len(axes.dates), len(axes.symbols))
    if unpriced := sorted(set(symbols_of(panel)) - set(axes.symbols)):
        origin.tell(f"symbols with no price at all are left out: {listing(unpriced)}")
    if priced.height == panel.height:
        return panel
    # A row with no close may still give another field, for one of the panel's dates and symbols.
    is_filled = pl.any_horizontal(pl.exclude(ROW, "date", "symbol").is_not_null())
    return panel.filter(is_filled, *(pl.col(key).is_in(priced[key].unique().implode()) for key in ("date", "symbol")))


def checked_market(
    panel: pl.DataFrame, origin: Origin, settled: Settled, *, any_panel: bool
) -> tuple[Market, list[Jump]]:
    """Return the market of these usable rows, unless it is refused, and those of its jumps that are too clean to be
    real.
    """
    no_fields = [ROW, DELISTING] if any_panel else [ROW, DELISTING, UNADJUSTED]
    # The checks read the other columns, whatever the rules.
    market = market_from_panel(panel.drop(no_fields, strict=False), any_panel=True)
    if len(market.dates) < 2:
        raise origin.error(f"there are prices for {market.dates[0]} alone, and a return takes two dates")
    inspection = Inspection(market, has_late_times=any(sheet.has_late_times for sheet in origin.sheets))
    refuse(origin, inspection.of_columns(is_wide=origin.is_wide))
    _refuse_bad_values(origin, panel, any_panel)
    refuse(origin, inspection.of_prices())
    is_estimated = _has_range(panel) and "spread_bps" not in panel.columns
    if is_estimated and panel.select((~_CLOSE.is_between("low", "high")).sum()).item() > panel.height / 10:
        cause = "many closes lie outside their low and high, so spreads would be wrong"
        refuse(origin, [Finding(f"{cause}: adjust all three alike, or pass --columns ignore=high,ignore=low", "range")])
    for halts in inspection.halts():
        origin.note(halts)
    jumps, clear = find_jumps(market, inspection.screen, settled)
    if settled.is_imported:
        # The panel is read as it was stored, so that the records that were made on it verify.
        if not any(CHECKED in sheet.includes for sheet in origin.sheets) and (faults := stored_faults(market)):
            origin.note(f"{STORED_FAULTS}: {'; '.join(faults)}: import it again from the vendor's files")
    elif not (settled.are_all_real or settled.has_lasting_symbols):
        _refuse_reused_symbols(market, inspection, settled, origin)
    market = replace(market, jumps=jumps, delistings=_delistings(panel, market) if DELISTING in panel.columns else ())
    market = replace(market, is_as_traded=settled.is_as_traded or origin.reading.closes == AS_TRADED)
    return (market if any_panel else replace(market, columns={}, first_cutoff=MIN_CUTOFF)), clear


def refuse(origin: Origin, findings: Iterable[Finding]) -> None:
    """Refuse the first finding that the user has not accepted. One that they have is noted."""
    for text, kind in findings:
        origin.refuse(text, kind)


def _refuse_reused_symbols(market: Market, inspection: Inspection, settled: Settled, origin: Origin) -> None:
    """Refuse a symbol that comes back at another level after a long gap. To part the two stretches unasked would hide a
    real loss, as after a suspension.
    """
    assets = np.flatnonzero(inspection.screen.largest_step >= (MIN_JUMP - 1) / (MIN_JUMP + 1))
    gaps = [
        f"{market.symbols[asset]} from {market.dates[last]} to {market.dates[row]}"
        for asset, last, row in gaps_to_other_levels(market, assets)
        if (market.symbols[asset], market.dates[row].item()) not in settled.real_moves
    ]
    if gaps:
        raise origin.error(
            f"a symbol comes back at another level after a long gap, as when a ticker is used again: {listing(gaps)}: "
            "run gate-runner data import with --part-reused to give the later closes a symbol of their own; or, if "
            "the move is real, list its last date in --actions-path with a split of 1, or pass --actions-path none"
        )


def _delistings(panel: pl.DataFrame, market: Market) -> tuple[Delisting, ...]:
    """Return the panel's delistings. Each falls in the session after the last close, or in that of its own date if it
    is later.
    """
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
    """Refuse a wide table whose headers are price fields. LOW and OPEN are tickers too, so it takes many such headers
    to show that the columns are not all closes.
    """
    fields = [set(re.findall(rf"(?<![^\W_])(?:{_FIELD_WORDS})(?![^\W_])", symbol.casefold())) for symbol in symbols]
    words = set().union(*fields)
    if 2 * sum(map(bool, fields)) >= len(symbols) and words not in ({"close"}, {"last"}, {"low"}, {"open"}):
        raise origin.error(
            f"the columns {quoted(symbols, 80)} are price fields, not symbols: for one asset, name its close, as in "
            '--columns close=5; for several, keep one column of closes for each (in pandas, frame["Close"])'
        )


def _refuse_holes(origin: Origin, panel: pl.DataFrame) -> None:
    if incomplete := absent(symbols_of(panel), complete_symbols(panel)):
        missing = absent(panel["date"], panel.filter(incomplete[0] == _SYMBOL)["date"])
        halts = f"{HALTS_TOLD}, and " if HALTS_TOLD in origin.reading.told else ""
        raise origin.error(
            f"{halts}{quoted(incomplete[0])} has no price on {missing[0]} (dates that it lacks: {len(missing):,}; "
            f"incomplete symbols: {len(incomplete):,}): pass --rules factor, which takes any panel, or run "
            "gate-runner data import with --trim to keep the dates that all symbols share, or with --drop-incomplete"
        )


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
    # The extremes are much quicker to find than a bad row.
    if all(
        _PRICE_BOUNDS[0] <= close <= _PRICE_BOUNDS[1]
        for close in panel.select(low=_CLOSE.nan_min(), high=_CLOSE.nan_max()).row(0)
    ):
        scored.remove("close")
    for name, holds, fault in checks:
        if name not in scored:
            continue
        # Where a panel may have holes, so may the columns that give its spread.
        is_bad = _CLOSE.is_not_null() & ~holds.fill_null(any_panel or name == "spread_bps")
        for bad in panel[panel.select(is_bad.arg_true().head(1)).to_series()].to_dicts():
            value = "missing" if bad[name] is None else f"{bad[name]:g}"
            raise origin.error(f"the {name} of {cell_of(bad)} ({value}) {fault}", bad[ROW])
