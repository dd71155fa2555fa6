"""Markets of `desk` with chosen tables and faults, and ways to answer its tasks."""

import json
from dataclasses import replace
from functools import cache

from gate_runner import GateRunnerBenchmark
from gate_runner.benchmark import environment_of
from gate_runner.datasets.desk import DESK_V1
from gate_runner.datasets.desk.design import draw_design
from gate_runner.datasets.desk.draws import MarketDraws
from gate_runner.datasets.desk.faults.base import Case
from gate_runner.datasets.desk.layouts import draw_layout
from gate_runner.datasets.desk.market import build_market
from gate_runner.datasets.desk.tables.exchange import EXCHANGE_FILES, PRICE_HYPOTHESES
from gate_runner.datasets.desk.vendors import VendorData
from gate_runner.datasets.generated import MarketSeed

TASK = 2_000_000
HORIZON = 80


def design_with(tables, faults=(), number=0):
    seed = MarketSeed(3, TASK + number, 0.5)
    kinds = {kind.name: kind for kind in tables}
    files = {file.name: file for file in (*EXCHANGE_FILES, *(file for kind in tables for file in kind.files))}
    hypotheses = (*PRICE_HYPOTHESES, *(one for kind in tables for one in kind.hypotheses(kinds)))
    cases = []
    for fault in faults:
        taken = [case.place.file for case in cases if case.place.file.is_feed]
        cases.append(Case(fault, next(one for one in fault.places(files, hypotheses) if one.file not in taken), 1.5))
    return replace(
        draw_design(DESK_V1, seed),
        listed=50,
        tables=tuple(tables),
        layouts={name: draw_layout(file, MarketDraws(seed, name).traits()) for name, file in files.items()},
        hypotheses=hypotheses,
        edge=hypotheses[-1],
        sharpe=1.3,
        cases=tuple(cases),
        colleague=hypotheses[-2],
    )


def data_of(design, horizon=HORIZON, future=0):
    return VendorData(build_market(design, horizon, future))


@cache
def benchmark():
    """Its hidden run is short, which keeps the tests quick."""
    return GateRunnerBenchmark(dataset="desk", windows=4, window_days=20)


def engine():
    return environment_of(benchmark()).engine


def prices_name(task=TASK):
    return engine().design(task).layouts["prices"].file_name


def holding_two(first_lines="", task=TASK):
    """Return a program that buys one company and sells another."""
    market = engine().market(task)
    first, second = [symbol for symbol, close in zip(market.symbols, market.close[-1], strict=True) if close > 0][:2]
    lines = ["calls.append(1)", first_lines, f"return {{{first!r}: 1, {second!r}: -1}}"]
    return "\n    ".join(["calls = []\ndef predict(past, model):", *lines])


def answer(source, claim=0.5, **more):
    return json.dumps({"source": source, "expected_sharpe": claim, **more})
