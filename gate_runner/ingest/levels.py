"""The levels of closes: undoing what a vendor did for later actions, and telling whether they are then as traded.

A close that was divided by a later split tells of that split, and so of the rise that led to it.
"""

from typing import NamedTuple

import numpy as np
import polars as pl

from gate_runner._runtime.kernels import Flags, Floats, Integers
from gate_runner.ingest.actions import ADJUSTED_CLOSE, Basis
from gate_runner.ingest.long_table import Origin, cell_of
from gate_runner.ingest.sheet import ADJUSTED, AS_TRADED
from gate_runner.ingest.steps import Steps, has

# Where it is known how the vendor applied the actions that it lists.
UNDOABLE = Basis.FROM_YAHOO | Basis.ADJUSTED_BY_VENDOR


class Undoing(NamedTuple):
    """What the file's closes are multiplied by to be as traded, by place."""

    splits: Floats
    dividends: Floats
    is_whole: bool  # No action that the closes are known to include is left.


def undoing(steps: Steps) -> Undoing:
    """Undo the actions that the closes include, where the file's layout says how its vendor applied them."""
    closes = steps.closes
    is_known = steps.has(UNDOABLE) & ~steps.has(Basis.IMPORTED)
    lists_splits = steps.has(Basis.LISTS_SPLITS) & ~steps.has(Basis.INCLUDES_SPLITS | Basis.IMPORTED)
    splits, dividends = (
        events.filter(is_undone[closes.assets[events["place"].to_numpy()]])
        for events, is_undone in (
            (steps.included_splits, is_known | lists_splits),
            (steps.included_dividends, is_known),
        )
    )
    for_splits = _later_products(steps, splits["place"].to_numpy(), splits["value"].to_numpy())
    for_dividends = _later_products(steps, dividends["place"].to_numpy(), _dividend_steps(steps, dividends, for_splits))
    is_whole = splits.height + dividends.height == steps.included_splits.height + steps.included_dividends.height
    return Undoing(for_splits, for_dividends, is_whole and not steps.vendor.is_factor_included)


def _later_products(steps: Steps, places: Integers, values: Floats) -> Floats:
    """By place: the product of the symbol's `values` at later `places`."""
    closes = steps.closes
    factors = np.ones(len(closes.keys))
    factors[places] = values
    products = closes.products(factors)
    later: Floats = products[closes.bounds[closes.assets + 1] - 1] / products if len(places) else factors
    return later


def _dividend_steps(steps: Steps, dividends: pl.DataFrame, for_splits: Floats) -> Floats:
    """What the vendor divided the closes before each dividend by. Each depends on the later ones."""
    closes = steps.closes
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


def is_as_traded(bases: Integers, origin: Origin, undone: tuple[Steps, Undoing] | None, has_split_table: bool) -> bool:
    """Whether every level was known on its date, as the user states or the file shows. `bases` are by symbol."""
    is_imported = has(bases, Basis.IMPORTED)
    if origin.reading.closes is not None:
        _refuse_contradicted(bases, origin, undone and undone[0])
        return origin.reading.closes == AS_TRADED
    is_shown = has(bases, Basis.AS_TRADED | Basis.LISTS_SPLITS) & ~has(bases, Basis.INCLUDES_SPLITS | Basis.FROM_YAHOO)
    if undone is not None:
        is_shown = _shown_by_actions(*undone, is_shown, has_split_table)
    return bool(np.where(is_imported, has(bases, Basis.AS_TRADED), is_shown).all())


def _shown_by_actions(steps: Steps, undone: Undoing, is_shown: Flags, has_split_table: bool) -> Flags:
    closes = steps.closes
    if not undone.is_whole:
        return np.zeros_like(is_shown)
    is_plain = ~steps.has(Basis.INCLUDES_SPLITS | Basis.INCLUDES_DIVIDENDS)
    if steps.has(UNDOABLE).any() or steps.included_splits.height:
        # A download that ends in the past was also divided by the splits since, which it does not list.
        is_listed = steps.has(Basis.LISTS_SPLITS) | has_split_table
        can_be_undone = is_plain | steps.has(UNDOABLE)
        return is_listed & can_be_undone & closes.are_on_ticks(closes.values * undone.splits * undone.dividends)
    # A close beside an adjusted close may be Yahoo's, until a split shows that it is not.
    is_told = (steps.has(Basis.HAS_FACTOR) | has_split_table) & steps.shows_split()
    has_own_factor = steps.has(Basis.HAS_FACTOR) & (ADJUSTED_CLOSE not in closes.panel.columns)
    shown: Flags = is_plain & (is_shown | is_told | has_own_factor)
    return shown


def _refuse_contradicted(bases: Integers, origin: Origin, steps: Steps | None) -> None:
    is_imported = has(bases, Basis.IMPORTED)
    cause = None
    if origin.reading.closes == ADJUSTED:
        if steps is not None and steps.shows_split():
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
