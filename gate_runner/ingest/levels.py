"""This module undoes what a vendor did to closes for later actions, and tells whether their levels are then as traded.

A close that was divided by a later split tells of that split, and so of the rise that led to it.
"""

import warnings
from collections.abc import Callable
from dataclasses import replace

import numpy as np
import polars as pl

from gate_runner._runtime.kernels import Flags, Floats, Integers
from gate_runner.errors import GateRunnerError
from gate_runner.ingest.actions import ACTION_NAMES, ADJUSTED_CLOSE, BASIS, DIVIDEND, SPLIT, Basis, bases_of, events_of
from gate_runner.ingest.closes import Closes
from gate_runner.ingest.long_table import Origin, cell_of, refuse_repeats
from gate_runner.ingest.sheet import ADJUSTED, AS_TRADED, header_key
from gate_runner.ingest.steps import Steps, has

# Where it is known how the vendor applied the actions that it lists.
_UNDOABLE = Basis.FROM_YAHOO | Basis.ADJUSTED_BY_VENDOR
_RESTORED = Basis.RESTORED | Basis.HAS_FACTOR | Basis.LISTS_SPLITS | Basis.EXCLUDES_DIVIDENDS
_PRICES = ("open", "high", "low", "close")
_PAYMENTS = (*ACTION_NAMES["dividend"], "capitalgains")
_DAY = ["symbol", "date"]


def restored(
    panel: pl.DataFrame, origin: Origin, read_whole: Callable[[], tuple[pl.DataFrame, Origin]] | None = None
) -> pl.DataFrame:
    """Return a long table as it was traded, beside an adjusted close, where its vendor adjusted it and lists the
    actions.

    If the table lacks its file's later rows, `read_whole` gives all of them: their actions changed the earlier ones.
    """
    if BASIS not in panel.columns or origin.reading.closes == AS_TRADED:
        return panel
    bases = panel[BASIS].unique().fill_null(0).to_numpy()
    if not has(bases, _UNDOABLE).all() or has(bases, Basis.IMPORTED).any():
        return panel
    try:
        with warnings.catch_warnings(action="ignore"):
            whole, its_origin = (panel, origin) if read_whole is None else read_whole()
            whole = _undone(whole, replace(its_origin, reading=replace(its_origin.reading, notes=[], told=set())))
    except GateRunnerError:
        # A table of actions may mend the fault, or it may be in a later row. If not, applying the actions refuses it.
        return panel
    origin.tell("the vendor's adjustments for later actions are undone")
    if read_whole is None:
        return whole
    names = [name for name in panel.columns if name in (*_PRICES, "volume", DIVIDEND, BASIS) or _is_paid(panel, name)]
    names = [*(name for name in names if name in whole.columns), ADJUSTED_CLOSE]
    symbols = pl.col("symbol").cast(pl.String).cast(panel.schema["symbol"], strict=False)
    found = panel.select(_DAY).join(whole.select(symbols, "date", *names), on=_DAY, how="left", maintain_order="left")
    return panel.with_columns(found.drop(_DAY))


def _is_paid(panel: pl.DataFrame, name: str) -> bool:
    """Return whether a field holds payments for each share."""
    return name != DIVIDEND and header_key(name) in _PAYMENTS and panel.schema[name].is_float()


def _undone(panel: pl.DataFrame, origin: Origin) -> pl.DataFrame:
    refuse_repeats(panel, origin)
    closes = Closes(panel)
    if not len(closes.keys):
        raise origin.error("there are no prices")
    splits, dividends = (events_of(panel, panel.clear(), name) for name in (SPLIT, DIVIDEND))
    steps = Steps(closes, splits, dividends, bases_of(panel), origin)
    splits, dividends = steps.included_splits, steps.included_dividends
    for_splits = _later_products(closes, splits["place"].to_numpy(), splits["value"].to_numpy())
    for_dividends = _later_products(closes, dividends["place"].to_numpy(), _dividend_steps(steps, for_splits))
    to_traded = closes.by_row(for_splits * for_dividends)
    # Later splits have multiplied the volumes and divided the payments, unless the vendor gives those as they were.
    shares, paid = (
        closes.by_row(np.where(steps.has(as_they_were)[closes.assets], 1.0, for_splits))
        for as_they_were in (Basis.HAS_RAW_VOLUMES, Basis.ADJUSTED_BY_VENDOR)
    )
    columns = {name: panel[name] * to_traded for name in _PRICES if name in panel.columns}
    columns |= {name: panel[name] * paid for name in panel.columns if name == DIVIDEND or _is_paid(panel, name)}
    if "volume" in panel.columns:
        columns["volume"] = panel["volume"] / shares
    columns[ADJUSTED_CLOSE] = panel.get_column(ADJUSTED_CLOSE, default=panel["close"]).fill_null(panel["close"])
    basis = pl.col(BASIS) & int(Basis.LISTS_DIVIDENDS) | int(_RESTORED)
    if dividends.height:
        # These closes were worked out from the adjusted ones, whose returns therefore stand.
        has_included = pl.Series(closes.by_symbol(dividends["place"].to_numpy())).gather(panel["symbol"].to_physical())
        columns[DIVIDEND] = columns[DIVIDEND].set(has_included, None)
        basis = pl.when(has_included).then(int(_RESTORED)).otherwise(basis)
    return panel.with_columns(basis.cast(pl.UInt16).alias(BASIS), **columns)


