"""This module holds the command `audit`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from gate_runner.cli.support import Scheduler, WorkersOption, refuse_overwriting, say
from gate_runner.errors import GateRunnerError

if TYPE_CHECKING:
    from gate_runner.analysis.audits.findings import Audit

_TABLES = ("summary", "strategies", "periods", "years", "splits", "alternatives", "events", "capacity")


def audit(
    returns: Annotated[Path | None, typer.Argument(help="Returns or equity curves, wide or long.")] = None,
    trials: Annotated[int | None, typer.Option(help="How many you tried in all; by default, those given.")] = None,
    against: Annotated[
        str | None,
        typer.Option(help="A benchmark: a column, a symbol, a file or none. With a panel, by default equal weight."),
    ] = None,
    cash: Annotated[
        str | None, typer.Option(help="What cash earned: a currency such as USD, a column, a symbol, a file or none.")
    ] = None,
    output: Annotated[Path | None, typer.Option(help="Also write the page, to an .html file.")] = None,
    tables: Annotated[Path | None, typer.Option(help="Also write the tables, as Parquet files in this folder.")] = None,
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
    spread_bps: float | None = None,
    rates_path: Path | None = None,
    features_path: Path | None = None,
    actions_path: Path | None = None,
    closes: str | None = None,
    periods: Annotated[
        int | None, typer.Option("--periods-per-year", help="For annual figures; by default, the dates' own.")
    ] = None,
    workers: WorkersOption = None,
    scheduler: Scheduler = None,
    date_order: str | None = None,
    decimal: str | None = None,
    encoding: str | None = None,
    columns: str | None = None,
) -> None:
    """Tell whether the best of your own backtests is skill or luck."""
    from gate_runner import analysis

    if output and output.suffix.lower() not in (".html", ".htm"):
        raise GateRunnerError(f"{output}: the name must end in .html")
    paths = {name: tables / f"{name}.parquet" for name in _TABLES} if tables else {}
    inputs = returns, against, cash, strategies, data_path, rates_path, features_path, actions_path, *(weights or ())
    for path in (*paths.values(), tables or "-"):
        refuse_overwriting(path, *inputs)
    found = analysis.audit(
        returns,
        trials,
        against,
        values=values,
        against_values=against_values,
        cash=cash,
        cash_values=cash_values,
        blanks=blanks,
        hurdle=hurdle,
        weights=weights or None,
        delay=delay,
        look_ahead=look_ahead,
        strategies=strategies,
        grid=grid or None,
        start=start,
        end=end,
        cost_bps=cost_bps,
        borrow_bps=borrow_bps,
        capital=capital,
        workers=workers,
        scheduler=scheduler,
        rules=rule_set,
        data_path=data_path,
        dataset=named_panel,
        spread_bps=spread_bps,
        rates_path=rates_path,
        features_path=features_path,
        actions_path=actions_path,
        closes=closes,
        periods_per_year=periods,
        date_order=date_order,
        decimal=decimal,
        encoding=encoding,
        columns=columns,
    )
    _show(found)
    _write(found, output, paths)


def _show(found: "Audit") -> None:
    import textwrap

    from gate_runner.analysis.audits import wording
    from gate_runner.cli.terminal import show, show_table

    def show_paragraph(text: str) -> None:
        for line in textwrap.wrap(text, 100, break_on_hyphens=False):
            show(line)

    (summary,) = found.summary.to_pylist()
    if found.doubts:
        # Unwrapped, so that the first line has both the cause and the way out.
        show(found.verdict.removesuffix(found.reasons).rstrip())
    show_paragraph(found.reasons if found.doubts else found.verdict)
    show()
    show_paragraph(found.basis)
    show_table("The best", wording.best_figures(summary))
    show_table("The search", wording.search_figures(summary))
    show_table("The leaders", wording.leaders(found.strategies))
    if len(found.events):
        show_table("Jumps and delistings", wording.event_rows(found.events))
    show()
    show_paragraph(wording.UNSEEN)
    for warning in found.warnings:
        say(f"warning: {warning}")


def _write(found: "Audit", page: Path | None, tables: dict[str, Path]) -> None:
    from gate_runner._runtime.files import replacing, write_parquet

    if page:
        with replacing(page) as draft:
            draft.write_text(found.to_html(), encoding="utf-8")
    for name, path in tables.items():
        path.parent.mkdir(parents=True, exist_ok=True)
        with replacing(path) as draft:
            write_parquet(getattr(found, name), draft)
