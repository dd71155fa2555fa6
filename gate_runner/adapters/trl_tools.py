"""A research episode in the form of TRL's environments, whose public methods are the model's tools."""

from collections.abc import Callable, Mapping
from inspect import Parameter, Signature
from types import GenericAlias
from typing import Any

from gate_runner.adapters.arenas import Mixture
from gate_runner.errors import GateRunnerError
from gate_runner.records.groups import info_field
from gate_runner.research.episode import Episode
from gate_runner.research.tools import TOOLS, Tool

_HINTS = {"integer": int, "string": str, "object": dict}


class ResearchEnvironment:
    """TRL keeps one for each rollout of a batch, and resets it with the rollout's row."""

    episode: Episode

    def __init__(self, mixture: Mixture) -> None:
        self._mixture = mixture

    def reset(self, info: Mapping[str, Any] | None = None, **other_columns: object) -> None:
        if info is None:
            raise GateRunnerError("each row needs its info: keep the columns of grpo_dataset")
        self.episode = self._mixture.arena_for(info).episode(info_field({"info": info}, "as_of_index"))


def _as_method(tool: Tool) -> Callable[..., str]:
    """TRL reads a tool's schema from its signature and docstring, so both are written from ours.

    The method itself takes any arguments, so that a wrong one reaches the episode, and costs a call.
    """

    def method(self: ResearchEnvironment, /, **arguments: Any) -> str:
        return self.episode.call(tool.name, arguments)

    schema = tool.schema()["function"]["parameters"]
    hints = {name: _hint(declared) for name, declared in schema["properties"].items()}
    parameters = [
        Parameter(
            name,
            Parameter.KEYWORD_ONLY,
            annotation=hint,
            default=Parameter.empty if name in schema["required"] else None,
        )
        for name, hint in hints.items()
    ]
    meanings = [f"    {name}: {declared['description']}" for name, declared in schema["properties"].items()]
    method.__name__ = tool.name
    method.__doc__ = "\n".join([tool.meaning, "", "Args:", *meanings])
    method.__annotations__ = hints
    vars(method)["__signature__"] = Signature([Parameter("self", Parameter.POSITIONAL_ONLY), *parameters])
    return method


def _hint(schema: Mapping[str, Any]) -> object:
    return GenericAlias(list, _hint(schema["items"])) if schema["type"] == "array" else _HINTS[schema["type"]]


for _tool in TOOLS.values():
    setattr(ResearchEnvironment, _tool.name, _as_method(_tool))
