"""This module decides which of a panel's splits and dividends its closes do not include yet, and which of them the
closes contradict.

A *step* is what a day's actions multiply a holding by, beside the move of its close.
"""

import numpy as np
import polars as pl

from gate_runner._runtime.kernels import Flags, Floats, Integers
from gate_runner.ingest.actions import ADJUSTED_CLOSE, LARGE_SPLIT, Basis
from gate_runner.ingest.closes import Closes
from gate_runner.ingest.factors import DECISIVE, PRECISION, once_a_date, vendor_steps, with_factor_splits
from gate_runner.ingest.jumps import log_density, usual_moves
from gate_runner.ingest.long_table import Origin, cell_of
from gate_runner.ingest.sheet import ADJUSTED, AS_TRADED

# The kind of finding that `data import --accept` lets through where a wild day only seems to contradict an action.
ACTIONS = "actions"
_NEARBY_ROWS = 5
_TICK_ROWS = 20
# With no list of dividends, a step within more rounding than this may still be one.
_NEGLIGIBLE = 2e-5
_SPLIT_RATIOS = np.log([5 / 4, 4 / 3, 3 / 2, 5 / 2, *range(2, 51), 100])


def has(bases: Integers, flags: Basis) -> Flags:
    """Return whether each of the `bases` has any of the `flags`."""
    found: Flags = bases & int(flags) != 0
    return found


