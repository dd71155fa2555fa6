"""The panels that ship in the wheel, each pinned by a manifest."""

import hashlib
import json
from importlib.resources import files

import polars as pl

from gate_runner.errors import GateRunnerError


def bundled_panel(name: str) -> pl.DataFrame:
    folder = files("gate_runner_datasets")
    content = (folder / f"{name}.parquet").read_bytes()
    if hashlib.sha256(content).hexdigest() != json.loads((folder / f"{name}.manifest.json").read_bytes())["sha256"]:
        raise GateRunnerError(f"the installed {name}.parquet does not match its manifest: install gate-runner again")
    return pl.read_parquet(content)
