"""The named rule sets. What a name scores never changes: a new idea gets a new name.

Each lists its own primitives, gates and metrics, so that a newly declared one reaches none of them.
"""

from dataclasses import dataclass, replace

from gate_runner.grading import gates
from gate_runner.grading.claims import CLAIM_METRICS, GROWTH
from gate_runner.grading.market_exposure import MARKET_METRICS
from gate_runner.grading.metrics import CORE_METRICS
from gate_runner.grading.rewards import LINEAR, TIERED
from gate_runner.grading.scheme import Scheme
from gate_runner.research.language import ResearchLanguage
from gate_runner.research.tools import Budget
from gate_runner.strategies.execution import Execution
from gate_runner.strategies.factors.language import FactorLanguage
from gate_runner.strategies.factors.parser import MOST_PARTS
from gate_runner.strategies.language import Language
from gate_runner.strategies.slots import primitives
from gate_runner.strategies.slots.grammar import Grammar
from gate_runner.strategies.slots.language import SlotLanguage


@dataclass(frozen=True)
class Rules:
    name: str
    language: Language
    execution: Execution
    grading: Scheme
    budget: Budget | None = None  # For research with tools, before the answer.
    overrides: str = ""  # How it differs from the named set, as JSON.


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
        least_trials=1,
        activity="sessions",
        most_parameters=6,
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
        most_parameters=9,
        complexity_scale=9,
    ),
)
_STRICT = Rules(
    "strict",
    SlotLanguage(replace(_SIZED_GRAMMAR, directions=True)),
    Execution(cost_bps=10.0, fill_lag=1, charges_drift=True, allows_reentry=False),
    replace(_SIZED.grading, dispersion="null", least_trials=8),
)
_FACTOR = Rules(
    "factor",
    FactorLanguage(),
    _STRICT.execution,
    replace(
        _STRICT.grading,
        metrics=(*CORE_METRICS, *MARKET_METRICS),
        counts_total_weight=True,
        most_parameters=MOST_PARTS,
        complexity_scale=MOST_PARTS,
    ),
)
_RESEARCH = Rules(
    "research",
    ResearchLanguage(),
    replace(_FACTOR.execution, cost_bps=2.0),
    replace(_FACTOR.grading, metrics=(*_FACTOR.grading.metrics, *CLAIM_METRICS), reward=GROWTH),
    Budget(trials=64, calls=12),
)

RULE_SETS = {rules.name: rules for rules in (_LEGACY, _STANDARD, _SIZED, _STRICT, _FACTOR, _RESEARCH)}
