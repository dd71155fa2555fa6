"""A rule set by its name, or overridden by a user's TOML file or mapping."""

import os
import tomllib
from collections.abc import Mapping
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import Annotated, Any

from pydantic import BaseModel, ConfigDict, Field, ValidationError, create_model

from gate_runner.errors import GateRunnerError, printable, quoted, require_choice
from gate_runner.grading.gates import GATES
from gate_runner.research.tools import Budget
from gate_runner.rules.sets import RULE_SETS, Rules
from gate_runner.settings import RulesSource

_MOST_BUDGET = 4_096
_STRICTLY = ConfigDict(strict=True, extra="forbid", frozen=True, allow_inf_nan=False)


def load_rules(source: RulesSource) -> Rules:
    if isinstance(source, Mapping):
        return _overridden(source)
    if isinstance(source, str) and source in RULE_SETS:
        return RULE_SETS[source]
    if not isinstance(source, str | os.PathLike) or Path(source).suffix.lower() != ".toml":
        raise GateRunnerError(f"rules must be one of {', '.join(RULE_SETS)} or a .toml file, not {quoted(source)}")
    try:
        return _overridden(tomllib.loads(Path(source).read_text(encoding="utf-8-sig")))
    except OSError as error:
        raise GateRunnerError(f"{source}: {error.strerror}") from None
    except ValueError as error:
        raise GateRunnerError(f"{source}: {error}") from None


def _overridden(settings: Mapping[str, Any]) -> Rules:
    base = RULE_SETS[require_choice("base", settings.get("base"), RULE_SETS)]
    try:
        terms: Any = _terms_model(base).model_validate({key: settings[key] for key in settings if key != "base"})
    except ValidationError as error:
        fault = error.errors()[0]
        reason = "not a setting that can be overridden" if fault["type"] == "extra_forbidden" else fault["msg"]
        raise GateRunnerError(printable(f"{'.'.join(map(str, fault['loc']))}: {reason}")) from None
    names = base.grading.gate_names
    if unused := sorted(terms.gates.model_fields_set - set(names)):
        raise GateRunnerError(f"{base.name} has no {unused[0]} gate: its gates are {', '.join(names)}")
    gates = tuple(replace(gate, threshold=getattr(terms.gates, gate.metric)) for gate in base.grading.gates)
    return replace(
        base,
        execution=replace(base.execution, cost_bps=terms.cost_bps),
        grading=replace(base.grading, gates=gates),
        budget=base.budget and Budget(terms.trials, terms.calls),
        overrides="" if terms.model_dump(exclude_defaults=True) == {} else terms.model_dump_json(exclude_defaults=True),
    )


@cache
def _terms_model(base: Rules) -> type[BaseModel]:
    """What may be overridden, with the base set's own values as the defaults."""
    thresholds: dict[str, Any] = {
        gate.metric: (Annotated[type(gate.threshold), Field(), *gate.limits], gate.threshold)
        for gate in (*GATES, *base.grading.gates)
    }
    gates = create_model("Thresholds", __config__=_STRICTLY, **thresholds)
    budget: dict[str, Any] = {
        name: (int, Field(default, ge=1, le=_MOST_BUDGET))
        for name, default in (vars(base.budget) if base.budget else {}).items()
    }
    return create_model(
        "Terms",
        __config__=_STRICTLY,
        cost_bps=(float, Field(base.execution.cost_bps, ge=0, le=1_000)),
        gates=(gates, gates()),
        **budget,
    )
