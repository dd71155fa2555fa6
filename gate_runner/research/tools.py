"""The tools, declared once: what a model is told of each, and what a call of it runs."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, get_args

from gate_runner.research.trials import PERSISTENCE_ROWS, Figures, Period
from gate_runner.strategies.factors.portfolios import Portfolio
from gate_runner.strategies.factors.strategy import FactorStrategy


@dataclass(frozen=True)
class Budget:
    trials: int
    calls: int


@dataclass(frozen=True)
class Tool:
    name: str
    argument: str  # The list of trials.
    trial_schema: Callable[[], dict[str, Any]]
    meaning: str
    run: Callable[[Period, Sequence[object]], list[Figures]]

    def schema(self) -> dict[str, Any]:
        """In OpenAI's function form."""
        properties = {
            self.argument: {"type": "array", "items": self.trial_schema(), "description": "Each is one trial."},
            "start": {"type": "integer", "description": "The first row to test."},
            "end": {"type": "integer", "description": "The row after the last to test."},
        }
        parameters = {
            "type": "object",
            "properties": properties,
            "required": [self.argument],
            "additionalProperties": False,
        }
        return {
            "type": "function",
            "function": {"name": self.name, "description": self.meaning, "parameters": parameters},
        }


def _strategy_schema() -> dict[str, Any]:
    """With no references and no unions, which many servers and chat templates mishandle. The brief has the rest."""
    portfolio: dict[str, dict[str, Any]] = {}
    for model in get_args(Portfolio):
        for name, schema in model.model_json_schema()["properties"].items():
            merged = portfolio.setdefault(name, {"type": schema["type"]})
            if options := schema.get("enum") or ([schema["const"]] if "const" in schema else None):
                merged["enum"] = list(dict.fromkeys([*merged.get("enum", ()), *options]))
    whole = FactorStrategy.model_json_schema()
    properties = {name: {"type": schema.get("type", "object")} for name, schema in whole["properties"].items()}
    properties["portfolio"] |= {"properties": portfolio, "required": ["method", "direction"]}
    return {"type": "object", "properties": properties, "required": whole["required"]}


TOOLS = {
    tool.name: tool
    for tool in (
        Tool(
            "study",
            "signals",
            lambda: {"type": "string"},
            "Test signals before costs. For each: the Sharpe ratio of holding assets by its centred rank, the same for "
            "each fifth of the period, the mean return of each quintile from the lowest up (percent a year), and the "
            f"correlation of its ranks with those {PERSISTENCE_ROWS} rows earlier.",
            Period.study,
        ),
        Tool(
            "backtest",
            "strategies",
            _strategy_schema,
            "Backtest strategies. For each: its Sharpe ratio after and before costs, the net one for each fifth of the "
            "period, its turnover a year and its deepest drawdown.",
            Period.run,
        ),
    )
}


def tools_section(budget: Budget, first_row: int) -> str:
    lines = [
        "## Tools",
        f"You have {budget.trials} trials, in at most {budget.calls} calls. Each signal or strategy is one trial, "
        f"valid or not. A call tests the rows from start (by default {first_row}) up to end (by default all), so "
        "you can keep some rows back. The best of many trials looks better than it is.",
        *(f"- {tool.name}({tool.argument}, start, end): {tool.meaning}" for tool in TOOLS.values()),
    ]
    return "\n".join(lines)
