"""An explanation shows why one strategy scored what it did. It gives the gates, and the ledger as trades, windows,
assets and sessions.
"""

import os
from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass
from datetime import date
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import polars as pl
import pyarrow as pa

from gate_runner._runtime.files import replacing
from gate_runner._runtime.forks import require_polars
from gate_runner.analysis.replay import Replay, replay
from gate_runner.benchmark import GateRunnerBenchmark, environment_of
from gate_runner.desk.language import ProgramAnswer
from gate_runner.errors import GateRunnerError, quoted, require_choice, require_integer
from gate_runner.grading.gates import Scheme
from gate_runner.grading.track import WORST_SESSION, drawdowns
from gate_runner.languages.answers import strategy_text
from gate_runner.markets.dataset import Dataset
from gate_runner.scoring.environment import Environment
from gate_runner.scoring.identity import Identity, notes_in
from gate_runner.scoring.records import make_group
from gate_runner.scoring.results import Result, to_results

if TYPE_CHECKING:
    from matplotlib.figure import Figure

RETURN_PARTS = ("spot_return", "carry_return", "cost", "net_return")
_POSITION = pl.col("position")


def sessions_of(ledger: pl.DataFrame, calendar: pl.DataFrame) -> pl.DataFrame:
    """Return a row for every session. The ledger's rows are added in order, so `scored_return` is exactly what was
    graded.
    """
    totals = ledger.group_by("date").agg(pl.col(RETURN_PARTS).cum_sum().last(), exposure=pl.col("weight").abs().sum())
    sessions = (
        calendar.select("date", "window")
        .join(totals, on="date", how="left", maintain_order="left")
        .with_columns(pl.col(*RETURN_PARTS, "exposure").fill_null(0.0))
        .with_columns(scored_return=pl.col("net_return").clip(lower_bound=WORST_SESSION))
        .with_columns(equity=(1 + pl.col("scored_return")).cum_prod())
    )
    return sessions.with_columns(drawdown=drawdowns(sessions["scored_return"].to_numpy()))


def windows_of(sessions: pl.DataFrame) -> pl.DataFrame:
    date = pl.col("date")
    return sessions.group_by("window", maintain_order=True).agg(
        date.first().alias("first_date"), date.last().alias("last_date"), pl.col(RETURN_PARTS).sum()
    )


def assets_of(ledger: pl.DataFrame) -> pl.DataFrame:
    totals = ledger.group_by("symbol").agg((pl.col("weight") != 0).sum().alias("sessions"), pl.col(RETURN_PARTS).sum())
    return totals.filter(pl.col("sessions") > 0).sort("net_return", "symbol", descending=[True, False])


def rebalances_of(ledger: pl.DataFrame, calendar: pl.DataFrame) -> tuple[pl.DataFrame, pl.DataFrame]:
    """Return each close at which a run with a rebalancing schedule traded, and the weights that it then held."""
    weight = pl.col("weight")
    traded = pl.col("traded")
    holdings = (
        ledger.filter((traded != 0).any().over("date"))
        .join(calendar.drop("window"), on="date", maintain_order="left")
        .select("fill_date", "symbol", "weight", "traded", "fill_price")
    )
    rebalances = holdings.group_by("fill_date", maintain_order=True).agg(
        longs=(weight > 0).sum(), shorts=(weight < 0).sum(), gross=weight.abs().sum(), turnover=traded.abs().sum()
    )
    return rebalances, holdings.filter(weight != 0)


