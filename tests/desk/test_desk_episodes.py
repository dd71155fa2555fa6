import json
import os
import subprocess
import sys
import tomllib
from pathlib import Path

import pyarrow.parquet as pq
import pytest
from desk_support import TASK, answer, benchmark, engine, holding_two, prices_name
from distributed import Client, LocalCluster
from stub_server import chat_reply, chat_server, detailed_reply
from support import cli, needs_sandbox, read_jsonl, refusal, write_jsonl

from gate_runner import GateRunnerBenchmark
from gate_runner.errors import GateRunnerError
from gate_runner.languages.program.sandbox import Sandbox, SandboxError

ABSTAIN = '{"abstain": true}'


def python(episode, code):
    return json.loads(episode.call("python", {"code": code}))


def no_sandbox(monkeypatch):
    def fail(*arguments, **options):
        raise SandboxError("the sandbox bubblewrap did not start")

    monkeypatch.setattr(Sandbox, "start", fail)


def test_a_brief_names_the_files_and_no_form_or_fault():
    design = engine().design(TASK)
    (task,) = benchmark().build_tasks(0, 1)[1]
    assert all(
        layout.file_name in task.question and layout.reader in task.question for layout in design.layouts.values()
    )
    told = [fault.name for fault in design.possible_faults] + [one.reason for one in design.hypotheses]
    assert not [words for words in (*told, str(TASK)) if words in task.question]


@pytest.mark.parametrize(
    ("text", "error"),
    [
        ('{"source": "x = 1"}', "expected_sharpe"),
        (answer("x = 1", 9), "expected_sharpe"),
        (answer("x = 1", columns={"a": "returns"}), "unknown key 'columns'"),
        (answer("x = 1", program="/etc/passwd"), "no file is read"),
        ('{"signal": "returns", "expected_sharpe": 1}', "program"),
    ],
)
def test_an_answer_of_the_wrong_form_is_invalid_and_runs_nothing(text, error, monkeypatch):
    no_sandbox(monkeypatch)
    (result,) = benchmark().evaluate_group([text], TASK)
    assert error in result.error and result.reward == 0


def test_the_rules_and_the_dataset_go_only_with_each_other():
    for settings in ({"dataset": "desk", "rules": "research"}, {"dataset": "lab", "rules": "desk"}):
        with pytest.raises(GateRunnerError, match="the dataset desk takes the rules desk"):
            GateRunnerBenchmark(**settings)


def test_with_no_sandbox_no_model_is_called(tmp_path, monkeypatch):
    no_sandbox(monkeypatch)
    monkeypatch.setattr(Sandbox, "require", lambda self: self.start(""))
    with chat_server(lambda *_: chat_reply(ABSTAIN)) as (url, requests):
        said = refusal(
            "run",
            "--suite",
            "desk-v1",
            "--model",
            "m",
            "--base-url",
            url,
            "--output",
            tmp_path / "run",
            "--examples",
            1,
        )
    assert "GATE_RUNNER_SANDBOX=user" in said and not requests
    monkeypatch.setenv("GATE_RUNNER_SANDBOX", "none")
    with pytest.raises(GateRunnerError, match="bubblewrap, user"):
        benchmark().episode(TASK)


@needs_sandbox
def test_code_sees_its_own_files_and_nothing_of_ours(tmp_path, monkeypatch):
    monkeypatch.setenv("BOARD", "a secret of ours")
    (tmp_path / "ours.txt").write_text("hidden")
    episode, other = benchmark().episode(TASK), benchmark().episode(TASK)
    first = python(episode, "import os; open('kept.txt', 'w').write('mine'); print(sorted(os.listdir('data'))); 1 / 0")
    assert prices_name() in first["printed"] and first["printed"].endswith("ZeroDivisionError: division by zero\n")
    assert first["calls_left"] == 23 and first["seconds_left"] < 600
    attempts = [
        "open('kept.txt').read()",
        "open('data/NOTES.md', 'a')",
        "__import__('gate_runner.settings')",
        "os.environ['BOARD']",
    ]
    attempts += [f"open({str(path)!r}).read()" for path in (tmp_path / "ours.txt", episode.work_folder / "kept.txt")]
    code = f"import os\nfor one in {attempts!r}:\n    try: eval(one); print('yes')\n    except Exception: print('no')"
    assert python(episode, code)["printed"].split() == ["yes"] + ["no"] * 5
    assert python(other, code + "\nprint('x' * 9000)")["printed"].startswith("(cut) ...x")
    assert not (other.work_folder / "kept.txt").exists()


