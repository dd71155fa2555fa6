"""The report as one HTML page. Its charts are plain HTML and CSS, and all text is escaped."""

from collections import defaultdict
from typing import TYPE_CHECKING, Any

import pyarrow as pa
from jinja2 import Environment, PackageLoader, StrictUndefined

from gate_runner.analysis.wording import figure, interval, settings_line
from gate_runner.errors import printable

if TYPE_CHECKING:
    from gate_runner.analysis.comparison import Report

_OUTCOME_COLOURS = {
    "passed": "#1b8a5a",
    "dsr": "#3b76c0",
    "pbo": "#7a5fb5",
    "window_tail_score": "#d98a1f",
    "expected_shortfall_ratio": "#c2502f",
    "active_fraction": "#9467bd",
    "active_windows": "#c877b0",
    "mean_active_gross_exposure": "#3aa6b0",
    "validity": "#8a8f98",
}


def render_page(report: "Report") -> str:
    environment = Environment(
        loader=PackageLoader("gate_runner.analysis", "."),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters["printable"] = lambda text: "\n".join(map(printable, text.split("\n")))
    models, pairs = report.models.to_pylist(), report.pairs.to_pylist()
    names = [row["model"] for row in models]
    outcomes = set(report.gates["outcome"].to_pylist())
    gaps = [abs(pair[f"pass_rate_gap{end}"] or 0) for pair in pairs for end in ("", "_low", "_high")]
    return environment.get_template("page.html").render(
        settings=settings_line(report.identity),
        warnings=report.warnings,
        models=models,
        pairs=pairs,
        gap_limit=min(1.0, max([0.05, *gaps])),
        colours={outcome: colour for outcome, colour in _OUTCOME_COLOURS.items() if outcome in outcomes},
        gates=_by_model(report.gates, names),
        errors=_by_model(report.errors, names),
        edges=_by_model(report.edges, names),
        baselines=_by_model(report.baselines, names),
        figure=figure,
        interval=interval,
    )


def _by_model(table: pa.Table, names: list[str]) -> dict[str, list[dict[str, Any]]]:
    rows = defaultdict(list)
    for row in table.to_pylist():
        rows[row["model"]].append(row)
    return {name: rows[name] for name in names if name in rows}
