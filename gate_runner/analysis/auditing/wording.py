"""How an audit is put into words, on the page and in the terminal alike."""

import pyarrow as pa

from gate_runner.analysis.auditing.cautions import fades_with_delay
from gate_runner.analysis.auditing.figures import Row
from gate_runner.errors import quoted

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
