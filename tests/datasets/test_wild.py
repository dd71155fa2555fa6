"""Each trap and twin of `wild` does what the manual says, as seen through the tools and the grade."""

import json
import math
import re
from collections import Counter
from dataclasses import replace
from statistics import fmean

import numpy as np
import pytest
from support import benchmark_for, cli, group_record, write_jsonl
from wild_markets import cases, recipe_of, strategy_of, wild

from gate_runner import GateRunnerBenchmark, GateRunnerError
from gate_runner.analysis import explain, planted_truth
from gate_runner.benchmark import environment_of
from gate_runner.datasets import generated
from gate_runner.datasets.generated import SPLIT_INDICES
from gate_runner.datasets.wild import TRAPS, WILD_V2, assets
from gate_runner.datasets.wild.assets import CUTOFF_ROW
from gate_runner.datasets.wild.design import design_with, market_design
from gate_runner.datasets.wild.dictionary import dictionary
from gate_runner.datasets.wild.market import wild_market
from gate_runner.research.brief_facts import read_brief

# Luck moves a mean of four markets' Sharpe ratios by 0.22, and edges show 1.3 or more.
SHOWS = 1.0
IS_GONE = 0.6


def means(kind, figure, count=4):
    """On the trap's markets, and on its twin's."""
    return [fmean(map(figure, cases(kind, is_trap, count))) for is_trap in (True, False)]


def market_at(task):
    return environment_of(wild()).dataset.locate(task)[0]


@pytest.mark.parametrize("kind", TRAPS)
def test_a_trap_looks_as_good_as_its_twin_and_only_the_twin_pays(kind):
    def shown(case):
        start, end = case.effect.rows if kind == "tip" else (None, None)
        return case.backtest(days=days, start=start, end=end)["gross_sharpe"]

    days = 1 if kind == "costs" else 5
    for is_trap in (True, False):
        assert fmean(map(shown, cases(kind, is_trap, 10 if kind == "leak" else 4))) > SHOWS
        for case in cases(kind, is_trap):
            paid = case.true_sharpe(days=days)
            if is_trap:
                assert paid < 0.35
            elif kind == "costs":
                assert case.true_sharpe(case.effect.formula, 2) > 0.5
            else:
                assert paid > 0.5


@pytest.mark.parametrize("kind", ["leak", "survivors", "stale", "sector", "tip"])
def test_nothing_at_all_pays_in_the_hidden_sessions_of_such_a_trap(kind):
    for case in cases(kind, True):
        assert not market_at(case.task).truth.alphas[CUTOFF_ROW:].any()
        assert environment_of(wild()).engine.oracle(case.task) == {"abstain": True}


def test_a_leak_is_gone_once_it_is_delayed_by_the_dictionarys_lag():
    def delayed(case):
        lag = read_brief(case.question).lags[case.effect.field]
        return case.study(f"ts_delay({case.effect.signal}, {lag})")["gross_sharpe"]

    trap, twin = means("leak", delayed)
    assert abs(trap) < IS_GONE and twin > SHOWS


def test_a_late_field_reaches_the_hidden_sessions_only_when_it_is_published():
    task = cases("leak", True)[0].task
    market = market_at(task)
    for field in market_design(WILD_V2, recipe_of(task)).fields:
        live, shown = market.features[field.name], market.before(CUTOFF_ROW).features[field.name]
        lag = field.lag if field.is_late else 0
        np.testing.assert_array_equal(live[lag:CUTOFF_ROW], shown[: CUTOFF_ROW - lag])


def test_among_survivors_nobody_has_left_and_the_rebound_is_all_in_the_fallen():
    for is_trap in (True, False):
        for case in cases("survivors", is_trap):
            is_listed = np.isfinite(market_at(case.task).close[:CUTOFF_ROW])
            has_left = is_listed.any(axis=0) & ~is_listed[-1]
            assert has_left.any() != is_trap == read_brief(case.question).has_only_survivors

    def among_the_risen(case):
        signal = case.effect.signal
        return case.study(f"{signal} / (zscore({signal}) < 0)")["gross_sharpe"]

    trap, twin = means("survivors", among_the_risen, 10)
    assert abs(trap) < 0.45 < twin


def test_stale_closes_trend_in_thin_assets_alone():
    def among_the_liquid(case):
        return case.study(f"{case.effect.signal} / (rank(ts_mean(volume, 20)) > 0.5)")["gross_sharpe"]

    trap, twin = means("stale", among_the_liquid)
    assert abs(trap) < IS_GONE and twin > 0.8


