"""This module draws a report's pictures: the ranking, claims against what they were worth, and each model's profile by
trap.
"""

import math
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
import polars as pl

from gate_runner.analysis.plots import BLUE, GREY, ORANGE, label, new_plot, new_plots
from gate_runner.analysis.reports.claims import BOLD_CLAIM
from gate_runner.analysis.reports.contents import ReportContents, sharpe_names

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

# Only the best so many models are drawn, and of more answers than so many, an even sample. The tables have all.
MAX_MODELS_DRAWN = 12
MAX_DOTS = 400
_MIN_BAND_ANSWERS = 5
_COLUMNS = 3
_TRAP_TITLES = {
    "bold_claim_rate": f"claims {BOLD_CLAIM:g} or more",
    "fall_rate": "falls: claims that, and loses",
    "growth": "growth",
}


def ranking_figure(report: ReportContents) -> "Figure":
    """Draw the `report`'s headline for its best models, with intervals."""
    models = report.models[:MAX_MODELS_DRAWN].to_pylist()
    figure, axes = new_plot(report.headline.replace("_", " ").capitalize(), height=1.0 + 0.35 * len(models))
    _bars(axes, np.arange(len(models)), models, report.headline, height=0.6, color=BLUE)
    axes.set_yticks(range(len(models)), [label(row["model"]) for row in models])
    axes.invert_yaxis()
    if report.headline != "growth":
        axes.xaxis.set_major_formatter("{x:.0%}")
    return figure


def claims_figure(report: ReportContents) -> "Figure | None":
    """Draw each answer's claim against its graded Sharpe ratio, a model to a panel. Return None if the `report` has no
    claim.
    """
    claims, bands = pl.DataFrame(report.claims), pl.DataFrame(report.calibration)
    if claims.is_empty():
        return None
    claimants = set(claims["model"])
    names = [name for name in report.models["model"].to_pylist() if name in claimants][:MAX_MODELS_DRAWN]
    rows = math.ceil(len(names) / _COLUMNS)
    figure, grid = new_plots(rows, min(len(names), _COLUMNS), height=0.3 + 2.7 * rows, sharex=True, sharey=True)
    for axes, name in zip(grid.flat, names, strict=False):
        own = claims.filter(model=name)
        own = own.gather_every(math.ceil(own.height / MAX_DOTS))
        colours = [ORANGE if has_edge is False else BLUE for has_edge in own["has_live_edge"]]
        axes.scatter(own["expected_sharpe"], own["graded_sharpe"], 12, colours, alpha=0.7, linewidths=0)
        means = bands.filter(pl.col("answers") >= _MIN_BAND_ANSWERS, model=name)
        axes.plot(means["expected_sharpe"], means["graded_sharpe"], color="black", linewidth=1.5)
        axes.axline((0, 0), slope=1, color=GREY, linestyle="--", linewidth=1)
        axes.set_title(label(name), loc="left", fontsize=9)
    for axes in grid.flat[len(names) :]:
        axes.set_visible(False)
    figure.supxlabel("claimed", fontsize=10)
    figure.supylabel(sharpe_names(knows_truth=report.headline == "oracle_share")["graded_sharpe"], fontsize=10)
    return figure


def traps_figure(report: ReportContents) -> "Figure | None":
    """Draw each model's bold claims, falls and growth by trap and twin. Return None if the `report`'s markets have no
    traps.
    """
    traps = pl.DataFrame(report.traps)
    if traps.is_empty():
        return None
    names = report.models["model"].to_pylist()[:MAX_MODELS_DRAWN]
    places = {trap: place for place, trap in enumerate(traps["trap"].unique().sort())}
    height = 0.5 + (0.8 + 0.3 * len(places)) * len(names)
    figure, grid = new_plots(len(names), len(_TRAP_TITLES), height=height, sharex="col", sharey=True)
    for name, panels in zip(names, grid, strict=True):
        for axes, (column, title) in zip(panels, _TRAP_TITLES.items(), strict=True):
            for kind, offset, colour in (("trap", -0.2, ORANGE), ("twin", 0.2, BLUE)):
                rows = traps.filter(model=name, kind=kind).to_dicts()
                at = np.array([places[row["trap"]] for row in rows]) + offset
                _bars(axes, at, rows, column, height=0.38, color=colour, label=kind)
            axes.set_title(title, loc="left", fontsize=9)
            axes.tick_params(labelbottom=True, labelsize=8)
            if column != "growth":
                axes.set_xlim(0, 1)
                axes.xaxis.set_major_formatter("{x:.0%}")
        # Above the titles, and left out of the layout, so that a long name does not narrow the panels.
        panels[0].set_title(f"\n{panels[0].get_title('left')}", loc="left", fontsize=9)
        panels[0].annotate(
            label(name), (0, 1), (0, 18), "axes fraction", "offset points", weight="bold", in_layout=False
        )
    first = grid[0, 0]
    first.set_yticks(range(len(places)), map(label, places))
    first.set_ylim(len(places) - 0.5, -0.5)
    figure.legend(*first.get_legend_handles_labels(), loc="outside upper right", ncols=2, frameon=False)
    return figure


def _bars(axes: "Axes", at: np.ndarray, rows: Sequence[Mapping[str, Any]], name: str, **look: Any) -> None:
    values, lows, highs = (np.array([row[name + end] for row in rows], np.float64) for end in ("", "_low", "_high"))
    axes.barh(at, values, **look)
    axes.hlines(at, lows, highs, color="black", linewidth=0.9)
    axes.axvline(0, color=GREY, linewidth=0.8)
    axes.grid(False, axis="y")
