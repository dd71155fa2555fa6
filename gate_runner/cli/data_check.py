"""This module holds the command `data check`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from gate_runner.cli.project import Against, AgainstValues, Cash, CashValues, MovedFile
from gate_runner.errors import GateRunnerError, printable

if TYPE_CHECKING:
    from gate_runner.markets.panel import Market


def check(
    source: Annotated[Path | None, typer.Argument(help="A file or a folder of prices, as for --data-path.")] = None,
    data_path: Path | None = None,
    folder: Annotated[
        Path | None,
        typer.Option("--project", help="Check the files as an update of this project, or else its own data."),
    ] = None,
    holdout_from: Annotated[
        str | None, typer.Option(help="Check the files for a new project, and show no value from this date on.")
    ] = None,
    replace: Annotated[str | None, typer.Option(help="With --project: sealed or all, as for an update.")] = None,
    sealed_path: MovedFile = None,
    against: Against = None,
    against_values: AgainstValues = None,
    cash: Cash = None,
    cash_values: CashValues = None,
    rates_path: Path | None = None,
    features_path: Path | None = None,
    actions_path: Path | None = None,
    periods: Annotated[int | None, typer.Option("--periods-per-year", help="By default, the dates' own.")] = None,
    date_order: str | None = None,
    decimal: str | None = None,
    encoding: str | None = None,
    columns: str | None = None,
    closes: str | None = None,
) -> None:
    """Read a panel as audits and projects do, and say what is found. Nothing is written."""
    options = dict(locals())
    from gate_runner.projects.data import is_projects_file
    from gate_runner.projects.withholding import SealedFaultError

    for name in ("source", "data_path", "folder", "holdout_from", "replace", "sealed_path"):
        del options[name]
    options["periods_per_year"] = options.pop("periods")
    if source and data_path:
        raise GateRunnerError("give the prices once, as an argument or as --data-path")
    prices = source or data_path
    if prices is None and folder is None:
        raise GateRunnerError("give a file of prices, or --project")
    if folder and holdout_from:
        raise GateRunnerError("a project has its own first sealed date: leave out --holdout-from")
    if prices and any(map(is_projects_file, prices.glob("*.parquet") if prices.is_dir() else [prices])):
        raise GateRunnerError(f"{prices} is a project's own: give the project's folder as --project")
    try:
        if folder:
            findings = _of_project(folder, prices, options, replace, sealed_path)
        else:
            findings = _of_files(prices, options, holdout_from)
    except SealedFaultError as error:
        raise GateRunnerError(error.whereabouts) from None
    for finding in findings:
        typer.echo(printable(finding))


def _of_files(prices: Path | None, options: dict[str, Any], holdout_from: str | None) -> list[str]:
    from gate_runner.backtesting.panel import Panel
    from gate_runner.backtesting.rules import OWN_DATA_RULES
    from gate_runner.projects.sources import Sources

    sources = Sources.given(prices, options, ("periods_per_year",))
    if holdout_from is None:
        market = Panel.open(sources.settings, OWN_DATA_RULES, None, None).market
        sources.tables(market)
        return ["Nothing is refused.", *_described(market)]
    opened, whole, _ = sources.divided(holdout_from)
    return _divided(opened.market, whole.market)


def _of_project(
    folder: Path, prices: Path | None, options: dict[str, Any], replace: str | None, sealed_path: Path | None
) -> list[str]:
    from gate_runner.projects.old_faults import require_sound
    from gate_runner.projects.project import Project
    from gate_runner.projects.updates import Updater

    project = Project.open(folder)
    with project.seal.opened(sealed_path) as file:
        if prices is None:
            require_sound(file.label, file.data, project.seal.looks())
            opened, whole = project.market, file.data.market
        else:
            updated = Updater(project.seal, file, prices, options, replace).updated()
            opened, whole = updated.opened.market if updated.opened else project.market, updated.whole.market
    return _divided(opened, whole)


def _described(market: "Market") -> list[str]:
    fields = ", ".join(["close", *market.columns, *market.features])
    form = "are as traded, or adjusted forwards" if market.is_as_traded else "may be adjusted for later splits"
    return [
        f"There are {len(market.symbols):,} symbols and {len(market.dates):,} dates, from {market.dates[0]} to "
        f"{market.dates[-1]}.",
        f"The fields are {fields}. The closes {form}.",
        f"Delistings: {len(market.delistings):,}. Suspect jumps: {len(market.jumps):,}.",
    ]


def _divided(opened: "Market", whole: "Market") -> list[str]:
    """Describe the open rows, and say where the sealed ones have suspect jumps, so that the owner can look them up.

    The sizes of those jumps are withheld.
    """
    from gate_runner.ingest.sheet import listing

    rows = len(opened.dates)
    if rows == len(whole.dates):
        return ["Nothing is refused, and no date is sealed.", *_described(opened)]
    cells = [f"{whole.symbols[jump.asset]} on {whole.dates[jump.row]}" for jump in whole.jumps if jump.row >= rows]
    jumps = f" They have suspect jumps, which may be splits or bad prices: {listing(cells)}." if cells else ""
    sealed = f"The {len(whole.dates) - rows:,} dates from {whole.dates[rows]} to {whole.dates[-1]} are sealed.{jumps}"
    return ["Nothing is refused. The open rows are as follows.", *_described(opened), sealed]
