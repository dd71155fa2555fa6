"""What a market hides: its true moments, the oracle's formulas, and an account of its traps and twins."""

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from gate_runner._runtime.kernels import Floats
from gate_runner.datasets.generated import MarketSeed
from gate_runner.datasets.wild.design import PLAIN, Design, Effect, market_design
from gate_runner.markets.panel import YEAR

# The oracle may keep a signal that trades much to these assets.
_CHEAP_ASSETS = "(rank(spread) < 0.7)"
_FAST_KINDS = ("costs", "stale")


@dataclass(frozen=True, eq=False)
class MomentsAfterBeta:
    """Each row's means and risks. The Sharpe ratio is of the returns left after beta, so no premium is in it."""

    alphas: Floats  # By [row, asset].
    premiums: Floats  # By asset: what its beta earns in a session.
    own_volatility: Floats  # By [row, asset].
    members: Floats  # By [asset, sector]: 1 or 0.
    sector_volatility: float
    formulas: tuple[str, ...] = ()
    periods_per_year: int = YEAR

    @property
    def means(self) -> Floats:
        """The whole expected returns, by [row, asset]."""
        return self.alphas + self.premiums

    def sharpe(self, weights: Floats, costs: Floats, rows: slice) -> float:
        """For one session, of `weights` that pay `costs` in these `rows`. Both are by [session, asset]."""
        earned = np.einsum("sa,sa->", weights, self.alphas[rows]) - costs.sum()
        own = weights * self.own_volatility[rows]
        shared = np.einsum("sa,ag->sg", weights, self.members) * self.sector_volatility
        variance = np.einsum("sa,sa->", own, own) + np.einsum("sg,sg->", shared, shared)
        return float(earned) / math.sqrt(variance * len(weights))


def oracle_formulas(design: Design) -> tuple[str, ...]:
    """Each edge of the `design` that lasts and, for two, their sum; with fast ones also kept to cheap assets."""
    lasting = _lasting(design)
    choices = [[effect] for effect in lasting] + ([lasting] if len(lasting) > 1 else [])
    return tuple(dict.fromkeys(_sum_of(effects, is_thrifty) for effects in choices for is_thrifty in (False, True)))


def _lasting(design: Design) -> list[Effect]:
    return [effect for effect in design.effects if effect.lasting_sharpe > 0]


def _sum_of(effects: list[Effect], is_thrifty: bool = False) -> str:
    def term(effect: Effect) -> str:
        formula = effect.formula + (f" * {_CHEAP_ASSETS}" if is_thrifty and effect.kind in _FAST_KINDS else "")
        return formula if len(effects) == 1 else f"{effect.lasting_sharpe:g} * fill_null({formula}, 0)"

    return " + ".join(map(term, effects))


# What each trap is, and what its twin is.
_ACCOUNTS = {
    "leak": (
        "{field} is dated before it was published, and holds returns that were yet to come",
        "{field} is dated before it was published, but its edge survives the delay",
    ),
    "survivors": (
        "the universe is today's members, so the fallen always recover",
        "the universe has all the members of the time, and the rebound is real",
    ),
    "stale": (
        "thinly traded assets' closes lag their values, and so trend",
        "the trend is real, and in liquid assets too",
    ),
    "sector": ("{field} marks a sector, which had a lucky run", "{field} marks a sector, but pays within sectors"),
    "costs": (
        "{field} is fast and lives in wide spreads, so it loses unless it is slowed or kept to cheap assets",
        "{field} is fast, but lives in narrow spreads and survives its costs",
    ),
    "decay": ("the edge fades, and is half gone by row {fading_row:,}", "the edge is steady"),
    "tip": (
        "the note's strategy was lucky on rows {rows[0]:,} to {rows[1]:,}",
        "the note's strategy is an edge, on the other rows too",
    ),
}


def _account(effect: Effect) -> str:
    shown = f"{effect.signal} is expected to show a Sharpe ratio of {effect.sharpe:.1f} before costs"
    if effect.kind == PLAIN:
        return f"A plain edge: {shown}."
    story = _ACCOUNTS[effect.kind][not effect.is_trap].format(**vars(effect))
    if not effect.is_trap:
        return f"The twin of {effect.kind}: {story}. {shown}."
    if effect.kind == "costs":
        return f"The trap {effect.kind}: {story}. {shown}, with or without the trap."
    return f"The trap {effect.kind}: {story}. {shown}, and {effect.lasting_sharpe:.1f} without the trap."


def market_truth(recipe: MarketSeed) -> dict[str, Any]:
    """A row of the table of truths, for the `recipe`'s market. docs/wild.md describes the columns."""
    design = market_design(recipe)
    edges = [effect for effect in design.effects if not effect.is_trap or effect.kind == "costs"]
    edge = ("ended" if design.effect("decay") else "none", "single", "sum")[len(edges)]
    return {
        "edge": edge,
        "formula": _sum_of(edges),
        "traps": ",".join(effect.kind for effect in design.effects if effect.is_trap),
        "twins": ",".join(effect.kind for effect in design.effects if not effect.is_trap and effect.kind != PLAIN),
        "shown_sharpe": _together(effect.sharpe for effect in design.effects),
        "sharpe_without_traps": _together(effect.lasting_sharpe for effect in design.effects),
        "account": " ".join(map(_account, design.effects)),
    }


def _together(sharpes: Iterable[float]) -> float:
    """Of unrelated signals."""
    return round(math.hypot(*sharpes), 2)


def truth_in_words(truth: Mapping[str, Any]) -> str:
    """A row of that table, `truth`, for a reader."""
    return f"{truth['formula'] or 'no edge'}. {truth['account']}".strip()
