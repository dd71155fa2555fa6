"""Trials are run again on *placebos* of the open rows here, to show what a project's search finds in noise.

A placebo is those rows with each date's returns times a random sign. Nothing is recorded, and no sealed row is read.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from gate_runner._runtime.kernels import Floats
from gate_runner._runtime.progress import progress
from gate_runner._runtime.workers import Workers
from gate_runner.backtesting.benchmarks import NONE
from gate_runner.datasets.plant_flips import MAX_MOVE, RealReturns, signs_of
from gate_runner.errors import GateRunnerError, require_integer
from gate_runner.projects.data import CASH, Data
from gate_runner.projects.simulator import Simulator
from gate_runner.projects.trials import Trial, ranked, runs_on

MAX_PLACEBOS = 10_000
_SCHEMA = pa.schema(
    {"placebo": pa.int64(), "trial": pa.int64(), "residual_sharpe": pa.float64(), "matches": pa.bool_()}
)


@dataclass(frozen=True, repr=False)
class Placebos:
    text: str
    # A row for each placebo: its best `trial`, that one's `residual_sharpe`, and whether it `matches` the real best.
    bests: pa.Table
    share_matching: float

    def __repr__(self) -> str:
        return self.text


def placebo_of(simulator: Simulator, seed: int, number: int) -> Simulator:
    """Return the `simulator` on the placebo with this `number` and `seed`. Dates, symbols, fields and costs stay."""
    market = simulator.data.market
    key = (
        require_integer("seed", seed, 0, 2**63 - 1),
        require_integer("the placebo's number", number, 1, MAX_PLACEBOS),
    )
    return flipped(simulator, RealReturns.of(market), signs_of(np.random.default_rng(key).random(len(market.dates))))


def flipped(simulator: Simulator, real: RealReturns, signs: Floats) -> Simulator:
    """Return the `simulator` with the `real` returns of its last rows multiplied by these `signs`."""
    market = simulator.data.market
    kept = len(market.dates) - len(signs)
    signs = np.append(np.ones(kept), signs)
    # Each asset goes on from its last close in the rows that are kept, or else from its first.
    is_quoted, assets = np.isfinite(market.close), np.arange(len(market.symbols))
    anchors = is_quoted.argmax(axis=0)
    if kept:
        anchors = np.maximum(anchors, (is_quoted[:kept] * np.arange(kept)[:, None]).max(axis=0))
    growth = np.prod(1 + real.moves[:kept], axis=0, where=np.arange(kept)[:, None] <= anchors)
    placebo = real.flipped(signs, market.close[anchors, assets] / growth)
    # To the bit, or a strategy could tell a placebo by them.
    placebo.close[:kept] = market.close[:kept]
    for name, values in placebo.columns.items():
        if values is not market.columns[name]:
            values[:kept] = market.columns[name][:kept]
    if market.rates is not None:  # Trials know them by this name.
        placebo = replace(placebo, features={**market.features, "carry": market.rates.differential})
    series = simulator.data.series
    # The simulator makes the other benchmarks again from the placebo, and the one to which portfolios measure beta.
    benchmarks = {name: signs * values.clip(-MAX_MOVE, MAX_MOVE) for name, values in series.items() if name != CASH}
    # Its assets earn nothing, so cash must not either.
    return replace(simulator, terms=replace(simulator.terms, cash=NONE), data=Data(placebo, benchmarks))


class _Search(NamedTuple):
    simulator: Simulator
    trials: list[Trial]
    seed: int


def placebos_of(made: Sequence[Trial], simulator: Simulator, count: int, seed: int, workers: Workers) -> Placebos:
    """Run the trials that were `made` on `count` placebos of the `simulator`'s rows, made from a `seed`."""
    count = require_integer("placebos", count, 1, MAX_PLACEBOS)
    trials = [trial for trial in made if trial.can_run_on(simulator)]
    real = next(iter(ranked(trials)), None)
    if real is None:
        raise GateRunnerError("the project has no ranked backtest or studied formula to run on placebos: try one first")
    rows = []
    search = _Search(replace(simulator), trials, require_integer("seed", seed, 0, 2**63 - 1))
    with progress("searching", "placebos", count) as bar:
        for number, best in enumerate(workers.map(_best_on, search, range(1, count + 1)), 1):
            found = {} if best is None else {"trial": best.number, "residual_sharpe": best.figures["residual_sharpe"]}
            rows.append(found | {"placebo": number, "matches": best is not None and ranked([best, real])[0] is best})
            bar.update()
    matching = sum(row["matches"] for row in rows)
    middle, high = np.percentile([row.get("residual_sharpe", 0.0) for row in rows], [50, 95])
    sentences = [
        f"{len(trials):,} trial{'s' * (len(trials) > 1)} ran again on {count:,} placebo{'s' * (count > 1)} of the open "
        "dates, in which nothing pays.",
        f"There, the best has a residual Sharpe ratio of {middle:z.2f} as a rule, and {high:z.2f} one time in twenty.",
        f"On the real dates it is trial {real.number}, at {real.figures['residual_sharpe']:z.2f}: {matching:,} of the "
        "placebos did as well.",
        "Trials that built on the real results of others had more luck than this shows.",
    ]
    if left_out := len(made) - len(trials):
        sentences.append(f"Returns and values from elsewhere cannot be run again, and are left out ({left_out:,}).")
    return Placebos(" ".join(sentences), pa.Table.from_pylist(rows, _SCHEMA), matching / count)


def _best_on(search: _Search, number: int) -> Trial | None:
    runs = runs_on(placebo_of(search.simulator, search.seed, number), search.trials, in_full=False)
    return next(iter(ranked([run.trial for run in runs.values()])), None)
