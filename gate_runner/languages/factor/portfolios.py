"""A *portfolio* turns a signal into target weights: by one *weighting*, and then by any further *steps*.

A weighting's docstring is what a model reads in its brief, so those of released rule sets never change.
"""

from dataclasses import dataclass
from typing import TYPE_CHECKING, ClassVar, Literal, NamedTuple

import numpy as np
from pydantic import Field

from gate_runner._runtime.kernels import Floats, Integers, compiled, frozen_grid
from gate_runner.languages.factor.rank_kernels import ranking
from gate_runner.languages.factor.section_kernels import centred
from gate_runner.languages.strict_json import StrictModel, model_fault
from gate_runner.markets.fields import Fields

if TYPE_CHECKING:
    from gate_runner.languages.factor.parser import Vocabulary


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


class Rebalances(NamedTuple):
    """This tuple holds all that a portfolio step may know of some rebalances.

    It must read no row after each one's own.
    """

    fields: Fields
    rows: Integers  # The row of the close at which each is decided.
    signal: Floats  # By [rebalance, asset].


class PortfolioStep(StrictModel):
    """A step changes a weighting's targets. A subclass's fields are the keys of `portfolio` that set it."""

    # Whether it has a `trade`. A strategy with such a step is run one rebalance at a time, which is slower.
    sees_holdings: ClassVar[bool] = False

    def fault(self, vocabulary: "Vocabulary") -> str | None:
        """Return why the step cannot be used in a market with this `vocabulary`, if it cannot."""
        return None

    def adjust(self, targets: Floats, rebalances: Rebalances) -> Floats:
        """Return new `targets` for these `rebalances`, by [rebalance, asset]."""
        return targets

    def trade(self, target: Floats, held: Floats) -> Floats:
        """Return the weights to trade to, by asset, given one rebalance's `target` and the weights that are `held`."""
        return target


class TopK(Weighting):
    """long holds the k highest at 1/k each; short sells the k lowest; market_neutral does both at half size."""

    method: Literal["top_k"]
    k: int = Field(ge=1, le=2_500)
    direction: Literal["long", "short", "market_neutral"]

    def targets(self, signal: Floats) -> Floats:
        long_share = {"long": 1.0, "short": 0.0, "market_neutral": 0.5}[self.direction]
        return _top_weights(*ranking(frozen_grid(signal)), self.k, long_share)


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


@dataclass(frozen=True)
class Portfolios:
    """These are the `weightings` and the `steps` that one rule set offers. Steps apply in the order of this list."""

    weightings: tuple[type[Weighting], ...]
    steps: tuple[type[PortfolioStep], ...] = ()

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
                steps.append(step := kind.model_validate(own))
                if misfit := step.fault(vocabulary):
                    return f"portfolio: {misfit}"
        return rest, tuple(steps)


BASIC_PORTFOLIOS = Portfolios((TopK, Proportional, Direct))


@compiled
def _top_weights(order: Integers, doubled: Integers, counts: Integers, k: int, long_share: float) -> Floats:
    """Return the top-k weights from a signal's ranking. Assets tied at the edge share the places that are left."""
    weights = np.zeros(order.shape)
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
    return weights


def _scaled_weights(signal: Floats, direction: str, *, min_gross: float) -> Floats:
    values = frozen_grid(signal)
    if direction == "market_neutral":
        values = frozen_grid(centred(values, as_zscore=False))
    return _scaled(values, 0.0 if direction == "long" else -np.inf, 0.0 if direction == "short" else np.inf, min_gross)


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
