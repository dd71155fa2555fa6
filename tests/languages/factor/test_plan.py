"""A plan computes each distinct part once, on the rows that are read, and keeps little in memory."""

import tracemalloc
from collections import Counter
from dataclasses import replace

import numpy as np
import pytest
from languages.factor.making import every_operator, ragged
from support import run_python

from gate_runner.benchmark import environment_of
from gate_runner.languages.factor import plan
from gate_runner.languages.factor.parser import parse_signal
from gate_runner.languages.factor.signals import signal_frame, signal_grids
from gate_runner.markets.fields import Fields


@pytest.fixture(scope="module")
def fields():
    return Fields(environment_of(ragged()).dataset.any_market())


def counted(texts):
    """The signals, and the rows that each function has computed so far."""
    rows = Counter()

    def counting(operator):
        def formula(*arguments):
            result = operator.formula(*arguments)
            rows[operator.name] += len(np.atleast_1d(result))
            return result

        return replace(operator, formula=formula)

    vocabulary = environment_of(ragged()).engine.vocabulary
    vocabulary = vocabulary._replace(operators={name: counting(each) for name, each in vocabulary.operators.items()})
    return [parse_signal(text, vocabulary).root for text in texts], rows


@pytest.mark.parametrize("cells_a_span", [7 * 40, 10**6])
def test_a_shared_part_is_computed_once_and_only_where_it_is_read(fields, monkeypatch, cells_a_span):
    monkeypatch.setattr(plan, "_CELLS_A_SPAN", cells_a_span)
    monkeypatch.setattr(plan, "_MIN_CELLS_A_TASK", 1)
    signals, rows = counted(f"rank(ts_mean(returns, 5)) * {number}" for number in range(300))
    list(plan.each_piece(fields, signals, range(100, 380), len, every=[5, 21] * 150))
    assert rows == dict.fromkeys(["rank", "ts_mean"], len({*range(0, 280, 5), *range(0, 280, 21)}))


def test_a_query_computes_only_the_signals_that_it_reads(fields):
    signals, rows = counted(["rank(close)", "zscore(close)"])
    frame = signal_frame(fields, dict(zip("ab", signals, strict=True)), 0, 380)
    assert not rows
    frame.select("b").collect()
    assert rows == {"zscore": 380}


@pytest.mark.parametrize("first_row", [0, 33])
def test_values_do_not_depend_on_which_rows_are_wanted(fields, first_row):
    texts = [*every_operator().values(), *(f"ts_delta({text}, 2)" for text in every_operator().values())]
    signals, _ = counted(texts * 2)
    whole = signal_grids(fields, signals, first_row, 380)
    for periods in ([3] * len(texts) + [10] * len(texts), [1_000] * len(texts) + [25] * len(texts)):
        for position, _, grid in plan.each_piece(fields, signals, range(first_row, 380), tuple, every=periods):
            known = np.where(np.isfinite(grid), grid, np.nan)
            np.testing.assert_array_equal(known, whole[position][:: periods[position]], signals[position].text)


def test_a_step_is_dropped_after_its_last_reader(fields):
    signals, _ = counted(" + (".join(f"abs(close - {n + m})" for m in range(20)) + ")" * 19 for n in range(0, 400, 20))
    steps = plan.Plan(fields, signals, [range(380)] * len(signals))
    steps.grid(0)
    tracemalloc.start()
    for position in range(1, len(signals)):
        steps.grid(position)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < 8 * fields.grid("close").nbytes


def test_every_worker_can_collect_signals_at_once():
    """In another process, since the fault is a hang: the frames' own work would wait for a worker."""
    code = """
from gate_runner import GateRunnerBenchmark
from gate_runner._runtime.threads import in_parallel
from gate_runner.languages.factor import plan
plan._MIN_CELLS_A_TASK = 1
frame = GateRunnerBenchmark(rules="factor").signals({"a": "close", "b": "-close"}, 300)
print(len(set(in_parallel(lambda _: frame.collect().height, range(12)))))
"""
    assert run_python(code, POLARS_MAX_THREADS="2").strip() == "1"


@pytest.mark.parametrize("whole", [False, True])
def test_a_sweep_that_shares_more_than_fits_stays_within_its_memory(fields, monkeypatch, whole):
    """Each term is read early and late, so all would wait in memory at once."""
    signals, _ = counted(f"{sign}ts_mean(returns, {days})" for sign in ("", "-") for days in range(2, 202))
    grid = fields.grid("returns")
    monkeypatch.setattr(plan, "_MAX_WAITING_CELLS", 20 * grid.size)
    tracemalloc.start()
    pieces = plan.each_piece(fields, signals, range(380), lambda piece: len(piece.grid), whole=whole)
    assert sum(pieces) == 380 * len(signals)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < 100 * grid.nbytes
