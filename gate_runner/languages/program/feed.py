"""A *feed* lays a market out as the long table that a program is sent, a few dates at a time.

Nothing in a row depends on a later one. Text is sent as numbers, which are given out as each text first appears, since
a text column's buffers could hold the symbols that list later.
"""

import hashlib
import hmac
import io
from functools import cached_property

import numpy as np
import polars as pl

from gate_runner._runtime.kernels import Floats, Integers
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

        self._labels: dict[str, tuple[list[str], Integers]] = {}
        table = {"date": pl.Series(self.dates[rows]), "symbol": self._numbered("symbol", self._assets, symbols)}
        computed = signal_grids(fields, list(columns.values()), 0, fields.rows) if columns else []
        for name, grid in (
            {name: fields.grid(name) for name in fields.names} | dict(zip(columns, computed, strict=True))
        ).items():
            values = grid.take(self._cells)
            if name in market.groups:
                labels = [self._shown(name, label) for label in market.group_labels[name]]
                table[name] = self._numbered(name, np.nan_to_num(values, nan=-1).astype(np.int64), labels)
            else:
                table[name] = pl.Series(values, nan_to_null=True)
        self._table = pl.DataFrame(table)
        self._asset_of = {symbol: asset for asset, symbol in enumerate(symbols)}

    def rows(self, start: int, stop: int) -> tuple[bytes, dict[str, list[str]]]:
        """Return the rows from `start` up to `stop` as Arrow, and by column the texts that first appear in them."""
        first, last = self._starts[[start, stop]].tolist()
        labels = {
            name: texts[appearances.searchsorted(first) : appearances.searchsorted(last)]
            for name, (texts, appearances) in self._labels.items()
        }
        # A slice would be written with the rest of its last byte of flags for nulls, which belongs to later rows.
        return arrow_bytes(self._table[np.arange(first, last)]), labels

    def message(self, start: int, stop: int) -> tuple[list[bytes], dict[str, object]]:
        """Return the frames and the details of a request that brings the rows from `start` up to `stop`."""
        rows, labels = self.rows(start, stop)
        return [rows], {"labels": labels}

    def targets(self, horizon: int, start: int, stop: int) -> bytes:
        """Return, as Arrow, what each asset earns in `horizon` sessions from the fill after each of these rows."""
        own = slice(*self._starts[[start, stop]].tolist())
        fills, assets = self._rows[own] + 1, self._assets[own]
        with np.errstate(invalid="ignore", divide="ignore"):
            earned = self._values[fills + horizon, assets] / self._values[fills, assets] - 1
        earned[~self.fields.quoted[fills, assets]] = np.nan
        return arrow_bytes(pl.Series("target", earned, nan_to_null=True).to_frame())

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

    def _numbered(self, name: str, codes: Integers, labels: list[str]) -> pl.Series:
        """Return `codes` of `labels`, with -1 for none, as numbers in the order of first appearance."""
        firsts = (
            pl.DataFrame({"code": codes})
            .with_row_index()
            .filter(pl.col("code").is_first_distinct(), pl.col("code") >= 0)
        )
        used = firsts["code"].to_numpy()
        self._labels[name] = [labels[code] for code in used], firsts["index"].to_numpy().astype(np.int64)
        numbers = np.full(len(labels) + 1, np.nan)
        numbers[used] = np.arange(len(used))
        return pl.Series(numbers[codes], nan_to_null=True).cast(pl.UInt32)

    def _shown(self, column: str, text: str) -> str:
        return text if self._secret is None else "A" + self._digest(column, text)[:_ALIAS_LENGTH].upper()

    def _digest(self, column: str, text: str) -> str:
        return hmac.new(str(self._secret).encode(), f"{column}\0{text}".encode(), hashlib.sha256).hexdigest()


def arrow_bytes(frame: pl.DataFrame) -> bytes:
    """Return a `frame` as an Arrow stream. In the oldest format, a text column holds no text but its own rows'."""
    frame.write_ipc_stream(file := io.BytesIO(), compat_level=pl.CompatLevel.oldest())
    return file.getvalue()
