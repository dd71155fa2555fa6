"""Measure how often `audit` finds skill where there is none, and where there is some.

Each simulation goes through `judge`, which alone decides an audit's `p_value` and `significant`. The script exits
with 1 if a target is missed. With `--memory`, it runs one whole audit of the largest table instead.
"""

import argparse
import math
import resource
import sys
import zlib
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import polars as pl
from scipy.signal import lfilter

from gate_runner._runtime.kernels import Floats
from gate_runner._runtime.progress import progress
from gate_runner.analysis import audit
from gate_runner.analysis.audits.history import Benchmark, History
from gate_runner.analysis.audits.significance import judge
from gate_runner.grading.sharpe import Shape, min_track_record
from gate_runner.markets.panel import YEAR, weekdays

MAX_FALSE = 0.075
MIN_FOUND = 0.80
MAX_BYTES = 4e9
STRATEGIES = 200
DAYS = 10 * YEAR
SIZE = (STRATEGIES, DAYS)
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


@dataclass(frozen=True)
class Case:
    name: str
    make: Callable[[Random], World]
    has_skill: bool = False
    has_target: bool = True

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
                judgement = judge(history, world.trials)
                hits += judgement.significant and not (self.has_skill and judgement.best != 0)
                bar.update()
        return hits / simulations

    def is_met(self, rate: float) -> bool:
        return not self.has_target or (rate >= MIN_FOUND if self.has_skill else rate <= MAX_FALSE)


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
    Case("a true Sharpe of 1.5", skilled, has_skill=True),
    Case("the same, with the lowest volatility", lambda random: skilled(random, is_quietest=True), has_skill=True),
    Case("the same, monthly", lambda random: skilled(random, periods_per_year=12), has_skill=True, has_target=False),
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


def meets_targets(simulations: int) -> bool:
    outcomes = []
    for case in CASES:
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
    parser.add_argument("--memory", action="store_true")
    options = parser.parse_args()
    sys.exit(not (fits_in_memory() if options.memory else meets_targets(options.simulations)))
