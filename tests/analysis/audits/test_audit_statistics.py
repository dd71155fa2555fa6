"""The verdict and the figures, against plain formulas, and against attempts to game them."""

from itertools import combinations

import audit_evidence
import numpy as np
import pytest
from analysis.audits.backtests import ALONE, audited, history, judged, noise, summary, wide, with_sharpe
from scipy import stats
from scipy.signal import lfilter

from gate_runner import GateRunnerError
from gate_runner.verdicts import second_opinions
from gate_runner.verdicts.evidence import weigh


def warned(found, words):
    return any(words in warning for warning in found.warnings)


def test_the_figures_follow_their_formulas():
    market = noise(1, 1, 1000)[0] + 0.0005
    returns = noise(2, 4, 1000) + 0.7 * market
    returns[2] += 0.002
    row = summary(wide(returns, market=market), trials=50, against="market", hurdle=0.5)
    line = stats.linregress(market, returns[2])
    left = returns[2] - line.slope * market
    sharpe = left.mean() / left.std(ddof=1)
    variance = 1 - stats.skew(left) * sharpe + (stats.kurtosis(left) + 2) / 4 * sharpe**2
    scatter = np.std(audited(wide(returns, market=market), against="market").strategies["sharpe"], ddof=1) / 252**0.5
    luckiest = scatter * (0.42278 * stats.norm.isf(1 / 50) + 0.57722 * stats.norm.isf(1 / 50 / np.e))
    margin = sharpe - 0.5 / 252**0.5
    equity = np.cumprod([1, *(1 + returns[2])])
    expected = {
        "sharpe": sharpe * 252**0.5,
        "own_sharpe": returns[2].mean() / returns[2].std(ddof=1) * 252**0.5,
        "alpha": line.intercept * 252,
        "beta": line.slope,
        "growth": equity[-1] ** 0.252 - 1,
        "max_drawdown": (1 - equity / np.maximum.accumulate(equity)).max(),
        "psr": stats.norm.cdf(margin * (999 / variance) ** 0.5),
        "dsr": stats.norm.cdf((sharpe - luckiest) * (999 / variance) ** 0.5),
        "least_years": (1 + variance * (stats.norm.isf(0.05) / margin) ** 2) / 252,
    }
    assert {name: row[name] for name in expected} == pytest.approx(expected, rel=1e-3)
    assert (row["best"], row["significant"], row["strategies"], row["trials"]) == ("s2", True, 4, 50)
    assert row["sharpe_high"] - row["sharpe_low"] == pytest.approx(2 * 1.96 * 0.252**0.5, rel=0.15)
    assert row["p_value"] == judged(returns, 50, np.expm1(np.log1p(market))).p_value


@pytest.mark.parametrize("case", audit_evidence.PUBLISHED_YEARS)
def test_the_least_track_record_is_the_published_one(case):
    *arguments, published = case
    assert round(audit_evidence.least_years(*arguments), 2) == published


def test_pbo_pools_each_half(monkeypatch):
    monkeypatch.setattr(second_opinions, "SLICES", 8)
    returns = noise(3, 6, 203) * np.linspace(0.2, 3, 203)
    slices = np.array_split(np.arange(203), 8)
    losses = []
    for chosen in combinations(range(8), 4):
        inside = np.concatenate([slices[number] for number in chosen])
        halves = returns[:, inside], np.delete(returns, inside, axis=1)
        first, second = (half.mean(axis=1) / half.std(axis=1) for half in halves)
        losses.append(stats.logistic.ppf(stats.rankdata(second)[first.argmax()] / 7) < 0)
    assert 0 < np.mean(losses) < 1
    assert summary(wide(returns))["pbo"] == pytest.approx(np.mean(losses))


@pytest.mark.parametrize(
    "name",
    ["independent noise", "fat-tailed and autocorrelated noise", "noise with lives of any length", "sold insurance"],
)
def test_one_score_in_twenty_is_high_by_luck(name):
    """Independent columns stand in for many simulations. The script measures the verdict itself."""
    (case,) = (case for case in audit_evidence.CASES if case.name == name)
    scores = [weigh(history(case.make(np.random.default_rng(seed)).returns)).score for seed in range(20)]
    assert 0.03 < np.mean(np.array(scores) > stats.norm.isf(0.05)) < 0.065


def test_trials_that_were_not_supplied_count_as_independent():
    survivor = [with_sharpe(noise(4, 1, 2520)[0], 0.95)]
    alone = summary(wide(survivor), **ALONE)
    among = summary(wide(survivor), trials=300, **ALONE)
    assert alone["significant"] and alone["survivors"] == 1 and alone["pbo"] is None
    assert among["p_value"] == pytest.approx(1 - (1 - alone["p_value"]) ** 300)
    assert not among["significant"] and among["survivors"] == 0 and among["spa_p_value"] > 0.05
    assert among["effective_trials"] == 300
    with pytest.raises(GateRunnerError, match="cannot be 3: 5 are here"):
        audited(wide(noise(0)), trials=3)


