"""The valid factor expressions that take the most memory and the most time."""

import json
from random import Random

from workloads import DATASET, Rows, Workload, isolated, seconds

from gate_runner import GateRunnerBenchmark
from gate_runner.languages.factor.operators import MAX_DAYS
from gate_runner.languages.factor.parser import MAX_PARTS
from gate_runner.scoring.records import MAX_COMPLETIONS

CUTOFF = 3_700


def _widest(random: Random) -> str:
    """Each term reads nearly the whole history, and is kept until the innermost sum is known."""
    fields = random.choices(("close", "returns", "carry"), k=MAX_PARTS // 4)
    terms = [f"ts_ema({field}, {random.randint(MAX_DAYS - 260, MAX_DAYS)})" for field in fields]
    return " + (".join(terms) + ")" * (len(terms) - 1)


def _slowest() -> str:
    """`ts_rank` alone takes a time that grows with its window."""
    depth = (MAX_PARTS - 1) // 2
    return "ts_rank(" * depth + "returns" + f", {MAX_DAYS})" * depth


def _time_group(signals: list[str]) -> float:
    benchmark = GateRunnerBenchmark(dataset=DATASET, rules="factor")
    portfolio = {"method": "proportional", "direction": "market_neutral"}
    group = [json.dumps({"signal": signal, "portfolio": portfolio}) for signal in signals]
    assert not benchmark.evaluate_group(group[:1], CUTOFF)[0].error
    return seconds(benchmark.evaluate_group, group, CUTOFF)


def _time_usual_group(size: int) -> float:
    load = Workload(dataset=DATASET, rules="factor")
    load.time_group(64)
    return load.time_group(size)


def expressions() -> Rows:
    random = Random(0)
    usual, usual_peak = isolated(_time_usual_group, MAX_COMPLETIONS)
    took, peak = isolated(_time_group, [_widest(random) for _ in range(MAX_COMPLETIONS)])
    yield (
        f"A group of {MAX_COMPLETIONS:,} of the formulas that take the most memory",
        f"{took:.0f} s; {peak:,.0f} MB",
        f"{took / usual:.0f} × the time of as many usual formulas, and {peak / usual_peak:.1f} × the memory",
    )
    took, _ = isolated(_time_group, [_slowest()])
    yield "The slowest valid formula", f"{took:.1f} s", f"The time of {took / usual * MAX_COMPLETIONS:,.0f} usual ones"
