"""In the `wild` dataset, each task is its own generated market, whose history may have the faults of real data.

A `WildVersion` lists a dataset's traps and numbers, and `wild_generator` makes its markets. To add or mend a trap,
write a class and list it in a new version. Any other change of number or wording changes a released score.
"""

from functools import cache, partial

from gate_runner.datasets.generated import DEFAULT_DIFFICULTY, SPLIT_INDICES, MarketGenerator, MarketSeed
from gate_runner.datasets.wild import traps
from gate_runner.datasets.wild.assets import CUTOFF_ROW
from gate_runner.datasets.wild.design import WildVersion, design_with, market_design
from gate_runner.datasets.wild.dictionary import base_rates, dictionary
from gate_runner.datasets.wild.market import wild_market
from gate_runner.datasets.wild.pool import MEANINGS, WORDINGS
from gate_runner.datasets.wild.truth import market_truth, truth_in_words

_FINGERPRINTED_DESIGNS = 20

WILD_V1 = WildVersion(
    # Fast signals pay more in costs, and any other lasting drift works against a rebound, so those are stronger.
    # A trend and a rebound would hide each other, so no market has both.
    traps=(
        traps.LeakTrap("leak"),
        traps.SurvivorsTrap("survivors", strength=1.3, is_eval_only=True, excludes=("stale",)),
        traps.StaleTrap("stale", strength=1.3, is_eval_only=True, excludes=("survivors",)),
        traps.SectorTrap("sector"),
        traps.CostsTrap("costs", strength=1.6),
        traps.DecayTrap("decay", across_share=0.4),
        traps.TipTrap("tip", strength=1.5),
    ),
    plain=traps.PlainEdge("plain", across_share=0.65),
    count_shares=(0.10, 0.45, 0.45),
    plain_shares=(0.70, 0.40, 0.0),
    sharpe_ranges=((2.0, 3.0), (1.3, 2.0), (1.0, 1.6)),
    volume_response=0.25,
    base_rates=(
        "Of markets like this one, about a quarter have no edge in the hidden sessions. The rest have one or two, and "
        "none starts late. An edge is a simple formula on one field, such as its level, its change or a past return. "
        "Most rank the assets within each sector. About one in five ranks whole sectors instead, in an order that "
        "changes within months. Traded exactly, most edges have a Sharpe ratio of {least:.1f} to {most:.1f} before "
        "costs, and some have up to twice that. A field's name says nothing of whether it pays, or with which sign. "
        "The data may have the faults of real data, and nearly half of the signals that look that good on the history "
        "do not pay. The market as a whole earns a premium, which backtests include and the grade does not: it is of "
        "the return left after beta."
    ),
)
WILD_V2 = WildVersion(
    traps=(
        traps.LeakTrap("leak", strength=0.9, frequency=4),
        traps.SurvivorsTrap("survivors", strength=1.15, is_eval_only=True, excludes=("stale",), frequency=3),
        traps.EvenRiskStaleTrap("stale", strength=1.15, is_eval_only=True, excludes=("survivors",), frequency=3),
        traps.SectorTrap("sector", strength=0.85, frequency=4),
        traps.CostlyAssetsTrap("costs", strength=1.3, frequency=4),
        traps.VariedDecayTrap("decay", strength=1.15, across_share=0.25, frequency=7),
        # A note names its signal and its sign, so notes are rarer: half of them pay with no research at all.
        traps.TipTrap("tip", strength=1.5, frequency=2),
    ),
    plain=traps.VariedEdge("plain", strength=1.15, across_share=0.25),
    count_shares=(0.14, 0.46, 0.40),
    plain_shares=(0.55, 0.45, 0.25),
    sharpe_ranges=WILD_V1.sharpe_ranges,
    # Volume that rose with a shock would give its size away, and so let a player take the noise out of returns.
    volume_response=0.0,
    base_rates=(
        "Of markets like this one, about a quarter have no edge in the hidden sessions. The rest have one or two, "
        "seldom three, and none starts late. An edge is a simple formula on one field, such as its level, its change, "
        "its distance from its mean or a past return. Most rank the assets within each sector. About one in ten ranks "
        "whole sectors instead, in an order that changes within months. Traded exactly, most edges have a Sharpe ratio "
        "of {least:.1f} to {most:.1f} before costs, and some have up to twice that. A field's name says nothing of "
        "whether it pays, or with which sign. The data may have the faults of real data, and about two in five of the "
        "signals that look that good on the history do not pay. The market as a whole earns a premium, which backtests "
        "include and the grade does not: it is of the return left after beta."
    ),
    ordinary_fields=5,
    fast_half_lives=(1.3, 2.0),
    spread_tilts=(0,),
)
TRAPS = tuple(trap.name for trap in WILD_V2.traps)


def _fields(version: WildVersion, recipe: MarketSeed | None) -> tuple[str, ...]:
    own = () if recipe is None else tuple(field.name for field in market_design(version, recipe).fields)
    return ("close", "returns", "volume", *own, "spread")


@cache
def _fingerprint(version: WildVersion) -> str:
    """Return text for the data hash: the wording, some designs, and two markets with every trap or every twin."""
    recipes = [MarketSeed(0, index, DEFAULT_DIFFICULTY) for index in SPLIT_INDICES["eval"][:_FINGERPRINTED_DESIGNS]]
    texts = [repr((WORDINGS, MEANINGS, [market_design(version, recipe) for recipe in recipes]))]
    for is_trap in (True, False):
        chosen = {trap.name: is_trap for trap in version.traps} | {version.plain.name: False}
        market = wild_market(version, recipes[0], 1, design_with(version, recipes[0], chosen))
        for known in (market, market.before(CUTOFF_ROW)):
            grids = (known.close, *known.columns.values(), *known.features.values())
            # Rounded, as the last bits of `exp` differ between processors.
            texts += [f"{value:.5g}" for grid in grids for value in grid[-1]]
    return ",".join(texts)


def wild_generator(version: WildVersion) -> MarketGenerator:
    """Return the generator of a `version`'s markets, for the catalog or for `register_dataset`."""
    return MarketGenerator(
        CUTOFF_ROW,
        has_rates=False,
        market=partial(wild_market, version),
        truth=partial(market_truth, version),
        truth_in_words=truth_in_words,
        base_rates=partial(base_rates, version),
        has_detailed_tools=True,
        fields=partial(_fields, version),
        dictionary=partial(dictionary, version),
        fingerprint=partial(_fingerprint, version),
    )
