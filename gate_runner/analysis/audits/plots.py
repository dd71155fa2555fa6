"""An audit's pictures."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
import polars as pl
import pyarrow as pa
from numpy.typing import ArrayLike
from scipy.special import ndtr

from gate_runner._runtime.kernels import Floats
from gate_runner.analysis.audits.tables import Row

_MAX_TICKS = 7
_MARGIN_LEFT = 68
_MARGIN = 12
_MARGIN_BELOW = 42


class Axis(NamedTuple):
    low: float
    high: float
    ticks: dict[float, str]
    title: str = ""

    def share(self, values: ArrayLike) -> Floats:
        return np.clip((np.asarray(values, dtype=np.float64) - self.low) / (self.high - self.low), 0, 1)


def linear_axis(low: float, high: float, label: Callable[[float], str], title: str = "", min_step: float = 0) -> Axis:
    """With ticks at round numbers."""
    high = max(high, low + 0.01)
    rough = max((high - low) / _MAX_TICKS, min_step)
    power = 10.0 ** math.floor(math.log10(rough))
    step = next(power * multiple for multiple in (1, 2, 5, 10) if power * multiple >= rough)
    ticks = (round(step * count, 12) for count in range(math.ceil(low / step), math.floor(high / step) + 1))
    return Axis(low, high, {tick: label(tick) for tick in ticks}, title)


def log_axis(low: float, high: float) -> Axis:
    """For values that are given as their logarithms to base 10."""
    if high - low < 1:
        ticks = linear_axis(10**low, 10**high, "{:g}".format).ticks
        return Axis(low, max(high, low + 0.004), {math.log10(tick): label for tick, label in ticks.items()})
    powers = list(linear_axis(math.floor(low), high, str, min_step=1).ticks)
    values = [multiple * 10**power for power in powers for multiple in ((1, 2, 5) if high - low < 2.5 else (1,))]
    return Axis(low, high, {math.log10(value): f"{value:g}" for value in values if low <= math.log10(value) <= high})


@dataclass
class Plot:
    title: str
    caption: str
    x: Axis
    y: Axis
    width: int = 440
    height: int = 260
    keys: dict[str, str] = field(default_factory=dict)  # What each style stands for.
    paths: list[tuple[str, str]] = field(default_factory=list)  # A style's classes, and SVG path data.

    def across(self, values: ArrayLike) -> Floats:
        return (_MARGIN_LEFT + self.x.share(values) * (self.width - _MARGIN_LEFT - _MARGIN)).round(1)

    def down(self, values: ArrayLike) -> Floats:
        below = _MARGIN_BELOW if self.x.title else 2 * _MARGIN
        return (_MARGIN + (1 - self.y.share(values)) * (self.height - _MARGIN - below)).round(1)

    def line(self, style: str, x: ArrayLike, y: ArrayLike) -> None:
        points = dict.fromkeys(zip(self.across(x), self.down(y), strict=True))
        self.paths.append((f"line {style}", "M" + "L".join(f"{left} {top}" for left, top in points)))

    def upright(self, style: str, x: float) -> None:
        self.line(style, [x, x], [self.y.low, self.y.high])

    def bars(self, style: str, lefts: ArrayLike, rights: ArrayLike, heights: ArrayLike) -> None:
        corners = zip(self.across(lefts), self.across(rights), self.down(heights), strict=True)
        base = self.down(0)
        self.paths.append((f"bars {style}", "".join(f"M{a} {base}V{top}H{b}V{base}Z" for a, b, top in corners)))

    def dots(self, style: str, x: ArrayLike, y: ArrayLike) -> None:
        points = zip(self.across(x), self.down(y), strict=True)
        self.paths.append((f"dots {style}", "".join(f"M{left} {top}h0" for left, top in points)))


_WIDE = 920
_SHARPE_BINS = 30
_RANK_BINS = 10
_MAX_DOTS = 2_000
# A ruined curve is drawn down to here.
_MIN_EQUITY = 1e-4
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
        return years, linear_axis(years[0], years[-1], "{:.0f}".format, min_step=1)
    rows = [len(years) * eighths // 8 for eighths in (1, 4, 7)]
    return years, Axis(years[0], years[-1], {years[row]: str(periods["date"][row]) for row in rows})


def _percent(value: float) -> str:
    return f"{100 * value:g}%"


def _equity(summary: Row, periods: pl.DataFrame, series: dict[str, str]) -> Plot:
    years, timeline = _timeline(periods)
    logs = {style: periods[f"{prefix}equity"].clip(_MIN_EQUITY).log10().to_numpy() for style, prefix in series.items()}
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
        linear_axis(years[0] - 0.5, years[-1] + 0.5, "{:.0f}".format, min_step=1),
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
        linear_axis(0, max(counts.max(), by_luck.max()), "{:g}".format, "strategies", min_step=1),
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
    step = math.ceil(tested.height / _MAX_DOTS)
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
