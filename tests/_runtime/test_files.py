"""Writing when the disk fills, when a run is killed, and when the output's encoding is narrow."""

import os
import subprocess
import sys

import pytest
from support import COMMAND, cli, group_record, long_panel, random_closes, run_python, write_jsonl

from gate_runner._runtime.files import replacing

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="needs Linux's limits and devices")


def test_a_full_disk_is_one_line_and_keeps_the_old_output(tmp_path):
    long_panel(random_closes(0, rows=900)).write_csv(panel := tmp_path / "panel.csv")
    groups = write_jsonl(tmp_path / "groups.jsonl", [group_record()])
    commands = {
        "panel.parquet": ["data", "import", panel],
        "tasks.parquet": ["tasks"],
        "tasks.jsonl": ["tasks"],
        "results.parquet": ["score", "--input", groups],
    }
    (folder := tmp_path / "full").mkdir()
    for name in commands:
        (folder / name).write_text("earlier")
    code = f"""
import resource, sys
from gate_runner.cli import app
sys.stderr = sys.stdout
resource.setrlimit(resource.RLIMIT_FSIZE, (1_000, 1_000))
for command in {[[*map(str, command), "--output", str(folder / name)] for name, command in commands.items()]}:
    print(app(command, standalone_mode=False))
"""
    # Under the limit, Python would leave its own bytecode files cut short.
    said = run_python(code, PYTHONDONTWRITEBYTECODE="1")
    assert said == "".join(f"error: {folder / name}: File too large\n2\n" for name in commands)
    assert {path.name: path.read_text() for path in folder.iterdir()} == dict.fromkeys(commands, "earlier")


def test_a_full_disk_is_named_even_where_the_library_hides_it(tmp_path):
    with pytest.raises(OSError, match="No space left") as raised, replacing(tmp_path / "out") as draft:
        draft.unlink()
        draft.symlink_to("/dev/full")
        raise RuntimeError("transport error")
    assert raised.value.filename == str(tmp_path / "out") and not list(tmp_path.iterdir())
    with pytest.raises(RuntimeError), replacing(tmp_path / "out"):
        raise RuntimeError("a fault of another kind")


def test_a_full_standard_output_is_one_line():
    with open("/dev/full", "w") as full:  # noqa: PTH123
        environment = os.environ | {"PYTHONUNBUFFERED": ""}
        done = subprocess.run([*COMMAND, "schema"], stdout=full, stderr=subprocess.PIPE, text=True, env=environment)
    assert (done.returncode, done.stderr) == (2, "error: No space left on device\n")


def test_a_killed_runs_draft_is_removed_and_a_live_runs_is_not(tmp_path):
    target = tmp_path / "out[1].jsonl"
    (mine := tmp_path / f".{target.name}.my-notes.partial").write_text("mine")
    code = "import os, sys, gate_runner._runtime.files as f\n"
    code += "with f.replacing(sys.argv[1]) as d: print(d, flush=True); os._exit(0)"
    abandoned = tmp_path / run_python(code, target).strip()
    assert abandoned.exists()
    with replacing(target) as live:
        live.write_text("slow")
        with replacing(target) as other:
            other.write_text("quick")
    assert target.read_text() == "slow" and set(tmp_path.iterdir()) == {target, mine}


def test_a_character_that_the_output_encoding_lacks_is_escaped(tmp_path):
    groups = write_jsonl(tmp_path / "groups.jsonl", [group_record(model="é模")])
    cli("score", "--input", groups, "--output", results := tmp_path / "results.jsonl")
    environment = os.environ | {"PYTHONIOENCODING": "cp1252"}
    done = subprocess.run([*COMMAND, "report", results], capture_output=True, env=environment)
    assert done.returncode == 0, done.stderr
    assert "é\\u6a21" in done.stdout.decode("cp1252") and b"\\u2500" not in done.stdout
