"""Baselines and reports, in the terminal."""

import pyarrow as pa

from gate_runner.analysis.comparison import Report
from gate_runner.analysis.figures import headline_in
from gate_runner.analysis.wording import (
    FALSE_DISCOVERY,
    TOO_LITTLE_DATA,
    count,
    figure,
    pairs_note,
    settings_line,
    sharpe_names,
    suite_label,
)
from gate_runner.cli.terminal import picked, rates, show, show_table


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
            | rates(row, report.headline, "reward")
            | ({"tokens": count(row, "completion_tokens")} if has_tokens else {})
            | {"valid": f"{row['validity']:.1%}", "tasks": row["tasks"], "effective": round(row["effective_tasks"], 1)}
            | {"distinct": f"{row['distinct_share']:.0%}"}
            for row in models
        ),
    )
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
