"""What a market that an earlier release stored shows of that release's faults."""

import numpy as np
import pytest
from support import long_panel

from gate_runner.ingest.stored import stored_faults
from gate_runner.markets.panel import market_from_panel

CLOSES = 50 * np.exp(np.random.default_rng(0).normal(0, 0.01, (400, 2)).cumsum(axis=0))
ONES = np.ones(CLOSES.shape)


def changed(grid, rows, value):
    grid = grid.copy()
    grid[rows, 0] = value
    return grid


def faults_of(closes=CLOSES, **columns):
    return stored_faults(market_from_panel(long_panel(closes, ["A", "B"], **columns), any_panel=True))


HALTED = changed(CLOSES, slice(100, 105), CLOSES[99, 0])
GAP = changed(CLOSES, slice(100, 300), np.nan)


@pytest.mark.parametrize(
    ("closes", "columns", "cause"),
    [
        (HALTED, {"volume": changed(ONES, slice(100, 105), 0)}, "volume of 0"),
        (CLOSES, {"cfacpr": ONES}, "not applied"),
        (CLOSES, {"adj_volume": ONES}, "later splits"),
        (CLOSES, {"dlstcd": ONES}, "delisting"),
        (CLOSES, {"volume": ONES, "split_coefficient": changed(ONES, 9, 2)}, "volumes that were not adjusted"),
        (changed(GAP, slice(100), 2.5), {}, "long gap"),
    ],
)
def test_each_fault_is_named_alone(closes, columns, cause):
    (fault,) = faults_of(closes, **columns)
    assert cause in fault


def test_what_only_resembles_a_fault_is_none():
    assert faults_of(GAP, adjusted_ebitda=ONES, volume=changed(ONES, 5, 0), split_factor=ONES) == []
    assert faults_of(HALTED, volume=changed(ONES, slice(None), 0)) == []
