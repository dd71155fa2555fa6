import json
import subprocess
import time
from http.server import BaseHTTPRequestHandler
from threading import Event

import polars as pl
import pytest
from stub_server import GROUP, chat_reply, chat_server, detailed_reply
from support import COMMAND, DEMO_CUTOFF, MOMENTUM, benchmark_for, cli, loopback, read_jsonl, refusal, write_jsonl

from gate_runner.sampling.reading import is_prompt_cut
from gate_runner.sampling.requests import strict_form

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
    assert len(requests) == 3 * len(GROUP) and not any(request.keys() & {"n", "max_tokens"} for request in requests)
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
    stuck = Event()
    killed = Event()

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
    active = set()
    peaks = []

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
    with chat_server(lambda *_: chat_reply(MOMENTUM)) as (url, requests):
        (tmp_path / "configs/endpoints.toml").write_text(f'[mine]\nbase_url = "{url}"\napi_key = "{KEY}"')
        cli(*arguments(None, "--endpoint", "mine", "--json-schema", "--temperature", 0.5))
    assert requests[0]["response_format"]["json_schema"] == {
        "name": "strategy",
        "schema": strict_form(benchmark_for(rules="strict").schema()),
        "strict": True,
    }
    assert (requests[0]["temperature"], requests[0]["authorization"]) == (0.5, f"Bearer {KEY}")
    assert read_jsonl(tmp_path / "out.jsonl")[0]["response_format"] == "json_schema"


@pytest.mark.parametrize(
    ("failure", "shown"),
    [
        ((200, {"error": {"message": f"upstream is down for {KEY}", "code": 502}}), "upstream is down for [key]"),
        ((200, {"choices": [{"message": {"content": "{"}, "error": "provider left"}]}), "provider left"),
        ((200, {"error": {"message": "Out of credits", "code": 402}}), "Out of credits): add credit"),
        ((200, b""), "empty"),
        ((200, b"\n \n"), "empty"),
        ((200, [1]), "not a chat completion"),
        (chat_reply({"a": 1}), "not a chat completion"),
        (detailed_reply(None, completion_tokens=0), "no tokens"),
        (detailed_reply(None, reasoning=MOMENTUM), "only in the reasoning field): serve the model with"),
        (chat_reply("", "content_filter"), "content filter"),
        ((503, {"error": {"message": "overloaded"}}), "status 503: overloaded"),
        *(
            (chat_reply("{", reason), reason)
            for reason in ("error", "abort", "aborted", "insufficient_system_resource")
        ),
    ],
)
def test_a_failure_that_arrives_as_200_is_retried(tmp_path, arguments, monkeypatch, failure, shown):
    monkeypatch.setenv("OPENAI_API_KEY", KEY)
    with chat_server(lambda number, _: failure if number < 5 else chat_reply(MOMENTUM)) as (url, requests):
        assert shown in refusal(*arguments(url, "--retries", 2))
        assert len(requests) == 3
        cli(*arguments(url, "--retries", 2))
    assert [group["completions"] for group in read_jsonl(tmp_path / "out.jsonl")] == [[MOMENTUM] * 2] * 3


@pytest.mark.parametrize(
    ("status", "error", "remedy"),
    [
        (401, "bad key", "--api-key-var"),
        (404, "no such model", "--model"),
        (400, "This model's maximum context length is 2048 tokens", "lower --max-tokens"),
        (400, "Unsupported value: 'temperature' does not support 0.7", "--temperature"),
        (400, "Invalid schema for response_format: In context=()", "--json-schema"),
        (422, "unknown field", "--extra-body"),
        (429, {"message": "You exceeded your quota", "code": "insufficient_quota"}, "add credit"),
    ],
)
def test_a_permanent_error_says_what_to_change(arguments, status, error, remedy):
    with chat_server(lambda *_: (status, {"error": error})) as (url, requests):
        said = refusal(*arguments(url))
    assert remedy in said and "again" not in said and len(requests) == 1


def test_the_timeout_bounds_a_reply_that_is_kept_alive(arguments):
    class Dripping(BaseHTTPRequestHandler):
        def do_POST(self):
            self.wfile.write(b"HTTP/1.0 200 OK\r\nContent-Type: application/json\r\n\r\n")
            for _ in range(200):
                self.wfile.write(b"\n")
                time.sleep(0.05)
            self.wfile.write(json.dumps(chat_reply(MOMENTUM)[1]).encode())

    with loopback(Dripping) as url:
        assert "--timeout" in refusal(*arguments(url, "--timeout", 0.4, "--retries", 0))


def test_a_model_that_refuses_max_tokens_needs_no_workaround(tmp_path, arguments):
    message = "Unsupported parameter: 'max_tokens' is not supported with this model. Use 'max_completion_tokens'."

    def answer(_, request):
        return (400, {"error": {"message": message}}) if "max_tokens" in request else chat_reply(MOMENTUM)

    with chat_server(answer) as (url, requests):
        cli(*arguments(url, "--max-tokens", 5_000, "--retries", 0))
    assert [request.get("max_completion_tokens") for request in requests] == [None] + [5_000] * 6


