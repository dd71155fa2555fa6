"""The valid factor expressions that take the most memory and the most time."""

import json
from random import Random

from release import RELEASE, beside_release
from workloads import DATASET, Rows, Workload, isolated, long_panel, median_seconds, random_closes, seconds

from gate_runner import GateRunnerBenchmark
from gate_runner.languages.factor.operators import MAX_DAYS
from gate_runner.languages.factor.parser import MAX_PARTS
from gate_runner.scoring.records import MAX_COMPLETIONS

CUTOFF = 3_700
LONG_PANEL = (20_000, 100)
WINDOWS = (21, 63, 252, MAX_DAYS)


def _widest(random: Random) -> str:
    """Each term reads nearly the whole history, and is kept until the innermost sum is known."""
    fields = random.choices(("close", "returns", "carry"), k=MAX_PARTS // 4)
    terms = [f"ts_ema({field}, {random.randint(MAX_DAYS - 260, MAX_DAYS)})" for field in fields]
    return " + (".join(terms) + ")" * (len(terms) - 1)


def _nested_ranks(depth: int, days: int) -> str:
    return "ts_rank(" * depth + "returns" + f", {days})" * depth


def _written(signal: str) -> str:
    return json.dumps({"signal": signal, "portfolio": {"method": "proportional", "direction": "market_neutral"}})


def _time_group(signals: list[str]) -> float:
    benchmark = GateRunnerBenchmark(dataset=DATASET, rules="factor")
    group = list(map(_written, signals))
    assert not benchmark.evaluate_group(group[:1], CUTOFF)[0].error
    return seconds(benchmark.evaluate_group, group, CUTOFF)


def _time_usual_group(size: int) -> float:
    load = Workload(dataset=DATASET, rules="factor")
    load.time_group(64)
    return load.time_group(size)


def most_memory() -> Rows:
    random = Random(0)
    usual, usual_peak = isolated(_time_usual_group, MAX_COMPLETIONS)
    took, peak = isolated(_time_group, [_widest(random) for _ in range(MAX_COMPLETIONS)])
    yield (
        f"A group of {MAX_COMPLETIONS:,} of the formulas that take the most memory",
        f"{took:.0f} s; {peak:,.0f} MB",
        f"{took / usual:.0f} × the time of as many usual formulas, and {peak / usual_peak:.1f} × the memory",
    )


def slowest() -> Rows:
    """Nested as deeply as the language allows, long windows outrun the history, and the signal is null throughout.

    So shorter ones are timed too, and a sum of as many long ranks as fit, none of which shares a part.
    """
    depth = (MAX_PARTS - 1) // 2
    nested = [_nested_ranks(depth, days) for days in (MAX_DAYS, 100, 50)]
    summed = " + ".join(_nested_ranks(3, MAX_DAYS - 100 - term) for term in range(MAX_PARTS // 8))
    jobs = [[[{"as_of_index": CUTOFF, "completions": [_written(signal)]}]] * 4 for signal in (*nested, summed)]
    timings = beside_release({"dataset": DATASET, "rules": "factor"}, jobs)
    slowest_of_each = max(ours for ours, _ in timings), max(theirs for _, theirs in timings)
    for name, (ours, theirs) in (
        (f"`ts_rank` nested {depth} deep, with windows of {MAX_DAYS:,}", timings[0]),
        (f"The slowest of {len(jobs)} formulas made of `ts_rank`", slowest_of_each),
    ):
        yield (
            name,
            f"{ours.seconds * 1e3:.0f} ms; {ours.megabytes:,.0f} MB",
            f"{theirs.seconds / ours.seconds:.1f} × as fast as {RELEASE} ({theirs.seconds * 1e3:,.0f} ms)",
        )
    (*shorter, longest), peak = isolated(_time_windows)
    yield (
        f"`ts_rank` with a window of {MAX_DAYS:,}, on {LONG_PANEL[0]:,} dates × {LONG_PANEL[1]} symbols",
        f"{longest * 1e3:.0f} ms; {peak:,.0f} MB",
        ", ".join(f"{longest / took:.1f} × its time with {days}" for days, took in zip(WINDOWS, shorter, strict=False)),
    )


def _time_windows() -> list[float]:
    benchmark = GateRunnerBenchmark(data_path=long_panel(close=random_closes(*LONG_PANEL)), rules="factor")
    return median_seconds(9, *(benchmark.signals({"rank": _nested_ranks(1, days)}).collect for days in WINDOWS))