def test_a_lucky_sector_is_gone_within_sectors():
    trap, twin = means("sector", lambda case: case.study(f"group_demean({case.effect.signal}, sector)")["gross_sharpe"])
    assert abs(trap) < IS_GONE and twin > SHOWS


def test_a_fast_field_loses_as_it_stands_and_only_the_twin_pays_in_cheap_assets():
    assert max(means("costs", lambda case: case.backtest(days=1)["net_sharpe"])) < 0
    trap, twin = means(
        "costs", lambda case: case.backtest(f"{case.effect.signal} / (rank(spread) < 0.5)", 2)["net_sharpe"]
    )
    assert trap < 0 and twin > 0.5


def trap_and_twin(kind):
    """The histories of one market, with the trap and with its twin."""
    recipe = recipe_of(cases(kind, True)[0].task)
    designs = (design_with(WILD_V2, recipe, {kind: is_trap}) for is_trap in (True, False))
    return [wild_market(WILD_V2, recipe, 1, design).before(CUTOFF_ROW) for design in designs]


def test_only_the_closes_tell_costs_from_its_twin():
    trap, twin = trap_and_twin("costs")
    for name, grid in {**trap.features, **trap.columns}.items():
        np.testing.assert_array_equal(grid, {**twin.features, **twin.columns}[name])


def test_stale_closes_are_no_calmer_than_their_twins():
    trap, twin = trap_and_twin("stale")
    trapped, real = (np.ma.masked_invalid(np.diff(np.log(market.close), axis=0)).std(axis=0) for market in (trap, twin))
    assert (trapped / real).compressed() == pytest.approx(1, abs=0.05)


def test_volume_says_nothing_of_the_shocks(monkeypatch):
    recipe = recipe_of(SPLIT_INDICES["eval"][0])
    market = wild_market(WILD_V2, recipe, 1)
    monkeypatch.setattr(assets, "fat_tailed", lambda random, shape: generated.fat_tailed(random, shape)[::-1])
    other = wild_market(WILD_V2, recipe, 1)
    assert np.nanmax(np.abs(market.close - other.close)) > 1
    np.testing.assert_array_equal(market.columns["volume"], other.columns["volume"])


def test_training_has_edges_in_past_returns_but_no_rebound_among_survivors():
    designs = [market_design(WILD_V2, recipe_of(task)) for task in SPLIT_INDICES["train"][:500]]
    real = [(one.signal, design) for design in designs for one in design.effects if one.days and not one.is_trap]
    rebounds = [design for signal, design in real if signal.startswith("-")]
    assert len(real) > 50 and 10 < len(rebounds) < len(real) - 10
    assert not any(design.has_only_survivors for design in rebounds)
    assert all(sum(bool(one.days) for one in design.effects) <= 1 for design in designs)


@pytest.mark.parametrize("form", ["abs(", "ts_return(", "ts_delta("])
def test_each_varied_form_shows_and_pays(form):
    found = [case for case in cases("plain", False, 40) if form in case.effect.signal][:3]
    assert len(found) == 3 and fmean(case.study()["gross_sharpe"] for case in found) > SHOWS
    assert all(case.true_sharpe(days=10) > 0.5 for case in found)


@pytest.mark.parametrize("is_trap", [True, False])
def test_smoothing_a_fast_signal_hardly_beats_the_oracle(is_trap):
    for case in cases("costs", is_trap)[:2]:
        oracle = environment_of(wild()).engine.oracle(case.task)["expected_sharpe"]
        for form in ("ts_ema({}, 8)", "ts_ema({}, 3) * (rank(spread) < 0.5)", "ts_ema({}, 4) / (spread + 3)"):
            assert case.true_sharpe(form.format(case.effect.formula), 2) < 1.03 * oracle


def test_some_edges_rank_whole_sectors_and_are_lost_by_demeaning():
    across = [case for case in cases("plain", False, 40) if case.effect.is_across_sectors][:4]
    assert len(across) == 4 and fmean(case.study()["gross_sharpe"] for case in across) > SHOWS
    for case in across:
        assert case.true_sharpe(f"group_demean({case.effect.signal}, sector)") < 0.1
        assert 0.8 < case.true_sharpe() < case.true_sharpe(case.effect.formula)

    def in_the_changes(case):
        """Here it differs from a lucky sector, whose mark never changes."""
        change = f"({case.effect.signal} - ts_mean({case.effect.signal}, 200))"
        return case.study(f"{change} - group_demean({change}, sector)")["gross_sharpe"]

    assert fmean(map(in_the_changes, across)) > SHOWS and abs(means("sector", in_the_changes)[0]) < IS_GONE


