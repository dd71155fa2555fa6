"""This package is the command line. Commands import the engine only when they run, so that `--help` is instant."""

import atexit
import gc
import io
import sys

import typer

from gate_runner import __version__
from gate_runner._runtime.compiling import when_compiling
from gate_runner.cli import after_verdict, analysis, audit, core, data, data_check, export, mcp, project, sampling
from gate_runner.cli.support import plainly, say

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

for group, meaning, commands, parsing in (
    (
        "project",
        "Research on your own data, with counted trials and sealed dates.",
        project.COMMANDS | after_verdict.COMMANDS,
        project.PARSING,
    ),
    ("data", "Show, get, check and import data.", data.COMMANDS | {"check": data_check.check}, {}),
    ("export", "Write datasets for training.", export.COMMANDS, {}),
):
    group_app = typer.Typer(no_args_is_help=True, rich_markup_mode=None, help=meaning)
    app.add_typer(group_app, name=group)
    for name, action in commands.items():
        group_app.command(name, context_settings=parsing.get(name))(plainly(action))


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
    when_compiling(lambda: say("compiling the parts of the engine that this command needs; each is compiled only once"))
    app(prog_name="gate-runner")
