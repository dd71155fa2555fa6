"""The catalog opens the named datasets and a user's own. What a name scores never changes: new data gets a new name."""

import re
from collections.abc import Callable
from dataclasses import dataclass, replace
from importlib.metadata import entry_points

import polars as pl

from gate_runner.datasets.desk import DESK_V1, desk_generator
from gate_runner.datasets.generated import (
    DEFAULT_DIFFICULTY,
    SPLIT_INDICES,
    MarketGenerator,
    MarketSeed,
    OwnMarkets,
    generator_key,
)
from gate_runner.datasets.interest import ecb_with_interest
from gate_runner.datasets.lab import LAB
from gate_runner.datasets.plant import PLANTS, planted_on
from gate_runner.datasets.planted import PLANTED
from gate_runner.datasets.published import ECB_PRICES, SHORT_RATES, Snapshot, bundled_table
from gate_runner.datasets.synthetic import synthetic_market
from gate_runner.datasets.wild import WILD_V1, WILD_V2, wild_generator
from gate_runner.errors import GateRunnerError, quoted, require_choice, require_number
from gate_runner.markets.dataset import Dataset, SharedMarket, generated_hash
from gate_runner.markets.panel import Market, market_from_panel
from gate_runner.markets.rates import with_rates
from gate_runner.settings import Settings

USER_DATASET = "custom"
_FOR_OWN_PANELS = (
    "rates_path",
    "features_path",
    "actions_path",
    "closes",
    "date_order",
    "decimal",
    "encoding",
    "columns",
)


@dataclass(frozen=True)
class DatasetSpec:
    """A spec says where a dataset's markets come from. It has one of `load`, `generate` and `family`."""

    source: str  # Shown in briefs, so it names no date.
    data_hash: str  # For a generated dataset, at seed 17 and the default difficulty.
    load: Callable[[], Market] | None = None  # One real market, which all tasks share.
    generate: Callable[[int], Market] | None = None  # One market from the key, which all tasks share.
    family: MarketGenerator | None = None  # A market for each task, so that tasks are independent.
    snapshots: tuple[Snapshot, ...] = ()
    rules: str = "strict"  # Where a user names none.
    hashed_name: str = ""  # The name that a `family` was released under, if it has another now.


def _ecb_with_carry() -> Market:
    # The Singapore rate may not be redistributed.
    return with_rates(market_from_panel(ECB_PRICES.load().filter(pl.col("symbol") != "EURSGD")), SHORT_RATES.load())


CATALOG = {
    "synthetic": DatasetSpec(
        "a generated equity-like market", "edd8d3e2cbb4d5aa", generate=synthetic_market, rules="standard"
    ),
    "planted": DatasetSpec("a generated market with short rates", "53005fe757017db6", family=PLANTED),
    "lab": DatasetSpec(
        "a generated market with volumes and characteristics", "87c920adbfe33844", family=LAB, rules="research"
    ),
    "wild": DatasetSpec(
        "a generated stock market, as a data vendor sells it",
        "93eac731a42c726e",
        family=wild_generator(WILD_V2),
        rules="research",
    ),
    "wild_v1": DatasetSpec(
        "a generated stock market, as a data vendor sells it",
        "d85f0b0272c5598e",
        family=wild_generator(WILD_V1),
        rules="research",
        hashed_name="wild",
    ),
    "desk": DatasetSpec(
        "a generated stock market, in vendors' raw files",
        "8cad590ea47153f3",
        family=desk_generator(DESK_V1),
        rules="desk",
    ),
    "ecb_fx": DatasetSpec(
        "ECB euro reference exchange rates, spot only",
        "d938496a0a4c5a57",
        load=lambda: market_from_panel(ECB_PRICES.load()),
        snapshots=(ECB_PRICES,),
        rules="standard",
    ),
    "ecb_fx_carry": DatasetSpec(
        "ECB euro reference exchange rates, with carry from central bank policy rates",
        "2196979ad756e25e",
        load=_ecb_with_carry,
        snapshots=(ECB_PRICES, SHORT_RATES),
        rules="standard",
    ),
    "ecb_fx_recent": DatasetSpec(
        "ECB euro reference exchange rates, as indices of gains in euros, with carry from central bank policy rates",
        "8fcd1978478e5038",
        load=ecb_with_interest,
    ),
    "ecb_fx_recent_spot": DatasetSpec(
        "ECB euro reference exchange rates, spot only",
        "f0fba6ca60a1058a",
        load=lambda: market_from_panel(bundled_table("ecb_fx_recent_spot")),
    ),
}
_BUILT_IN = (*CATALOG, USER_DATASET)


def register_dataset(name: str, generator: MarketGenerator, *, source: str, rules: str = "research") -> None:
    """Add a dataset in which each task is a market of its own, and return nothing.

    `name` is what `dataset` then takes, and `generator` makes the markets. `source` says what they are, in briefs.
    `rules` names the rule set that applies where a user names none.

    >>> import numpy as np
    >>> from gate_runner import GateRunnerBenchmark
    >>> from gate_runner.datasets import Market, MarketGenerator, weekdays
    >>> def market(seed, horizon):
    ...     close = 100 * np.cumprod(1 + seed.stream(0).normal(0, 0.01, (500 + horizon, 2)), axis=0)
    ...     return Market(weekdays("2001-01-01", len(close)), ("A", "B"), close, np.ones(close.shape))
    >>> generator = MarketGenerator(500, has_rates=False, market=market, truth=lambda seed: {"edge": "none"})
    >>> register_dataset("random_walks", generator, source="two random walks")
    >>> GateRunnerBenchmark(dataset="random_walks").identity["dataset"]
    'random_walks'
    >>> del CATALOG["random_walks"]  # This tidies up after the example.
    """
    if not isinstance(name, str) or not re.fullmatch(r"[a-z][a-z0-9_]{0,39}", name):
        raise GateRunnerError(f"a dataset's name is up to 40 small letters, digits and underscores, not {quoted(name)}")
    if name in _BUILT_IN:
        raise GateRunnerError(f"the name {name} is taken: choose another")
    if not isinstance(generator, MarketGenerator):
        raise GateRunnerError(f"generator must be a MarketGenerator, not {quoted(generator)}")
    CATALOG[name] = DatasetSpec(source, "", family=generator, rules=rules)


