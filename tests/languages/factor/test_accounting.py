"""Fields, portfolios, the accounting and the metrics against the slow twin and the conformance figures."""

import json

import numpy as np
import polars as pl
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st
from languages.factor import twin
from languages.factor.making import (
    CUTOFF,
    PORTFOLIOS,
    as_grid,
    conformance_benchmark,
    pivoted,
    ragged,
    sampled,
    under_factor,
    written,
)
from support import ROOT, benchmark_for, long_panel, needs_snapshots, on_panel, random_closes, read_jsonl, weekdays

from gate_runner import analysis
from gate_runner.benchmark import environment_of

CASES = [
    pytest.param(case, id=str(line), marks=[needs_snapshots] * (case.get("dataset") in ("ecb_fx", "ecb_fx_carry")))
    for line, case in enumerate(read_jsonl(ROOT / "tests/conformance/factor.jsonl"), 1)
]
SYMBOLS = list("ABCDE")
ROWS = 360


@pytest.mark.parametrize("case", CASES)
def test_conformance(case):
    benchmark = (
        conformance_benchmark() if "data_path" in case else benchmark_for(dataset=case["dataset"], rules="factor")
    )
    (result,) = benchmark.evaluate_group([json.dumps(case["strategy"])], case["as_of_index"])
    actual = {name: getattr(result.score, name) for name in case["expected"]}
    assert actual == pytest.approx(case["expected"], rel=1e-9, abs=1e-9)


@pytest.mark.parametrize("portfolio", PORTFOLIOS, ids=lambda portfolio: "-".join(map(str, portfolio.values())))
@settings(max_examples=30)
@given(
    st.lists(st.none() | st.integers(-3, 3) | st.integers(-999, 999).map(lambda x: x / 7), min_size=1, max_size=8),
    st.sampled_from([1, 0.01, 1e-8, 1e12]),
)
@example([0.1] * 7, 1)
@example([1.5, 1.5, 1.5, -1, -1], 1e150)
@example([1, 2, 4], 1e-150)
def test_targets_equal_the_twin(portfolio, values, size):
    row = [None if value is None else value * size for value in values]
    strategy = environment_of(ragged()).engine.parse(json.dumps({"signal": "1", "portfolio": portfolio}))
    (weights,) = strategy.portfolio.targets(np.array([row], dtype=float))
    expected = twin.targets(row, portfolio)
    assert weights == pytest.approx(expected, abs=1e-12 * max(map(abs, expected)), rel=0)


@st.composite
def closes_with_holes(draw):
    random = np.random.default_rng(draw(st.integers(0, 2**32)))
    closes = random_closes(random, ROWS, len(SYMBOLS)) * random.choice([1, 1e-11, 1e9], len(SYMBOLS))
    closes[:, 1] = draw(st.sampled_from([closes[:, 1], 1.9558]))
    closes[draw(st.integers(260, 355)) :, 2] *= draw(st.sampled_from([1, 0.01, 4]))
    for asset in range(1, len(SYMBOLS)):
        first = random.integers(255, 355)
        holes = [slice(first, first + random.integers(14)), slice(first), slice(first, None), random.random(ROWS) < 0.2]
        closes[holes[random.integers(4)], asset] = np.nan
    return closes


@settings(max_examples=40)
@given(closes_with_holes(), st.sampled_from(PORTFOLIOS), st.sampled_from([1, 2, 7, 80]), st.sampled_from([260, 280]))
def test_scores_equal_the_twin(closes, portfolio, rebalance_days, cutoff):
    scores = np.random.default_rng(cutoff).integers(-3, 4, closes.shape) / 7
    benchmark = under_factor(long_panel(closes, SYMBOLS, score=scores).drop_nans("close"), spread_bps=3)
    strategy = {"signal": "score", "portfolio": portfolio, "rebalance_days": rebalance_days}
    columns = {"close": as_grid(closes), "score": as_grid(np.where(np.isnan(closes), np.nan, scores))}
    signals = twin.fields_of(columns)["score"]
    expected = twin.metrics(columns, signals, strategy, range(cutoff, cutoff + 80), cost_rate=13e-4)
    (result,) = benchmark.evaluate_group([json.dumps(strategy)], cutoff)
    assert {name: getattr(result.score, name) for name in expected} == pytest.approx(expected, rel=1e-9, abs=1e-9)


