"""A *session* is a brief, tools and a budget. Sampling, MCP and the adapters drive episodes and projects through it."""

import json
from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping
from pathlib import Path
from threading import Lock
from typing import Any

import jiter

from gate_runner.errors import GateRunnerError, quoted, require_choice
from gate_runner.languages.factor.portfolios import Portfolios
from gate_runner.markets.fields import Fields
from gate_runner.tools.tool import Figures, Schema, Tool

Message = dict[str, Any]  # One message of a chat, in OpenAI's form.
_MAX_CHARACTERS = 1_000_000


class Session(ABC):
    """One model works with these `tools`, in at most so many `calls`, under a rule set with these `portfolios`.

    A subclass supplies the brief and the market, keeps the count of trials, and words the refusals.
    """

    def __init__(self, tools: Iterable[Tool], portfolios: Portfolios, calls: int) -> None:
        self.offered = {tool.name: tool for tool in tools}
        self.portfolios = portfolios
        self.calls_left = calls
        self.calls_used = 0
        self.failure: Exception | None = None  # The machine's, in a call. Some trainers show one to the model.
        self._lock = Lock()

    def keep_in(self, folder: Path) -> None:  # noqa: B027
        """Keep in this `folder` whatever a later session needs in order to go on from this one. Most need nothing."""

    @abstractmethod
    def brief(self) -> str:
        """Return the text that sets the model its task."""

    @property
    @abstractmethod
    def fields(self) -> Fields:
        """Return the rows of the market that a tool may read. They hold no hidden or sealed row."""

    @property
    @abstractmethod
    def trials_used(self) -> int:
        """Return how many trials the model has made."""

    @abstractmethod
    def call(self, name: str, arguments: Mapping[str, Any] | str) -> str:
        """Run the tool `name` on `arguments`, and return JSON text. A mistake gets an `error`, and uses no trial."""

    @property
    def tools(self) -> list[Schema]:
        """Return the tools' JSON Schemas, in OpenAI's function form."""
        return [tool.schema(self.portfolios) for tool in self.offered.values()]

    def _take_call(self) -> bool:
        """Spend a call if one is left, and return whether one was."""
        has_call = self.calls_left > 0
        self.calls_left -= has_call
        self.calls_used += has_call
        return has_call

    def read_call(self, name: object, arguments: object) -> tuple[Tool, Mapping[Any, Any]]:
        """Return the tool that a call names, and its `arguments`, which may be JSON text, as a mapping."""
        tool = self.offered[require_choice("the tool", name, self.offered)]
        if isinstance(arguments, str):
            if len(arguments) > _MAX_CHARACTERS:
                raise GateRunnerError(f"the arguments are longer than {_MAX_CHARACTERS:,} characters")
            try:
                text = arguments.encode(errors="replace")
                arguments = jiter.from_json(text, catch_duplicate_keys=True, cache_mode="keys")
            except ValueError as error:
                raise GateRunnerError(f"the arguments are not valid JSON: {quoted(str(error), 100)}") from None
        if not isinstance(arguments, Mapping):
            raise GateRunnerError("the arguments must be a JSON object")
        return tool, arguments

    def _checked_charge(self, tool: Tool, given: Mapping[str, Any], left: int, advice: str) -> int:
        """Return the trials that a call needs. If fewer are `left`, refuse it, with `advice` for when none is."""
        trials = tool.charge(self, **given) if tool.charge else 0
        if trials > left:
            advice = "ask for fewer" if left else advice
            raise GateRunnerError(f"that is {trials} trials, and {left} are left: {advice}")
        return trials


def reply_text(reply: Figures) -> str:
    """Return a tool's `reply` as the JSON text that a model reads."""
    return json.dumps(reply, separators=(",", ":"))


def max_turns(session: Session) -> int:
    """Return the most messages that a model may send: one for each call, one to learn that none is left, its answer."""
    return session.calls_used + session.calls_left + 2
