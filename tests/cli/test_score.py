import json
import os
import signal
import subprocess
import time

import polars as pl
import pyarrow.parquet as pq
import pytest
from support import (
    COMMAND,
    DEMO_CUTOFF,
    MOMENTUM,
    benchmark_for,
    cli,
    group_record,
    random_group,
    read_jsonl,
    refusal,
    write_jsonl,
)

from gate_runner import __version__
from gate_runner.scoring import bulk

GOOD = json.dumps(group_record("good"))


def info_of(**settings):
    return benchmark_for(**settings).build_tasks(0, 1)[1][0].info


@pytest.mark.parametrize("extension", ["jsonl", "parquet"])
def test_tasks_then_score(tmp_path, extension):
    settings = "--dataset", "ecb_fx_recent", "--rules", "sized"
    cli("tasks", *settings, "--examples", 3, "--output", tasks := tmp_path / f"tasks.{extension}")
    if extension == "jsonl":
        write_jsonl(tasks, [task | {"completions": [MOMENTUM, ""]} for task in read_jsonl(tasks)])
    else:
        pl.read_parquet(tasks).with_columns(completions=pl.lit([MOMENTUM, ""])).write_parquet(tasks)
    results = [json.loads(line) for line in cli("score", *settings, "--input", tasks).stdout.splitlines()]
    benchmark = benchmark_for(dataset="ecb_fx_recent", rules="sized")
    for task, record in zip(benchmark.build_tasks(0, 3)[1], results, strict=True):
        expected = benchmark.evaluate_group([MOMENTUM, ""], task.as_of_index)
        assert record["results"] == [result.to_dict() | {"binding_gate": result.binding_gate} for result in expected]
        assert (record["task_id"], record["info"]) == (task.task_id, task.info)
    assert results[0]["info"]["benchmark"]["version"] == __version__


def test_a_file_as_users_save_it():
    odd = group_record("two", completions=["a\u2028b\x85c"], model="m", notes={"é": [1]})
    bare = {"info": {"as_of_index": 900}, "completions": [None, 5, "\ud800"]}
    text = f"\ufeff{GOOD}\r\n\r\n  \n{json.dumps(odd, ensure_ascii=False)}\r\n{json.dumps(bare)}"
    _, second, third = map(json.loads, cli("score", "--input", "-", stdin=text.encode()).stdout.splitlines())
    assert {name: second[name] for name in ("model", "notes", "completions")} == {
        n: odd[n] for n in ("model", "notes", "completions")
    }
    assert [result["reward"] for result in third["results"]] == [0, 0, 0] and third["task_id"] is None


def test_extra_fields_keep_one_type_across_batches(tmp_path, monkeypatch):
    monkeypatch.setattr(bulk, "_COMPLETIONS_A_BATCH", 1)
    extras = [{"step": 1, "tag": 1, "error": "theirs"}, {"step": 2.5, "tag": "x", "late": True, "meta": {}}]
    groups = [group_record(n, completions=["\ud800"], **extra) for n, extra in enumerate(extras)]
    groups[1]["info"]["note"] = "kept"
    cli("score", "--input", write_jsonl(tmp_path / "in.jsonl", groups), "--output", tmp_path / "out.parquet")
    assert pq.read_table(
        tmp_path / "out.parquet", columns=["task_id", "step", "tag", "late", "meta", "input_error", "info"]
    ).to_pydict() == {
        "task_id": [0, 1],
        "step": [1, 2.5],
        "tag": ["1", "x"],
        "late": [None, True],
        "meta": [None, "{}"],
        "input_error": ["theirs", None],
        "info": [None, '{"note": "kept"}'],
    }


BAD_LINES = {
    "cut": (GOOD[:-5], "not one whole JSON object"),
    "array": ("[]", "must be a JSON object"),
    "deep": ("[" * 100_000, "nested too deeply"),
    "digits": (GOOD.replace(str(DEMO_CUTOFF), "9" * 5000), "too many digits"),
    "repeated key": (GOOD.replace('"good"', '"x", "completions": []'), "'completions' is repeated"),
    "early": (group_record(as_of_index=259), "in 260..3059, not 259"),
    "real": (group_record(as_of_index=900.0), "must be an integer"),
    "text": (group_record(as_of_index="900"), "must be an integer"),
    "true": (group_record(as_of_index=True), "must be an integer"),
    "no cutoff": (group_record(info={}), "as_of_index is missing"),
    "two cutoffs": (group_record() | {"as_of_index": 900}, "keep one"),
    "empty": (group_record(completions=[]), "empty"),
    "large": (group_record(completions=[""] * 4097), "4,096"),
    "bare string": (group_record() | {"completions": MOMENTUM}, "must be a list"),
    "original's date": (
        group_record(info={"as_of_index": 2902, "as_of_date": "2020-05-07"}),
        "use the task's own dataset",
    ),
    "seed": (lambda: group_record(info=info_of(seed=3)), "made with seed 3 but is scored with 17"),
    "windows": (lambda: group_record(info=info_of(windows=6)), "made with windows 6"),
    "rules": (lambda: group_record(info=info_of(rules="strict")), "made with rules 'strict'"),
    "info as text": (lambda: group_record(info=json.dumps(info_of(seed=3))), "made with seed 3"),
    "later format": (group_record(info={"as_of_index": 900, "benchmark": {"format_version": 99}}), "upgrade"),
    "split group": (GOOD, "task_id 'good' is also on"),
}


