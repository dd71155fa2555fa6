"""This module draws one signal's plots."""

from typing import TYPE_CHECKING

import numpy as np
import polars as pl

from gate_runner.analysis.plots import BLUE, GREEN, GREY, ORANGE, RED, new_plot
from gate_runner.analysis.tear_sheets.tables import QUANTILE_COLUMNS

if TYPE_CHECKING:
    from matplotlib.figure import Figure

CAPTIONS = {
    "quantiles": "A useful signal's bars rise or fall steadily from the lowest fifth of its values to the highest.",
    "cumulative": "Lines that keep parting show an edge that lasts. One jump shows one event.",
    "ic": "The IC is the rank correlation of the signal with the returns that follow it.",
    "years": "An IC that changes sign from year to year is unlikely to last.",
    "turnover": "Turnover is the share of a fifth that is new since the last date. It is what costs are paid on.",
}
_QUANTILE_COLOURS = (RED, ORANGE, GREY, GREEN, BLUE)
_SMOOTHING_SHARE = 20


def plots_of(horizons: pl.DataFrame, years: pl.DataFrame, dates: pl.DataFrame) -> dict[str, "Figure"]:
    """Return figures by the names in `CAPTIONS`, from these tables of one signal."""
    horizon = int(horizons["horizon"][0])
    dates = dates.filter(horizon=horizon)
    return {
        "quantiles": _quantile_bars(horizons),
        "cumulative": _cumulative(dates, horizon),
        "ic": _ic_over_time(dates, horizon),
        "years": _yearly_bars(years.filter(horizon=horizon), horizon),
        "turnover": _turnover(dates),
    }


def without_stubs(years: pl.DataFrame) -> pl.DataFrame:
    """Return a table of `years` without those that have only a few dates, whose means are mostly noise."""
    return years.filter(5 * pl.col("dates") >= pl.col("dates").max())


def _quantile_bars(horizons: pl.DataFrame) -> "Figure":
    figure, axes = new_plot("Mean return by quantile, over the date's mean", "horizon, in sessions", "bp a session")
    places = np.arange(len(horizons))
    for offset, (name, colour) in enumerate(zip(QUANTILE_COLUMNS, _QUANTILE_COLOURS, strict=True), -2):
        heights = (10_000 * horizons[name] / horizons["horizon"]).to_numpy()
        axes.bar(places + 0.16 * offset, heights, 0.15, color=colour, label=name)
    axes.set_xticks(places, map(str, horizons["horizon"]))
    axes.axhline(0, color="black", linewidth=0.8)
    figure.legend(loc="outside right center", frameon=False, reverse=True)
    return figure


def _cumulative(dates: pl.DataFrame, horizon: int) -> "Figure":
    figure, axes = new_plot("Summed return by quantile, over the date's mean", y_label="%")
    # Overlapping returns each count for their share of a horizon.
    scale = 100 / horizon
    for name, colour in zip(QUANTILE_COLUMNS, _QUANTILE_COLOURS, strict=True):
        axes.plot(dates["date"], scale * dates[name].fill_null(0).cum_sum(), color=colour, linewidth=1.2, label=name)
    figure.legend(loc="outside right center", frameon=False, reverse=True)
    return figure


def _ic_over_time(dates: pl.DataFrame, horizon: int) -> "Figure":
    window = _window(dates)
    figure, axes = new_plot(f"IC at a horizon of {horizon}: the mean of the last {window} dates")
    axes.plot(dates["date"], _smoothed(dates["ic"], window), color=BLUE, linewidth=1.2)
    axes.axhline(0, color="black", linewidth=0.8)
    axes.axhline(np.nanmean(dates["ic"].to_numpy()), color=ORANGE, linestyle="--", label="mean")
    figure.legend(loc="outside right center", frameon=False)
    return figure


def _yearly_bars(years: pl.DataFrame, horizon: int) -> "Figure":
    from matplotlib.ticker import MaxNLocator

    figure, axes = new_plot(f"IC at a horizon of {horizon}, by year", height=2.4)
    years = without_stubs(years)
    heights = years["ic"].to_numpy()
    axes.bar(years["year"], heights, color=np.where(heights < 0, RED, BLUE).tolist())
    axes.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    axes.axhline(0, color="black", linewidth=0.8)
    return figure


def _turnover(dates: pl.DataFrame) -> "Figure":
    window = _window(dates)
    figure, axes = new_plot(f"Turnover and coverage: the mean of the last {window} dates", y_label="%", height=2.4)
    lines = {"top_turnover": ("q5", BLUE), "bottom_turnover": ("q1", RED), "coverage": ("coverage", GREY)}
    for name, (meaning, colour) in lines.items():
        axes.plot(dates["date"], 100 * _smoothed(dates[name], window), color=colour, linewidth=1.2, label=meaning)
    axes.set_ylim(0, 105)
    figure.legend(loc="outside right center", frameon=False)
    return figure


def _window(dates: pl.DataFrame) -> int:
    return max(2, min(252, len(dates) // _SMOOTHING_SHARE))


def _smoothed(values: pl.Series, window: int) -> pl.Series:
    return values.rolling_mean(window, min_samples=(window + 1) // 2)
