"""The ways in which a signal becomes target weights. A docstring here is what the model reads."""

from typing import Literal

import numpy as np
from pydantic import Field

from gate_runner.arrays import Floats, compiled
from gate_runner.strategies.factors.kernels.cross_sections import demean
from gate_runner.strategies.strict_json import StrictModel


class TopK(StrictModel):
    """long holds the k highest at 1/k each; short sells the k lowest; market_neutral does both at half size."""

    method: Literal["top_k"]
    k: int = Field(ge=1, le=2_500)
    direction: Literal["long", "short", "market_neutral"]

    def targets(self, signal: Floats) -> Floats:
        known = np.where(np.isfinite(signal), signal, np.inf)
        long_share = {"long": 1.0, "short": 0.0, "market_neutral": 0.5}[self.direction]
        return _top_weights(known, np.sort(known, axis=1), self.k, long_share)


class Proportional(StrictModel):
    """Weights follow v, scaled to a gross weight of 1."""

    method: Literal["proportional"]
    direction: Literal["long", "short", "market_neutral", "both"]

    def targets(self, signal: Floats) -> Floats:
        return _scaled_weights(signal, self.direction, least_gross=0.0)


class Direct(StrictModel):
    """Weights are v itself, scaled down where the gross weight would pass 1. The rest is cash."""

    method: Literal["direct"]
    direction: Literal["long", "short", "market_neutral", "both"]

    def targets(self, signal: Floats) -> Floats:
        return _scaled_weights(signal, self.direction, least_gross=1.0)


Portfolio = TopK | Proportional | Direct


@compiled
def _top_weights(signal: Floats, ascending: Floats, k: int, long_share: float) -> Floats:
    """Nulls are +infinity here. Assets tied at the edge share the places that are left."""
    weights = np.zeros(signal.shape)
    for row in range(len(signal)):
        known = int(np.searchsorted(ascending[row], np.inf))
        places = min(k, known // 2 if long_share == 0.5 else known)
        for sign, share in ((1.0, long_share), (-1.0, 1 - long_share)):
            if places == 0 or share == 0:
                continue
            edge = ascending[row, known - places if sign > 0 else places - 1]
            below = int(np.searchsorted(ascending[row], edge))
            tied = int(np.searchsorted(ascending[row], edge, side="right")) - below
            inside = known - below - tied if sign > 0 else below
            full = sign * share / places
            partial = full * ((places - inside) / tied)
            for asset in range(signal.shape[1]):
                value = signal[row, asset]
                weight = partial if value == edge else full if sign * value > sign * edge else 0.0
                weights[row, asset] += weight if value < np.inf else 0.0
    return weights


def _scaled_weights(signal: Floats, direction: str, *, least_gross: float) -> Floats:
    weights = np.array(signal, order="C")
    if direction == "market_neutral":
        centred = np.empty(weights.shape)
        weights.flags.writeable = False  # As the plan's columns are, so that the kernel is compiled once.
        demean(weights, centred)
        weights = centred
    _scale_in_place(
        weights, 0.0 if direction == "long" else -np.inf, 0.0 if direction == "short" else np.inf, least_gross
    )
    return weights


@compiled
def _scale_in_place(weights: Floats, lowest: float, highest: float, least_gross: float) -> None:
    for row in range(len(weights)):
        for asset in range(weights.shape[1]):
            value = weights[row, asset]
            weights[row, asset] = min(max(value, lowest), highest) if abs(value) < np.inf else 0.0
        gross = 0.0
        for asset in range(weights.shape[1]):
            gross += abs(weights[row, asset])
        divisor = max(gross, least_gross) if gross > 0 else 1.0
        for asset in range(weights.shape[1]):
            weights[row, asset] /= divisor
