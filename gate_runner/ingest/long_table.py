"""This module reads any source into one long table of dates, symbols and numbers, whatever the numbers are."""

import os
from bisect import bisect_right
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from itertools import accumulate
from typing import Any

import numpy as np
import polars as pl
import pyarrow as pa

from gate_runner._runtime.kernels import Integers, compiled
from gate_runner.errors import GateRunnerError, quoted
from gate_runner.ingest.layouts import DATE_NAMES, TIME, Layout, Quantity, long_form, stacked
from gate_runner.ingest.sheet import MAX_CELLS, ROW, ReadOptions, Sheet
from gate_runner.ingest.sources import read_sheets
from gate_runner.markets.grids import codes_of, days_of


@dataclass(frozen=True)
class Origin:
    """An origin tells messages where a long table's rows came from.

    The table's `ROW` counts on through all its sheets.
    """

    name: str
    reading: ReadOptions
    sheets: list[Sheet]
    is_wide: bool  # Headers were taken for symbols.
    # Where later rows were left out: this reads the source again with them, and keeps its notes to itself.
    read_whole: Callable[[], tuple[pl.DataFrame, "Origin"]] | None = None

    @property
    def accepted(self) -> set[str]:
        """Return the kinds of finding that the user has accepted, now or when they imported every one of the sheets."""
        return set(self.reading.accepted) | set.intersection(*(set(sheet.accepted) for sheet in self.sheets))

    def error(self, cause: str, row: int | None = None) -> GateRunnerError:
        if row is None:
            return GateRunnerError(f"{self.name}: {cause}")
        sheet, own_row = self._locate(row)
        return sheet.error(cause, own_row)

    def refuse(self, cause: str, kind: str | None) -> None:
        """Refuse a finding, unless the user has accepted its `kind`. Then it is noted."""
        if kind is None:
            raise self.error(cause)
        if kind not in self.accepted:
            raise self.error(
                f"{cause}; if the data is right as it is, run gate-runner data import with --accept {kind}"
            )
        self.note(f"accepted on import: {cause}")

    def place(self, row: int) -> str:
        sheet, own_row = self._locate(row)
        return sheet.place(own_row) + (f" of {sheet.name}" if len(self.sheets) > 1 else "")

    def tell(self, message: str) -> None:
        self.reading.tell(self.name, message)

    def note(self, message: str) -> None:
        self.reading.note(self.name, message)

    def _locate(self, row: int) -> tuple[Sheet, int]:
        starts = list(accumulate((len(sheet.numbering) for sheet in self.sheets), initial=0))
        index = bisect_right(starts, row) - 1
        return self.sheets[index], row - starts[index]


def read_long(source: object, argument: str, quantity: Quantity, reading: ReadOptions) -> tuple[pl.DataFrame, Origin]:
    """Read a path, frame or pandas Series in any layout, as `ROW`, `date`, maybe `TIME`, `symbol` and the quantity.

    Rows are in no order. A number is a float, of any sign, or null where it is missing. `symbol` is an enum of all,
    sorted. A symbol may have a date twice, until `refuse_repeats` is called. `argument` names a frame in messages.
    """
    name = str(source) if isinstance(source, str | os.PathLike) else argument
    frames: list[pl.DataFrame] = []
    sheets: list[Sheet] = []
    layouts: set[Layout] = set()
    rows = 0
    cells = 0
    for raw in read_sheets(_as_frame(source, quantity.name), argument, reading, DATE_NAMES, quantity.symbol_headers):
        sheet = stacked(raw, quantity).with_roles(("date", "symbol", quantity.name, *quantity.further_roles))
        if (form := long_form(sheet, quantity)) is None:
            continue
        frame, layout, sheet = form
        sheet.forget_cells()
        frames.append(frame.with_columns(pl.col(ROW) + rows) if rows else frame)
        sheets.append(sheet)
        layouts.add(layout)
        rows += len(sheet.numbering)
        cells += frame.height
        if cells > MAX_CELLS:
            raise GateRunnerError(f"{name}: the tables are past the limit of {MAX_CELLS:,} values")
    if not frames:
        raise GateRunnerError(f"{name}: there are no rows before {reading.before}")
    # Arrow would keep the memory that it read into, which Polars and NumPy cannot use.
    pa.default_memory_pool().release_unused()
    read_whole = partial(read_long, source, argument, quantity, replace(reading, before=None, notes=[], told=set()))
    origin = Origin(name, reading, sheets, "wide" in layouts, None if reading.before is None else read_whole)
    return frames[0] if len(frames) == 1 else _joined(frames, origin), origin


