"""Borrowing fees and market impact, against sums made by hand."""

from dataclasses import replace

import numpy as np
import pytest
from support import long_panel, random_closes

from gate_runner import GateRunnerError
from gate_runner.languages.factor.accounting import Sessions, hold
from gate_runner.markets.costs import BorrowingFee, Execution, MarketImpact
from gate_runner.markets.fields import Fields
from gate_runner.markets.panel import market_from_panel

FREE = Execution(0.0, 1, True, False)
CLOSES = random_closes(0, rows=120, assets=2)
VOLUMES = np.random.default_rng(1).uniform(1e4, 1e5, CLOSES.shape)
TARGETS = np.array([[0.6, -0.4]])


def run(cost, **columns):
    fields = Fields(market_from_panel(long_panel(CLOSES, **columns), any_panel=True).with_flat_spread(0.0))
    return fields, hold(TARGETS, 1_000, Sessions.of(fields, 100, 120, replace(FREE, other_costs=(cost,))))[1]


def test_only_shorts_pay_to_borrow_and_over_weekends_too():
    fields, holdings = run(BorrowingFee(50))
    days = np.diff(fields.market.dates[99:]).astype(int)
    assert not holdings.cost[:, 0].any() and days.max() == 3
    assert holdings.cost[:, 1] == pytest.approx(-holdings.weight[:, 1] * 0.005 * days / 365)


def test_impact_follows_the_square_root_law_from_what_is_known_at_the_fill():
    _, holdings = run(MarketImpact(1e7), volume=VOLUMES)

    def by_hand(size, row):
        window = slice(row - 62, row + 1)
        deviation = np.sqrt(np.mean((CLOSES[window] / np.roll(CLOSES, 1, axis=0)[window] - 1) ** 2, axis=0))
        return size * deviation * np.sqrt(size * 1e7 / (CLOSES * VOLUMES)[window].mean(axis=0))

    assert holdings.cost[0] == pytest.approx(by_hand(np.abs(TARGETS[0]), 99))
    assert not holdings.cost[1:-1].any()
    assert holdings.cost[-1] == pytest.approx(by_hand(holdings.closed, 119))


def test_impact_is_never_free_for_want_of_volume():
    assert run(MarketImpact(1e7), volume=0 * VOLUMES)[1].cost[0] == pytest.approx(np.abs(TARGETS[0]) ** 1.5)
    with pytest.raises(GateRunnerError, match="needs volumes"):
        run(MarketImpact(1e7))
