import json

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support import benchmark_for, long_panel, on_panel, random_closes, random_group, rate_table, strategy
from twin import Twin

from gate_runner.benchmark import arena_of
from gate_runner.rules.sets import RULE_SETS


def assert_matches_twin(benchmark, group, as_of_index):
    arena = arena_of(benchmark)
    market, row = arena.dataset.locate(as_of_index)
    expected = Twin(market, arena.rules, arena.identity["windows"], arena.identity["window_days"]).score_group(
        list(map(json.loads, group)), row
    )
    for text, result, metrics in zip(group, benchmark.evaluate_group(group, as_of_index), expected, strict=True):
        assert {name: getattr(result.score, name) for name in metrics} == pytest.approx(metrics, rel=1e-9, abs=1e-9), (
            text
        )


@settings(max_examples=60)
@given(
    seed=st.integers(0, 10**6),
    rules=st.sampled_from(list(RULE_SETS)),
    assets=st.integers(1, 13),
    cutoff=st.integers(260, 720),
    prices=st.sampled_from(["smooth", "pegged", "ticks", "crash"]),
    has_rates=st.booleans(),
)
def test_the_engine_equals_its_twin(seed, rules, assets, cutoff, prices, has_rates):
    random, closes = np.random.default_rng(seed), random_closes(seed, 800, assets)
    if prices == "pegged":
        closes[cutoff - 30 :, ::2] = 1.9558
    elif prices == "ticks":
        closes = (closes / 50).round() + 1
    elif prices == "crash":
        closes[cutoff + 10 :] *= random.choice([1e-3, 5], assets)
    panel = long_panel(closes, volume=random.lognormal(0, 1, closes.shape))
    rates = rate_table(random.integers(-1, 4, (40, assets + 1)).repeat(20, axis=0) * 1.5) if has_rates else None
    group = random_group(seed, rules, 5, with_carry=True)
    assert_matches_twin(on_panel(panel, rates_path=rates, rules=rules), [*group, group[0]], cutoff)


@pytest.mark.parametrize("direction", ["long", "short"])
@pytest.mark.parametrize("buffer", [0.0, 0.01, 0.03])
def test_prices_that_move_by_exactly_the_buffer(direction, buffer):
    sign, closes = 1 if direction == "long" else -1, np.full((360, 3), 100.0)
    for row in range(255, 360):
        closes[row] = closes[row - 1] * (1 + sign * buffer)
    # One bit short of the buffer, now and then.
    closes[::13, :2] = np.nextafter(closes[::13, :2], -sign * np.inf)
    entry = {"type": "channel_breakout", "lookback_days": 16, "buffer_pct": buffer}
    short_hold = {"type": "time_exit", "max_holding_days": 3}
    group = [
        strategy(entry=entry | {"confirmation_days": days}, exit=short_hold, direction=direction)
        for days in range(1, 6)
    ]
    benchmark = on_panel(long_panel(closes), rules="strict")
    assert all(result.score.turnover > 0 for result in benchmark.evaluate_group(group, 270))
    assert_matches_twin(benchmark, group, 270)


def test_a_wide_panel_with_long_windows_where_most_of_the_tape_is_left_out():
    closes = random_closes(1, 1600, 150)
    benchmark = on_panel(long_panel(closes), rules="strict", window_days=300)
    hold = strategy(exit={"type": "stop_loss_pct", "stop_pct": 0.25})
    assert_matches_twin(benchmark, [hold, *random_group(3, "strict", 3)], 399)
    assert len(arena_of(benchmark).engine.tape_for([399])[0].close) < 150 * 7 * 256


def test_tiny_moves_after_a_huge_one_keep_their_z_scores():
    closes = 1 + np.random.default_rng(0).normal(0, 1e-6, (500, 2))
    closes[:270] *= 1e6
    entries = [{"type": "mean_reversion_zscore", "lookback_days": days, "entry_z": 1.0} for days in (10, 33, 120)]
    assert_matches_twin(on_panel(long_panel(closes)), [strategy(entry=entry) for entry in entries], 400)


def test_a_planted_market():
    assert_matches_twin(benchmark_for(dataset="planted", rules="strict"), random_group(5, "strict", 4, True), 2_000_003)
