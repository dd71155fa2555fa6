"""Rule sets, as data. What a named set scores never changes: a new idea gets a new name."""

import os
import tomllib
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Literal

from pydantic import BaseModel, ConfigDict, Field, ValidationError

from gate_runner.errors import GateRunnerError, printable, quoted, require_choice


class Thresholds(BaseModel):
    """Where each gate stands."""

    model_config = ConfigDict(strict=True, extra="forbid", frozen=True, allow_inf_nan=False)

    dsr: float = Field(default=0.90, gt=0, lt=1)
    window_tail_score: float = -0.50
    expected_shortfall_ratio: float = Field(default=5.0, gt=0)
    active_fraction: float = Field(default=0.10, gt=0, le=1)
    active_windows: int = Field(default=4, ge=1, le=20)
    mean_active_gross_exposure: float = Field(default=0.25, gt=0, le=1)
    pbo: float = Field(default=0.25, gt=0, lt=1)


class Terms(BaseModel):
    """The part of a rule set that a user's file may override."""

    model_config = Thresholds.model_config

    cost_bps: float = Field(default=10.0, ge=0, le=1_000)
    gates: Thresholds = Thresholds()


@dataclass(frozen=True)
class Rules:
    """One rule set. The defaults are `standard`."""

    name: str
    extra_sizings: bool = False
    directions: bool = False
    fill_lag: Literal[0, 1] = 0
    charges_drift: bool = False
    allows_reentry: bool = True
    dispersion: Literal["observed", "floored", "null"] = "observed"
    least_trials: int = 1
    activity: Literal["sessions", "exposure"] = "sessions"
    reward: Literal["linear", "tiered"] = "tiered"
    most_parameters: int = 6
    complexity_scale: int = 8
    terms: Terms = field(default_factory=Terms)

    @property
    def overrides(self) -> str:
        """How the terms differ from the named set's, as JSON; empty where they do not."""
        return "" if self.terms == Terms() else self.terms.model_dump_json(exclude_defaults=True)

    @property
    def gate_names(self) -> tuple[str, ...]:
        """The gates in force. Activity comes first, so that it is the one named for an idle strategy."""
        if self.reward == "linear":
            return ("dsr", "pbo")
        exposure = ("mean_active_gross_exposure",) if self.activity == "exposure" else ()
        return ("active_fraction", "active_windows", *exposure, "dsr", "window_tail_score", "expected_shortfall_ratio")


_SIZED = Rules(
    "sized", extra_sizings=True, dispersion="floored", activity="exposure", most_parameters=9, complexity_scale=9
)
_STRICT = replace(
    _SIZED,
    name="strict",
    directions=True,
    fill_lag=1,
    charges_drift=True,
    allows_reentry=False,
    dispersion="null",
    least_trials=8,
)
RULE_SETS = {rules.name: rules for rules in (Rules("legacy", reward="linear"), Rules("standard"), _SIZED, _STRICT)}

RulesSource = str | os.PathLike[str] | Mapping[str, Any]


def load_rules(source: RulesSource) -> Rules:
    """A named rule set, or one overridden by a TOML file or by a mapping of the same shape."""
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
        terms = Terms.model_validate({key: value for key, value in settings.items() if key != "base"})
    except ValidationError as error:
        fault = error.errors()[0]
        reason = "not a setting that can be overridden" if fault["type"] == "extra_forbidden" else fault["msg"]
        raise GateRunnerError(printable(f"{'.'.join(map(str, fault['loc']))}: {reason}")) from None
    if unused := sorted(terms.gates.model_fields_set - set(base.gate_names)):
        raise GateRunnerError(f"{base.name} has no {unused[0]} gate: its gates are {', '.join(base.gate_names)}")
    return replace(base, terms=terms)
