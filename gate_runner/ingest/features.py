"""This module turns columns into *fields* for signals, and joins features to a market as they were known
on each date.
"""

import keyword
import re
from collections.abc import Collection, Sequence
from dataclasses import replace

import numpy as np
import polars as pl

from gate_runner._runtime.kernels import Floats
from gate_runner.errors import GateRunnerError, quoted
from gate_runner.ingest.dates import read_periods, until_end
from gate_runner.ingest.layouts import SYMBOL_NAMES
from gate_runner.ingest.missing_codes import CODES, codes_in_feature, is_among
from gate_runner.ingest.numbers import is_missing, is_number, read_numbers
from gate_runner.ingest.sheet import ROW, Sheet, header_key, listing, refuse_respelled
from gate_runner.ingest.vendors import tells_of_later_splits
from gate_runner.markets.panel import Market, labels_of

# These mean the same on every panel, so no further column may take their names.
_RESERVED = ("date", "symbol", "close", "open", "high", "low", "volume", "returns", "carry")
_TRUTHS = {"true": 1.0, "false": 0.0}


def read_fields(
    sheet: Sheet,
    positions: Sequence[int],
    decimal: str | None = None,
    *,
    taken: Collection[str] = (),
    reserved: Collection[str] = (),
) -> dict[str, pl.Series]:
    """Return these columns by field name, as floats or, for text, as an enum. No name is `taken`, or has a `reserved`
    key.
    """
    headed = [position for position in positions if sheet.headers[position]]
    read = {position: read_field(sheet, position, decimal) for position in headed}
    columns = {position: values for position, values in read.items() if values is not None}
    names = _field_names(sheet, list(columns), set(taken), {*_RESERVED, *reserved})
    return {names[position]: values for position, values in columns.items()}


def read_field(sheet: Sheet, position: int, decimal: str | None, *, may_be_text: bool = True) -> pl.Series | None:
    """Return a column's values, or None if it is empty or cannot be read. It is then left out, since a strategy may
    well not need it.
    """
    try:
        values = _values(sheet, position, decimal) if may_be_text else read_numbers(sheet, [position], decimal)[0]
    except GateRunnerError as error:
        fault = str(error).removeprefix(sheet.name).lstrip(",: ")
        sheet.note(f"the column {quoted(sheet.headers[position])} is left out until this is corrected: {fault}")
        return None
    return values if values.count() else None


def _values(sheet: Sheet, position: int, decimal: str | None) -> pl.Series:
    column = sheet.columns[position]
    if column.dtype == pl.Boolean:
        return column.cast(pl.Float64)
    if column.dtype in (pl.String, pl.Enum, pl.Date, pl.Datetime):
        texts = column.cast(pl.String)
        distinct = texts.drop_nulls().unique()
        given = distinct.filter(~is_missing(distinct))
        if given.str.to_lowercase().is_in(list(_TRUTHS)).all():
            return texts.str.to_lowercase().replace_strict(_TRUTHS, default=None, return_dtype=pl.Float64)
        # Numbers with a few stray texts among them are numbers with a fault, and no group.
        if 2 * is_number(given).sum() < len(given):
            return texts.cast(pl.Enum(distinct.sort()))
    return _without_codes(sheet, position, read_numbers(sheet, [position], decimal)[0])


def _without_codes(sheet: Sheet, position: int, values: pl.Series) -> pl.Series:
    if not (values < max(CODES) + 1).any():
        return values
    numbers, header = values.to_numpy(), quoted(sheet.headers[position])
    missing, real = codes_in_feature(numbers)
    for code in real:
        sheet.note(f"{code:g} under {header} is read as a number, as others are near it: if it is missing, blank it")
    for code in missing:
        sheet.note(f"{code:g} under {header} is read as missing")
    return values.set(pl.Series(is_among(numbers, tuple(missing))), None) if missing else values


def _field_names(sheet: Sheet, positions: list[int], taken: set[str], reserved: set[str]) -> dict[int, str]:
    names = {}
    # A header that is a field's name already keeps it, wherever it stands.
    for position in sorted(positions, key=lambda position: _plain(sheet.headers[position]) != sheet.headers[position]):
        plain = _plain(sheet.headers[position])
        name = f"_{plain}" if plain[0].isdigit() else f"{plain}_" if keyword.iskeyword(plain) else plain
        stem = name.rstrip("_")
        count = 1
        while name in taken or header_key(name) in reserved:
            count += 1
            name = f"{stem}_{count}"
        if name != plain:
            sheet.tell(f"the column {quoted(sheet.headers[position])} is the field {name}, as {plain} cannot be used")
        taken.add(name)
        names[position] = name
    return names


