"""This module holds the command `audit`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from gate_runner.cli.support import (
    Financing,
    Interpreter,
    Page,
    PeriodsPerYear,
    SandboxOption,
    Scheduler,
    Tables,
    WorkersOption,
    refuse_overwriting,
    require_ending,
    say,
    show_paragraphs,
    write_page,
    write_table,
)

if TYPE_CHECKING:
    from gate_runner.analysis.audits.findings import Audit

_TABLES = ("summary", "strategies", "periods", "years", "splits", "alternatives", "events", "capacity", "loadings")


def audit(
    returns: Annotated[Path | None, typer.Argument(help="Returns or equity curves, wide or long.")] = None,
    trials: Annotated[int | None, typer.Option(help="How many you tried in all; by default, those given.")] = None,
    against: Annotated[
        list[str] | None,
        typer.Option(
            help="A benchmark: a column, a symbol, a file of one or several, or none. Repeat it for several. With a "
            "panel, by default equal weight."
        ),
    ] = None,
    cash: Annotated[
        str | None, typer.Option(help="What cash earned: a currency such as USD, a column, a symbol, a file or none.")
    ] = None,
    output: Page = None,
    tables: Tables = None,
    values: Annotated[
        str | None,
        typer.Option(
            help="What the numbers are, where that is unclear: returns, percent, log, equity, cumulative, weights."
        ),
    ] = None,
    against_values: Annotated[str | None, typer.Option(help="The same, for the benchmark.")] = None,
    cash_values: Annotated[
        str | None, typer.Option(help="The same, for cash: returns, percent, equity, or rate for percent a year.")
    ] = None,
    blanks: Annotated[
        str | None, typer.Option(help="What a blank inside a record is: flat (nothing was held) or missing.")
    ] = None,
    hurdle: Annotated[float, typer.Option(help="The Sharpe to beat, for PSR and the least track record.")] = 0.0,
    weights: Annotated[
        list[Path] | None, typer.Option(help="In place of returns: weights by date and symbol. Repeat it for several.")
    ] = None,
    delay: Annotated[
        int | None, typer.Option(help="Weights trade this many closes after their date; by default 0.")
    ] = None,
    look_ahead: Annotated[
        str | None, typer.Option(help="none: you know that nothing uses later data, so do not check for it.")
    ] = None,
    strategies: Annotated[
        Path | None, typer.Option(help="In place of returns: a JSON file with a strategy, or a list of them.")
    ] = None,
    grid: Annotated[
        list[str] | None, typer.Option(help="Values for a $name in the strategy, as k=3,5,10 or days=20:250:10.")
    ] = None,
    rule_set: Annotated[
        str | None, typer.Option("--rules", help="The strategies' rule set; by default factor or strict.")
    ] = None,
    data_path: Path | None = None,
    named_panel: Annotated[
        str | None, typer.Option("--dataset", help="In place of --data-path: a name from `gate-runner data list`.")
    ] = None,
    start: Annotated[str | None, typer.Option(help="With a panel: the first session, such as 2012-01-31.")] = None,
    end: Annotated[str | None, typer.Option(help="With a panel: the last session.")] = None,
    cost_bps: Annotated[float | None, typer.Option(help="With a panel: the fee on each trade; by default 10.")] = None,
    borrow_bps: Annotated[
        float | None, typer.Option(help="With a panel: what a short pays a year; by default 50 on your own.")
    ] = None,
    capital: Annotated[
        float | None, typer.Option(help="With volumes: the money that you run, for the impact of its trades.")
    ] = None,
    financing_bps: Financing = None,
    sandbox: SandboxOption = None,
    python: Interpreter = None,
    spread_bps: float | None = None,
    rates_path: Path | None = None,
    features_path: Path | None = None,
    actions_path: Path | None = None,
    closes: str | None = None,
    periods: PeriodsPerYear = None,
    workers: WorkersOption = None,
    scheduler: Scheduler = None,
    date_order: str | None = None,
    decimal: str | None = None,
    encoding: str | None = None,
    columns: str | None = None,
) -> None:
    """Tell whether the best of your own backtests is skill or luck."""
    options = {name: value for name, value in locals().items() if name not in ("output", "tables")}
    from gate_runner import analysis
    from gate_runner.backtesting.benchmark_sets import sources_in

    require_ending(output, ".html", ".htm")
    paths = {name: tables / f"{name}.parquet" for name in _TABLES} if tables else {}
    inputs = [returns, cash, strategies, data_path, rates_path, features_path, actions_path, *(weights or ())]
    inputs += map(str, sources_in(against or None))
    for path in (*paths.values(), tables or "-"):
        refuse_overwriting(path, *inputs)
    options |= {"weights": weights or None, "grid": grid or None, "rules": options.pop("rule_set")}
    options |= {"against": against or None}
    options |= {"dataset": options.pop("named_panel"), "periods_per_year": options.pop("periods")}
    found = analysis.audit(**options)
    _show(found)
    write_page(output, found)
    for name, path in paths.items():
        write_table(path, getattr(found, name))


def _show(found: "Audit") -> None:
    from gate_runner.analysis.audits import wording
    from gate_runner.cli.terminal import show, show_table

    (summary,) = found.summary.to_pylist()
    if found.doubts:
        # Unwrapped, so that the first line has both the cause and the way out.
        show(found.verdict.removesuffix(found.reasons).rstrip())
    show_paragraphs(found.reasons if found.doubts else found.verdict)
    show()
    show_paragraphs(found.basis)
    show_table("The best", wording.best_figures(summary, found.loadings))
    if found.caps:
        show_paragraphs("", found.caps)
    show_table("The search", wording.search_figures(summary))
    show_table("The leaders", wording.leaders(found.strategies))
    if len(found.events):
        show_table("Jumps and delistings", wording.event_rows(found.events))
    show()
    show_paragraphs(wording.UNSEEN)
    for warning in found.warnings:
        say(f"warning: {warning}")
