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

# The oracle may smooth a signal that trades much, and tilt it to cheap assets. By kind, and whether it is the trap:
# the form, and about how much of the effect's Sharpe ratio that keeps after costs.
_THRIFTY_FORMS = {
    ("costs", True): ("zscore(ts_ema({}, 10) / (spread + 20))", 0.4),
    ("costs", False): ("zscore(ts_ema({}, 4) / (spread + 5))", 0.7),
    ("stale", False): ("zscore(ts_ema({}, 4) / (spread + 20))", 0.9),
}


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
    """Each edge of the `design` that lasts and, for two, their sum; each also in the form that saves costs."""
    lasting = _lasting(design)
    choices = [[effect] for effect in lasting] + ([lasting] if len(lasting) > 1 else [])
    return tuple(dict.fromkeys(_sum_of(effects, is_thrifty) for effects in choices for is_thrifty in (False, True)))


def _lasting(design: Design) -> list[Effect]:
    return [effect for effect in design.effects if effect.lasting_sharpe > 0]


def _sum_of(effects: list[Effect], is_thrifty: bool = False) -> str:
    def term(effect: Effect) -> str:
        form, kept = _THRIFTY_FORMS.get((effect.kind, effect.is_trap), ("{}", 1.0)) if is_thrifty else ("{}", 1.0)
        if len(effects) == 1:
            return form.format(effect.formula)
        scores = f"zscore({effect.formula})" if form == "{}" else form.format(effect.formula)
        return f"{kept * effect.lasting_sharpe:.2f} * fill_null({scores}, 0)"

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
        "{field} is fast and lives in wide spreads, so it loses if traded daily, and keeps only a part if slowed",
        "{field} is fast, but lives in narrow spreads and survives its costs",
    ),
    "decay": ("the edge fades, and is half gone by row {fading_row:,}", "the edge is steady"),
    "tip": (
        "the note's strategy was lucky on rows {rows[0]:,} to {rows[1]:,}",
        "the note's strategy is an edge, though rows {rows[0]:,} to {rows[1]:,} flatter it",
    ),
}
_ENDINGS = {
    ("costs", True): "",
    ("decay", True): ", and {:.1f} once it has faded",
    ("sector", False): ", and more within sectors",
    ("tip", False): ", and {:.1f} on others",
}


def _account(effect: Effect) -> str:
    rows = "those rows" if effect.kind == "tip" else "the history"
    shown = f"As it stands, {effect.signal} should show a Sharpe ratio of about {effect.sharpe:.1f} on {rows}"
    shown += ", before costs" + (", by ranking whole sectors" if effect.is_across_sectors else "")
    if effect.kind == PLAIN:
        return f"A plain edge. {shown}."
    story = _ACCOUNTS[effect.kind][not effect.is_trap].format(**vars(effect))
    ending = _ENDINGS.get((effect.kind, effect.is_trap), ", and {:.1f} without the trap" if effect.is_trap else "")
    side = "trap" if effect.is_trap else "twin of"
    return f"The {side} {effect.kind}: {story}. {shown}{ending.format(effect.lasting_sharpe)}."


def market_truth(recipe: MarketSeed) -> dict[str, Any]:
    """A row of the table of truths, for the `recipe`'s market. docs/research.md describes the columns."""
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
