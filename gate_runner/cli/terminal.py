"""This module prints tables in the terminal.

A cell is always plain text: never markup, and never a control sequence.
"""

import json
import re
import sys
from collections.abc import Iterable, Mapping
from itertools import groupby
from typing import Any

import pyarrow as pa
import typer
from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from gate_runner.analysis.explanation import RETURN_PARTS, Explanation
from gate_runner.analysis.intervals import headline_in
from gate_runner.analysis.replay import Replay
from gate_runner.analysis.reports.build import Report
from gate_runner.analysis.reports.contents import (
    FALSE_DISCOVERY,
    TOO_LITTLE_DATA,
    count,
    figure,
    informed_note,
    interval,
    pairs_note,
    settings_line,
    sharpe_names,
    suite_label,
)
from gate_runner.errors import printable

_PIPED_WIDTH = 200
_FIGURE = re.compile(r"\S*%|[-+]?\d*\.\d+")


def show(line: object = "") -> None:
    typer.echo(printable(str(line)))


def show_table(title: str, rows: Iterable[Mapping[str, Any]], figures: Iterable[str] = ()) -> None:
    """Print the `rows`. Columns that look like numbers, and those named in `figures`, are set to the right."""
    if not (listed := list(rows)):
        return
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True)
    for name in listed[0]:
        value = next((row[name] for row in listed if row[name] not in (None, "-")), None)
        is_figure = name in figures or isinstance(value, int | float) or _FIGURE.fullmatch(str(value))
        table.add_column(name.replace("_", " "), justify="right" if is_figure else "left", overflow="fold")
    for row in listed:
        table.add_row(*(Text(_cell(value)) for value in row.values()))
    console = Console(width=None if sys.stdout.isatty() else _PIPED_WIDTH)
    with console.capture() as captured:
        console.print(table)
    typer.echo(f"\n{title}\n" + "\n".join(line.rstrip() for line in captured.get().splitlines()))


def _cell(value: object) -> str:
    return "-" if value is None else f"{value:.5g}" if isinstance(value, float) else printable(str(value))


def rates(row: Mapping[str, Any], *names: str) -> dict[str, str]:
    return {name: figure(row, name) + (f" ({interval(row, name)})" if f"{name}_low" in row else "") for name in names}


def picked(row: Mapping[str, Any], *names: str) -> dict[str, Any]:
    return {name: row[name] for name in names}


_LONGEST_TRIAL = 400
_MAX_CODE_LINES = 14


def show_replay(replay: Replay) -> None:
    for note in replay.notes:
        show(note)
    for number, rows in groupby(replay.trials.to_pylist(), key=lambda row: row["call"]):
        _show_call(number, list(rows))
    answers = replay.answers.to_pylist()
    texts = {row["researcher"]: _in_words(row["answer"]) if row["answer"] else "invalid" for row in answers}
    if replay.truth is not None:
        texts = {"the market hides": replay.truth_in_words} | texts
    width = max(map(len, texts)) + 2
    show()
    for name, text in texts.items():
        show(f"{name + ':':<{width}}{text}")
    names = sharpe_names(knows_truth="oracle" in texts)
    show_table(
        "Sharpe ratios, and what each claim earns",
        (
            picked(row, "researcher")
            | {label: figure(row, name) for name, label in names.items()}
            | rates(row, "growth", "reward")
            for row in answers
        ),
    )


def _show_call(number: int, trials: list[dict[str, Any]]) -> None:
    first = trials[0]
    if first["trial"] is None:
        show()
        show(f"Call {number} was refused: {first['error']}")
        return
    if "printed" in first:
        for place, trial in enumerate(trials, 1):
            _show_code(f"Call {number}: {first['tool']}" + f", {place} of {len(trials)}" * (len(trials) > 1), trial)
        return
    rows = [
        {
            "sharpe": None if trial["sharpe"] is None else f"{trial['sharpe']:.2f}",
            "by_fifth": " ".join(f"{sharpe or 0:5.2f}" for sharpe in trial["sharpe_by_fifth"] or ()),
            "trial": _trial_in_words(trial),
        }
        for trial in trials
    ]
    show_table(f"Call {number}: {first['tool']}, rows {first['start']:,} to {first['end']:,}", rows)


