"""A *portfolio* turns a signal into target weights: by one *weighting*, and then by any further *steps*.

A weighting's docstring is what a model reads in its brief, so those of released rule sets never change.
"""

import math
from dataclasses import dataclass
from typing import TYPE_CHECKING, Literal, NamedTuple

import numpy as np
from pydantic import Field

from gate_runner._runtime.kernels import Floats, Integers, compiled, frozen_grid
from gate_runner.languages.factor.rank_kernels import ranking
from gate_runner.languages.factor.section_kernels import centred
from gate_runner.languages.strict_json import StrictModel, model_fault

if TYPE_CHECKING:
    from gate_runner.languages.factor.parser import Part, Vocabulary
    from gate_runner.languages.factor.risks import Risks


class Weighting(StrictModel):
    """A weighting is the first part of a portfolio. Each subclass has a `method` of its own, by which a strategy names
    it.
    """

    if TYPE_CHECKING:  # As real fields, they would change the order of keys in briefs and in stored trials' keys.
        method: str
        direction: str

    def targets(self, signal: Floats) -> Floats:
        """Return weights by [rebalance, asset], from a `signal` of the same shape."""
        raise NotImplementedError

    def uncapped(self, signal: Floats) -> Floats:
        """Return the weights that the `signal` asks for, before any cap on the gross weight."""
        return self.targets(signal)


class Rebalances(NamedTuple):
    """This tuple holds all that a portfolio step may know of some rebalances.

    It must read no row after each one's own.
    """

    risks: "Risks"
    rows: Integers  # The row of the close at which each is decided.
    signal: Floats  # By [rebalance, asset].
    weighting: Weighting


class PortfolioStep(StrictModel):
    """A step changes a weighting's targets. A subclass's fields are the keys of `portfolio` that set it."""

    def prepare(self, vocabulary: "Vocabulary") -> str | None:
        """Fit the step to a market with this `vocabulary`. Return why it cannot be used there, if it cannot."""
        return None

    @property
    def formulas(self) -> tuple["Part", ...]:
        """Return the formulas and group fields that it reads."""
        return ()

    @property
    def lookback(self) -> int:
        """Return how many earlier rows it needs before it can hold anything."""
        return 0

    @property
    def turnover_limit(self) -> float:
        """Return the most weight that it lets one rebalance trade."""
        return math.inf

    def adjust(self, targets: Floats, rebalances: Rebalances) -> Floats:
        """Return new `targets` for these `rebalances`, by [rebalance, asset]."""
        return targets


class TopK(Weighting):
    """long holds the k highest at 1/k each; short sells the k lowest; market_neutral does both at half size."""

    method: Literal["top_k"]
    k: int = Field(ge=1, le=2_500)
    direction: Literal["long", "short", "market_neutral"]

    def targets(self, signal: Floats) -> Floats:
        long_share = {"long": 1.0, "short": 0.0, "market_neutral": 0.5}[self.direction]
        weights = np.zeros(signal.shape)
        _add_top_weights(*ranking(frozen_grid(signal)), self.k, long_share, weights)
        return weights


class Proportional(Weighting):
    """Weights follow v, scaled to a gross weight of 1."""

    method: Literal["proportional"]
    direction: Literal["long", "short", "market_neutral", "both"]

    def targets(self, signal: Floats) -> Floats:
        return _scaled_weights(signal, self.direction, min_gross=0.0)


class Direct(Weighting):
    """Weights are v itself, scaled down where the gross weight would pass 1. The rest is cash."""

    method: Literal["direct"]
    direction: Literal["long", "short", "market_neutral", "both"]

    def targets(self, signal: Floats) -> Floats:
        return _scaled_weights(signal, self.direction, min_gross=1.0)

    def uncapped(self, signal: Floats) -> Floats:
        values = centred(frozen_grid(signal), as_zscore=False) if self.direction == "market_neutral" else signal
        return np.where(np.isfinite(values), values, 0.0).clip(*_sides(self.direction))


@dataclass(frozen=True)
class Portfolios:
    """These are the `weightings` and the `steps` that one rule set offers. Steps apply in the order of this list."""

    weightings: tuple[type[Weighting], ...]
    steps: tuple[type[PortfolioStep], ...] = ()
    has_calendars: bool = False  # A strategy may give `rebalance` in place of `rebalance_days`.

    def read_steps(self, portfolio: object, vocabulary: "Vocabulary") -> tuple[object, tuple[PortfolioStep, ...]] | str:
        """Return a written `portfolio` without its steps' keys, and the steps that it sets; or else an error."""
        if not isinstance(portfolio, dict):
            return portfolio, ()
        steps = []
        rest = dict(portfolio)
        for kind in self.steps:
            if own := {key: rest.pop(key) for key in kind.model_fields if key in rest}:
                if fault := model_fault(own, kind):
                    return f"portfolio: {fault}"
                step = kind.model_validate(own)
                if misfit := step.prepare(vocabulary):
                    return f"portfolio: {misfit}"
                # Defaults that are written out make no other strategy.
                if step.model_dump(exclude_defaults=True):
                    steps.append(step)
        return rest, tuple(steps)


BASIC_PORTFOLIOS = Portfolios((TopK, Proportional, Direct))
# Oracles and planted edges trade their signals with this weighting.
MARKET_NEUTRAL = Proportional(method="proportional", direction="market_neutral")


@compiled
def _add_top_weights(
    order: Integers, doubled: Integers, counts: Integers, k: int, long_share: float, weights: Floats
) -> None:
    """Add the top-k `weights` from a signal's ranking. Assets tied at the edge share the places that are left."""
    for row in range(len(order)):
        known = counts[row]
        places = min(k, known // 2 if long_share == 0.5 else known)
        for sign, share in ((1, long_share), (-1, 1 - long_share)):
            if places == 0 or share == 0:
                continue
            best = known - 1 if sign > 0 else 0
            edge = doubled[row, order[row, best - sign * (places - 1)]]
            full = sign * share / places
            inside = 0
            while doubled[row, order[row, best - sign * inside]] != edge:
                weights[row, order[row, best - sign * inside]] += full
                inside += 1
            # The edge's doubled place is the sum of its first and last.
            first_tied = best - sign * inside
            tied = abs(edge - 2 * first_tied) + 1
            for step in range(tied):
                weights[row, order[row, first_tied - sign * step]] += full * ((places - inside) / tied)


def _scaled_weights(signal: Floats, direction: str, *, min_gross: float) -> Floats:
    values = frozen_grid(signal)
    if direction == "market_neutral":
        values = frozen_grid(centred(values, as_zscore=False))
    return _scaled(values, *_sides(direction), min_gross)


def _sides(direction: str) -> tuple[float, float]:
    """Return the lowest and the highest weight that a `direction` allows."""
    return 0.0 if direction == "long" else -np.inf, 0.0 if direction == "short" else np.inf


@compiled
def _scaled(values: Floats, lowest: float, highest: float, min_gross: float) -> Floats:
    weights = np.empty(values.shape)
    for row in range(len(values)):
        for asset in range(values.shape[1]):
            value = values[row, asset]
            weights[row, asset] = min(max(value, lowest), highest) if abs(value) < np.inf else 0.0
        gross = 0.0
        for asset in range(values.shape[1]):
            gross += abs(weights[row, asset])
        divisor = max(gross, min_gross) if gross > 0 else 1.0
        for asset in range(values.shape[1]):
            weights[row, asset] /= divisor
    return weights
