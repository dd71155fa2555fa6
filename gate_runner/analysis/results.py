"""Reading results back, from either format, as one table with a row for each completion."""

import os
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import polars as pl
import pyarrow as pa
from more_itertools import chunked

from gate_runner.errors import GateRunnerError, quoted
from gate_runner.grading.metrics import COUNT_METRICS, FLAG_METRICS, METRICS
from gate_runner.records.groups import Record, info_field
from gate_runner.records.identity import IDENTITY_TYPE, SETTINGS, Identity, first_difference, readable_identity
from gate_runner.records.reading import Source, file_sources
from gate_runner.records.results import text_column
from gate_runner.strategies.completion import completion_text
from gate_runner.tables import as_arrow

_TEXT = ("model", "task_id", "response_format", "completion", "error", "binding_gate")
_OPTIONAL = ("model", "task_id", "response_format")
_SCHEMA = pa.schema(
    dict.fromkeys(_TEXT, pa.large_string())
    | {"as_of_index": pa.int64(), "completion_index": pa.int32()}
    | dict.fromkeys(METRICS, pa.float64())
    | dict.fromkeys(FLAG_METRICS, pa.bool_())
    | dict.fromkeys(COUNT_METRICS, pa.int32())
    | {"benchmark": IDENTITY_TYPE}
)
_RECORDS_A_TABLE = 1_024
_NOT_RESULTS = "is not the output of gate-runner score in this format"


def read_results(results: object) -> pa.Table:
    """Result files, folders of parts or tables (one, or a list) as one table. `model` defaults to the file's name."""
    inputs: list[tuple[str, str, pa.Table | Source]] = []  # A short name, a name that is unique, and the rows.
    for number, item in enumerate(results if isinstance(results, list | tuple) else [results], 1):
        if not isinstance(item, str | os.PathLike):
            inputs.append(("model", f"model {number}", as_arrow(item, "results")))
            continue
        for source in file_sources(Path(item)):
            folder, is_part = source.path.parent, source.path.name.startswith("part-")
            names = (
                (folder.resolve().name, str(Path(source.name).parent)) if is_part else (source.path.stem, source.name)
            )
            inputs.append((*names, source))
    owners = Counter(short for short, _ in {entry[:2] for entry in inputs})
    tables = []
    for short, unique, rows in inputs:
        model = short if owners[short] == 1 else unique
        if isinstance(rows, Source):
            pieces = [rows.columns(_SCHEMA.names)] if rows.parquet else _jsonl_tables(rows)
            tables += [_conformed(piece, rows.name, model) for piece in pieces]
        else:
            tables.append(_conformed(rows, "the table", model))
    if not sum(map(len, tables)):
        raise GateRunnerError("there are no results")
    return pa.concat_tables(tables)


def single_identity(results: pl.DataFrame) -> Identity:
    """The settings that all the results share. Scores made in different ways are never mixed."""
    first, *others = map(readable_identity, results["benchmark"].unique(maintain_order=True))
    for other in others:
        if name := first_difference(first, other, (*SETTINGS, "blind")):
            raise GateRunnerError(
                f"the results mix settings ({name} {quoted(first[name], 200)} and {quoted(other[name], 200)}): "
                "report them apart"
            )
    return first


def _conformed(table: pa.Table, name: str, model: str) -> pa.Table:
    for column in _SCHEMA.names:
        if column not in table.column_names:
            if column not in _OPTIONAL:
                raise GateRunnerError(f"{name} {_NOT_RESULTS}: it has no {column} column")
            table = table.append_column(column, pa.nulls(len(table)))
        elif column not in _TEXT and table[column].null_count:
            raise GateRunnerError(f"{name} {_NOT_RESULTS}: some {column} values are missing")
    try:
        table = table.select(_SCHEMA.names).cast(_SCHEMA)
    except (pa.ArrowException, TypeError) as error:
        raise GateRunnerError(f"{name} {_NOT_RESULTS}: {error}") from None
    return table.set_column(0, "model", table["model"].fill_null(text_column([model])[0]))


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
        yield _table(rows, source)


def _rows(record: Record) -> list[dict[str, Any]]:
    if "results" in record and info_field(record, "benchmark") is None:
        raise GateRunnerError("the result does not say which settings made it: score its completions again")
    results = record["results"]
    shared = {name: None if record.get(name) is None else str(record[name]) for name in _OPTIONAL} | {
        "as_of_index": info_field(record, "as_of_index"),
        "benchmark": readable_identity(info_field(record, "benchmark")),
    }
    return [
        {
            **shared,
            **{name: float(result["metrics"][name]) for name in METRICS},
            "completion_index": index,
            "completion": completion_text(completion),
            "error": result["error"],
            "binding_gate": result["binding_gate"],
        }
        for index, (completion, result) in enumerate(zip(record["completions"], results, strict=True))
    ]


def _table(rows: Sequence[dict[str, Any]], source: Source) -> pa.Table:
    try:
        columns = {name: [row[name] for row in rows] for name in _SCHEMA.names}
        texts = {name: text_column(columns[name]) for name in _TEXT}
        return pa.table(columns | texts | {"benchmark": pa.array(columns["benchmark"], IDENTITY_TYPE)})
    except (pa.ArrowException, OverflowError) as error:
        raise GateRunnerError(f"{source.name} {_NOT_RESULTS}: {error}") from None
