"""This module tells what a market hides: the oracle's formulas, and an account of its traps and twins."""

import math
from collections.abc import Mapping
from typing import Any

from gate_runner.datasets.generated import MarketSeed
from gate_runner.datasets.wild.design import Design, Effect, WildVersion, market_design


def oracle_formulas(design: Design) -> tuple[str, ...]:
    """Return each edge of the `design` that lasts and, for two, their sum, each also in the form that saves costs."""
    lasting = [effect for effect in design.effects if effect.lasting_sharpe > 0]
    choices = [[effect] for effect in lasting] + ([lasting] if len(lasting) > 1 else [])
    return tuple(dict.fromkeys(_sum_of(effects, is_thrifty) for effects in choices for is_thrifty in (False, True)))


def _sum_of(effects: list[Effect], is_thrifty: bool = False) -> str:
    def term(effect: Effect) -> str:
        form, kept = effect.source.thrifty_form(effect) if is_thrifty else ("{}", 1.0)
        if len(effects) == 1:
            return form.format(effect.formula)
        scores = f"zscore({effect.formula})" if form == "{}" else form.format(effect.formula)
        return f"{kept * effect.lasting_sharpe:.2f} * fill_null({scores}, 0)"

    return " + ".join(map(term, effects))


def market_truth(version: WildVersion, recipe: MarketSeed) -> dict[str, Any]:
    """Return the row of the table of truths for the `recipe`'s market. docs/research.md describes the columns."""
    effects = market_design(version, recipe).effects
    edges = [effect for effect in effects if not effect.is_trap or effect.source.trapped_edge == "single"]
    has_ended = any(effect.source.trapped_edge == "ended" for effect in effects)
    return {
        "edge": "sum" if len(edges) > 1 else "single" if edges else "ended" if has_ended else "none",
        "formula": _sum_of(edges),
        "traps": ",".join(effect.kind for effect in effects if effect.is_trap),
        "twins": ",".join(effect.kind for effect in effects if not effect.is_trap and effect.source != version.plain),
        # The signals are unrelated, so the squares of their Sharpe ratios add.
        "shown_sharpe": round(math.hypot(*(effect.sharpe for effect in effects)), 2),
        "sharpe_without_traps": round(math.hypot(*(effect.lasting_sharpe for effect in effects)), 2),
        "account": " ".join(effect.source.account(effect) for effect in effects),
    }


def truth_in_words(truth: Mapping[str, Any]) -> str:
    """Return a row of the table of truths as a line for a reader."""
    return f"{truth['formula'] or 'no edge'}. {truth['account']}".strip()
