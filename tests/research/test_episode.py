import json
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from jsonschema import Draft202012Validator
from research_script import SETTINGS, STRATEGY, TURNS
from scipy.stats import rankdata
from support import benchmark_for, long_panel, on_panel, random_closes

from gate_runner import GateRunnerBenchmark, GateRunnerError
from gate_runner.benchmark import environment_of

TASK = 2_000_000


@pytest.fixture
def episode():
    return benchmark_for(**SETTINGS).episode(TASK)


def asked(episode, name, **arguments):
    return json.loads(episode.call(name, arguments))


def yearly_sharpe(returns):
    return returns.mean() / returns.std(ddof=1) * np.sqrt(252)


def test_study_agrees_with_an_obvious_calculation(episode):
    market, _ = environment_of(benchmark_for(**SETTINGS)).dataset.locate(TASK)
    ranks = (rankdata(market.columns["x1"][298:798], axis=1) - 1) / 39
    returns = market.close[300:800] / market.close[299:799] - 1
    weights = (ranks - 0.5) / np.abs(ranks - 0.5).sum(axis=1, keepdims=True)
    earned = (weights * returns).sum(axis=1)
    quintiles = np.minimum(4, (5 * ranks).astype(int))

    reply = asked(episode, "study", signals=["x1", "1"], start=300, end=800)
    figures, constant = reply["results"]
    assert figures == {
        "gross_sharpe": round(yearly_sharpe(earned), 2),
        "gross_sharpe_by_fifth": [round(yearly_sharpe(part), 2) for part in earned.reshape(5, -1)],
        "quintile_returns": [round(100 * 252 * returns[quintiles == number].mean(), 2) for number in range(5)],
        "rank_persistence": round(np.corrcoef(ranks[5:].ravel(), ranks[:-5].ravel())[0, 1], 2),
    }
    assert reply["standard_error"] == round(np.sqrt(252 / 500), 2)
    assert [value is None for value in constant["quintile_returns"]] == [True, True, False, True, True]


def test_a_backtest_gives_what_scoring_the_same_rows_gives():
    benchmark = on_panel(long_panel(random_closes(1, 500, 8)), rules="research")
    strategy = STRATEGY | {"signal": "ts_return(close, 20)"}
    (result,) = benchmark.evaluate_group([json.dumps(strategy | {"expected_sharpe": 1})], 300)
    (figures,) = asked(benchmark.episode(420), "backtest", strategies=[strategy], start=300, end=380)["results"]
    ledger = benchmark.backtest([strategy | {"expected_sharpe": 1}], 300)
    equity = np.cumprod(
        [1, *(1 + ledger.group_by("date").agg(pl.sum("net_return")).sort("date").collect()["net_return"])]
    )
    assert figures["net_sharpe"] == round(result.score.raw_sharpe, 2) < figures["gross_sharpe"]
    assert figures["turnover"] == round(result.score.turnover * 252 / 80, 2)
    assert figures["max_drawdown"] == round((1 - equity / np.maximum.accumulate(equity)).max(), 2)


def test_the_in_sample_sharpe_is_the_default_backtests(episode):
    (figures,) = asked(episode, "backtest", strategies=[STRATEGY])["results"]
    (result,) = benchmark_for(**SETTINGS).evaluate_group([json.dumps(STRATEGY | {"expected_sharpe": 1})], TASK)
    assert figures["net_sharpe"] == round(result.score.in_sample_sharpe, 2)


def test_a_bad_trial_keeps_its_place_and_is_charged(episode):
    reply = asked(episode, "study", signals=["x1", "x7", 3, "x2"])
    assert ["error" in figures for figures in reply["results"]] == [False, True, True, False]
    assert reply["results"][3] == asked(episode, "study", signals=["x2"])["results"][0]
    assert (reply["trials_left"], reply["calls_left"], episode.trials_used) == (60, 11, 5)


