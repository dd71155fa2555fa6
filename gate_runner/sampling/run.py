"""A sampling run reads its tasks, gets the groups that are still needed, and writes its output."""

import asyncio
import json
from collections.abc import Awaitable, Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pyarrow as pa

from gate_runner._runtime.progress import progress
from gate_runner.errors import GateRunnerError, quoted, require_integer
from gate_runner.sampling.client import ChatModel
from gate_runner.sampling.failures import RequestError
from gate_runner.sampling.journal import StepLog, journal_path, open_journal, sole_writer
from gate_runner.sampling.reading import answer_test
from gate_runner.sampling.requests import Sampling, schema_for
from gate_runner.sampling.rollouts import play_episode, play_rollout
from gate_runner.scoring.identity import SETTINGS_BUT_FORMAT, first_difference, readable_identity
from gate_runner.scoring.passthrough import Extras
from gate_runner.scoring.record_files import Source, file_sources, is_parquet, text_column, write_jsonl, write_parquet
from gate_runner.scoring.records import INFO_FIELDS, Record, info_field, task_schema
from gate_runner.scoring.replies import REPLY_FIELDS, Reply, by_rollout, count_cut_off, reply_lists, reply_warnings

if TYPE_CHECKING:
    from gate_runner.scoring.environment import Environment


def read_tasks(sources: Sequence[Source]) -> dict[str, Record]:
    """Return the tasks in `sources`, by id and in JSONL's layout.

    They are checked now, so that no money is spent on what cannot be scored.
    """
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
    """Yield the groups in `source`, an output or a journal, each with its task's id.

    Anything that a run of these `tasks` with this `sampling` would not have written is refused.
    """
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


def began_on_chat(output: Path) -> bool:
    """Return whether an earlier run into `output` has kept anything that it got through Chat Completions."""
    for path in (output, journal_path(output, "journal"), journal_path(output, "steps")):
        # What is wrong with a file is said when the run reads it.
        with suppress(GateRunnerError, OSError, ValueError, TypeError):
            for _, record in Source(path, str(path), parquet=path == output and is_parquet(path)).whole_records():
                return "api" not in json.loads(record.get("sampling") or "{}")
    return False


def _other_setting(group: Record, task: Record) -> str | None:
    """An episode's brief can be the same on every market, so the same question does not show the same task."""
    identities = [record["info"].get("benchmark") for record in (group, task)]
    if group.get(REPLY_FIELDS["transcript"]) is None or not all(identities):
        return None
    return first_difference(readable_identity(identities[0]), identities[1], SETTINGS_BUT_FORMAT)


def _essence(value: object) -> object:
    return value.get("as_of_index") if isinstance(value, dict) else value


def _nested(record: Record) -> dict[str, Any]:
    info = record.get("info")
    known = {name: value for name in INFO_FIELDS if (value := info_field(record, name)) is not None}
    flat = {name: value for name, value in record.items() if name not in INFO_FIELDS}
    return flat | {"info": (info if isinstance(info, dict) else {}) | known}


def write_groups(output: Path, groups: list[Record]) -> None:
    """Write `groups` to `output`, as JSONL or Parquet by its name."""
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


@dataclass(frozen=True)
class Sampled:
    """A run ends with these finished groups and these failures."""

    groups: list[Record]
    failures: dict[str, RequestError]  # For each task that `keep_going` left out.

    def reply_warnings(self) -> Iterator[str]:
        """Return a warning for each kind of fault in the replies."""
        calls = self._all("calls_used")
        return reply_warnings(
            len(self._all("completions")),
            cut_off=count_cut_off(self._all("finish_reasons")),
            reasoning_only=self._all("reasoning_only").count(True),
            prompt_cut=self._all("prompt_cut").count(True),
            unanswered=self._all("unanswered").count(True),
            calls_used=sum(calls) if calls else None,
        )

    def schema_warnings(self) -> Iterator[str]:
        """Return a warning if the run has a schema that a server need not enforce."""
        if not all(schema_for(group)["strict"] for group in self.groups):
            yield "These rules' schema has no strict form, so it is not enforced by OpenAI, nor perhaps by others."

    def _all(self, field: str) -> list[Any]:
        return [item for group in self.groups for item in by_rollout(group.get(field))]


