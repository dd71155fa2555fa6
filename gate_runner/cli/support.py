"""What every command shares: the benchmark's options, and ending without a traceback."""

import functools
import inspect
import os
import sys
import warnings
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from gate_runner.errors import GateRunnerError, printable

if TYPE_CHECKING:
    from gate_runner.benchmark import GateRunnerBenchmark
    from gate_runner.cluster.runner import Cluster

USER_ERROR, INTERRUPTED, PIPE_CLOSED = 2, 130, 141

Command = Callable[..., None]
Output = Annotated[str, typer.Option(help="A .jsonl or .parquet file, or - for standard output.")]
RulesName = Annotated[str, typer.Option(help="standard, legacy, sized, strict, or a TOML file that overrides one.")]
Windows = Annotated[int, typer.Option(help="Hidden windows a task: even, 4 to 20.")]
WindowDays = Annotated[int, typer.Option(help="Sessions a window: at least 20.")]
Workers = Annotated[int | None, typer.Option(min=1, help="Run on a local Dask cluster of this many workers.")]
Scheduler = Annotated[str | None, typer.Option(help="Run on the Dask cluster at this address.")]
DataPath = Annotated[Path | None, typer.Option(help="Your own panel: a CSV or Parquet file.")]
RatesPath = Annotated[Path | None, typer.Option(help="Short rates for your own panel of EURXXX symbols.")]
DateOrder = Annotated[str | None, typer.Option(help="dmy, mdy or ymd, where your files' dates are ambiguous.")]
Decimal = Annotated[str | None, typer.Option(help="point or comma, where your files' numbers are ambiguous.")]


@dataclass(frozen=True)
class Settings:
    """A command that takes a `settings` parameter gets each of these fields as an option."""

    dataset: Annotated[str, typer.Option(help="A name from `gate-runner data list`.")] = "synthetic"
    rules: RulesName = "standard"
    seed: Annotated[int, typer.Option(help="Orders the tasks, and generates synthetic and planted markets.")] = 17
    windows: Windows = 8
    window_days: WindowDays = 42
    blind: Annotated[bool, typer.Option("--blind", help="Hide dates, sources and symbols in briefs.")] = False
    difficulty: Annotated[float | None, typer.Option(help="For planted: 0 to 1.  [default: 0.5]")] = None
    data_path: DataPath = None
    rates_path: RatesPath = None
    date_order: DateOrder = None
    decimal: Decimal = None

    def benchmark(self) -> "GateRunnerBenchmark":
        from gate_runner.benchmark import GateRunnerBenchmark

        return GateRunnerBenchmark(**vars(self))


def say(message: object) -> None:
    typer.echo(printable(str(message)), err=True)


def plainly(command: Command) -> Command:
    """Give a command its `settings` options, and turn a user's mistake into one sentence and exit status 2."""
    parameters = dict(inspect.signature(command).parameters)
    shared = inspect.signature(Settings).parameters if parameters.pop("settings", None) else {}

    @functools.wraps(command)
    def run(**options: Any) -> None:
        if shared:
            options["settings"] = Settings(**{name: options.pop(name) for name in shared})
        try:
            with warnings.catch_warnings():
                warnings.showwarning = lambda message, *_, **__: say(f"note: {message}")
                command(**options)
            sys.stdout.flush()
        except BrokenPipeError:
            # Python flushes standard output once more as it exits.
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
            raise typer.Exit(PIPE_CLOSED) from None
        except KeyboardInterrupt:
            say("interrupted")
            raise typer.Exit(INTERRUPTED) from None
        except GateRunnerError as error:
            say(f"error: {error}")
            raise typer.Exit(USER_ERROR) from None
        except OSError as error:
            say(f"error: {error.filename}: {error.strerror}" if error.filename else f"error: {error}")
            raise typer.Exit(USER_ERROR) from None

    options = [option.replace(kind=option.KEYWORD_ONLY) for option in (*parameters.values(), *shared.values())]
    run.__signature__ = inspect.Signature(options)  # type: ignore[attr-defined]
    run.__annotations__ = {option.name: option.annotation for option in options}
    return run


def refuse_overwriting(output: str | Path, *inputs: str | Path | None) -> None:
    if output != "-" and any(name and Path(name).resolve() == Path(output).resolve() for name in inputs):
        raise GateRunnerError(f"{output} is an input too: choose another output")


def cluster_for(settings: Settings, workers: int | None, scheduler: str | None, output: str | Path) -> "Cluster | None":
    if workers is None and scheduler is None:
        return None
    from gate_runner.cluster.runner import Cluster

    return Cluster(vars(settings), output, workers, scheduler)
