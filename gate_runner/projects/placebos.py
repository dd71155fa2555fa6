"""What a project's search finds in noise: its trials, run again on *placebos* of the open rows.

A placebo is those rows with each date's returns times a random sign. Nothing is recorded, and no sealed row is read.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cache
from typing import NamedTuple

import numpy as np
import pyarrow as pa
from more_itertools import chunked

from gate_runner._runtime.kernels import Floats
from gate_runner._runtime.progress import progress
from gate_runner._runtime.workers import Workers
from gate_runner.backtesting.benchmarks import NONE
from gate_runner.datasets.plant_flips import MAX_MOVE, RealReturns, signs_of
from gate_runner.errors import GateRunnerError, require_integer
from gate_runner.languages.factor.parser import parse_signal
from gate_runner.languages.factor.signals import signal_grids
from gate_runner.projects.data import BENCHMARK, Data
from gate_runner.projects.ledger import Record
from gate_runner.projects.simulator import Simulator
from gate_runner.projects.trials import BACKTEST, STUDY, backtests, figures_of, written_strategy
from gate_runner.tools.study import Outcomes

MAX_PLACEBOS = 10_000
_STRATEGIES_A_STEP = 256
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
    """The `simulator` on the placebo with this `number` and `seed`. Dates, symbols, fields and costs stay."""
    market = simulator.data.market
    key = (
        require_integer("seed", seed, 0, 2**63 - 1),
        require_integer("the placebo's number", number, 1, MAX_PLACEBOS),
    )
    return flipped(simulator, RealReturns.of(market), signs_of(np.random.default_rng(key).random(len(market.dates))))


def flipped(simulator: Simulator, real: RealReturns, signs: Floats) -> Simulator:
    """The `simulator`, whose returns are the `real` ones, with those of its last rows times these `signs`."""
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
    benchmark = {BENCHMARK: signs * series[BENCHMARK].clip(-MAX_MOVE, MAX_MOVE)} if BENCHMARK in series else {}
    # Its assets earn nothing, so cash must not either.
    return Simulator(replace(simulator.terms, cash=NONE), Data(placebo, benchmark))


class _Search(NamedTuple):
    simulator: Simulator
    trials: list[Record]
    seed: int


def placebos_of(records: Sequence[Record], simulator: Simulator, count: int, seed: int, workers: Workers) -> Placebos:
    """Run the trials that have these `records` on `count` placebos of the `simulator`'s rows, made from a `seed`."""
    count = require_integer("placebos", count, 1, MAX_PLACEBOS)
    trials = [record for record in records if _can_run_again(record, simulator)]
    real = _best(trials)
    if real is None:
        raise GateRunnerError("the project has no ranked backtest or studied formula to run on placebos: try one first")
    rows = []
    search = _Search(replace(simulator), trials, require_integer("seed", seed, 0, 2**63 - 1))
    with progress("searching", "placebos", count) as bar:
        for number, best in enumerate(workers.map(_best_on, search, range(1, count + 1)), 1):
            rows.append(
                (best or {}) | {"placebo": number, "matches": best is not None and _merit(best) >= _merit(real)}
            )
            bar.update()
    matching = sum(row["matches"] for row in rows)
    middle, high = np.percentile([row.get("residual_sharpe", 0.0) for row in rows], [50, 95])
    sentences = [
        f"{len(trials):,} trial{'s' * (len(trials) > 1)} ran again on {count:,} placebo{'s' * (count > 1)} of the open "
        "dates, in which nothing pays.",
        f"There, the best has a residual Sharpe ratio of {middle:z.2f} as a rule, and {high:z.2f} one time in twenty.",
        f"On the real dates it is trial {real['trial']}, at {real['residual_sharpe']:z.2f}: {matching:,} of the "
        "placebos did as well.",
        "Trials that built on the real results of others had more luck than this shows.",
    ]
    if left_out := len(records) - len(trials):
        sentences.append(f"Returns and values from elsewhere cannot be run again, and are left out ({left_out:,}).")
    return Placebos(" ".join(sentences), pa.Table.from_pylist(rows, _SCHEMA), matching / count)


def _can_run_again(record: Record, simulator: Simulator) -> bool:
    if record["kind"] == STUDY:
        return not isinstance(parse_signal(record["text"], simulator.engine.vocabulary), str)
    return bool(record["kind"] == BACKTEST)


def _merit(record: Record) -> float:
    """As `status` ranks trials."""
    return float(record["residual_sharpe"]) * math.sqrt(record["sessions"])


def _best(records: Sequence[Record]) -> Record | None:
    return max((record for record in records if record.get("residual_sharpe") is not None), key=_merit, default=None)


def _best_on(search: _Search, number: int) -> Record | None:
    return _best(figures_on(placebo_of(search.simulator, search.seed, number), search.trials))


def figures_on(simulator: Simulator, trials: Sequence[Record]) -> list[Record]:
    """The figures that these `trials` would have had on the rows of a `simulator` whose cash earns nothing."""
    figures = []
    for some in chunked((trial for trial in trials if trial["kind"] == BACKTEST), _STRATEGIES_A_STEP):
        run = backtests(simulator, {str(trial["trial"]): written_strategy(trial) for trial in some})
        figures += [new.record | {"trial": trial["trial"]} for trial, new in zip(some, run, strict=True)]
    fields = simulator.panel.fields
    outcomes = cache(lambda lag: Outcomes.of(fields, simulator.terms.periods_per_year, lag, [1]))
    for trial in trials:
        signal = parse_signal(trial["text"], simulator.engine.vocabulary) if trial["kind"] == STUDY else ""
        if isinstance(signal, str):
            continue
        measures = outcomes(trial["lag"]).measure(signal_grids(fields, [signal.root], 0, fields.rows)[0])
        if not isinstance(measures, str):
            (own,) = figures_of(simulator.history(["study"], np.array([measures.returns])))
            figures.append(own | {"trial": trial["trial"]})
    return figures
