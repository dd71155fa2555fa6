"""This module puts an audit's verdict and cautions into words, for the page and the terminal alike."""

from collections.abc import Iterator

import numpy as np
import polars as pl
import pyarrow as pa

from gate_runner.analysis.audits.tables import MAX_INFLATION, Row
from gate_runner.backtesting.benchmark_sets import STATE_FUNDING
from gate_runner.backtesting.units import MAX_VOLATILITY
from gate_runner.errors import quoted
from gate_runner.grading.track import ruined_period
from gate_runner.ingest.sheet import listing
from gate_runner.verdicts.best import DELISTING, ENDING, JUMP
from gate_runner.verdicts.decision import Decision
from gate_runner.verdicts.loadings import shown_loadings
from gate_runner.verdicts.significance import LEVEL, Judgement

_IMPLAUSIBLE_SHARPE = 4.0
_CRASH_SKEW = -1.5
_MAX_WINNING = 0.8
_MIN_GROWTH_CHANGE = 0.001
_MIN_SHARPE_CHANGE = 0.05
_SHORT_YEARS = 2.0


def cautions(judgement: Judgement, summary: Row, events: pl.DataFrame) -> list[str]:
    return [*_on_events(events), *_on_the_best(judgement, summary), *_on_the_search(judgement, summary)]


def _on_events(events: pl.DataFrame) -> Iterator[str]:
    words = {
        JUMP: "the best held these through a suspect jump",
        DELISTING: "the best held these when they were delisted",
        ENDING: "the best held these when their prices ended, and sold at the last close, with no delisting_return",
    }
    for kind, opening in words.items():
        if held := events.filter(pl.col("weight") != 0, kind=kind).to_dicts():
            yield f"{opening}: {listing([_event(row) for row in held])}"


def _event(row: Row) -> str:
    earned = "" if row["return"] is None else f"a return of {row['return']:.0%} on "
    return f"{row['symbol']} on {row['date']} ({earned}a weight of {row['weight']:.1%})"


def _on_the_best(judgement: Judgement, summary: Row) -> Iterator[str]:
    evidence = judgement.evidence
    best = judgement.best
    returns = judgement.history.returns[best, judgement.history.life(best)]
    if summary["sharpe"] > _IMPLAUSIBLE_SHARPE:
        yield "so high a Sharpe is rarely real: look for look-ahead, missing costs, stale prices or interest on cash"
    if summary["volatility"] > MAX_VOLATILITY:
        yield f"the best's volatility is {summary['volatility']:.0%} a year: check that its column is not in percent"
    if evidence.inflation[best] > MAX_INFLATION:
        yield (
            "the best's returns are autocorrelated, as smoothed or stale prices are, so its Sharpe and volatility "
            "flatter it; the tests and the interval allow for this"
        )
    winning = np.count_nonzero(returns > 0) / np.count_nonzero(returns)
    if summary["skew"] < _CRASH_SKEW or winning > _MAX_WINNING:
        yield (
            f"the best gains in {winning:.0%} of its periods, with a skew of {summary['skew']:.1f}, as a seller of "
            "insurance might: no test can allow for a crash that is not in the record"
        )
    if judgement.history.cash and (unclear := [one.name for one in judgement.history.benchmarks if one.is_unclear]):
        yield f"the figures charge cash to {listing(unclear)}, as to a market; if that is wrong, {STATE_FUNDING}"
    if evidence.is_stale[best]:
        yield (
            "the best moves with the benchmark's neighbouring periods, so its beta and alpha count those too: "
            "check that the dates line up"
        )
    if (years := summary["periods"] / summary["periods_per_year"]) < _SHORT_YEARS:
        yield f"the best has only {years:.1f} years of returns, which is too few to have met many kinds of market"


