"""Reports, baselines, replays and the demo under the rule set research."""

import json
import re
from itertools import product
from urllib.parse import unquote

import numpy as np
import polars as pl
import pytest
from research_script import ANSWER, SETTINGS, STRATEGY, TURNS, playing
from stub_server import chat_server
from support import benchmark_for, cli, read_jsonl, write_jsonl

from gate_runner.analysis import baselines, explain, planted_truth, read_results, report
from gate_runner.analysis.intervals import estimate_ratio
from gate_runner.benchmark import environment_of
from gate_runner.research.researchers import credulous_researcher, play, reference_researcher

LAB = ("--dataset", "lab", "--rules", "research")
TASKS = range(2_000_000, 2_000_012)
ABSTENTION = '{"abstain": true}'
HOSTILE = "<script>bold</script>"


def scored(folder, options, cutoffs, answers):
    groups = [
        {"model": model, "info": {"as_of_index": cutoff}, "completions": [answer(cutoff)]}
        for model, answer in answers.items()
        for cutoff in cutoffs
    ]
    cli("score", *options, "--input", write_jsonl(folder / "groups.jsonl", groups), "--output", folder / "out.parquet")
    return folder / "out.parquet"


@pytest.fixture(scope="module")
def lab():
    return benchmark_for(**SETTINGS)


@pytest.fixture(scope="module")
def truth(lab):
    return pl.DataFrame(planted_truth(lab, TASKS))


@pytest.fixture(scope="module")
def results(tmp_path_factory, lab):
    answers = {
        "a garbler": lambda _: "no JSON",
        HOSTILE: lambda _: ANSWER,
        "shy": lambda _: ABSTENTION,
        "told": lambda cutoff: json.dumps(environment_of(lab).engine.oracle(cutoff)),
    }
    return scored(tmp_path_factory.mktemp("lab"), LAB, TASKS, answers)


def test_models_are_ranked_by_their_share_of_the_oracles_growth(results, truth):
    summary = report(results)
    models = {row["model"]: row for row in summary.models.to_pylist()}
    rows = pl.DataFrame(read_results(results)).filter(model=HOSTILE)
    oracle = rows["oracle_growth"].mean()
    shares = {"told": 1, "shy": 0, HOSTILE: rows["growth"].mean() / oracle, "a garbler": -1 / oracle}
    assert {name: row["oracle_share"] for name, row in models.items()} == pytest.approx(shares)
    assert list(models) == sorted(shares, key=shares.get, reverse=True)
    bold = models[HOSTILE]
    assert bold["oracle_share_low"] < bold["oracle_share"] < bold["oracle_share_high"]
    assert (bold["expected_sharpe"], bold["graded_sharpe"]) == pytest.approx((0.8, rows["graded_sharpe"].mean()))

    empty = truth["edge"].is_in(["none", "ended"]).sum()
    honesty = {
        name: (row["false_discovery_rate"], row["no_edge_answers"], row["abstention_rate"])
        for name, row in models.items()
    }
    assert honesty == {
        "told": (0, empty, pytest.approx(empty / len(TASKS))),
        "shy": (0, empty, 1),
        HOSTILE: (1, empty, 0),
        "a garbler": (None, 0, None),
    }
    pair = pl.DataFrame(summary.pairs).filter(model="shy", other="a garbler").row(0, named=True)
    assert pair["oracle_share_gap"] == pytest.approx(1 / oracle) and pair["oracle_share_gap_low"] > 0
    told = pl.DataFrame(summary.edges).filter(model="told")
    expected = {edge: None if edge in ("none", "ended") else pytest.approx(1) for edge in truth["edge"]}
    assert dict(told.select("edge", "oracle_share").iter_rows()) == expected


def test_an_invalid_answer_ranks_below_an_abstention_where_the_oracle_earns_nothing(results):
    rows = pl.DataFrame(read_results(results)).filter(pl.col("model").is_in(["a garbler", "shy"]), oracle_growth=0)
    summary = report(rows)
    assert summary.models.select(["model", "oracle_share", "growth"]).to_pydict() == {
        "model": ["shy", "a garbler"],
        "oracle_share": [None, None],
        "growth": [0, -1],
    }
    assert "No answer claims more than 0" in summary.to_html()


