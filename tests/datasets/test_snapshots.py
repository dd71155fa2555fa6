import gzip
import hashlib
import os
import subprocess
import sys
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler

import pytest
from support import cli, loopback, needs_snapshots, refusal

from gate_runner import GateRunnerError
from gate_runner.datasets.catalog import CATALOG
from gate_runner.datasets.published import ECB_PRICES, Snapshot, tidy_ecb_series

CONTENT = gzip.compress(b"TIME_PERIOD,CURRENCY,OBS_VALUE\n2020-01-01,USD,\n2020-01-02,USD,1.25\n", mtime=0)
SNAPSHOT = Snapshot("prices.csv.gz", hashlib.sha256(CONTENT).hexdigest(), tidy_ecb_series)


@contextmanager
def mirror(monkeypatch, body, *, promised=None, status=200):
    requests = []

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            requests.append(self.path)
            self.send_response(status)
            self.send_header("Content-Length", str(promised or len(body)))
            self.end_headers()
            self.wfile.write(body)

    with loopback(Handler) as url:
        monkeypatch.setenv("GATE_RUNNER_MIRROR", url)
        yield requests


def test_a_download_is_cached_and_a_damaged_cache_is_replaced(monkeypatch):
    with mirror(monkeypatch, CONTENT) as requests:
        assert SNAPSHOT.load().rows() == SNAPSHOT.load().rows() and requests == ["/prices.csv.gz"]
        whole = SNAPSHOT.cache_path().read_bytes()
        for damaged in (b"", whole[:99], whole.replace(b"EURUSD", b"EURUSE")):
            SNAPSHOT.cache_path().write_bytes(damaged)
            assert SNAPSHOT.load()["symbol", "close"].rows() == [("EURUSD", 1.25)]
        assert len(requests) == 4


@pytest.mark.parametrize(
    ("body", "options", "cause"),
    [
        (b"", {}, "empty, cut or altered"),
        (CONTENT[:20], {}, "empty, cut or altered"),
        (CONTENT[:-1] + b"x", {}, "empty, cut or altered"),
        (CONTENT[:20], {"promised": len(CONTENT)}, "set GATE_RUNNER_DATA"),
        (b"gone", {"status": 404}, "set GATE_RUNNER_DATA"),
    ],
)
def test_a_bad_download_is_refused_and_spoils_no_cache(monkeypatch, body, options, cause):
    with mirror(monkeypatch, body, **options), pytest.raises(GateRunnerError, match=cause):
        SNAPSHOT.load()
    assert {path.suffix for path in SNAPSHOT.cache_path().parent.iterdir()} <= {".lock"}
    with mirror(monkeypatch, CONTENT):
        assert SNAPSHOT.load().height == 1


def test_processes_that_start_at_once_download_once(monkeypatch):
    code = f"""
from gate_runner.datasets.published import Snapshot, tidy_ecb_series
print(Snapshot("{SNAPSHOT.name}", "{SNAPSHOT.sha256}", tidy_ecb_series).load().height)
"""
    with mirror(monkeypatch, CONTENT) as requests:
        processes = [
            subprocess.Popen([sys.executable, "-c", code], stdout=subprocess.PIPE, text=True) for _ in range(4)
        ]
        assert [process.communicate()[0] for process in processes] == ["1\n"] * 4
    assert len(requests) == 1


def test_a_supplied_folder_is_checked_and_never_written(monkeypatch, tmp_path):
    monkeypatch.setenv("GATE_RUNNER_DATA", str(tmp_path))
    (tmp_path / SNAPSHOT.name).write_bytes(CONTENT)
    assert SNAPSHOT.load().height == 1 and os.listdir(tmp_path) == [SNAPSHOT.name]  # noqa: PTH208
    (tmp_path / SNAPSHOT.name).write_bytes(CONTENT + b" ")
    with pytest.raises(GateRunnerError, match="altered"):
        SNAPSHOT.load()


def test_with_no_data_the_error_says_what_to_do(monkeypatch):
    monkeypatch.delenv("GATE_RUNNER_DATA", raising=False)
    assert f"put {ECB_PRICES.name} in a folder, and set GATE_RUNNER_DATA" in refusal("tasks", "--dataset", "ecb_fx")
    assert "ecb_fx              not fetched" in cli("data", "list").stdout
    assert cli("data", "verify").stdout.count(": ok ") == sum(not entry.snapshots for entry in CATALOG.values())
    assert "data fetch" in cli("data", "verify", "ecb_fx", status=2).stderr


@needs_snapshots
def test_fetch_then_verify_with_the_real_snapshot(monkeypatch):
    assert cli("data", "verify").stdout.count(": ok ") == len(CATALOG)
    with mirror(monkeypatch, ECB_PRICES.supplied_path().read_bytes()):
        monkeypatch.delenv("GATE_RUNNER_DATA")
        assert "118,842 rows" in cli("data", "fetch", "ecb_fx").stdout
    assert "ecb_fx: ok" in cli("data", "verify", "ecb_fx").stdout
    ECB_PRICES.cache_path().write_bytes(b"x")
    assert "damaged" in cli("data", "verify", status=2).stderr
