"""No signal sees the future, and no result depends on names, batches, threads or how a plan is run."""

import json
from random import Random

import numpy as np
import polars as pl
import pytest
from languages.factor.making import (
    CUTOFF,
    PORTFOLIOS,
    every_operator,
    own_metrics,
    pivoted,
    ragged,
    ragged_panel,
    random_signal,
    sampled,
    under_factor,
    written,
)
from polars.testing import assert_frame_equal
from support import SMALL_OPTIONS, cli, group_record, run_python, weekdays, write_jsonl

from gate_runner import GateRunnerError
from gate_runner.benchmark import environment_of
from gate_runner.languages.factor import plan

LEAVES = ("close", "returns", "value", "returns", "value", "2", "0.5", "(1 + 2)")
SIGNALS = every_operator() | {f"random {seed}": random_signal(Random(seed), LEAVES) for seed in range(40)}
SIGNALS |= {"cube": "close ** (1 + 2)", "root": "close ** (1 - 0.5)", "constant": "0.1 * 3 - 0.3", "field": "close"}
GROUP = [
    json.dumps({"signal": signal, "portfolio": PORTFOLIOS[n % len(PORTFOLIOS)], "rebalance_days": 1 + n % 5})
    for n, signal in enumerate(SIGNALS.values())
]


def assert_same(actual, expected):
    assert_frame_equal(actual, expected, check_exact=True)


def with_another_future(kind, row):
    panel = ragged_panel(rows=500)
    is_later = pl.col("date") >= weekdays(500)[row].item()
    other = ragged_panel(seed=1, rows=500).filter(is_later)
    futures = {
        "changed": other.with_columns(sector=pl.lit("airlines")),
        "removed": panel.filter(is_later).head(3),
        "added": pl.concat([panel.filter(is_later), other.filter(symbol="A").with_columns(symbol=pl.lit("0 NEW"))]),
        "delisted": panel.filter(is_later, symbol="B"),
    }
    return under_factor(panel), under_factor(pl.concat([panel.filter(~is_later), futures[kind]]))


@pytest.mark.parametrize("kind", ["changed", "removed", "added", "delisted"])
def test_later_rows_change_no_earlier_signal(kind):
    before, after = with_another_future(kind, 350)
    whole = after.signals(SIGNALS).filter(pl.col("date") < weekdays(351)[-1].item())
    assert_same(whole.collect(), before.signals(SIGNALS, 350).collect())


@pytest.mark.parametrize("blind", [False, True])
@pytest.mark.parametrize("kind", ["changed", "added", "delisted"])
def test_later_rows_change_no_brief(kind, blind):
    before, after = (
        environment_of(each).engine.describe_market(290, blind=blind) for each in with_another_future(kind, 290)
    )
    assert before == after and "6 assets" in before


def test_symbols_names_and_order_change_no_score_beyond_rounding():
    renamed = ragged_panel().with_columns(pl.col("symbol").replace(list("ABCDEFG"), list("zcxaybw")))
    shuffled = under_factor(renamed.sample(fraction=1, shuffle=True, seed=0))
    group = GROUP[: len(every_operator())]
    for first, second in zip(*(each.evaluate_group(group, CUTOFF) for each in (ragged(), shuffled)), strict=True):
        assert own_metrics(first) == pytest.approx(own_metrics(second), rel=1e-9, abs=1e-9)


def test_results_are_the_same_alone_and_in_any_batch(monkeypatch):
    def scored(group):
        return [own_metrics(result) for result in ragged().evaluate_group(group, CUTOFF)]

    alone = [scored([strategy])[0] for strategy in GROUP]
    assert scored(GROUP) == alone
    assert scored([written("ts_ema(ts_mean(returns, 7), 1260)"), *GROUP[::-1]])[:0:-1] == alone
    monkeypatch.setattr(plan, "_MAX_WAITING_CELLS", 500)
    monkeypatch.setattr(plan, "_MIN_CELLS_A_TASK", 1)
    assert scored(GROUP) == alone


@pytest.mark.parametrize("sessions", [3, 37])
def test_results_are_the_same_when_computed_a_span_at_a_time(monkeypatch, sessions):
    whole = ragged().evaluate_group(GROUP, CUTOFF)
    monkeypatch.setattr(plan, "_CELLS_A_SPAN", 7 * sessions)
    monkeypatch.setattr(plan, "_LOOKBACKS_A_SPAN", (0,))
    assert ragged().evaluate_group(GROUP, CUTOFF) == whole


@pytest.mark.parametrize("threads", [1, 5])
def test_results_are_the_same_on_any_number_of_threads(tmp_path, threads):
    ragged_panel().write_parquet(tmp_path / "panel.parquet")
    groups = write_jsonl(tmp_path / "groups.jsonl", [group_record(as_of_index=CUTOFF, completions=GROUP)])
    arguments = "score", "--input", groups, "--rules", "factor", "--data-path", tmp_path / "panel.parquet"
    code = "from gate_runner.cli import main; main()"
    apart = run_python(code, *arguments, *SMALL_OPTIONS, POLARS_MAX_THREADS=str(threads))
    assert apart == cli(*arguments, *SMALL_OPTIONS).stdout


