"""The columns of results that say how each completion was got. They are null where a file does not say."""

import hashlib
from collections.abc import Callable
from functools import cache
from typing import Any

import pyarrow as pa

from gate_runner.records.replies import REPLY_FIELDS, by_rollout
from gate_runner.records.text import text_column
from gate_runner.records.writing import to_json

_OF_GROUP = ("sampling", "suite")
# A reply's member and its type. The reasoning itself stays in the file, as it can be most of its size.
_OF_REPLY = {
    "finish_reason": str,
    "served_model": str,
    "prompt_tokens": int,
    "completion_tokens": int,
    "reasoning_tokens": int,
    "reasoning_only": bool,
    "prompt_cut": bool,
    "trials_used": int,
    "calls_used": int,
    "unanswered": bool,
}
_ARROW_TYPES = {int: pa.int64(), bool: pa.bool_()}
PROVENANCE_COLUMNS = ("prompt_hash", *_OF_GROUP, *_OF_REPLY)
# The fields of a record from which those columns come.
PROVENANCE_FIELDS = ("question", *_OF_GROUP, *(REPLY_FIELDS[name] for name in _OF_REPLY))


def prompt_hash(question: str) -> str:
    return hashlib.sha256(question.encode(errors="backslashreplace")).hexdigest()[:16]


def provenance_columns(values_of: Callable[[str], list[Any]], places: list[int]) -> dict[str, pa.Array]:
    """`values_of` gives a field of each row's group, and `places` has each row's `completion_index`."""
    hashed = cache(prompt_hash)
    columns = {
        "prompt_hash": text_column([hashed(text) if isinstance(text, str) else None for text in values_of("question")])
    }
    for name in _OF_GROUP:
        values = values_of(name)
        columns[name] = text_column([value if isinstance(value, str | None) else to_json(value) for value in values])
    for name, kind in _OF_REPLY.items():
        items = _own_items(values_of(REPLY_FIELDS[name]), places, kind)
        columns[name] = text_column(items) if kind is str else pa.array(items, _ARROW_TYPES[kind])
    return columns


def table_provenance(table: pa.Table) -> dict[str, pa.Array]:
    """As `provenance_columns`, for a table of results. One that was read before has them already."""
    if set(PROVENANCE_COLUMNS) <= set(table.column_names):
        empty = provenance_columns(lambda _: [], [])
        return {name: table[name].cast(column.type) for name, column in empty.items()}

    def values_of(field: str) -> list[Any]:
        if field not in table.column_names:
            return [None] * len(table)
        return [value for chunk in table[field].chunks for value in _shared_values(chunk)]

    return provenance_columns(values_of, table["completion_index"].cast(pa.int64()).to_pylist())


def _shared_values(chunk: pa.Array) -> list[Any]:
    """Rows that share an entry of a dictionary, as a group's do their brief, share one object."""
    if not pa.types.is_dictionary(chunk.type):
        return list(chunk.to_pylist())
    entries = chunk.dictionary.to_pylist()
    return [None if index is None else entries[index] for index in chunk.indices.to_pylist()]


def _own_items(lists: list[Any], places: list[int], kind: type) -> list[Any]:
    """Each row's item of its group's list. A user's own field of the same name gives nulls."""
    decoded = cache(by_rollout)
    items = []
    for value, place in zip(lists, places, strict=True):
        group = decoded(value) if isinstance(value, str) else by_rollout(value)
        item = group[place] if 0 <= place < len(group) else None
        fits = type(item) is kind and (not isinstance(item, int) or 0 <= item < 2**63)
        items.append(item if fits else None)
    return items
