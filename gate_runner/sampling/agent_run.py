"""An agent takes a suite's tasks one at a time, and is told nothing but briefs and tools' replies.

All that it has seen is on disk before it sees it. So a restart gives it neither another task nor a new budget.
"""

import json
import secrets
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path

from gate_runner.errors import GateRunnerError, quoted
from gate_runner.research.episode import Episode
from gate_runner.sampling.journal import Journal, open_journal, sole_writer
from gate_runner.sampling.tool_calls import kept_message, tool_message
from gate_runner.scoring.environment import Environment
from gate_runner.scoring.identity import first_difference, readable_identity
from gate_runner.scoring.record_files import Source, file_sources, write_jsonl
from gate_runner.scoring.records import Record, info_field
from gate_runner.scoring.replies import Reply, reply_lists
from gate_runner.scoring.suites import AGENT_FIELDS
from gate_runner.tools.session import Message

MAX_ANSWER_CHARACTERS = 1_000_000
_SPLIT = "eval"


@dataclass
class _OpenTask:
    episode: Episode
    # By this an agent names the task. It is random, so it tells nothing of the market.
    handle: str = field(default_factory=lambda: f"task-{secrets.token_hex(4)}")
    calls: list[dict[str, str]] = field(default_factory=list)  # Each one's `name`, `arguments` and `reply`.


class AgentRun:
    """This tracks an agent's progress through a suite. `open_agent_run` makes one."""

    def __init__(self, environment: Environment, tasks: int, stamp: Record, output: Path, steps: Journal) -> None:
        self.tools = environment.tools
        self._environment = environment
        self._numbers = {
            cutoff: number for number, cutoff in enumerate(environment.dataset.first_cutoffs(_SPLIT, tasks))
        }
        self._stamp = stamp
        self._output = output
        self._steps = steps
        sources = file_sources(output) if output.exists() else []
        self._finished = {cutoff: group for source in sources for cutoff, group in self._own_records(source)}
        self._open: _OpenTask | None = None
        for cutoff, step in self._own_records(steps.source):
            if cutoff not in self._finished:
                self._open = self._open or _OpenTask(self._episode(cutoff))
                self._open.handle = step.get("handle", self._open.handle)
                if call := step.get("call"):
                    # The reply is known. This spends the budget again.
                    self._open.episode.call(call["name"], call["arguments"])
                    self._open.calls.append(call)

    @property
    def tasks_left(self) -> int:
        """Return how many tasks have no answer yet."""
        return len(self._numbers) - len(self._finished)

    def next_task(self) -> list[str]:
        """Return the brief, and how the task stands.

        It is the same task until it is answered, so none can be skipped.
        """
        if not self.tasks_left:
            return [json.dumps({"tasks_left": 0})]
        if self._open is None:
            # In a fixed order, a task's place would tell which market it is.
            episode = self._episode(secrets.choice([*self._numbers.keys() - self._finished.keys()]))
            task = _OpenTask(episode)
            self._log(task)
            self._open = task
        episode = self._open.episode
        standing = {
            "task": self._open.handle,
            "how_to_answer": "Give your answer to the tool submit, and not in a message.",
            "tasks_left": self.tasks_left,
            **episode.budget_left,
            "earlier_calls": self._open.calls,
        }
        return [episode.question, json.dumps(standing)]

    def call(self, name: str, arguments: str, handle: object = None) -> str:
        """Run the tool `name` on the open task, with `arguments` as JSON text, and return its reply.

        A `handle` that is not the open task's is refused, at no cost.
        """
        task = self._require_open(handle)
        is_charged = task.episode.calls_left > 0
        reply = task.episode.call(name, arguments)
        if is_charged:
            call = {"name": name, "arguments": arguments, "reply": reply}
            self._log(task, call=call)
            task.calls.append(call)
        return reply

    def submit(self, answer: str, handle: object = None) -> str:
        """Record `answer` for good, and return JSON text with the tasks left. It does not say if that is valid.

        A `handle` that is not the open task's is refused, so an answer that is sent twice cannot close the next task.
        """
        task = self._require_open(handle)
        if len(answer) > MAX_ANSWER_CHARACTERS:
            raise GateRunnerError(f"the answer is longer than {MAX_ANSWER_CHARACTERS:,} characters")
        cutoff = task.episode.as_of_index
        asked = self._environment.task(_SPLIT, self._numbers[cutoff], cutoff).to_dict()
        finished = self._finished | {cutoff: {**asked, **self._stamp, **reply_lists([_reply(task, answer)])}}
        # The output is whole after every answer, because clients often end a server by killing it.
        write_jsonl(self._output, (finished[cutoff] for cutoff in self._numbers if cutoff in finished))
        self._finished = finished
        self._open = None
        self._steps.clear()
        return json.dumps({"recorded": True, "tasks_left": self.tasks_left})

    def _episode(self, cutoff: int) -> Episode:
        episode = self._environment.episode(cutoff)
        episode.keep_in(self._steps.folder / str(cutoff))
        return episode

    def _require_open(self, handle: object) -> _OpenTask:
        if self._open is None:
            raise GateRunnerError("no task is open: call next_task" if self.tasks_left else "every task is answered")
        if handle not in (None, self._open.handle):
            raise GateRunnerError(f"the task {quoted(handle)} is answered or unknown: call next_task for the open one")
        return self._open

    def _log(self, task: _OpenTask, **step: object) -> None:
        info = {"as_of_index": task.episode.as_of_index, "benchmark": self._environment.identity}
        self._steps.append({**self._stamp, "info": info, "handle": task.handle, **step})

    def _own_records(self, source: Source) -> Iterator[tuple[int, Record]]:
        """Yield the records of `source` with their cutoffs.

        Anything that this run would not have written is refused.
        """
        for number, record in source.whole_records():
            if "results" in record:
                raise GateRunnerError(f"{source.name} holds scores, which playing would erase: choose another output")
            other = next((name for name, value in self._stamp.items() if record.get(name) != value), None)
            other = other or first_difference(
                readable_identity(info_field(record, "benchmark")), self._environment.identity
            )
            if other:
                raise GateRunnerError(
                    f"{source.place(number)} is from a run with another {other}: choose another output"
                )
            cutoff = self._environment.dataset.checked_cutoff(info_field(record, "as_of_index"))
            if cutoff not in self._numbers:
                raise GateRunnerError(
                    f"{source.place(number)} has a task beyond the first {len(self._numbers):,}: raise --examples"
                )
            yield cutoff, record