def _plain(header: str) -> str:
    return re.sub("[^a-z0-9]+", "_", header.lower())


MAX_DAYS_OLD = 400
_CELLS_A_JOIN = 1_000_000
# With a space, these are no field's name.
_ASSET = "asset number"
_AVAILABLE = "available date"
_OBSERVED = "observation date"
# After the first, these are the names that vendors of company accounts give it.
_OBSERVED_NAMES = ("observationdate", "periodend", "periodenddate", "reportperiod", "fiscaldateending", "datadate")


def with_features(market: Market, sheet: Sheet) -> Market:
    """Add a table of `symbol`, `available_date` and any other columns, in any order.

    An `observation_date` says which period a row describes, so that restating an older one leaves the latest standing.
    """
    symbol = sheet.find("symbol", *SYMBOL_NAMES)
    available = sheet.find("available_date")
    if symbol is None or available is None:
        raise sheet.error("features need a symbol column, and an available_date column that says when each was public")
    sheet, dates = until_end(sheet, available)
    if dates.is_empty():
        return market
    others = [position for position in range(len(sheet.headers)) if position not in (symbol, available)]
    for position in [position for position in others if tells_of_later_splits(sheet.headers[position])]:
        sheet.tell(f"{quoted(sheet.headers[position])} tells of later splits, so it is no feature")
        others.remove(position)
    fields = read_fields(sheet, others, taken=market.columns)
    if not fields:
        raise sheet.error("there is no column of features beside symbol and available_date")
    keys = {_ASSET: _asset_numbers(market, sheet, symbol), _AVAILABLE: dates, _OBSERVED: _periods(sheet)}
    # join_asof is silently wrong on unsorted rows.
    table = pl.DataFrame(keys | fields).with_row_index(ROW).drop_nulls(_ASSET).sort(*keys, ROW)
    features = {}
    for name in fields:
        known = table.select(ROW, *keys, value=pl.col(name).to_physical().cast(pl.Float64)).drop_nulls("value")
        for row in known.filter(pl.col("value") != pl.col("value").first().over(*keys))[ROW].head(1):
            cause = f"{name} differs from an earlier row's for that symbol and available_date"
            raise sheet.error(f"{cause}: keep one, or tell their periods apart with observation_date", row)
        if known[_OBSERVED].count():
            period = pl.col(_OBSERVED)
            known = known.filter(period.is_null() | (period == period.cum_max().over(_ASSET)))
        features[name] = _as_known(market, known.drop(ROW, _OBSERVED))
        if np.isnan(features[name]).all():
            sheet.note(f"the feature {name} is known on none of the panel's dates: check its available_date")
    labels = {**market.group_labels, **labels_of(table)}
    return replace(market, features=features, groups=frozenset(labels), group_labels=labels)


def _periods(sheet: Sheet) -> pl.Series:
    """Return the end of the period that each row describes, or null where the table does not say."""
    periods = pl.repeat(None, len(sheet.numbering), dtype=pl.Date, eager=True)
    if (position := sheet.find("observation_date", *_OBSERVED_NAMES)) is None:
        return periods
    is_given = ~is_missing(sheet.text(position)).fill_null(True)
    if not is_given.any():
        return periods
    return periods.scatter(is_given.arg_true(), read_periods(sheet.filter(is_given), position))


def _asset_numbers(market: Market, sheet: Sheet, position: int) -> pl.Series:
    """Return each row's place among the market's symbols, or null where the panel lacks the symbol."""
    symbols = sheet.symbols(position)
    named = set(symbols.unique())
    if named.isdisjoint(market.symbols):
        raise sheet.error(
            f"no symbol is in the panel: this has {quoted(symbols[0])}, and the panel {quoted(market.symbols[0])}"
        )
    refuse_respelled(sheet.name, named, market.symbols)
    if (lacking := sorted(set(market.symbols) - named)) and (unused := sorted(named - set(market.symbols))):
        sheet.note(
            f"there are no features for {listing(lacking)}, but some for symbols that the panel lacks, "
            f"{listing(unused)}: spell each symbol as the panel does"
        )
    return symbols.cast(pl.Enum(market.symbols), strict=False).to_physical().cast(pl.Int64)


def _as_known(market: Market, known: pl.DataFrame) -> Floats:
    """Return a feature as it was known on each date, by [row, asset]. It joins a few assets at a time, so that the
    joins take little memory beside the result.
    """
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
            tolerance=f"{MAX_DAYS_OLD}d",
            check_sortedness=False,
        )
        grid[:, assets] = joined["value"].to_numpy().reshape(len(assets), -1).T
    return grid
