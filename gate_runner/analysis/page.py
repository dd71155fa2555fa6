"""The report as one HTML page. Its charts are plain HTML and CSS, and all text is escaped."""

from collections import defaultdict
from itertools import cycle
from typing import Any

import pyarrow as pa
from jinja2 import Environment, PackageLoader, StrictUndefined, Template

from gate_runner.analysis.contents import ReportContents
from gate_runner.analysis.wording import count, figure, interval, pairs_note, settings_line
from gate_runner.errors import printable
from gate_runner.evaluator import INVALID_GATE
from gate_runner.grading.gates import GATES

_GATE_COLOURS = ("#3b76c0", "#d98a1f", "#c2502f", "#9467bd", "#c877b0", "#3aa6b0", "#7a5fb5")
_OUTCOME_COLOURS = {
    "passed": "#1b8a5a",
    **dict(zip((gate.metric for gate in GATES), cycle(_GATE_COLOURS))),
    INVALID_GATE: "#8a8f98",
}


def page_template(name: str) -> Template:
    environment = Environment(
        loader=PackageLoader("gate_runner.analysis", "."),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters["printable"] = lambda text: "\n".join(map(printable, text.split("\n")))
    return environment.get_template(name)


def render_page(report: ReportContents) -> str:
    models = report.models.to_pylist()
    pairs = report.pairs.to_pylist()
    names = [row["model"] for row in models]
    outcomes = set(report.gates["outcome"].to_pylist())
    gaps = [abs(pair[f"pass_rate_gap{end}"] or 0) for pair in pairs for end in ("", "_low", "_high")]
    return page_template("page.html").render(
        settings=settings_line(report.identity),
        warnings=report.warnings,
        models=models,
        pairs=pairs,
        pairs_note=pairs_note(len(models), len(pairs)),
        gap_limit=min(1.0, max([0.05, *gaps])),
        colours={outcome: colour for outcome, colour in _OUTCOME_COLOURS.items() if outcome in outcomes},
        gates=_by_model(report.gates, names),
        errors=_by_model(report.errors, names),
        edges=_by_model(report.edges, names),
        baselines=_by_model(report.baselines, names),
        figure=figure,
        interval=interval,
        count=count,
    )


def _by_model(table: pa.Table, names: list[str]) -> dict[str, list[dict[str, Any]]]:
    rows = defaultdict(list)
    for row in table.to_pylist():
        rows[row["model"]].append(row)
    return {name: rows[name] for name in names if name in rows}
