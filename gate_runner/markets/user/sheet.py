"""A user's table, as headed columns that are not yet interpreted."""

import re
import unicodedata
import warnings
from dataclasses import dataclass, field

import polars as pl
import pyarrow as pa
import pyarrow.compute

from gate_runner.errors import GateRunnerError, printable, quoted

MOST_CELLS = 50_000_000
MOST_HEADER_LINES = 100
# The column that says where in its sheet a row came from. With a space, it is no field's name.
ROW = "source row"
_LISTED = 10
# A long table has a row for each price. One with more columns than this is wide, with a field for each.
_MOST_LONG_COLUMNS = 100
_UNNAMED = re.compile(r"Unnamed: \d+|__index_level_\d+__|^$")


@dataclass(frozen=True)
class Sheet:
    name: str
    headers: list[str]
    columns: list[pl.Series]
    numbering: pl.Series  # Each row's line in a text file, or its row number otherwise.
    delimiter: str | None = None
    notes: list[str] = field(default_factory=list)

    def error(self, cause: str, row: int | None = None) -> GateRunnerError:
        return GateRunnerError(f"{self.name}{'' if row is None else ', ' + self.place(row)}: {cause}")

    def place(self, row: int) -> str:
        return f"{'line' if self.delimiter else 'row'} {self.numbering[row]}"

    def tell(self, message: str) -> None:
        """Say how the table was read."""
        warnings.warn(f"{self.name}: {message}", stacklevel=2)

    def note(self, message: str) -> None:
        """Voice a doubt about the data, which results keep too."""
        self.notes.append(message)
        self.tell(message)

    def forget_cells(self) -> None:
        """Free the cells' memory once they have been read. What stays is enough to word messages."""
        self.columns.clear()

    def symbols(self, position: int) -> pl.Series:
        symbols = self.text(position)
        if symbols.null_count():
            raise self.error("the symbol is missing", symbols.is_null().arg_true()[0])
        return symbols

    def text(self, position: int) -> pl.Series:
        try:
            return self.columns[position].cast(pl.String)
        except pl.exceptions.PolarsError:
            raise self.error(f"the column {quoted(self.headers[position])} does not hold text") from None

    def find(self, *names: str) -> int | None:
        """The position of the column with the first of these names that any has."""
        keys = [header_key(header) for header in self.headers]
        for name in names:
            if keys.count(name) > 1:
                raise self.error(f"more than one column is named {quoted(self.headers[keys.index(name)])}: keep one")
            if name in keys:
                return keys.index(name)
        return None


def listing(items: list[str], most: int = _LISTED) -> str:
    shown = items if len(items) <= most else [*items[: most - 1], "...", items[-1]]
    return f"{printable(', '.join(shown))} ({len(items):,} in all)"


def header_key(header: str) -> str:
    """A header without its case, spaces, punctuation or a trailing unit in brackets. "(adjusted)" is no unit."""
    return re.sub(r"[(\[](?!.*adj).*[)\]]\s*$|[\W_]", "", unicodedata.normalize("NFKC", header).casefold())


def require_size(name: object, rows: int, columns: int) -> None:
    """A quick refusal, before anything is parsed. It allows for title rows, dates and row labels."""
    if (rows - MOST_HEADER_LINES) * (columns - 2 if columns > _MOST_LONG_COLUMNS else 1) > MOST_CELLS:
        raise GateRunnerError(
            f"{name}: {rows:,} rows of {columns:,} columns are past the limit of {MOST_CELLS:,} prices"
        )


def sheet_from(name: str, table: pa.Table, numbering: pl.Series | None = None, delimiter: str | None = None) -> Sheet:
    """Trim text, and drop empty rows."""
    require_size(name, *table.shape)
    headers = ["" if _UNNAMED.fullmatch(header.strip()) else header.strip() for header in table.column_names]
    frame = pl.DataFrame(pa.table({str(position): _plain(column) for position, column in enumerate(table.columns)}))
    text = pl.col(pl.String).str.strip_chars()
    frame = frame.with_columns(pl.selectors.categorical().cast(pl.String), pl.selectors.enum().cast(pl.String))
    frame = frame.with_columns(pl.when(text != "").then(text))
    if numbering is None:
        numbering = pl.int_range(1, frame.height + 1, dtype=pl.UInt32, eager=True)
    filled = frame.select(pl.any_horizontal(pl.all().is_not_null())).to_series() if headers else pl.Series([False])
    if not filled.any():
        raise GateRunnerError(f"{name}: there are no rows of data")
    if not filled.all():
        frame = frame.filter(filled)
        numbering = numbering.filter(filled)
    return Sheet(name, headers, frame.get_columns(), numbering, delimiter)


def _plain(column: pa.ChunkedArray) -> pa.ChunkedArray:
    """Polars takes neither every time zone nor every decimal. Through text, a decimal rounds as it would in CSV."""
    if pa.types.is_timestamp(column.type) and column.type.tz:
        return pyarrow.compute.local_timestamp(column)
    return column.cast(pa.string()).cast(pa.float64()) if pa.types.is_decimal(column.type) else column