def test_many_deep_signals_do_not_overflow_a_stack():
    """In another process, since the fault is a crash."""
    code = """
import json
from gate_runner import GateRunnerBenchmark
benchmark = GateRunnerBenchmark(rules="factor", windows=4, window_days=20)
texts = {str(n): "-" * 124 + f"(close + {n})" for n in range(24)}
portfolio = {"method": "direct", "direction": "both"}
group = [json.dumps({"signal": text, "portfolio": portfolio}) for text in texts.values()]
assert all(result.score.turnover for result in benchmark.evaluate_group(group, 300))
assert benchmark.backtest(group, 300).collect(engine="in-memory")["strategy"].n_unique() == len(group)
frame = benchmark.signals(texts | {"price": "close"}, 300).collect(engine="in-memory")
assert all(frame[name].equals(frame["price"] + int(name)) for name in texts)
"""
    run_python(code)


def test_signals_are_what_scoring_trades():
    environment = environment_of(ragged())
    frame = ragged().signals(SIGNALS).collect()
    run = environment.engine.hidden_backtest(CUTOFF)
    ledger = ragged().backtest(GROUP, CUTOFF).collect()
    for number, (name, strategy) in enumerate(zip(SIGNALS, environment.valid_strategies(GROUP), strict=True)):
        shown = pivoted(frame, name, 380, list("ABCDEFG"))[CUTOFF - 2 : CUTOFF + 78]
        held = pivoted(ledger.filter(strategy=number), "weight", 380, list("ABCDEFG"))[CUTOFF : CUTOFF + 80]
        np.testing.assert_array_equal(np.nan_to_num(held), run.holdings(strategy, shown).weight, err_msg=name)


QUERIES = {
    "whole": lambda frame: frame,
    "a symbol": lambda frame: frame.filter(symbol="B"),
    "later dates": lambda frame: frame.filter(pl.col("date") > weekdays(300)[-1].item()),
    "a value": lambda frame: frame.filter(pl.nth(-1) > 0),
    "head": lambda frame: frame.head(37),
    "slice": lambda frame: frame.slice(1_000, 11),
    "tail": lambda frame: frame.tail(5),
    "a column": lambda frame: frame.select(pl.nth(-2)),
    "length": lambda frame: frame.select(pl.len()),
    "head, then a filter": lambda frame: frame.head(300).filter(symbol="B").select(pl.nth(-1)),
    "a filter, then head": lambda frame: frame.filter(symbol="B").head(30),
    "twice": lambda frame: pl.concat([frame.filter(symbol="B"), frame.filter(symbol="A")]),
    "the latest": lambda frame: frame.sort("date", descending=True, maintain_order=True).head(9),
}


@pytest.mark.parametrize("engine", ["in-memory", "streaming"])
@pytest.mark.parametrize("kind", ["signals", "backtest"])
def test_a_query_on_a_lazy_frame_equals_that_on_the_collected_one(kind, engine):
    lazy = ragged().signals(SIGNALS) if kind == "signals" else ragged().backtest(GROUP, CUTOFF)
    whole = lazy.collect(optimizations=pl.QueryOptFlags.none(), engine="in-memory")
    with pl.Config(streaming_chunk_size=100):
        for query in QUERIES.values():
            assert_same(query(lazy).collect(engine=engine), query(whole))


def test_signals_take_any_name_and_say_what_is_wrong():
    names = ["close", "*", "^.*$", "1", "0", "listed"]
    frame = ragged().signals({name: str(number) for number, name in enumerate(names)}, 1).collect()
    assert frame.columns == ["date", "symbol", *names] and frame.row(0)[2:] == (0, 1, 2, 3, 4, 5)
    assert ragged().signals({"*": "1", "b": "2"}, 1).drop("b").collect().columns == ["date", "symbol", "*"]
    assert ragged().signals({}, 1).collect()["symbol"].to_list() == list("ABDEF")
    refused = [("close", None), ({"date": "1"}, None), ({"a": 1}, None), ({"a": "clos"}, None), ({"a": "1"}, 381)]
    for arguments, cause in zip(
        refused, ["a dict", "other than date", "text", "nearest is close", "1..380"], strict=True
    ):
        with pytest.raises(GateRunnerError, match=cause):
            ragged().signals(*arguments)


def test_sampled_strategies_are_valid_and_trade():
    results = ragged().evaluate_group(sampled(ragged(), 200), CUTOFF)
    assert not any(result.error for result in results)
    assert sum(result.score.turnover > 0 for result in results) >= 190
