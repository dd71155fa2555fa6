"""The input's own columns have a row for each group. They are passed on to results, which have one for each rollout.

A value is repeated on each of its group's rows. For a list with an item for each rollout, that costs the square of the
group's size, so a *large* column is kept once for each group.
"""

import warnings
from collections import defaultdict
from collections.abc import Container, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import polars as pl
import pyarrow as pa
import pyarrow.compute as pc

from gate_runner._runtime.kernels import Integers
from gate_runner.errors import GateRunnerError, quoted
from gate_runner.scoring.record_files import as_text, to_json
from gate_runner.scoring.records import INFO_FIELDS, Record
from gate_runner.scoring.replies import REPLY_FIELDS, by_rollout

# A column is large only if repeating it would pass all three limits, so that ordinary results never change shape.
MAX_REPEATED_BYTES = 32 * 1024**2
_MAX_BYTES_A_ROW = 4_096
_MAX_COPIES = 8

NOT_PASSED_ON = (*INFO_FIELDS, "completions")
# A brief is many times the size of a result.
_ALWAYS_SHARED = "question"
# In what `sample` wrote, which the mark tells from users' fields of the same names, each row has its own item of these.
_SAMPLED_TEXTS = (REPLY_FIELDS["reasoning"], REPLY_FIELDS["transcript"])
_MARK_OF_SAMPLING = REPLY_FIELDS["served_model"]
_READ_BY_REPORTS = {*REPLY_FIELDS.values()} - {*_SAMPLED_TEXTS}
_TEXT_TYPES = (pa.string(), pa.large_string())


@dataclass
class _Tally:
    size: int = 0
    repeated_size: int = 0
    is_by_rollout: bool = True


class Passthrough:
    """This sees all the input before it spreads any, so that every batch of results has the same columns."""

    def __init__(self) -> None:
        self._tallies: dict[str, _Tally] = defaultdict(_Tally)
        self._rows = 0

    def see(self, record: Record, rollouts: int) -> None:
        self._rows += rollouts
        for name, value, size in _sized_fields(record):
            tally = self._tallies[name]
            tally.size += size
            tally.repeated_size += size * rollouts
            tally.is_by_rollout = tally.is_by_rollout and len(by_rollout(value)) == rollouts

    def weight(self, record: Record, rollouts: int) -> int:
        """Return about how many bytes a record's other fields take in its results."""
        sizes = ((size, name == _ALWAYS_SHARED or self._departs(name)) for name, _, size in _sized_fields(record))
        return sum(size if is_kept_once else size * rollouts for size, is_kept_once in sizes)

    def departures(self) -> list[tuple[str, bool]]:
        """Return the columns that are not repeated, and whether each has an item for each rollout."""
        return [(name, tally.is_by_rollout) for name, tally in self._tallies.items() if self._departs(name)]

    def columns(self, groups: pa.Table, sizes: Integers, ours: Container[str]) -> dict[str, pa.ChunkedArray]:
        """Return the columns of `groups` with a row for each rollout, under names that are not `ours`."""
        columns = {}
        for name, column in zip(groups.column_names, groups.columns, strict=True):
            if name in NOT_PASSED_ON:
                continue
            for suffix, values in self._forms(name, _without_views(column), sizes).items():
                label = name + suffix
                while suffix and label in groups.column_names:
                    label += "_"
                if suffix:
                    holds = "each rollout's own item" if suffix == "_item" else "it on each group's first row"
                    cause = f"{quoted(name)} is too large to copy to every result"
                    warnings.warn(f"{cause}: {quoted(label, 50)} has {holds}", stacklevel=1)
                columns[f"input_{label}" if label in ours else label] = values
        return columns

    def _forms(self, name: str, column: pa.ChunkedArray, sizes: Integers) -> dict[str, pa.ChunkedArray]:
        """Return what a column becomes, by the suffix that its name takes. A name never takes on another meaning."""
        owners = np.arange(len(sizes)).repeat(sizes)
        is_text = column.type in _TEXT_TYPES
        if not self._departs(name):
            return {"": (column.dictionary_encode() if is_text and name == _ALWAYS_SHARED else column).take(owners)}
        items = _own_items(column, sizes) if self._tallies[name].is_by_rollout else None
        if items is not None and self._is_sampled_text(name):
            return {"": items}
        if is_text or column.type in (pa.binary(), pa.large_binary()) or pa.types.is_dictionary(column.type):
            return {"": column.dictionary_encode().take(owners)} | ({} if items is None else {"_item": items})
        # Parquet's rows can share text, but not lists or structs.
        if items is not None and name in _READ_BY_REPORTS:
            return {"": as_text(column.to_pylist()).dictionary_encode().take(owners), "_item": items}
        if items is not None:
            return {"_item": items}
        return {"_once": column.take(pa.array(owners, mask=np.diff(owners, prepend=-1) == 0))}

    def _departs(self, name: str) -> bool:
        if name not in self._tallies:
            return False
        tally = self._tallies[name]
        limit = max(MAX_REPEATED_BYTES, _MAX_BYTES_A_ROW * self._rows, _MAX_COPIES * tally.size)
        return tally.repeated_size > limit or self._is_sampled_text(name)

    def _is_sampled_text(self, name: str) -> bool:
        return name in _SAMPLED_TEXTS and _MARK_OF_SAMPLING in self._tallies and self._tallies[name].is_by_rollout


def _sized_fields(record: Record) -> Iterator[tuple[str, object, int]]:
    for name, value in record.items():
        if name not in NOT_PASSED_ON and isinstance(value, str | bytes | list | dict):
            yield name, value, len(value if isinstance(value, str | bytes) else to_json(value))


def _own_items(lists: pa.ChunkedArray, sizes: Integers) -> pa.ChunkedArray | None:
    """Return each rollout's item of its group's list, which may be JSON text.

    None if the column's type holds no lists.
    """
    if lists.type in _TEXT_TYPES:
        groups = zip(lists, sizes.tolist(), strict=True)
        items = [item for text, size in groups for item in by_rollout(text.as_py()) or [None] * size]
        return pa.chunked_array([as_text(items)])
    if not isinstance(lists.type, pa.ListType | pa.LargeListType | pa.FixedSizeListType) or pa.types.is_map(lists.type):
        return None
    has_item = lists.is_valid().to_numpy().repeat(sizes)
    return pc.list_flatten(lists).take(pa.array(has_item.cumsum() - 1, mask=~has_item))


def _without_views(column: pa.ChunkedArray) -> pa.ChunkedArray:
    # Arrow cannot take rows from string views, which is how Polars exports text through the C interface.
    return pa.chunked_array([pl.Series(column).to_arrow()]) if "_view" in str(column.type) else column


_OURS = (*INFO_FIELDS, "completions", "results")
_TEXT = pa.large_string()
_JSON_TYPES = {bool: pa.bool_(), int: pa.int64(), float: pa.float64(), type(None): pa.null()}


class Extras:
    """This learns the other fields' types while the input is checked.

    A JSON field of mixed or nested values becomes JSON text.
    """

    def __init__(self) -> None:
        self._types: defaultdict[str, set[pa.DataType]] = defaultdict(set)
        self.passthrough = Passthrough()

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
