"""A program on `desk` is sent the rows of the vendors' files, in their own layouts, as they fall due."""

import numpy as np
import polars as pl

from gate_runner.datasets.desk.draws import FILE_ROWS
from gate_runner.datasets.desk.vendors import ARRIVAL, VendorData
from gate_runner.markets.fields import Fields


class FilesFeed:
    """This feed sends a row of the history on the session of its stamp, and a later one when it is really published.

    With `is_history`, it has only what the files have, and its market is the one that they tell of.
    """

    def __init__(self, data: VendorData, *, is_history: bool) -> None:
        market = data.shown_market if is_history else data.market
        self.fields, self.dates = Fields(market), market.dates
        self._first_rows = data.market.companies.first_rows
        self._assets = {symbol: asset for asset, symbol in enumerate(market.symbols)}
        self._frames = {}
        for name, frame in data.frames.items():
            frame = frame.filter(pl.col("known") < FILE_ROWS) if is_history else frame
            due = frame.select(ARRIVAL).to_series().to_numpy()
            self._frames[name] = frame.drop("known", "stamped"), due

    def message(self, start: int, stop: int) -> tuple[list[bytes], dict[str, object]]:
        """Return each file's rows from the session `start` up to `stop`, and the files' names."""
        parts = {}
        for name, (frame, due) in self._frames.items():
            first, last = due.searchsorted([start, stop])
            if last > first or not start:
                # A slice would be written with a part of the later rows' buffers, and so would texts in a newer format.
                rows = frame[np.arange(first, last)]
                parts[name] = rows.write_ipc_stream(None, compat_level=pl.CompatLevel.oldest()).getvalue()
        return list(parts.values()), {"tables": list(parts)}

    def targets(self, horizon: int, start: int, stop: int) -> None:
        """Return nothing, since a program works out its own targets from the files."""

    def asset_of(self, symbol: str, row: int) -> int | None:
        """Return the asset with the identifier `symbol`, or None if none had listed by this `row`."""
        asset = self._assets.get(symbol)
        return asset if asset is not None and self._first_rows[asset] <= row else None