@needs_sandbox
def test_processor_time_runs_out_whatever_the_owners_variables_say(monkeypatch):
    monkeypatch.setenv("GATE_RUNNER_PROGRAM_CPU_SECONDS", "1000")
    episode = benchmark().episode(TASK)
    episode.seconds_left = 1
    assert python(episode, "while True: pass")["error"] == "the program used more than 1 seconds of processor time"
    assert "no processor time is left" in python(episode, "print(1)")["error"]


@needs_sandbox
def test_a_backtest_takes_a_file_of_the_work_folder_and_no_other(tmp_path):
    episode = benchmark().episode(TASK)
    episode.work_folder.mkdir()
    (episode.work_folder / "two.py").write_text(holding_two())
    (tmp_path / "ours.py").write_text(holding_two())
    names = ["two.py", str(tmp_path / "ours.py"), "../data/NOTES.md"]
    strategies = [{"program": name, "rebalance_days": 250} for name in names] + [{"source": holding_two("past['no']")}]
    strategies.append({"source": holding_two() + "\nfit = len", "train_days": 1_508, "rebalance_days": 1})
    own, *others, broken, late = json.loads(episode.call("backtest", {"strategies": strategies}))["results"]
    assert own["decisions"] == 6 and own["net_sharpe"] <= own["gross_sharpe"] and own["turnover"] > 0
    assert all("a file in the work folder" in result["error"] for result in others)
    assert "fewer than 10 sessions" in late["error"]
    assert "in predict on 2001-12" in broken["error"] and "KeyError: 'no'" in broken["error"]


@needs_sandbox
def test_a_program_is_graded_as_its_signal_is_and_a_crash_escapes_no_boast():
    informed, oracle = engine().yardsticks(TASK).values()
    group = [
        json.dumps(engine().oracle(TASK)),
        "My answer: " + answer(holding_two(), 0),
        answer(holding_two("assert len(calls) < 3"), 0),
        answer(holding_two("assert len(calls) < 3"), 4),
        answer(holding_two("assert not calls")),
    ]
    best, whole, crashed, boast, invalid = benchmark().evaluate_group(group, TASK)
    assert oracle.claim > 0 and best.score.graded_sharpe == pytest.approx(oracle.sharpe, rel=0.1)
    assert (best.score.oracle_growth, best.score.informed_growth) == (oracle.growth, informed.growth)
    assert (whole.reward, crashed.reward) == (0.1, 0) and crashed.score.crashed and not whole.score.crashed
    assert crashed.score.graded_sharpe == whole.score.graded_sharpe
    assert boast.reward == pytest.approx(0.1 + 0.1 * (4 * whole.score.graded_sharpe - 8))
    assert invalid.error == "the program failed before the hidden sessions: AssertionError"


@needs_sandbox
def test_a_failure_of_the_sandbox_is_never_a_score(monkeypatch):
    episode = benchmark().episode(TASK)
    no_sandbox(monkeypatch)
    with pytest.raises(SandboxError):
        benchmark().evaluate_group([answer(holding_two("'never run'"))], TASK)
    with pytest.raises(SandboxError):
        python(episode, "print(1)")
    assert isinstance(episode.failure, SandboxError)


@needs_sandbox
def test_a_run_resumes_and_is_explained_with_no_code_run_again(tmp_path, monkeypatch):
    scripts = ["open('log', 'a').write('<b>once</b>')", "print(open('log').read())"]
    is_down = [True]

    def model(number, request):
        turn = sum(message["role"] == "tool" for message in request["messages"])
        if turn == 1 and is_down.pop() if is_down else False:
            return 401, {"error": {"message": "no"}}
        if turn == len(scripts):
            return chat_reply("My answer: " + answer(holding_two(), rebalance_days=100))
        call = {"name": "python", "arguments": json.dumps({"code": scripts[turn]})}
        return detailed_reply(
            None,
            "tool_calls",
            prompt_tokens=9_000,
            tool_calls=[{"id": f"c{turn}", "type": "function", "function": call}],
        )

    with chat_server(model) as (url, _):
        command = (
            "run",
            "--suite",
            "desk-v1",
            "--model",
            "m",
            "--base-url",
            url,
            "--output",
            tmp_path,
            "--examples",
            1,
        )
        assert "got no answer" in refusal(*command)
        assert "informed" in cli(*command).output
    (group,) = read_jsonl(tmp_path / "results.jsonl")
    assert json.loads(group["transcripts"][0][3]["content"])["printed"] == "<b>once</b>\n"
    assert "polars" in json.loads(group["results"][0]["program_run"])["libraries"] and not list(tmp_path.glob("*.work"))
    page = (tmp_path / "report-episodes" / "episode-1.html").read_text()
    assert "&lt;b&gt;once" in page and "<b>once" not in page and "def predict(past, model):\n" in page

    no_sandbox(monkeypatch)
    said = cli("explain", "--results", tmp_path / "results.jsonl").output
    assert f"reward {group['results'][0]['reward']:.4f}" in said and "The edge is" in said and scripts[1] in said


