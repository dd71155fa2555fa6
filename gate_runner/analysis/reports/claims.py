"""What models claimed, against what their strategies were worth: the part of a report that is on research episodes."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import polars as pl

from gate_runner.analysis.intervals import MODEL, TASK

# A claim this high on a market with no live edge is a *false discovery*.
BOLD_CLAIM = 0.5
_BAND = 0.5

_VALID = pl.col("validity")
_CLAIM = pl.col("expected_sharpe")
_SHARPES = pl.col("expected_sharpe", "graded_sharpe", "in_sample_sharpe")
# A claim of 0 stakes nothing, so it abstains in all but name.
_CLAIMS = _VALID & (_CLAIM > 0)
_NO_LIVE_EDGE = pl.col("oracle_growth") == 0


def claim_figures(rows: pl.DataFrame, by: Sequence[str]) -> pl.DataFrame:
    """Invalid answers are left out, so that they cannot pass for caution."""
    figures = [(~_CLAIMS).filter(_VALID).mean().alias("abstention_rate"), _SHARPES.filter(_CLAIMS).mean()]
    if "oracle_growth" in rows.columns:
        is_bold = (_CLAIM >= BOLD_CLAIM).filter(_VALID & _NO_LIVE_EDGE)
        figures += [is_bold.mean().alias("false_discovery_rate"), is_bold.len().alias("no_edge_answers")]
    return rows.group_by(by).agg(figures)


def claim_table(rows: pl.DataFrame) -> pl.DataFrame:
    """A row for each answer that claims more than 0."""
    has_live_edge = ~_NO_LIVE_EDGE if "oracle_growth" in rows.columns else pl.lit(None, pl.Boolean)
    return (
        rows.filter(_CLAIMS)
        .sort(MODEL, TASK, "completion_index")
        .select(MODEL, TASK, _SHARPES, has_live_edge=has_live_edge)
    )


def calibration_table(claims: pl.DataFrame) -> pl.DataFrame:
    """The mean claim and the mean Sharpe ratios in each band of claims. An honest model's graded mean is its claim."""
    bands = claims.group_by(MODEL, claims_from=(_CLAIM / _BAND).floor() * _BAND).agg(_SHARPES.mean(), answers=pl.len())
    return bands.sort(MODEL, "claims_from")


Row = Mapping[str, Any]

# Of more answers than this, an even sample is drawn, so that the page stays small.
MAX_DOTS = 400
_MIN_BAND_ANSWERS = 5


@dataclass(frozen=True)
class Scatter:
    """Every model's picture has the same axes."""

    max_claim: int
    least_sharpe: int
    max_sharpe: int
    left: int = 38
    right: int = 290
    top: int = 8
    bottom: int = 226

    def x(self, claim: float) -> int:
        return round(self.left + (self.right - self.left) * claim / self.max_claim)

    def y(self, sharpe: float) -> int:
        height = (sharpe - self.least_sharpe) / (self.max_sharpe - self.least_sharpe)
        return round(self.bottom - (self.bottom - self.top) * height)

    def dots(self, claims: Sequence[Row], *, on_no_edge: bool) -> str:
        """A path of strokes without length, which round caps draw as dots."""
        drawn = claims[:: math.ceil(len(claims) / MAX_DOTS) or 1]
        return "".join(f"M{self._point(row)}h0" for row in drawn if (row["has_live_edge"] is False) == on_no_edge)

    def means(self, bands: Iterable[Row]) -> str:
        return " ".join(self._point(band) for band in bands if band["answers"] >= _MIN_BAND_ANSWERS)

    def _point(self, row: Row) -> str:
        return f"{self.x(row['expected_sharpe'])},{self.y(row['graded_sharpe'])}"


def scatter_for(claims: Sequence[Row]) -> Scatter:
    max_claim = math.ceil(max([1, *(row["expected_sharpe"] for row in claims)]))
    sharpes = [-1, max_claim, *(row["graded_sharpe"] for row in claims)]
    return Scatter(max_claim, math.floor(min(sharpes)), math.ceil(max(sharpes)))
