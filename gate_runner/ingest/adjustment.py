"""Applying splits, dividends and delistings to a long table of prices.

Prices are adjusted forwards: an action scales the rows from its own date on, so it changes no earlier row.
"""

from functools import cached_property
from typing import NamedTuple

import numpy as np
import polars as pl

from gate_runner._runtime.kernels import Flags, Floats, Integers
from gate_runner.errors import quoted
from gate_runner.ingest.actions import BASIS, DELISTING, DIVIDEND, SPLIT, Basis, is_none, read_actions
from gate_runner.ingest.jumps import Settled, log_density, usual_moves
from gate_runner.ingest.long_table import Origin, cell_keys, cell_of, symbols_of
from gate_runner.ingest.sheet import ROW

UNADJUSTED = "unadjusted_close"
# The log of the odds, about 400 to 1, at which the closes settle what their headers leave open.
_DECISIVE = 6.0
_NEARBY_ROWS = 5
_TICK_ROWS = 20


class Adjusted(NamedTuple):
    panel: pl.DataFrame
    settled: Settled
    includes: frozenset[str]  # "splits" and "dividends", where the closes are now known to.


class _Closes:
    """A long table's positive closes in the order of symbol and date. A *place* is an index into them."""

    def __init__(self, panel: pl.DataFrame) -> None:
        self.panel = panel
        priced = panel.select(pl.col("close").is_between(0, np.inf, "none")).to_series().arg_true().to_numpy()
        keys = cell_keys(panel)[priced]
        order = np.argsort(keys, kind="stable")
        self.rows = priced[order]
        self.keys = keys[order]
        self.values = panel["close"].to_numpy()[self.rows]
        self.assets = panel["symbol"].to_physical().to_numpy()[self.rows]

    @cached_property
    def moves(self) -> Floats:
        """Log returns; NaN at a symbol's first close."""
        moves: Floats = np.diff(np.log(self.values), prepend=np.nan)
        moves[1:][self.assets[1:] != self.assets[:-1]] = np.nan
        return moves

    def row(self, place: int) -> dict[str, object]:
        return self.panel.row(int(self.rows[place]), named=True)

    def placed(self, events: pl.DataFrame) -> pl.DataFrame:
        """Each event with the `place` of its symbol's first close on or after it. One with no close before it goes."""
        places = self.keys.searchsorted(cell_keys(events))
        assets = events["symbol"].to_physical().to_numpy()
        bounded = places.clip(0, len(self.keys) - 1)
        is_inside = (places == bounded) & (self.assets[bounded] == assets) & ~np.isnan(self.moves[bounded])
        return events.with_columns(place=places).filter(is_inside).sort("place", "date", maintain_order=True)


def with_actions(panel: pl.DataFrame, origin: Origin, source: object) -> Adjusted:
    """Apply the actions in a long table's columns, and those of `source`, which is an `actions_path` or None.

    The table must have no symbol twice on a date. Of the actions' columns, the result keeps only `DELISTING`.
    """
    symbols = symbols_of(panel).to_list()
    has_table = source is not None and not is_none(source)
    table = read_actions(source, symbols, origin.reading) if has_table else panel.select("symbol", "date").clear()
    bases = np.zeros(len(symbols), np.uint8)
    for frame in (panel, table):
        if BASIS in frame.columns:
            pairs = frame.select(pl.col("symbol").to_physical(), pl.col(BASIS).fill_null(0)).unique().to_numpy()
            np.bitwise_or.at(bases, pairs[:, 0], pairs[:, 1].astype(np.uint8))
    splits, dividends, delistings = (_events(panel, table, name) for name in (SPLIT, DIVIDEND, DELISTING))
    panel = panel.drop(SPLIT, DIVIDEND, DELISTING, BASIS, strict=False)

    vouched = _has(bases, Basis.INCLUDES_SPLITS | Basis.LISTS_SPLITS)
    includes = {"splits"} if vouched.all() or is_none(source) or splits.height else set()
    if dividends.height or _has(bases, Basis.INCLUDES_DIVIDENDS).all():
        includes.add("dividends")
    real_moves = splits.filter(value=1).select(pl.col("symbol").cast(pl.String), "date").rows()
    settled = Settled(is_none(source), frozenset(np.array(symbols)[vouched].tolist()), frozenset(real_moves))
    if (splits.height or dividends.height) and len((closes := _Closes(panel)).keys):
        steps = np.ones(len(closes.keys))
        splits = closes.placed(splits.filter(pl.col("value") != 1))
        _apply_splits(closes, splits, bases, origin, steps)
        included = splits.filter(steps[splits["place"].to_numpy()] == 1)
        added = _apply_dividends(closes, closes.placed(dividends), bases, origin, steps)
        _refuse_other_shares(closes, included, added, origin)
        panel = _scaled(closes, steps)
    if delistings.height:
        panel = _with_delistings(panel, delistings, origin)
    return Adjusted(panel, settled, frozenset(includes))


