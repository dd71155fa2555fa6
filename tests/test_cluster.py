import json
import os
import signal
import time
from concurrent.futures import ThreadPoolExecutor

import pyarrow.parquet as pq
import pytest
from distributed import Client, LocalCluster
from support import benchmark_for, cli, group_record, random_group, refusal, write_jsonl

from gate_runner.cluster import write_part


@pytest.fixture(scope="module")
def cluster():
    options = {"n_workers": 2, "threads_per_worker": 1, "host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
    with LocalCluster(**options) as cluster, Client(cluster, set_as_default=False) as client:
        yield client


@pytest.fixture
def inputs(tmp_path, monkeypatch):
    monkeypatch.setattr("gate_runner.cluster.COMPLETIONS_A_PART", 100)
    (folder := tmp_path / "in").mkdir()
    for file in range(3):
        groups = [
            group_record(f"{file}-{n}", 300 + n, random_group(n, size=7), **{f"field{file}": n}) for n in range(200)
        ]
        write_jsonl(folder / f"{file}.jsonl", groups)
    return folder


def test_killing_a_worker_loses_and_doubles_nothing(cluster, inputs, tmp_path):
    cli("score", "--input", inputs, "--output", tmp_path / "local.parquet")
    output, victim = tmp_path / "parts", next(iter(cluster.run(os.getpid).values()))
    arguments = "score", "--input", inputs, "--output", output, "--scheduler", cluster.scheduler.address
    with ThreadPoolExecutor(1) as thread:
        run = thread.submit(cli, *arguments)
        while len(list(output.glob("part-*"))) < 3 and not run.done():
            time.sleep(0.005)
        os.kill(victim, signal.SIGKILL)
        assert len(list(output.glob("part-*"))) < 42
        assert "42 written, 0 already" in run.result().stderr
    files = sorted(output.iterdir())
    assert pq.read_table(files).equals(pq.read_table(tmp_path / "local.parquet"))

    files[5].unlink()
    files[4].write_bytes(files[4].read_bytes().replace(b"reward", b"rewarb"))
    written = files[6].stat().st_mtime_ns
    assert "2 written, 40 already" in cli(*arguments).stderr
    assert (
        pq.read_table(output).equals(pq.read_table(tmp_path / "local.parquet"))
        and files[6].stat().st_mtime_ns == written
    )
    assert "from other input, settings or version" in refusal(*arguments, "--rules", "sized")
    assert "\nparts " in cli("report", output).stdout


def test_a_worker_on_another_version_refuses(cluster, inputs, tmp_path, monkeypatch):
    monkeypatch.setattr("gate_runner.scoring.identity.__version__", "0.0.1")
    message = refusal(
        "score", "--input", inputs, "--output", tmp_path / "parts", "--scheduler", cluster.scheduler.address
    )
    assert "on a worker: its version is" in message and not list(tmp_path.glob("parts/part-*"))
    assert "has not finished" in refusal("report", tmp_path / "parts")


def test_a_worker_with_other_data_refuses(tmp_path):
    assert "its data_hash is" in write_part(
        json.dumps({}), benchmark_for().identity | {"data_hash": "other"}, None, tmp_path
    )


def test_baselines_on_a_cluster_give_the_local_rows(cluster, tmp_path, monkeypatch):
    monkeypatch.setattr("gate_runner.cluster.COMPLETIONS_A_PART", 40)
    arguments = "baselines", "--dataset", "planted", "--strategies", 16, "--train-examples", 3, "--eval-examples", 4
    local = cli(*arguments, "--output", tmp_path / "local.parquet")
    assert (
        cli(*arguments, "--output", tmp_path / "parts", "--scheduler", cluster.scheduler.address).stdout == local.stdout
    )
    assert pq.read_table(tmp_path / "parts").equals(pq.read_table(tmp_path / "local.parquet"))
    assert "must be a folder" in refusal(*arguments, "--workers", 2)
