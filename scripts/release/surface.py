"""What a program may rely on: flags, arguments and members, with their defaults."""

import inspect
from collections.abc import Callable, Iterator
from importlib import import_module
from typing import Any

import typer

from gate_runner import GateRunnerError
from gate_runner.cli import app

PUBLIC_NAMES = {
    "gate_runner": ("GateRunnerBenchmark",),
    "gate_runner_core": ("GateRunnerBenchmark",),
    "gate_runner.analysis": ("baselines", "explain", "planted_truth", "read_results", "reference_policy", "report"),
    "gate_runner.adapters.trl": ("grpo_dataset", "GateRunnerReward"),
    "gate_runner.adapters.inspect": ("gate_runner",),
    "gate_runner.adapters.verifiers": ("GateRunnerTasksetConfig", "GateRunnerAgentConfig", "GateRunnerEnvConfig"),
    "gate_runner.adapters.verifiers_legacy": ("load_environment",),
}


def commands() -> Iterator[tuple[str, Any]]:
    return _commands("gate-runner", typer.main.get_command(app))


def definitions(module_name: str) -> dict[str, Any] | None:
    """None where the module's platform is not installed."""
    try:
        module = import_module(module_name)
    except (GateRunnerError, ImportError):
        return None
    return {name: _definition(getattr(module, name)) for name in PUBLIC_NAMES[module_name] if hasattr(module, name)}


def _commands(name: str, command: Any) -> Iterator[tuple[str, Any]]:
    flags = {
        flag: {"default": _default(option.default), "is_flag": getattr(option, "is_flag", False)}
        | {"repeats": option.multiple, "values": option.nargs}
        for option in command.params
        for flag in (*option.opts, *option.secondary_opts)
    }
    # A list may not grow, so a new flag that must be given is a difference.
    yield f"flags of {name}", flags | {"required": sorted(option.opts for option in command.params if option.required)}
    for child_name, child in getattr(command, "commands", {}).items():
        yield from _commands(f"{name} {child_name}", child)


def _definition(value: Any) -> dict[str, Any]:
    if hasattr(value, "model_fields"):
        return {name: _default(field.default) for name, field in value.model_fields.items()}
    if not inspect.isclass(value):
        return arguments(value)
    members = {name: member for name, member in inspect.getmembers(value) if not name.startswith("_")}
    described = {name: arguments(member) if callable(member) else "a value" for name, member in members.items()}
    return described | {"()": arguments(value)}


def arguments(function: Callable[..., Any]) -> dict[str, Any]:
    described: dict[str, Any] = {}
    required = []
    for position, parameter in enumerate(inspect.signature(function).parameters.values()):
        described[parameter.name] = {"default": _default(parameter.default)}
        if parameter.kind in (parameter.POSITIONAL_ONLY, parameter.POSITIONAL_OR_KEYWORD):
            described[parameter.name]["position"] = position
        if parameter.kind in (parameter.KEYWORD_ONLY, parameter.POSITIONAL_OR_KEYWORD):
            described[parameter.name]["by_name"] = True
            if parameter.default is parameter.empty:
                required.append(parameter.name)
    return described | {"required": required}


def _default(value: Any) -> Any:
    return value.model_dump(mode="json") if hasattr(value, "model_dump") else repr(value)
