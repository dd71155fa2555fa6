"""Why one strategy scored what it did."""

import json
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import date
from typing import TYPE_CHECKING, Any

import numpy as np
import polars as pl
import pyarrow as pa

from gate_runner.analysis.trades import assets_of, sessions_of, trades_of, windows_of
from gate_runner.benchmark import GateRunnerBenchmark
from gate_runner.errors import GateRunnerError, quoted, require_extra, require_integer
from gate_runner.grading.gates import gates_of
from gate_runner.markets.dataset import SharedMarket
from gate_runner.markets.panel import Market
from gate_runner.records.identity import Identity
from gate_runner.records.results import Result
from gate_runner.strategies.completion import completion_text, strategy_text
from gate_runner.strategies.slots.grammar import Strategy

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

    def chart(self, path: str | os.PathLike[str] | None = None) -> "Figure":
        """Equity and drawdown, with the windows marked; saved too, if given a .png, .svg or .pdf path."""
        require_extra("matplotlib", "plot")
        from gate_runner.analysis.chart import equity_chart

        return equity_chart(self, path)


def explain(
    benchmark: GateRunnerBenchmark,
    strategy: str | Mapping[str, Any] | Sequence[Any],
    cutoff: int | str | date,
    *,
    completion_index: int = 0,
) -> Explanation:
    """Explain a strategy, as text or a dict, scored alone; or, given a whole group, the one at `completion_index`.

    `cutoff` is an `as_of_index`, or a date: the first session on or after it is the first hidden one.
    """
    as_of_index = _resolved(benchmark, cutoff)
    group = [strategy_text(item) for item in (strategy if isinstance(strategy, list | tuple) else [strategy])]
    results = benchmark.evaluate_group(group, as_of_index)
    result = results[require_integer("completion_index", completion_index, 0, len(group) - 1)]
    if result.error:
        raise GateRunnerError(f"the strategy is invalid, so it earns 0 and has no backtest: {result.error}")

    text, engine = str(completion_text(group[completion_index])), benchmark._evaluator.engine
    market, row = benchmark._dataset.locate(as_of_index)
    ledger = benchmark.backtest([text], as_of_index).drop("strategy").collect()
    calendar = pl.DataFrame(
        {
            "date": market.dates[row : row + engine.horizon],
            "fill_date": market.dates[row - 1 : row - 1 + engine.horizon],
            "window": np.arange(engine.horizon, dtype=np.int32) // engine.window_days,
        }
    )
    sessions, trades = sessions_of(ledger, calendar), trades_of(ledger, calendar)
    notes = [_why_idle(json.loads(text), ledger, market)] if trades.is_empty() else []
    if len(group) < 2 and engine.rules.least_trials == 1:
        notes.append("Scored alone, as one trial, so its Sharpe is not deflated. In a group it may earn less.")
    if floored := (sessions["scored_return"] != sessions["net_return"]).sum():
        notes.append(f"Sessions that lost more than 99% are scored at -99% ({floored} in all).")
    tables = (trades, windows_of(sessions), assets_of(ledger), sessions, ledger)
    return Explanation(
        result,
        as_of_index,
        benchmark.identity,
        notes,
        _gates(benchmark, result),
        *(table.to_arrow() for table in tables),
    )


def _resolved(benchmark: GateRunnerBenchmark, cutoff: object) -> int:
    dataset = benchmark._dataset
    if isinstance(cutoff, str):
        try:
            cutoff = date.fromisoformat(cutoff) if "-" in cutoff[1:] else int(cutoff)
        except ValueError:
            raise GateRunnerError(
                f"cutoff must be an index or a date such as 2020-11-03, not {quoted(cutoff)}"
            ) from None
    if not isinstance(cutoff, date):
        return dataset.checked_cutoff(cutoff)
    if not isinstance(dataset, SharedMarket):
        raise GateRunnerError(f"all {dataset.name} tasks share one date: give the task's as_of_index")
    dates, day = dataset.market.dates, np.datetime64(cutoff.isoformat()[:10])
    first, last = dates[dataset.market.first_cutoff], dates[-dataset.horizon]
    if not first <= day <= last:
        raise GateRunnerError(f"cutoff must be from {first} to {last}, not {day}")
    return int(dates.searchsorted(day))


def _gates(benchmark: GateRunnerBenchmark, result: Result) -> pa.Table:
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
            for gate in gates_of(benchmark._evaluator.rules)
        ]
    )


def _why_idle(strategy: Strategy, ledger: pl.DataFrame, market: Market) -> str:
    universe, neutral = strategy["universe_filter"], strategy.get("direction") == "market_neutral"
    if universe.get("rank_by") == "long_eur_carry" and market.rates is None:
        cause = "it ranks by carry, and this market has no rates, so its universe is empty"
    elif neutral and len(market.symbols) < 2:
        cause = "a market-neutral strategy needs at least two assets"
    elif ledger.is_empty():
        cause = (
            f"none of its {universe['side']} {universe['k']} assets met the {strategy['entry']['type']} rule in any "
            "session: loosen the rule, or widen the universe"
        )
    elif (
        neutral
        and not ledger.select(((pl.col("position").max() - pl.col("position").min()).over("date") == 2).any()).item()
    ):
        cause = "its long and short books never held positions together, and a neutral book invests only when both do"
    else:
        cause = "Kelly sizing saw no trailing gain in the direction of its positions, so it gave them no weight"
    return f"It never traded: {cause}."
