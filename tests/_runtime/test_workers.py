"""Batches on a Dask cluster."""

import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from gate_runner import GateRunnerError
from gate_runner._runtime.workers import Workers

HELPER = """
import os, signal
from pathlib import Path
from gate_runner import GateRunnerError

class Panel:
    def __init__(self, folder):
        self.folder = folder

    def __setstate__(self, state):
        vars(self).update(state)
        with open(self.folder / "opened", "a") as log:
            print(os.getpid(), file=log)

def square(panel, number):
    if number == 5 and not (mark := panel.folder / "killed").exists():
        mark.touch()
        os.kill(os.getpid(), signal.SIGKILL)
    if number < 0:
        raise GateRunnerError("no negatives")
    return number * number
"""


@pytest.mark.skipif(not hasattr(signal, "SIGKILL"), reason="it kills a worker")
def test_each_worker_gets_the_panel_once_and_a_killed_one_loses_and_doubles_nothing(tmp_path, monkeypatch):
    pytest.importorskip("distributed")
    (tmp_path / "toy_work.py").write_text(HELPER)
    monkeypatch.syspath_prepend(tmp_path)
    from toy_work import Panel, square

    # With one worker, nothing survives the kill but what the scheduler holds.
    outcomes = Workers(1).map(square, Panel(tmp_path), [*range(12), -1])
    assert [next(outcomes) for _ in range(12)] == list(Workers().map(square, Panel(tmp_path), range(12)))
    with pytest.raises(GateRunnerError, match=r"^no negatives$"):
        next(outcomes)
    opened = Path(tmp_path / "opened").read_text().split()
    assert len(opened) == len(set(opened)) == 2 and str(os.getpid()) not in opened


def test_a_script_with_no_main_guard_is_told_the_cause(tmp_path):
    pytest.importorskip("distributed")
    script = tmp_path / "script.py"
    script.write_text("from gate_runner._runtime.workers import Workers\nlist(Workers(1).map(pow, 2, [3]))")
    done = subprocess.run([sys.executable, script], capture_output=True, text=True)
    assert done.returncode == 1 and "GateRunnerError: the workers could not start" in done.stderr.splitlines()[-1]


@pytest.mark.parametrize("choice", [(2, "tcp://127.0.0.1:1"), (0, None), ("2", None), (None, 8786)])
def test_a_bad_choice_is_refused(choice):
    with pytest.raises(GateRunnerError, match=r"workers|scheduler"):
        Workers(*choice)
