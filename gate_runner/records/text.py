"""Python values as a column of text."""

from collections.abc import Iterable, Sequence

import pyarrow as pa

from gate_runner.records.writing import to_json


def text_column(values: Sequence[object]) -> pa.Array:
    """Text as Arrow can hold it: a lone surrogate is written as its escape, and what is not text is null."""
    encoded = [value.encode(errors="backslashreplace") if isinstance(value, str) else None for value in values]
    return pa.array(encoded, pa.large_string())


def as_text(values: Iterable[object]) -> pa.Array:
    """As `text_column`, but what is not text or null becomes JSON text."""
    return text_column([value if isinstance(value, str | None) else to_json(value) for value in values])