def _on_the_search(judgement: Judgement, summary: Row) -> Iterator[str]:
    names = np.array(judgement.history.names, dtype=object)
    is_tested = judgement.evidence.is_tested
    if not is_tested.all():
        yield (
            f"these are not tested, since they never vary{' but with the benchmark' * bool(summary['against'])} or "
            f"have fewer than {judgement.history.min_periods} returns that are not 0: "
            f"{listing(names[~is_tested].tolist())}"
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
SKILL, LUCK, NO_VERDICT = "Unlikely to be luck", "Could be luck", "No verdict"
UNSEEN = (
    "An audit cannot see trials that you did not count, look-ahead or survivorship in your data, costs that are "
    "missing from it, or a crash that has not happened yet."
)


def headline(verdict: Decision) -> str:
    if verdict.significant is None:
        return f"{NO_VERDICT}: {'. Also, '.join(map(str, verdict.doubts))}"
    return SKILL if verdict.significant else LUCK


def first_line(verdict: Decision) -> str | None:
    """Return what must be said before any figure: that the best was ruined, or that caps took most of its size."""
    history, best = verdict.judgement.history, verdict.judgement.best
    if verdict.best is None:
        return None
    if (ruined := ruined_period(history.returns[best])) is not None:
        return f"The account lost everything on {history.dates[ruined]}, and ended there."
    return verdict.best.caps.first_line if verdict.best.caps else None


def reasons(summary: Row, verdict: Decision) -> str:
    trials = summary["trials"]
    best = quoted(summary["best"], 80) + (f", the best of {trials:,} trials," if trials > 1 else "")
    after = f" after its beta to {quoted(summary['against'])}" if summary["against"] else ""
    if (history := verdict.judgement.history).other_benchmarks:
        *names, last = (quoted(one.name) for one in history.benchmarks)
        after = f" after its loadings on {', '.join(names)} and {last}"
    sentences = [f"{best} has a Sharpe of {summary['sharpe']:.2f}{after}."]
    if summary["blend_of"]:
        sentences.append(f"It moves as a blend of {summary['blend_of']:,} others, so it faces the bar for blends.")
    sentences += [f"It is not significant {case}, and the verdict allows for that." for case in verdict.failures]
    sentences.append(
        f"With no skill, {'such a search' if trials > 1 else 'one trial'} would do as well with a probability "
        f"{'under 0.001' if summary['p_value'] < 0.001 else 'of ' + chance(summary['p_value'])}."
    )
    if summary["delayed_sharpe"] is not None:
        sentences.append(f"Traded one session later, its Sharpe is {summary['delayed_sharpe']:.2f}.")
    for outcome in verdict.outcomes:
        if outcome.case in verdict.held:
            continue
        regrows = abs(outcome.growth - summary["growth"]) >= _MIN_GROWTH_CHANGE
        if regrows or abs(outcome.sharpe - summary["sharpe"]) >= _MIN_SHARPE_CHANGE:
            grows = f", and it grows {outcome.growth:.1%} a year, not {summary['growth']:.1%}" if regrows else ""
            sentences.append(f"{outcome.case[0].upper()}{outcome.case[1:]}, its Sharpe is {outcome.sharpe:.2f}{grows}.")
    if summary["significant"] and trials == summary["strategies"]:
        sentences.append("This holds only if you tried nothing else: if you did, give --trials.")
    return " ".join(sentences)


def chance(probability: float) -> str:
    return "< 0.001" if probability < 0.001 else f"{probability:.3f}"


def best_figures(summary: Row, loadings: pa.Table) -> list[Row]:
    hurdle = f"{summary['hurdle']:g}"
    interval = f"95% interval {summary['sharpe_low']:.2f} to {summary['sharpe_high']:.2f}, ignoring the search"
    years = summary["periods"] / summary["periods_per_year"]
    record = f"in a record from {summary['first_date']} to {summary['last_date']}"
    least = "never" if summary["least_years"] is None else f"{summary['least_years']:,.2f} years"
    beta = "loadings" if len(loadings) > 1 else "beta"
    rows = [("Sharpe" + f" after {beta}" * bool(summary["against"]), f"{summary['sharpe']:.2f}", interval)]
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
        beside = f"compounded; the {'first ' * (len(loadings) > 1)}benchmark's is {summary['benchmark_growth']:.1%}"
        rows += [
            (f"Sharpe before {beta}", f"{summary['own_sharpe']:.2f}", "of its own returns"),
            ("Alpha a year", f"{summary['alpha']:.1%}", f"the mean return that is left after {beta}"),
            *((row["figure"], row["value"], row["meaning"]) for row in shown_loadings(loadings.to_pylist())),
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
            ("p-value", chance(summary["p_value"]), "significant at 0.05 or less"),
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


def event_rows(events: pa.Table) -> list[Row]:
    return [
        {
            "symbol": row["symbol"],
            "date": str(row["date"]),
            "event": row["kind"] + (f", like {row['looks_like']}" if row["looks_like"] else ""),
            "return": "-" if row["return"] is None else f"{row['return']:.1%}",
            "the best's weight": f"{row['weight']:.1%}",
        }
        for row in events.to_pylist()
    ]


def _rows(rows: list[tuple[str, str, str]]) -> list[Row]:
    return [dict(zip(("figure", "value", "meaning"), row, strict=True)) for row in rows]
