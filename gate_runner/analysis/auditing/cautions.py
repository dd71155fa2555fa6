"""What the verdict rests on, where these returns give reason to doubt it."""

from collections.abc import Iterator

import numpy as np

from gate_runner.analysis.auditing.figures import Row
from gate_runner.analysis.auditing.history import LEAST_PERIODS
from gate_runner.analysis.auditing.judgement import LEVEL, Judgement
from gate_runner.analysis.auditing.units import MOST_VOLATILITY
from gate_runner.errors import quoted
from gate_runner.markets.user.sheet import listing

_IMPLAUSIBLE_SHARPE = 4.0
_SMOOTH_INFLATION = 2.0
_CRASH_SKEW = -1.5
_MOST_WINNING = 0.8
_STALE_BETA = 0.25
_SHORT_YEARS = 2.0


def cautions(judgement: Judgement, summary: Row) -> list[str]:
    return [*_on_delay(summary), *_on_the_best(judgement, summary), *_on_the_search(judgement, summary)]


def fades_with_delay(summary: Row) -> bool:
    """Weights that are significant only if they trade on time, and lose over half of their Sharpe if not."""
    if summary["delayed_sharpe"] is None or not summary["significant"]:
        return False
    return bool(summary["delayed_sharpe"] < summary["sharpe"] / 2)


def _on_delay(summary: Row) -> Iterator[str]:
    if fades_with_delay(summary):
        yield (
            "most of the Sharpe is lost with one more session of delay: either the weights use prices that were not "
            "known when they trade, or the edge is too brief to rely on. If they need their date's own close, "
            "pass --delay 1"
        )


def _on_the_best(judgement: Judgement, summary: Row) -> Iterator[str]:
    evidence = judgement.evidence
    best = judgement.best
    returns = judgement.history.returns[best, judgement.history.life(best)]
    if summary["sharpe"] > _IMPLAUSIBLE_SHARPE:
        yield "so high a Sharpe is rarely real: look for look-ahead, missing costs, stale prices or interest on cash"
    if summary["volatility"] > MOST_VOLATILITY:
        yield f"the best's volatility is {summary['volatility']:.0%} a year: check that its column is not in percent"
    if evidence.inflation[best] > _SMOOTH_INFLATION:
        yield (
            "the best's returns are autocorrelated, as smoothed or stale prices are, so its Sharpe, PSR and DSR "
            "flatter it; the p-value and the interval allow for this"
        )
    winning = np.count_nonzero(returns > 0) / np.count_nonzero(returns)
    if summary["skew"] < _CRASH_SKEW or winning > _MOST_WINNING:
        yield (
            f"the best gains in {winning:.0%} of its periods, with a skew of {summary['skew']:.1f}, as a seller of "
            "insurance might: no test can allow for a crash that is not in the record"
        )
    if summary["beta"] is not None and evidence.stale_beta[best] - summary["beta"] > _STALE_BETA:
        yield (
            f"with the benchmark's neighbouring periods, the best's beta is {evidence.stale_beta[best]:.2f}, not "
            f"{summary['beta']:.2f}: check that the dates line up; the p-value allows for this, but alpha does not"
        )
    if (years := summary["periods"] / summary["periods_per_year"]) < _SHORT_YEARS:
        yield f"the best has only {years:.1f} years of returns, which is too few to have met many kinds of market"


def _on_the_search(judgement: Judgement, summary: Row) -> Iterator[str]:
    names = np.array(judgement.history.names, dtype=object)
    is_tested = judgement.evidence.is_tested
    if not is_tested.all():
        yield (
            f"these are not tested, since they never vary{' but with the benchmark' * bool(summary['against'])} or "
            f"have fewer than {LEAST_PERIODS} returns that are not 0: {listing(names[~is_tested].tolist())}"
        )
    distinct = len({(direction.round(6) + 0.0).tobytes() for direction in judgement.evidence.directions[is_tested]})
    if copies := is_tested.sum() - distinct:
        yield (
            f"some strategies only repeat another, at the same or another leverage ({copies:,} of {len(names):,}): "
            "they add nothing to the search, so do not let them stand for trials that are missing"
        )
    strongest = int(np.nanargmin(judgement.p_values))
    if not judgement.significant and judgement.p_values[strongest] <= LEVEL:
        yield (
            f"{quoted(names[strongest], 80)} is significant (p = {judgement.p_values[strongest]:.2g}), "
            "though the best is not"
        )
