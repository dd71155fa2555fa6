"""These `project` commands follow a verdict: the trades, the record since, the report, and the spent dates."""

from pathlib import Path
from typing import Annotated

import typer

from gate_runner.cli.project import Author, Folder, MovedFile, opened_project
from gate_runner.cli.support import (
    Interpreter,
    SandboxOption,
    refuse_overwriting,
    require_ending,
    say,
    show_paragraphs,
    write_page,
    write_table,
)

LookNumber = Annotated[int, typer.Option(help="The number of the look whose strategy is meant.")]
GivenUp = Annotated[str | None, typer.Option(help="seen: give up the dates that a look could still use.")]


def weights(
    folder: Folder,
    look: LookNumber,
    holdings: Annotated[Path | None, typer.Option(help="A table of symbol and shares. By default, none.")] = None,
    capital: Annotated[float | None, typer.Option(help="What the account is worth, for trades in shares.")] = None,
    prices: Annotated[
        Path | None, typer.Option(help="A table of symbol and close, if the project's closes are adjusted.")
    ] = None,
    sealed_dates: GivenUp = None,
    output: Annotated[Path | None, typer.Option(help="Also write the table, to a .csv or .parquet file.")] = None,
    sealed_path: MovedFile = None,
    author: Author = "owner",
    decimal: str | None = None,
    encoding: str | None = None,
    columns: str | None = None,
    sandbox: SandboxOption = None,
    python: Interpreter = None,
) -> None:
    """Give a look's targets at the last date, and the trades that lead to them."""
    from gate_runner._runtime.files import replacing
    from gate_runner.cli.terminal import show_table

    require_ending(output, ".csv", ".parquet")
    project = opened_project(folder, author, {output.suffix.lower(): output} if output else {}, sandbox, python)
    if output:
        refuse_overwriting(output, holdings, prices, sealed_path, *project.terms.input_paths)
    found = project.weights(
        look,
        holdings=holdings,
        capital=capital,
        prices=prices,
        sealed_dates=sealed_dates,
        sealed_path=sealed_path,
        decimal=decimal,
        encoding=encoding,
        columns=columns,
    )
    show_paragraphs(found.text)
    show_table("Targets" if capital is None else "Trades", found.shown(), found.table.column_names[1:])
    _warn(found.warnings)
    if output and output.suffix.lower() == ".csv":
        with replacing(output) as draft:
            draft.write_text(found.to_csv(), encoding="utf-8")
    else:
        write_table(output, found.table)


def monitor(
    folder: Folder,
    look: LookNumber,
    sealed_dates: GivenUp = None,
    output: Annotated[Path | None, typer.Option(help="Also write each date's return, to a .parquet file.")] = None,
    sealed_path: MovedFile = None,
    author: Author = "owner",
    sandbox: SandboxOption = None,
    python: Interpreter = None,
) -> None:
    """Set a look's record since its verdict beside its claim."""
    from gate_runner.cli.terminal import show_table

    project = opened_project(folder, author, {".parquet": output}, sandbox, python)
    if output:
        refuse_overwriting(output, sealed_path, *project.terms.input_paths)
    record = project.monitor(look, sealed_dates=sealed_dates, sealed_path=sealed_path)
    show_paragraphs(record.text)
    show_table(f"Since look {record.look}", record.shown())
    _warn(record.warnings)
    write_table(output, record.periods)


def report(
    folder: Folder,
    output: Annotated[Path, typer.Option(help="The page, as an .html file.")] = Path("report.html"),
    sealed_path: MovedFile = None,
    sandbox: SandboxOption = None,
    python: Interpreter = None,
) -> None:
    """Write one offline page on the data, the search and every look."""
    found = opened_project(folder, "owner", {".html": output}, sandbox, python).report(sealed_path=sealed_path)
    write_page(output, found)
    show_paragraphs(found.headline, f"The report is in {output}.")


def unseal(
    folder: Folder,
    sealed_path: MovedFile = None,
    author: Author = "owner",
    sandbox: SandboxOption = None,
    python: Interpreter = None,
) -> None:
    """Open the dates that are spent to research, and run the trials again on them."""
    project = opened_project(folder, author, {}, sandbox, python)
    count = project.unseal(sealed_path=sealed_path)
    show_paragraphs(
        f"{count:,} more date{' is' if count == 1 else 's are'} open, up to {project.market.dates[-1]}, and the "
        "trials' figures now include them.",
        project.holdout.described(),
    )


def _warn(warnings: tuple[str, ...]) -> None:
    for warning in warnings:
        for line in f"warning: {warning}".splitlines():
            say(line)


COMMANDS = {command.__name__: command for command in (weights, monitor, report, unseal)}