def spec_of(name: object) -> DatasetSpec | None:
    """Return the dataset of that `name`, or None. An installed package may register it through an entry point."""
    if not isinstance(name, str):
        return None
    if name not in CATALOG:
        for plugin in entry_points(group="gate_runner.datasets", name=name):
            plugin.load()
    return CATALOG.get(name)


def generator_of(name: str) -> MarketGenerator | None:
    """Return the generator of the dataset with this `name`, if each of its tasks is a market of its own."""
    return spec.family if (spec := spec_of(name)) else None


def default_rules(settings: Settings) -> str:
    """Return the rule set's name for the `settings`' data. Only the factor language reads features or calendars."""
    if settings.plant is not None:
        return "research"
    if settings.data_path is None:
        return _required_spec(settings.dataset).rules
    return "strict" if settings.features_path is None and settings.periods_per_year is None else "factor"


def _required_spec(name: object) -> DatasetSpec:
    return spec_of(name) or CATALOG[require_choice("dataset", name, CATALOG)]


def open_dataset(settings: Settings, *, any_panel: bool = False) -> Dataset:
    """Return the dataset of these `settings`, whose seed and windows must have been checked.

    `any_panel` is the language's `takes_any_panel`.
    """
    listing = _required_spec(settings.dataset)
    if settings.plant is not None:
        require_choice("plant", settings.plant, PLANTS)
        if listing.family is not None:
            raise GateRunnerError(
                f"{settings.dataset} makes its own markets: plant on a panel, such as ecb_fx_recent or your data_path"
            )
        key = generator_key(settings.seed, settings.secret_var)
        difficulty = _difficulty(settings)
        panel = _unplanted_dataset(listing, settings, any_panel=any_panel)
        assert isinstance(panel, SharedMarket)
        return planted_on(panel, settings, key, difficulty)
    if settings.difficulty is not None and listing.family is None:
        *others, last = sorted(name for name in CATALOG if generator_of(name))
        names = f"{', '.join(others)} and {last}"
        raise GateRunnerError(f"difficulty applies to the datasets {names} alone, and with plant")
    if settings.secret_var is not None and (listing.load is not None or settings.data_path is not None):
        raise GateRunnerError("secret_var applies to generated datasets alone, and with plant")
    return _unplanted_dataset(listing, settings, any_panel=any_panel)


def open_panel(settings: Settings, *, any_panel: bool) -> SharedMarket:
    """Return the one market that the `settings` name, with no row hidden, for an audit or a project."""
    listing = _required_spec(settings.dataset)
    if listing.family is not None and settings.data_path is None:
        raise GateRunnerError(f"{settings.dataset} has a market for each task, and no one history to audit")
    dataset = _unplanted_dataset(listing, settings, any_panel=any_panel, for_verdicts=True)
    assert isinstance(dataset, SharedMarket)
    return replace(dataset, horizon=0)


def _difficulty(settings: Settings) -> float:
    return require_number(
        "difficulty", DEFAULT_DIFFICULTY if settings.difficulty is None else settings.difficulty, 0, 1
    )


def _unplanted_dataset(
    listing: DatasetSpec, settings: Settings, *, any_panel: bool, for_verdicts: bool = False
) -> Dataset:
    name, source, seed, horizon = settings.dataset, listing.source, settings.seed, settings.horizon
    if settings.data_path is not None:
        if name != Settings.dataset:
            raise GateRunnerError(f"give either data_path or the dataset {name}, not both")
        from gate_runner.ingest.market import user_market

        name, source = USER_DATASET, "the user's own panel"
        market = user_market(settings, any_panel=any_panel, for_verdicts=for_verdicts)
        data_hash = market.content_hash()
    elif options := [option for option in _FOR_OWN_PANELS if getattr(settings, option) is not None]:
        raise GateRunnerError(f"{options[0]} applies to your own panel: give data_path too")
    elif family := listing.family:
        level = _difficulty(settings)
        key = generator_key(seed, settings.secret_var)
        sample = family.market(MarketSeed(key, SPLIT_INDICES["eval"][0], level), 1)
        data_hash = generated_hash(f"{listing.hashed_name or name}:{key}:{level}{family.fingerprint()}", sample)
        return OwnMarkets(
            name, source, seed, horizon, data_hash, family.has_rates, level, family, key, settings.spread_bps, sample
        )
    elif listing.generate is not None:
        key = generator_key(seed, settings.secret_var)
        market = listing.generate(key)
        data_hash = generated_hash(f"{name}:{key}", market)
    else:
        assert listing.load is not None
        market = listing.load()
        data_hash = market.content_hash()
    market = market.with_flat_spread(settings.spread_bps)
    return SharedMarket(name, source, seed, horizon, data_hash, market.rates is not None, None, market)
