"""The named datasets. What a name scores never changes: new data gets a new name."""

import polars as pl

from gate_runner.errors import GateRunnerError, require_choice
from gate_runner.market.dataset import Dataset, SharedMarket, generated_hash
from gate_runner.market.panel import LEAST_CUTOFF, market_from_panel
from gate_runner.market.rates import with_rates
from gate_runner.market.snapshots import ECB_PRICES, SHORT_RATES
from gate_runner.market.synthetic import synthetic_market

SOURCES = {
    "synthetic": "a generated equity-like market",
    "ecb_fx": "ECB euro reference exchange rates, spot only",
    "ecb_fx_carry": "ECB euro reference exchange rates, with carry from central bank policy rates",
}


def open_dataset(name: str, *, seed: int, horizon: int) -> Dataset:
    require_choice("dataset", name, SOURCES)
    if name == "synthetic":
        market = synthetic_market(seed)
        data_hash = generated_hash(f"{name}:{seed}", market)
    elif name == "ecb_fx":
        market = market_from_panel(ECB_PRICES.load())
        data_hash = market.content_hash()
    else:
        market = with_rates(market_from_panel(ECB_PRICES.load().filter(pl.col("symbol") != "EURSGD")), SHORT_RATES.load())
        data_hash = market.content_hash()
    if len(market.dates) < LEAST_CUTOFF + horizon:
        raise GateRunnerError("too short")
    return SharedMarket(name, SOURCES[name], seed, horizon, data_hash, market)
