"""The `wild` dataset: each task is its own generated market, whose history may have the faults of real data.

Changing any number or wording in this package changes what the dataset scores, and so needs a new dataset name.
"""

from functools import cache

from gate_runner.datasets.generated import DEFAULT_DIFFICULTY, SPLIT_INDICES, MarketGenerator, MarketSeed
from gate_runner.datasets.wild.design import CUTOFF_ROW, PLAIN, TRAPS, design_with, market_design
from gate_runner.datasets.wild.dictionary import WORDINGS, base_rates, dictionary
from gate_runner.datasets.wild.market import market_of, wild_market
from gate_runner.datasets.wild.pool import MEANINGS
from gate_runner.datasets.wild.truth import market_truth, truth_in_words

__all__ = ["TRAPS", "WILD"]

_FINGERPRINTED_DESIGNS = 20


def _fields(recipe: MarketSeed | None) -> tuple[str, ...]:
    own = () if recipe is None else tuple(field.name for field in market_design(recipe).fields)
    return ("close", "returns", "volume", *own, "spread")


@cache
def _fingerprint() -> str:
    """One market has few of the traps, so this reads the wording, some designs, and two markets that have them all."""
    recipes = [MarketSeed(0, index, DEFAULT_DIFFICULTY) for index in SPLIT_INDICES["eval"][:_FINGERPRINTED_DESIGNS]]
    texts = [repr((WORDINGS, MEANINGS, [market_design(recipe) for recipe in recipes]))]
    for is_trap in (True, False):
        market = market_of(design_with(recipes[0], dict.fromkeys(TRAPS, is_trap) | {PLAIN: False}), recipes[0], 1)
        for known in (market, market.before(CUTOFF_ROW)):
            grids = (known.close, *known.columns.values(), *known.features.values())
            # Rounded, as the last bits of `exp` differ between processors.
            texts += [f"{value:.5g}" for grid in grids for value in grid[-1]]
    return ",".join(texts)


WILD = MarketGenerator(
    CUTOFF_ROW,
    has_rates=False,
    market=wild_market,
    truth=market_truth,
    truth_in_words=truth_in_words,
    base_rates=base_rates,
    has_detailed_tools=True,
    fields=_fields,
    dictionary=dictionary,
    fingerprint=_fingerprint,
)
