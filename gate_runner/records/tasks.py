"""A task, and the table of tasks."""

from collections.abc import Iterable
from dataclasses import dataclass, fields
from typing import Any

import pyarrow as pa
from more_itertools import chunked

from gate_runner.records.identity import IDENTITY_TYPE, Identity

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


_NOT_TEXT = {"as_of_index": pa.int64(), "benchmark": IDENTITY_TYPE}
TASK_SCHEMA = pa.schema({field.name: _NOT_TEXT.get(field.name, pa.string()) for field in fields(Task)})


def task_table(tasks: Iterable[Task]) -> pa.Table:
    chunks = chunked(map(vars, tasks), _TASKS_A_CHUNK)
    return pa.Table.from_batches((pa.RecordBatch.from_pylist(rows, TASK_SCHEMA) for rows in chunks), TASK_SCHEMA)
