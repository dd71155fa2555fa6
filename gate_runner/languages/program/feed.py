"""A *feed* lays a market out as the long table that a program is sent, a few dates at a time.

Nothing in a row depends on a later one. Each message is made afresh from its own rows, since a slice of a table would
be written with a part of the later rows' buffers.
"""

import hashlib
import hmac
from functools import cached_property

import numpy as np
import pyarrow as pa

from gate_runner._runtime.kernels import Floats
from gate_runner.languages.factor.parser import Part
from gate_runner.languages.factor.signals import signal_grids
from gate_runner.markets.fields import Fields

# A blind program's dates are earlier by whole weeks, and by between these numbers of them.
_FEWEST_WEEKS, _MOST_WEEKS = 1_500, 6_000
_ALIAS_LENGTH = 10


class Feed:
    """A feed has the `fields` and `columns` of every listed asset. With a `secret`, it hides dates and names."""

    def __init__(self, fields: Fields, columns: dict[str, Part], secret: str | None) -> None:
        market = fields.market
        self.fields = fields
        self._secret = secret
        self.dates = market.dates
        if secret is not None:
            self.dates = market.dates - 7 * (
                _FEWEST_WEEKS + int(self._digest("", ""), 16) % (_MOST_WEEKS - _FEWEST_WEEKS)
            )
        symbols = [self._shown("symbol", symbol) for symbol in market.symbols]
        order = np.argsort(symbols, kind="stable")
        rows, places = np.nonzero(np.isfinite(fields.grid("close"))[:, order])
        self._rows, self._assets = rows, order[places]
        self._starts = rows.searchsorted(np.arange(fields.rows + 1))
        self._cells = rows * fields.assets + self._assets

        computed = signal_grids(fields, list(columns.values()), 0, fields.rows) if columns else []
        self._grids = {name: fields.grid(name).ravel() for name in fields.names}
        self._grids |= {name: grid.ravel() for name, grid in zip(columns, computed, strict=True)}
        self._symbols = pa.array(symbols, pa.string())
        self._labels = {
            name: pa.array([self._shown(name, label) for label in market.group_labels[name]], pa.string())
            for name in market.groups
        }
        self._asset_of = {symbol: asset for asset, symbol in enumerate(symbols)}

    def message(self, start: int, stop: int) -> tuple[list[bytes], dict[str, object]]:
        """Return the frames and the details of a request that brings the rows from `start` up to `stop`."""
        own = slice(*self._starts[[start, stop]].tolist())
        rows, cells = self._rows[own], self._cells[own]
        table = {"date": pa.array(self.dates[rows]), "symbol": self._symbols.take(self._assets[own])}
        for name, grid in self._grids.items():
            values = pa.array(grid.take(cells), from_pandas=True)
            table[name] = self._labels[name].take(values.cast(pa.int64())) if name in self._labels else values
        todays = len(rows) - int(rows.searchsorted(rows[-1])) if len(rows) else 0
        return [_arrow_bytes(table)], {"todays": todays}

    def targets(self, horizon: int, start: int, stop: int) -> bytes:
        """Return, as Arrow, what each asset earns in `horizon` sessions from the fill after each of these rows."""
        own = slice(*self._starts[[start, stop]].tolist())
        fills, assets = self._rows[own] + 1, self._assets[own]
        with np.errstate(invalid="ignore", divide="ignore"):
            earned = self._values[fills + horizon, assets] / self._values[fills, assets] - 1
        earned[~self.fields.quoted[fills, assets]] = np.nan
        return _arrow_bytes({"target": pa.array(earned, from_pandas=True)})

    def asset_of(self, symbol: str, row: int) -> int | None:
        """Return the asset that a program calls `symbol`, or None if it had not been sent that symbol by this `row`."""
        asset = self._asset_of.get(symbol)
        return asset if asset is not None and self._first_rows[asset] <= row else None

    @cached_property
    def _first_rows(self) -> list[int]:
        firsts: list[int] = self.fields.quoted.argmax(axis=0).tolist()
        return firsts

    @cached_property
    def _values(self) -> Floats:
        """Return the value of holding each asset, by [row, asset]."""
        values: Floats = (1 + self.fields.spot + self.fields.carry_return).cumprod(axis=0)
        return values

    def _shown(self, column: str, text: str) -> str:
        return text if self._secret is None else "A" + self._digest(column, text)[:_ALIAS_LENGTH].upper()

    def _digest(self, column: str, text: str) -> str:
        return hmac.new(str(self._secret).encode(), f"{column}\0{text}".encode(), hashlib.sha256).hexdigest()


def _arrow_bytes(columns: dict[str, pa.Array]) -> bytes:
    batch, file = pa.record_batch(columns), pa.BufferOutputStream()
    with pa.ipc.new_stream(file, batch.schema) as stream:
        stream.write_batch(batch)
    return bytes(file.getvalue().to_pybytes())
