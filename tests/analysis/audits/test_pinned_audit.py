"""Edges of the audit's arithmetic. Positions are fully invested and have a benchmark, so cash decides nothing."""

import numpy as np
import pandas as pd
import pytest
from analysis.audits.backtests import audited, noise, summary, wide, with_sharpe
from scipy import stats
from support import long_panel, random_closes, weekdays

PERIODS = 504
MARKET = noise(1, 1, PERIODS)[0] + 0.0005
DATES = pd.DatetimeIndex(weekdays(300))
CLOSES = random_closes(1, 300)
SYMBOLS = list("ABCD")


def beating_the_market(sharpe, seed=2):
    """With a beta of exactly 1, and exactly this Sharpe after it."""
    own = noise(seed, 1, PERIODS)[0]
    return MARKET + with_sharpe(own - stats.linregress(MARKET, own).slope * MARKET, sharpe)


def on_weights(weights, closes=CLOSES):
    return audited(weights=weights, data_path=long_panel(closes, SYMBOLS).drop_nans())


@pytest.mark.parametrize(
    ("sharpe", "least", "most", "significant"), [(1.24, 0.04, 0.05, True), (1.16, 0.05, 0.06, False)]
)
def test_significance_ends_at_one_in_twenty(sharpe, least, most, significant):
    row = summary(wide([beating_the_market(sharpe)], market=MARKET), against="market")
    assert least < row["p_value"] < most
    assert row["significant"] is significant


def test_the_deflated_sharpe_ratio_allows_for_no_less_scatter_than_luck_gives():
    returns = beating_the_market(1.5)
    row = summary(wide([returns], market=MARKET), trials=100, against="market")
    sharpe, left = 1.5 / 252**0.5, returns - MARKET
    variance = 1 - stats.skew(left) * sharpe + (stats.kurtosis(left) + 2) / 4 * sharpe**2
    luckiest = (0.42278 * stats.norm.isf(0.01) + 0.57722 * stats.norm.isf(0.01 / np.e)) / (PERIODS - 1) ** 0.5
    expected = stats.norm.cdf((sharpe - luckiest) * ((PERIODS - 1) / variance) ** 0.5)
    assert row["dsr"] == pytest.approx(expected, rel=1e-3)


def test_a_winner_that_ties_with_the_median_is_half_overfitted():
    returns = beating_the_market(1)
    assert summary(wide([returns, returns], market=MARKET), against="market")["pbo"] == 0.5


def test_the_benchmarks_growth_is_over_the_life_of_the_best():
    late = np.where(np.arange(PERIODS) < 252, np.nan, beating_the_market(4))
    row = summary(wide([late, beating_the_market(-1, seed=3)], market=MARKET), against="market")
    assert (row["best"], row["benchmark_growth"]) == ("s0", pytest.approx(np.prod(1 + MARKET[252:]) - 1))


def test_a_stated_year_replaces_the_calendars():
    row = summary(wide([beating_the_market(1)], market=MARKET), against="market", periods_per_year=63)
    assert (row["periods_per_year"], row["sharpe"]) == (63, pytest.approx(0.5, rel=1e-3))


def test_the_last_weights_are_held_for_as_long_as_the_longest_before_them():
    weights = pd.DataFrame({"A": [1.0, 0.0, 1.0], "B": [0.0, 1.0, 0.0]}, DATES[[10, 70, 75]])
    assert on_weights(weights).periods["date"].to_pylist() == list(DATES[11:136].date)


def test_of_weights_that_wait_for_one_close_the_latest_stand():
    monday = DATES[4]
    weekend = pd.DataFrame({"A": [1.0, 0.0], "B": [0.0, 1.0]}, monday - pd.to_timedelta([2, 1], "D"))
    assert on_weights(weekend).periods.equals(on_weights(pd.DataFrame({"B": [1.0]}, [monday])).periods)


def test_the_equal_weight_benchmark_holds_only_what_is_listed():
    closes = CLOSES.copy()
    closes[:100, 3] = np.nan
    found = on_weights(pd.DataFrame({"A": [1.0]}, DATES[:1]), closes)
    returns = closes[1:] / closes[:-1] - 1
    amounts = np.where(np.isnan(returns), 0, 1 + np.nan_to_num(np.vstack([np.zeros(4), returns[:-1]])))
    expected = np.nansum(amounts * returns, axis=1) / amounts.sum(axis=1)
    np.testing.assert_allclose(found.periods["benchmark_return"], expected, atol=1e-12)
