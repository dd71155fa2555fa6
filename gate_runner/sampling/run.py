"""One sampling run: which groups are still needed, getting them, and what the user should know of them."""

import asyncio
import json
from collections.abc import Awaitable, Callable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from gate_runner.adapters.openai import ChatModel, RequestError
from gate_runner.errors import GateRunnerError, quoted
from gate_runner.progress import progress
from gate_runner.records.groups import Record
from gate_runner.records.reading import file_sources
from gate_runner.records.replies import Reply, by_rollout, count_cut_off, reply_lists, reply_warnings
from gate_runner.sampling.episodes import play_episode
from gate_runner.sampling.files import finished_groups, write_groups
from gate_runner.sampling.journal import open_journal, sole_writer
from gate_runner.sampling.requests import Sampling, schema_for
from gate_runner.sampling.rollout import play_rollout
from gate_runner.sampling.steps import StepLog

if TYPE_CHECKING:
    from gate_runner.arena import Arena


@dataclass(frozen=True)
class Sampled:
    groups: list[Record]
    failures: dict[str, RequestError]  # For each task that `keep_going` left out.

    def reply_warnings(self) -> Iterator[str]:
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
        """For a run with a schema: the signs that it bound nothing."""
        if not all(schema_for(group)["strict"] for group in self.groups):
            yield "These rules' schema has no strict form, so it is not enforced by OpenAI, nor perhaps by others."
        replies = zip(self._all("completions"), self._all("finish_reasons"), strict=False)
        whole = [text for text, reason in replies if text and reason == "stop"]
        if loose := sum(not _is_json(text.rpartition("</think>")[2]) for text in whole):
            yield f"{loose:,} of {len(whole):,} finished replies are not JSON: --json-schema is not enforced here."

    def _all(self, field: str) -> list[Any]:
        return [item for group in self.groups for item in by_rollout(group.get(field))]


def sample_to_file(
    model: ChatModel,
    sampling: Sampling,
    tasks: dict[str, Record],
    output: Path,
    *,
    arenas: Mapping[str, "Arena"],
    concurrency: int,
    keep_going: bool,
) -> Sampled:
    """Write every task with its completions. The tasks that are in `arenas` are played as episodes."""
    if arenas and sampling.json_schema:
        raise GateRunnerError(
            "leave out --json-schema: these tasks have tools, which a schema can stop a model calling"
        )
    if arenas and "tools" in sampling.parameters:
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

            def play(key: str, rollout: int) -> Awaitable[Reply]:
                task = tasks[key]
                if key not in arenas:
                    return play_rollout(model, sampling, task, rollout)
                episode = arenas[key].episode(task["info"]["as_of_index"])
                return play_episode(model, sampling, task, rollout, episode, steps.of(task, rollout))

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
    """Rollouts start in task order, so that few groups are ever half done. Each keeps its place, and so its seed."""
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


def _is_json(text: str) -> bool:
    try:
        json.loads(text)
    except (ValueError, RecursionError):
        return False
    return True
