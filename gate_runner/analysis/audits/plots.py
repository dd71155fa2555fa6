"""This module draws an audit's plots."""

import math
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
import polars as pl
from scipy.special import ndtr

from gate_runner.analysis.audits.tables import Row
from gate_runner.analysis.plots import BLUE, GREY, ORANGE, label, new_plot

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

_SHARPE_BINS = 30
_RANK_BINS = 10
_MAX_DOTS = 2_000
# A curve is drawn within these, so that ruin has a place on a log scale.
_EQUITY_BOUNDS = (1e-4, 1e100)
_RANKS = ([0, 0.5, 1], ["worst", "median", "best"])


class Picture(NamedTuple):
    figure: "Figure"
    caption: str


class _Line(NamedTuple):
    prefix: str  # Of its columns.
    name: str
    colour: str


def pictures_of(
    summary: Row,
    strategies: pl.DataFrame,
    periods: pl.DataFrame,
    years: pl.DataFrame,
    splits: pl.DataFrame,
    capacity: pl.DataFrame,
) -> dict[str, Picture]:
    """Return an audit's pictures by name, drawn from its tables."""
    tested = strategies.filter("tested")
    pictures = record_pictures(summary["best"], summary["against"], periods)
    pictures["years"] = _years(years, _lines(summary["best"], summary["against"]))
    pictures["sharpes"] = _sharpes(summary, tested)
    if not splits.is_empty():
        pictures |= {"halves": _halves(tested), "winners": _winners(summary, splits)}
    if not capacity.is_empty():
        pictures["capacity"] = capacity_picture(summary, capacity)
    return pictures


def record_pictures(name: str, against: str | None, periods: pl.DataFrame) -> dict[str, Picture]:
    """Return the pictures of one strategy's `periods`, beside the benchmark that it is `against`."""
    lines = _lines(name, against)
    return {"equity": _equity(periods, lines), "drawdowns": _drawdowns(periods, lines)}


def _lines(name: str, against: str | None) -> list[_Line]:
    # The strategy is drawn last.
    lines = [_Line("benchmark_", label(against), GREY)] if against else []
    return [*lines, _Line("", label(name), BLUE)]


def _in_percent(axes: "Axes") -> None:
    axes.yaxis.set_major_formatter(lambda value, _: f"{round(100 * value, 9) + 0:g}%")


def _sharpe_name(summary: Row) -> str:
    return "Sharpe" + " after beta" * bool(summary["against"])


def _over_time(axes: "Axes", periods: pl.DataFrame, lines: list[_Line], column: str) -> None:
    from matplotlib.dates import ConciseDateFormatter

    for prefix, name, colour in lines:
        axes.plot(periods["date"].to_numpy(), periods[prefix + column], color=colour, label=name, linewidth=1.2)
    axes.xaxis.set_major_formatter(ConciseDateFormatter(axes.xaxis.get_major_locator()))


def _equity(periods: pl.DataFrame, lines: list[_Line]) -> Picture:
    figure, axes = new_plot("Growth of 1")
    _over_time(axes, periods.with_columns(pl.selectors.ends_with("equity").clip(*_EQUITY_BOUNDS)), lines, "equity")
    axes.set_yscale("log")
    low, high = axes.get_ylim()
    axes.yaxis.set_major_formatter("{x:g}")
    axes.yaxis.set_minor_formatter("{x:g}" if high < 10 * low else "")
    axes.legend(frameon=False, loc="upper left")
    return Picture(figure, "On a log scale, where a steady rate of growth is a straight line.")


def _drawdowns(periods: pl.DataFrame, lines: list[_Line]) -> Picture:
    figure, axes = new_plot("Drawdowns", height=2.0)
    _over_time(axes, periods, lines, "drawdown")
    _in_percent(axes)
    return Picture(figure, "The fall from the highest value so far.")