@settings(max_examples=6)
@given(closes_with_holes())
def test_fields_equal_the_twin(closes):
    random = np.random.default_rng(0)
    given_columns = {
        "open": closes * 0.995,
        "high": closes * 1.01,
        "low": closes * 0.99,
        "volume": closes * 0 + random.integers(1, 99, closes.shape),
        "value": np.where(random.random(closes.shape) < 0.1, closes, np.nan),
    }
    benchmark = under_factor(long_panel(closes, SYMBOLS, **given_columns).drop_nans("close"))
    expected = twin.fields_of({name: as_grid(grid) for name, grid in (given_columns | {"close": closes}).items()})
    frame = benchmark.signals({name: name for name in expected}).collect()
    assert frame["close"].null_count() == 0
    for name, grid in expected.items():
        actual = pivoted(frame, name, ROWS, SYMBOLS)
        np.testing.assert_allclose(actual, np.array(grid, dtype=float), rtol=1e-14, atol=1e-15, err_msg=name)


def test_holding_the_market_has_its_beta_and_no_residual():
    free = on_panel(long_panel(random_closes(0)), rules={"base": "factor", "cost_bps": 0}, spread_bps=0)
    whole, half_short = free.evaluate_group([written("1"), written("-0.125", "direct")], CUTOFF)
    assert (whole.score.market_beta, half_short.score.market_beta) == pytest.approx((1, -0.5))
    assert (whole.score.residual_sharpe, half_short.score.residual_sharpe) == (0, 0)


@pytest.mark.parametrize("dataset", ["ragged", "planted"])
def test_the_ledger_adds_up_exactly_to_the_scored_returns(dataset):
    benchmark = ragged() if dataset == "ragged" else benchmark_for(dataset=dataset, rules="factor")
    environment = environment_of(benchmark)
    cutoff = CUTOFF if dataset == "ragged" else environment.dataset.cutoffs("eval")[0]
    strategies = sampled(benchmark, 40)
    track = environment.engine.track_task(environment.valid_strategies(strategies), cutoff)
    market, row = environment.dataset.locate(cutoff)
    ledger = benchmark.backtest(strategies, cutoff).collect()
    returns = np.zeros(track.returns.shape)
    sessions = market.dates.searchsorted(ledger["date"].to_numpy()) - row
    np.add.at(returns, (ledger["strategy"].to_numpy(), sessions), ledger["net_return"].to_numpy())
    assert returns.any(axis=1).sum() > 30
    np.testing.assert_array_equal(returns, track.returns)
    for name, scored in (("turnover", track.turnover), ("carry_return", track.carry)):
        assert np.bincount(ledger["strategy"], ledger[name], len(strategies)) == pytest.approx(scored)
    explained = analysis.explain(benchmark, strategies[0], cutoff)
    assert explained.sessions["scored_return"].to_pylist() == track.returns[0].tolist()


def test_a_halted_asset_cannot_trade_and_a_delisted_one_is_sold_at_its_last_close():
    ledger = ragged().backtest([written("1")], CUTOFF).collect()
    dates = weekdays(380).tolist()
    halted = ledger.filter(pl.col("date").is_between(dates[286], dates[300]), symbol="D")
    assert halted["traded"].to_list() == [0] * 15 and (halted["weight"] > 0).all()
    sale = ledger.filter(symbol="E").row(-1, named=True)
    assert (sale["date"], sale["weight"], sale["fill_price"]) == (dates[310], 0, random_closes(0, 380, 7)[309, 4])
    assert sale["cost"] == pytest.approx(-sale["traded"] * 15e-4)


def test_ruin_and_dust_earn_no_more_than_doing_nothing():
    """The floor on a session's loss gives a ruined account a free bet, and a Sharpe ratio ignores size."""
    closes = random_closes(0)
    closes[CUTOFF + 5 :, 0] *= 50
    closes[:, 1] = 1.001 ** np.arange(len(closes)) * (1 + closes[:, 1] / 1e7)
    group = [
        written("0"),
        written("-(rank(close) > 0)", rebalance_days=10_000),
        written("1e-6 * (rank(close) == 0)", "direct"),
    ]
    idle, ruined, dust = under_factor(long_panel(closes)).evaluate_group(group, CUTOFF)
    assert ruined.score.raw_sharpe > 0 and ruined.score.max_weight > 100 and dust.score.dsr > 0.99
    assert max(ruined.reward, dust.reward) <= idle.reward
