"""An Excel workbook, brought to CSV so that it is read as any other table is."""

import csv
import warnings
from contextlib import closing
from decimal import Decimal
from io import StringIO
from typing import IO, Any

from gate_runner.errors import GateRunnerError, printable, quoted
from gate_runner.markets.user.reading import Reading
from gate_runner.markets.user.sheet import require_size


def worksheets_as_csv(name: str, file: IO[bytes], reading: Reading) -> dict[str, bytes]:
    """The visible worksheets that could hold a table, by title. A line's number is its row's."""
    import openpyxl

    try:
        # The warnings are about styles and other parts that hold no data.
        with warnings.catch_warnings(action="ignore"):
            book = openpyxl.load_workbook(file, read_only=True, data_only=True)
            with closing(book):
                worksheets = {sheet.title: _rows(name, sheet) for sheet in book if sheet.sheet_state == "visible"}
    except GateRunnerError:
        raise
    except Exception as error:  # openpyxl passes on whatever a damaged part makes its parsers raise.
        raise GateRunnerError(f"{name} cannot be read as a workbook: {printable(str(error)[:200])}") from None
    tables = {title: _as_csv(rows) for title, rows in worksheets.items() if sum(len(row) > 1 for row in rows) > 1}
    if not tables:
        raise GateRunnerError(f"{name}: no worksheet holds a table")
    for title, rows in worksheets.items():
        if title not in tables and any(rows):
            reading.tell(name, f"the sheet {quoted(title)} holds no table, and is skipped")
    return tables


def _rows(name: str, worksheet: Any) -> list[list[str]]:
    # Some programs state a wrong size, which would cut rows off.
    worksheet.reset_dimensions()
    rows: list[list[str]] = []
    for cells in worksheet.iter_rows():
        row = [_text(cell) for cell in cells]
        while row and not row[-1]:
            row.pop()
        rows.append(row)
        require_size(name, len(rows), len(row))
    return rows


def _text(cell: Any) -> str:
    """A cell that shows 2.25% holds 0.0225. It is written as it is shown, as a spreadsheet would write it."""
    if type(cell.value) in (int, float) and cell.number_format.endswith("%"):
        return f"{Decimal(repr(cell.value)).scaleb(2):f}%"
    return "" if cell.value is None else " ".join(str(cell.value).splitlines())


def _as_csv(rows: list[list[str]]) -> bytes:
    width = max(map(len, rows))
    text = StringIO()
    csv.writer(text).writerows(row + [""] * (width - len(row)) for row in rows)
    return text.getvalue().encode()
