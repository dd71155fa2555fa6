"""This module puts an audit's figures into tables. Sharpe ratios and returns here are for a year."""

import math
from typing import Any

import numpy as np
import polars as pl
from scipy.special import ndtri

from gate_runner._runtime.kernels import Floats
from gate_runner.grading.sharpe import (
    Shape,
    expected_maximum_sharpe,
    min_track_record,
    probabilistic_sharpe_ratio,
    shape_of,
    sharpe_variance,
)
from gate_runner.grading.track import drawdowns, log_equity, yearly_growth
from gate_runner.markets.panel import Dates
from gate_runner.verdicts.second_opinions import Splits, Superiority
from gate_runner.verdicts.significance import LEVEL, Judgement

Row = dict[str, Any]
# Autocorrelation that multiplies the variance of a mean by more than this is no chance.
MAX_INFLATION = 1.5


def summary_table(
    judgement: Judgement, best: Row, splits: Splits | None, superiority: Superiority, hurdle: float, stated: Row
) -> pl.DataFrame:
    """Return the audit's one-row summary. `best` is the best strategy's row of `strategy_table`, and `stated` has
    `significant` and the delayed figures.
    """
    history = judgement.history
    benchmark = history.benchmark
    life = history.life(judgement.best)
    row = {
        "best": best["strategy"],
        "significant": stated["significant"],
        "p_value": judgement.p_value,
        **_sharpe_figures(judgement, hurdle),
        **{name: best[name] for name in ("own_sharpe", "alpha", "beta", "growth", "volatility", "max_drawdown")},
        **{name: stated[name] for name in ("delayed_sharpe", "delayed_p_value")},
        "pbo": splits.pbo if splits else None,
        "spa_p_value": superiority.spa_p_value,
        "survivors": int(superiority.survives.sum()),
        "strategies": len(history.names),
        "trials": judgement.trials,
        "blend_of": best["blend_of"],
        "against": benchmark.name if benchmark else None,
        "benchmark_growth": yearly_growth(benchmark.returns[life], history.periods_per_year) if benchmark else None,
        "cash_growth": yearly_growth(history.cash.returns[life], history.periods_per_year) if history.cash else None,
        **{name: best[name] for name in ("first_date", "last_date", "periods")},
        "periods_per_year": history.periods_per_year,
    }
    types = {"against": pl.String, "significant": pl.Boolean}
    return pl.DataFrame([row], schema_overrides=types).cast({pl.Null: pl.Float64})


def _sharpe_figures(judgement: Judgement, hurdle: float) -> Row:
    evidence = judgement.evidence
    best = judgement.best
    year = judgement.history.periods_per_year
    root = math.sqrt(year)
    periods = int(evidence.periods[best])
    shape = Shape(*(values[best] for values in evidence.shape))
    margin = ndtri(1 - LEVEL / 2) * math.sqrt(evidence.inflation[best] * sharpe_variance(shape) / (periods - 1))
    # The published formulas are for independent periods, so those that are clearly not count for less.
    overlap = evidence.inflation[best] if evidence.inflation[best] > MAX_INFLATION else 1.0
    independent = max(2, round(periods / overlap))
    # As under the rules `sized`: the trials' own scatter, but no less than luck alone gives.
    singles = judgement.merit[judgement.is_single]
    scatter = singles.std(ddof=1) / math.sqrt(periods) if len(singles) > 1 else 0
    dispersion = max(scatter, 1 / math.sqrt(independent - 1))
    effective_trials = judgement.luck.effective_trials(LEVEL)

    def deflated(trials: int) -> Floats:
        bar = expected_maximum_sharpe(dispersion, trials) + judgement.gains[best] / math.sqrt(independent - 1)
        return probabilistic_sharpe_ratio(shape, bar, independent)

    figures = {
        "sharpe": shape.sharpe * root,
        "sharpe_low": (shape.sharpe - margin) * root,
        "sharpe_high": (shape.sharpe + margin) * root,
        "luck_sharpe": judgement.luck_sharpe * math.sqrt(overlap),
        "hurdle": hurdle,
        "psr": probabilistic_sharpe_ratio(shape, np.array(hurdle / root), independent),
        "least_years": min_track_record(shape, hurdle / root, 1 - LEVEL) * overlap / year,
        "dsr": deflated(judgement.trials),
        "effective_dsr": deflated(round(effective_trials)),
        "effective_trials": effective_trials,
        "skew": shape.skew,
        "kurtosis": shape.kurtosis,
    }
    return {name: float(value) if np.isfinite(value) else None for name, value in figures.items()}


