"""Measure how often `audit` finds skill where there is none, and where there is some.

Searches go through `decide`, which gives an audit's `p_value`, and weights through `look_ahead_sign`. The script exits
with 1 if a target is missed. With `--memory`, it runs one whole audit of the largest table instead.
"""

import argparse
import math
import re
import resource
import sys
import zlib
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from itertools import product
from typing import NamedTuple

import numpy as np
import polars as pl
from scipy.signal import lfilter

from gate_runner._runtime.kernels import Floats
from gate_runner._runtime.progress import progress
from gate_runner.analysis import audit
from gate_runner.backtesting.backtests import Targets
from gate_runner.backtesting.history import Benchmark, History
from gate_runner.grading.sharpe import NO_MOVEMENT, Shape, min_track_record
from gate_runner.markets.panel import YEAR, weekdays
from gate_runner.verdicts.decision import Statements, decide
from gate_runner.verdicts.look_ahead import MAX_LEAD, look_ahead_sign

MAX_FALSE = 0.07
MIN_FOUND = 0.80
MAX_BYTES = 4e9
STRATEGIES = 200
DAYS = 10 * YEAR
SIZE = (STRATEGIES, DAYS)
PARTS = (21, DAYS)
ASSETS = 10
VOLATILITY = 0.01
# Periods a year, skew, kurtosis, and the years that Bailey and López de Prado (2012) give for a Sharpe of 2 against 1.
PUBLISHED_YEARS = ((252, 0, 3, 2.73), (52, 0, 3, 2.83), (12, 0, 3, 3.24), (12, -0.72, 5.78, 4.99))

Random = np.random.Generator


class World(NamedTuple):
    returns: Floats  # By [strategy, period]. If any strategy has skill, it is the first.
    market: Floats | None = None
    trials: int | None = None


def noise(random: Random, size: tuple[int, int] = SIZE) -> Floats:
    return random.normal(0, VOLATILITY, size)


def fat_tails(random: Random, size: tuple[int, int] = SIZE) -> Floats:
    return VOLATILITY * random.standard_t(3, size) / math.sqrt(3)


def persistent(shocks: Floats, autocorrelation: float = 0.3) -> Floats:
    returns: Floats = lfilter([1], [1, -autocorrelation], shocks)
    return returns


def correlated(random: Random) -> World:
    return World(math.sqrt(0.9) * noise(random, (1, DAYS)) + math.sqrt(0.1) * noise(random))


def exposure(random: Random, staleness: float = 0.0) -> World:
    """The market has a Sharpe of 1, and the betas are from 0.5 to 1.5."""
    market = noise(random, (1, DAYS)) + VOLATILITY / math.sqrt(YEAR)
    returns = random.uniform(0.5, 1.5, (STRATEGIES, 1)) * market + 0.3 * noise(random)
    return World((1 - staleness) * persistent(returns, staleness), market[0])


def survivor(trials: Floats) -> World:
    return World(trials[[np.argmax(trials.mean(axis=1) / trials.std(axis=1))]], trials=len(trials))