def _has(bases: Integers, flags: Basis) -> Flags:
    found: Flags = bases & int(flags) != 0
    return found


def _events(panel: pl.DataFrame, table: pl.DataFrame, name: str) -> pl.DataFrame:
    """`symbol`, `date` and `value`. The table's take the place of the panel's own, so that none counts twice."""
    own, listed = (
        frame.select("symbol", "date", value=name).drop_nulls("value")
        if name in frame.columns
        else frame.clear().select("symbol", "date", value=pl.lit(None, pl.Float64))
        for frame in (panel, table)
    )
    key = ["symbol", "date"] if name == SPLIT else ["symbol"]
    return pl.concat([own.join(listed, on=key, how="anti", maintain_order="left"), listed.unique(maintain_order=True)])


def _apply_splits(closes: _Closes, splits: pl.DataFrame, bases: Integers, origin: Origin, steps: Floats) -> None:
    """A split is applied where the close jumps by it. One too small to see is treated as the last clear one was."""
    if splits.is_empty():
        return
    splits = splits.group_by("place", maintain_order=True).agg(pl.col("date").first(), pl.col("value").product())
    places = splits.sort("date", "place")["place"].to_numpy()
    ratios = splits.sort("date", "place")["value"].to_numpy()
    usual = usual_moves(closes.moves, closes.assets, places)
    # The power of the ratio that undoes the jump: 0 where there is none, and -1 where the ratio is old for new.
    powers = np.array([0, 1, -1])
    fits = log_density(closes.moves[places, None] + powers * np.log(ratios)[:, None], usual[:, None])
    is_stated = _has(bases, Basis.INCLUDES_SPLITS)[closes.assets[places]]
    is_yahoo = _has(bases, Basis.FROM_YAHOO)[closes.assets[places]]
    last_clear = None
    for split, place in enumerate(places.tolist()):
        expected = 0 if is_stated[split] else int(not is_yahoo[split]) if last_clear is None else last_clear
        best = int(fits[split].argmax())
        is_large = abs(np.log(ratios[split])) > np.log(1.4)
        chosen = best if is_large or fits[split, best] - fits[split, expected] > _DECISIVE else expected
        if is_large and not is_stated[split]:
            last_clear = chosen
        if is_large and chosen == 0:
            _refuse_misdated(closes, place, ratios[split], places, origin)
        steps[place] = ratios[split] ** powers[chosen]
    if applied := np.count_nonzero(steps != 1):
        origin.tell(f"splits are applied to the prices from their dates on ({applied:,} in all)")
    if applied < len(places):
        origin.tell(f"splits that the closes already include are not applied again ({len(places) - applied:,} in all)")


def _refuse_misdated(closes: _Closes, place: int, ratio: float, listed: Integers, origin: Origin) -> None:
    for near in range(max(0, place - _NEARBY_ROWS), min(place + _NEARBY_ROWS + 1, len(closes.keys))):
        is_alike = abs(closes.moves[near] + np.log(ratio)) < 0.15 * abs(np.log(ratio))
        if is_alike and closes.assets[near] == closes.assets[place] and near not in listed:
            raise origin.error(
                f"a split is given for {cell_of(closes.row(place))}, but the close jumps on "
                f"{closes.row(near)['date']}: date the split on the first day at the new price"
            )


def _apply_dividends(
    closes: _Closes, dividends: pl.DataFrame, bases: Integers, origin: Origin, steps: Floats
) -> pl.DataFrame:
    """A dividend buys more of the asset, at the close of its ex-date. The result has those that were added."""
    dividends = dividends.group_by("place", maintain_order=True).agg(
        pl.col("date").first(), pl.col("value").cum_sum().last()
    )
    places = dividends["place"].to_numpy()
    yields = dividends["value"].to_numpy() / closes.values[places]
    event_bases = bases[closes.assets[places]]
    is_due = ~_has(event_bases, Basis.INCLUDES_DIVIDENDS)
    is_open = is_due & ~_has(event_bases, Basis.EXCLUDES_DIVIDENDS)
    for bad in np.flatnonzero(is_due & (yields * steps[places] * np.exp(closes.moves[places]) >= 1))[:1]:
        raise origin.error(
            f"the dividend of {cell_of(closes.row(places[bad]))} ({dividends['value'][int(bad)]:g}) is more than the "
            "close before it: give dividends for each share, in the units of the closes"
        )
    for basis in np.unique(event_bases[is_open]).tolist():
        alike = is_open & (event_bases == basis)
        evidence = _evidence_of_drops(closes, places[alike], yields[alike], steps)
        is_due[alike] = _are_due(Basis(basis), _is_on_ticks(closes, places[alike]), evidence, origin)
    steps[places[is_due]] *= 1 + yields[is_due]
    if is_due.any():
        origin.tell(f"dividends are added to the prices from their dates on ({is_due.sum():,} in all)")
    if not is_due.all():
        origin.tell(f"dividends that the closes already include are not added again ({(~is_due).sum():,} in all)")
    return dividends.filter(is_due)