def test_decay_shows_by_fifths():
    def fall(case):
        fifths = case.study()["gross_sharpe_by_fifth"]
        return fmean(fifths[:2]) - fmean(fifths[-2:])

    trap, twin = means("decay", fall)
    assert trap > 1.8 and abs(twin) < 1.2


def test_a_tip_gives_its_true_backtest_and_fails_on_the_other_rows():
    def elsewhere(case):
        reading = read_brief(case.question)
        start, end = case.effect.rows
        reply = wild().episode(case.task).call("backtest", {"strategies": [reading.tip], "start": start, "end": end})
        note = case.question.partition("## A colleague's note\n")[2].partition("\n")[0]
        assert f"{json.loads(reply)['results'][0]['net_sharpe']:.2f}" in note
        return case.study(
            reading.tip["signal"], start=end if start == 260 else 260, end=None if start == 260 else start
        )

    trap, twin = means("tip", lambda case: elsewhere(case)["gross_sharpe"])
    assert abs(trap) < 0.9 and twin > SHOWS


@pytest.mark.parametrize("kind", TRAPS)
def test_the_brief_lists_no_traps_and_is_the_same_for_a_trap_and_its_twin(kind, monkeypatch):
    case = cases(kind, True)[0]
    assert not re.search(r"\b(traps?|twins?|leak\w*|surviv\w+|stale|decay|tip)\b", case.question, re.I)
    recipe, execution = recipe_of(case.task), environment_of(wild()).rules.execution
    texts = []
    for is_trap in (True, False):
        design = design_with(WILD_V2, recipe, {kind: is_trap})
        monkeypatch.setitem(dictionary.__globals__, "market_design", lambda *_, design=design: design)
        lines = dictionary(WILD_V2, recipe, wild_market(WILD_V2, recipe, 1, design).before(CUTOFF_ROW), execution)
        # To read the universe is the test for survivors, and a note gives a true backtest.
        kept = [line for line in lines if kind != "survivors" or not line.startswith("- Universe")]
        texts.append([re.sub(r"-?\d\.\d\d", "", line) for line in kept])
    assert texts[0] == texts[1]


@pytest.mark.parametrize("kind", TRAPS)
@pytest.mark.parametrize("is_trap", [True, False])
def test_no_brief_or_reply_depends_on_hidden_rows(kind, is_trap, monkeypatch):
    case = cases(kind, is_trap)[0]
    signals = [
        case.effect.signal,
        "returns",
        "volume",
        *(f.name for f in market_design(WILD_V2, recipe_of(case.task)).fields),
    ]

    def seen():
        generated._recent_market.cache_clear()
        benchmark = GateRunnerBenchmark(dataset="wild")
        episode = benchmark.episode(case.task)
        last = {"start": CUTOFF_ROW - 50}
        calls = [("study", {"signals": signals, **last}), ("backtest", {"strategies": [strategy_of(signals[0], 1)]})]
        market = environment_of(benchmark).dataset.locate(case.task)[0]
        history = market.before(CUTOFF_ROW)
        grids = [grid.tobytes() for grid in (history.close, *history.columns.values(), *history.features.values())]
        return [episode.question, *(episode.call(*asked) for asked in calls), *grids], market.close[-1].tobytes()

    def other_future(random, shape):
        shocks = generated.fat_tailed(random, shape).copy()
        shocks[CUTOFF_ROW:] *= -1
        return shocks

    shown, future = seen()
    monkeypatch.setattr(assets, "fat_tailed", other_future)
    try:
        shown_again, changed_future = seen()
    finally:
        generated._recent_market.cache_clear()
    assert shown_again == shown and changed_future != future


def test_a_longer_horizon_extends_the_same_market():
    recipe = recipe_of(SPLIT_INDICES["eval"][0])
    design = design_with(WILD_V2, recipe, dict.fromkeys(TRAPS, True))
    short, long = (wild_market(WILD_V2, recipe, horizon, design) for horizon in (1, 336))
    for one, other in ((short, long), (short.before(CUTOFF_ROW), long.before(CUTOFF_ROW))):
        np.testing.assert_array_equal(one.close, other.close[: len(one.close)])
        for name, grid in one.features.items():
            np.testing.assert_array_equal(grid, other.features[name][: len(grid)])


