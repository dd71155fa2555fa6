"""Input fields that are not ours, as columns with one type over all the input."""

from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import pyarrow as pa

from gate_runner.errors import GateRunnerError
from gate_runner.records.groups import Record
from gate_runner.records.spreading import Spreading
from gate_runner.records.tasks import INFO_FIELDS
from gate_runner.records.text import as_text

_OURS = (*INFO_FIELDS, "completions", "results")
_TEXT = pa.large_string()
_JSON_TYPES = {bool: pa.bool_(), int: pa.int64(), float: pa.float64(), type(None): pa.null()}


class Extras:
    """Learns the types while the input is checked. A JSON field of mixed or nested values becomes JSON text."""

    def __init__(self) -> None:
        self._types: defaultdict[str, set[pa.DataType]] = defaultdict(set)
        self.spreading = Spreading()

    def see_schema(self, schema: pa.Schema) -> None:
        for field in schema:
            if field.name not in _OURS:
                self._types[field.name].add(field.type)

    def see_record(self, record: Record) -> None:
        for name, value in record.items():
            if name not in _OURS and (name != "info" or _extra(record, name) is not None):
                inexact = type(value) is int and abs(value) > 2**53
                self._types[name].add(_TEXT if inexact else _JSON_TYPES.get(type(value), _TEXT))

    def table(self, records: Sequence[Record]) -> pa.Table:
        columns = {}
        for name, types in self._types.items():
            kind = _common_type(types, is_label=name in ("model", "task_id"))
            if kind == _TEXT:
                columns[name] = as_text(_extra(record, name) for record in records)
            else:
                columns[name] = pa.array([record.get(name) for record in records], kind)
        try:
            return pa.table(columns)
        except UnicodeEncodeError:
            raise GateRunnerError("a field's name is not valid Unicode, which Parquet needs: write .jsonl") from None


def _extra(record: Record, name: str) -> Any:
    value = record.get(name)
    if name == "info" and isinstance(value, dict):
        return {key: member for key, member in value.items() if key not in INFO_FIELDS} or None
    return value


def _common_type(types: set[pa.DataType], *, is_label: bool) -> pa.DataType:
    known = types - {pa.null()}
    if len(known) == 1:
        return known.pop()
    return pa.float64() if known == {pa.int64(), pa.float64()} and not is_label else _TEXT
