"""This package is the command line. Commands import the engine only when they run, so that `--help` is instant."""

import atexit
import gc
import io
import sys

import typer

from gate_runner import __version__
from gate_runner.cli import analysis, audit, core, data, data_check, export, mcp, project, sampling
from gate_runner.cli.support import plainly

app = typer.Typer(no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False, rich_markup_mode=None)

for command in (
    core.demo,
    sampling.run,
    core.tasks,
    sampling.sample,
    mcp.mcp,
    core.score,
    core.schema,
    analysis.explain,
    analysis.baselines,
    analysis.report,
    audit.audit,
):
    app.command()(plainly(command))

project_app = typer.Typer(
    no_args_is_help=True, rich_markup_mode=None, help="Research on your own data, with counted trials and sealed dates."
)
app.add_typer(project_app, name="project")
for name, action in project.COMMANDS.items():
    project_app.command(name, context_settings=project.PARSING.get(name))(plainly(action))

data_app = typer.Typer(no_args_is_help=True, rich_markup_mode=None, help="Show, get, check and import data.")
app.add_typer(data_app, name="data")
for name, command in data.COMMANDS.items():
    data_app.command(name)(plainly(command))
data_app.command()(plainly(data_check.check))

export_app = typer.Typer(no_args_is_help=True, rich_markup_mode=None, help="Write datasets for training.")
app.add_typer(export_app, name="export")
for name, command in export.COMMANDS.items():
    export_app.command(name)(plainly(command))


def _print_version(wanted: bool) -> None:
    if wanted:
        typer.echo(f"gate-runner {__version__}")
        raise typer.Exit


@app.callback()
def _root(
    version: bool = typer.Option(False, "--version", callback=_print_version, is_eager=True, help="Print the version."),
) -> None:
    """Gate Runner is a benchmark and RL environment for honest quantitative-strategy design."""


def main() -> None:
    # The libraries make a few hundred thousand lasting objects. Left alone, the collector walks them many times
    # while they are imported, and again at exit.
    gc.set_threshold(100_000)
    atexit.register(gc.freeze)
    if isinstance(sys.stdout, io.TextIOWrapper):
        # As on standard error, a character that the encoding lacks is written as its escape.
        sys.stdout.reconfigure(errors="backslashreplace")
    app(prog_name="gate-runner")