@contextmanager
def open_agent_run(environment: Environment, suite: str, tasks: int, model: str, output: Path) -> Iterator[AgentRun]:
    """Start an agent's run, or go on with the one in `output`.

    Args:
        environment: The suite's environment.
        suite: Its name, for the records.
        tasks: How many of its eval tasks to play.
        model: The agent's name, for the records.
        output: A .jsonl file, which is whole after every answer.

    Yields:
        The run, while this process holds the output's lock.
    """
    if output.suffix.lower() != ".jsonl":
        raise GateRunnerError(f"{output}: the name must end in .jsonl")
    stamp = {"model": model, "suite": suite, "sampling": json.dumps({**AGENT_FIELDS, "n": 1})}
    with sole_writer(output), open_journal(output, "steps") as steps:
        yield AgentRun(environment, tasks, stamp, output, steps)


def _reply(task: _OpenTask, answer: str) -> Reply:
    transcript: list[Message] = []
    for turn, call in enumerate(task.calls):
        asking = kept_message({"tool_calls": [{"function": call}]}, turn)
        transcript += [asking, tool_message(asking["tool_calls"][0], call["reply"])]
    return Reply(
        completion=answer,
        transcript=[*transcript, {"role": "assistant", "content": answer}],
        trials_used=task.episode.trials_used,
        calls_used=task.episode.calls_used,
        unanswered=False,
    )