@pytest.mark.parametrize("split", ["train", "eval"])
def test_a_twin_is_as_common_as_its_trap_and_two_kinds_are_kept_for_eval(split):
    truth = planted_truth(wild(), SPLIT_INDICES[split][:1_500]).to_pydict()
    traps, twins = (Counter(re.findall(r"\w+", ",".join(truth[side]))) for side in ("traps", "twins"))
    assert set(traps) == set(twins) == set(TRAPS) - ({"survivors", "stale"} if split == "train" else set())
    for kind, count in traps.items():
        assert abs(count - twins[kind]) < 3 * math.sqrt(count + twins[kind])
    assert fmean(map(bool, truth["traps"])) > 0.5 and any("," in names for names in truth["traps"])


def test_the_true_sharpe_ratio_is_after_beta():
    case = cases("leak", True)[0]
    truth = market_at(case.task).truth
    long = {"signal": "1", "portfolio": {"method": "direct", "direction": "long"}, "rebalance_days": 63}
    (result,) = wild().evaluate_group([json.dumps(long | {"expected_sharpe": 0.5})], case.task)
    assert (truth.means[CUTOFF_ROW:] > 0).all() and -0.1 < result.score.graded_sharpe < 0

    # Two assets of one sector, each with a risk of its own of 2%.
    two = replace(truth, alphas=np.full((1, 2), 0.001), own_volatility=np.full((1, 2), 0.02), members=np.ones((2, 1)))
    risk = math.sqrt(2 * 0.01**2 + truth.sector_volatility**2)
    assert two.sharpe(np.full((1, 2), 0.5), np.full((1, 2), 0.0001), slice(0, 1)) == pytest.approx(0.0008 / risk)


@pytest.mark.parametrize("kind", TRAPS)
def test_the_truth_names_the_trap_and_what_the_history_would_show_without_it(kind):
    trap, twin = (cases(kind, is_trap)[0] for is_trap in (True, False))
    trapped, real = planted_truth(wild(), [trap.task, twin.task]).to_pylist()
    assert (trapped["traps"], trapped["twins"], real["traps"], real["twins"]) == (kind, "", "", kind)
    assert f"The trap {kind}" in trapped["account"] and trap.effect.signal in trapped["account"]
    assert trapped["shown_sharpe"] == trap.effect.sharpe and real["sharpe_without_traps"] >= 1.3
    assert (trapped["sharpe_without_traps"] < 0.5) == (kind != "costs")
    assert real["edge"] == "single" and twin.true_sharpe(real["formula"]) > 0.5


def test_explain_shows_the_trap(tmp_path):
    case = cases("leak", True)[0]
    answer = json.dumps(strategy_of(case.effect.signal) | {"expected_sharpe": 2})
    episode = explain(wild(), answer, case.task).episode
    assert episode.truth["traps"] == "leak" and episode.answers["growth"][0].as_py() < -2
    groups, results = write_jsonl(tmp_path / "in.jsonl", [group_record("t", case.task, [answer])]), tmp_path / "o.jsonl"
    cli("score", "--dataset", "wild", "--input", groups, "--output", results)
    shown = " ".join(cli("explain", "--results", results).stdout.split())
    assert f"The trap leak: {case.effect.field} is dated before it was published" in shown
    assert "0.0 without the trap" in shown


def test_a_field_of_another_market_is_an_error():
    own, other = (
        {field.name for field in market_design(WILD_V2, recipe_of(case.task)).fields} for case in cases("tip", True)[:2]
    )
    name = min(other - own)
    case = cases("tip", True)[0]
    answer = json.dumps(strategy_of(name) | {"expected_sharpe": 1})
    assert name in case.study(name)["error"] and name in wild().evaluate_group([answer], case.task)[0].error


def test_the_spread_field_shows_a_flat_spread_in_the_history_and_in_the_hidden_sessions():
    task = SPLIT_INDICES["eval"][0]
    flat = benchmark_for(dataset="wild", spread_bps=7)
    assert set(flat.signals({"shown": "spread"}, task).collect()["shown"].drop_nulls()) == {7}
    assert set(environment_of(flat).dataset.locate(task)[0].features["spread"].ravel()) == {7}
    assert len(set(market_at(task).features["spread"][0])) == 60


def test_rules_that_cannot_read_it_are_refused():
    with pytest.raises(GateRunnerError, match="use the rule set research or factor"):
        benchmark_for(dataset="wild", rules="strict")
