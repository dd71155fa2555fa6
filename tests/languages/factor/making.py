"""Panels and strategies for the factor language's tests."""

import json
import warnings
from functools import cache
from random import Random

import numpy as np
import polars as pl
from support import ROOT, benchmark_for, long_panel, on_panel, random_closes

from gate_runner.benchmark import environment_of
from gate_runner.languages.factor.operators import FUNCTIONS, SIGNS
from gate_runner.markets.panel import weekdays
from gate_runner.scoring.rules import RULE_SETS

CUTOFF = 270
CONFORMANCE_PANEL = ROOT / "tests/conformance/factor_panel.csv"
OPERATORS = SIGNS | FUNCTIONS
RELEASED_FUNCTIONS = {function.name: function for function in RULE_SETS["factor"].language.operators}
RELEASED = SIGNS | RELEASED_FUNCTIONS
PORTFOLIOS = [
    *(
        {"method": "top_k", "k": k, "direction": side}
        for k in (1, 2, 9)
        for side in ("long", "short", "market_neutral")
    ),
    *(
        {"method": method, "direction": side}
        for method in ("proportional", "direct")
        for side in ("long", "short", "market_neutral", "both")
    ),
]


def written(signal, method="proportional", direction="both", rebalance_days=1, **portfolio):
    portfolio |= {"method": method, "direction": direction}
    return json.dumps({"signal": signal, "portfolio": portfolio, "rebalance_days": rebalance_days})


def call(name, inputs, days=5, group="sector"):
    """An operator as text, on the first of these inputs."""
    if name in SIGNS:
        sign = name.replace("neg", "-")
        return f"({sign} {inputs[0]})" if SIGNS[name].arguments == "x" else f"({inputs[0]} {sign} {inputs[1]})"
    remaining = iter(inputs)
    literals = {"d": str(max(days, FUNCTIONS[name].min_days)), "group": group, "share": "0.3"}
    return f"{name}({', '.join(literals.get(each) or next(remaining) for each in FUNCTIONS[name].parameters)})"


def random_signal(random, leaves, depth=3, windows=(1, 2, 3, 7, 30)):
    """Valid, but with no regard for sense."""
    if depth == 0 or random.random() < 0.1:
        return random.choice(leaves)
    inputs = [random_signal(random, leaves, depth - 1, windows) for _ in range(3)]
    return call(random.choice(list(RELEASED)), inputs, random.choice(windows))


def every_operator():
    """A signal for each that released rule sets have, on fields of the ragged panel."""
    return {name: call(name, ["returns", "value", "close"], days=7) for name in RELEASED}


def sampled(benchmark, count, seed=0):
    random = Random(seed)
    return [json.dumps(environment_of(benchmark).engine.sample(random)) for _ in range(count)]


def ragged_panel(seed=0, rows=380):
    """Assets that trade throughout, list late, are halted, are delisted, keep another calendar and list at the end."""
    random = np.random.default_rng(seed)
    closes = random_closes(seed, rows, 7)
    closes[:280, 2] = np.nan
    closes[285:300, 3] = np.nan
    closes[310:, 4] = np.nan
    closes[random.random(rows) < 0.1, 5] = np.nan
    closes[:-5, 6] = np.nan
    sectors = np.tile(["oil", "tech", "oil", "tech", "oil", "tech", "banks"], (rows, 1))
    panel = long_panel(closes, list("ABCDEFG"), value=random.normal(size=closes.shape), sector=sectors)
    return panel.drop_nans("close")


def under_factor(panel, **settings):
    return on_panel(panel, rules="factor", **settings)


@cache
def ragged():
    return under_factor(ragged_panel())


def conformance_benchmark():
    with warnings.catch_warnings(action="ignore"):  # The note on its pegged asset.
        return benchmark_for(data_path=CONFORMANCE_PANEL, rules="factor")


def as_grid(values):
    return [[None if np.isnan(value) else float(value) for value in row] for row in values]


def pivoted(frame, name, rows, symbols):
    """A long frame's column by [row, asset], with NaN for a null or a missing row."""
    grid = np.full((rows, len(symbols)), np.nan)
    dates = weekdays("2012-01-03", rows)
    assets = frame["symbol"].cast(pl.Enum(symbols)).to_physical().to_numpy()
    grid[dates.searchsorted(frame["date"].to_numpy()), assets] = frame[name].to_numpy()
    return grid


def own_metrics(result):
    """Those that do not depend on a strategy's group."""
    of_the_group = ("reward", "passed", "dsr", "pbo", "behavioral", "pairwise", "trial")
    return {name: x for name, x in result.score.metrics().items() if not any(word in name for word in of_the_group)}
