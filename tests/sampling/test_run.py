import hashlib
import subprocess
from threading import Event

import polars as pl
import pytest
from stub_server import chat_server, detailed_reply
from support import COMMAND, MOMENTUM, as_released, cli, needs_snapshots, read_jsonl, refusal

from gate_runner.analysis import reference_policy, report
from gate_runner.scoring.environment import Environment
from gate_runner.scoring.suites import SUITES, Suite
from gate_runner.settings import Settings

SECRET = "0f3a9c1d7b5e24680f3a9c1d7b5e2468"
# A line here never changes. It has the tasks, group size and tokens, and a digest of the settings and of every brief.
FROZEN = {
    "planted-v1": (400, 8, 16_384, "3d8c2e640c4a76ae"),
    "ecb-carry-v1": (200, 8, 16_384, "ad5b5191b99ec2f8"),
    "lab-v1": (400, 1, 16_384, "68f7389d161bade2"),
    "wild-v1": (400, 1, 16_384, "bcab882ad7d798ae"),
    "wild-v2": (400, 1, 16_384, "6450758e9728614d"),
    "desk-v1": (300, 1, 16_384, "0547eb15658a0cbd"),
}


def thinker(_, request):
    return detailed_reply(f"<think>Hm.</think>\n```json\n{reference_policy(request['messages'][-1]['content'])}\n```")


@pytest.fixture
def arguments(tmp_path):
    return lambda url, *more: [
        "run",
        "--suite",
        "planted-v1",
        "--model",
        "m",
        "--base-url",
        url,
        "--output",
        tmp_path / "m",
        *more,
    ]


@pytest.fixture
def small_suite(monkeypatch):
    monkeypatch.setitem(SUITES, "planted-v1", Suite(SUITES["planted-v1"].settings, 4, 2, 500))


@pytest.mark.parametrize(
    "name", [pytest.param(name, marks=[needs_snapshots] * name.startswith("ecb")) for name in SUITES]
)
def test_a_suite_is_frozen(name):
    suite = SUITES[name]
    environment = Environment(suite.settings)
    settings = {
        field: value
        for field, value in as_released(environment.identity).items()
        if field not in ("version", "format_version")
    }
    tasks = [(task.as_of_index, task.question) for task in environment.tasks("eval", suite.tasks)]
    digest = hashlib.sha256(repr([sorted(settings.items()), tasks]).encode()).hexdigest()[:16]
    assert (suite.tasks, suite.group_size, suite.max_tokens, digest) == FROZEN[name]


def test_a_cut_down_run_is_partial_until_it_is_finished(tmp_path, arguments, small_suite):
    results = tmp_path / "m/results.jsonl"
    with chat_server(thinker) as (url, requests):
        shown = cli(*arguments(url, "--examples", 3))
        assert "partial run of planted-v1 (3 of 4 tasks)" in shown.stderr and "planted-v1 (partial)" in shown.stdout
        assert "3 of 4 tasks" in (tmp_path / "m/report.html").read_text()
        assert all(group["partial"] for group in read_jsonl(results))
        shown = cli(*arguments(url))
        assert "another model" in refusal(*arguments(url, "--model", "other"))
    assert len(requests) == 8 and {request["max_tokens"] for request in requests} == {500}
    assert "warning" not in shown.stderr and "partial" not in shown.stdout and "answer format final" in shown.stdout
    assert [(group["suite"], group["partial"]) for group in read_jsonl(results)] == [("planted-v1", False)] * 4
    (row,) = report(results.parent).models.to_pylist()
    assert (row["validity"], row["completion_tokens"], row["split"], row["partial"]) == (1, 90, "eval", False)

    cli(
        "score",
        *("--dataset", "planted", "--rules", "strict", "--answer-format", "final"),
        "--input",
        results,
        "--output",
        table := tmp_path / "r.parquet",
    )
    assert report(pl.read_parquet(table).head(4)).models["departures"].to_pylist() == ["2 of 4 tasks"]


@pytest.mark.parametrize(
    ("options", "departure"),
    [
        (("-n", 1), "groups of 1, not 2"),
        (("--max-tokens", 0), "--max-tokens 0, not 500"),
        (("--extra-body", '{"max_completion_tokens": 9000}'), "--max-tokens 9000, not 500"),
    ],
)
def test_any_departure_makes_a_run_partial(tmp_path, arguments, small_suite, options, departure):
    with chat_server(thinker) as (url, _):
        assert f"({departure})" in cli(*arguments(url, *options)).stderr
    assert read_jsonl(tmp_path / "m/results.jsonl")[0]["partial"]


def test_tasks_that_are_left_out_make_a_run_partial(arguments, small_suite):
    with chat_server(lambda number, request: thinker(number, request) if number else (500, {})) as (url, _):
        said = cli(*arguments(url, "--keep-going", "--retries", 0), status=2).stderr
        assert "3 of 4 tasks" in said and "1 of 4 tasks are left out" in said
        assert "partial" not in cli(*arguments(url)).output


def test_a_killed_run_resumes(tmp_path, arguments):
    stuck = Event()
    killed = Event()

    def answer(number, _):
        if number == 3:
            stuck.set()
            killed.wait(120)
        return detailed_reply(str(number))

    with chat_server(answer) as (url, _):
        command = arguments(url, "--examples", 2, "-n", 2, "--concurrency", 1)
        with subprocess.Popen([*COMMAND, *map(str, command)]) as run:
            assert stuck.wait(120)
            run.kill()
        killed.set()
        cli(*command)
    assert [group["completions"] for group in read_jsonl(tmp_path / "m/results.jsonl")] == [["0", "1"], ["4", "5"]]


def test_a_private_run_shows_its_secret_nowhere(tmp_path, arguments, small_suite, monkeypatch):
    monkeypatch.setenv("BOARD", SECRET)
    results = tmp_path / "m/results.jsonl"
    with chat_server(thinker) as (url, requests):
        shown = cli(*arguments(url, "--secret-var", "BOARD")).output
        assert "another question" in refusal(*arguments(url))
    assert "private markets" in shown and "By hidden edge" in shown and "warning" not in shown
    dataset = Environment(Settings(dataset="planted", secret_var="BOARD")).dataset
    written = shown + str(requests) + "".join(path.read_text() for path in (tmp_path / "m").iterdir())
    assert SECRET not in written and str(dataset.key) not in written

    without = report(results)
    assert not len(without.edges) and "--secret-var" in without.warnings[0]
    edges = pl.DataFrame(report(results, secret_var="BOARD").edges)
    truth = pl.DataFrame(dataset.truth(range(2_000_000, 2_000_004)))
    assert dict(edges.select("edge", "tasks").rows()) == dict(truth["edge"].value_counts().rows())
    monkeypatch.setenv("BOARD", SECRET[::-1])
    assert "made with data_hash" in refusal("report", results, "--secret-var", "BOARD")


def test_mistakes_are_refused_before_any_request(tmp_path, arguments):
    with chat_server(lambda *_: detailed_reply(MOMENTUM)) as (url, requests):
        assert "planted-v1, ecb-carry-v1" in refusal(*arguments(url, "--suite", "planted"))
        assert "1..400" in refusal(*arguments(url, "--examples", 401))
        assert "is not set" in refusal(*arguments(url, "--secret-var", "NO_SUCH_VARIABLE"))
        assert not (tmp_path / "m").exists()
        (tmp_path / "m").mkdir()
        (tmp_path / "m/results.jsonl").write_text("mine")
        assert "choose another output" in refusal(*arguments(url))
    assert not requests