def _years(table: pl.DataFrame, lines: list[_Line]) -> Picture:
    figure, axes = new_plot("Yearly returns", height=2.4)
    width = 0.8 / len(lines)
    for place, (prefix, name, colour) in enumerate(reversed(lines)):
        lefts = table["year"].to_numpy() - 0.4 + place * width
        heights = table[f"{prefix}return"].clip(upper_bound=_EQUITY_BOUNDS[1])
        axes.bar(lefts, heights, width, align="edge", color=colour, label=name)
    axes.locator_params("x", integer=True, min_n_ticks=1)
    axes.xaxis.set_major_formatter("{x:.0f}")
    _in_percent(axes)
    return Picture(figure, "The first and the last year may be partial.")


def _sharpes(summary: Row, tested: pl.DataFrame) -> Picture:
    sharpes = tested["sharpe"].to_numpy()
    # With no skill, a Sharpe is about normal, and its deviation is 1 ÷ √years.
    deviations = np.sqrt(summary["periods_per_year"] / tested["periods"].to_numpy())
    reach = 3 * float(np.median(deviations))
    low = min(sharpes.min(), -reach)
    high = max(sharpes.max(), summary["luck_sharpe"], reach)
    edges = np.linspace(low - 0.03 * (high - low), high + 0.03 * (high - low), _SHARPE_BINS + 1)
    by_luck = np.diff(ndtr(edges / deviations[:, None])).sum(axis=0)
    figure, axes = new_plot("The trials' Sharpes against luck", _sharpe_name(summary), "strategies")
    axes.hist(sharpes, edges.tolist(), color=GREY)
    axes.plot((edges[:-1] + edges[1:]) / 2, by_luck, color=ORANGE)
    axes.axvline(summary["luck_sharpe"], color=ORANGE, ls="--", label=f"luck's best, {summary['luck_sharpe']:.2f}")
    axes.axvline(summary["sharpe"], color=BLUE, label=f"the best, {summary['sharpe']:.2f}")
    axes.locator_params("y", integer=True)
    axes.legend(frameon=False, loc="upper left")
    caption = "The curve is how unrelated trials with no skill would spread. Trials that move together bunch up."
    return Picture(figure, caption)


def _halves(tested: pl.DataFrame) -> Picture:
    early, late = (((tested[name].rank() - 0.5) / tested.height).to_numpy() for name in ("sharpe_early", "sharpe_late"))
    figure, axes = new_plot("In-sample against out-of-sample rank", "rank in the first half", "rank in the second half")
    axes.plot([0, 1], [0, 1], color=ORANGE, ls="--")
    step = math.ceil(tested.height / _MAX_DOTS)
    axes.scatter(early[::step], late[::step], s=12, color=GREY)
    axes.scatter(early[:1], late[:1], s=70, color=BLUE)
    axes.set_xticks(*_RANKS)
    axes.set_yticks(*_RANKS)
    caption = "Each dot is a strategy; the large one is the best. If the ranking carries over, they follow the line."
    return Picture(figure, caption)


def _winners(summary: Row, splits: pl.DataFrame) -> Picture:
    counts, edges = np.histogram(splits["rank_out"], _RANK_BINS, (0, 1))
    figure, axes = new_plot("The winner's rank out of sample", height=2.4)
    colours = [ORANGE if edge < 0.5 else BLUE for edge in edges[:-1]]
    axes.bar(edges[:-1], counts / splits.height, 1 / _RANK_BINS, align="edge", color=colours, edgecolor="white")
    axes.set_xticks(*_RANKS)
    _in_percent(axes)
    ways = f"Over {splits.height:,} ways to halve the history."
    return Picture(figure, f"{ways} PBO, {summary['pbo']:.2f}, is the share below the median.")


def capacity_picture(summary: Row, capacity: pl.DataFrame) -> Picture:
    """Return the picture of a table of `capacity`. The `summary` says what it is `against`."""
    figure, axes = new_plot("Sharpe against capital", "capital, in the prices' currency", _sharpe_name(summary))
    axes.semilogx(capacity["capital"], capacity["sharpe"], color=BLUE, marker=".")
    axes.axhline(0, color=GREY, linewidth=1)
    for capital in capacity.filter("is_yours")["capital"]:
        axes.axvline(capital, color=ORANGE, ls="--", label="your capital")
        axes.legend(frameon=False, loc="lower left")
    return Picture(figure, "A trade moves the price by the square root of its share of a session's volume.")