@pytest.mark.parametrize(
    ("name", "arguments", "cause"),
    [
        ("peek", {"signals": ["x1"]}, "tool"),
        ("study", '{"signals": [', "not valid JSON"),
        ("study", '{"signals": ["x1"], "signals": ["x2"]}', "not valid JSON"),
        ("study", "[" * 900_000, "not valid JSON"),
        ("study", " " * 2_000_000, "longer than"),
        ("study", None, "JSON object"),
        ("study", {"signals": "x1"}, "must be a list"),
        ("study", {"strategies": ["x1"]}, "unknown argument"),
        ("study", {"signals": ["x1"], "end": 1_521}, "end"),
        ("study", {"signals": ["x1"], "start": -300}, "start"),
        ("study", {"signals": ["x1"], "start": 900, "end": 800}, "rows after start"),
        ("study", {"signals": ["x1"] * 65}, "65 trials"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_a_bad_call_uses_a_call_and_no_trial(episode, name, arguments, cause):
    reply = json.loads(episode.call(name, arguments))
    assert cause in reply.pop("error") and reply == {"trials_left": 64, "calls_left": 11}


JSON = st.recursive(
    st.none() | st.booleans() | st.integers(-5, 2_000) | st.floats() | st.text(max_size=8) | st.just("x1"),
    lambda inner: (
        st.lists(inner, max_size=3)
        | st.dictionaries(st.sampled_from(["signal", "portfolio", "method", "rebalance_days"]), inner)
    ),
    max_leaves=6,
)


@settings(max_examples=150)
@given(st.sampled_from([("study", "signals"), ("backtest", "strategies")]), st.lists(JSON, max_size=3), JSON, JSON)
def test_a_call_never_raises_and_replies_in_strict_json(tool, trials, start, end):
    episode = benchmark_for(**SETTINGS).episode(TASK)
    for arguments in ({tool[1]: trials}, {tool[1]: trials, "start": start, "end": end}, start):
        reply = json.loads(episode.call(tool[0], arguments), parse_constant=pytest.fail)
        assert ("error" in reply) != ("results" in reply)


def test_threads_cannot_overspend_and_get_the_same_replies(episode):
    alone = asked(benchmark_for(**SETTINGS).episode(TASK), "study", signals=["x1"] * 7)["results"]
    with ThreadPoolExecutor(8) as threads:
        replies = list(threads.map(lambda _: asked(episode, "study", signals=["x1"] * 7), range(20)))
    assert [reply["results"] for reply in replies if "results" in reply] == [alone] * 9
    assert (episode.trials_used, episode.calls_used) == (63, 12)


def test_a_rules_file_sets_the_budget_and_the_brief_follows():
    episode = GateRunnerBenchmark(dataset="lab", rules={"base": "research", "trials": 3, "calls": 2}).episode(TASK)
    assert "3 trials, in at most 2 calls" in episode.question
    assert [asked(episode, "study", signals=["x1"]).get("error", "")[:7] for _ in range(3)] == ["", "", "no call"]


def test_the_tools_schemas_accept_real_calls(episode):
    schemas = {tool["function"]["name"]: tool["function"]["parameters"] for tool in episode.tools}
    for name, arguments in (*TURNS[0], *TURNS[1]):
        Draft202012Validator(schemas[name]).validate(json.loads(arguments))


def test_other_rules_have_no_episodes():
    with pytest.raises(GateRunnerError, match="research"):
        benchmark_for(dataset="lab", rules="factor").episode(TASK)


def transcript(benchmark, cutoff):
    episode = benchmark.episode(cutoff)
    signals = ["ts_return(close, 20)", "rank(volume)", "fill_null(returns, 1)"]
    strategies = [STRATEGY | {"signal": signal, "rebalance_days": 1} for signal in signals]
    spans = [{}, {"start": cutoff - 10}, {"start": 0, "end": cutoff}, {"end": cutoff + 1}]
    replies = [episode.call("study", {"signals": signals, **span}) for span in spans]
    return episode.question, replies + [episode.call("backtest", {"strategies": strategies, **span}) for span in spans]


@pytest.mark.parametrize("change", ["prices", "delisting", "return from a halt", "fewer rows"])
def test_rows_from_the_cutoff_on_change_no_brief_and_no_reply(change):
    cutoff = 400
    closes = random_closes(2, 520, 6)
    volumes = random_closes(3, 520, 6)
    closes[cutoff - 5 :, 0] = np.nan

    def played(closes, volumes):
        return transcript(on_panel(long_panel(closes, volume=volumes).drop_nans(), rules="research"), cutoff)

    before = played(closes, volumes)
    if change == "prices":
        closes[cutoff:] *= random_closes(4, 120, 6) / 1000
        volumes[cutoff:] *= 3
    elif change == "delisting":
        closes[cutoff:, 1] = np.nan
    elif change == "return from a halt":
        closes[cutoff + 3 :, 0] = random_closes(5, 117, 1)[:, 0]
    else:
        closes = closes[:490]
        volumes = volumes[:490]
    assert played(closes, volumes) == before


def test_labs_brief_is_the_same_whatever_the_market_hides():
    """Only the median spread differs, and that is drawn apart from the edge."""
    _, tasks = benchmark_for(**SETTINGS).build_tasks(0, 12)
    briefs = {"".join(line for line in task.question.splitlines() if "Median spread" not in line) for task in tasks}
    assert len(briefs) == 1


def test_labs_hidden_rows_change_no_reply():
    longer = GateRunnerBenchmark(**SETTINGS, windows=12)
    assert transcript(longer, TASK)[1][0] == transcript(benchmark_for(**SETTINGS), TASK)[1][0]
