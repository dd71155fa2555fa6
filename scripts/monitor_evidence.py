"""Measure how often `monitor` calls a claim short, if it is asked after every session for five years.

Exits with 1 if a true claim is called short more than 5% of the time, or a dead claim of 1.5 less than 75%. Returns
that follow one another hold less evidence, so only the first bound applies to them.
"""

import argparse
import math
import sys
from collections.abc import Callable

import numpy as np
from scipy.signal import lfilter

from gate_runner._runtime.kernels import Floats
from gate_runner.verdicts.shortfall import BAR, evidence_of_shortfall

YEAR = 252
SESSIONS = 5 * YEAR
TRUE_CLAIMS = (0.5, 1.5, 3.0)
DEAD_CLAIM = 1.5


def normal(random: np.random.Generator, records: int) -> Floats:
    return random.normal(size=(records, SESSIONS))


def heavy_tails(random: np.random.Generator, records: int) -> Floats:
    return random.standard_t(4, (records, SESSIONS)) / math.sqrt(2)


def clustered(random: np.random.Generator, records: int) -> Floats:
    noise, variance = normal(random, records), np.ones(records)
    for session in range(SESSIONS):
        noise[:, session] *= np.sqrt(variance)
        variance = 0.02 + 0.08 * noise[:, session] ** 2 + 0.9 * variance
    return noise


def crashes(random: np.random.Generator, records: int) -> Floats:
    chance, size = 1 / YEAR, 8
    falls = (random.random((records, SESSIONS)) < chance) - chance
    return (normal(random, records) - size * falls) / math.sqrt(1 + size**2 * chance * (1 - chance))


def stale(random: np.random.Generator, records: int) -> Floats:
    noise: Floats = lfilter([math.sqrt(1 - 0.2**2)], [1, -0.2], normal(random, records))
    return noise


# Each has a mean of 0 and a variance of 1.
NOISES: dict[str, Callable[[np.random.Generator, int], Floats]] = {
    "Normal": normal,
    "Student's t, with 4 degrees of freedom": heavy_tails,
    "Volatility that clusters, as GARCH(0.08, 0.9)": clustered,
    "A fall of eight deviations, about once a year": crashes,
    "An autocorrelation of 0.2": stale,
}


def years_until_short(noise: Floats, sharpe: float, claim: float) -> Floats:
    """Return when each record with this true `sharpe` first falls short of a `claim`, or infinity if it never does."""
    is_short = evidence_of_shortfall(0.01 * (noise + sharpe / math.sqrt(YEAR)), claim, YEAR) >= BAR
    return np.where(is_short.any(axis=1), (is_short.argmax(axis=1) + 1) / YEAR, np.inf)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--records", type=int, default=4_000, help="how many to draw for each figure")
    records = parser.parse_args().records
    titles = [*(f"A true claim of {claim:g}" for claim in TRUE_CLAIMS), f"A dead claim of {DEAD_CLAIM:g}"]
    print("| Returns |", " | ".join(titles), "| Half are caught within |\n" + "|---" * (len(titles) + 2) + "|")
    is_met = True
    for seed, (name, draw) in enumerate(NOISES.items()):
        noise = draw(np.random.default_rng(seed), records)
        dead = years_until_short(noise, 0, DEAD_CLAIM)
        shares = [np.isfinite(years_until_short(noise, claim, claim)).mean() for claim in TRUE_CLAIMS]
        shares.append(np.isfinite(dead).mean())
        cells = (f"{share:.1%} ± {100 * math.sqrt(share * (1 - share) / records):.1f}" for share in shares)
        print(f"| {name} |", " | ".join(cells), f"| {np.median(dead):.1f} years |")
        is_met &= bool(max(shares[:-1]) <= 0.05 and (shares[-1] >= 0.75 or draw is stale))
    return int(not is_met)


if __name__ == "__main__":
    sys.exit(main())
