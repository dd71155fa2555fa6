"""A task, and the table of tasks."""

from collections.abc import Iterable
from dataclasses import dataclass, fields
from typing import Any

import pyarrow as pa
from more_itertools import chunked

from gate_runner.records.identity import Identity, identity_type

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