def _show_code(title: str, trial: Mapping[str, Any]) -> None:
    """Show the end of a script or a program, where its own work is, and what came of it."""
    show()
    show(title)
    parts = {"|": trial["trial"], ">": trial["printed"], "!": trial["error"]}
    if trial["sharpe"] is not None:
        fifths = " ".join(f"{sharpe or 0:.2f}" for sharpe in trial["sharpe_by_fifth"] or ())
        parts[">"] = f"Net Sharpe ratio {trial['sharpe']:.2f}; by fifth {fifths}"
    for mark, text in parts.items():
        lines = (text or "").rstrip().splitlines()
        if len(lines) > _MAX_CODE_LINES:
            show(f"  {mark} ({len(lines) - _MAX_CODE_LINES:,} earlier lines are in the report's transcript)")
        for line in lines[-_MAX_CODE_LINES:]:
            show(f"  {mark} {line}")


def _trial_in_words(trial: Mapping[str, Any]) -> str:
    text: str = trial["trial"]
    if trial["error"]:
        return f"{text[:_LONGEST_TRIAL]} (refused: {trial['error']})"
    return _in_words(text) if text.startswith("{") else text


def _in_words(valid_answer: str) -> str:
    written = json.loads(valid_answer)
    if "source" in written:
        return f"a program of {len(written['source'].splitlines()):,} lines"
    if "signal" not in written:
        return "abstains"
    portfolio = " ".join(map(str, written["portfolio"].values()))
    return f"{written['signal']}  [{portfolio}, rebalance_days {written.get('rebalance_days', 1)}]"


_MAX_TRADES = 40
_MAX_REBALANCES = 20
_MAX_HOLDINGS = 6


def show_explanation(explanation: Explanation, *, all_trades: bool) -> None:
    score = explanation.result.score
    windows = explanation.windows.to_pylist()
    trades = explanation.trades.to_pylist()
    show(settings_line(explanation.identity))
    verdict = "PASS" if score.passed else "FAIL"
    verdict, sharpe = ("Episode", "realised Sharpe") if explanation.episode else (verdict, "Sharpe")
    show(
        f"{verdict}: reward {score.reward:.4f}, {sharpe} {score.raw_sharpe:.2f}, "
        f"group of {score.trial_count:.0f}, cutoff {explanation.as_of_index} ({windows[0]['first_date']})"
    )
    for note in explanation.notes:
        show(note)
    if explanation.episode:
        show_replay(explanation.episode)
        if score.metrics()["abstained"]:
            return
    gates = [
        picked(gate, "gate", "value")
        | {"needs": f"{gate['comparison']} {gate['threshold']:g}"}
        | {"verdict": ("holds" if gate["holds"] else "FAILS") + (", binding" if gate["binding"] else "")}
        for gate in explanation.gates.to_pylist()
    ]
    show_table("Gates, which do not affect this reward" if explanation.episode else "Gates", gates)
    if not trades:
        return
    span = {"window": "all", "first_date": windows[0]["first_date"], "last_date": windows[-1]["last_date"]}
    total = span | {part: sum(window[part] for window in windows) for part in RETURN_PARTS}
    show_table("Returns by window (net = spot + carry - cost)", map(_in_percent, [*windows, total]))
    show_table("Returns by asset", map(_in_percent, explanation.assets.to_pylist()))
    _show_rebalances(explanation, in_full=all_trades)
    shown = trades if all_trades else trades[:_MAX_TRADES]
    columns = ("symbol", "side", "entry_date", "entry_price", "exit_date", "exit_price", "closed_by", "net_return")
    title = "Trades" if shown == trades else f"Trades: the first {len(shown)} of {len(trades):,} (see --all-trades)"
    show_table(title, (_in_percent(picked(trade, *columns)) for trade in shown))


def _show_rebalances(explanation: Explanation, *, in_full: bool) -> None:
    rebalances = explanation.rebalances.to_pylist()
    shown = rebalances if in_full else rebalances[:_MAX_REBALANCES]
    holdings: dict[object, list[str]] = {rebalance["fill_date"]: [] for rebalance in shown}
    for holding in sorted(explanation.holdings.to_pylist(), key=lambda holding: -abs(holding["weight"])):
        holdings.get(holding["fill_date"], []).append(f"{holding['symbol']} {holding['weight']:+.0%}")
    rows = []
    for rebalance, held in zip(shown, holdings.values(), strict=True):
        listed = held if in_full or len(held) <= _MAX_HOLDINGS else [*held[:_MAX_HOLDINGS], "..."]
        shares = {name: f"{rebalance[name]:.0%}" for name in ("gross", "turnover")}
        rows.append(rebalance | shares | {"holdings": ", ".join(listed)})
    part = "" if shown == rebalances else f": the first {len(shown)} of {len(rebalances):,} (see --all-trades)"
    show_table(f"Rebalances and holdings{part}", rows)


