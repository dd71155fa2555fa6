"""The page's pictures, from an audit's tables."""

import math

import numpy as np
import polars as pl
import pyarrow as pa
from scipy.special import ndtr

from gate_runner.analysis.auditing.figures import Row
from gate_runner.analysis.auditing.plot import Axis, Plot, linear_axis, log_axis
from gate_runner.arrays import Floats

_WIDE = 920
_SHARPE_BINS = 30
_RANK_BINS = 10
_MOST_DOTS = 2_000
# A ruined curve is drawn down to here.
_LEAST_EQUITY = 1e-4
_RANKS = {0.0: "worst", 0.5: "median", 1.0: "best"}


def pictures_of(summary: Row, *tables: pa.Table) -> list[Plot]:
    strategies, periods, years, splits = map(pl.DataFrame, tables)
    # The prefix of each series' columns, by its style. The best is drawn last.
    series = {"other": "benchmark_", "best": ""} if summary["against"] else {"best": ""}
    pictures = [_equity(summary, periods, series), _drawdowns(periods, series), _years(years, series)]
    tested = strategies.filter("tested")
    pictures.append(_sharpes(summary, tested))
    if not splits.is_empty():
        pictures += [_halves(tested), _winners(summary, splits)]
    return pictures


def _timeline(periods: pl.DataFrame) -> tuple[Floats, Axis]:
    """Each date, in years, and an axis for them."""
    date = pl.col("date").dt
    years = periods.select(date.year() + (date.ordinal_day() - 1) / 366).to_series().to_numpy()
    if years[-1] - years[0] >= 3:
        return years, linear_axis(years[0], years[-1], "{:.0f}".format, least_step=1)
    rows = [len(years) * eighths // 8 for eighths in (1, 4, 7)]
    return years, Axis(years[0], years[-1], {years[row]: str(periods["date"][row]) for row in rows})


def _percent(value: float) -> str:
    return f"{100 * value:g}%"


def _equity(summary: Row, periods: pl.DataFrame, series: dict[str, str]) -> Plot:
    years, timeline = _timeline(periods)
    logs = {
        style: periods[f"{prefix}equity"].clip(_LEAST_EQUITY).log10().to_numpy() for style, prefix in series.items()
    }
    plot = Plot(
        "Growth of 1",
        "On a log scale, where a steady rate of growth is a straight line.",
        timeline,
        log_axis(min(0, np.min([*logs.values()])), max(0, np.max([*logs.values()]))),
        _WIDE,
        320,
        keys={"best": summary["best"]} | ({"other": summary["against"]} if summary["against"] else {}),
    )
    for style, values in logs.items():
        plot.line(style, years, values)
    return plot


def _drawdowns(periods: pl.DataFrame, series: dict[str, str]) -> Plot:
    years, timeline = _timeline(periods)
    falls = {style: periods[f"{prefix}drawdown"].to_numpy() for style, prefix in series.items()}
    depth = linear_axis(min(-0.01, np.min([*falls.values()])), 0, _percent)
    plot = Plot("Drawdowns", "The fall from the highest value so far.", timeline, depth, _WIDE, 190)
    for style, values in falls.items():
        plot.line(style, years, values)
    return plot


def _years(table: pl.DataFrame, series: dict[str, str]) -> Plot:
    years = table["year"].to_numpy()
    returns = {style: table[f"{prefix}return"].to_numpy() for style, prefix in reversed(series.items())}
    plot = Plot(
        "Yearly returns",
        "The first and the last year may be partial.",
        linear_axis(years[0] - 0.5, years[-1] + 0.5, "{:.0f}".format, least_step=1),
        linear_axis(min(0, np.min([*returns.values()])), max(0, np.max([*returns.values()])), _percent),
    )
    width = 0.8 / len(returns)
    for place, (style, values) in enumerate(returns.items()):
        lefts = years - 0.4 + place * width
        plot.bars(style, lefts, lefts + width, values)
    return plot


def _sharpes(summary: Row, tested: pl.DataFrame) -> Plot:
    sharpes = tested["sharpe"].to_numpy()
    # With no skill, a Sharpe is about normal, and its deviation is 1 ÷ √years.
    deviations = np.sqrt(summary["periods_per_year"] / tested["periods"].to_numpy())
    reach = 3 * float(np.median(deviations))
    low = min(sharpes.min(), -reach)
    high = max(sharpes.max(), summary["luck_sharpe"], reach)
    edges = np.linspace(low - 0.03 * (high - low), high + 0.03 * (high - low), _SHARPE_BINS + 1)
    counts, _ = np.histogram(sharpes, edges)
    by_luck = np.diff(ndtr(edges / deviations[:, None])).sum(axis=0)
    plot = Plot(
        "The trials' Sharpes against luck",
        "The curve is how unrelated trials with no skill would spread. Trials that move together bunch up.",
        linear_axis(edges[0], edges[-1], "{:g}".format, "Sharpe" + " after beta" * bool(summary["against"])),
        linear_axis(0, max(counts.max(), by_luck.max()), "{:g}".format, "strategies", least_step=1),
        keys={"best": f"the best, {summary['sharpe']:.2f}", "luck": f"luck's best, {summary['luck_sharpe']:.2f}"},
    )
    plot.bars("other", edges[:-1], edges[1:], counts)
    plot.line("luck", (edges[:-1] + edges[1:]) / 2, by_luck)
    plot.upright("luck dashed", summary["luck_sharpe"])
    plot.upright("best", summary["sharpe"])
    return plot


def _halves(tested: pl.DataFrame) -> Plot:
    early, late = (((tested[name].rank() - 0.5) / tested.height).to_numpy() for name in ("sharpe_early", "sharpe_late"))
    plot = Plot(
        "In-sample against out-of-sample rank",
        "Each dot is a strategy. If the ranking carries over, they lie along the diagonal.",
        Axis(-0.04, 1.04, _RANKS, "rank in the first half of the history"),
        Axis(-0.04, 1.04, _RANKS, "rank in the second half"),
        keys={"best": "the best over the whole history"},
    )
    plot.line("luck dashed", [0, 1], [0, 1])
    step = math.ceil(tested.height / _MOST_DOTS)
    plot.dots("other", early[::step], late[::step])
    plot.dots("best", early[:1], late[:1])
    return plot


def _winners(summary: Row, splits: pl.DataFrame) -> Plot:
    counts, edges = np.histogram(splits["rank_out"], _RANK_BINS, (0, 1))
    shares = counts / splits.height
    plot = Plot(
        "The winner's rank out of sample",
        f"Over {splits.height:,} ways to halve the history. PBO, {summary['pbo']:.2f}, is the share below the median.",
        Axis(-0.04, 1.04, _RANKS, "rank out of sample"),
        linear_axis(0, shares.max(), _percent),
    )
    middle = _RANK_BINS // 2
    plot.bars("luck", edges[:middle], edges[1 : middle + 1], shares[:middle])
    plot.bars("best", edges[middle:-1], edges[middle + 1 :], shares[middle:])
    return plot