class Steps:
    """This class finds the steps of a panel's closes, by place, and the actions that the closes turn out to include."""

    def __init__(
        self, closes: Closes, splits: pl.DataFrame, dividends: pl.DataFrame, bases: Integers, origin: Origin
    ) -> None:
        self.closes = closes
        self.bases = bases
        self.origin = origin
        self.vendor = vendor_steps(closes, origin)
        self.values = np.ones(len(closes.keys))
        self.has_clear_split = False  # The closes jump by a large split that is listed.
        splits = with_factor_splits(closes, closes.placed(splits), origin)
        splits = splits.group_by("place", maintain_order=True).agg(pl.col("date").first(), pl.col("value").product())
        dividends = (
            closes.placed(dividends).group_by("place", maintain_order=True).agg(pl.col("value").cum_sum().last())
        )
        # Each has `place` and `value`.
        self.included_splits = self._apply_splits(splits.sort("date", "place"))
        self.included_dividends = self._apply_dividends(dividends)
        self._apply_vendors(dividends)
        if not self.has(Basis.IMPORTED).all():
            self._refuse_contradicted(splits["place"].to_numpy())

    def has(self, flags: Basis, places: Integers | None = None) -> Flags:
        """Return whether each symbol, or the symbol at each of the `places`, has any of the `flags`."""
        return has(self.bases if places is None else self.bases[self.closes.assets[places]], flags)

    def shows_split(self) -> bool:
        """Return whether the closes jump by a split, whether that is listed or only the vendor's steps tell of it."""
        places = np.flatnonzero(np.abs(self.vendor.logs) > _SPLIT_RATIOS[0] - 0.01)
        logs, moves = self.vendor.logs[places], self.closes.moves[places]
        is_ratio = np.abs(np.abs(logs)[:, None] - _SPLIT_RATIOS).min(axis=1) < 5e-4 + self.vendor.noise[places]
        return self.has_clear_split or bool((is_ratio & (np.abs(moves + logs) < np.abs(moves))).any())

    def _differs_from_adjusted(self, places: Integers) -> Flags:
        """Return whether the adjusted close of each place's symbol ever differs from its close. Where it never does, it
        says nothing: each row may be from its own day's download.
        """
        closes = self.closes
        if ADJUSTED_CLOSE not in closes.panel.columns:
            is_given: Flags = ~np.isnan(self.vendor.logs[places])
            return is_given
        differs = np.abs(closes.of(ADJUSTED_CLOSE) / closes.values - 1) > PRECISION
        ever_differs: Flags = closes.by_symbol(differs)[closes.assets[places]]
        return ever_differs

    def _apply_splits(self, splits: pl.DataFrame) -> pl.DataFrame:
        """Apply each split by which the close jumps, and return the others. One too small to see is treated as the last
        clear one was.
        """
        closes, origin = self.closes, self.origin
        if splits.is_empty():
            return splits
        places, ratios = splits["place"].to_numpy(), splits["value"].to_numpy()
        usual = usual_moves(closes.moves, closes.assets, places)
        # The power of the ratio that undoes the jump: 0 where there is none, and -1 where the ratio is old for new.
        powers = np.array([0, 1, -1])
        logs = powers * np.log(ratios)[:, None]
        fits = log_density(closes.moves[places, None] + logs, usual[:, None])
        is_stated = self.has(Basis.INCLUDES_SPLITS, places)
        is_included = self.has(Basis.FROM_YAHOO, places) | (origin.reading.closes == ADJUSTED)
        is_told = self._differs_from_adjusted(places) & ~np.isnan(self.vendor.logs[places])
        told = np.abs(self.vendor.logs[places, None] - logs).argmin(axis=1)
        last_clear = None
        for split, place in enumerate(places.tolist()):
            expected = 0 if is_stated[split] else int(not is_included[split]) if last_clear is None else last_clear
            expected = int(told[split]) if is_told[split] else expected
            best = int(fits[split].argmax())
            is_large = abs(np.log(ratios[split])) > np.log(LARGE_SPLIT)
            chosen = best if is_large or fits[split, best] - fits[split, expected] > DECISIVE else expected
            if is_large and not is_stated[split]:
                last_clear = chosen
                self.has_clear_split |= chosen != 0
            if is_large and chosen == 0:
                _refuse_misdated(closes, place, ratios[split], places, origin)
            self.values[place] = ratios[split] ** powers[chosen]
        included = splits.filter(self.values[places] == 1).sort("place")
        if applied := splits.height - included.height:
            origin.tell(f"splits are applied to the prices from their dates on ({applied:,} in all)")
        if included.height:
            origin.tell(f"splits that the closes already include are not applied again ({included.height:,} in all)")
        return included

    def _apply_dividends(self, dividends: pl.DataFrame) -> pl.DataFrame:
        """Apply the dividends that are due, and return the others. A dividend buys more of the asset, at the close of
        its ex-date.
        """
        closes, origin, steps = self.closes, self.origin, self.values
        if dividends.is_empty():
            return dividends
        places = dividends["place"].to_numpy()
        yields = dividends["value"].to_numpy() / closes.values[places]
        event_bases = self.bases[closes.assets[places]]
        has_factor = has(event_bases, Basis.HAS_FACTOR)
        is_due = ~has(event_bases, Basis.INCLUDES_DIVIDENDS)
        if has_factor.any():
            is_raw = self._differs_from_adjusted(places) | closes.are_on_ticks()[closes.assets[places]]
            is_raw |= has(event_bases, Basis.EXCLUDES_DIVIDENDS)
            is_due &= ~has_factor | (is_raw & (not self.vendor.is_factor_included))
        is_open = is_due & ~has_factor & ~has(event_bases, Basis.EXCLUDES_DIVIDENDS)
        is_unchecked = ~(np.abs(self.vendor.logs[places]) > self.vendor.noise[places])
        for bad in np.flatnonzero(is_due & is_unchecked & (yields * steps[places] * np.exp(closes.moves[places]) >= 1)):
            raise origin.error(
                f"the dividend of {cell_of(closes.row(places[bad]))} ({dividends['value'][int(bad)]:g}) is more than "
                "the close before it: give dividends for each share, in the units of the closes"
            )
        for basis in np.unique(event_bases[is_open]).tolist():
            alike = is_open & (event_bases == basis)
            evidence = _evidence_of_drops(closes, places[alike], yields[alike], steps)
            is_due[alike] = _are_due(Basis(basis), _is_on_ticks(closes, places[alike]), evidence, origin)
        # CRSP gives a spin-off both as a factor and as an amount.
        is_counted = has(event_bases, Basis.FROM_CRSP) & np.isclose(steps[places] - 1, yields, 0.01, 0)
        steps[places[is_due & ~is_counted]] *= 1 + yields[is_due & ~is_counted]
        if is_due.any():
            origin.tell(f"dividends are added to the prices from their dates on ({is_due.sum():,} in all)")
        if not is_due.all():
            origin.tell(f"dividends that the closes already include are not added again ({(~is_due).sum():,} in all)")
        _refuse_other_shares(closes, self.included_splits, dividends.filter(is_due & is_unchecked), origin)
        return dividends.filter(~is_due)

    def _apply_vendors(self, dividends: pl.DataFrame) -> None:
        """Use the vendor's step where it says more than the listed actions. Those are exact, and it is rounded."""
        logs, noise, _ = self.vendor
        places = np.flatnonzero(np.abs(logs) > PRECISION)
        is_listed = self.has(Basis.LISTS_DIVIDENDS, places)
        slack = np.where(is_listed | (noise[places] < _NEGLIGIBLE), noise[places], 0.0)
        # Vendors differ in the close at which a dividend is reinvested.
        amounts = np.zeros(len(logs))
        amounts[dividends["place"].to_numpy()] = dividends["value"].to_numpy()
        yields = amounts[places] / self.closes.values[places]
        own = np.log(self.values[places])
        convention = 2 * yields * (np.abs(self.closes.moves[places] + own) + yields)
        is_more = (np.abs(logs[places]) > slack) & (
            np.abs(logs[places] - own) > noise[places] * (own != 0) + convention
        )
        self.values[places[is_more]] = np.exp(logs[places[is_more]])

    def _refuse_contradicted(self, splits: Integers) -> None:
        """Refuse an action that the closes contradict. An action explains a move of the close. One that makes a jump,
        or leaves one, is wrong.
        """
        closes = self.closes
        places = np.union1d(np.flatnonzero(np.abs(np.log(self.values)) > 0.05), splits)
        logs, moves = np.log(self.values[places]), closes.moves[places]
        left = np.abs(moves + logs)
        usual = usual_moves(closes.moves, closes.assets, places) * np.sqrt(closes.spans(places))
        is_split = np.isin(places, splits)
        is_confirmed = np.abs(self.vendor.logs[places] - logs) < 0.05
        makes_jump = (left > np.maximum(0.1, 6 * usual)) & (left > 2 * np.abs(moves))
        leaves_jump = is_split & ~is_confirmed & (left > np.maximum(0.2, 8 * usual))
        for bad in np.flatnonzero(makes_jump | leaves_jump)[:1]:
            kind = "split" if is_split[bad] else "adjustment" if is_confirmed[bad] else "dividend"
            self.origin.refuse(
                f"the closes contradict the {kind} of {cell_of(closes.row(places[bad]))}, with which that day's "
                f"return would be {np.expm1(moves[bad] + logs[bad]):+.0%}: correct its size or its date",
                ACTIONS,
            )