def strategy_table(judgement: Judgement, superiority: Superiority) -> pl.DataFrame:
    """Return a row for each strategy, with the best first. A strategy that is not tested has no figures."""
    history = judgement.history
    evidence = judgement.evidence
    year = history.periods_per_year
    own = np.full((4, len(history.names)), np.nan)
    for strategy in np.flatnonzero(evidence.is_tested).tolist():
        life = history.life(strategy)
        returns = history.returns[strategy, life]
        shape = shape_of(returns - history.cash.returns[life] if history.cash else returns)
        own[:, strategy] = shape.sharpe, shape.deviation, yearly_growth(returns, year), drawdowns(returns).min()
    early, late = (shape_of(half).sharpe for half in np.array_split(evidence.tested, 2, axis=1))
    if_compared = 1.0 if history.benchmark else np.nan
    figures = {
        "sharpe": evidence.shape.sharpe * math.sqrt(year),
        "p_value": judgement.p_values,
        "own_sharpe": own[0] * math.sqrt(year),
        "alpha": evidence.shape.sharpe * evidence.shape.deviation * year * if_compared,
        "beta": evidence.beta * if_compared,
        "growth": own[2],
        "volatility": own[1] * math.sqrt(year),
        "max_drawdown": 0.0 - own[3],
        "sharpe_early": early * math.sqrt(year),
        "sharpe_late": late * math.sqrt(year),
    }
    has_lived = pl.col("periods") > 0
    table = pl.DataFrame(
        {
            "strategy": history.names,
            "tested": evidence.is_tested,
            "survivor": superiority.survives,
            "blend_of": judgement.parts,
            **{name: np.where(evidence.is_tested, values, np.nan) for name, values in figures.items()},
            "first_date": history.dates[evidence.starts],
            "last_date": history.dates[evidence.ends],
            "periods": evidence.periods,
        },
        nan_to_null=True,
    ).with_columns(pl.when(has_lived).then(pl.col("first_date", "last_date")))
    return table[np.lexsort((-judgement.merit, np.arange(table.height) != judgement.best))]


def period_table(judgement: Judgement) -> pl.DataFrame:
    """Return the best strategy's own returns through its life, beside any benchmark's."""
    history = judgement.history
    life = history.life(judgement.best)
    benchmark = history.benchmark.returns[life] if history.benchmark else None
    table = curve_table(history.dates[life], history.returns[judgement.best, life], benchmark)
    return table.with_columns(cash_return=history.cash.returns[life]) if history.cash else table


def curve_table(dates: Dates, own: Floats, benchmark: Floats | None) -> pl.DataFrame:
    """Return a strategy's `own` returns and any `benchmark`'s, each with its equity and drawdown."""
    columns: Row = {"date": dates}
    for prefix, returns in (("", own), ("benchmark_", benchmark)):
        if returns is not None:
            columns[f"{prefix}return"] = returns
            columns[f"{prefix}equity"] = np.exp(log_equity(returns))
            columns[f"{prefix}drawdown"] = drawdowns(returns)
    return pl.DataFrame(columns)


def year_table(periods: pl.DataFrame) -> pl.DataFrame:
    compounded = (pl.selectors.ends_with("return") + 1).clip(0).product() - 1
    return periods.group_by(year=pl.col("date").dt.year(), maintain_order=True).agg(compounded, periods=pl.len())


def split_table(judgement: Judgement, splits: Splits | None) -> pl.DataFrame:
    """Return a row for each split of the history, or no rows where only one strategy is tested."""
    splits = splits or Splits(np.empty(0, np.int64), *np.empty((3, 0)))
    root = math.sqrt(judgement.history.periods_per_year)
    return pl.DataFrame(
        {
            "winner": pl.Series(judgement.history.names).gather(splits.winner),
            "sharpe_in": splits.sharpe_in * root,
            "sharpe_out": splits.sharpe_out * root,
            "rank_out": splits.rank_out,
        }
    )
