"""One model's research on one task. Every platform plays through this class."""

import json
from collections.abc import Callable, Mapping
from functools import cached_property
from threading import Lock
from typing import Any

from gate_runner.errors import GateRunnerError
from gate_runner.research.desk import Desk, Request
from gate_runner.research.tools import TOOLS


class Episode:
    """Made by `benchmark.episode`. It is cheap, and any number may be open at once, on any threads.

    The answer is the model's last message, which `benchmark.evaluate_group` scores.
    """

    def __init__(self, desk: Desk, as_of_index: int, brief: Callable[[int], str]) -> None:
        self.as_of_index = as_of_index
        self.trials_used = 0
        self.calls_used = 0
        self._desk = desk
        self._brief = brief
        self._lock = Lock()

    @cached_property
    def question(self) -> str:
        """The brief."""
        return self._brief(self.as_of_index)

    @property
    def tools(self) -> list[dict[str, Any]]:
        """JSON Schemas, in OpenAI's function form."""
        return [tool.schema() for tool in TOOLS.values()]

    @property
    def trials_left(self) -> int:
        return self._desk.budget.trials - self.trials_used

    @property
    def calls_left(self) -> int:
        return self._desk.budget.calls - self.calls_used

    def call(self, name: str, arguments: Mapping[str, Any] | str) -> str:
        """Run a tool, and return JSON text. It never raises: a mistake gets an `error`, and uses only a call."""
        with self._lock:
            try:
                outcome: Request | GateRunnerError = self._charged(name, arguments)
            except GateRunnerError as error:
                outcome = error
            left = {"trials_left": self.trials_left, "calls_left": self.calls_left}
        reply = self._desk.run(self.as_of_index, outcome) if isinstance(outcome, Request) else {"error": str(outcome)}
        return json.dumps(reply | left, separators=(",", ":"))

    def _charged(self, name: object, arguments: object) -> Request:
        if not self.calls_left:
            raise GateRunnerError("no call is left: give your answer now")
        self.calls_used += 1
        request = self._desk.checked(self.as_of_index, name, arguments)
        if len(request.trials) > self.trials_left:
            advice = "ask for fewer" if self.trials_left else "give your answer now"
            raise GateRunnerError(f"that is {len(request.trials)} trials, and {self.trials_left} are left: {advice}")
        self.trials_used += len(request.trials)
        return request


def most_turns(episode: Episode) -> int:
    """A model's message for each call, one that is told that no call is left, and the answer."""
    return episode.calls_used + episode.calls_left + 2
