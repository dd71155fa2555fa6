"""This module reads results back, from either format, as one table with a row for each completion and
how it was got.
"""

import hashlib
import os
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cache
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

import polars as pl
import pyarrow as pa
import pyarrow.compute as pc
from more_itertools import chunked, nth

from gate_runner._runtime.files import as_arrow
from gate_runner.errors import GateRunnerError, quoted
from gate_runner.grading.metrics import CORE_METRICS, Metric
from gate_runner.languages.answers import completion_text
from gate_runner.scoring.identity import (
    SETTINGS,
    Identity,
    first_difference,
    identity_type,
    readable_identity,
    setting_in,
)
from gate_runner.scoring.record_files import Source, as_text, file_sources, text_column
from gate_runner.scoring.records import Record, info_field
from gate_runner.scoring.replies import REPLY_FIELDS, by_rollout
from gate_runner.scoring.results import METRIC_TYPES, RUN_FIELD
from gate_runner.scoring.rules import RULE_SETS
from gate_runner.scoring.suites import RUN_COMPLETIONS, RUN_RESULTS

_OF_GROUP = ("sampling", "suite")
# A reply's member and its type. The reasoning itself stays in the file, as it can be most of its size.
_OF_REPLY = {
    "finish_reason": str,
    "served_model": str,
    "prompt_tokens": int,
    "completion_tokens": int,
    "reasoning_tokens": int,
    "cached_tokens": int,
    "cache_write_tokens": int,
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
    """Return the columns that say how each completion was sampled. `values_of` gives a field of each row's group, and
    `places` has each row's `completion_index`.
    """
    hashed = cache(prompt_hash)
    columns = {
        "prompt_hash": text_column([hashed(text) if isinstance(text, str) else None for text in values_of("question")])
    }
    columns |= {name: as_text(values_of(name)) for name in _OF_GROUP}
    for name, kind in _OF_REPLY.items():
        items = _own_items(values_of(REPLY_FIELDS[name]), places, kind)
        columns[name] = text_column(items) if kind is str else pa.array(items, _ARROW_TYPES[kind])
    return columns


def table_provenance(table: pa.Table) -> dict[str, pa.Array]:
    """Return the `provenance_columns` of a table of results. One that was read before has them already."""
    if set(PROVENANCE_COLUMNS) - {"cached_tokens", "cache_write_tokens"} <= set(table.column_names):
        # A table that an earlier release read has no counts of the cache.
        empty = provenance_columns(lambda _: [], [])
        return {
            name: table[name].cast(column.type) if name in table.column_names else pa.nulls(len(table), column.type)
            for name, column in empty.items()
        }

    def values_of(field: str) -> list[Any]:
        if field not in table.column_names:
            return [None] * len(table)
        return [value for chunk in table[field].chunks for value in _shared_values(chunk)]

    return provenance_columns(values_of, table["completion_index"].cast(pa.int64()).to_pylist())


def _shared_values(chunk: pa.Array) -> list[Any]:
    """Return a chunk's values as a list. Rows that share an entry of a dictionary, as a group's do their brief, share
    one object.
    """
    if not pa.types.is_dictionary(chunk.type):
        return list(chunk.to_pylist())
    entries = chunk.dictionary.to_pylist()
    return [None if index is None else entries[index] for index in chunk.indices.to_pylist()]


def _own_items(lists: list[Any], places: list[int], kind: type) -> list[Any]:
    """Return each row's item of its group's list. A user's own field of the same name gives nulls."""
    decoded = cache(by_rollout)
    items = []
    for value, place in zip(lists, places, strict=True):
        group = decoded(value) if isinstance(value, str) else by_rollout(value)
        item = group[place] if 0 <= place < len(group) else None
        fits = type(item) is kind and (not isinstance(item, int) or 0 <= item < 2**63)
        items.append(item if fits else None)
    return items


_TEXT = ("model", "task_id", "response_format", "completion", "error", "binding_gate")
_OPTIONAL = ("model", "task_id", "response_format")
_PLACE = {"as_of_index": pa.int64(), "completion_index": pa.int32()}
_RECORDS_A_TABLE = 1_024
_CHATS_A_BATCH = 16
_NOT_RESULTS = "is not the output of gate-runner score in this format"


def _inputs(results: object) -> Iterator[tuple[str, str, pa.Table | Source]]:
    """Yield three things for each table or file: a short name, a name that is unique, and the rows."""
    for number, item in enumerate(results if isinstance(results, list | tuple) else [results], 1):
        if not isinstance(item, str | os.PathLike):
            yield "model", f"model {number}", as_arrow(item, "results")
            continue
        path = Path(item)
        is_run = (path / RUN_COMPLETIONS).is_file() and (path / RUN_RESULTS).is_file()
        for source in file_sources(path / RUN_RESULTS if is_run else path):
            if source.path.name.startswith("part-"):
                yield source.path.parent.resolve().name, str(Path(source.name).parent), source
            else:
                yield source.path.stem, source.name, source


def read_results(results: object) -> pa.Table:
    """Read scored completions, from either format.

    Args:
        results: A file, a folder or a table, or a list of them.

    Returns:
        One table, with a row for each completion. Its `model` defaults to the file's name.

    Example:
        >>> from gate_runner import GateRunnerBenchmark
        >>> groups = pa.table({"as_of_index": [1000], "completions": [["no idea", "{}"]]})
        >>> results = GateRunnerBenchmark().score(groups)
        >>> import pyarrow.parquet as pq
        >>> pq.write_table(results, "small.parquet")
        >>> read_results("small.parquet").select(["model", "completion", "reward"]).to_pylist()[0]
        {'model': 'small', 'completion': 'no idea', 'reward': 0.0}
    """
    inputs = list(_inputs(results))
    owners = Counter(short for short, _ in {entry[:2] for entry in inputs})
    tables = []
    for short, unique, rows in inputs:
        model = short if owners[short] == 1 else unique
        if isinstance(rows, Source):
            wanted = [*_TEXT, *_PLACE, *_metrics_of(RULE_SETS), "benchmark", *PROVENANCE_FIELDS, *PROVENANCE_COLUMNS]
            pieces = [rows.columns(list(dict.fromkeys(wanted)))] if rows.parquet else _jsonl_tables(rows)
            tables += [_conformed(piece, rows.name, model) for piece in pieces]
        else:
            tables.append(_conformed(rows, "the table", model))
    if not sum(map(len, tables)):
        raise GateRunnerError("there are no results")
    return pa.concat_tables(tables, promote_options="permissive")


class Chat(NamedTuple):
    """A chat holds an episode's brief and the messages after it, as far as they were kept."""

    question: str | None
    messages: list[Any] | None


def chats_in(results: object) -> Iterator[Chat]:
    """Yield the chat behind each row of `read_results(results)`, read one at a time."""
    for _, _, rows in _inputs(results):
        if isinstance(rows, Source):
            records: Iterable[Record] = (record for _, record in rows.whole_records())
        else:
            records = (record for batch in rows.to_batches(_CHATS_A_BATCH) for record in batch.to_pylist())
        is_by_group = isinstance(rows, Source) and not rows.parquet
        for record in records:
            kept = by_rollout(record.get(REPLY_FIELDS["transcript"]))
            question = record.get("question") if isinstance(record.get("question"), str) else None
            for place in range(len(record["results"])) if is_by_group else [record["completion_index"]]:
                # A row of a table may hold its own transcript, or its whole group's.
                is_own = kept and isinstance(kept[0], dict)
                yield Chat(question, kept if is_own else by_rollout(kept[place]) if place < len(kept) else None)


def transcript_at(path: Path, position: int) -> list[Any] | None:
    """Return the messages of the episode on the row at `position` of `read_results(path)`, if they were kept."""
    return nth(chats_in(path), position, Chat(None, None)).messages


def runs_at(path: Path, first: int, count: int) -> list[object]:
    """Return the programs' runs on `count` rows of `read_results(path)`, from the row `first` on."""

    def runs() -> Iterator[object]:
        for _, _, rows in _inputs(path):
            assert isinstance(rows, Source)
            for _, record in rows.whole_records():
                yield from (result.get(RUN_FIELD) for result in ([record] if rows.parquet else record["results"]))

    return list(islice(runs(), first, first + count))


def single_identity(results: pl.DataFrame) -> Identity:
    """Return the settings that all the results share. Scores made in different ways are never mixed."""
    first, *others = map(readable_identity, results["benchmark"].unique(maintain_order=True))
    for other in others:
        if name := first_difference(first, other, (*SETTINGS, "blind")):
            values = " and ".join(quoted(setting_in(identity, name), 200) for identity in (first, other))
            raise GateRunnerError(f"the results mix settings ({name} {values}): report them apart")
    return first


def _metrics_of(rules: Iterable[object]) -> dict[str, Metric]:
    """Return the metrics that results under these rule sets can have. Only the core ones are required of a file."""
    listed = [metric for name in rules if name in RULE_SETS for metric in RULE_SETS[str(name)].grading.metrics]
    return {metric.name: metric for metric in (*CORE_METRICS, *listed)}


def _conformed(table: pa.Table, name: str, model: str) -> pa.Table:
    for column in (*_TEXT, *_PLACE, *(metric.name for metric in CORE_METRICS), "benchmark"):
        if column not in table.column_names:
            if column not in _OPTIONAL:
                raise GateRunnerError(f"{name} {_NOT_RESULTS}: it has no {column} column")
            table = table.append_column(column, pa.nulls(len(table)))
        elif column not in _TEXT and table[column].null_count:
            raise GateRunnerError(f"{name} {_NOT_RESULTS}: some {column} values are missing")
    try:
        rules = pc.struct_field(table["benchmark"], "rules").cast(pa.large_string()).unique().to_pylist()
        metrics = [metric for metric in _metrics_of(rules).values() if metric.name in table.column_names]
        schema = pa.schema(
            dict.fromkeys(_TEXT, pa.large_string())
            | _PLACE
            | {metric.name: pa.from_numpy_dtype(METRIC_TYPES[metric.kind]) for metric in metrics}
            | {"benchmark": identity_type(table["benchmark"].type.names)}
        )
        provenance = table_provenance(table)
        table = table.select(schema.names).cast(schema)
    except (pa.ArrowException, TypeError) as error:
        raise GateRunnerError(f"{name} {_NOT_RESULTS}: {error}") from None
    for column, values in provenance.items():
        table = table.append_column(column, values)
    return _in_todays_terms(table).set_column(0, "model", table["model"].fill_null(text_column([model])[0]))


def _in_todays_terms(table: pa.Table) -> pa.Table:
    identities = pl.Series(table["benchmark"])
    if all(readable_identity(identity) == identity for identity in identities.unique()):
        return table
    migrated = pa.array(map(readable_identity, identities), table["benchmark"].type)
    return table.set_column(table.column_names.index("benchmark"), "benchmark", migrated)


def _jsonl_tables(source: Source) -> Iterator[pa.Table]:
    for batch in chunked(source.whole_records(), _RECORDS_A_TABLE):
        rows = []
        for number, record in batch:
            try:
                rows += _rows(record)
            except GateRunnerError as error:
                raise GateRunnerError(f"{source.place(number)}: {error}") from None
            except (KeyError, TypeError, ValueError):
                raise GateRunnerError(f"{source.place(number)} {_NOT_RESULTS}") from None
        if rows:
            yield _table(rows, source)


def _rows(record: Record) -> list[dict[str, Any]]:
    if "results" in record and info_field(record, "benchmark") is None:
        raise GateRunnerError("the result does not say which settings made it: score its completions again")
    results = record["results"]
    shared: dict[str, Any] = {name: None if record.get(name) is None else str(record[name]) for name in _OPTIONAL} | {
        "as_of_index": info_field(record, "as_of_index"),
        "benchmark": readable_identity(info_field(record, "benchmark")),
    }
    shared["group"] = {name: record.get(name) for name in PROVENANCE_FIELDS}
    listed = _metrics_of([shared["benchmark"].get("rules")])
    return [
        {
            **shared,
            **{metric.name: float(result["metrics"][metric.name]) for metric in CORE_METRICS},
            **{name: float(value) for name, value in result["metrics"].items() if name in listed},
            "completion_index": index,
            "completion": completion_text(completion),
            "error": result["error"],
            "binding_gate": result["binding_gate"],
        }
        for index, (completion, result) in enumerate(zip(record["completions"], results, strict=True))
    ]


def _table(rows: Sequence[dict[str, Any]], source: Source) -> pa.Table:
    try:
        names = dict.fromkeys(name for row in rows for name in row)
        columns: dict[str, list[Any]] = {name: [row.get(name) for row in rows] for name in names}
        groups = columns.pop("group")
        columns |= provenance_columns(lambda field: [group[field] for group in groups], columns["completion_index"])
        kind = identity_type(name for identity in columns["benchmark"] for name in identity)
        texts = {name: text_column(columns[name]) for name in _TEXT}
        return pa.table(columns | texts | {"benchmark": pa.array(columns["benchmark"], kind)})
    except (pa.ArrowException, OverflowError) as error:
        raise GateRunnerError(f"{source.name} {_NOT_RESULTS}: {error}") from None
