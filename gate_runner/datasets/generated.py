"""In these datasets each task is a market of its own, rebuilt alone from a key and the task's number."""

import hashlib
import math
import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from gate_runner._runtime.kernels import Floats, compiled, frozen_grid
from gate_runner.errors import GateRunnerError, require_integer
from gate_runner.markets.costs import Execution
from gate_runner.markets.dataset import Dataset, Policy
from gate_runner.markets.panel import Dates, Market, weekdays

# A shorter one could be found by trying them all against a brief.
_MIN_CHARACTERS = 16


def generator_key(seed: int, secret_var: str | None) -> int:
    if secret_var is None:
        return seed
    # No message repeats the name, in case the secret itself was given by mistake.
    secret = os.environ.get(secret_var, "").strip() if isinstance(secret_var, str) else ""
    if not secret:
        raise GateRunnerError("the environment variable that secret_var (--secret-var) names is not set")
    if len(secret) < _MIN_CHARACTERS:
        raise GateRunnerError(
            f"a secret needs at least {_MIN_CHARACTERS} random characters: make one with openssl rand -hex 16"
        )
    return int.from_bytes(hashlib.sha256(os.fsencode(f"{seed}:{secret}")).digest())


def fat_tailed(random: np.random.Generator, shape: tuple[int, int]) -> Floats:
    """Draw a grid of Student's t with 5 degrees of freedom, scaled to a variance of 1."""
    return random.standard_t(5, shape) * math.sqrt(1 - 2 / 5)


def compounded(returns: Floats) -> Floats:
    """Return closes that start at 100, and then move by the `returns`, but never by more than half."""
    growth: Floats = 1 + returns.clip(-0.5, 0.5)
    growth[0] = 100.0
    return growth.cumprod(axis=0)


def smoothed(shocks: Floats, half_life: float) -> Floats:
    """Return an AR(1) of each column, which keeps its unit variance."""
    values: Floats = np.empty(shocks.shape)
    values[:1] = shocks[:1]
    _fill_smoothed(frozen_grid(shocks), 0.5 ** (1 / half_life), values)
    return values


@compiled
def _fill_smoothed(shocks: Floats, decay: float, values: Floats) -> None:
    fresh = math.sqrt(1 - decay * decay)
    for row in range(1, len(values)):
        earlier, own, shock = values[row - 1], values[row], shocks[row]  # As views, the loop is vectorised.
        for column in range(len(own)):
            own[column] = decay * earlier[column] + fresh * shock[column]


DEFAULT_DIFFICULTY = 0.5
SPLIT_INDICES = {"train": range(1_000_000, 2_000_000), "eval": range(2_000_000, 3_000_000)}
_FIRST_DATE = "2001-01-01"


class MarketSeed(NamedTuple):
    """A seed holds all that decides one market, so the same seed always gives the same market.

    `key` comes from the benchmark's seed and any secret, `as_of_index` numbers the task, and `difficulty` is from 0
    to 1. A generator draws only from the seed's streams.

    >>> seed = MarketSeed(key=17, as_of_index=2_000_000, difficulty=0.5)
    >>> seed.stream(0).random() == seed.stream(0).random() != seed.stream(1).random()
    True
    """

    key: int  # See `generator_key`.
    as_of_index: int
    difficulty: float

    def stream(self, number: int) -> np.random.Generator:
        """Return the market's random stream of that `number`, from its start. Streams are independent of each other."""
        return np.random.default_rng(np.random.SeedSequence(self.key, spawn_key=(self.as_of_index, number)))


def _listed(truth: Mapping[str, Any]) -> str:
    others = (
        f"{name} {value:.3g}" if isinstance(value, float) else f"{name} {value}"
        for name, value in truth.items()
        if name not in ("as_of_index", "edge")
    )
    return "no edge" if truth["edge"] == "none" else ", ".join([f"the edge {truth['edge']}", *others])