def sample_to_file(
    model: ChatModel,
    sampling: Sampling,
    tasks: dict[str, Record],
    output: Path,
    *,
    environments: Mapping[str, "Environment"],
    concurrency: int,
    keep_going: bool,
) -> Sampled:
    """Write every task with its completions, going on from any earlier run into the same output.

    Args:
        model: The server. It is closed at the end.
        sampling: The model's name, the size of a group and the request's fields.
        tasks: The tasks, by id.
        output: A .jsonl or .parquet file.
        environments: For each task that is played as an episode, the environment with its tools.
        concurrency: The most requests in flight.
        keep_going: Leave out a task that gets no answer, where otherwise the run stops with an error.

    Returns:
        The groups that were written, and the cause for each task that was left out.
    """
    if environments and sampling.json_schema:
        raise GateRunnerError(
            "leave out --json-schema: these tasks have tools, which a schema can stop a model calling"
        )
    if environments and "tools" in sampling.parameters:
        raise GateRunnerError("leave tools out of --extra-body: these tasks have their own")
    with sole_writer(output), open_journal(output, "journal") as journal, open_journal(output, "steps") as step_journal:
        earlier = [*(file_sources(output) if output.exists() else []), journal.source]
        finished = {key: record for source in earlier for key, record in finished_groups(source, tasks, sampling)}
        with progress("sampling", "groups", len(tasks)) as bar:
            bar.update(len(finished))

            def finish(key: str, replies: list[Reply]) -> None:
                finished[key] = {**tasks[key], **sampling.stamp(), **reply_lists(replies)}
                journal.append(finished[key])
                bar.update(1)

            needed = {key: task for key, task in tasks.items() if key not in finished}
            steps = StepLog(step_journal, sampling.stamp(), needed)

            async def play(key: str, rollout: int) -> Reply:
                task = tasks[key]
                if key not in environments:
                    return await play_rollout(model, sampling, task, rollout)
                # Opening an episode may build its market.
                episode = await asyncio.to_thread(environments[key].episode, task["info"]["as_of_index"])
                is_answer = answer_test(environments[key])
                return await play_episode(model, sampling, task, rollout, episode, steps.of(task, rollout), is_answer)

            failures = asyncio.run(_collect(model, sampling, needed, play, finish, concurrency, keep_going))
        if failures and not (keep_going and finished):
            key, error = max(failures.items(), key=lambda failure: bool(failure[1].remedy))
            again = f"run the same command again to go on from the {len(finished):,} finished groups"
            raise GateRunnerError(f"task {quoted(key)} got no answer ({error}): {error.remedy or again}")
        groups = [finished[key] for key in tasks if key in finished]
        write_groups(output, groups)
        journal.is_needed = False
        step_journal.is_needed = bool(failures)
    return Sampled(groups, failures)


async def _collect(
    model: ChatModel,
    sampling: Sampling,
    tasks: dict[str, Record],
    play: Callable[[str, int], Awaitable[Reply]],
    finish: Callable[[str, list[Reply]], None],
    concurrency: int,
    keep_going: bool,
) -> dict[str, RequestError]:
    """Play every rollout, and return the failures by task.

    Rollouts start in task order, so that few groups are ever half done. Each keeps its place, and so its seed.
    """
    replies: dict[str, dict[int, Reply]] = {key: {} for key in tasks}
    failures: dict[str, RequestError] = {}
    queue = ((key, rollout) for key in tasks for rollout in range(sampling.n))

    async def work() -> None:
        for key, rollout in queue:
            if key in failures or (failures and not keep_going):
                continue
            try:
                replies[key][rollout] = await play(key, rollout)
            except RequestError as error:
                failures[key] = error
                continue
            if len(replies[key]) == sampling.n:
                finish(key, [reply for _, reply in sorted(replies.pop(key).items())])

    try:
        await asyncio.gather(*(work() for _ in range(concurrency)))
    finally:
        await model.close()
    return failures
