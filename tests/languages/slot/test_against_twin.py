import json
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support import (
    ALWAYS,
    ROOT,
    SLOT_RULES,
    benchmark_for,
    long_panel,
    on_panel,
    random_closes,
    random_group,
    rate_table,
    run_python,
    strategy,
)
from twin import Twin

from gate_runner import GateRunnerBenchmark, GateRunnerError
from gate_runner.benchmark import environment_of
from gate_runner.languages.slot.primitives import PARTS
from gate_runner.scoring.rules import RULE_SETS


def assert_matches_twin(benchmark, group, as_of_index):
    environment = environment_of(benchmark)
    market, row = environment.dataset.locate(as_of_index)
    expected = Twin(
        market, environment.rules, environment.identity["windows"], environment.identity["window_days"]
    ).score_group(list(map(json.loads, group)), row)
    for text, result, metrics in zip(group, benchmark.evaluate_group(group, as_of_index), expected, strict=True):
        assert {name: getattr(result.score, name) for name in metrics} == pytest.approx(metrics, rel=1e-9, abs=1e-9), (
            text
        )


@settings(max_examples=60)
@given(
    seed=st.integers(0, 10**6),
    rules=st.sampled_from(list(SLOT_RULES)),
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


def test_a_wide_panel_with_long_windows_where_most_of_the_flat_panel_is_left_out():
    closes = random_closes(1, 1600, 150)
    benchmark = on_panel(long_panel(closes), rules="strict", window_days=300)
    hold = strategy(exit={"type": "stop_loss_pct", "stop_pct": 0.25})
    assert_matches_twin(benchmark, [hold, *random_group(3, "strict", 3)], 399)
    engine = environment_of(benchmark).engine
    assert len(engine.flat_panel_for([engine.dataset.locate(399)])[0].close) < 150 * 7 * 256


def test_tiny_moves_after_a_huge_one_keep_their_z_scores():
    closes = 1 + np.random.default_rng(0).normal(0, 1e-6, (500, 2))
    closes[:270] *= 1e6
    entries = [{"type": "mean_reversion_zscore", "lookback_days": days, "entry_z": 1.0} for days in (10, 33, 120)]
    assert_matches_twin(on_panel(long_panel(closes)), [strategy(entry=entry) for entry in entries], 400)


def test_a_planted_market():
    assert_matches_twin(benchmark_for(dataset="planted", rules="strict"), random_group(5, "strict", 4, True), 2_000_003)


# The engine's sizes are fixed on import, so another grammar needs another interpreter. That one loads the kernels that
# this one compiled, and so would also show a bound that Numba's cache had kept.
IN_ANOTHER_GRAMMAR = """
import importlib.util
import sys

spec = importlib.util.find_spec("gate_runner.languages.slot.primitives")
source = spec.loader.get_source(spec.name)
for old, new in {changes!r}:
    assert old in source, old
    source = source.replace(old, new)
module = importlib.util.module_from_spec(spec)
sys.modules[spec.name] = module
exec(source, vars(module))
sys.path.insert(0, {tests!r})
from languages.slot import test_against_twin

test_against_twin.check_wider_bounds()
test_against_twin.check_what_is_only_declared()
"""
NEW_PRIMITIVES = """
class Dip(Primitive):
    type: Literal["dip"]
class TakeProfit(Primitive):
    type: Literal["take_profit"]
class RiskParity(Primitive):
    method: Literal["risk_parity"]
"""
GRAMMAR_CHANGES = [
    ("Field(ge=20, le=252)", "Field(ge=20, le=504)"),
    ("Field(ge=63, le=252)", "Field(ge=5, le=400)"),
    ("k: int = Field(ge=1, le=10)", "k: int = Field(ge=1, le=25)"),
    ("max_positions: int = Field(ge=1, le=5)", "max_positions: int = Field(ge=1, le=20)"),
    ("Direction = Literal[", NEW_PRIMITIVES + "Direction = Literal["),
    ('"market_neutral"]', '"market_neutral", "pairs"]'),
    ('"long_eur_carry"]', '"long_eur_carry", "volume"]'),
    ("ChannelBreakout),", "ChannelBreakout, Dip),"),
    ("TimeExit),", "TimeExit, TakeProfit),"),
    ("FractionalKelly),", "FractionalKelly, RiskParity),"),
]


def check_wider_bounds():
    benchmark = on_panel(long_panel(random_closes(2, 1400, 400)), rules="strict")
    slow = {"type": "momentum_threshold", "lookback_days": 504, "threshold": 0.0}
    crowded = {
        "entry": ALWAYS,
        "exit": {"type": "time_exit", "max_holding_days": 3},
        "universe_filter": {"side": "top", "k": 25},
        "sizing": {"method": "equal_weight", "max_positions": 20},
        "direction": "market_neutral",
    }
    by_risk = {"method": "inverse_volatility", "max_positions": 5, "max_weight": 0.5}
    group = [
        strategy(entry=slow),
        strategy(entry=slow, universe_filter={"side": "bottom", "k": 10}, direction="short"),
        strategy(**crowded),
        *(strategy(sizing=by_risk | {"lookback_days": days}) for days in (5, 400)),
    ]
    for cutoff in (506, 800, 1300):
        assert_matches_twin(benchmark, group, cutoff)
    with pytest.raises(GateRunnerError, match="1 rows before its market starts"):
        benchmark.evaluate_group(group, 505)
    assert_matches_twin(benchmark, [strategy()], 260)


def check_what_is_only_declared():
    strict = RULE_SETS["strict"]
    language = replace(strict.language, grammar=replace(strict.language.grammar, **PARTS))
    RULE_SETS["everything"] = replace(strict, name="everything", language=language)
    benchmark = GateRunnerBenchmark(rules="everything")
    for option, parts in {
        "dip": {"entry": {"type": "dip"}},
        "take_profit": {"exit": {"type": "take_profit"}},
        "risk_parity": {"sizing": {"method": "risk_parity"}},
        "volume": {"universe_filter": {"rank_by": "volume", "side": "top", "k": 5}},
        "pairs": {"direction": "pairs"},
    }.items():
        with pytest.raises(GateRunnerError, match=f"does not implement {option}"):
            benchmark.evaluate_group([strategy(), strategy(**parts)], 900)


def test_wider_bounds_match_the_twin_and_what_is_only_declared_is_refused():
    benchmark_for().evaluate_group([strategy()], 900)
    run_python(IN_ANOTHER_GRAMMAR.format(changes=GRAMMAR_CHANGES, tests=str(ROOT / "tests")))