def refuse_repeats(frame: pl.DataFrame, origin: Origin) -> None:
    """Require at most one row for each symbol and date."""
    if _is_in_order(days_of(frame["date"]), codes_of(frame["symbol"])):
        return
    cells = cell_keys(frame)
    cells.sort()
    if not (cells[1:] == cells[:-1]).any():
        return
    repeats = frame.filter(pl.struct("symbol", "date").is_duplicated())
    first, second = repeats.sort("symbol", "date", ROW).head(2).to_dicts()
    if first.get(TIME) != second.get(TIME):
        cause = (
            f"{cell_of(second)} has several times of day, as in hourly data, but a row must be a day: "
            "run gate-runner data import with --last-bar"
        )
    else:
        cause = f"{cell_of(second)} is also on {origin.place(first[ROW])}: keep one row for each symbol and date"
        if origin.is_wide and (len(origin.sheets) > 1 or repeats.height == frame.height):
            cause += ", or, if that header is no symbol, say which column is which with --columns"
    raise origin.error(cause, second[ROW])


@compiled
def _is_in_order(days: Integers, codes: Integers) -> bool:
    """Return whether each row comes after the one before, by date and symbol or by symbol and date."""
    by_date = True
    by_symbol = True
    for row in range(1, len(days)):
        by_date &= (days[row] > days[row - 1]) | ((days[row] == days[row - 1]) & (codes[row] > codes[row - 1]))
        by_symbol &= (codes[row] > codes[row - 1]) | ((codes[row] == codes[row - 1]) & (days[row] > days[row - 1]))
    return by_date or by_symbol


def cell_keys(frame: pl.DataFrame) -> Integers:
    """Return a number for each row, which sorts by symbol and then by date. Its lower half is the date's."""
    keys: Integers = frame["symbol"].to_physical().to_numpy().astype(np.int64)
    keys <<= 32
    keys += frame["date"].to_physical().to_numpy() + (1 << 30)
    return keys


def cell_of(row: dict[str, Any]) -> str:
    return f"{quoted(row['symbol'])} on {row['date']}"


def symbols_of(frame: pl.DataFrame) -> pl.Series:
    """Return all the symbols that were read, including those that have no row left."""
    return frame["symbol"].dtype.categories  # type: ignore[attr-defined, no-any-return]


def absent(before: pl.Series, after: pl.Series) -> list[str]:
    """Return the values of `before` that `after` lacks, as sorted text."""
    return sorted(map(str, set(before.unique()) - set(after.unique())))


def complete_symbols(frame: pl.DataFrame) -> pl.Series:
    """Return the symbols that have a row for every date."""
    return frame["symbol"].value_counts().filter(pl.col("count") == frame["date"].n_unique())["symbol"]


def _as_frame(source: Any, name: str) -> object:
    """Return a pandas Series as a frame, and anything else as it came. A Series is named for its symbol, unless it has
    no name or its index holds the symbols.
    """
    if not (hasattr(source, "to_frame") and hasattr(source, "index")):
        return source
    if source.index.nlevels == 1:
        return source.to_frame(name if source.name is None else source.name)
    *outer, inner = source.index.names
    # `stack` leaves the symbols' level unnamed.
    return source.rename_axis([*outer, inner or "symbol"]).to_frame(name)


def _joined(frames: list[pl.DataFrame], origin: Origin) -> pl.DataFrame:
    texts: dict[str, set[str]] = {}
    others = set()
    for frame in frames:
        for name, kind in frame.schema.items():
            if isinstance(kind, pl.Enum):
                texts.setdefault(name, set()).update(kind.categories)
            else:
                others.add(name)
    mixed = sorted(others & set(texts))
    for name in mixed:
        origin.note(f"the field {name} is left out, since it holds numbers in some files and text in others")
    parts = [frame.drop(mixed, strict=False).cast({pl.selectors.enum(): pl.String}) for frame in frames]
    enums = {name: pl.Enum(sorted(values)) for name, values in texts.items() if name not in mixed}
    return pl.concat(parts, how="diagonal").cast(enums)  # type: ignore[arg-type]
