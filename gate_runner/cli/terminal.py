"""Tables for the terminal. A cell is always plain text: never markup, and never a control sequence."""

import sys
from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, Any

import typer
from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from gate_runner.analysis.comparison import Report
from gate_runner.analysis.trades import RETURN_PARTS
from gate_runner.analysis.wording import (
    TOO_LITTLE_DATA,
    count,
    figure,
    interval,
    pairs_note,
    settings_line,
    suite_label,
)
from gate_runner.errors import printable

if TYPE_CHECKING:
    import pyarrow as pa

    from gate_runner.analysis.explanation import Explanation

_PIPED_WIDTH = 200
_MOST_TRADES = 40
_MOST_REBALANCES = 20
_MOST_HOLDINGS = 6


def show(line: object = "") -> None:
    typer.echo(printable(str(line)))


def show_table(title: str, rows: Iterable[Mapping[str, Any]]) -> None:
    if not (listed := list(rows)):
        return
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True)
    for name, value in listed[0].items():
        is_figure = isinstance(value, int | float) or (str(value).endswith("%") and " " not in str(value))
        table.add_column(name.replace("_", " "), justify="right" if is_figure else "left", overflow="fold")
    for row in listed:
        table.add_row(*(Text(_cell(value)) for value in row.values()))
    console = Console(width=None if sys.stdout.isatty() else _PIPED_WIDTH)
    with console.capture() as captured:
        console.print(table)
    typer.echo(f"\n{title}\n" + "\n".join(line.rstrip() for line in captured.get().splitlines()))


def _cell(value: object) -> str:
    return "-" if value is None else f"{value:.5g}" if isinstance(value, float) else printable(str(value))


def _in_percent(row: Mapping[str, Any]) -> dict[str, Any]:
    return {
        name.removesuffix("_return"): f"{value + 0.0:.2%}" if name in RETURN_PARTS else value
        for name, value in row.items()
    }


def _rates(row: Mapping[str, Any], *names: str) -> dict[str, str]:
    return {name: figure(row, name) + (f" ({interval(row, name)})" if f"{name}_low" in row else "") for name in names}


def _picked(row: Mapping[str, Any], *names: str) -> dict[str, Any]:
    return {name: row[name] for name in names}


def show_explanation(explanation: "Explanation", *, all_trades: bool) -> None:
    score = explanation.result.score
    windows = explanation.windows.to_pylist()
    trades = explanation.trades.to_pylist()
    show(settings_line(explanation.identity))
    show(
        f"{'PASS' if score.passed else 'FAIL'}: reward {score.reward:.4f}, Sharpe {score.raw_sharpe:.2f}, "
        f"group of {score.trial_count:.0f}, cutoff {explanation.as_of_index} ({windows[0]['first_date']})"
    )
    for note in explanation.notes:
        show(note)
    gates = [
        _picked(gate, "gate", "value")
        | {"needs": f"{gate['comparison']} {gate['threshold']:g}"}
        | {"verdict": ("holds" if gate["holds"] else "FAILS") + (", binding" if gate["binding"] else "")}
        for gate in explanation.gates.to_pylist()
    ]
    show_table("Gates", gates)
    if not trades:
        return
    span = {"window": "all", "first_date": windows[0]["first_date"], "last_date": windows[-1]["last_date"]}
    total = span | {part: sum(window[part] for window in windows) for part in RETURN_PARTS}
    show_table("Returns by window (net = spot + carry - cost)", map(_in_percent, [*windows, total]))
    show_table("Returns by asset", map(_in_percent, explanation.assets.to_pylist()))
    _show_rebalances(explanation, in_full=all_trades)
    shown = trades if all_trades else trades[:_MOST_TRADES]
    columns = ("symbol", "side", "entry_date", "entry_price", "exit_date", "exit_price", "closed_by", "net_return")
    title = "Trades" if shown == trades else f"Trades: the first {len(shown)} of {len(trades):,} (see --all-trades)"
    show_table(title, (_in_percent(_picked(trade, *columns)) for trade in shown))


def _show_rebalances(explanation: "Explanation", *, in_full: bool) -> None:
    rebalances = explanation.rebalances.to_pylist()
    shown = rebalances if in_full else rebalances[:_MOST_REBALANCES]
    holdings: dict[object, list[str]] = {rebalance["fill_date"]: [] for rebalance in shown}
    for holding in sorted(explanation.holdings.to_pylist(), key=lambda holding: -abs(holding["weight"])):
        holdings.get(holding["fill_date"], []).append(f"{holding['symbol']} {holding['weight']:+.0%}")
    rows = []
    for rebalance, held in zip(shown, holdings.values(), strict=True):
        listed = held if in_full or len(held) <= _MOST_HOLDINGS else [*held[:_MOST_HOLDINGS], "..."]
        shares = {name: f"{rebalance[name]:.0%}" for name in ("gross", "turnover")}
        rows.append(rebalance | shares | {"holdings": ", ".join(listed)})
    part = "" if shown == rebalances else f": the first {len(shown)} of {len(rebalances):,} (see --all-trades)"
    show_table(f"Rebalances and holdings{part}", rows)


def show_baselines(summary: "pa.Table") -> None:
    rows = summary.to_pylist()
    table = (_picked(row, "policy") | _rates(row, "pass_rate", "reward") | _picked(row, "make_up") for row in rows)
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
            _picked(row, "model")
            | _rates(row, "pass_rate", "reward")
            | ({"tokens": count(row, "completion_tokens")} if has_tokens else {})
            | {"valid": f"{row['validity']:.1%}", "tasks": row["tasks"], "effective": round(row["effective_tasks"], 1)}
            | {"distinct": f"{row['distinct_share']:.0%}"}
            for row in models
        ),
    )
    if any(row["pass_rate_low"] is None for row in models):
        show(f"Where none is shown, there is {TOO_LITTLE_DATA}.")
    show_table(
        "How each model was sampled",
        (
            _picked(row, "model", "split")
            | {"suite": suite_label(row), "settings": row["sampling"], "served_as": row["served_model"]}
            | _picked(row, "cut_off")
            for row in models
        ),
    )
    if note := pairs_note(len(models), len(report.pairs)):
        show()
        show(note)
    layouts = {
        "Pairs, on shared tasks": (report.pairs, ("model", "other"), ("pass_rate_gap", "reward_gap"), ("verdict",)),
        "Among the baselines": (report.baselines, ("model", "place", "policy"), ("pass_rate", "reward"), ("tasks",)),
        "By hidden edge": (report.edges, ("model", "edge"), ("pass_rate", "reward"), ("tasks",)),
        "Passes, and failures by binding gate": (report.gates, ("model", "outcome"), (), ("count",)),
        "Commonest parse errors": (report.errors, ("model", "error"), (), ("count",)),
    }
    for title, (table, before, rates, after) in layouts.items():
        show_table(
            title, (_picked(row, *before) | _rates(row, *rates) | _picked(row, *after) for row in table.to_pylist())
        )
