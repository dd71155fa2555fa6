"""What a report holds, for the page and the terminal to show."""

from dataclasses import dataclass

import pyarrow as pa

from gate_runner.analysis.figures import headline_in
from gate_runner.records.identity import Identity

# Pairs grow with the square of the models, so beyond this many only neighbours in rank are compared unasked.
MOST_MODELS_ALL_PAIRED = 10


@dataclass(frozen=True)
class ReportContents:
    """`docs/analysis.md` describes the tables. One that does not apply has no rows."""

    models: pa.Table
    pairs: pa.Table
    gates: pa.Table
    errors: pa.Table
    edges: pa.Table
    baselines: pa.Table
    warnings: list[str]
    identity: Identity
    claims: pa.Table
    calibration: pa.Table

    @property
    def headline(self) -> str:
        """The column of `models` that ranks them."""
        return headline_in(self.models.column_names)

    @property
    def has_claims(self) -> bool:
        """Whether answers are paid for what they claim, and not by the gates."""
        return "growth" in self.models.column_names