def test_correlated_trials_get_the_exact_p_value():
    returns = 0.8**0.5 * noise(5, 1, 2520) + 0.2**0.5 * noise(6, 50, 2520)
    luck = judged(returns).luck
    common = stats.norm.ppf(np.linspace(0, 1, 20_001)[1:-1])
    for score in (1.0, 2.5, 3.0):
        exact = 1 - np.mean(stats.norm.cdf((score - 0.8**0.5 * common) / 0.2**0.5) ** 50)
        assert luck.p_values(np.array([score]))[0] == pytest.approx(exact, rel=0.15)


def test_the_quietest_strategy_is_found_by_every_test():
    returns = noise(7, 30, 2520)
    returns[3] = with_sharpe(returns[3], 1.5) / 20
    found = audited(wide(returns), **ALONE)
    row = found.summary.to_pylist()[0]
    assert (row["best"], row["significant"], row["survivors"]) == ("s3", True, 1)
    assert row["spa_p_value"] < 0.01 and row["pbo"] < 0.05 and found.verdict.startswith("Unlikely to be luck")
    assert found.summary.equals(audited(wide(returns), **ALONE).summary)


def test_copies_and_leverage_change_no_verdict():
    returns = noise(8, 10)
    found = audited(wide([*returns, *returns, *(3 * returns)]))
    assert found.summary["p_value"][0].as_py() == pytest.approx(judged(returns).p_value, rel=0.02)
    assert warned(found, "only repeat another, at the same or another leverage (20 of 30)")


def test_a_short_lucky_run_does_not_lead():
    returns = noise(9, 3, 1500)
    returns[0] = with_sharpe(returns[0], 1.2)
    returns[1, :-40] = np.nan
    returns[1, -40:] = with_sharpe(returns[1, -40:], 5)
    returns[2, 1000:] = np.nan
    rows = audited(wide(returns)).strategies.to_pylist()
    assert [(row["strategy"], row["periods"]) for row in rows] == [("s0", 1500), ("s1", 40), ("s2", 1000)]
    assert [row["sharpe"] for row in rows[:2]] == pytest.approx([1.2, 5])


def test_smoothing_raises_the_sharpe_but_not_the_verdict():
    smoothed = lfilter(np.full(10, 0.1), [1], with_sharpe(noise(10, 1, 2520)[0], 0.4))
    found = audited(wide([smoothed]))
    row = found.summary.to_pylist()[0]
    assert row["sharpe"] > 1 and row["psr"] < 0.95
    assert not row["significant"] and row["sharpe_low"] < 0 and warned(found, "autocorrelated")


def test_a_lucky_seller_of_insurance_is_not_significant():
    """Its premiums would pay for four crashes, and it met one."""
    returns = noise(11, 1, 1000)[0] / 50
    returns += 0.0004 - returns.mean()
    returns[500] -= 0.1
    found = audited(wide([returns]), trials=10)
    assert 10 * stats.ttest_1samp(returns, 0, alternative="greater").pvalue < 0.02
    assert found.summary["p_value"][0].as_py() > 0.2 and warned(found, "seller of insurance")


@pytest.mark.parametrize("shift", [0, 1, 3, -1])
def test_market_exposure_is_no_skill_even_when_it_is_out_of_step(shift):
    market = with_sharpe(noise(12, 1, 2520)[0], 1.5)
    table = wide([np.roll(market, shift) + with_sharpe(noise(13, 1, 2520)[0], 0) / 3], market=market)
    found = audited(table, against="market")
    assert not found.summary["significant"][0].as_py()
    assert warned(found, "check that the dates line up") == bool(shift)
    row = found.summary.to_pylist()[0]
    assert (row["beta"], row["alpha"]) == pytest.approx((1, 0), abs=0.05) and abs(row["sharpe"]) < 0.3


def test_columns_that_cannot_be_tested_are_named():
    market, other = noise(14, 2)
    brief = np.where(np.arange(300) % 16 == 0, 0.01, 0.0)
    table = wide([other], zero=np.zeros(300), cash=np.full(300, 1e-4), empty=np.full(300, np.nan), brief=brief)
    found = audited(table.with_columns(market=market, twice=2 * market), against="market")
    assert found.strategies["tested"].to_pylist() == [True] + [False] * 5
    assert warned(found, "zero, cash, empty, brief, twice")
    assert found.summary["p_value"][0].as_py() == judged([other], market=market).p_value
    with pytest.raises(GateRunnerError, match="nothing can be tested"):
        audited(table.drop("s0"))


def test_stale_exposure_does_not_make_trials_look_alike():
    market = noise(15, 1, 1000)[0]
    assert judged(np.roll(market, 1) + noise(16, 40, 1000) / 5, market=market).luck.effective_trials(0.05) > 35
