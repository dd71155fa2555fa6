"""This module applies splits, dividends and delistings to a long table of prices.

Prices are adjusted forwards: an action scales the rows from its own date on, so it changes no earlier row.
"""

import numpy as np
import polars as pl

from gate_runner.errors import quoted
from gate_runner.ingest.actions import (
    BASIS,
    DELISTING,
    DIVIDEND,
    FACTORS,
    SPLIT,
    Basis,
    bases_of,
    events_of,
    is_none,
    read_actions,
)
from gate_runner.ingest.breaks import without_halts
from gate_runner.ingest.closes import Closes
from gate_runner.ingest.jumps import Settled
from gate_runner.ingest.levels import is_as_traded
from gate_runner.ingest.long_table import Origin, cell_of, symbols_of
from gate_runner.ingest.sheet import AS_TRADED, ROW
from gate_runner.ingest.steps import Steps, has

UNADJUSTED = "unadjusted_close"
_DAYS_A_MONTH = 25


def with_actions(panel: pl.DataFrame, origin: Origin, source: object) -> tuple[pl.DataFrame, Settled, frozenset[str]]:
    """Apply the actions in a long table's columns, and those of `source`, which is an `actions_path` or None.

    The table must have no symbol twice on a date. Of the actions' columns, the result keeps only `DELISTING`.
    A halt that the vendor filled in is left with no price.

    The set that is returned has "splits" and "dividends", where the closes are now known to include them, and
    `AS_TRADED`, where they are known to be so.
    """
    symbols = symbols_of(panel).to_list()
    has_table = source is not None and not is_none(source)
    table = read_actions(source, symbols, origin.reading) if has_table else panel.select("symbol", "date").clear()
    bases = bases_of(panel, table)
    splits, dividends, delistings = (events_of(panel, table, name) for name in (SPLIT, DIVIDEND, DELISTING))
    if has(bases, Basis.MONTHLY_VOLUMES_IN_HUNDREDS).all() and "volume" in panel.columns and _is_monthly(panel):
        panel = panel.with_columns(pl.col("volume") * 100)
    is_imported = bool(has(bases, Basis.IMPORTED).all())
    if not is_imported:
        panel = without_halts(panel, origin)

    steps = None
    has_actions = splits.height or dividends.height or not set(FACTORS).isdisjoint(panel.columns)
    if has_actions and len((closes := Closes(panel)).keys):
        steps = Steps(closes, splits.filter(pl.col("value") != 1), dividends, bases, origin)
        panel = _scaled(steps)
    panel = panel.drop(SPLIT, DIVIDEND, DELISTING, BASIS, *FACTORS, strict=False)
    if delistings.height:
        panel = _with_delistings(panel, delistings, origin)

    is_known = is_as_traded(bases, origin, steps, SPLIT in table.columns)
    vouched = has(bases, Basis.INCLUDES_SPLITS | Basis.LISTS_SPLITS | Basis.HAS_FACTOR)
    has_vendor_steps = steps is not None and not np.isnan(steps.vendor.logs).all()
    said = {
        "splits": vouched.all() or is_none(source) or splits.height,
        "dividends": dividends.height or has(bases, Basis.INCLUDES_DIVIDENDS).all() or has_vendor_steps,
        AS_TRADED: is_known,
    }
    settled = Settled(
        is_none(source),
        frozenset(np.array(symbols)[vouched].tolist()),
        frozenset(splits.filter(value=1).select(pl.col("symbol").cast(pl.String), "date").rows()),
        is_known,
        bool(has(bases, Basis.FROM_CRSP).all()),
        is_imported,
    )
    return panel, settled, frozenset(word for word, holds in said.items() if holds)


def _is_monthly(panel: pl.DataFrame) -> bool:
    days = np.sort(panel["date"].unique().to_physical().to_numpy())
    return len(days) > 1 and bool(np.median(np.diff(days)) >= _DAYS_A_MONTH)


def _scaled(steps: Steps) -> pl.DataFrame:
    """Return the table with its prices scaled by the `steps`. Volumes are scaled the other way, so that close × volume
    stays the money traded.
    """
    closes = steps.closes
    panel = closes.panel
    if (steps.values == 1).all():
        return panel
    factor = closes.by_row(closes.products(steps.values))
    scaled: dict[str, pl.Series] = {
        name: panel[name] * factor for name in ("open", "high", "low", "close") if name in panel.columns
    }
    if "volume" in panel.columns:
        scaled["volume"] = panel["volume"] / factor
    return panel.with_columns(**scaled, **({} if UNADJUSTED in panel.columns else {UNADJUSTED: panel["close"]}))


def _with_delistings(panel: pl.DataFrame, delistings: pl.DataFrame, origin: Origin) -> pl.DataFrame:
    """Add a `DELISTING` for each symbol that has one: on its last close's row, or on the later date that
    it is given.
    """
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
