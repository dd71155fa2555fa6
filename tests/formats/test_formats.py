"""Files written by each released format version. Never rewrite them: add a folder for a new version."""

import json
from pathlib import Path

import polars as pl
import pytest
from support import METRICS, SMALL_OPTIONS, cli, read_jsonl, write_jsonl

from gate_runner.analysis import read_results
from gate_runner.scoring.identity import FORMAT_VERSION

FOLDERS = [Path(__file__).parent / f"v{version}" for version in range(1, FORMAT_VERSION + 1)]


@pytest.mark.parametrize("extension", ["jsonl", "parquet"])
@pytest.mark.parametrize("folder", FOLDERS, ids=lambda folder: folder.name)
def test_old_tasks_on_an_old_panel_score_as_the_old_results_say(tmp_path, folder, extension):
    panel, results = ("--data-path", folder / "panel.parquet"), folder / f"results.{extension}"
    stored, groups = pl.DataFrame(read_results(results)), tmp_path / f"groups.{extension}"
    completions = stored.filter(task_id="eval-000000")["completion"].to_list()
    if extension == "jsonl":
        write_jsonl(groups, [task | {"completions": completions} for task in read_jsonl(folder / "tasks.jsonl")])
    else:
        pl.read_parquet(folder / "tasks.parquet").with_columns(completions=pl.lit(completions)).write_parquet(groups)
    options = ("--rules", "strict", "--answer-format", stored["benchmark"][0].get("answer_format", "raw"))
    cli("score", *panel, *options, *SMALL_OPTIONS, "--input", groups, "--output", tmp_path / "new.parquet")
    fresh = pl.read_parquet(tmp_path / "new.parquet")
    assert fresh.select(METRICS).to_numpy() == pytest.approx(stored.select(METRICS).to_numpy(), abs=1e-9)
    assert f"reward {stored['reward'][0]:.4f}" in cli("explain", "--results", results, *panel).stdout
    assert "custom, strict rules" in cli("report", results).stdout


def test_planted_and_strict_score_as_they_were_released():
    """Neither has figures from the original, so these pin them: one market for each edge."""
    path = FOLDERS[0] / "planted.jsonl"
    rescored = cli("score", "--dataset", "planted", "--rules", "strict", "--input", path).stdout.splitlines()
    for stored, fresh in zip(read_jsonl(path), map(json.loads, rescored), strict=True):
        for old, new in zip(stored["results"], fresh["results"], strict=True):
            assert {name: new["metrics"][name] for name in old["metrics"]} == pytest.approx(old["metrics"], abs=1e-9)
