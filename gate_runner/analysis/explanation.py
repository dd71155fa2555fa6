"""Why one strategy scored what it did."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass
from datetime import date
from typing import TYPE_CHECKING, Any

import numpy as np
import polars as pl
import pyarrow as pa

from gate_runner.analysis.replay import Replay, replay
from gate_runner.analysis.trades import assets_of, rebalances_of, sessions_of, trades_of, windows_of
from gate_runner.benchmark import GateRunnerBenchmark, arena_of
from gate_runner.errors import GateRunnerError, quoted, require_extra, require_integer
from gate_runner.forks import require_polars
from gate_runner.grading.scheme import Scheme
from gate_runner.markets.dataset import Dataset
from gate_runner.records.identity import Identity, notes_in
from gate_runner.records.results import Result
from gate_runner.strategies.completion import strategy_text

if TYPE_CHECKING:
    from matplotlib.figure import Figure


@dataclass(frozen=True)
class Explanation:
    """`docs/analysis.md` describes the tables. Returns in them are sums of session returns, not compounded."""

    result: Result
    as_of_index: int
    identity: Identity
    notes: list[str]
    gates: pa.Table
    trades: pa.Table
    windows: pa.Table
    assets: pa.Table
    sessions: pa.Table
    ledger: pa.Table
    # Under the slot language, which has no schedule, these two have no rows.
    rebalances: pa.Table
    holdings: pa.Table
    _: KW_ONLY
    episode: Replay | None = None  # Under rules with tools.

    def chart(self, path: str | os.PathLike[str] | None = None) -> "Figure":
        """Equity and drawdown, with the windows marked; saved too, if given a .png, .svg or .pdf path."""
        require_extra("matplotlib", "plot")
        from gate_runner.analysis.chart import equity_chart

        return equity_chart(self.result, self.sessions, self.windows, path)


def explain(
    benchmark: GateRunnerBenchmark,
    strategy: str | Mapping[str, Any] | Sequence[Any],
    cutoff: int | str | date,
    *,
    completion_index: int = 0,
    transcript: Sequence[Mapping[str, Any]] | None = None,
) -> Explanation:
    """Explain a strategy, as text or a dict, scored alone; or, given a whole group, the one at `completion_index`.

    `cutoff` is an `as_of_index`, or a date: the first session on or after it is the first hidden one. Under rules
    with tools, the calls in `transcript` are replayed.
    """
    require_polars("explain")
    arena = arena_of(benchmark)
    as_of_index = _resolved(arena.dataset, cutoff)
    group = [strategy_text(item) for item in (strategy if isinstance(strategy, list | tuple) else [strategy])]
    results = benchmark.evaluate_group(group, as_of_index)
    result = results[require_integer("completion_index", completion_index, 0, len(group) - 1)]
    if result.error:
        raise GateRunnerError(f"the strategy is invalid, so it earns 0 and has no backtest: {result.error}")

    (parsed,) = arena.valid_strategies([group[completion_index]])
    market, row = arena.dataset.locate(as_of_index)
    horizon = arena.dataset.horizon
    ledger = arena.engine.ledger([parsed], as_of_index).drop("strategy").collect()
    calendar = pl.DataFrame(
        {
            "date": market.dates[row : row + horizon],
            "fill_date": market.dates[row - 1 : row - 1 + horizon],
            "window": np.arange(horizon, dtype=np.int32) // arena.identity["window_days"],
        }
    )
    sessions = sessions_of(ledger, calendar)
    trades = trades_of(ledger, calendar, closes_each_window=arena.engine.closes_each_window)
    notes = [f"It never traded: {arena.engine.why_idle(parsed, ledger, as_of_index)}."] if trades.is_empty() else []
    if len(group) < 2 and arena.rules.grading.least_trials == 1:
        notes.append("Scored alone, as one trial, so its Sharpe is not deflated. In a group it may earn less.")
    if floored := (sessions["scored_return"] != sessions["net_return"]).sum():
        notes.append(f"Sessions that lost more than 99% are scored at -99% ({floored} in all).")
    notes += [f"Data: {note}." for note in notes_in(arena.identity)]
    scheduled = (pl.DataFrame(), pl.DataFrame()) if arena.engine.closes_each_window else rebalances_of(ledger, calendar)
    tables = (trades, windows_of(sessions), assets_of(ledger), sessions, ledger, *scheduled)
    return Explanation(
        result,
        as_of_index,
        benchmark.identity,
        notes,
        _gates(arena.rules.grading, result),
        *(table.to_arrow() for table in tables),
        episode=replay(arena, as_of_index, transcript, {"answer": group[completion_index]}) if arena.tools else None,
    )


def _resolved(dataset: Dataset, cutoff: object) -> int:
    if isinstance(cutoff, str):
        try:
            cutoff = date.fromisoformat(cutoff) if "-" in cutoff[1:] else int(cutoff)
        except ValueError:
            raise GateRunnerError(
                f"cutoff must be an index or a date such as 2020-11-03, not {quoted(cutoff)}"
            ) from None
    if not isinstance(cutoff, date):
        return dataset.checked_cutoff(cutoff)
    return dataset.cutoff_on(np.datetime64(cutoff.isoformat()[:10]))


def _gates(scheme: Scheme, result: Result) -> pa.Table:
    metrics = result.score.metrics()
    return pa.Table.from_pylist(
        [
            {
                "gate": gate.metric,
                "value": metrics[gate.metric],
                "comparison": gate.comparison,
                "threshold": float(gate.threshold),
                "holds": gate.holds(float(metrics[gate.metric])),
                "binding": gate.metric == result.binding_gate,
            }
            for gate in scheme.gates
        ]
    )