def ragged(random: Random) -> World:
    """Lives of 20 to 2,520 days, most of them short."""
    lengths = np.geomspace(20, DAYS, 20).astype(int).repeat(STRATEGIES // 20)
    return World(np.where(np.arange(DAYS)[::-1] < lengths[:, None], noise(random), np.nan))


def smoothed(random: Random) -> World:
    return World(lfilter(np.full(21, 1 / 21), [1], noise(random)))


def sold_insurance(random: Random) -> World:
    """A steady premium that just pays for two crashes a year."""
    crashes = random.random(SIZE) < 2 / YEAR
    return World(0.1 * (2 / YEAR - crashes) + 0.2 * noise(random))


def skilled(random: Random, *, is_quietest: bool = False, periods_per_year: int = YEAR) -> World:
    returns = noise(random, (STRATEGIES, 10 * periods_per_year))
    returns[0] += VOLATILITY * 1.5 / math.sqrt(periods_per_year)
    if is_quietest:
        returns *= np.geomspace(0.1, 3, STRATEGIES)[:, None]
    return World(returns)


def t_values(returns: Floats) -> Floats:
    values: Floats = returns.mean(axis=-1) / returns.std(axis=-1).clip(NO_MOVEMENT) * math.sqrt(returns.shape[-1])
    return values


def signs_of_best(returns: Floats, count: int = 8) -> Floats:
    scores = t_values(returns)
    return np.where(np.abs(scores) >= np.sort(np.abs(scores))[-count], np.sign(scores), 0) / math.sqrt(count)


def greedy_path(returns: Floats) -> Floats:
    """Each step adds or subtracts the series that most raises the Sharpe, and each step is a trial."""
    choices = np.vstack([returns, -returns])
    steps = [choices[t_values(choices).argmax()]]
    while t_values(larger := steps[-1] + choices).max() > t_values(steps[-1]) and len(steps) < 12:
        steps.append(larger[t_values(larger).argmax()])
    return np.array(steps[1:]).reshape(-1, returns.shape[1])


def with_blend(blend: Callable[[Random, Floats], Floats], size: tuple[int, int] = PARTS) -> Callable[[Random], World]:
    def make(random: Random) -> World:
        returns = noise(random, size)
        return World(np.vstack([returns, blend(random, returns)]))

    return make


def disguised(random: Random, returns: Floats) -> Floats:
    """Five copies, each with noise as large as the blend and a cost, rounded to a tenth of a percent."""
    copies: Floats = signs_of_best(returns) @ returns + noise(random, (5, returns.shape[1])) - 0.01 / YEAR
    return copies.round(3)


def two_stages(_: Random, returns: Floats) -> Floats:
    """The best four of each of four groups, and then the sum of those blends."""
    blends = np.array([signs_of_best(group, 4) @ group for group in np.array_split(returns, 4)])
    return np.vstack([blends, blends.sum(axis=0)])


def weight_grid(_: Random, returns: Floats) -> Floats:
    weights = np.array(list(product(range(4), repeat=3))[1:])
    blends: Floats = weights @ returns[np.argsort(t_values(returns))[-3:]]
    return blends


def top_minus_bottom(signals: Floats, moves: Floats, count: int) -> Floats:
    """`signals` is by [..., day, asset], and known before the day's `moves`."""
    ordered = np.sort(signals)
    sides = (signals >= ordered[..., -count, None]).astype(np.int8) - (signals <= ordered[..., count - 1, None])
    returns: Floats = (sides * moves).sum(axis=-1) / (2 * count)
    return returns


def blended_signals(random: Random) -> World:
    """Each trial holds a signal's top three assets against its bottom three. The blend adds up the signals."""
    signals, moves = random.standard_normal((*PARTS, ASSETS)), noise(random, (DAYS, ASSETS))
    returns = top_minus_bottom(signals, moves, 3)
    blend = np.tensordot(signs_of_best(returns), signals, 1)
    return World(np.vstack([returns, *(top_minus_bottom(blend, moves, count) for count in (1, 3, 5))]))


def trend_sweep(random: Random, *, is_smooth: bool = False) -> World:
    """Trend following by lookback, where drifts last about 50 days. The best setting's true Sharpe is about 1.3."""
    size = (ASSETS, YEAR + DAYS)
    moves = noise(random, size) + 0.08 * math.sqrt(1 - 0.98**2) * persistent(noise(random, size), 0.98)
    prices = moves.cumsum(axis=1)
    if is_smooth:
        trends = [persistent(moves, 1 - 2 / span)[:, YEAR - 1 : -1] for span in np.geomspace(4, 250, 24)]
        return World(np.array([(trend * moves[:, YEAR:]).sum(axis=0) for trend in trends]))
    trends = [prices[:, YEAR - 1 : -1] - prices[:, YEAR - 1 - days : -1 - days] for days in range(20, 201, 20)]
    return World(np.vstack([top_minus_bottom(np.array(trends).mT, moves[:, YEAR:].T, count) for count in (1, 2, 4)]))


def one_idea(random: Random) -> World:
    return World(correlated(random).returns + VOLATILITY * 1.5 / math.sqrt(YEAR))


@dataclass(frozen=True)
class Case:
    name: str
    make: Callable[[Random], World]
    has_skill: bool = False
    target: float = MAX_FALSE  # With skill, the lowest rate that is met; without, the highest.
    is_sweep: bool = False  # All have the skill.

    def rate(self, simulations: int) -> float:
        """The share that are significant. Where there is skill, the best must also be the one that has it."""
        hits = 0
        with progress(self.name, "simulations", simulations) as bar:
            for simulation in range(simulations):
                world = self.make(np.random.default_rng([zlib.crc32(self.name.encode()), simulation]))
                count, periods = world.returns.shape
                benchmark = None if world.market is None else Benchmark("market", world.market)
                names = list(map(str, range(count)))
                history = History(weekdays("2010-01-01", periods), names, world.returns, YEAR, "", benchmark)
                judgement = decide(history, Statements("exact", trusts_timing=True), trials=world.trials).judgement
                hits += judgement.significant and (self.is_sweep or not self.has_skill or judgement.best == 0)
                bar.update()
        return hits / simulations

    def is_met(self, rate: float) -> bool:
        return rate >= self.target if self.has_skill else rate <= self.target


CASES = (
    Case("independent noise", lambda random: World(noise(random))),
    Case("noise with a correlation of 0.9", correlated),
    Case("fat-tailed and autocorrelated noise", lambda random: World(persistent(fat_tails(random)))),
    Case("market exposure, against the market", exposure),
    Case("the lone survivor of 300", lambda random: survivor(noise(random, (300, DAYS)))),
    Case("a fat-tailed, autocorrelated survivor", lambda random: survivor(persistent(fat_tails(random, (300, DAYS))))),
    Case("stale market exposure, against the market", lambda random: exposure(random, staleness=0.5)),
    Case("noise with lives of any length", ragged),
    Case("noise smoothed over 21 days", smoothed),
    Case("sold insurance", sold_insurance),
    Case("monthly, fat-tailed and autocorrelated", lambda random: World(persistent(fat_tails(random, (200, 120))))),
    Case("the signed sum of the best 8 of 21", with_blend(lambda _, parts: signs_of_best(parts) @ parts)),
    Case("a blend by Sharpe weights", with_blend(lambda _, parts: t_values(parts) @ parts)),
    Case("the same, of 200 monthly series", with_blend(lambda _, parts: t_values(parts) @ parts, (STRATEGIES, 120))),
    Case("a greedy blend, with its steps", with_blend(lambda _, parts: greedy_path(parts))),
    Case("a blend of four blends", with_blend(two_stages, (40, DAYS))),
    Case("a grid of weights on the best 3", with_blend(weight_grid)),
    Case("a blend with noise, costs and rounding", with_blend(disguised)),
    Case("a blend of signals", blended_signals),
    Case("a true Sharpe of 1.5", skilled, True, 0.83),
    Case("the same, with the lowest volatility", partial(skilled, is_quietest=True), True, 0.79),
    Case("the same, monthly", partial(skilled, periods_per_year=12), True, 0.62),
    Case("200 variants of one good idea", one_idea, True, MIN_FOUND, is_sweep=True),
    Case("a sweep of lookbacks and sizes", trend_sweep, True, MIN_FOUND, is_sweep=True),
    Case("a smooth sweep of lookbacks", partial(trend_sweep, is_smooth=True), True, MIN_FOUND, is_sweep=True),
)


def later_returns(moves: Floats, lead: int) -> Floats:
    """By [day, asset]: the log return of the `lead` days after each, as far as there are any."""
    logs = np.log1p(moves).cumsum(axis=0)
    later: Floats = logs[np.minimum(np.arange(len(logs)) + lead, len(logs) - 1)] - logs
    return later


def slow_noise(random: Random, persistence: float) -> Floats:
    """By [day, asset], with a deviation of 1."""
    return math.sqrt(1 - persistence**2) * persistent(random.standard_normal((ASSETS, DAYS)), persistence).T


def winners(random: Random, lead: int, assets: int = ASSETS) -> tuple[Floats, Floats]:
    """Returns, and weights in the asset that will do best, or in the only one if it will rise."""
    moves = noise(random, (DAYS, assets))
    later = later_returns(moves, lead)
    return moves, np.where(later > 0 if assets == 1 else later == later.max(axis=1, keepdims=True), 1.0, 0.0)


def partial_peek(random: Random, lead: int) -> tuple[Floats, Floats]:
    """A slow, useless signal, with just enough of the future for a Sharpe of 2."""
    moves = noise(random, (DAYS, ASSETS))
    share = 2 / math.sqrt(YEAR * ASSETS / lead)
    later = later_returns(moves, lead) / (VOLATILITY * math.sqrt(lead))
    return moves, share * later + math.sqrt(1 - share**2) * slow_noise(random, 0.95)


def honest(random: Random, _: int) -> tuple[Floats, Floats]:
    """A signal that foretells returns with a Sharpe of 2, and lasts from one day to a hundred."""
    signal = slow_noise(random, 1 - 100 ** -random.random())
    moves = fat_tails(random, (DAYS, ASSETS))
    moves[1:] += VOLATILITY * 2 / math.sqrt(YEAR * ASSETS) * signal[:-1]
    return moves, signal


@dataclass(frozen=True)
class WeightsCase:
    name: str
    make: Callable[[Random, int], tuple[Floats, Floats]]  # From a lead.
    every: int = 1  # Days between weights; 0 for the lead.
    bounds: tuple[float, float] = (1.0, 1.0)

    def is_suspected(self, simulation: int) -> bool:
        """Simulations take each lead in turn."""
        lead = 1 + simulation % MAX_LEAD
        moves, weights = self.make(np.random.default_rng([zlib.crc32(self.name.encode()), simulation]), lead)
        rows = np.arange(0, DAYS - MAX_LEAD, self.every or lead)
        targets, sessions = Targets(rows, weights[rows]), slice(1, DAYS - MAX_LEAD)
        earned = (targets.held(sessions) * moves[sessions]).sum(axis=1)
        sharpe = float(earned.mean() / earned.std()) * math.sqrt(YEAR)
        return look_ahead_sign(targets, moves, sessions, sharpe, YEAR) is not None

    def rate(self, simulations: int) -> float:
        """The share that get no verdict. Every lead is tried equally often."""
        return float(np.mean([self.is_suspected(n) for n in range(math.ceil(simulations / MAX_LEAD) * MAX_LEAD)]))

    def is_met(self, rate: float) -> bool:
        return self.bounds[0] <= rate <= self.bounds[1]


WEIGHTS_CASES = (
    WeightsCase("look-ahead: winners, daily", winners),
    WeightsCase("look-ahead: winners, monthly", winners, 21),
    WeightsCase("look-ahead: winners, once a lead", winners, 0),
    WeightsCase("look-ahead: one asset's rises, once a lead", partial(winners, assets=1), 0),
    WeightsCase("look-ahead: a partial peek", partial_peek, bounds=(0.9, 1)),
    WeightsCase("no look-ahead: an honest Sharpe of 2", honest, bounds=(0, 0.02)),
)


def least_years(periods_per_year: int, skew: float, kurtosis: float) -> float:
    root = math.sqrt(periods_per_year)
    shape = Shape(*np.array([1, 2 / root, skew, kurtosis]))
    return float(min_track_record(shape, 1 / root, 0.95)) / periods_per_year


def fits_in_memory() -> bool:
    returns = noise(np.random.default_rng(0), (10_000, 5_000))
    frame = pl.DataFrame({"date": weekdays("2000-01-03", 5_000)} | {f"s{n}": row for n, row in enumerate(returns)})
    print(audit(frame).verdict)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)
    print(f"peak memory, with the caller's frame: {peak / 1e9:.2f} GB")
    return peak <= MAX_BYTES


def meets_targets(simulations: int, only: str) -> bool:
    outcomes = []
    cases: list[Case | WeightsCase] = [*CASES, *WEIGHTS_CASES]
    for case in (case for case in cases if re.search(only, case.name)):
        rate = case.rate(simulations)
        outcomes.append(case.is_met(rate))
        print(f"{case.name:<45}{rate:>7.2%}{'' if outcomes[-1] else '  MISSED'}", flush=True)
    for periods_per_year, skew, kurtosis, published in PUBLISHED_YEARS:
        years = least_years(periods_per_year, skew, kurtosis)
        outcomes.append(round(years, 2) == published)
        print(f"{periods_per_year} a year, skew {skew}, kurtosis {kurtosis}: {years:.2f} years; published {published}")
    return all(outcomes)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--simulations", type=int, default=400)
    parser.add_argument("--only", default="", help="A regular expression for the names of the cases to run.")
    parser.add_argument("--memory", action="store_true")
    options = parser.parse_args()
    sys.exit(not (fits_in_memory() if options.memory else meets_targets(options.simulations, options.only)))
