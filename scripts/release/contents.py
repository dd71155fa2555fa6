"""Tables, objects and files as observations: their types and values, and never their bytes."""

import json
import re
from html import unescape
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from release.findings import grouped_sums, prose


def of_table(table: pa.Table) -> dict[str, Any]:
    return {
        "order": prose("\n".join(table.column_names)),
        "types": _of_type(pa.struct(table.schema)),
        "values": table.to_pydict(),
    }


def of_object(holder: object) -> dict[str, Any]:
    """The public attributes of an explanation or a report."""
    return {name: _of_attribute(getattr(holder, name)) for name in dir(holder) if not name.startswith("_")}


def of_file(path: Path) -> Any:
    if path.suffix == ".parquet":
        return of_table(pq.read_table(path))
    if path.suffix == ".html":
        return prose(unescape(re.sub(r"<style>.*?</style>|<[^>]*>", " ", path.read_text(encoding="utf-8"), flags=re.S)))
    return [json.loads(line) for line in path.read_bytes().splitlines()]


def _of_type(kind: pa.DataType) -> Any:
    return {field.name: _of_type(field.type) for field in kind} if pa.types.is_struct(kind) else str(kind)


def _of_attribute(value: Any) -> Any:
    if isinstance(value, pa.Table):
        return grouped_sums(of_table(value))
    if isinstance(value, list):
        return prose("\n".join(map(str, value)))
    if hasattr(value, "to_dict"):
        return value.to_dict()
    return "a method" if callable(value) else value
