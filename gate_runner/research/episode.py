"""An *episode* is the session in which one model researches one task of a benchmark."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from gate_runner._runtime.forks import fork_safe
from gate_runner.errors import GateRunnerError, quoted, require_integer
from gate_runner.languages.factor.backtest import DECISION_LAG, Backtest
from gate_runner.markets.fields import Fields
from gate_runner.research.language import ResearchEngine
from gate_runner.research.tools import Budget, Measure, Period
from gate_runner.tools.session import Session, reply_text
from gate_runner.tools.tool import Figures, Tool

MIN_ROWS = 10


@dataclass(frozen=True, eq=False)
class ToolRunner:
    """All the episodes of one environment share its `engine`, its `budget` and its `tools`."""

    engine: ResearchEngine
    budget: Budget
    tools: tuple[Tool, ...]

    def episode(self, as_of_index: int, brief: Callable[[int], str]) -> "Episode":
        """Return a new episode on a task, whose question comes from `brief`."""
        return Episode(self, as_of_index, brief)

    def budget_words(self) -> str:
        """Return the sentences of a brief that state the budget."""
        return (
            f"You have {self.budget.trials} trials, in at most {self.budget.calls} calls. Each signal or "
            "strategy is one trial, valid or not. A call tests the rows from start (by default "
            f"{self.engine.first_studied_row}) up to end (by default all), so you can keep some rows back. The best of "
            "many trials looks better than it is."
        )

    def tools_section(self) -> str:
        """Return the section of a brief that states the budget and describes the tools."""
        portfolios = self.engine.vocabulary.portfolios
        lines = (f"- {tool.name}({', '.join(tool.parameters(portfolios))}): {tool.meaning}" for tool in self.tools)
        return "\n".join(["## Tools", self.budget_words(), *lines])

    @fork_safe
    def run(self, as_of_index: int, measure: Measure, trials: Sequence[object], start: int, end: int) -> Figures:
        """Return the reply for these `trials`. Only the rows before the cutoff are in reach, so none can leak."""
        engine = self.engine
        backtest = Backtest(engine.history(as_of_index), start, end, engine.execution)
        period = Period(backtest, engine.vocabulary_of(as_of_index), engine.dataset.periods_per_year)
        return {"results": measure(period, trials), "standard_error": period.standard_error}


class Episode(Session):
    """`benchmark.episode` makes an episode. It is cheap, and any number may be open at once, on any threads.

    The answer is the model's last message, which `benchmark.evaluate_group` scores.
    """

    trials_used = 0

    def __init__(self, runner: ToolRunner, as_of_index: int, brief: Callable[[int], str]) -> None:
        super().__init__(runner.tools, runner.engine.vocabulary.portfolios, runner.budget.calls)
        self.as_of_index = as_of_index
        self.runner = runner
        self._brief = brief

    def brief(self) -> str:
        """Return the text that sets the model its task."""
        return self._brief(self.as_of_index)

    @cached_property
    def question(self) -> str:
        """Return the brief, which is written only once."""
        return self.brief()

    @property
    def fields(self) -> Fields:
        return self.runner.engine.history(self.as_of_index)

    @property
    def trials_left(self) -> int:
        """Return how many more trials the budget allows."""
        return self.runner.budget.trials - self.trials_used

    @property
    def budget_left(self) -> dict[str, int]:
        """Return what is left of the budget, as each reply gives it."""
        return {"trials_left": self.trials_left, "calls_left": self.calls_left}

    def call(self, name: str, arguments: Mapping[str, Any] | str) -> str:
        """Run the tool `name` on `arguments`, and return JSON text. A mistake gets an `error`, and uses only a call."""
        with self._lock:
            try:
                tool, given = self._charged(name, arguments)
            except GateRunnerError as error:
                return reply_text({"error": str(error)} | self.budget_left)
            left = self.budget_left
        # A failure from here on is not the model's, so it is raised and not scored.
        return reply_text(tool.run(self, **given) | self._left_after(left))

    def _left_after(self, left: dict[str, int]) -> dict[str, int]:
        """Return the budget for a reply, given what was `left` once its call was charged."""
        return left

    def checked_rows(self, given: Mapping[str, Any]) -> tuple[int, int]:
        """Return the `start` and `end` of the rows that the `given` arguments ask for, or refuse them."""
        engine = self.runner.engine
        rows = engine.dataset.cutoff_row(self.as_of_index)
        start = engine.first_studied_row if given.get("start") is None else given["start"]
        # The first rows have no earlier close to decide from.
        start = max(require_integer("start", start, 0, rows), DECISION_LAG)
        end = rows if given.get("end") is None else require_integer("end", given["end"], 0, rows)
        if end - start < MIN_ROWS:
            raise GateRunnerError(f"end ({end}) must be at least {MIN_ROWS} rows after start ({start})")
        return start, end

    def _charged(self, name: object, arguments: object) -> tuple[Tool, dict[str, Any]]:
        if not self._take_call():
            raise GateRunnerError("no call is left: give your answer now")
        tool, written = self.read_call(name, arguments)
        parameters = tool.parameters(self.portfolios)
        if unknown := [key for key in written if key not in parameters]:
            takes = ", ".join(parameters) or "no argument"
            raise GateRunnerError(f"unknown argument {quoted(unknown[0])}: {tool.name} takes {takes}")
        given = {key: value for key, value in written.items() if value is not None}
        for key in tool.required:
            if parameters[key].get("type") == "array" and not (isinstance(given.get(key), list | tuple) and given[key]):
                raise GateRunnerError(f"{key} must be a list with at least one item")
            if key not in given:
                raise GateRunnerError(f"{tool.name} needs the argument {key}")
        self.trials_used += self._checked_charge(tool, given, self.trials_left, "give your answer now")
        return tool, given
