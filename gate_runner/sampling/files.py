"""The files of a sampling run: its tasks, the groups that an earlier run finished, and its output."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import pyarrow as pa

from gate_runner.errors import GateRunnerError, quoted, require_integer
from gate_runner.records.extras import Extras
from gate_runner.records.groups import Record, info_field
from gate_runner.records.identity import SETTINGS, first_difference, readable_identity
from gate_runner.records.reading import Source, is_parquet
from gate_runner.records.replies import REPLY_FIELDS
from gate_runner.records.tasks import INFO_FIELDS, task_schema
from gate_runner.records.text import text_column
from gate_runner.records.writing import write_jsonl, write_parquet
from gate_runner.sampling.requests import Sampling


def read_tasks(sources: Sequence[Source]) -> dict[str, Record]:
    """Tasks by id, in JSONL's layout. They are checked now, so that no money is spent on what cannot be scored."""
    tasks: dict[str, Record] = {}
    for source in sources:
        for number, record in source.whole_records():
            try:
                task = _nested(record)
                if not isinstance(task.get("question"), str) or task.get("task_id") is None:
                    raise GateRunnerError("a task needs a task_id and a question: use gate-runner tasks")
                if "completions" in task:
                    raise GateRunnerError("the task already has completions: give the file of tasks")
                require_integer("as_of_index", task["info"].get("as_of_index"), 0)
                if "benchmark" in task["info"]:
                    readable_identity(task["info"]["benchmark"])
                if tasks.setdefault(str(task["task_id"]), task) is not task:
                    raise GateRunnerError(f"task_id {quoted(task['task_id'])} is repeated")
            except GateRunnerError as error:
                raise GateRunnerError(f"{source.place(number)}: {error}") from None
    if not tasks:
        raise GateRunnerError("there are no tasks")
    return tasks


def finished_groups(source: Source, tasks: dict[str, Record], sampling: Sampling) -> Iterator[tuple[str, Record]]:
    """The groups of an output or a journal. Anything that this run would not have written is refused."""
    for number, record in source.whole_records():
        if "results" in record or "completion_index" in record:
            raise GateRunnerError(f"{source.name} holds scores, which sampling would erase: choose another output")
        key = str(record.get("task_id"))
        group = _nested(record)
        if key not in tasks:
            raise GateRunnerError(
                f"{source.place(number)} has task {quoted(key)}, which the input lacks: choose another output"
            )
        expected = {name: tasks[key][name] for name in ("question", "info")} | sampling.stamp()
        for name, value in expected.items():
            if _essence(group.get(name)) != _essence(value):
                shown = f" ({quoted(group.get(name), 200)})" if name in sampling.stamp() else ""
                raise GateRunnerError(
                    f"{source.place(number)} is from a run with another {name}{shown}: choose another output"
                )
        if setting := _other_setting(group, tasks[key]):
            raise GateRunnerError(f"{source.place(number)} is from a run with another {setting}: choose another output")
        replies = {name: group[name] for name in REPLY_FIELDS.values() if group.get(name) is not None}
        yield key, {**tasks[key], **sampling.stamp(), **replies}


def _other_setting(group: Record, task: Record) -> str | None:
    """An episode's brief can be the same on every market, so the same question does not show the same task."""
    identities = [record["info"].get("benchmark") for record in (group, task)]
    if group.get(REPLY_FIELDS["transcript"]) is None or not all(identities):
        return None
    names = tuple(name for name in SETTINGS if name != "answer_format")
    return first_difference(readable_identity(identities[0]), identities[1], names)


def _essence(value: object) -> object:
    return value.get("as_of_index") if isinstance(value, dict) else value


def _nested(record: Record) -> dict[str, Any]:
    info = record.get("info")
    known = {name: value for name in INFO_FIELDS if (value := info_field(record, name)) is not None}
    flat = {name: value for name, value in record.items() if name not in INFO_FIELDS}
    return flat | {"info": (info if isinstance(info, dict) else {}) | known}


def write_groups(output: Path, groups: list[Record]) -> None:
    if not is_parquet(output):
        write_jsonl(output, groups)
        return
    extras = Extras()
    for group in groups:
        extras.see_record(group)
    table = extras.table(groups)
    schema = task_schema({name: None for group in groups for name in group["info"].get("benchmark", ())})
    for name in INFO_FIELDS:
        field = schema.field(name)
        table = table.append_column(field, pa.array([group["info"].get(name) for group in groups], field.type))
    completions = [text_column(group["completions"]) for group in groups]
    write_parquet(output, [table.append_column("completions", pa.array(completions, pa.list_(pa.large_string())))])