@needs_sandbox
def test_harbors_scripts_give_the_reward_of_score(tmp_path, monkeypatch):
    monkeypatch.setenv("BOARD", secret := "5f1c9e0a7b3d42e8a6c5")
    cli("export", "harbor", "--output", tmp_path / "tasks", "--examples", 1, "--secret-var", "BOARD")
    (task,) = (tmp_path / "tasks").iterdir()
    config = tomllib.loads((task / "task.toml").read_text())
    assert config["verifier"]["environment_mode"] == "separate" and config["verifier"]["env"] == {"BOARD": "${BOARD}"}
    assert config["environment"]["network_mode"] == config["verifier"]["environment"]["network_mode"] == "no-network"
    instruction = (task / "instruction.md").read_text()
    assert (
        config["artifacts"][0] in instruction and "last message" not in instruction and "backtest(" not in instruction
    )
    assert {path.name for path in (task / "environment").iterdir()} == {"Dockerfile", "requirements.txt", "data"}
    assert not any(secret.encode() in path.read_bytes() for path in task.rglob("*") if path.is_file())
    # The sandbox user needs root, and a Python that every user can read.
    monkeypatch.setenv("GATE_RUNNER_SANDBOX", "bubblewrap")
    paths = {"ANSWER_PATH": str(tmp_path / "answer.json"), "REWARD_PATH": str(tmp_path / "reward.json")}
    # The copy of the package would have to compile its kernels anew, so the installed one stands in.
    solution = task / "solution" / "answer.json"
    solution.write_text(json.dumps(json.loads(solution.read_text()) | {"rebalance_days": 21}))  # For speed.
    for script in ("solution/solve.sh", "tests/test.sh"):
        subprocess.run(
            [task / script],
            env=os.environ | paths | {"PYTHONSAFEPATH": "1", "PATH": f"{Path(sys.executable).parent}:{os.defpath}"},
            check=True,
        )
    (result,) = GateRunnerBenchmark(dataset="desk", secret_var="BOARD").evaluate_group(
        [(tmp_path / "answer.json").read_text()], TASK
    )
    assert json.loads((tmp_path / "reward.json").read_text())["reward"] == result.reward not in (0, 0.1)


def groups_of_programs(path):
    groups = [
        {"task_id": str(task), "as_of_index": task, "completions": [answer(holding_two(task=task)), ABSTAIN]}
        for task in (TASK, TASK + 1)
    ]
    write_jsonl(path, groups)
    return "score", "--dataset", "desk", "--windows", 4, "--window-days", 20, "--input", path, "--output"


@needs_sandbox
def test_workers_score_programs_as_one_process_does_and_refuse_with_no_sandbox(tmp_path, monkeypatch):
    monkeypatch.setattr("gate_runner.cluster.PROGRAMS_A_PART", 2)
    score = groups_of_programs(tmp_path / "groups.jsonl")
    cli(*score, tmp_path / "local.parquet")
    options = {"n_workers": 1, "threads_per_worker": 1, "host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
    with LocalCluster(**options) as cluster, Client(cluster, set_as_default=False) as client:
        on_cluster = *score, tmp_path / "parts", "--scheduler", cluster.scheduler_address
        client.run(lambda: os.environ.update(PATH=""))
        said = refusal(*on_cluster)
        assert "on a worker: desk runs a model's code only in a sandbox" in said
        assert not list(tmp_path.glob("parts/part-*"))
        client.run(lambda path: os.environ.update(PATH=path), os.environ["PATH"])
        no_sandbox(monkeypatch)  # The client needs none.
        assert "2 written" in cli(*on_cluster).stderr
    assert pq.read_table(tmp_path / "parts").equals(pq.read_table(tmp_path / "local.parquet"))
