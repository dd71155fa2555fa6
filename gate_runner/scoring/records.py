"""This module defines the input records: a task, the table of tasks, and a checked group of completions."""

import json
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, fields
from typing import Any

import pyarrow as pa
from more_itertools import chunked

from gate_runner.errors import GateRunnerError, quoted
from gate_runner.languages.answers import as_list, completion_text
from gate_runner.markets.dataset import Dataset
from gate_runner.scoring.evaluator import Group
from gate_runner.scoring.identity import Identity, identity_type, readable_identity, require_same_settings

# In JSONL these sit under `info`. In a table they are columns.
INFO_FIELDS = ("as_of_index", "as_of_date", "data_source", "benchmark")
# Converting thousands of briefs at once takes several times their size.
_TASKS_A_CHUNK = 250


@dataclass(frozen=True)
class Task:
    task_id: str
    question: str
    answer: str
    as_of_index: int
    as_of_date: str
    data_source: str
    benchmark: Identity

    @property
    def info(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in INFO_FIELDS} | {"benchmark": dict(self.benchmark)}

    def to_dict(self) -> dict[str, Any]:
        return {"task_id": self.task_id, "question": self.question, "answer": self.answer, "info": self.info}


def task_schema(identity: Identity) -> pa.Schema:
    not_text = {"as_of_index": pa.int64(), "benchmark": identity_type(identity)}
    return pa.schema({field.name: not_text.get(field.name, pa.string()) for field in fields(Task)})


def task_table(tasks: Iterable[Task], identity: Identity) -> pa.Table:
    schema = task_schema(identity)
    chunks = chunked(map(vars, tasks), _TASKS_A_CHUNK)
    return pa.Table.from_batches((pa.RecordBatch.from_pylist(rows, schema) for rows in chunks), schema)


MAX_COMPLETIONS = 4_096
# All that checking reads of a record.
CHECKED_FIELDS = ("task_id", "model", "info", "as_of_index", "as_of_date", "benchmark", "completions")

Record = Mapping[str, Any]


def make_group(dataset: Dataset, completions: object, as_of_index: object) -> Group:
    completions = as_list(completions)
    if isinstance(completions, str | bytes) or not isinstance(completions, Sequence):
        raise GateRunnerError(f"completions must be a list with one item for each rollout, not {quoted(completions)}")
    if not completions:
        raise GateRunnerError("the group is empty: completions needs at least one item")
    if len(completions) > MAX_COMPLETIONS:
        raise GateRunnerError(f"a group holds at most {MAX_COMPLETIONS:,} completions, not {len(completions):,}")
    return Group(dataset.checked_cutoff(as_of_index), [completion_text(completion) for completion in completions])


def read_group(record: Record, dataset: Dataset, identity: Identity) -> Group:
    """Return the record's group, if its task was made with this data and these settings."""
    if (made_with := info_field(record, "benchmark")) is not None:
        require_same_settings(readable_identity(made_with), identity)
    if (as_of_index := info_field(record, "as_of_index")) is None:
        raise GateRunnerError("as_of_index is missing: copy the task's info")
    if "completions" not in record:
        raise GateRunnerError("completions is missing: add the list of the task's rollouts")
    group = make_group(dataset, record["completions"], as_of_index)
    date = info_field(record, "as_of_date")
    expected = dataset.date_of(group.as_of_index)
    if date is not None and str(date)[: len(expected)] != expected:
        raise GateRunnerError(
            f"the task's as_of_date is {quoted(str(date))} but as_of_index {group.as_of_index} of {dataset.name} "
            f"is {expected}: use the task's own dataset"
        )
    return group


def info_field(record: Record, name: str) -> Any:
    """Return a field that JSONL keeps under `info`, and a table as a column."""
    info = record.get("info")
    flat = record.get(name)
    if isinstance(info, str):  # As Hugging Face datasets and CSV tools often keep it.
        with suppress(ValueError, RecursionError):
            info = json.loads(info)
    nested = info.get(name) if isinstance(info, Mapping) else None
    if nested is not None and flat is not None and nested != flat:
        raise GateRunnerError(f"{name} is {quoted(flat)} but info.{name} is {quoted(nested)}: keep one")
    return flat if nested is None else nested


def was_blind(record: Record, identity: Identity) -> bool:
    """Return whether the task says that it was blind. That changes no score, so its word is taken."""
    return bool((info_field(record, "benchmark") or identity).get("blind"))


def group_key(record: Record) -> tuple[str | None, str] | None:
    """Return what two parts of one split group have in common, or None for a record with no `task_id`."""
    task_id = record.get("task_id")
    model = record.get("model")
    return None if task_id is None else (None if model is None else str(model), str(task_id))


def split_group_message(key: tuple[str | None, str], other_place: str) -> str:
    model = "" if key[0] is None else f" of model {quoted(key[0])}"
    return (
        f"task_id {quoted(key[1])}{model} is also on {other_place}, and a split group is deflated for too few trials: "
        "put all its completions in one record"
    )
