"""Records of format 3 say `wild` for what is now `wild_v1`. The code of that time wrote these: never rewrite them."""

import json
import shutil
from pathlib import Path

import pytest
import research_script as script
from stub_server import chat_server
from support import cli, read_jsonl, refusal

from gate_runner.analysis import read_results
from gate_runner.scoring.environment import Environment
from gate_runner.scoring.rebuilding import Mixture, identity_in, rebuilt_environment
from gate_runner.settings import Settings

STORED = Path(__file__).parent / "v3" / "wild"
ABSTAIN = '{"abstain": true}'


def rewards(path):
    return read_results(path)["reward"].to_pylist()


@pytest.mark.parametrize("extension", ["jsonl", "parquet"])
def test_old_results_open_and_old_completions_score_as_they_did(tmp_path, extension):
    stored, fresh = STORED / f"results.{extension}", tmp_path / f"results.{extension}"
    options = ("--answer-format", "final", "--input", STORED / "completions.jsonl", "--output", fresh)
    assert "made with dataset 'wild_v1'" in refusal("score", "--dataset", "wild", *options)
    cli("score", "--dataset", "wild_v1", *options)
    assert rewards(fresh) == pytest.approx(rewards(stored), abs=1e-9) and len(set(rewards(stored))) == 2
    assert "wild_v1, research rules" in cli("report", stored, "--output", tmp_path / "report.html").stdout
    assert "By trap" in (tmp_path / "report.html").read_text()
    assert cli("explain", "--results", stored).stdout == cli("explain", "--results", fresh).stdout


def test_an_old_run_goes_on_where_it_stopped(tmp_path):
    for name in ("completions.jsonl", "results.jsonl"):
        shutil.copy(STORED / name, tmp_path)
    with chat_server(script.playing([], ABSTAIN)) as (url, requests):
        options = ("--model", "stub", "--base-url", url, "--output", tmp_path, "--examples", 3)
        assert "another" in refusal("run", "--suite", "wild-v2", *options)
        cli("run", "--suite", "wild-v1", *options)
    assert len(requests) == 1
    assert rewards(tmp_path / "results.jsonl") == pytest.approx([*rewards(STORED / "results.jsonl"), 0.1], abs=1e-9)


def test_an_old_task_of_any_seed_is_sampled_and_trained_on_in_its_own_market(tmp_path):
    (task,) = read_jsonl(STORED / "tasks.jsonl")
    assert task["info"]["benchmark"]["dataset"] == "wild" and task["info"]["benchmark"]["seed"] == 3
    environment = rebuilt_environment(identity_in(task["info"]), Settings())
    episode = environment.episode(task["info"]["as_of_index"])
    assert episode.question == task["question"]

    mended = Environment(Settings(dataset="wild"))
    assert Mixture([mended]).environment_for(task["info"]).identity == environment.identity

    study = script.call("study", signals=["ts_return(close, 20)"])
    sampled = tmp_path / "sampled.jsonl"
    with chat_server(script.playing([[study]], ABSTAIN)) as (url, requests):
        options = ("--output", sampled, "--model", "stub", "--base-url", url, "--n", 1)
        cli("sample", "--input", STORED / "tasks.jsonl", *options)
    assert script.tool_replies(requests[-1]["messages"]) == [episode.call(*study)]
    scored = cli("score", "--dataset", "wild_v1", "--seed", 3, "--difficulty", 0.25, "--input", sampled).stdout
    assert json.loads(scored)["results"][0]["reward"] == 0.1
