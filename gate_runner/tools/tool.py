"""A *tool* is a schema, a charge and a function. Episodes and projects declare theirs alike."""

from collections.abc import Callable, Mapping, Sequence
from copy import deepcopy
from dataclasses import dataclass
from functools import cache
from typing import Any, TypeVar

from gate_runner.languages.factor.portfolios import Portfolios
from gate_runner.languages.factor.strategy import FactorStrategy, with_weightings
from gate_runner.languages.strict_json import read_object

Figures = dict[str, Any]  # A tool's reply, or a part of one, as JSON's values.
Schema = dict[str, Any]
_Trial = TypeVar("_Trial")


@dataclass(frozen=True)
class Tool:
    """A model calls a tool by its `name`, and is told its `meaning`.

    Attributes:
        run: It takes the session and the call's arguments as keywords, and returns the reply.
        parameters: It takes the rule set's portfolios, and returns each argument's JSON Schema by name.
        required: A call must give these arguments.
        charge: It takes what `run` takes, and returns the trials that the call needs. It may refuse the call with a
            `GateRunnerError`, which spends no trial. Without one, a call is charged only as a call.
    """

    name: str
    meaning: str
    run: Callable[..., Figures]
    parameters: Callable[[Portfolios], Mapping[str, Schema]]
    required: tuple[str, ...] = ()
    charge: Callable[..., int] | None = None

    def schema(self, portfolios: Portfolios) -> Schema:
        """Return the tool in OpenAI's function form, for a rule set that has these `portfolios`."""
        parameters: Schema = {"type": "object", "properties": deepcopy(self.parameters(portfolios))}
        parameters |= {"required": list(self.required), "additionalProperties": False}
        function = {"name": self.name, "description": self.meaning, "parameters": parameters}
        return {"type": "function", "function": function}


def trials_schema(item: Schema) -> Schema:
    """Return the schema of a list of trials, each of which has the schema `item`."""
    return {"type": "array", "items": item, "description": "Each is one trial."}


def signal_schema(portfolios: Portfolios) -> Schema:
    """Return a signal's schema, which is the same for any `portfolios`."""
    return {"type": "string"}


@cache
def strategy_schema(portfolios: Portfolios) -> Schema:
    """Return a strategy's schema with no references or unions, which many servers and chat templates mishandle."""
    portfolio: dict[str, Schema] = {}
    for model in (*portfolios.weightings, *portfolios.steps):
        for name, schema in model.model_json_schema()["properties"].items():
            # An optional key is a union whose first choice is its own type.
            schema = schema.get("anyOf", [schema])[0]
            merged = portfolio.setdefault(name, {"type": schema.get("type", "object")})
            if "items" in schema:
                merged["items"] = {"type": schema["items"].get("type", "object")}
            if options := schema.get("enum") or ([schema["const"]] if "const" in schema else None):
                merged["enum"] = list(dict.fromkeys([*merged.get("enum", ()), *options]))
    whole = with_weightings(FactorStrategy, portfolios).model_json_schema()
    properties = {name: {"type": schema.get("type", "object")} for name, schema in whole["properties"].items()}
    properties["portfolio"] |= {"properties": portfolio, "required": ["method", "direction"]}
    return {"type": "object", "properties": properties, "required": whole["required"]}


def unclaimed_strategy(written: object) -> dict[str, Any] | str:
    """Return the strategy that a model has `written`, as an object or as JSON text, without any claim; or an error."""
    if isinstance(written, str) and isinstance(written := read_object(written), str):
        return written.replace("completion", "strategy")
    if not isinstance(written, dict):
        return "a strategy must be a JSON object"
    return {key: value for key, value in written.items() if key != "expected_sharpe"}


def results_in_place(trials: Sequence[_Trial | str], measure: Callable[[list[_Trial]], list[Figures]]) -> list[Figures]:
    """Return a result for each of the `trials`. The valid ones go to `measure` together, and text is an error."""
    valid = [trial for trial in trials if not isinstance(trial, str)]
    measured = iter(measure(valid) if valid else ())
    return [{"error": trial} if isinstance(trial, str) else next(measured) for trial in trials]
