"""Time and peak memory at the largest sizes. Each job has a process of its own."""

import json
import tempfile
from pathlib import Path
from statistics import median

import polars as pl
from workloads import DATASET, Rows, Workload, isolated, long_panel, median_seconds, megabytes, random_closes, seconds

from gate_runner import GateRunnerBenchmark
from gate_runner.cli import app
from gate_runner.scoring.record_files import write_jsonl

PANEL_DATES = 5_000
WIDE_STRATEGY = {
    "signal": "rank(ts_delay(ts_return(close, 231), 21)) - rank(ts_std_dev(returns, 63))",
    "portfolio": {"method": "top_k", "k": 50, "direction": "market_neutral"},
    "rebalance_days": 5,
}


def _time_warm_group(size: int, windows: int) -> float:
    load = Workload(dataset=DATASET, windows=windows)
    load.time_group()
    return median(load.time_group(size) for _ in range(9))


def extreme_groups() -> Rows:
    usual, _ = isolated(_time_warm_group, 8, 8)
    for name, size, windows in (("A group of 4,096", 4_096, 8), ("A group of 8 on 20 windows", 8, 20)):
        took, peak = isolated(_time_warm_group, size, windows)
        yield name, f"{took * 1e3:.0f} ms; {peak:,.0f} MB", f"{took / usual:.1f} × the time of a usual group of 8"


def _time_command(*arguments: object) -> float:
    return seconds(lambda: app(list(map(str, arguments)), standalone_mode=False))


def large_files() -> Rows:
    load = Workload(dataset=DATASET)
    with tempfile.TemporaryDirectory() as scratch:
        inputs = [Path(scratch) / "small.jsonl", Path(scratch) / "large.jsonl"]
        for path, completions in zip(inputs, (100_000, 1_000_000), strict=True):
            write_jsonl(path, load.records(completions // 8))
        for name in ("Parquet", "JSONL"):
            command = (
                "score",
                "--dataset",
                DATASET,
                "--rules",
                "standard",
                "--output",
                Path(scratch) / f"results.{name.lower()}",
                "--input",
            )
            (small, _), (large, peak) = (isolated(_time_command, *command, path) for path in inputs)
            yield (
                f"1,000,000 completions, JSONL to {name}",
                f"{large:.0f} s; {peak:,.0f} MB",
                f"{large / small:.1f} × the time of 100,000",
            )


def _write_panel(path: Path, symbols: int) -> None:
    long_panel(close=random_closes(PANEL_DATES, symbols)).write_parquet(path)


def _time_wide_beside_narrow(wide: Path, narrow: Path) -> list[float]:
    loads = Workload(data_path=wide), Workload(data_path=narrow)
    times = [[load.time_group() for load in loads] for _ in range(220)][20:]
    return [median(own) for own in zip(*times, strict=True)]


def wide_slots() -> Rows:
    with tempfile.TemporaryDirectory() as scratch:
        paths = {symbols: Path(scratch) / f"{symbols}.parquet" for symbols in (3_000, 28)}
        for symbols, path in paths.items():
            _write_panel(path, symbols)
        (wide, narrow), peak = isolated(_time_wide_beside_narrow, *paths.values())
    yield (
        "A group of 8 slot strategies on 5,000 dates × 3,000 symbols",
        f"{wide * 1e3:.1f} ms; {peak:,.0f} MB",
        f"{wide / narrow:.2f} × its time on 28 symbols",
    )


def _time_whole_history(path: Path) -> float:
    """One episode's backtest covers every row but those that a task hides."""
    benchmark = GateRunnerBenchmark(data_path=path, rules="research", windows=4, window_days=20)

    def backtest() -> None:
        reply = json.loads(benchmark.episode(PANEL_DATES - 80).call("backtest", {"strategies": [WIDE_STRATEGY]}))
        assert reply["results"][0]["turnover"] > 0

    return median_seconds(5, backtest)[0]


def wide_factor() -> Rows:
    with tempfile.TemporaryDirectory() as scratch:
        paths = {symbols: Path(scratch) / f"{symbols}.parquet" for symbols in (300, 3_000)}
        for symbols, path in paths.items():
            _write_panel(path, symbols)
        (narrow, _), (wide, peak) = (isolated(_time_whole_history, path) for path in paths.values())
    yield (
        "A factor strategy over 5,000 dates × 3,000 symbols",
        f"{wide:.2f} s; {peak:,.0f} MB",
        f"{wide / narrow:.1f} × its time on 300 symbols",
    )


def _build_and_score_planted(count: int) -> None:
    load = Workload(dataset="planted", rules="strict")
    tasks = load.benchmark.tasks("train", count)
    completions = pl.Series([load.group()[0] for _ in range(count)]).to_arrow()
    load.benchmark.score(tasks.append_column("completions", completions))


def many_planted_tasks() -> Rows:
    (few, _), (took, peak) = (isolated(seconds, _build_and_score_planted, count) for count in (1_000, 10_000))
    yield (
        "10,000 `planted` tasks, built, then scored in groups of 8",
        f"{took:.0f} s; {peak:,.0f} MB",
        f"{took / few:.1f} × the time of 1,000",
    )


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
    yield "Memory after 100,000 calls of `evaluate_group`", f"{late:,.0f} MB", f"{late / early:.2f} × that after 10,000"