def test_each_rollout_has_its_own_seed_whatever_the_order_and_after_resuming(tmp_path, arguments):
    def answer(number, request):
        time.sleep(0.02 * (-number % 3))
        return (500, {}) if number == 9 else chat_reply(str(request["seed"]))

    def seeds(output):
        return [int(text) for group in read_jsonl(tmp_path / output) for text in group["completions"]]

    seeded = ("--extra-body", '{"seed": 7}', "--retries", 0)
    with chat_server(answer) as (url, _):
        cli(*arguments(url, *seeded, "--concurrency", 6))
        cli(*arguments(url, *seeded, output="resumed.jsonl"), status=2)
        cli(*arguments(url, *seeded, output="resumed.jsonl"))
        cli(*arguments(url, "--extra-body", '{"seed": 8}', output="other.jsonl"))
    assert seeds("out.jsonl") == seeds("resumed.jsonl")
    assert len({*seeds("out.jsonl"), *seeds("other.jsonl")}) == 12


@pytest.mark.parametrize("output", ["out.jsonl", "out.parquet"])
def test_what_came_with_each_reply_is_kept_and_its_faults_are_said(tmp_path, arguments, output):
    script = [
        detailed_reply(MOMENTUM, reasoning_content="first"),
        detailed_reply(None, "length", reasoning="second", completion_tokens=1_024),
        detailed_reply("", reasoning="third"),
        detailed_reply(MOMENTUM),
        detailed_reply(MOMENTUM[:9], "length"),
        detailed_reply(MOMENTUM),
    ]
    command = ("--system-prompt", "Be brief.")
    with chat_server(lambda number, _: script[number]) as (url, requests):
        said = cli(*arguments(url, *command, output=output)).stderr
        assert cli(*arguments(url, *command, output=output)).stderr == said
        assert "another sampling" in refusal(*arguments(url, output=output))
    assert requests[0]["messages"][0] == {"role": "system", "content": "Be brief."}
    assert "2 of 6 replies were cut off" in said and "--max-tokens" in said
    assert "1 of 6 replies came only in the reasoning field" in said
    cli("score", "--input", tmp_path / output, "--output", tmp_path / "results.parquet")
    rows = pl.read_parquet(tmp_path / "results.parquet")
    assert rows["reasonings"].to_list() == ["first", "second", "third", None, None, None]
    assert (rows["completion_tokens"][0], rows["served_models"][0]) == ("[90, 1024]", '["stub-2026", "stub-2026"]')


def test_a_prompt_is_cut_only_where_no_tokenizer_could_give_the_count():
    brief = benchmark_for(dataset="planted", rules="strict").build_tasks(0, 1)[1][0].question
    assert all(is_prompt_cut(brief, count) for count in (512, 1_000, 2_047, 2_048, 2_050))
    assert not any(is_prompt_cut(brief, count) for count in (None, 0, 1, 2_100, 2_250, 2_680, 4_096))
    # A tokenizer with a large vocabulary could make about 2,048 tokens of this whole brief.
    shorter = benchmark_for(dataset="planted", rules="factor").build_tasks(0, 1)[1][0].question
    assert not is_prompt_cut(shorter, 2_048)


@pytest.mark.parametrize("scored", ["scored.jsonl", "scored.parquet"])
def test_a_scored_file_is_not_overwritten(tmp_path, arguments, scored):
    with chat_server() as (url, _):
        cli(*arguments(url))
        cli("score", "--input", tmp_path / "out.jsonl", "--output", tmp_path / scored)
        before = (tmp_path / scored).read_bytes()
        assert "holds scores" in refusal(*arguments(url, output=scored))
    assert (tmp_path / scored).read_bytes() == before


@pytest.mark.parametrize("output", ["out.jsonl", "out.parquet"])
def test_a_journal_of_the_first_release_resumes(tmp_path, arguments, output):
    group = read_jsonl(tmp_path / "tasks.jsonl")[0] | {
        "model": "stub",
        "response_format": "text",
        "sampling": '{"max_tokens": 1024, "n": 2}',
        "completions": ["a", "b"],
        "finish_reasons": ["stop", "length"],
    }
    write_jsonl(tmp_path / f"{output}.journal", [group])
    with chat_server() as (url, requests):
        for _ in range(2):
            assert "1 of 6 replies were cut off" in cli(*arguments(url, "--max-tokens", 1_024, output=output)).stderr
    cli("score", "--input", tmp_path / output, "--output", tmp_path / "results.parquet")
    assert len(requests) == 4 and pl.read_parquet(tmp_path / "results.parquet")["completion"][1] == "b"


@pytest.mark.parametrize(
    ("reply", "options", "remedy"),
    [
        (chat_reply(f"Sure: {MOMENTUM}"), ("--json-schema",), "leave out --json-schema"),
        (detailed_reply(MOMENTUM, prompt_tokens=1_024), (), "raise its context size"),
        (detailed_reply("Hm", "length"), ("--max-tokens", 2_000), "a longer context"),
    ],
)
def test_a_server_that_ignores_the_schema_or_runs_out_of_context_is_refused(
    tmp_path, arguments, reply, options, remedy
):
    with chat_server(lambda *_: reply) as (url, requests):
        assert remedy in refusal(*arguments(url, *options))
    assert len(requests) == 1 and not (tmp_path / "out.jsonl").exists()
