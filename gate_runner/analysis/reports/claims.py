"""This part of a report, on research episodes, sets what models claimed against what their strategies were worth."""

from collections.abc import Mapping, Sequence

import polars as pl

from gate_runner.analysis.intervals import GROWTH, MODEL, TASK, estimate, frame_of, growth_figures, with_bounds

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
    """Return figures on the claims in `rows`, grouped `by` these columns. Invalid answers are left out, lest they pass
    for caution.
    """
    figures = [(~_CLAIMS).filter(_VALID).mean().alias("abstention_rate"), _SHARPES.filter(_CLAIMS).mean()]
    if "oracle_growth" in rows.columns:
        is_bold = (_CLAIM >= BOLD_CLAIM).filter(_VALID & _NO_LIVE_EDGE)
        figures += [is_bold.mean().alias("false_discovery_rate"), is_bold.len().alias("no_edge_answers")]
    return rows.group_by(by).agg(figures)


def claim_table(rows: pl.DataFrame) -> pl.DataFrame:
    """Return a row for each answer that claims more than 0."""
    has_live_edge = ~_NO_LIVE_EDGE if "oracle_growth" in rows.columns else pl.lit(None, pl.Boolean)
    return (
        rows.filter(_CLAIMS)
        .sort(MODEL, TASK, "completion_index")
        .select(MODEL, TASK, _SHARPES, has_live_edge=has_live_edge)
    )


def calibration_table(claims: pl.DataFrame) -> pl.DataFrame:
    """Return the mean claim and the mean Sharpe ratios in each band of claims. An honest model's graded mean is its
    claim.
    """
    bands = claims.group_by(MODEL, claims_from=(_CLAIM / _BAND).floor() * _BAND).agg(_SHARPES.mean(), answers=pl.len())
    return bands.sort(MODEL, "claims_from")


def trap_table(rows: pl.DataFrame, truth: pl.DataFrame) -> pl.DataFrame:
    """Return each model's bold claims, falls and growth on each trap's and twin's markets. One with two counts under
    both.

    To *fall* is to claim boldly and lose growth. A bold claim alone is no fault, as a trap's market may have an edge.
    """
    if "traps" not in truth.columns:
        return pl.DataFrame()
    marked = pl.concat(
        truth.select(TASK, trap=pl.col(f"{kind}s").str.extract_all(r"\w+"), kind=pl.lit(kind))
        for kind in ("trap", "twin")
    )
    marked = marked.filter(pl.col("trap").list.len() > 0).explode("trap")
    is_bold = _VALID & (_CLAIM >= BOLD_CLAIM)
    tasks = rows.group_by(MODEL, TASK).agg(GROWTH.mean(), is_bold=is_bold.mean(), fell=(is_bold & (GROWTH < 0)).mean())
    keys = ("model", "trap", "kind")
    return frame_of(
        [
            {**dict(zip(keys, key, strict=True)), "tasks": own.height}
            | with_bounds("bold_claim_rate", estimate(own, "is_bold", 1, is_share=True))
            | with_bounds("fall_rate", estimate(own, "fell", 1, is_share=True))
            | growth_figures(own, 1)
            for key, own in tasks.join(marked, on="as_of_index").sort(*keys, TASK).group_by(keys, maintain_order=True)
        ]
    )


def episode_table(rows: pl.DataFrame, hidden: Mapping[int, str]) -> pl.DataFrame:
    """Return a row for each of the results' `rows`, in their order. `hidden` says what each task's market hides, if
    known.
    """
    hides = TASK.replace_strict(hidden, default=None, return_dtype=pl.String) if hidden else pl.lit(None, pl.String)
    return rows.select(MODEL, "task_id", TASK, hides.alias("hides"), _SHARPES, "abstained", GROWTH, "error")
