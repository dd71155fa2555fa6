"""A ledger summed, in row order, to one value for each *step*: one strategy in one session."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
import polars as pl

from gate_runner.arrays import Floats, Integers, compiled
from gate_runner.grading.track import WORST_SESSION, TrackRecord
from gate_runner.plans import collect_as_written, frozen


class _Ledger(NamedTuple):
    step: Integers
    weight: Floats
    net_return: Floats
    turnover: Floats
    carry_return: Floats


class _Totals(NamedTuple):
    """The first four are by step, and the last two by strategy."""

    returns: Floats
    exposure: Floats
    concentration: Floats
    largest_weight: Floats
    turnover: Floats
    carry: Floats


_LEDGER_COLUMNS = [pl.col(name) for name in _Ledger._fields]


def sum_sessions(ledger: pl.LazyFrame, strategies: int, horizon: int, facts: Mapping[str, Floats]) -> TrackRecord:
    (rows,) = collect_as_written([ledger.select(_LEDGER_COLUMNS)])
    totals = _Totals(*np.zeros((4, strategies * horizon)), *np.zeros((2, strategies)))
    _accumulate(_Ledger(*map(frozen, rows)), horizon, totals)
    np.maximum(totals.returns, WORST_SESSION, out=totals.returns)
    return TrackRecord(
        totals.returns.reshape(strategies, horizon),
        totals.exposure.reshape(strategies, horizon),
        totals.concentration.reshape(strategies, horizon),
        totals.largest_weight.reshape(strategies, horizon),
        totals.turnover,
        totals.carry,
        facts,
    )


@compiled
def _accumulate(ledger: _Ledger, horizon: int, totals: _Totals) -> None:
    strategy = 0
    for row in range(len(ledger.step)):
        step = ledger.step[row]
        size = abs(ledger.weight[row])
        while step >= (strategy + 1) * horizon:
            strategy += 1
        totals.returns[step] += ledger.net_return[row]
        totals.exposure[step] += size
        totals.concentration[step] += size * size
        totals.largest_weight[step] = max(totals.largest_weight[step], size)
        totals.turnover[strategy] += ledger.turnover[row]
        totals.carry[strategy] += ledger.carry_return[row]