def _in_percent(row: Mapping[str, Any]) -> dict[str, Any]:
    return {
        name.removesuffix("_return"): f"{value + 0.0:.2%}" if name in RETURN_PARTS else value
        for name, value in row.items()
    }


def show_baselines(summary: pa.Table) -> None:
    rows = summary.to_pylist()
    headline = headline_in(summary.column_names)
    table = (picked(row, "policy") | rates(row, headline, "reward") | picked(row, "make_up") for row in rows)
    show_table(f"Baselines on {rows[0]['tasks']:,} eval tasks", table)
    show()
    show(f"Best fixed strategy: {next(row['strategy'] for row in rows if row['strategy'])}")


def show_report(report: Report) -> None:
    show(settings_line(report.identity))
    models = report.models.to_pylist()
    has_tokens = any(row["completion_tokens"] is not None for row in models)
    show_table(
        "Models (95% intervals)",
        (
            picked(row, "model")
            | rates(row, report.headline, *(["informed_share"] if "informed_share" in row else []), "reward")
            | ({"tokens": count(row, "completion_tokens")} if has_tokens else {})
            | {"valid": f"{row['validity']:.1%}", "tasks": row["tasks"], "effective": round(row["effective_tasks"], 1)}
            | {"distinct": f"{row['distinct_share']:.0%}"}
            for row in models
        ),
    )
    if note := informed_note(models):
        show(note)
    if any(row["pass_rate_low"] is None for row in models):
        show(f"Where none is shown, there is {TOO_LITTLE_DATA}.")
    if report.has_claims:
        _show_claims(report)
    show_table(
        "How each model was sampled",
        (
            picked(row, "model", "split")
            | {"suite": suite_label(row), "settings": row["sampling"], "served_as": row["served_model"]}
            | picked(row, "cut_off")
            for row in models
        ),
    )
    totals = {
        "prompt": "total_prompt_tokens",
        "of_which_cached": "total_cached_tokens",
        "reply": "total_completion_tokens",
    }
    has_costs = any(row["cost"] is not None for row in models)
    show_table(
        "Tokens used",
        (
            picked(row, "model")
            | {label: count(row, name) for label, name in totals.items()}
            | (rates(row, "cost") if has_costs else {})
            for row in models
            if has_tokens
        ),
    )
    if note := pairs_note(len(models), len(report.pairs)):
        show()
        show(note)
    scores = (report.headline, "reward")
    gaps = (f"{report.headline}_gap", "reward_gap")
    by_edge = (report.headline, "growth", "abstention_rate") if report.has_claims else scores
    gates = report.gates[:0] if report.has_claims else report.gates
    layouts = {
        "Pairs, on shared tasks": (report.pairs, ("model", "other"), gaps, ("verdict",)),
        "Among the baselines": (report.baselines, ("model", "place", "policy"), scores, ("tasks",)),
        "By hidden edge": (report.edges, ("model", "edge"), by_edge, ("tasks",)),
        "By trap": (report.traps, ("model", "trap", "kind"), ("bold_claim_rate", "fall_rate", "growth"), ("tasks",)),
        "Passes, and failures by binding gate": (gates, ("model", "outcome"), (), ("count",)),
        "Commonest parse errors": (report.errors, ("model", "error"), (), ("count",)),
    }
    for title, (table, before, figures, after) in layouts.items():
        show_table(
            title, (picked(row, *before) | rates(row, *figures) | picked(row, *after) for row in table.to_pylist())
        )


def _show_claims(report: Report) -> None:
    knows_truth = report.headline == "oracle_share"
    sharpes = sharpe_names(knows_truth=knows_truth)
    labels = {"false_discovery_rate": "false_discoveries"} if knows_truth else {}
    labels |= {"abstention_rate": "abstains", **sharpes, "trials_used": "trials", "calls_used": "calls"}
    show_table(
        "How each model researched (Sharpe ratios are means over the answers that claim more than 0)",
        (
            picked(row, "model") | {label: figure(row, name) for name, label in labels.items()}
            for row in report.models.to_pylist()
        ),
    )
    if knows_truth:
        show(f"A false discovery is {FALSE_DISCOVERY}.")
    show_table(
        "Sharpe ratios by size of claim",
        (
            picked(row, "model")
            | {"claims_from": f"{row['claims_from']:.1f}", "answers": row["answers"]}
            | {label: figure(row, name) for name, label in sharpes.items()}
            for row in report.calibration.to_pylist()
        ),
    )
