"""A user's features, such as fundamentals, joined to a market as they were known on each date."""

from dataclasses import replace

import numpy as np
import polars as pl

from gate_runner.arrays import Floats
from gate_runner.errors import quoted
from gate_runner.markets.panel import Market
from gate_runner.markets.user.dates import read_dates
from gate_runner.markets.user.fields import read_fields
from gate_runner.markets.user.layout import SYMBOL_NAMES
from gate_runner.markets.user.sheet import ROW, Sheet, listing

MOST_DAYS_OLD = 400
_CELLS_A_JOIN = 1_000_000
# With a space, these are no field's name.
_ASSET = "asset number"
_AVAILABLE = "available date"


def with_features(market: Market, sheet: Sheet) -> Market:
    """Add a table of `symbol`, `available_date` and any other columns, in any order."""
    symbol = sheet.find("symbol", *SYMBOL_NAMES)
    available = sheet.find("available_date")
    if symbol is None or available is None:
        raise sheet.error("features need a symbol column, and an available_date column that says when each was public")
    others = [position for position in range(len(sheet.headers)) if position not in (symbol, available)]
    fields = read_fields(sheet, others, taken=market.columns)
    if not fields:
        raise sheet.error("there is no column of features beside symbol and available_date")
    keys = {_ASSET: _asset_numbers(market, sheet, symbol), _AVAILABLE: read_dates(sheet, available)}
    # join_asof is silently wrong on unsorted rows.
    table = pl.DataFrame(keys | fields).with_row_index(ROW).drop_nulls(_ASSET).sort(_ASSET, _AVAILABLE, ROW)
    features = {}
    for name in fields:
        known = table.select(ROW, _ASSET, _AVAILABLE, value=pl.col(name).to_physical().cast(pl.Float64)).drop_nulls()
        for row in known.filter(pl.col("value") != pl.col("value").first().over(_ASSET, _AVAILABLE))[ROW].head(1):
            raise sheet.error(f"{name} differs from an earlier row's for that symbol and available_date: keep one", row)
        features[name] = _as_known(market, known.drop(ROW))
        if np.isnan(features[name]).all():
            sheet.note(f"the feature {name} is known on none of the panel's dates: check its available_date")
    groups = {name for name, values in fields.items() if values.dtype == pl.Enum}
    return replace(market, features=features, groups=market.groups | groups)


def _asset_numbers(market: Market, sheet: Sheet, position: int) -> pl.Series:
    """Each row's place among the market's symbols, or null where the panel lacks the symbol."""
    symbols = sheet.symbols(position)
    named = set(symbols.unique())
    if named.isdisjoint(market.symbols):
        raise sheet.error(
            f"no symbol is in the panel: this has {quoted(symbols[0])}, and the panel {quoted(market.symbols[0])}"
        )
    if (lacking := sorted(set(market.symbols) - named)) and (unused := sorted(named - set(market.symbols))):
        sheet.note(
            f"there are no features for {listing(lacking)}, but some for symbols that the panel lacks, "
            f"{listing(unused)}: spell each symbol as the panel does"
        )
    return symbols.cast(pl.Enum(market.symbols), strict=False).to_physical().cast(pl.Int64)


def _as_known(market: Market, known: pl.DataFrame) -> Floats:
    """A few assets at a time, so that the joins take little memory beside the result."""
    grid = np.empty(market.close.shape)
    step = max(1, _CELLS_A_JOIN // len(market.dates))
    for first in range(0, len(market.symbols), step):
        assets = np.arange(first, min(first + step, len(market.symbols)), dtype=np.int64)
        cells = pl.DataFrame({_ASSET: assets.repeat(len(market.dates)), "date": np.tile(market.dates, len(assets))})
        joined = cells.join_asof(
            known.filter(pl.col(_ASSET).is_between(assets[0], assets[-1])),
            left_on="date",
            right_on=_AVAILABLE,
            by=_ASSET,
            tolerance=f"{MOST_DAYS_OLD}d",
            check_sortedness=False,
        )
        grid[:, assets] = joined["value"].to_numpy().reshape(len(assets), -1).T
    return grid
