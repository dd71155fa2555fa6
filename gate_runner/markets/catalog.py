"""The named datasets, and a user's own. What a name scores never changes: new data gets a new name."""

from collections.abc import Callable
from dataclasses import dataclass
from numbers import Real

import polars as pl

from gate_runner.errors import GateRunnerError, quoted, require_choice
from gate_runner.markets.bundled import bundled_panel
from gate_runner.markets.dataset import Dataset, SharedMarket, generated_hash
from gate_runner.markets.generated.planted import DEFAULT_DIFFICULTY, SPLIT_INDICES, PlantedMarkets, planted_market
from gate_runner.markets.generated.synthetic import synthetic_market
from gate_runner.markets.panel import LEAST_CUTOFF, Market, market_from_panel
from gate_runner.markets.rates import with_rates
from gate_runner.markets.snapshots import ECB_PRICES, SHORT_RATES, Snapshot

DEFAULT_DATASET, USER_DATASET = "synthetic", "custom"


@dataclass(frozen=True)
class Listing:
    source: str  # Shown in briefs, so it names no date.
    data_hash: str  # For a generated dataset, at seed 17 and the default difficulty.
    load: Callable[[], Market] | None = None
    snapshots: tuple[Snapshot, ...] = ()


def _ecb_with_carry() -> Market:
    # The Singapore rate may not be redistributed.
    return with_rates(market_from_panel(ECB_PRICES.load().filter(pl.col("symbol") != "EURSGD")), SHORT_RATES.load())


CATALOG = {
    "synthetic": Listing("a generated equity-like market", "edd8d3e2cbb4d5aa"),
    "planted": Listing("a generated market with short rates", "53005fe757017db6"),
    "ecb_fx": Listing(
        "ECB euro reference exchange rates, spot only",
        "d938496a0a4c5a57",
        lambda: market_from_panel(ECB_PRICES.load()),
        (ECB_PRICES,),
    ),
    "ecb_fx_carry": Listing(
        "ECB euro reference exchange rates, with carry from central bank policy rates",
        "2196979ad756e25e",
        _ecb_with_carry,
        (ECB_PRICES, SHORT_RATES),
    ),
    "ecb_fx_recent": Listing(
        "ECB euro reference exchange rates, spot only",
        "f0fba6ca60a1058a",
        lambda: market_from_panel(bundled_panel("ecb_fx_recent")),
    ),
}


def open_dataset(
    name: str,
    *,
    seed: int,
    horizon: int,
    difficulty: float | None = None,
    data_path: object = None,
    rates_path: object = None,
    date_order: str | None = None,
    decimal: str | None = None,
) -> Dataset:
    listing = CATALOG[require_choice("dataset", name, CATALOG)]
    if difficulty is not None and name != "planted":
        raise GateRunnerError("difficulty applies to the dataset planted alone")
    if data_path is not None:
        if name != DEFAULT_DATASET:
            raise GateRunnerError(f"give either data_path or the dataset {name}, not both")
        market = _user_market(data_path, rates_path, horizon, date_order, decimal)
        return _shared(USER_DATASET, "the user's own panel", seed, horizon, market.content_hash(), market)
    if rates_path is not None or date_order is not None or decimal is not None:
        raise GateRunnerError("rates_path, date_order and decimal apply to your own panel: give data_path too")
    if name == "planted":
        return _planted(seed, horizon, DEFAULT_DIFFICULTY if difficulty is None else difficulty)
    if listing.load is None:
        market = synthetic_market(seed)
        return _shared(name, listing.source, seed, horizon, generated_hash(f"{name}:{seed}", market), market)
    market = listing.load()
    return _shared(name, listing.source, seed, horizon, market.content_hash(), market)


def _shared(name: str, source: str, seed: int, horizon: int, data_hash: str, market: Market) -> Dataset:
    if len(market.dates) < LEAST_CUTOFF + horizon:
        raise GateRunnerError(
            f"{name} has {len(market.dates):,} dates, but these windows need {LEAST_CUTOFF + horizon:,}: "
            "lower windows or window_days"
        )
    return SharedMarket(name, source, seed, horizon, data_hash, market.rates is not None, None, market)


def _planted(seed: int, horizon: int, difficulty: object) -> Dataset:
    if isinstance(difficulty, bool) or not isinstance(difficulty, Real) or not 0 <= float(difficulty) <= 1:
        raise GateRunnerError(f"difficulty must be a number from 0 to 1, not {quoted(difficulty)}")
    level = float(difficulty)
    data_hash = generated_hash(f"planted:{seed}:{level}", planted_market(seed, SPLIT_INDICES["eval"][0], level, 1))
    return PlantedMarkets("planted", CATALOG["planted"].source, seed, horizon, data_hash, True, level)


def _user_market(panel: object, rates: object, horizon: int, date_order: str | None, decimal: str | None) -> Market:
    from gate_runner.markets.user.prices import read_panel
    from gate_runner.markets.user.rates import read_rates

    market = market_from_panel(read_panel(panel, horizon=horizon, date_order=date_order, decimal=decimal))
    return market if rates is None else with_rates(market, read_rates(rates, date_order=date_order, decimal=decimal))