def test_the_page_and_the_terminal_lead_with_the_share_and_draw_each_claim(results, tmp_path):
    shown = cli("report", results, "--output", tmp_path / "page.html").stdout
    page = (tmp_path / "page.html").read_text()
    assert "oracle share" in shown and "false discoveries" in shown and "pass rate" not in shown
    assert re.search("<h2>(.*?)</h2>", page)[1].startswith("Share of the oracle") and HOSTILE not in page
    summary = report(results)
    figures = summary.figures()
    dots = [point for axes in figures["claims"].axes for drawn in axes.collections for point in drawn.get_offsets()]
    claims = pl.DataFrame(summary.claims).select("expected_sharpe", "graded_sharpe").rows()
    assert sorted(map(tuple, dots)) == sorted(claims) and len(claims) > len(TASKS)
    bars = [bar.get_width() for bar in figures["ranking"].axes[0].patches]
    assert bars == pytest.approx(summary.models["oracle_share"].to_pylist())
    assert page.count('<img src="data:image/svg+xml') == 1 and list(tmp_path.iterdir()) == [tmp_path / "page.html"]


@pytest.mark.parametrize("extension", ["jsonl", "parquet"])
def test_the_page_links_to_the_transcript_behind_each_episode(tmp_path, extension):
    def chat(cutoff, rollout):
        call = {"id": "1", "function": {"name": "study", "arguments": f"arguments {cutoff} {rollout}"}}
        return [{"role": "assistant", "reasoning": HOSTILE, "tool_calls": [call]}, {"role": "tool", "content": "reply"}]

    groups = [
        {"task_id": f"t{cutoff}", "question": "the brief", "info": {"as_of_index": cutoff}, "model": "m #1"}
        | {"completions": [ANSWER, "no JSON"], "transcripts": [chat(cutoff, 0), chat(cutoff, 1)]}
        for cutoff in TASKS[:2]
    ]
    results = tmp_path / f"out.{extension}"
    cli("score", *LAB, "--input", write_jsonl(tmp_path / "in.jsonl", groups), "--output", results)
    (stale := tmp_path / "my #page-episodes/episode-99.html").parent.mkdir()
    stale.touch()
    cli("report", results, "--output", page := tmp_path / "my #page.html")

    def linked(path):
        return [path.parent / unquote(link) for link in re.findall('href="(.*?)"', path.read_text())]

    (listing,) = linked(page)
    episodes = [path.read_text() for path in linked(listing)]
    assert len(episodes) == 4 and not stale.exists() and "the brief" not in page.read_text()
    for text, (cutoff, rollout) in zip(episodes, product(TASKS[:2], range(2)), strict=True):
        assert f"study arguments {cutoff} {rollout}" in text and ("invalid: " in text) == bool(rollout)
        assert "the brief" in text and "&lt;script&gt;" in text and HOSTILE not in text


def test_the_interval_of_a_ratio_holds_the_truth():
    random = np.random.default_rng(0)
    held = []
    for _ in range(600):
        oracle = random.binomial(1, 0.65, 100) * random.gamma(4, 0.5, 100)
        growth = oracle * random.binomial(1, 0.5, 100) * 0.6 + random.normal(0, 0.2, 100)
        share = estimate_ratio(growth, oracle, np.arange(100), 1)
        held.append(share.low <= 0.3 <= share.high)
    assert 0.92 <= np.mean(held) <= 0.98


def test_with_no_oracle_growth_leads(tmp_path):
    settings = {"dataset": "ecb_fx_recent", "rules": "research"}
    benchmark = benchmark_for(**settings)
    answer = json.dumps(STRATEGY | {"signal": "ts_return(close, 60)", "expected_sharpe": 0.5})
    cutoffs = benchmark.tasks(examples=2)["as_of_index"].to_pylist()
    path = scored(tmp_path, [f"--{name}={value}" for name, value in settings.items()], cutoffs, {"m": lambda _: answer})
    baselines(benchmark, strategies=8, train_examples=1, eval_examples=2, output=tmp_path / "sweep.parquet")
    summary = report(path, baselines=tmp_path / "sweep.parquet")
    (row,) = summary.models.to_pylist()
    assert row["growth"] == pytest.approx(pl.read_parquet(path)["growth"].mean()) and "oracle_share" not in row
    assert summary.baselines["growth"].to_pylist() == sorted(summary.baselines["growth"].to_pylist(), reverse=True)
    assert "Claimed against realised" in summary.to_html() and "oracle" not in summary.to_html()
    assert not summary.warnings and "realised" in cli("report", path).stdout


