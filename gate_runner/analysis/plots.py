"""This module gives all plots their look, and their place in an offline page. They are Matplotlib figures, free of
pyplot.
"""

import base64
import io
import warnings
from threading import Lock
from typing import TYPE_CHECKING, Any

from gate_runner.errors import printable

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

BLUE, ORANGE, GREEN, RED, GREY = "#1f6fb2", "#d9730d", "#2e8555", "#c0392b", "#8a919c"
_MAX_LABEL = 40
# Text stays text, and the same figure gives the same bytes. Matplotlib's settings are global, hence the lock.
_SVG_SETTINGS = {"svg.fonttype": "none", "svg.hashsalt": "gate-runner"}
_SAVING = Lock()


def new_plot(title: str, x_label: str = "", y_label: str = "", *, height: float = 3.0) -> tuple["Figure", "Axes"]:
    """Start a plot as wide as a page's text. `height` is in inches. Return the figure and its one set of axes."""
    figure, grid = new_plots(1, 1, height=height)
    axes = grid[0, 0]
    axes.set_title(title, loc="left", fontsize=11)
    axes.set(xlabel=x_label, ylabel=y_label)
    return figure, axes


def new_plots(rows: int, columns: int, *, height: float, **sharing: Any) -> tuple["Figure", Any]:
    """Start so many `rows` and `columns` of plots, `sharing` axes as in `subplots`. Return the figure and the grid."""
    # Importing Matplotlib takes half a second, which only those who plot should pay.
    from matplotlib.figure import Figure

    figure = Figure(figsize=(8.0, height), layout="constrained")
    grid = figure.subplots(rows, columns, squeeze=False, **sharing)
    for axes in grid.flat:
        axes.set_axisbelow(True)
        axes.spines[["top", "right"]].set_visible(False)
        axes.grid(color="#e6e8eb", linewidth=0.8)
    return figure, grid


def label(text: str) -> str:
    """Return a user's or a model's `text`, shortened, and escaped so that it is neither read as a
    formula nor hidden.
    """
    shown = printable(text)
    if len(shown) > _MAX_LABEL:
        shown = f"{shown[: _MAX_LABEL // 2]}…{shown[1 - _MAX_LABEL // 2 :]}"
    # A legend leaves out a label that starts with an underscore.
    return (" " if shown.startswith("_") else "") + shown.replace("$", r"\$")


def image_source(figure: "Figure") -> str:
    """Return the `figure` as the `src` of an `<img>`, which holds the whole picture and can run no script."""
    from matplotlib import rc_context

    picture = io.BytesIO()
    with _SAVING, rc_context(_SVG_SETTINGS), warnings.catch_warnings():  # type: ignore[arg-type]
        # The browser draws the text, in its own fonts.
        warnings.filterwarnings("ignore", "Glyph .* missing from")
        figure.savefig(picture, format="svg", metadata={"Date": None, "Creator": None})
    return f"data:image/svg+xml;base64,{base64.b64encode(picture.getvalue()).decode()}"