@dataclass(frozen=True, eq=False)
class MarketGenerator:
    """A generator makes a market for each task, and tells what it hides. Pass one to `register_dataset`.

    Every market has `cutoff_row` rows of history, and `has_rates` says whether it has short rates.
    `market(seed, horizon)` returns the `Market` of a `MarketSeed`, with `horizon` hidden rows. `truth(seed)` returns a
    dictionary of what that market hides, whose `edge` names the kind. The other arguments are optional.

    >>> def market(seed, horizon):
    ...     close = 100 * np.cumprod(1 + seed.stream(0).normal(0, 0.01, (500 + horizon, 2)), axis=0)
    ...     return Market(weekdays("2001-01-01", len(close)), ("A", "B"), close, np.ones(close.shape))
    >>> generator = MarketGenerator(500, has_rates=False, market=market, truth=lambda seed: {"edge": "none"})
    >>> generator.market(MarketSeed(17, 2_000_000, 0.5), 20).close.shape
    (520, 2)
    """

    cutoff_row: int
    has_rates: bool
    market: Callable[[MarketSeed, int], Market]  # With this many hidden rows. More of them extend the same market.
    truth: Callable[[MarketSeed], dict[str, Any]]  # What the market hides. Its `edge` names the kind.
    evidence: Callable[[Market, int], list[str]] | None = None  # Lines for a brief, from the rows before the cutoff.
    base_rates: Callable[[float], str] | None = None  # At a difficulty.
    policies: Mapping[str, Policy] = field(default_factory=dict)
    truth_in_words: Callable[[Mapping[str, Any]], str] = _listed  # For `explain`.
    has_detailed_tools: bool = False
    # Where markets differ in their numeric fields: one market's or, for None, those that all have.
    fields: Callable[[MarketSeed | None], tuple[str, ...]] | None = None
    # Lines for a brief on how the data was made, given the rows before the cutoff and what a backtest pays.
    dictionary: Callable[[MarketSeed, Market, Execution], list[str]] | None = None
    # Text for the `data_hash`, which changes with any part of the generator that one market's closes do not show.
    fingerprint: Callable[[], str] = str
    has_files: bool = False  # A model gets vendors' files, and answers with a program.

    def truth_table(self, key: int, difficulty: float, as_of_indices: Iterable[int]) -> pa.Table:
        def row(index: int) -> dict[str, Any]:
            return {"as_of_index": index, **self.truth(MarketSeed(key, index, difficulty))}

        schema = pa.Table.from_pylist([row(SPLIT_INDICES["eval"][0])]).schema
        return pa.Table.from_pylist([row(index) for index in as_of_indices], schema)


@dataclass(frozen=True, eq=False)
class OwnMarkets(Dataset):
    """Each task of this dataset has its own market, so an `as_of_index` numbers a market and not a row."""

    difficulty: float
    family: MarketGenerator
    key: int = field(repr=False)
    spread_bps: float | None  # In place of the markets' own.
    sample: Market = field(repr=False)

    @property
    def has_independent_tasks(self) -> bool:
        return True

    def cutoffs(self, split: str) -> Sequence[int]:
        return SPLIT_INDICES[split]

    def checked_cutoff(self, as_of_index: object) -> int:
        return require_integer("as_of_index", as_of_index, SPLIT_INDICES["train"][0], SPLIT_INDICES["eval"][-1])

    def locate(self, as_of_index: int) -> tuple[Market, int]:
        recipe = self.seed_of(as_of_index)
        return _recent_market(self.family.market, recipe, self.horizon, self.spread_bps), self.family.cutoff_row

    def any_market(self) -> Market:
        return self.sample

    def history(self, as_of_index: int | None) -> tuple[Market, int]:
        if as_of_index is None:
            raise GateRunnerError(f"each {self.name} task has a market of its own: give a task's as_of_index")
        market, cutoff = self.locate(self.checked_cutoff(as_of_index))
        return market.before(cutoff), cutoff

    def date_of(self, as_of_index: int) -> str:
        return str(nominal_dates(self.family.cutoff_row + 1)[-1])

    def cutoff_row(self, as_of_index: int) -> int:
        return self.family.cutoff_row

    def base_rates(self) -> list[str]:
        return [self.family.base_rates(self.difficulty)] if self.family.base_rates else []

    def task_fields(self, as_of_index: int | None) -> tuple[str, ...]:
        if self.family.fields is None:
            return ()
        return self.family.fields(None if as_of_index is None else self.seed_of(as_of_index))

    @property
    def has_dictionary(self) -> bool:
        return self.family.dictionary is not None

    def dictionary(self, as_of_index: int, execution: Execution) -> list[str]:
        if self.family.dictionary is None:
            return []
        return self.family.dictionary(self.seed_of(as_of_index), self.history(as_of_index)[0], execution)

    def evidence(self, as_of_index: int) -> list[str]:
        return self.family.evidence(*self.locate(as_of_index)) if self.family.evidence else []

    def truth(self, as_of_indices: Iterable[int]) -> pa.Table:
        return self.family.truth_table(self.key, self.difficulty, map(self.checked_cutoff, as_of_indices))

    def truth_in_words(self, truth: Mapping[str, Any]) -> str:
        return self.family.truth_in_words(truth)

    @property
    def has_detailed_tools(self) -> bool:
        return self.family.has_detailed_tools

    @property
    def has_files(self) -> bool:
        return self.family.has_files

    def reference_policy(self, language: str) -> Policy | None:
        return self.family.policies.get(language)

    def seed_of(self, as_of_index: int) -> MarketSeed:
        """Return the seed of a task's market."""
        return MarketSeed(self.key, as_of_index, self.difficulty)


@lru_cache(maxsize=16)
def _recent_market(
    build: Callable[[MarketSeed, int], Market], recipe: MarketSeed, horizon: int, spread_bps: float | None
) -> Market:
    return build(recipe, horizon).with_flat_spread(spread_bps)


@lru_cache(maxsize=4)
def nominal_dates(rows: int) -> Dates:
    return weekdays(_FIRST_DATE, rows)
