"""How much longer the first commands take, while they compile, here and in release 3.0.0."""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

from release import CHECKOUT, released
from workloads import Rows, long_panel, metered, random_closes, seconds

RELEASE, COMMIT = "3.0.0", "79c77a6"
COMMANDS = (
    ("demo",),
    ("demo", "--dataset", "wild"),
    ("project", "init", "study", "--data-path", "../prices.csv"),
    ("project", "study", "study", "ts_return(close, 252)", "-ts_std_dev(returns, 63)"),
)


def _waiting(root: Path) -> float:
    """Return the seconds that the commands take with no compiled code, less those that they then take with it."""
    with tempfile.TemporaryDirectory() as scratch:
        long_panel(close=random_closes(5_040, 40)).write_csv(Path(scratch, "prices.csv"))
        environment = os.environ | {"PYTHONPATH": str(root), "NUMBA_CACHE_DIR": str(Path(scratch, "cache"))}
        subprocess.run([sys.executable, "-m", "compileall", "-q", root / "gate_runner"], check=True)

        def run_all() -> None:
            folder = tempfile.mkdtemp(dir=scratch)
            for command in COMMANDS:
                arguments = [sys.executable, "-m", "gate_runner", *command]
                subprocess.run(arguments, cwd=folder, env=environment, check=True, capture_output=True)

        return seconds(run_all) - seconds(run_all)


def compiling() -> Rows:
    ours, theirs = metered(_waiting, CHECKOUT), metered(_waiting, Path(released(COMMIT).name))
    yield (
        "Compiling, in the first runs of both demos, `project init` and `project study`",
        f"{ours.result:.0f} s; {ours.megabytes:,.0f} MB",
        f"{ours.result / theirs.result:.2f} × the wait in {RELEASE} ({theirs.result:.0f} s)",
    )
