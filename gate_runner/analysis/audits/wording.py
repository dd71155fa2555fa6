"""How an audit's verdict and cautions are put into words, on the page and in the terminal alike."""

from collections.abc import Iterator

import numpy as np
import pyarrow as pa

from gate_runner.analysis.audits.history import MIN_PERIODS
from gate_runner.analysis.audits.series import MAX_VOLATILITY
from gate_runner.analysis.audits.significance import LEVEL, Judgement
from gate_runner.analysis.audits.tables import Row
from gate_runner.errors import quoted
from gate_runner.ingest.sheet import listing

_IMPLAUSIBLE_SHARPE = 4.0
_SMOOTH_INFLATION = 2.0
_CRASH_SKEW = -1.5
_MAX_WINNING = 0.8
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
    if summary["volatility"] > MAX_VOLATILITY:
        yield f"the best's volatility is {summary['volatility']:.0%} a year: check that its column is not in percent"
    if evidence.inflation[best] > _SMOOTH_INFLATION:
        yield (
            "the best's returns are autocorrelated, as smoothed or stale prices are, so its Sharpe, PSR and DSR "
            "flatter it; the p-value and the interval allow for this"
        )
    winning = np.count_nonzero(returns > 0) / np.count_nonzero(returns)
    if summary["skew"] < _CRASH_SKEW or winning > _MAX_WINNING:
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
            f"have fewer than {MIN_PERIODS} returns that are not 0: {listing(names[~is_tested].tolist())}"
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


_LEADERS = 10
SKILL = "Unlikely to be luck"
UNSEEN = (
    "An audit cannot see trials that you did not count, look-ahead or survivorship in your data, costs that are "
    "missing from it, or a crash that has not happened yet."
)


def headline(summary: Row) -> str:
    if fades_with_delay(summary):
        return "Significant as given, but suspect look-ahead"
    return SKILL if summary["significant"] else "Could be luck"


def reasons(summary: Row) -> str:
    trials = summary["trials"]
    best = quoted(summary["best"], 80) + (f", the best of {trials:,} trials," if trials > 1 else "")
    after = f" after its beta to {quoted(summary['against'])}" if summary["against"] else ""
    sentences = [
        f"{best} has a Sharpe of {summary['sharpe']:.2f}{after}.",
        f"With no skill, {'such a search' if trials > 1 else 'one trial'} would do as well with a probability "
        f"{'under 0.001' if summary['p_value'] < 0.001 else 'of ' + chance(summary['p_value'])}.",
    ]
    if summary["delayed_sharpe"] is not None:
        sentences.append(f"Traded one session later, its Sharpe is {summary['delayed_sharpe']:.2f}.")
    if summary["significant"] and trials == summary["strategies"]:
        sentences.append("This holds only if you tried nothing else: if you did, give --trials.")
    if summary["significant"] and not summary["against"]:
        sentences.append("With no benchmark, market exposure counts as skill: give one with --against.")
    return " ".join(sentences)


def chance(probability: float) -> str:
    return "< 0.001" if probability < 0.001 else f"{probability:.3f}"


def best_figures(summary: Row) -> list[Row]:
    hurdle = f"{summary['hurdle']:g}"
    interval = f"95% interval {summary['sharpe_low']:.2f} to {summary['sharpe_high']:.2f}, ignoring the search"
    years = summary["periods"] / summary["periods_per_year"]
    record = f"in a record from {summary['first_date']} to {summary['last_date']}"
    least = "never" if summary["least_years"] is None else f"{summary['least_years']:,.2f} years"
    rows = [("Sharpe" + " after beta" * bool(summary["against"]), f"{summary['sharpe']:.2f}", interval)]
    if summary["delayed_sharpe"] is not None:
        p_value = chance(summary["delayed_p_value"])
        rows.append(("Sharpe, a session later", f"{summary['delayed_sharpe']:.2f}", f"its p-value is {p_value}"))
    rows += [
        ("PSR", f"{summary['psr']:.3f}", f"confidence that the true Sharpe is above {hurdle}, ignoring the search"),
        ("DSR", f"{summary['dsr']:.3f}", f"confidence that it beats the luckiest of {summary['trials']:,}"),
        (
            "DSR, effective trials",
            f"{summary['effective_dsr']:.3f}",
            f"the same, of {summary['effective_trials']:,.0f}",
        ),
        ("Least track record", least, f"for a PSR of 0.95; it has {years:.1f} years"),
    ]
    beside = "compounded"
    if summary["against"]:
        beside = f"compounded; the benchmark's is {summary['benchmark_growth']:.1%}"
        rows += [
            ("Sharpe before beta", f"{summary['own_sharpe']:.2f}", "of its own returns"),
            ("Alpha a year", f"{summary['alpha']:.1%}", "the mean return that is left after beta"),
            ("Beta", f"{summary['beta']:.2f}", "its exposure to the benchmark"),
        ]
    rows += [
        ("Growth a year", f"{summary['growth']:.1%}", beside),
        ("Volatility a year", f"{summary['volatility']:.1%}", f"at {summary['periods_per_year']} periods a year"),
        ("Deepest drawdown", f"{summary['max_drawdown']:.1%}", record),
    ]
    return _rows(rows)


def search_figures(summary: Row) -> list[Row]:
    pbo = "-" if summary["pbo"] is None else f"{summary['pbo']:.3f}"
    return _rows(
        [
            ("p-value", chance(summary["p_value"]), "the verdict: significant at 0.05 or less"),
            ("Trials", f"{summary['trials']:,}", f"{summary['strategies']:,} supplied"),
            ("Effective trials", f"{summary['effective_trials']:,.1f}", "independent trials that are as easy to win"),
            ("Luck's best Sharpe", f"{summary['luck_sharpe']:.2f}", "what such a search finds with no skill"),
            ("PBO", pbo, "how often the winner in sample is below the median out of sample"),
            ("SPA p-value", chance(summary["spa_p_value"]), "Hansen's test that no strategy has skill"),
            ("StepM survivors", f"{summary['survivors']:,}", "strategies that Romano and Wolf's test accepts"),
        ]
    )


def leaders(strategies: pa.Table) -> list[Row]:
    return [
        {
            "strategy": row["strategy"],
            "Sharpe": f"{row['sharpe']:.2f}",
            "p-value": chance(row["p_value"]),
            "growth": f"{row['growth']:.1%}",
            "drawdown": f"{row['max_drawdown']:.1%}",
            "from": str(row["first_date"]),
            "StepM": "survives" if row["survivor"] else "-",
        }
        for row in strategies.slice(0, _LEADERS).to_pylist()
        if row["tested"]
    ]


def _rows(rows: list[tuple[str, str, str]]) -> list[Row]:
    return [dict(zip(("figure", "value", "meaning"), row, strict=True)) for row in rows]
