"""A *timing* signal has one value on each date, so it is ranked among its own earlier values, and not among assets.

What it times is an equal-weighted basket of the assets that have a value. Each return is measured from the mean of
those from its own date on. The mean of all dates would hold the past, and so make any price's level seem to predict.
"""

import numpy as np
import polars as pl

from gate_runner._runtime.kernels import Floats, Integers, compiled

# A value is ranked once it has this many before it.
WARM_UP = 20


@compiled
def ranks_in_past(values: Floats) -> Floats:
    """Return the share of the earlier `values` that are below each, less the share that are above it."""
    ranks = np.zeros(len(values))
    for place in range(1, len(values)):
        for earlier in range(place):
            ranks[place] += np.sign(values[place] - values[earlier])
        ranks[place] /= place
    return ranks


def basket_returns(levels: Floats, is_member: np.ndarray, fills: Integers, horizon: int) -> Floats:
    """Return the members' mean return over a `horizon` from each of the `fills`. `is_member` is by [fill, asset]."""
    with np.errstate(invalid="ignore", divide="ignore"):
        returns = np.where(is_member, levels[fills + horizon] / levels[fills] - 1, 0.0)
    means: Floats = returns.sum(axis=1) / is_member.sum(axis=1)
    return means


def timing_figures(ranks: Floats, returns: Floats, earlier: Integers, quantiles: int) -> tuple[Floats, ...]:
    """Return each date's part in the IC, in each quantile's return and turnover, and in the ranks' autocorrelation.

    The mean of each over the dates is that figure. `earlier` has each date's place a horizon before, or −1.
    """
    members = np.minimum(((ranks + 1) / 2 * quantiles).astype(np.int64), quantiles - 1)[:, None] == np.arange(quantiles)
    outcomes, centred = _less_later_mean(pl.Series(returns).rank().to_numpy()), ranks - ranks.mean()
    has_earlier = np.where(earlier < 0, np.nan, 1.0)
    with np.errstate(invalid="ignore", divide="ignore"):
        parts = members / members.mean(axis=0)
        return (
            ranks * outcomes / np.sqrt(np.mean(ranks**2) * np.mean(outcomes**2)),
            parts * _less_later_mean(returns)[:, None],
            parts * ~members[earlier] * has_earlier[:, None],
            centred * centred[earlier] / np.mean(centred**2) * has_earlier,
        )


def _less_later_mean(values: Floats) -> Floats:
    gaps: Floats = values - (values[::-1].cumsum() / np.arange(1, len(values) + 1))[::-1]
    return gaps
