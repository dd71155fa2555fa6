"""Time and peak memory at the largest sizes. Each job has a process of its own."""

import tempfile
from pathlib import Path
from statistics import median

import numpy as np
import polars as pl
from workloads import DATASET, Rows, Workload, isolated, megabytes, seconds

from gate_runner.cli import app
from gate_runner.markets.panel import weekdays
from gate_runner.records.writing import write_jsonl

PANEL_DATES = 5_000


def _time_warm_group(size: int, windows: int) -> float:
    load = Workload(dataset=DATASET, windows=windows)
    load.time_group()
    return median(load.time_group(size) for _ in range(3))


def extreme_groups() -> Rows:
    twin = Workload(dataset=DATASET).twin_timer()(64)
    for name, size, windows in (("A group of 4,096", 4_096, 8), ("20 windows, a group of 8", 8, 20)):
        took, peak = isolated(_time_warm_group, size, windows)
        yield name, f"{took / twin:.2f} × the time of the twin's group of 64 ({took:.2f} s); {peak:,.0f} MB"


def _time_command(*arguments: object) -> float:
    return seconds(lambda: app(list(map(str, arguments)), standalone_mode=False))


def large_files() -> Rows:
    load = Workload(dataset=DATASET)
    with tempfile.TemporaryDirectory() as scratch:
        inputs = [Path(scratch) / "small.jsonl", Path(scratch) / "large.jsonl"]
        for path, completions in zip(inputs, (100_000, 1_000_000), strict=True):
            write_jsonl(path, load.records(completions // 8))
        for name in ("Parquet", "JSONL"):
            command = "score", "--dataset", DATASET, "--output", Path(scratch) / f"results.{name.lower()}", "--input"
            (small, _), (large, peak) = (isolated(_time_command, *command, path) for path in inputs)
            yield (
                f"1,000,000 completions, JSONL to {name}",
                f"{large / small:.1f} × the time of 100,000 ({large:.0f} s); {peak:,.0f} MB",
            )


def _write_panel(path: Path, symbols: int) -> None:
    random = np.random.default_rng(0)
    closes = 100 * np.exp(
        (random.normal(size=(PANEL_DATES, symbols)) * random.uniform(0.01, 0.02, symbols)).cumsum(axis=0)
    )
    names = pl.Series([f"S{number:04d}" for number in range(symbols)]).gather(np.tile(np.arange(symbols), PANEL_DATES))
    panel = pl.DataFrame(
        {"date": weekdays("2005-01-03", PANEL_DATES).repeat(symbols), "symbol": names, "close": closes.ravel()}
    )
    if path.suffix == ".csv":
        panel.write_csv(path, float_precision=4)
    else:
        panel.write_parquet(path)


def _time_wide_beside_narrow(wide: Path, narrow: Path) -> float:
    loads = Workload(data_path=wide), Workload(data_path=narrow)
    times = [[load.time_group() for load in loads] for _ in range(220)][20:]
    on_wide, on_narrow = map(median, zip(*times, strict=True))
    return float(on_wide / on_narrow)


def _time_loading(path: Path) -> float:
    return seconds(lambda: Workload(data_path=path))


def large_panels() -> Rows:
    with tempfile.TemporaryDirectory() as scratch:
        paths = {
            (count, kind): Path(scratch) / f"{count}.{kind}"
            for count in (28, 300, 3_000)
            for kind in ("csv", "parquet")
        }
        for (count, _), path in paths.items():
            _write_panel(path, count)
        ratio, peak = isolated(_time_wide_beside_narrow, paths[3_000, "parquet"], paths[28, "parquet"])
        yield "A warm group on 5,000 dates × 3,000 symbols", f"{ratio:.2f} × its time on 28; {peak:,.0f} MB"
        for kind in ("CSV", "Parquet"):
            (usual, usual_peak), (large, peak) = (
                isolated(_time_loading, paths[count, kind.lower()]) for count in (300, 3_000)
            )
            growth = (
                f"{large / usual:.1f} × the time ({large:.1f} s), {peak / usual_peak:.1f} × the memory ({peak:,.0f} MB)"
            )
            yield f"Loading 3,000 symbols beside 300, long {kind}", growth


def _build_and_score_planted(count: int) -> None:
    load = Workload(dataset="planted", rules="strict")
    tasks = load.benchmark.tasks("train", count)
    completions = pl.Series([load.group()[0] for _ in range(count)]).to_arrow()
    load.benchmark.score(tasks.append_column("completions", completions))


def many_planted_tasks() -> Rows:
    took, peak = isolated(seconds, _build_and_score_planted, 10_000)
    yield "10,000 `planted` tasks, built, then scored in groups of 8", f"{took:.0f} s; {peak:,.0f} MB"


def _resident_megabytes_after(*counts: int) -> list[float]:
    load = Workload(dataset=DATASET)
    readings = []
    for number in range(1, max(counts) + 1):
        load.time_group(2)
        if number in counts:
            readings.append(megabytes("VmRSS"))
    return readings


def soak() -> Rows:
    (early, late), _ = isolated(_resident_megabytes_after, 10_000, 100_000)
    yield "Memory after 100,000 calls of `evaluate_group`", f"{late / early:.2f} × that after 10,000 ({late:,.0f} MB)"