def _refuse_other_shares(closes: _Closes, included: pl.DataFrame, dividends: pl.DataFrame, origin: Origin) -> None:
    """Dividends as they were paid are too large for closes that were divided by a later split."""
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


def _evidence_of_drops(closes: _Closes, places: Integers, yields: Floats, steps: Floats) -> float:
    """The log of the odds that closes fall by their dividends. A date counts once, since assets move together."""
    moves = closes.moves[places] + np.log(steps[places])
    usual = usual_moves(closes.moves, closes.assets, places)
    odds = log_density(moves + np.log1p(yields), usual) - log_density(moves, usual)
    _, dates, counts = np.unique(closes.keys[places] & 0xFFFFFFFF, return_inverse=True, return_counts=True)
    return float((odds / counts[dates]).sum())


def _is_on_ticks(closes: _Closes, places: Integers) -> bool:
    """Traded prices are whole ticks. Those before a dividend are not, once they are adjusted for it, unless rounded."""
    lasts = places[np.diff(closes.assets[places].astype(np.int64), append=-1) != 0]
    firsts = closes.assets.searchsorted(closes.assets[lasts])
    values = closes.values[np.maximum(lasts[:, None] - 1 - np.arange(_TICK_ROWS), firsts[:, None])]
    # Half cents, and the 64ths in which American stocks once traded. Yahoo's prices have single precision.
    is_whole = [np.abs(values - (values * ticks).round() / ticks) < 1e-6 + 2e-7 * values for ticks in (200, 64)]
    return bool(np.logical_or(*is_whole).all(axis=1).mean() > 0.5)


def _are_due(basis: Basis, is_on_ticks: bool, evidence: float, origin: Origin) -> bool:
    """Evidence against the headers refuses and does not overrule, or later dividends could change earlier rows."""
    if Basis.FROM_YAHOO in basis:
        expected = None if is_on_ticks else False
    else:
        expected = None if Basis.FROM_VENDOR in basis and not is_on_ticks else True
    shown = evidence > 0 if abs(evidence) > _DECISIVE else None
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


def _scaled(closes: _Closes, steps: Floats) -> pl.DataFrame:
    """Volumes are scaled the other way, so that close × volume stays the money traded."""
    panel = closes.panel
    changed = np.unique(closes.assets[steps != 1])
    if not len(changed):
        return panel
    factors = np.ones(panel.height)
    for first, stop in zip(*(closes.assets.searchsorted(changed, side) for side in ("left", "right")), strict=True):
        factors[closes.rows[first:stop]] = steps[first:stop].cumprod()
    factor = pl.Series(factors)
    scaled: dict[str, pl.Series] = {
        name: panel[name] * factor for name in ("open", "high", "low", "close") if name in panel.columns
    }
    if "volume" in panel.columns:
        scaled["volume"] = panel["volume"] / factor
    return panel.with_columns(**scaled, **({} if UNADJUSTED in panel.columns else {UNADJUSTED: panel["close"]}))


def _with_delistings(panel: pl.DataFrame, delistings: pl.DataFrame, origin: Origin) -> pl.DataFrame:
    """A `DELISTING` for each symbol that has one: on its last close's row, or on the later date that it is given."""
    priced = panel.select("symbol", "date", "close").drop_nulls("close")
    given = delistings.join(priced.group_by("symbol").agg(last=pl.col("date").max()), on="symbol").sort(
        "symbol", "date"
    )
    # A column may be filled with zeros, or repeat a symbol's one value on all its rows.
    final = given.filter(pl.col("date") >= pl.col("last"))
    final = final.filter((pl.col("value") != 0) | (pl.col("value") == 0).all().over("symbol"))
    final = final.unique("symbol", keep="first", maintain_order=True)
    others = given.filter(pl.col("value") != 0).join(final, on=["symbol", "value"], how="anti", maintain_order="left")
    for bad in others.head(1).to_dicts():
        raise origin.error(
            f"there is a delisting return for {cell_of(bad)}, but {quoted(bad['symbol'])} has closes until "
            f"{bad['last']}, or another such return: give one, on or after the last close, "
            "and give a ticker that was used again a symbol of its own"
        )
    dates = priced["date"].unique().sort()
    rows = dates.search_sorted(final["date"])
    is_inside = rows < len(dates)
    final = final.filter(is_inside).select(
        "symbol", dates.gather(rows.filter(is_inside)), pl.col("value").alias(DELISTING)
    )
    joined = panel.join(final, on=["symbol", "date"], how="full", coalesce=True, maintain_order="left_right")
    return joined.with_columns(pl.col(ROW).fill_null(0))
