"""Rule sets have names, and users may override them. What a name scores never changes: a new idea gets a new name.

Each lists its own primitives or operators, portfolios, tools, costs, gates and metrics, so that a new one reaches none.
"""

import os
import tomllib
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path
from typing import Annotated, Any

from pydantic import BaseModel, ConfigDict, Field, ValidationError, create_model

from gate_runner.datasets.catalog import default_rules
from gate_runner.desk.episode import DeskRunner
from gate_runner.desk.language import DeskLanguage
from gate_runner.desk.tools import BACKTEST_PROGRAMS, PYTHON
from gate_runner.errors import GateRunnerError, printable, quoted, require_choice
from gate_runner.grading import gates
from gate_runner.grading.gates import GATES, Scheme
from gate_runner.grading.metrics import CORE_METRICS, MARKET_METRICS
from gate_runner.grading.rewards import GROWTH, LINEAR, PROGRAM_METRICS, TIERED
from gate_runner.languages.answers import strategy_text
from gate_runner.languages.base import Language
from gate_runner.languages.factor.language import FactorLanguage
from gate_runner.languages.factor.operators import declared
from gate_runner.languages.factor.parser import MAX_PARTS
from gate_runner.languages.factor.portfolios import BASIC_PORTFOLIOS, Portfolios
from gate_runner.languages.factor.sizing import Sizing, TurnoverLimit
from gate_runner.languages.slot import primitives
from gate_runner.languages.slot.grammar import Grammar
from gate_runner.languages.slot.language import SlotLanguage
from gate_runner.languages.strict_json import read_object
from gate_runner.markets.costs import Execution
from gate_runner.research.detailed_study import DETAILED_STUDY
from gate_runner.research.episode import ToolRunner
from gate_runner.research.language import ResearchLanguage
from gate_runner.research.tools import BACKTEST, STUDY, Budget
from gate_runner.settings import RulesSource, Settings
from gate_runner.tools.tool import Tool


@dataclass(frozen=True)
class Rules:
    name: str
    language: Language
    execution: Execution
    grading: Scheme
    budget: Budget | None = None  # For research with tools, before the answer.
    tools: tuple[Tool, ...] = ()
    detailed_tools: tuple[Tool, ...] = ()  # In their place, where a dataset asks for them.
    overrides: str = ""  # How it differs from the named set, as JSON.
    runner: type[ToolRunner] = ToolRunner  # It opens the episodes.


_MAX_BUDGET = 4_096
_BASE_GRAMMAR = Grammar(
    entry=(primitives.MomentumThreshold, primitives.MeanReversionZscore, primitives.ChannelBreakout),
    exit=(primitives.StopLoss, primitives.TrailingStop, primitives.TimeExit),
    universe_filter=(primitives.UniverseFilter,),
    sizing=(primitives.EqualWeight,),
    directions=False,
)
_SIZED_GRAMMAR = replace(
    _BASE_GRAMMAR, sizing=(primitives.EqualWeight, primitives.InverseVolatility, primitives.FractionalKelly)
)
# In a list of gates, activity comes first, so that it is the one named for an idle strategy.
_RISK_GATES = (gates.DSR, gates.WINDOW_TAIL, gates.SHORTFALL)

