"""This module holds what every command shares: the benchmark's options, and ending without a traceback."""

import functools
import inspect
import os
import sys
import textwrap
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from gate_runner.errors import GateRunnerError, printable
from gate_runner.settings import DECLARATIONS, Settings

if TYPE_CHECKING:
    from gate_runner.cluster import Cluster
    from gate_runner.scoring.environment import Environment

USER_ERROR = 2
INTERRUPTED = 130
PIPE_CLOSED = 141
_BUNDLES = {
    "settings": list(DECLARATIONS),
    "unrecorded": [name for name, setting in DECLARATIONS.items() if not setting.is_recorded],
}

Command = Callable[..., None]
Output = Annotated[str, typer.Option(help="A .jsonl or .parquet file, or - for standard output.")]
WorkersOption = Annotated[int | None, typer.Option(min=1, help="Run on a local Dask cluster of this many workers.")]
Page = Annotated[Path | None, typer.Option(help="Also write the page, to an .html file.")]
Tables = Annotated[Path | None, typer.Option(help="Also write the tables, as Parquet files in this folder.")]
PeriodsPerYear = Annotated[
    int | None, typer.Option("--periods-per-year", help="For annual figures; by default, the dates' own.")
]
SandboxOption = Annotated[
    str | None, typer.Option(help="Where programs run: bubblewrap (the default), user, or none for your own code.")
]
Interpreter = Annotated[str | None, typer.Option(help="The Python that runs programs, for your own libraries.")]
Financing = Annotated[float | None, typer.Option(help="What borrowed capital pays a year over cash; by default 50.")]
Scheduler = Annotated[str | None, typer.Option(help="Run on the Dask cluster at this address.")]


@functools.cache
def _option_for(name: str) -> Any:
    """Return the annotation that makes one of the settings an option."""
    setting = DECLARATIONS[name]
    flags = [f"--{name.replace('_', '-')}"] if setting.written_as is bool else []
    return Annotated[setting.written_as, typer.Option(*flags, help=setting.meaning)]


def open_environment(settings: Settings) -> "Environment":
    from gate_runner.scoring.environment import Environment

    return Environment(settings)


def say(message: object) -> None:
    typer.echo(printable(str(message)), err=True)


def _abandon_output() -> None:
    """Send standard output to the null device. Python flushes standard output once more as it exits, and would report
    the same failure again.
    """
    os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())


def plainly(command: Command) -> Command:
    """Make a command's settings options, and turn a user's mistake into one sentence and exit status 2.

    A parameter `settings` stands for all of them, and `unrecorded` for those that a task does not carry. A parameter
    that has the name of one is that one alone.
    """
    parameters = dict(inspect.signature(command).parameters)
    bundles = {name: members for name, members in _BUNDLES.items() if parameters.pop(name, None) is not None}
    for name, setting in DECLARATIONS.items():
        if name in parameters or any(name in members for members in bundles.values()):
            parameters[name] = inspect.Parameter(
                name, inspect.Parameter.KEYWORD_ONLY, default=setting.default, annotation=_option_for(name)
            )

    @functools.wraps(command)
    def run(**options: Any) -> None:
        for bundle, members in bundles.items():
            options[bundle] = Settings(**{name: options.pop(name) for name in members})
        try:
            with warnings.catch_warnings():
                warnings.showwarning = lambda message, *_, **__: say(f"note: {message}")
                command(**options)
            sys.stdout.flush()
        except BrokenPipeError:
            _abandon_output()
            raise typer.Exit(PIPE_CLOSED) from None
        except KeyboardInterrupt:
            say("interrupted")
            raise typer.Exit(INTERRUPTED) from None
        except GateRunnerError as error:
            for line in f"error: {error}".splitlines() if error.has_lines else [f"error: {error}"]:
                say(line)
            raise typer.Exit(USER_ERROR) from None
        except OSError as error:
            say(f"error: {error.filename}: {error.strerror}" if error.filename else f"error: {error.strerror or error}")
            try:
                sys.stdout.flush()
            except OSError:
                _abandon_output()
            raise typer.Exit(USER_ERROR) from None

    options = [option.replace(kind=option.KEYWORD_ONLY) for option in parameters.values()]
    run.__signature__ = inspect.Signature(options)  # type: ignore[attr-defined]
    run.__annotations__ = {option.name: option.annotation for option in options}
    return run


def refuse_overwriting(output: str | Path, *inputs: str | Path | None) -> None:
    if output != "-" and any(name and Path(name).resolve() == Path(output).resolve() for name in inputs):
        raise GateRunnerError(f"{output} is an input too: choose another output")


def require_ending(path: Path | None, *endings: str) -> None:
    """Refuse an output's `path` unless it has one of the `endings`. The message names the first."""
    if path and path.suffix.lower() not in endings:
        raise GateRunnerError(f"{path}: the name must end in {endings[0]}")


def write_page(path: Path | None, result: Any) -> None:
    """Write the page of a `result`, if a `path` is given."""
    from gate_runner._runtime.files import replacing

    if path:
        with replacing(path) as draft:
            draft.write_text(result.to_html(), encoding="utf-8")


def write_table(path: Path | None, table: Any) -> None:
    """Write a `table` as Parquet, if a `path` is given. A missing folder is made."""
    from gate_runner._runtime.files import replacing, write_parquet

    if path:
        path.parent.mkdir(parents=True, exist_ok=True)
        with replacing(path) as draft:
            write_parquet(table, draft)


def show_paragraphs(*paragraphs: str) -> None:
    for paragraph in paragraphs:
        for line in textwrap.wrap(paragraph, 100, break_on_hyphens=False) or [""]:
            typer.echo(printable(line))


def cluster_for(settings: Settings, workers: int | None, scheduler: str | None, output: str | Path) -> "Cluster | None":
    if workers is None and scheduler is None:
        return None
    from gate_runner.cluster import Cluster

    return Cluster(vars(settings), output, workers, scheduler)
