"""One model's research on one task, and the runner that checks and runs its calls."""

import json
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property
from threading import Lock
from typing import Any, NamedTuple

import jiter

from gate_runner._runtime.forks import fork_safe
from gate_runner.errors import GateRunnerError, quoted, require_choice, require_integer
from gate_runner.languages.factor.backtest import DECISION_LAG, Backtest
from gate_runner.research.language import ResearchEngine
from gate_runner.research.tools import Budget, Period, Tool

MIN_ROWS = 10
_MAX_CHARACTERS = 1_000_000


class Request(NamedTuple):
    """A call that has been checked."""

    tool: str
    trials: list[Any]
    start: int
    end: int


@dataclass(frozen=True, eq=False)
class ToolRunner:
    engine: ResearchEngine
    budget: Budget
    tools: Mapping[str, Tool]

    def checked(self, as_of_index: int, name: object, arguments: object) -> Request:
        tool = self.tools[require_choice("the tool", name, self.tools)]
        given = _as_mapping(arguments)
        if unknown := [key for key in given if key not in (tool.argument, "start", "end")]:
            raise GateRunnerError(
                f"unknown argument {quoted(unknown[0])}: {tool.name} takes {tool.argument}, start, end"
            )
        trials = given.get(tool.argument)
        if not isinstance(trials, list | tuple) or not trials:
            raise GateRunnerError(f"{tool.argument} must be a list with at least one item")
        rows = self.engine.dataset.cutoff_row(as_of_index)
        start = self.engine.first_studied_row if given.get("start") is None else given["start"]
        end = rows if given.get("end") is None else given["end"]
        start = require_integer("start", start, 0, rows)
        end = require_integer("end", end, 0, rows)
        # The first rows have no earlier close to decide from.
        start = max(start, DECISION_LAG)
        if end - start < MIN_ROWS:
            raise GateRunnerError(f"end ({end}) must be at least {MIN_ROWS} rows after start ({start})")
        return Request(tool.name, list(trials), start, end)

    @fork_safe
    def run(self, as_of_index: int, request: Request) -> dict[str, Any]:
        """Only the rows before the cutoff are in reach here, so no reply can leak."""
        engine = self.engine
        backtest = Backtest(engine.history(as_of_index), request.start, request.end, engine.execution)
        period = Period(backtest, engine.vocabulary_of(as_of_index), engine.dataset.periods_per_year)
        return {
            "results": self.tools[request.tool].run(period, request.trials),
            "standard_error": period.standard_error,
        }


def _as_mapping(arguments: object) -> Mapping[Any, Any]:
    if isinstance(arguments, str):
        if len(arguments) > _MAX_CHARACTERS:
            raise GateRunnerError(f"the arguments are longer than {_MAX_CHARACTERS:,} characters")
        try:
            arguments = jiter.from_json(
                arguments.encode(errors="replace"), catch_duplicate_keys=True, cache_mode="keys"
            )
        except ValueError as error:
            raise GateRunnerError(f"the arguments are not valid JSON: {quoted(str(error), 100)}") from None
    if not isinstance(arguments, Mapping):
        raise GateRunnerError("the arguments must be a JSON object")
    return arguments


class Episode:
    """Made by `benchmark.episode`. It is cheap, and any number may be open at once, on any threads.

    The answer is the model's last message, which `benchmark.evaluate_group` scores.
    """

    def __init__(self, runner: ToolRunner, as_of_index: int, brief: Callable[[int], str]) -> None:
        self.as_of_index = as_of_index
        self.trials_used = 0
        self.calls_used = 0
        self._runner = runner
        self._brief = brief
        self._lock = Lock()

    @cached_property
    def question(self) -> str:
        """The brief."""
        return self._brief(self.as_of_index)

    @property
    def tools(self) -> list[dict[str, Any]]:
        """JSON Schemas, in OpenAI's function form."""
        return [tool.schema() for tool in self._runner.tools.values()]

    @property
    def trials_left(self) -> int:
        return self._runner.budget.trials - self.trials_used

    @property
    def calls_left(self) -> int:
        return self._runner.budget.calls - self.calls_used

    def call(self, name: str, arguments: Mapping[str, Any] | str) -> str:
        """Run the tool `name` on `arguments`, and return JSON text. A mistake gets an `error`, and uses only a call."""
        with self._lock:
            try:
                outcome: Request | GateRunnerError = self._charged(name, arguments)
            except GateRunnerError as error:
                outcome = error
            left = {"trials_left": self.trials_left, "calls_left": self.calls_left}
        reply = self._runner.run(self.as_of_index, outcome) if isinstance(outcome, Request) else {"error": str(outcome)}
        return json.dumps(reply | left, separators=(",", ":"))

    def _charged(self, name: object, arguments: object) -> Request:
        if not self.calls_left:
            raise GateRunnerError("no call is left: give your answer now")
        self.calls_used += 1
        request = self._runner.checked(self.as_of_index, name, arguments)
        if len(request.trials) > self.trials_left:
            advice = "ask for fewer" if self.trials_left else "give your answer now"
            raise GateRunnerError(f"that is {len(request.trials)} trials, and {self.trials_left} are left: {advice}")
        self.trials_used += len(request.trials)
        return request


def max_turns(episode: Episode) -> int:
    """A model's message for each call, one that is told that no call is left, and the answer."""
    return episode.calls_used + episode.calls_left + 2
