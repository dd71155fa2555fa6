"""This module renders the report as one HTML page. The page runs no script, and all text is escaped."""

from collections.abc import Mapping
from itertools import cycle
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined, Template
from more_itertools import map_reduce

from gate_runner.analysis.plots import BLUE, ORANGE, image_source
from gate_runner.analysis.reports.contents import (
    FALSE_DISCOVERY,
    ReportContents,
    count,
    figure,
    informed_note,
    interval,
    pairs_note,
    settings_line,
    sharpe_names,
)
from gate_runner.analysis.reports.plots import MAX_DOTS, MAX_MODELS_DRAWN, claims_figure, traps_figure
from gate_runner.errors import printable
from gate_runner.grading.gates import GATES
from gate_runner.scoring.evaluator import INVALID_GATE

_GATE_COLOURS = ("#3b76c0", "#d98a1f", "#c2502f", "#9467bd", "#c877b0", "#3aa6b0", "#7a5fb5")
_OUTCOME_COLOURS = {
    "passed": "#1b8a5a",
    **dict(zip((gate.metric for gate in GATES), cycle(_GATE_COLOURS))),
    INVALID_GATE: "#8a8f98",
}


def page_template(name: str) -> Template:
    """Return the template at `name` within this package, which escapes all that it is given."""
    environment = Environment(
        loader=PackageLoader("gate_runner.analysis", "."),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters["printable"] = lambda text: "\n".join(map(printable, text.split("\n")))
    return environment.get_template(name)


def render_page(report: ReportContents, episode_links: Mapping[str, str]) -> str:
    """Return the `report`'s page, with `episode_links` from models' names to the lists of their transcripts."""
    figures = {"claims": claims_figure(report), "traps": traps_figure(report)}
    models = report.models.to_pylist()
    pairs = report.pairs.to_pylist()
    names = [row["model"] for row in models]
    by_model = {}
    for table in ("traps", "gates", "errors", "edges", "baselines"):
        rows = map_reduce(getattr(report, table).to_pylist(), lambda row: row["model"])
        by_model[table] = {name: rows[name] for name in names if name in rows}
    outcomes = set(report.gates["outcome"].to_pylist())
    headline = report.headline
    gap = max([0.05, *map(abs, _ends(pairs, f"{headline}_gap"))])
    gap_limit = gap if report.has_claims else min(1.0, gap)
    return page_template("reports/page.html").render(
        settings=settings_line(report.identity),
        warnings=report.warnings,
        models=models,
        pairs=pairs,
        pairs_note=pairs_note(len(models), len(pairs)),
        informed_note=informed_note(models),
        headline=headline,
        has_claims=report.has_claims,
        knows_truth=headline == "oracle_share",
        span=_axis_limits(models, headline),
        baseline_span=_axis_limits(report.baselines.to_pylist(), headline),
        gap_limit=gap_limit,
        sharpe_names=sharpe_names(knows_truth=headline == "oracle_share"),
        false_discovery=FALSE_DISCOVERY,
        pictures={name: image_source(drawn) for name, drawn in figures.items() if drawn},
        max_models=MAX_MODELS_DRAWN,
        dot_colours={"a live edge": BLUE, "no live edge": ORANGE},
        episode_links=episode_links,
        max_dots=MAX_DOTS,
        colours={outcome: colour for outcome, colour in _OUTCOME_COLOURS.items() if outcome in outcomes},
        **by_model,
        figure=figure,
        interval=interval,
        count=count,
    )


def _ends(rows: list[dict[str, Any]], name: str) -> list[float]:
    return [row.get(name + end) or 0 for row in rows for end in ("", "_low", "_high")]


def _axis_limits(rows: list[dict[str, Any]], name: str) -> tuple[float, float]:
    """Return the ends of a chart's axis. A share may be far below 0, where its bar stops and its figure speaks."""
    values = _ends(rows, name)
    if name == "growth":
        return min([-0.05, *values]), max([0.05, *values])
    return max(-1.0, min([0.0, *values])), 1.0
