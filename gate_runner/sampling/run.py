"""One sampling run: which groups are still needed, getting them, and writing the output."""

import asyncio
import json
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pyarrow as pa

from gate_runner.adapters.openai import ChatModel, Reply, RequestError
from gate_runner.errors import GateRunnerError, quoted, require_integer
from gate_runner.progress import progress
from gate_runner.records.extras import Extras
from gate_runner.records.groups import Record, info_field
from gate_runner.records.identity import readable_identity, rules_of
from gate_runner.records.reading import Source, file_sources, is_parquet
from gate_runner.records.results import text_column
from gate_runner.records.tasks import INFO_FIELDS, task_schema
from gate_runner.records.writing import write_jsonl, write_parquet
from gate_runner.rules.loading import load_rules
from gate_runner.sampling.journal import open_journal

_ANSWER_FIELDS = ("completions", "finish_reasons")


@dataclass(frozen=True)
class Sampling:
    model: str
    n: int
    parameters: dict[str, Any]  # Sent with every request: temperature, max_tokens and the like.
    json_schema: bool

    def stamp(self) -> dict[str, str]:
        """What a finished group records, and what must be the same for a run to resume."""
        return {
            "model": self.model,
            "response_format": "json_schema" if self.json_schema else "text",
            "sampling": json.dumps({"n": self.n, **self.parameters}, sort_keys=True),
        }

    def request(self, task: Record) -> dict[str, Any]:
        body = dict(self.parameters)
        if self.json_schema:
            identity = info_field(task, "benchmark")
            schema = load_rules(rules_of(identity) if identity else "standard").language.json_schema()
            body["response_format"] = {"type": "json_schema", "json_schema": {"name": "strategy", "schema": schema}}
        return {"model": self.model, "extra_body": body}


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


def sample_to_file(
    model: ChatModel, sampling: Sampling, tasks: dict[str, Record], output: Path, *, concurrency: int, keep_going: bool
) -> dict[str, str]:
    """Write every task with its completions. Returns the cause for each task that `keep_going` left out."""
    with open_journal(output) as journal:
        earlier = [*(file_sources(output) if output.exists() else []), journal.source]
        finished = {key: record for source in earlier for key, record in _resumable(source, tasks, sampling)}
        with progress("sampling", "groups", len(tasks)) as bar:
            bar.update(len(finished))

            def finish(key: str, replies: list[Reply]) -> None:
                answers = dict(zip(_ANSWER_FIELDS, zip(*replies, strict=True), strict=True))
                finished[key] = {**tasks[key], **sampling.stamp(), **answers}
                journal.append(finished[key])
                bar.update(1)

            needed = {key: task for key, task in tasks.items() if key not in finished}
            failures = asyncio.run(_collect(model, sampling, needed, finish, concurrency, keep_going))
        if failures and not (keep_going and finished):
            key, cause = next(iter(failures.items()))
            raise GateRunnerError(
                f"task {quoted(key)} got no answer ({cause}): run the same command again to go on from the "
                f"{len(finished):,} finished groups"
            )
        _write(output, [finished[key] for key in tasks if key in finished])
        journal.is_needed = False
    return failures


async def _collect(
    model: ChatModel,
    sampling: Sampling,
    tasks: dict[str, Record],
    finish: Callable[[str, list[Reply]], None],
    concurrency: int,
    keep_going: bool,
) -> dict[str, str]:
    """Requests go out in task order, so that few groups are ever half done."""
    replies: dict[str, list[Reply]] = {key: [] for key in tasks}
    failures: dict[str, str] = {}
    queue = (key for key in tasks for _ in range(sampling.n))

    async def work() -> None:
        for key in queue:
            if key in failures or (failures and not keep_going):
                continue
            try:
                reply = await model.complete(tasks[key]["question"], sampling.request(tasks[key]))
            except RequestError as error:
                failures[key] = str(error)
                continue
            replies[key].append(reply)
            if len(replies[key]) == sampling.n:
                finish(key, replies.pop(key))

    try:
        await asyncio.gather(*(work() for _ in range(concurrency)))
    finally:
        await model.close()
    return failures


def _resumable(source: Source, tasks: dict[str, Record], sampling: Sampling) -> Iterator[tuple[str, Record]]:
    for number, record in source.whole_records():
        key = str(record.get("task_id"))
        group = _nested(record)
        if key not in tasks:
            raise GateRunnerError(
                f"{source.place(number)} has task {quoted(key)}, which the input lacks: choose another output"
            )
        expected = {name: tasks[key][name] for name in ("question", "info")} | sampling.stamp()
        for name, value in expected.items():
            if _essence(group.get(name)) != _essence(value):
                raise GateRunnerError(
                    f"{source.place(number)} is from a run with another {name}: choose another output"
                )
        yield key, {**tasks[key], **sampling.stamp(), **{name: group.get(name) for name in _ANSWER_FIELDS}}


def _essence(value: object) -> object:
    return value.get("as_of_index") if isinstance(value, dict) else value


def _nested(record: Record) -> dict[str, Any]:
    info = record.get("info")
    known = {name: value for name in INFO_FIELDS if (value := info_field(record, name)) is not None}
    flat = {name: value for name, value in record.items() if name not in INFO_FIELDS}
    return flat | {"info": (info if isinstance(info, dict) else {}) | known}


def _write(output: Path, groups: list[Record]) -> None:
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
