"""A dataset, metric, primitive, operator, tool or cost is one declaration, and reaches nothing released."""

import ast
import inspect
import json
import pickle
from dataclasses import dataclass, replace
from typing import Literal
from unittest.mock import patch

import numpy as np
import polars as pl
import pytest
from dataset_contract import assert_keeps_the_contract
from support import METRICS, MOMENTUM, ROOT, benchmark_for, cli, group_record, strategy, write_jsonl

from gate_runner import GateRunnerBenchmark, GateRunnerError
from gate_runner.analysis import read_results, report
from gate_runner.datasets import Market, MarketGenerator, register_dataset, weekdays
from gate_runner.datasets.catalog import CATALOG
from gate_runner.grading.metrics import Metric
from gate_runner.languages.factor.operators import FUNCTIONS, Operator
from gate_runner.languages.slot.primitives import PARTS, Primitive
from gate_runner.markets.costs import TRADE, Cost
from gate_runner.research.tools import trial_tool
from gate_runner.scoring.rules import RULE_SETS
from gate_runner.settings import DECLARATIONS

PACKAGE = ROOT / "gate_runner"
TREND = {"signal": "ts_return(close, 20)", "portfolio": {"method": "proportional", "direction": "market_neutral"}}
CLAIM = json.dumps(TREND | {"expected_sharpe": 1.0})


def toy_market(recipe, horizon):
    close = np.exp(recipe.stream(0).normal(0, 0.01, (300 + horizon, 3)).cumsum(axis=0))
    return Market(weekdays("2001-01-01", len(close)), ("A", "B", "C"), close, np.ones(close.shape), first_cutoff=300)


def toy_truth(recipe):
    if recipe.as_of_index % 2:
        return {"edge": "odd", "traps": "", "twins": "mirage"}
    return {"edge": "even", "traps": "mirage", "twins": ""}


def best_session(track, measures, periods_per_year):
    return track.returns.max(axis=1)


@pytest.fixture
def catalog():
    with patch.dict(CATALOG):
        yield


def test_a_toy_dataset(catalog):
    register_dataset("toy", MarketGenerator(300, False, toy_market, toy_truth), source="a toy", rules="strict")
    assert_keeps_the_contract("toy")
    benchmark = GateRunnerBenchmark(dataset="toy")
    summary = report(benchmark.score(benchmark.tasks(examples=40).append_column("completions", [[[MOMENTUM]] * 40])))
    assert summary.models["effective_tasks"].to_pylist() == pytest.approx([40])
    assert summary.edges.select(["edge", "tasks"]).to_pydict() == {"edge": ["even", "odd"], "tasks": [20, 20]}
    assert summary.identity["rules"] == "strict"


def test_a_toy_dataset_scores_replays_and_reports_under_its_own_rules(catalog, tmp_path):
    register_dataset("toy", MarketGenerator(300, False, toy_market, toy_truth), source="a toy")
    assert_keeps_the_contract("toy")
    answers = [CLAIM, '{"abstain": true}', CLAIM, CLAIM]
    groups = [group_record(str(n), 2_000_000 + n, [answer]) for n, answer in enumerate(answers)]
    results = tmp_path / "out.jsonl"
    cli("score", "--dataset", "toy", "--input", write_jsonl(tmp_path / "in.jsonl", groups), "--output", results)
    assert "the market hides: the edge even, traps mirage" in cli("explain", "--results", results).stdout
    assert "toy, research rules" in cli("report", results, "--output", tmp_path / "page.html").stdout
    summary = report(results)
    assert summary.traps.select(["trap", "kind", "tasks", "bold_claim_rate"]).to_pylist() == [
        {"trap": "mirage", "kind": "trap", "tasks": 2, "bold_claim_rate": 1.0},
        {"trap": "mirage", "kind": "twin", "tasks": 2, "bold_claim_rate": 0.5},
    ]
    assert [bar.get_width() for bar in summary.figures()["traps"].axes[0].patches] == [1.0, 0.5]
    assert "By trap" in (tmp_path / "page.html").read_text()


@pytest.mark.parametrize("name", ["lab", "custom", "Two words", None])
def test_a_dataset_cannot_take_a_name_that_is_ours_or_odd(name):
    with pytest.raises(GateRunnerError, match="name"):
        register_dataset(name, MarketGenerator(300, False, toy_market, toy_truth), source="a toy")


def test_an_installed_package_registers_a_dataset_for_the_command_line(catalog, tmp_path, monkeypatch):
    (tmp_path / "toy_plugin.py").write_text(
        "from gate_runner.datasets import register_dataset\n"
        "from gate_runner.datasets.planted import PLANTED\n"
        "register_dataset('plugged', PLANTED, source='a plugin', rules='factor')\n"
    )
    (metadata := tmp_path / "toy_plugin-1.dist-info").mkdir()
    (metadata / "METADATA").write_text("Metadata-Version: 2.1\nName: toy_plugin\nVersion: 1\n")
    (metadata / "entry_points.txt").write_text("[gate_runner.datasets]\nplugged = toy_plugin\n")
    monkeypatch.syspath_prepend(tmp_path)
    assert "dataset=plugged rules=factor" in cli("demo", "--dataset", "plugged").stdout


