"""A program reads none of a project's files, and neither its floods nor a broken machine lose a trial or a look."""

import psutil
import pytest
from project_checks import stock_panel, strategy
from support import needs_sandbox

from gate_runner import GateRunnerError, Project
from gate_runner.languages.program.sandbox import Child, SandboxError

pytestmark = needs_sandbox
# Each is small, and ends by itself.
FLOODS = {
    "cpu_seconds": (2, "while time.process_time() < 20: pass"),
    "output_mb": (1, "for _ in range(4000): print('x' * 1000)"),
    "processes": (32, "for _ in range(35): subprocess.Popen(['sleep', '20'])"),
    "memory_mb": (250, "kept = b'x' * 300_000_000"),
    "disk_mb": (2, "for name in 'abc': open(name, 'wb').write(bytes(900_000))"),
}


def program(action, when="True"):
    source = f"""
import os, subprocess, time

def predict(past, model):
    if {when}:
        {action}
    return past["today"].select("symbol", "value")
"""
    portfolio = {"method": "proportional", "direction": "market_neutral"}
    return {"source": source, "columns": {"value": "returns"}, "portfolio": portfolio, "rebalance_days": 10}


def flooding(limit, monkeypatch, when="True"):
    value, action = FLOODS[limit]
    monkeypatch.setenv(f"GATE_RUNNER_PROGRAM_{limit.upper()}", str(value))
    return program(f"{action}\n        time.sleep(20)", when)


@pytest.fixture(autouse=True)
def nothing_is_left_running():
    before = set(psutil.Process().children(recursive=True))
    yield
    assert set(psutil.Process().children(recursive=True)) <= before


def test_a_program_finds_no_file_of_its_project(tmp_path):
    stock_panel().write_parquet(tmp_path / "prices.parquet")
    project = Project.create(tmp_path / "p", tmp_path / "prices.parquet", sealed_path=tmp_path / "sealed.parquet")
    paths = [str(path) for path in tmp_path.rglob("*")]
    assert len(paths) >= 5
    verdict = project.confirm(program(f"assert not any(map(os.path.exists, {paths}))"), 1)
    assert verdict.look == 1 and "failed" not in verdict.reason


@pytest.mark.parametrize("limit", FLOODS)
def test_a_flood_on_open_rows_names_its_limit_and_costs_no_trial_or_look(project, limit, monkeypatch):
    project.backtest([strategy("returns")])
    with pytest.raises(GateRunnerError, match=f"raise that limit with GATE_RUNNER_PROGRAM_{limit.upper()}"):
        project.confirm(flooding(limit, monkeypatch), 1)
    assert len(project.trials()) == 1 and not project.seal.looks().made


def test_a_flood_on_sealed_rows_still_gives_a_verdict(project, monkeypatch):
    verdict = project.confirm(flooding("output_mb", monkeypatch, 'past["panel"].height > 5_000'), 1)
    assert verdict.look == 1 and "failed at 19 of its decisions" in verdict.reason


def test_a_look_that_the_machine_cuts_short_is_taken_up_again(project, monkeypatch):
    def fail(*_):
        raise SandboxError("the machine ran out of memory")

    project.backtest([program("pass")])
    with monkeypatch.context() as patch:
        exchange = Child.exchange
        patch.setattr(Child, "exchange", lambda *sent: (fail if project.seal.looks().made else exchange)(*sent))
        with pytest.raises(SandboxError):
            project.confirm(trial=1, claim=1)
    verdict = project.confirm(trial=1, claim=1)
    assert verdict.look == 1 and "failed" not in verdict.reason
