"""A ledger summed, in row order, to one value for each strategy and session."""

from collections.abc import Mapping

import numpy as np
import polars as pl

from gate_runner.arrays import Floats, Integers, compiled
from gate_runner.grading.track import WORST_SESSION, TrackRecord
from gate_runner.plans import collect_as_written, frozen

_LEDGER_COLUMNS = [pl.col(name) for name in ("step", "weight", "net_return", "turnover", "carry_return")]


def sum_sessions(ledger: pl.LazyFrame, strategies: int, horizon: int, facts: Mapping[str, Floats]) -> TrackRecord:
    (rows,) = collect_as_written([ledger.select(_LEDGER_COLUMNS)])
    by_session, by_strategy = np.zeros((4, strategies * horizon)), np.zeros((2, strategies))
    step, weight, net, turnover, carry = map(frozen, rows)
    _accumulate(step, weight, net, turnover, carry, horizon, by_session, by_strategy)
    np.maximum(by_session[0], WORST_SESSION, out=by_session[0])
    returns, exposure, concentration, largest_weight = by_session.reshape(4, strategies, horizon)
    return TrackRecord(returns, exposure, concentration, largest_weight, by_strategy[0], by_strategy[1], facts)


@compiled
def _accumulate(
    steps: Integers,
    weights: Floats,
    net: Floats,
    turnover: Floats,
    carry: Floats,
    horizon: int,
    by_session: Floats,
    by_strategy: Floats,
) -> None:
    strategy = 0
    for row in range(len(steps)):
        step, size = steps[row], abs(weights[row])
        while step >= (strategy + 1) * horizon:
            strategy += 1
        by_session[0, step] += net[row]
        by_session[1, step] += size
        by_session[2, step] += size * size
        by_session[3, step] = max(by_session[3, step], size)
        by_strategy[0, strategy] += turnover[row]
        by_strategy[1, strategy] += carry[row]
