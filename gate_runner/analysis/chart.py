"""The equity and drawdown chart of an explanation."""

import os
from pathlib import Path

import pyarrow as pa
from matplotlib.dates import AutoDateLocator, ConciseDateFormatter
from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter

from gate_runner.errors import require_choice
from gate_runner.files import replacing
from gate_runner.records.results import Result


def equity_chart(
    result: Result, by_session: pa.Table, windows: pa.Table, path: str | os.PathLike[str] | None
) -> Figure:
    sessions = by_session.to_pydict()
    figure = Figure(figsize=(9, 5), layout="constrained")
    equity, drawdown = figure.subplots(2, sharex=True, height_ratios=(3, 1))
    equity.plot(sessions["date"], sessions["equity"], color="#1f5fa8")
    equity.axhline(1, color="#888", linewidth=0.6)
    drawdown.fill_between(sessions["date"], sessions["drawdown"], color="#c2502f", alpha=0.7, linewidth=0)
    for window in windows.to_pylist():
        first = window["first_date"]
        last = window["last_date"]
        label = f"window {window['window']}" if len(windows) <= 10 else str(window["window"])
        equity.text(
            first + (last - first) / 2, 1.01, label, ha="center", size=8, transform=equity.get_xaxis_transform()
        )
        for axes in (equity, drawdown) if window["window"] % 2 else ():
            axes.axvspan(first, last, color="#000", alpha=0.05, linewidth=0)

    verdict = "passes" if result.score.passed else f"fails on {result.binding_gate}"
    if (claim := result.score.metrics().get("expected_sharpe")) is not None:
        verdict = f"it claimed {claim:.2f}"
    equity.set_title(f"Reward {result.reward:.3f}, Sharpe {result.score.raw_sharpe:.2f}: {verdict}", loc="left", pad=20)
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
