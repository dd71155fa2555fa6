"""A table of values that was computed elsewhere, such as a model's forecasts, is read as a signal."""

import numpy as np
import polars as pl

from gate_runner._runtime.kernels import Floats
from gate_runner.ingest.layouts import Quantity
from gate_runner.ingest.long_table import cell_of, read_long, refuse_repeats
from gate_runner.ingest.sheet import ROW, ReadOptions, listing
from gate_runner.markets.panel import Market

_VALUE = Quantity("value", ("value", "signal", "factor", "forecast", "prediction", "score", "alpha"))


def read_values(source: object, name: str, market: Market, reading: ReadOptions) -> Floats:
    """Return a table's values by [row, asset] of the `market`.

    It is a path or a frame of date, symbol and value, long or wide, and messages call it `name`.

    Rows after the market's last date are dropped before anything is said of them.
    """
    frame, origin = read_long(source, name, _VALUE, reading)
    first, last = market.dates[0].item(), market.dates[-1].item()
    if (frame["date"] > last).any():
        origin.tell(f"values after {last} are not used")
    frame = frame.filter(pl.col("date").is_between(first, last), pl.col("value").is_not_nan())
    if frame.is_empty():
        raise origin.error(f"there is no value from {first} to {last}")
    refuse_repeats(frame, origin)
    for cell in frame.filter(pl.col("value").is_infinite()).head(1).to_dicts():
        raise origin.error(f"the value of {cell_of(cell)} is infinite: correct or delete it", cell[ROW])
    frame = frame.cast({"symbol": pl.String})
    unknown = sorted(set(frame["symbol"].unique()) - set(market.symbols))
    if len(unknown) == frame["symbol"].n_unique():
        raise origin.error(f"it has {listing(unknown, 3)}, but the panel has {listing(list(market.symbols), 3)}")
    if unknown:
        origin.tell(f"symbols with no price by {last} are left out: {listing(unknown)}")
    frame = frame.filter(~pl.col("symbol").is_in(unknown))
    # A date that is no session counts from the next. Of several, the latest stands.
    placed = frame.with_columns(row=market.dates.searchsorted(frame["date"].to_numpy()))
    if frame["date"].n_unique() > placed["row"].n_unique():
        placed = placed.sort("date").unique(["row", "symbol"], keep="last")
    values = np.full(market.close.shape, np.nan)
    assets = placed["symbol"].cast(pl.Enum(market.symbols)).to_physical().to_numpy()
    values[placed["row"].to_numpy(), assets] = placed["value"].to_numpy()
    return values