@pytest.mark.parametrize("name", BAD_LINES)
def test_a_bad_record_is_refused_with_its_line_and_the_output_is_kept(tmp_path, name):
    bad, cause = BAD_LINES[name]
    line = bad if isinstance(bad, str) else json.dumps(bad() if callable(bad) else bad)
    (source := tmp_path / "in.jsonl").write_text(f"{GOOD}\n\n{line}\n")
    (output := tmp_path / "out.jsonl").write_text("earlier")
    message = refusal("score", "--input", source, "--output", output)
    assert "in.jsonl, line 3: " in message and cause in message
    assert output.read_text() == "earlier" and len(list(tmp_path.iterdir())) == 2


def test_keep_going_leaves_out_both_parts_of_a_split_group(tmp_path):
    groups = [
        group_record("a", model="m"),
        group_record("a", model="n"),
        group_record(as_of_index=1),
        group_record("a", model="m"),
    ]
    source, output = write_jsonl(tmp_path / "in.jsonl", groups), tmp_path / "out.jsonl"
    said = cli("score", "--input", source, "--output", output, "--keep-going", status=2).stderr
    assert [record["model"] for record in read_jsonl(output)] == ["n"]
    assert [line.split(": ")[1][-6:] for line in said.splitlines()[:3]] == ["line 1", "line 3", "line 4"]


def test_mistakes_with_files(tmp_path):
    source = write_jsonl(tmp_path / "in.jsonl", [group_record()])
    (tmp_path / "fake.parquet").write_text(GOOD)
    assert "no such file" in refusal("score", "--input", tmp_path / "absent.jsonl")
    assert "not a whole Parquet file" in refusal("score", "--input", tmp_path / "fake.parquet")
    assert ".jsonl or .parquet" in refusal("score", "--input", source, "--output", tmp_path / "out.csv")
    assert "cannot write" in refusal("score", "--input", source, "--output", tmp_path / "absent" / "out.jsonl")
    assert "is an input too" in refusal("score", "--input", source, "--output", source)
    assert "given twice" in refusal("score", "--input", source, "--input", source)
    assert "no group" in refusal("score", "--input", "-", stdin="\n")
    assert "line 1: the line is not UTF-8" in refusal("score", "--input", "-", stdin=GOOD.encode("utf-16"))


def test_a_closed_pipe_is_quiet():
    with subprocess.Popen(
        [*COMMAND, "tasks", "--examples", "160"], stdout=subprocess.PIPE, stderr=subprocess.PIPE
    ) as run:
        run.stdout.readline()
        run.stdout.close()
        assert (run.stderr.read(), run.wait()) == (b"", 141)


@pytest.mark.skipif(os.name != "posix", reason="needs a pseudo-terminal")
def test_a_terminal_shows_progress_and_ctrl_c_keeps_the_old_output(tmp_path):
    import termios

    source = write_jsonl(
        tmp_path / "in.jsonl", [group_record(n, completions=random_group(0, size=1) * 64) for n in range(3000)]
    )
    (output := tmp_path / "out.parquet").write_text("earlier")
    screen, terminal = os.openpty()
    termios.tcsetwinsize(terminal, (24, 100))
    command = [*COMMAND, "score", "--input", source, "--output", output]
    with subprocess.Popen(
        command, stderr=terminal, preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL)
    ) as run:
        os.close(terminal)
        shown = b""
        while b"scoring" not in shown:
            shown += os.read(screen, 4096)
        time.sleep(0.2)
        run.send_signal(signal.SIGINT)
        assert run.wait() == 130
    shown += os.read(screen, 65536)
    os.close(screen)
    assert b"interrupted" in shown and b"Traceback" not in shown
    assert output.read_text() == "earlier" and len(list(tmp_path.iterdir())) == 2
