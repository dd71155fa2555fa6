"""This module declares every primitive once. Briefs quote the classes' docstrings, so those never change.

A declaration yields the parser, the JSON Schema, the brief's rules, the parameter count and the sampler.
Its first field is its selector, and its docstring is what the model reads.
"""

from typing import Literal

from pydantic import Field

from gate_runner.languages.strict_json import StrictModel


class Primitive(StrictModel):
    pass


class MomentumThreshold(Primitive):
    """Enter when the return over lookback_days is at least threshold."""

    type: Literal["momentum_threshold"]
    lookback_days: int = Field(ge=20, le=252)
    threshold: float = Field(ge=-0.10, le=0.30)


class MeanReversionZscore(Primitive):
    """Enter when the close is at least entry_z deviations below its mean over lookback_days."""

    type: Literal["mean_reversion_zscore"]
    lookback_days: int = Field(ge=10, le=120)
    entry_z: float = Field(ge=0.5, le=3.0)


class ChannelBreakout(Primitive):
    """Enter when confirmation_days closes in a row each reach the prior lookback_days high times (1 + buffer_pct)."""

    type: Literal["channel_breakout"]
    lookback_days: int = Field(ge=10, le=252)
    buffer_pct: float = Field(ge=0.0, le=0.05)
    confirmation_days: int = Field(ge=1, le=5)


class StopLoss(Primitive):
    """Exit after losing stop_pct from the entry price."""

    type: Literal["stop_loss_pct"]
    stop_pct: float = Field(ge=0.02, le=0.25)


class TrailingStop(Primitive):
    """Exit after losing trail_pct from the best close since entry."""

    type: Literal["trailing_stop"]
    trail_pct: float = Field(ge=0.02, le=0.25)


class TimeExit(Primitive):
    """Exit after max_holding_days sessions."""

    type: Literal["time_exit"]
    max_holding_days: int = Field(ge=3, le=126)


class UniverseFilter(Primitive):
    """Each session, only the top or bottom k assets by rank_by can be entered, the most extreme first."""

    rank_by: Literal["relative_strength_252d", "long_eur_carry"] = "relative_strength_252d"
    side: Literal["top", "bottom"]
    k: int = Field(ge=1, le=10)


class EqualWeight(Primitive):
    """Hold up to max_positions, and share all capital equally among those held."""

    method: Literal["equal_weight"]
    max_positions: int = Field(ge=1, le=5)


class InverseVolatility(Primitive):
    """Share capital by 1/volatility over lookback_days, at most max_weight each; the rest is cash."""

    method: Literal["inverse_volatility"]
    max_positions: int = Field(ge=1, le=5)
    lookback_days: int = Field(ge=63, le=252)
    max_weight: float = Field(ge=0.2, le=1.0)


class FractionalKelly(Primitive):
    """Weight is fraction x half the mean return / variance over lookback_days, in 0..max_weight, at most 1 in all."""

    method: Literal["fractional_kelly"]
    max_positions: int = Field(ge=1, le=5)
    lookback_days: int = Field(ge=63, le=252)
    fraction: float = Field(ge=0.1, le=0.5)
    max_weight: float = Field(ge=0.1, le=0.5)


Direction = Literal["long", "short", "market_neutral"]

# All that the engine can run. A rule set lists the ones that it allows.
PARTS: dict[str, tuple[type[Primitive], ...]] = {
    "entry": (MomentumThreshold, MeanReversionZscore, ChannelBreakout),
    "exit": (StopLoss, TrailingStop, TimeExit),
    "universe_filter": (UniverseFilter,),
    "sizing": (EqualWeight, InverseVolatility, FractionalKelly),
}