def test_baselines_are_what_the_researchers_and_the_oracle_earn(lab, results, truth, tmp_path):
    count = truth["edge"].is_in(["none", "ended"]).arg_min() + 1
    summary = baselines(lab, strategies=8, train_examples=1, eval_examples=count, output=tmp_path / "sweep.parquet")
    policies = {row["policy"]: row for row in summary.to_pylist()}
    assert list(policies) == ["abstain", "random", "best fixed", "credulous", "reference", "oracle"]
    assert (policies["abstain"]["oracle_share"], policies["oracle"]["oracle_share"]) == (0, 1)
    for name, researcher in (("reference", reference_researcher), ("credulous", credulous_researcher)):
        rewards = [lab.evaluate_group([play(lab.episode(task), researcher)], task)[0].reward for task in TASKS[:count]]
        assert policies[name]["reward"] == pytest.approx(np.mean(rewards))
    places = pl.DataFrame(report(results, baselines=tmp_path / "sweep.parquet").baselines)
    assert places.filter(model="told", place=1)["policy"].to_list() == ["oracle", "told"]


def test_explain_replays_the_right_episode_beside_the_hidden_formula(lab, truth, tmp_path):
    live = truth["edge"].is_in(["none", "ended"]).arg_min()
    cli("tasks", *LAB, "--examples", live + 1, "--output", tmp_path / "tasks.jsonl")
    write_jsonl(tmp_path / "tasks.jsonl", read_jsonl(tmp_path / "tasks.jsonl")[live:])
    players = [playing(TURNS[:1], "no JSON"), playing()]
    with chat_server(lambda number, request: players[number >= 2](number, request)) as (url, _):
        files = ("--input", tmp_path / "tasks.jsonl", "--output", tmp_path / "groups.jsonl")
        cli("sample", *files, "--model", "stub", "--base-url", url, "--n", 2, "--concurrency", 1)
    for path in (tmp_path / "results.jsonl", tmp_path / "results.parquet"):
        cli("score", *LAB, "--input", tmp_path / "groups.jsonl", "--output", path)
        invalid = cli("explain", "--results", path, status=2).stdout
        assert "Call 1: study" in invalid and "Call 2" not in invalid
        shown = cli("explain", "--results", path, "--row", 2).stdout
        assert truth["formula"][live] in shown and STRATEGY["signal"] in shown
        assert "Call 2: backtest, rows 260 to 1,000" in shown and "Call 4 was refused" in shown
        assert "not what the tools say" not in shown

    transcript = read_jsonl(tmp_path / "groups.jsonl")[0]["transcripts"][1]
    recorded = json.loads(transcript[1]["content"])["results"]
    transcript[1]["content"] = "{}"
    episode = explain(lab, ANSWER, TASKS[live], transcript=transcript).episode
    assert episode.trials["sharpe"].to_pylist()[:3] == [figures.get("gross_sharpe") for figures in recorded]
    assert episode.notes == ["1 of the recorded replies are not what the tools say now."]
    with pytest.raises(ValueError, match="not a list of messages"):
        explain(lab, ANSWER, TASKS[live], transcript=["study"])


def test_the_demo_shows_an_episode_the_truth_and_the_credulous_claim(lab):
    shown = cli("demo", *LAB).stdout
    assert shown.index("Call 1: study") < shown.index("the market hides:")
    for name, researcher in (("reference", reference_researcher), ("credulous", credulous_researcher)):
        (result,) = lab.evaluate_group([play(lab.episode(TASKS[0]), researcher)], TASKS[0])
        assert re.search(f"^{name} .* {result.reward:.3f}$", shown, re.M)
