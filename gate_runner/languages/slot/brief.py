"""A slot brief shows the market as it stood before the cutoff, and how a strategy is written and backtested."""

import csv
import inspect
import io
import json
import math
from dataclasses import dataclass

import numpy as np

from gate_runner._runtime.kernels import Floats, Integers, median
from gate_runner.languages.slot.grammar import Choice, Grammar, Number, fields_of
from gate_runner.markets.costs import Execution
from gate_runner.markets.dataset import Dataset
from gate_runner.markets.panel import YEAR, Market

_MONTH = 20


@dataclass(frozen=True)
class Features:
    regime: str
    summary: dict[str, float]
    assets: dict[str, Floats]


def features_at(market: Market, cutoff: int) -> Features:
    last = cutoff - 1
    yearly, monthly = (market.close[last] / market.close[last - days] - 1 for days in (YEAR, _MONTH))
    first = max(last - YEAR, _MONTH - 1)
    volatilities = market.spot_deviations(_MONTH, first, last - first + 1) * math.sqrt(YEAR)
    market_volatility = median(volatilities)
    assets = {
        "return_252d": yearly,
        "realized_vol_20d": volatilities[-1],
        "rs_rank_20d": _ranks(monthly),
        "rs_rank_252d": _ranks(yearly),
    }
    summary = {
        "median_return_252d": float(median(yearly)),
        "median_realized_vol_20d": float(market_volatility[-1]),
        "dispersion_return_252d": float(yearly.std(ddof=1)) if len(yearly) > 1 else 0.0,
    }
    if market.rates is not None:
        base = market.rates.base[last]
        quote = market.rates.quote[last]
        assets |= {
            "eur_reference_rate_pct": base.repeat(len(quote)),
            "foreign_reference_rate_pct": quote,
            "long_eur_carry_pct_pa": base - quote,
            "cip_forward_points_3m_pct": 100 * ((1 + quote / 400) / (1 + base / 400) - 1),
        }
        summary["median_long_eur_carry_pct_pa"] = float(median(base - quote))
    return Features(_regime(market_volatility), summary, assets)


def _ranks(values: Floats) -> Floats:
    return (values.argsort(kind="stable").argsort() + 1) / len(values)


def _regime(volatility: Floats) -> str:
    low, high = np.quantile(volatility[:-1], [1 / 3, 2 / 3])
    return "low-vol" if volatility[-1] <= low else "high-vol" if volatility[-1] >= high else "mid-vol"


MAX_LISTED_ASSETS = 120
_SPREAD_ROWS = 20


def market_section(dataset: Dataset, as_of_index: int, *, blind: bool) -> str:
    market, cutoff = dataset.locate(as_of_index)
    features = features_at(market, cutoff)
    assets = len(market.symbols)
    listed = _extremes(features) if assets > MAX_LISTED_ASSETS else np.arange(assets)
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
    """Return the assets nearest to being entered, so that a wide panel's brief still fits a model's context."""
    keys = [features.assets[name] for name in ("return_252d", "long_eur_carry_pct_pa") if name in features.assets]
    depth = MAX_LISTED_ASSETS // (2 * len(keys))
    return np.unique([np.roll(key.argsort(kind="stable"), depth)[: 2 * depth] for key in keys])


def _asset_table(names: list[str], features: Features, listed: Integers) -> str:
    text = io.StringIO()
    columns = [[f"{value:.3f}" for value in values[listed].tolist()] for values in features.assets.values()]
    csv.writer(text, lineterminator="\n").writerows([("symbol", *features.assets), *zip(names, *columns, strict=True)])
    return text.getvalue()


def backtest_section(execution: Execution, windows: int, window_days: int, has_rates: bool) -> str:
    lines = [
        "## Backtest",
        f"- The strategy runs on {windows} hidden, consecutive windows of {window_days} sessions, which start right "
        "after the data above. Each starts flat, and all positions are closed, at a cost, when it ends.",
        f"- Every purchase and every sale costs {execution.cost_bps:g} bp plus the asset's spread."
        + (" Trading back to the target weights after prices move is charged too." if execution.charges_drift else ""),
        "- Decisions use a close, and trades fill at " + ("the next close." if execution.fill_lag else "that close."),
        "- Only the exit rule closes a position early; leaving the universe does not. An asset that exits "
        + ("may be entered again at once." if execution.allows_reentry else "cannot be entered in that same session."),
        *(["- A long position earns the carry shown, or pays it where it is negative."] if has_rates else []),
    ]
    return "\n".join(lines)


def answer_section(grammar: Grammar, has_rates: bool) -> str:
    lines = [
        "## Answer",
        f"Reply with one JSON object and nothing else: no prose and no code fence. Its keys are "
        f"{', '.join(map(json.dumps, grammar.parts))}. Every field without a default is required, ranges include "
        "both ends, and any other or repeated key is invalid. Returns and percentages are fractions: 0.05 is 5%.",
    ]
    for part, primitives in grammar.parts.items():
        lines.append(f'"{part}" is{" one of" if len(primitives) > 1 else ""}:')
        for primitive in primitives:
            fields = ", ".join(f'"{name}": {_allowed(field)}' for name, field in fields_of(primitive).items())
            lines.append(f"- {{{fields}}} {inspect.getdoc(primitive)}")
    if not has_rates:
        lines.append('This market has no rates, so "long_eur_carry" selects no asset.')
    if grammar.directions:
        lines.append(
            'An optional top-level "direction" is "long" (default), "short" or "market_neutral". A short book mirrors '
            "the entry and exit rules: it sells on a fall of threshold, a close above the mean, or a break of the low. "
            '"market_neutral" buys from the chosen side and shorts from the other, with up to max_positions and at '
            "most half the capital each, and holds nothing unless both books do."
        )
    return "\n".join(lines)


def _allowed(field: Number | Choice) -> str:
    if isinstance(field, Number):
        return f"<{'integer' if field.whole else 'number'} {field.least:g} to {field.most:g}>"
    options = [json.dumps(option) + (" (default)" if option == field.default else "") for option in field.options]
    return options[0] if len(options) == 1 else f"<{' or '.join(options)}>"
