import json

import pytest
from support import MOMENTUM, benchmark_for, cli, read_jsonl, refusal, write_jsonl

from gate_runner import GateRunnerBenchmark
from gate_runner.datasets.catalog import CATALOG
from gate_runner.datasets.generated import generator_key

SECRET = "5f1c9e0a7b3d42e8a6c4"


@pytest.mark.parametrize("dataset", [name for name, listing in CATALOG.items() if not listing.load])
def test_a_secret_changes_the_markets_and_the_hash_and_reaches_no_output(tmp_path, monkeypatch, dataset):
    options = ("--dataset", dataset, "--secret-var", "BOARD")
    monkeypatch.setenv("BOARD", SECRET)
    cli("tasks", *options, "--examples", 1, "--output", tmp_path / "tasks.jsonl")
    (task,) = read_jsonl(tmp_path / "tasks.jsonl")
    (public,) = benchmark_for(dataset=dataset).build_tasks(0, 1)[1]
    assert task["question"] != public.question
    assert task["info"]["benchmark"]["data_hash"] != public.benchmark["data_hash"]
    assert GateRunnerBenchmark(dataset=dataset, secret_var="BOARD").build_tasks(0, 1)[1][0].to_dict() == task

    groups = write_jsonl(tmp_path / "in.jsonl", [task | {"completions": [MOMENTUM]}])
    said = json.dumps(task) + cli("score", *options, "--input", groups).output
    assert "has_secret" in refusal("score", "--dataset", dataset, "--input", groups)
    assert not any(text in said for text in (SECRET, "BOARD", str(generator_key(17, "BOARD"))))
    monkeypatch.setenv("BOARD", SECRET[::-1])
    assert "data_hash" in refusal("score", *options, "--input", groups)


def test_a_missing_short_or_useless_secret_is_refused(monkeypatch):
    monkeypatch.setenv("SHORT", "2026")
    assert SECRET not in (said := refusal("demo", "--secret-var", SECRET)) and "not set" in said
    assert "at least 16" in refusal("demo", "--secret-var", "SHORT")
    assert "generated datasets alone" in refusal("demo", "--secret-var", "SHORT", "--dataset", "ecb_fx_recent")