def _refuse_misdated(closes: Closes, place: int, ratio: float, listed: Integers, origin: Origin) -> None:
    for near in range(max(0, place - _NEARBY_ROWS), min(place + _NEARBY_ROWS + 1, len(closes.keys))):
        is_alike = abs(closes.moves[near] + np.log(ratio)) < 0.15 * abs(np.log(ratio))
        if is_alike and closes.assets[near] == closes.assets[place] and near not in listed:
            raise origin.error(
                f"a split is given for {cell_of(closes.row(place))}, but the close jumps on "
                f"{closes.row(near)['date']}: date the split on the first day at the new price"
            )


def _refuse_other_shares(closes: Closes, included: pl.DataFrame, dividends: pl.DataFrame, origin: Origin) -> None:
    """Refuse dividends that are as they were paid, and so too large, beside closes that were divided by
    a later split.
    """
    places = dividends["place"].to_numpy()
    amounts = dividends["value"].to_numpy()
    assets = closes.assets[places]
    for place, ratio in included.filter(pl.col("value") >= 2).select("place", "value").rows():
        first, stop = (assets.searchsorted(closes.assets[place], side) for side in ("left", "right"))
        middle = places.searchsorted(place)
        # A year of each, as interim and final dividends differ.
        count = min(4, middle - first, stop - middle) // 2 * 2
        if count and amounts[middle - count : middle].sum() > ratio**0.7 * amounts[middle : middle + count].sum():
            raise origin.error(
                f"the closes include the split of {cell_of(closes.row(place))}, but the dividends before it do not: "
                "divide each dividend by the splits that came after it, or give the closes as they were traded"
            )


def _evidence_of_drops(closes: Closes, places: Integers, yields: Floats, steps: Floats) -> float:
    """Return the log of the odds that closes fall by their dividends."""
    moves = closes.moves[places] + np.log(steps[places])
    usual = usual_moves(closes.moves, closes.assets, places)
    return once_a_date(closes, places, log_density(moves + np.log1p(yields), usual) - log_density(moves, usual))


def _is_on_ticks(closes: Closes, places: Integers) -> bool:
    """Return whether the closes before these dividends are whole ticks. Traded prices are whole ticks. Those before a
    dividend are not, once they are adjusted for it, unless rounded.
    """
    lasts = places[np.diff(closes.assets[places].astype(np.int64), append=-1) != 0]
    firsts = closes.assets.searchsorted(closes.assets[lasts])
    values = closes.values[np.maximum(lasts[:, None] - 1 - np.arange(_TICK_ROWS), firsts[:, None])]
    # Half cents, and the 64ths in which American stocks once traded. Yahoo's prices have single precision.
    is_whole = [np.abs(values - (values * ticks).round() / ticks) < 1e-6 + 2e-7 * values for ticks in (200, 64)]
    return bool(np.logical_or(*is_whole).all(axis=1).mean() > 0.5)


def _are_due(basis: Basis, is_on_ticks: bool, evidence: float, origin: Origin) -> bool:
    """Return whether the dividends have still to be added to the closes. Evidence against the headers refuses and does
    not overrule, or later dividends could change earlier rows.
    """
    expected: bool | None
    if origin.reading.closes == AS_TRADED:
        expected = True
    elif Basis.FROM_YAHOO in basis:
        expected = None if is_on_ticks else False
    else:
        expected = None if Basis.FROM_VENDOR in basis and not is_on_ticks else True
    shown = evidence > 0 if abs(evidence) > DECISIVE else None
    if len(answers := {expected, shown} - {None}) == 1:
        return bool(answers.pop())
    cause = {
        None: "it is unclear whether the closes already include the dividends",
        True: "the closes fall by the dividends, though those of yfinance usually include them",
        False: "the closes do not fall by the dividends, so they seem to include them already",
    }[shown]
    raise origin.error(
        f"{cause}: if they are included, pass --columns adjusted=HEADER for the closes, or remove the dividends; "
        "if not, head the dividends cash_dividend, or pass --columns dividend=HEADER"
    )
