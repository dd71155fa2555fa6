"""What models claimed, against what their strategies were worth: the tables of a report on research episodes."""

from collections.abc import Sequence

import polars as pl

from gate_runner.analysis.figures import MODEL, TASK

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