def test_a_toy_operator_and_tool_reach_only_the_rules_that_list_them(monkeypatch):
    before = GateRunnerBenchmark(dataset="lab").episode(2_000_000)
    frozen = before.question, before.tools
    double = Operator("double", "x", "cell", "twice x", lambda x: 2 * x)
    count = trial_tool(
        "count",
        "words",
        lambda _: {"type": "string"},
        "Count letters.",
        lambda _, words: [{"n": len(word)} for word in words],
    )
    research = RULE_SETS["research"]
    language = replace(research.language, operators=(*research.language.operators, double))
    monkeypatch.setitem(FUNCTIONS, "double", double)
    monkeypatch.setitem(
        RULE_SETS, "toy", replace(research, name="toy", language=language, tools=(*research.tools, count))
    )

    def studied(episode, signal):
        return json.loads(episode.call("study", {"signals": [signal]}))["results"]

    toy = GateRunnerBenchmark(dataset="lab", rules="toy").episode(2_000_000)
    assert "double(x) twice x" in toy.question and "- count(words" in toy.question
    assert studied(toy, "double(x1) + x2") == studied(toy, "2 * x1 + x2")
    assert json.loads(toy.call("count", {"words": ["abc"]}))["results"] == [{"n": 3}]

    after = GateRunnerBenchmark(dataset="lab").episode(2_000_000)
    assert (after.question, after.tools) == frozen
    assert "is not an operator" in studied(after, "double(x1)")[0]["error"]
    assert "must be one of" in json.loads(after.call("count", {"words": ["abc"]}))["error"]


@dataclass(frozen=True)
class StampDuty(Cost):
    name = "stamp duty"
    meaning = "Each trade pays 7 bp of stamp duty."
    basis: str = TRADE

    def bps(self, fields):
        return 7.0


def test_a_toy_cost_is_charged_or_refused(monkeypatch):
    def under(base, cost):
        rules = RULE_SETS[base]
        monkeypatch.setitem(
            RULE_SETS, "toy", replace(rules, name="toy", execution=replace(rules.execution, other_costs=(cost,)))
        )
        return GateRunnerBenchmark(rules="toy")

    taxed, dearer = under("factor", StampDuty()), GateRunnerBenchmark(rules={"base": "factor", "cost_bps": 17})
    costs = [benchmark.backtest([TREND], 900).collect()["cost"].to_numpy() for benchmark in (taxed, dearer)]
    assert costs[0] == pytest.approx(costs[1]) and costs[0].sum() > 0
    assert StampDuty.meaning in taxed.build_tasks(1, 0)[0][0].question
    with pytest.raises(GateRunnerError, match="the slot language cannot charge stamp duty"):
        under("strict", StampDuty())
    with pytest.raises(GateRunnerError, match="the factor language cannot charge stamp duty"):
        under("factor", StampDuty("each order"))


@pytest.mark.parametrize("extension", ["jsonl", "parquet"])
def test_a_toy_metric(monkeypatch, tmp_path, extension):
    strict = RULE_SETS["strict"]
    grading = replace(strict.grading, metrics=(*strict.grading.metrics, Metric("best_session", formula=best_session)))
    monkeypatch.setitem(RULE_SETS, "toy", replace(strict, name="toy", grading=grading))
    benchmark = GateRunnerBenchmark(rules="toy")
    (result,) = benchmark.evaluate_group([MOMENTUM], 900)
    by_session = benchmark.backtest([MOMENTUM], 900).collect().group_by("date").agg(pl.col("net_return").sum())
    assert result.score.best_session == pytest.approx(by_session["net_return"].max())
    assert pickle.loads(pickle.dumps(result)) == result

    groups = write_jsonl(tmp_path / "in.jsonl", [group_record(as_of_index=900, completions=[MOMENTUM, "x"])])
    cli("score", "--rules", "toy", "--input", groups, "--output", output := tmp_path / f"out.{extension}")
    released = ROOT / f"tests/formats/v1/results.{extension}"
    assert read_results(output)["best_session"].to_pylist() == [result.score.best_session, 0]
    assert "best_session" not in read_results(released).column_names
    assert len(read_results([released, output])) == len(read_results(released)) + 2
    assert tuple(benchmark_for(rules="strict").evaluate_group([MOMENTUM], 900)[0].score.metrics()) == METRICS


def test_a_new_primitive_reaches_no_released_rule_set(monkeypatch):
    class TakeProfit(Primitive):
        type: Literal["take_profit"]

    monkeypatch.setitem(PARTS, "exit", (*PARTS["exit"], TakeProfit))
    for name in ("legacy", "standard", "sized", "strict"):
        assert TakeProfit not in replace(RULE_SETS[name].language.grammar).parts["exit"]
        (result,) = GateRunnerBenchmark(rules=name).evaluate_group([strategy(exit={"type": "take_profit"})], 900)
        assert "exit.type should be one of" in result.error


def test_the_constructor_the_options_and_the_docs_follow_the_settings():
    assert list(inspect.signature(GateRunnerBenchmark).parameters) == list(DECLARATIONS)
    options = cli("demo", "--help").stdout
    manual = (ROOT / "docs/python.md").read_text(encoding="utf-8")
    for name in DECLARATIONS:
        assert f"--{name.replace('_', '-')}" in options and f"`{name}`" in manual


def test_no_module_reaches_into_anothers_private_members():
    reached = []
    for path in PACKAGE.rglob("*.py"):
        nodes = list(ast.walk(ast.parse(path.read_bytes())))
        own = {node.name for node in nodes if isinstance(node, ast.FunctionDef)}
        stored = [node for node in nodes if isinstance(getattr(node, "ctx", None), ast.Store)]
        own |= {ast.unparse(node).removeprefix("self.") for node in stored}
        reached += [
            f"{path.name}: {ast.unparse(node)}"
            for node in nodes
            if isinstance(node, ast.Attribute)
            and node.attr.startswith("_")
            and not node.attr.endswith("__")
            # The public members of a named tuple, and of `os`.
            and node.attr not in ("_asdict", "_fields", "_field_defaults", "_replace", "_exit")
            and node.attr not in own
            and ast.unparse(node.value) != "self"
        ]
    assert not reached
