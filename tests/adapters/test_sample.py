import json
import subprocess
import time
from threading import Event

import pytest
from stub_server import GROUP, chat_reply, chat_server
from support import COMMAND, DEMO_CUTOFF, MOMENTUM, benchmark_for, cli, read_jsonl, refusal, write_jsonl

KEY = "sk-very-secret"


@pytest.fixture
def arguments(tmp_path):
    cli("tasks", "--examples", 3, "--output", tmp_path / "tasks.jsonl")
    return lambda url, *more, output="out.jsonl": [
        *("sample", "--input", tmp_path / "tasks.jsonl", "--output", tmp_path / output, "--model", "stub"),
        *(("--base-url", url) if url else ()),
        *("--concurrency", 1, "--n", 2, *more),
    ]


@pytest.mark.parametrize("output", ["out.jsonl", "out.parquet"])
def test_sampled_groups_score_as_they_do_in_python_and_a_rerun_asks_for_nothing(tmp_path, arguments, output):
    write_jsonl(tmp_path / "tasks.jsonl", [task | {"model": "old"} for task in read_jsonl(tmp_path / "tasks.jsonl")])
    with chat_server() as (url, requests):
        for _ in range(2):
            cli(*arguments(url, "--n", len(GROUP), output=output))
        assert "another model" in refusal(*arguments(url, "--n", len(GROUP), "--model", "other", output=output))
    assert len(requests) == 3 * len(GROUP) and not any("n" in request for request in requests)
    first = json.loads(cli("score", "--input", tmp_path / output).stdout.splitlines()[0])
    expected = benchmark_for().evaluate_group(GROUP, DEMO_CUTOFF)
    assert first["results"] == [result.to_dict() | {"binding_gate": result.binding_gate} for result in expected]
    assert (first["model"], first["response_format"]) == ("stub", "text")
    assert not list(tmp_path.glob("*.journal"))


def test_failures_are_retried_and_empty_or_cut_replies_are_trials(tmp_path, arguments):
    script = [(429, {}), (500, {}), None, chat_reply(None), chat_reply(MOMENTUM[:20], "length")]
    with chat_server(lambda number, _: script[number] if number < len(script) else chat_reply(MOMENTUM)) as (url, _):
        cli(*arguments(url))
    first = read_jsonl(tmp_path / "out.jsonl")[0]
    assert (first["completions"], first["finish_reasons"]) == (["", MOMENTUM[:20]], ["stop", "length"])


@pytest.mark.parametrize(
    "failure",
    [
        None,
        (401, {"error": f"bad key {KEY}"}),
        (503, b"busy"),
        (200, b"<html>"),
        (200, {"choices": []}),
        chat_reply("{", "error"),
    ],
    ids=str,
)
def test_a_failure_is_reported_and_never_scored_and_the_key_never_shows(tmp_path, arguments, monkeypatch, failure):
    monkeypatch.setenv("OPENAI_API_KEY", KEY)
    with chat_server(lambda number, _: failure if number in (3, 4) else chat_reply(MOMENTUM)) as (url, requests):
        said = refusal(*arguments(url, "--retries", 0))
        assert "'eval-000001' got no answer" in said and not (tmp_path / "out.jsonl").exists()
        said += cli(*arguments(url, "--retries", 0, "--keep-going"), status=2).stderr
        assert [group["task_id"] for group in read_jsonl(tmp_path / "out.jsonl")] == ["eval-000000", "eval-000002"]
        cli(*arguments(url))
    assert [group["completions"] for group in read_jsonl(tmp_path / "out.jsonl")] == [[MOMENTUM] * 2] * 3
    assert len(requests) == 9 and requests[0]["authorization"] == f"Bearer {KEY}"
    assert KEY not in said + (tmp_path / "out.jsonl").read_text()


def test_a_killed_run_loses_no_finished_group(tmp_path, arguments):
    stuck, killed = Event(), Event()

    def answer(number, _):
        if number == 5:
            stuck.set()
            killed.wait(120)
        return chat_reply(str(number))

    with chat_server(answer) as (url, _):
        with subprocess.Popen([*COMMAND, *map(str, arguments(url))]) as run:
            assert stuck.wait(120)
            assert "another run" in refusal(*arguments(url))
            run.kill()
        killed.set()
        with (tmp_path / "out.jsonl.journal").open("a") as journal:
            journal.write('{"task_id": "eval-0')
        cli(*arguments(url))
    assert [group["completions"] for group in read_jsonl(tmp_path / "out.jsonl")] == [
        ["0", "1"],
        ["2", "3"],
        ["6", "7"],
    ]


def test_concurrency_is_bounded(arguments):
    active, peaks = set(), []

    def answer(number, _):
        active.add(number)
        time.sleep(0.1)
        peaks.append(len(active))
        active.remove(number)
        return chat_reply("")

    with chat_server(answer) as (url, _):
        cli(*arguments(url, "--concurrency", 3, "--n", 4))
    assert 1 < max(peaks) <= 3


def test_the_schema_follows_the_tasks_rules_and_an_endpoint_comes_from_the_file(tmp_path, arguments, monkeypatch):
    cli("tasks", "--examples", 1, "--rules", "strict", "--output", tmp_path / "tasks.jsonl")
    monkeypatch.chdir(tmp_path)
    assert "--base-url or --endpoint" in refusal(*arguments(None))
    (tmp_path / "configs").mkdir()
    with chat_server() as (url, requests):
        (tmp_path / "configs/endpoints.toml").write_text(f'[mine]\nbase_url = "{url}"\napi_key = "{KEY}"')
        cli(*arguments(None, "--endpoint", "mine", "--json-schema", "--temperature", 0.5))
    assert requests[0]["response_format"]["json_schema"]["schema"] == benchmark_for(rules="strict").schema()
    assert (requests[0]["temperature"], requests[0]["authorization"]) == (0.5, f"Bearer {KEY}")
    assert read_jsonl(tmp_path / "out.jsonl")[0]["response_format"] == "json_schema"
