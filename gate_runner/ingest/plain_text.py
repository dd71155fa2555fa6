"""This module parses a delimited text file straight to its types, where its dates and numbers need no interpreting.

It gives what reading every cell as text would give, several times faster, or else nothing.
"""

import csv
import re
from collections.abc import Collection
from functools import partial

import numpy as np
import polars as pl

from gate_runner._runtime.threads import in_parallel
from gate_runner.ingest.numbers import MISSING
from gate_runner.ingest.sheet import as_enum, distinct_of, trimmed

_ISO_DATE = "^[12][0-9]{3}-[0-9]{2}-[0-9]{2}$"
_SAMPLED_ROWS = 10
_NO_NUMBER = re.compile(r"[^-+.0-9eE ]|\.\S*\.")
# Between other delimiters than commas, a point before three digits may separate thousands.
_SURE_POINT = re.compile(r"\.(?![0-9]{3}\b)[0-9]")
_BYTES_A_COUNT = 1 << 18


def count_of(character: str, content: bytes) -> int:
    """Count a `character` in the `content`, several times faster than `bytes.count` does."""
    codes = np.frombuffer(content, np.uint8)
    blocks = (codes[first : first + _BYTES_A_COUNT] for first in range(0, len(codes), _BYTES_A_COUNT))
    return sum(int(np.count_nonzero(block == ord(character))) for block in blocks)


def read_plain(
    content: bytes, top: list[str], skipped: int, lines: int, delimiter: str, width: int, symbols: Collection[int]
) -> list[pl.Series] | None:
    """Return the columns below `skipped` lines, with a row for each line, or None unless all are as plain as the first
    ones.

    `top` holds the file's first lines, and `lines` counts its line feeds. The columns at `symbols` become enums.
    """
    rows = list(csv.reader(top[skipped : skipped + _SAMPLED_ROWS], delimiter=delimiter))
    has_other_endings = b"\r" in content and count_of("\r", content) != lines
    if not rows or has_other_endings or any(len(row) != width for row in rows):
        return None
    samples = [" ".join(cell for cell in column if cell.lower() not in MISSING) for column in zip(*rows, strict=True)]
    # Whole numbers alone may be dates or ids. A column that starts empty is that of a symbol which lists late.
    numeric = [at for at, text in enumerate(samples) if at not in symbols and not _NO_NUMBER.search(text)]
    pointed = [at for at in numeric if "." in samples[at]]
    is_point = bool(pointed) if delimiter == "," else any(_SURE_POINT.search(samples[at]) for at in pointed)
    floats = {*pointed, *(at for at in numeric if not samples[at].strip())} if is_point else set()
    missing = next((row[at] for row in rows for at in floats if row[at].lower() in MISSING), None)
    try:
        columns = pl.read_csv(
            content,
            has_header=False,
            skip_lines=skipped,
            separator=delimiter,
            schema={str(at): pl.Float64 if at in floats else pl.String for at in range(width)},
            null_values=None if missing is None else {str(at): missing for at in floats},
        ).get_columns()
    except pl.exceptions.PolarsError:
        return None
    if len(columns[0]) != lines - skipped + (not content.endswith(b"\n")):
        return None
    if columns[-1].null_count() and _has_short_rows(content, top[:skipped], delimiter, columns):
        return None
    texts = [at for at in range(width) if at not in floats]
    for at, column in zip(texts, in_parallel(partial(_read_texts, columns, symbols), texts), strict=True):
        columns[at] = column
    return columns


def _has_short_rows(content: bytes, above: list[str], delimiter: str, columns: list[pl.Series]) -> bool:
    """Return whether any row has too few fields. Polars fills such a row with nulls, though it may be the end of a file
    that was cut off.
    """
    parting = count_of(delimiter, content) - "".join(above).count(delimiter)
    if b'"' in content:
        texts = (column for column in columns if column.dtype == pl.String)
        parting -= sum(int(column.str.count_matches(delimiter, literal=True).sum()) for column in texts)
    return parting != len(columns[0]) * (len(columns) - 1)


def _read_texts(columns: list[pl.Series], symbols: Collection[int], position: int) -> pl.Series:
    column = columns[position]
    if position in symbols:
        return as_enum(*distinct_of(column))
    if re.match(_ISO_DATE, column[0] or ""):
        texts, codes = distinct_of(column)
        dates = texts.str.to_date("%Y-%m-%d", strict=False)
        if texts.str.contains(_ISO_DATE).all() and dates.count() == texts.count():
            return dates.gather(codes)
    return trimmed(column)
