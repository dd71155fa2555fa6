"""The *desk*: where episodes' calls are checked and run. It keeps nothing about any episode."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import jiter

from gate_runner.errors import GateRunnerError, quoted, require_choice, require_integer
from gate_runner.forks import fork_safe
from gate_runner.research.language import ResearchEngine
from gate_runner.research.tools import TOOLS, Budget
from gate_runner.research.trials import Period
from gate_runner.strategies.factors.backtest import DECISION_LAG, Backtest

LEAST_ROWS = 10
_MOST_CHARACTERS = 1_000_000


class Request(NamedTuple):
    """A call that has been checked."""

    tool: str
    trials: list[Any]
    start: int
    end: int


@dataclass(frozen=True)
class Desk:
    engine: ResearchEngine
    budget: Budget

    def checked(self, as_of_index: int, name: object, arguments: object) -> Request:
        tool = TOOLS[require_choice("the tool", name, TOOLS)]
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
        if end - start < LEAST_ROWS:
            raise GateRunnerError(f"end ({end}) must be at least {LEAST_ROWS} rows after start ({start})")
        return Request(tool.name, list(trials), start, end)

    @fork_safe
    def run(self, as_of_index: int, request: Request) -> dict[str, Any]:
        """Only the rows before the cutoff are in reach here, so no reply can leak."""
        engine = self.engine
        backtest = Backtest(engine.history(as_of_index), request.start, request.end, engine.fee_bps)
        period = Period(backtest, engine.vocabulary, engine.dataset.periods_per_year)
        return {"results": TOOLS[request.tool].run(period, request.trials), "standard_error": period.standard_error}


def _as_mapping(arguments: object) -> Mapping[Any, Any]:
    if isinstance(arguments, str):
        if len(arguments) > _MOST_CHARACTERS:
            raise GateRunnerError(f"the arguments are longer than {_MOST_CHARACTERS:,} characters")
        try:
            arguments = jiter.from_json(
                arguments.encode(errors="replace"), catch_duplicate_keys=True, cache_mode="keys"
            )
        except ValueError as error:
            raise GateRunnerError(f"the arguments are not valid JSON: {quoted(str(error), 100)}") from None
    if not isinstance(arguments, Mapping):
        raise GateRunnerError("the arguments must be a JSON object")
    return arguments