def trades_of(ledger: pl.DataFrame, calendar: pl.DataFrame, *, closes_each_window: bool) -> pl.DataFrame:
    """Return a row for each trade. A trade is an unbroken holding on one side. An exit that is entered again at once
    breaks nothing.
    """
    same = {name: pl.col(name) == pl.col(name).shift() for name in ("symbol", "window")}
    goes_on = (_POSITION.shift() != 0) & (_POSITION.shift() != -_POSITION)
    continues = (same["symbol"] & goes_on & (same["window"] if closes_each_window else True)).fill_null(False)
    sold = _POSITION.last() == 0
    if closes_each_window:
        closed_by = pl.when(sold).then(pl.lit("exit rule")).otherwise(pl.lit("window end"))
    else:
        lasts = ~sold & (pl.col("date").last() == calendar["date"][-1])
        closed_by = pl.when(lasts).then(pl.lit("end of run")).otherwise(pl.lit("rebalance or delisting"))
    return (
        ledger.join(calendar.drop("window"), on="date")
        .sort("symbol", "date")
        .group_by((~continues).cum_sum().alias("trade"))
        .agg(
            pl.col("window", "symbol").first(),
            pl.when(_POSITION.first() > 0).then(pl.lit("long")).otherwise(pl.lit("short")).alias("side"),
            pl.col("fill_date").first().alias("entry_date"),
            pl.col("fill_price").first().alias("entry_price"),
            pl.when(sold).then(pl.col("fill_date").last()).otherwise(pl.col("date").last()).alias("exit_date"),
            pl.when(sold).then(pl.col("fill_price").last()).otherwise(pl.col("close").last()).alias("exit_price"),
            closed_by.alias("closed_by"),
            (pl.col("weight") != 0).sum().alias("sessions"),
            pl.col(RETURN_PARTS).sum(),
        )
        .filter(pl.col("sessions") > 0)
        .drop("trade")
        .sort("entry_date", "symbol")
    )


@dataclass(frozen=True)
class Explanation:
    """An explanation holds one strategy's score, with the gates, trades and returns behind it. `explain` makes it.

    `docs/analysis.md` describes the tables. Returns in them are sums of session returns, and are not compounded.

    Example:
        >>> from gate_runner import GateRunnerBenchmark
        >>> from gate_runner.analysis import explain
        >>> trend = {"signal": "ts_return(close, 60)", "portfolio": {"method": "direct", "direction": "long"}}
        >>> explanation = explain(GateRunnerBenchmark(), trend, 1000)
        >>> explanation.windows.num_rows, explanation.gates.column_names
        (8, ['gate', 'value', 'comparison', 'threshold', 'holds', 'binding'])
    """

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
        """Draw equity and drawdown, with the windows marked.

        Args:
            path: A .png, .svg or .pdf file to save the chart in.

        Returns:
            The Matplotlib figure.

        Example:
            >>> from gate_runner import GateRunnerBenchmark
            >>> from gate_runner.analysis import explain
            >>> portfolio = {"method": "direct", "direction": "long"}
            >>> trend = {"signal": "ts_return(close, 60)", "portfolio": portfolio}
            >>> explanation = explain(GateRunnerBenchmark(), trend, 1000)
            >>> explanation.chart("equity.svg").axes[0].get_title("left")
            'Reward 0.340, Sharpe 1.53: fails on dsr'
        """
        from matplotlib.dates import AutoDateLocator, ConciseDateFormatter
        from matplotlib.figure import Figure
        from matplotlib.ticker import PercentFormatter

        sessions = self.sessions.to_pydict()
        figure = Figure(figsize=(9, 5), layout="constrained")
        equity, drawdown = figure.subplots(2, sharex=True, height_ratios=(3, 1))
        equity.plot(sessions["date"], sessions["equity"], color="#1f5fa8")
        equity.axhline(1, color="#888", linewidth=0.6)
        drawdown.fill_between(sessions["date"], sessions["drawdown"], color="#c2502f", alpha=0.7, linewidth=0)
        for window in self.windows.to_pylist():
            first = window["first_date"]
            last = window["last_date"]
            label = f"window {window['window']}" if len(self.windows) <= 10 else str(window["window"])
            equity.text(
                first + (last - first) / 2, 1.01, label, ha="center", size=8, transform=equity.get_xaxis_transform()
            )
            for axes in (equity, drawdown) if window["window"] % 2 else ():
                axes.axvspan(first, last, color="#000", alpha=0.05, linewidth=0)

        score = self.result.score
        verdict = "passes" if score.passed else f"fails on {self.result.binding_gate}"
        if (claim := score.metrics().get("expected_sharpe")) is not None:
            verdict = f"it claimed {claim:.2f}"
        equity.set_title(f"Reward {score.reward:.3f}, Sharpe {score.raw_sharpe:.2f}: {verdict}", loc="left", pad=20)
        equity.set_ylabel("Equity, net of costs")
        drawdown.set_ylabel("Drawdown")
        drawdown.yaxis.set_major_formatter(PercentFormatter(1))
        drawdown.xaxis.set_major_formatter(ConciseDateFormatter(AutoDateLocator()))
        for axes in (equity, drawdown):
            axes.spines[["top", "right"]].set_visible(False)
            axes.margins(x=0)
        if path is not None:
            extension = require_choice("the chart's extension", Path(path).suffix.lower(), (".png", ".svg", ".pdf"))
            with replacing(path) as draft:
                figure.savefig(draft, format=extension[1:], dpi=120)
        return figure


