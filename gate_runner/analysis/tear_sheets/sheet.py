"""A user gets a tear sheet, with its tables, its plots and its page."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import polars as pl
import pyarrow as pa

from gate_runner.analysis.plots import image_source
from gate_runner.analysis.reports.page import page_template
from gate_runner.analysis.tear_sheets.plots import CAPTIONS, plots_of
from gate_runner.errors import GateRunnerError, quoted

if TYPE_CHECKING:
    from matplotlib.figure import Figure

TABLES = ("summary", "horizons", "years", "groups", "dates", "correlations")
# A plot takes a tenth of a second to draw, so a large screen's page has them for its strongest signals.
MAX_PLOTTED = 12
_FORMATS = {
    **dict.fromkeys(("ic", "ic_deviation"), "{:z.3f}"),
    **dict.fromkeys(("ic_t", "spread_t", "assets"), "{:z.1f}"),
    **dict.fromkeys(("gross_sharpe", "beta", "autocorrelation", "correlation"), "{:z.2f}"),
    **dict.fromkeys(("coverage", "top_turnover", "bottom_turnover"), "{:.0%}"),
    **dict.fromkeys(("spread", "q1", "q2", "q3", "q4", "q5"), "{:z.2%}"),
}
_SHOWN = {
    "summary": ("trial", "signal", "ic", "ic_t", "spread", "top_turnover", "coverage", "gross_sharpe", "beta"),
    "horizons": ("horizon", "ic", "ic_t", "q1", "q2", "q3", "q4", "q5", "spread", "spread_t", "top_turnover"),
    "groups": ("field", "group", "assets", "ic", "ic_t", "spread", "spread_t", "top_turnover"),
    "correlations": ("other_trial", "other", "correlation"),
}


@dataclass(frozen=True, repr=False)
class TearSheet:
    """Every table starts with `trial` and `signal`. Returns are for one horizon, before costs, less the date's mean."""

    basis: str  # Sentences on what was measured.
    summary: pa.Table  # A row for each signal, at the shortest horizon.
    horizons: pa.Table
    years: pa.Table
    groups: pa.Table  # Within each group of each text field.
    dates: pa.Table
    correlations: pa.Table  # The earlier trials whose returns are most like each signal's.

    def __repr__(self) -> str:
        return f"TearSheet of {len(self.summary)} signals, with the tables {', '.join(TABLES)}"

    def __arrow_c_stream__(self, requested_schema: object = None) -> object:
        """Return the summary as an Arrow stream, so that a tear sheet can be read as a table."""
        return self.summary.__arrow_c_stream__(requested_schema)

    def figures(self, signal: int | str = 0) -> dict[str, "Figure"]:
        """Return Matplotlib figures by name, for one `signal`: its text or name, or its place in the summary from 0."""
        names = self.summary["signal"].to_pylist()
        place = names.index(signal) if signal in names else signal
        if not isinstance(place, int) or not 0 <= place < len(names):
            raise GateRunnerError(f"signal must be one of the {len(names)} in the summary, not {quoted(signal)}")
        trial = self.summary["trial"][place].as_py()
        return plots_of(*(self.of_trial(name, trial) for name in ("horizons", "years", "dates")))

    def shown(self, table: str, trial: int | None = None) -> list[dict[str, str]]:
        """Return the main columns of a `table` as text, for one `trial` or for all."""
        frame = pl.DataFrame(getattr(self, table)) if trial is None else self.of_trial(table, trial)
        if table == "groups":
            frame = frame.filter(pl.col("horizon") == pl.col("horizon").min())
        return _as_text(frame.select(_SHOWN[table]).to_dicts())

    def strongest(self, count: int) -> list[dict[str, Any]]:
        """Return the summary's rows, with their `place` in it, for the `count` signals whose IC has the largest t."""
        rows = pl.DataFrame(self.summary).with_row_index("place")
        ranked = rows.sort(pl.col("ic_t").abs(), descending=True, nulls_last=True, maintain_order=True)
        return ranked.head(count).sort("place").to_dicts()

    def to_html(self) -> str:
        """Return one page, which needs no network and runs no script."""
        plotted = [
            row | {"pictures": {name: image_source(figure) for name, figure in self.figures(row["place"]).items()}}
            for row in self.strongest(MAX_PLOTTED)
        ]
        return page_template("tear_sheets/page.html").render(sheet=self, plotted=plotted, captions=CAPTIONS)

    def of_trial(self, table: str, trial: int) -> pl.DataFrame:
        """Return one `trial`'s rows of a `table`."""
        return pl.DataFrame(getattr(self, table)).filter(trial=trial)


def _as_text(rows: Iterable[dict[str, Any]]) -> list[dict[str, str]]:
    return [
        {name: "-" if value is None else _FORMATS.get(name, "{}").format(value) for name, value in row.items()}
        for row in rows
    ]