_STANDARD = Rules(
    "standard",
    SlotLanguage(_BASE_GRAMMAR),
    Execution(cost_bps=10.0, fill_lag=0, charges_drift=False, allows_reentry=True),
    Scheme(
        metrics=CORE_METRICS,
        gates=(gates.ACTIVE_SESSIONS, gates.ACTIVE_WINDOWS, *_RISK_GATES),
        reward=TIERED,
        dispersion="observed",
        min_trials=1,
        activity="sessions",
        max_parameters=6,
        complexity_scale=8,
    ),
)
_LEGACY = replace(
    _STANDARD,
    name="legacy",
    grading=replace(_STANDARD.grading, gates=(gates.DSR, gates.PBO), reward=LINEAR, blames_first_winner=True),
)
_SIZED = Rules(
    "sized",
    SlotLanguage(_SIZED_GRAMMAR),
    _STANDARD.execution,
    replace(
        _STANDARD.grading,
        gates=(gates.MEAN_EXPOSURE, gates.ACTIVE_WINDOWS, gates.ACTIVE_EXPOSURE, *_RISK_GATES),
        dispersion="floored",
        activity="exposure",
        max_parameters=9,
        complexity_scale=9,
    ),
)
_STRICT = Rules(
    "strict",
    SlotLanguage(replace(_SIZED_GRAMMAR, directions=True)),
    Execution(cost_bps=10.0, fill_lag=1, charges_drift=True, allows_reentry=False),
    replace(_SIZED.grading, dispersion="null", min_trials=8),
)
_OPERATOR_NAMES = (
    "abs sign log sqrt min max signed_power if_else fill_null ts_delay ts_delta ts_return ts_sum ts_mean ts_product "
    "ts_min ts_max ts_arg_min ts_arg_max ts_decay_linear ts_ema ts_std_dev ts_zscore ts_rank ts_covariance ts_corr "
    "rank demean zscore scale cs_mean group_demean group_rank "
)
_OPERATORS = tuple(map(declared, _OPERATOR_NAMES.split()))
_FACTOR = Rules(
    "factor",
    FactorLanguage(_OPERATORS, BASIC_PORTFOLIOS),
    _STRICT.execution,
    replace(
        _STRICT.grading,
        metrics=(*CORE_METRICS, *MARKET_METRICS),
        counts_total_weight=True,
        max_parameters=MAX_PARTS,
        complexity_scale=MAX_PARTS,
    ),
)
_RESEARCH = Rules(
    "research",
    ResearchLanguage(_OPERATORS, BASIC_PORTFOLIOS),
    replace(_FACTOR.execution, cost_bps=2.0),
    replace(_FACTOR.grading, metrics=(*_FACTOR.grading.metrics, *GROWTH.metrics), reward=GROWTH),
    Budget(trials=64, calls=12),
    tools=(STUDY, BACKTEST),
    detailed_tools=(DETAILED_STUDY, BACKTEST),
)
_DESK = Rules(
    "desk",
    DeskLanguage((), Portfolios(BASIC_PORTFOLIOS.weightings, (Sizing, TurnoverLimit), has_calendars=True)),
    replace(_FACTOR.execution, cost_bps=1.0),
    replace(_RESEARCH.grading, metrics=(*_FACTOR.grading.metrics, *PROGRAM_METRICS)),
    # Code can try any number of ideas, so there is no limit on trials that a model could reach.
    Budget(trials=_MAX_BUDGET, calls=24),
    tools=(PYTHON, BACKTEST_PROGRAMS),
    runner=DeskRunner,
)

RULE_SETS = {rules.name: rules for rules in (_LEGACY, _STANDARD, _SIZED, _STRICT, _FACTOR, _RESEARCH, _DESK)}

_STRICTLY = ConfigDict(strict=True, extra="forbid", frozen=True, allow_inf_nan=False)


def rules_in(settings: Settings) -> Rules:
    """Return the rule set that the `settings` name or, where they name none, their dataset's."""
    return load_rules(default_rules(settings) if settings.rules is None else settings.rules)


def rules_of_language(strategy: object) -> Rules | None:
    """Return the rule set that suits the keys of a `strategy`, as text or a dict, or None if none does."""
    written = read_object(strategy_text(strategy))
    if isinstance(written, str):
        return None
    telling_keys = {
        "source": _DESK,
        "expected_sharpe": _RESEARCH,
        "abstain": _RESEARCH,
        "signal": _FACTOR,
        "entry": _STRICT,
    }
    return next((rules for key, rules in telling_keys.items() if key in written), None)


def suited_settings(settings: Settings, strategy: object) -> Settings:
    """Return the `settings`, with the `strategy`'s rules if they name none and the dataset's cannot read it."""
    suited = rules_of_language(strategy) if settings.rules is None else None
    own = rules_in(settings).language
    if suited is None or suited.language.name == own.name or own.reads_files or suited.language.reads_files:
        return settings
    return replace(settings, rules=suited.name)


def load_rules(source: RulesSource) -> Rules:
    """Return the rule set that `source` gives: a name, a TOML file of overrides, or a mapping of them."""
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
    """Return what may be overridden, with the base set's own values as the defaults."""
    thresholds: dict[str, Any] = {
        gate.metric: (Annotated[type(gate.threshold), Field(), *gate.limits], gate.threshold)
        for gate in (*GATES, *base.grading.gates)
    }
    gates = create_model("Thresholds", __config__=_STRICTLY, **thresholds)
    budget: dict[str, Any] = {
        name: (int, Field(default, ge=1, le=_MAX_BUDGET))
        for name, default in (vars(base.budget) if base.budget else {}).items()
    }
    return create_model(
        "Terms",
        __config__=_STRICTLY,
        cost_bps=(float, Field(base.execution.cost_bps, ge=0, le=1_000)),
        gates=(gates, gates()),
        **budget,
    )
