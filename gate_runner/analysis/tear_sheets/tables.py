"""A signal's figures by date are summed up by horizon, quantile, year and group."""

import math
from typing import Any

import numpy as np
import polars as pl
from scipy.fft import dct
from scipy.special import ndtri, stdtr

from gate_runner._runtime.kernels import Floats
from gate_runner.grading.sharpe import NO_MOVEMENT, shape_of
from gate_runner.tools.study import QUANTILES, ByDate, Measures, Outcomes

QUANTILE_COLUMNS = tuple(f"q{number}" for number in range(1, QUANTILES + 1))
_FIGURES = ("ic", "ic_deviation", "ic_t", "spread", "spread_t", *QUANTILE_COLUMNS)
_FIGURES += ("bottom_turnover", "top_turnover", "autocorrelation")
_GROUP_SCHEMA = {"field": pl.String, "group": pl.String, "horizon": pl.Int64, "assets": pl.Float64}
# Beyond this, a p-value underflows.
_MAX_T = 37.0


def tables_of(measures: Measures, outcomes: Outcomes, year: int) -> dict[str, pl.DataFrame]:
    """Return one signal's tables, by name. `year` is the number of sessions in one."""
    horizons = _by_horizon(measures.whole, 0, measures, outcomes)
    dates = _by_date(measures, outcomes)
    tables = {
        "summary": pl.DataFrame([_summary(measures, horizons[0], outcomes, year)]),
        "horizons": pl.DataFrame(horizons),
        "years": _by_year(measures, outcomes),
        "groups": _by_group(measures, outcomes),
        "dates": dates,
    }
    return {name: table.fill_nan(None) for name, table in tables.items()}


def _summary(measures: Measures, shortest: dict[str, Any], outcomes: Outcomes, year: int) -> dict[str, Any]:
    dates = outcomes.fields.market.dates
    is_held = ~np.isnan(measures.returns)
    return {
        "first_date": dates[measures.rows[0]].item(),
        "last_date": dates[measures.rows[-1]].item(),
        "coverage": float(measures.whole.assets.sum() / measures.listed.sum()),
        **{name: shortest[name] for name in ("horizon", "ic", "ic_t", "spread", "top_turnover")},
        "gross_sharpe": float(shape_of(measures.returns[is_held]).sharpe) * math.sqrt(year),
    }


def _by_horizon(figures: ByDate, group: int, measures: Measures, outcomes: Outcomes) -> list[dict[str, Any]]:
    gap = float(np.median(np.diff(measures.rows)))
    rows = []
    for place, horizon in enumerate(outcomes.horizons):
        ic, returns = figures.ic[place, :, group], figures.returns[place, :, group]
        spreads = _spreads(returns)
        turnover = _mean(figures.turnover[place, :, group])
        values = (
            _mean(ic),
            math.sqrt(_mean((ic - _mean(ic)) ** 2)),
            t_value(ic, horizon / gap),
            _mean(spreads),
            t_value(spreads, horizon / gap),
            *_mean(returns),
            turnover[0],
            turnover[-1],
            _mean(figures.autocorrelation[place, :, group]),
        )
        rows.append({"horizon": horizon} | dict(zip(_FIGURES, map(float, values), strict=True)))
    return rows


def _by_date(measures: Measures, outcomes: Outcomes) -> pl.DataFrame:
    whole = measures.whole
    count = len(outcomes.horizons)
    returns = whole.returns.reshape(-1, QUANTILES)
    return pl.DataFrame(
        {
            "horizon": np.repeat(outcomes.horizons, len(measures.rows)),
            "date": np.tile(outcomes.fields.market.dates[measures.rows], count),
            "assets": np.tile(whole.assets[:, 0], count),
            "coverage": np.tile(whole.assets[:, 0] / measures.listed, count),
            "ic": whole.ic.ravel(),
            "spread": _spreads(returns),
            **dict(zip(QUANTILE_COLUMNS, returns.T, strict=True)),
            "bottom_turnover": whole.turnover[..., 0].ravel(),
            "top_turnover": whole.turnover[..., -1].ravel(),
            "autocorrelation": whole.autocorrelation.ravel(),
        }
    )


def _by_year(measures: Measures, outcomes: Outcomes) -> pl.DataFrame:
    years = outcomes.fields.market.dates[measures.rows].astype("datetime64[Y]").astype(np.int64) + 1970
    labels, starts, counts = np.unique(years, return_index=True, return_counts=True)

    def means(values: Floats) -> Floats:
        known = np.add.reduceat(~np.isnan(values), starts, axis=1, dtype=np.int64)
        totals: Floats = np.add.reduceat(np.nan_to_num(values), starts, axis=1)
        return (totals / np.where(known, known, np.nan)).ravel()

    return pl.DataFrame(
        {
            "horizon": np.repeat(outcomes.horizons, len(labels)),
            "year": np.tile(labels, len(outcomes.horizons)),
            "dates": np.tile(counts, len(outcomes.horizons)),
            "ic": means(measures.whole.ic[..., 0]),
            "spread": means(_spreads(measures.whole.returns[:, :, 0])),
        }
    )


def _by_group(measures: Measures, outcomes: Outcomes) -> pl.DataFrame:
    rows = [
        {"field": field, "group": label, "assets": float(figures.assets[:, group].mean()), **row}
        for field, figures in measures.groups.items()
        for group, label in enumerate(outcomes.fields.market.group_labels[field][: figures.assets.shape[1]])
        if figures.assets[:, group].any()
        for row in _by_horizon(figures, group, measures, outcomes)
    ]
    return pl.DataFrame(rows, _GROUP_SCHEMA | dict.fromkeys(_FIGURES, pl.Float64))


def _spreads(returns: Floats) -> Floats:
    """Return the highest quantile's return less the lowest's, of those that ties do not leave empty."""
    is_known = ~np.isnan(returns)
    ends = np.stack([is_known.argmax(axis=-1), QUANTILES - 1 - is_known[..., ::-1].argmax(axis=-1)], axis=-1)
    spreads: Floats = np.diff(np.take_along_axis(returns, ends, axis=-1))[..., 0]
    return spreads


def _mean(values: Floats) -> Any:
    """Return the mean of the known `values` along the first axis, or NaN if none is known."""
    known = (~np.isnan(values)).sum(axis=0)
    return np.nansum(values, axis=0) / np.where(known, known, np.nan)


def t_value(values: Floats, overlap: float) -> float:
    """Return the t-statistic of the mean of `values`, of which each shares its returns with the next `overlap` − 1.

    The variance comes from the series' slowest cosine waves (Lazarus, Lewis, Stock and Watson, 2018), each far longer
    than the overlap. They may be few, so the result is put on the normal scale, where ±1.96 is 5%. NaN if too short.
    """
    known = values[~np.isnan(values)]
    cosines = int(min(2 * math.sqrt(len(known)), len(known) / (3 * max(overlap, 1))))
    if cosines < 2:
        return math.nan
    waves = dct(known, norm="ortho")
    deviation = max(math.sqrt(np.mean(waves[1 : cosines + 1] ** 2)), NO_MOVEMENT)
    return math.copysign(min(-ndtri(stdtr(cosines, -abs(waves[0]) / deviation)), _MAX_T), waves[0])