def explain(
    benchmark: GateRunnerBenchmark,
    strategy: str | Mapping[str, Any] | Sequence[Any],
    cutoff: int | str | date,
    *,
    completion_index: int = 0,
    transcript: Sequence[Mapping[str, Any]] | None = None,
) -> Explanation:
    """Show why a strategy scored what it did.

    Args:
        benchmark: The benchmark that scores it.
        strategy: Text or a dict, which is scored alone; or a list, which is a whole group.
        cutoff: An `as_of_index`, or a date. The first session on or after that date is the first hidden one.
        completion_index: Which member of a group to explain.
        transcript: Under rules with tools, the chat whose calls are replayed.

    Returns:
        An `Explanation`, which has the score with its gates, trades and returns.

    Example:
        >>> from gate_runner import GateRunnerBenchmark
        >>> trend = {"signal": "ts_return(close, 60)", "portfolio": {"method": "direct", "direction": "long"}}
        >>> result = explain(GateRunnerBenchmark(), trend, 1000).result
        >>> round(result.score.raw_sharpe, 2), result.binding_gate
        (1.53, 'dsr')
    """
    require_polars("explain")
    is_group = isinstance(strategy, list | tuple)
    group = [strategy_text(item) for item in (strategy if isinstance(strategy, list | tuple) else [strategy])]
    # A model's group is scored under the rules of its task, whatever language it answered in.
    environment = environment_of(benchmark, None if is_group else strategy)
    return explain_in(environment, group, cutoff, completion_index, transcript)


def explain_in(
    environment: Environment, group: Sequence[object], cutoff: object, completion_index: int, transcript: object
) -> Explanation:
    """Do as `explain` does, for a `group` of completions in an `environment`."""
    as_of_index = _resolved(environment.dataset, cutoff)
    results = to_results(environment.evaluator.score([make_group(environment.dataset, group, as_of_index)]))
    result = results[require_integer("completion_index", completion_index, 0, len(group) - 1)]
    if result.error:
        fault = environment.explained_fault(group[completion_index], result.error)
        raise GateRunnerError(f"the strategy is invalid, so it earns 0 and has no backtest: {fault}")

    (parsed,) = environment.valid_strategies([group[completion_index]], as_of_index)
    market, row = environment.dataset.locate(as_of_index)
    horizon = environment.dataset.horizon
    ledger = environment.engine.ledger([parsed], as_of_index).drop("strategy").collect()
    calendar = pl.DataFrame(
        {
            "date": market.dates[row : row + horizon],
            "fill_date": market.dates[row - 1 : row - 1 + horizon],
            "window": np.arange(horizon, dtype=np.int32) // environment.identity["window_days"],
        }
    )
    sessions = sessions_of(ledger, calendar)
    trades = trades_of(ledger, calendar, closes_each_window=environment.engine.closes_each_window)
    notes = [] if trades.height else [f"It never traded: {environment.engine.why_idle(parsed, ledger, as_of_index)}."]
    if len(group) < 2 and environment.rules.grading.min_trials == 1:
        notes.append("Scored alone, as one trial, so its Sharpe is not deflated. In a group it may earn less.")
    if floored := (sessions["scored_return"] != sessions["net_return"]).sum():
        notes.append(f"Sessions that lost more than 99% are scored at -99% ({floored} in all).")
    if isinstance(parsed, ProgramAnswer):
        notes.append("It ran with " + ", ".join(map(" ".join, parsed.run.libraries.items())) + ".")
        if parsed.run.failure:
            notes += ["It crashed, so it kept its last signal and earns at most 0:", *parsed.run.failure.splitlines()]
    notes += [f"Data: {note}." for note in notes_in(environment.identity)]
    scheduled = (
        (pl.DataFrame(), pl.DataFrame()) if environment.engine.closes_each_window else rebalances_of(ledger, calendar)
    )
    tables = (trades, windows_of(sessions), assets_of(ledger), sessions, ledger, *scheduled)
    return Explanation(
        result,
        as_of_index,
        dict(environment.identity),
        notes,
        _gates(environment.rules.grading, result),
        *(table.to_arrow() for table in tables),
        episode=replay(environment, as_of_index, transcript, {"answer": group[completion_index]})
        if environment.tools
        else None,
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