def _later_products(closes: Closes, places: Integers, values: Floats) -> Floats:
    """Return, by place, the product of the symbol's `values` at later `places`."""
    factors = np.ones(len(closes.keys))
    factors[places] = values
    products = closes.products(factors)
    later: Floats = products[closes.bounds[closes.assets + 1] - 1] / products if len(places) else factors
    return later


def _dividend_steps(steps: Steps, for_splits: Floats) -> Floats:
    """Return what the vendor divided the closes before each dividend by. Each depends on the later ones."""
    closes, dividends = steps.closes, steps.included_dividends
    places, amounts = dividends["place"].to_numpy(), dividends["value"].to_numpy()
    # Yahoo takes a dividend off the close before it, and divides it by later splits. Others add it to the day's close.
    is_yahoos = steps.has(Basis.FROM_YAHOO, places)
    yields = amounts / np.where(is_yahoos, closes.values[places - 1], closes.values[places] * for_splits[places])
    found = []
    later, last_asset = 1.0, -1
    for asset, share in zip(closes.assets[places[::-1]].tolist(), yields[::-1].tolist(), strict=True):
        later = later if asset == last_asset else 1.0
        found.append(1 + share / later)
        later, last_asset = later + share, asset
    return np.array(found[::-1])


def is_as_traded(bases: Integers, origin: Origin, steps: Steps | None, has_split_table: bool) -> bool:
    """Return whether every level was known on its date, as the user states or the file shows. `bases` are by symbol."""
    if origin.reading.closes is not None:
        _refuse_contradicted(bases, origin, steps, has_split_table)
        return origin.reading.closes == AS_TRADED
    is_shown = has(bases, Basis.AS_TRADED | Basis.LISTS_SPLITS) & ~has(bases, Basis.FROM_YAHOO)
    if steps is not None:
        is_shown = _shown_by_actions(steps, is_shown, has_split_table)
    is_shown &= ~has(bases, Basis.INCLUDES_SPLITS | Basis.INCLUDES_DIVIDENDS)
    return bool(np.where(has(bases, Basis.IMPORTED), has(bases, Basis.AS_TRADED), is_shown).all())


def _shown_by_actions(steps: Steps, is_shown: Flags, has_split_table: bool) -> Flags:
    closes = steps.closes
    if steps.included_splits.height or steps.included_dividends.height or steps.vendor.is_factor_included:
        return np.zeros_like(is_shown)
    if steps.has(Basis.RESTORED).any():
        # A download that ends in the past was also divided by the splits since, which it does not list.
        return is_shown & closes.are_on_ticks()
    # A close beside an adjusted close may be Yahoo's, until a split shows that it is not.
    is_told = steps.has(Basis.HAS_FACTOR) & steps.shows_split()
    # A table may list the one split that a vendor missed, so the first closes must be whole cents too.
    is_told |= has_split_table & steps.shows_split() & closes.are_on_ticks(at_start=True)
    has_own_factor = steps.has(Basis.HAS_FACTOR) & (ADJUSTED_CLOSE not in closes.panel.columns)
    shown: Flags = is_shown | is_told | has_own_factor
    return shown


def _refuse_contradicted(bases: Integers, origin: Origin, steps: Steps | None, has_split_table: bool) -> None:
    is_imported = has(bases, Basis.IMPORTED)
    cause = None
    if origin.reading.closes == ADJUSTED:
        if steps is not None and steps.shows_split() and not has_split_table and not steps.has(Basis.RESTORED).any():
            cause = "they jump by their splits"
    elif (has(bases, Basis.INCLUDES_SPLITS) & ~is_imported).any():
        cause = "the file gives adjusted ones"
    elif steps is not None and not is_imported.all():
        for kind, events in {"split": steps.included_splits, "dividend": steps.included_dividends}.items():
            if events.height:
                cause = f"they include the {kind} of {cell_of(steps.closes.row(events['place'][0]))}"
        if steps.vendor.is_factor_included:
            cause = "they include their adjustment factor"
    if cause is not None:
        raise origin.error(f"the closes are said to be {origin.reading.closes}, but {cause}: leave out --closes")
