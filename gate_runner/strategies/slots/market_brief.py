"""The start of a slot brief: the market as it stood before the cutoff."""

import csv
import io

import numpy as np

from gate_runner.arrays import Integers, median
from gate_runner.markets.dataset import Dataset
from gate_runner.strategies.slots.features import Features, features_at

MOST_LISTED_ASSETS = 120
_SPREAD_ROWS = 20


def market_section(dataset: Dataset, as_of_index: int, *, blind: bool) -> str:
    market, cutoff = dataset.locate(as_of_index)
    features = features_at(market, cutoff)
    assets = len(market.symbols)
    listed = _extremes(features) if assets > MOST_LISTED_ASSETS else np.arange(assets)
    if blind:
        listed = np.random.default_rng([dataset.seed, as_of_index]).permutation(listed)
        names = [f"A{number:02d}" for number in range(1, len(listed) + 1)]
    else:
        names = [market.symbols[asset] for asset in listed]

    spread = median(market.spread_bps[cutoff - _SPREAD_ROWS : cutoff].ravel())
    lines = [
        "Design one trading strategy for this market. It is scored on later data that you cannot see.",
        "",
        "## Market",
        *([] if blind else [f"Data: {dataset.source}, up to {market.dates[cutoff - 1]}."]),
        f"{len(market.symbols)} assets. Regime: {features.regime}. Median recent spread: {spread:.1f} bp.",
        ", ".join(f"{name} {value:.4f}" for name, value in features.summary.items()),
        "Volatility is annualised. A rank runs from near 0 (weakest) to 1 (strongest).",
    ]
    if market.rates is not None:
        lines.append(
            "Rates and carry are in percent a year. Forward points are a covered-interest-parity proxy, not a quote."
        )
    if len(listed) < len(market.symbols):
        lines.append(f"The {len(listed)} assets at the ends of the rankings are listed. All can be traded.")
    lines += ["", _asset_table(names, features, listed)]
    return "\n".join(lines + dataset.evidence(as_of_index))


def _extremes(features: Features) -> Integers:
    """The assets nearest to being entered, so that a wide panel's brief still fits a model's context."""
    keys = [features.assets[name] for name in ("return_252d", "long_eur_carry_pct_pa") if name in features.assets]
    depth = MOST_LISTED_ASSETS // (2 * len(keys))
    return np.unique([np.roll(key.argsort(kind="stable"), depth)[: 2 * depth] for key in keys])


def _asset_table(names: list[str], features: Features, listed: Integers) -> str:
    text = io.StringIO()
    columns = [[f"{value:.3f}" for value in values[listed].tolist()] for values in features.assets.values()]
    csv.writer(text, lineterminator="\n").writerows([("symbol", *features.assets), *zip(names, *columns, strict=True)])
    return text.getvalue()
