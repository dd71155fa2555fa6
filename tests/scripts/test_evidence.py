"""The numbers in a planted brief's evidence, worked out again in the obvious way."""

import re
from statistics import fmean, pstdev, stdev

import numpy as np
import pytest
from scipy.stats import spearmanr
from support import benchmark_for

from gate_runner.datasets.generated import MarketSeed
from gate_runner.datasets.planted import CUTOFF_ROW, planted_market

SESSIONS = range(CUTOFF_ROW - 500, CUTOFF_ROW)
WEEKS = SESSIONS[::5]  # Each week's first session. A signal is read on the row before it.


@pytest.fixture(scope="module", params=range(3))
def task(request):
    return benchmark_for(dataset="planted").build_tasks(0, 3)[1][request.param]


@pytest.fixture(scope="module")
def market(task):
    return planted_market(MarketSeed(17, task.as_of_index, 0.5), 8 * 42)


def carry(market, row):
    return market.rates.base[row] - market.rates.quote[row]


def total_return(market, row):
    days = (market.dates[row] - market.dates[row - 1]).astype(int)
    return market.close[row] / market.close[row - 1] * (1 + carry(market, row - 1) / 100 * days / 365) - 1


def assert_rounds_to(value, text):
    assert float(text) == round(value, len(text.split(".")[1]))


def stated(task, name):
    return re.search(rf"\b{name} (-?\d+\.\d+)", task.question)[1]


def test_variance_ratios_and_volatility(task, market):
    relative = np.array([total_return(market, row) - fmean(total_return(market, row)) for row in SESSIONS])
    assert_rounds_to(pstdev(relative.ravel().tolist()), stated(task, "relative_vol_1d"))
    for span in (5, 20, 60):
        # The first sum starts on the second session.
        sums = np.array([relative[start : start + span].sum(axis=0) for start in range(1, len(relative) - span + 1)])
        ratio = fmean(sums.ravel() ** 2) / (span * fmean(relative.ravel() ** 2))
        assert_rounds_to(ratio, stated(task, f"variance_ratio_{span}d"))


def test_carry_persistence(task, market):
    correlations = [spearmanr(carry(market, first - 1), carry(market, first - 21)).statistic for first in WEEKS[4:]]
    assert_rounds_to(fmean(correlations), stated(task, "carry_persistence_20d"))


@pytest.mark.parametrize("days", [5, 10, 20, 60, 120, 250, None])
def test_how_well_a_signal_ranked_the_next_week(task, market, days):
    correlations = []
    for first in WEEKS:
        signal = market.close[first - 1] / market.close[first - 1 - days] if days else carry(market, first - 1)
        outcome = sum(total_return(market, row) for row in range(first, first + 5))
        correlations.append(spearmanr(signal, outcome).statistic)
    name = f"momentum_{days}d" if days else "carry"
    mean, t_statistic = re.search(rf"^{name},(\S+),(\S+)$", task.question, re.M).groups()
    assert_rounds_to(fmean(correlations), mean)
    assert_rounds_to(fmean(correlations) / stdev(correlations) * len(correlations) ** 0.5, t_statistic)
