"""This module holds the commands under `export`."""

from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from gate_runner.cli.support import Command, Scheduler, WorkersOption, open_environment, refuse_overwriting, say
from gate_runner.errors import GateRunnerError, require_choice, require_integer
from gate_runner.scoring.suites import SUITES
from gate_runner.settings import Settings

if TYPE_CHECKING:
    from gate_runner.scoring.environment import Environment

Examples = Annotated[int, typer.Option(min=1, help="How many tasks.")]
_ROWS_A_WRITE = 250


def markets(
    settings: Settings,
    output: Annotated[Path, typer.Option(help="A folder.")],
    split: Annotated[str, typer.Option(help="train or eval.")] = "eval",
    examples: Examples = 24,
    workers: WorkersOption = None,
    scheduler: Scheduler = None,
) -> None:
    """Write each task's market as Parquet panels, and their truths apart. `score --markets` grades weights on them."""
    from gate_runner import GateRunnerBenchmark, analysis

    analysis.export_markets(
        GateRunnerBenchmark(**vars(settings)), output, split, examples, workers=workers, scheduler=scheduler
    )
    _say_written(examples, output)


def files(
    settings: Settings,
    output: Annotated[Path, typer.Option(help="A new folder.")],
    split: Annotated[str, typer.Option(help="train or eval.")] = "eval",
    examples: Examples = 1,
) -> None:
    """Write the brief and the files of each task of desk, as a model gets them."""
    from gate_runner._runtime.progress import progress
    from gate_runner.desk.episode import DeskRunner

    environment = _environment_with_files(settings, output)
    assert isinstance(environment.runner, DeskRunner)
    with progress("writing", "tasks", examples, environment.tasks(split, examples)) as tasks:
        for task in tasks:
            environment.runner.write_files(task.as_of_index, output / task.task_id / "data")
            (output / task.task_id / "brief.md").write_text(task.question, encoding="utf-8")
    _say_written(examples, output)


def harbor(
    output: Annotated[Path, typer.Option(help="A new folder.")],
    suite: Annotated[str, typer.Option(help="A suite whose tasks have files.")] = "desk-v1",
    secret_var: str | None = None,
    examples: Annotated[int | None, typer.Option(help="How many tasks. By default, all.")] = None,
) -> None:
    """Write a suite as tasks for Harbor, whose agents have a shell of their own."""
    from gate_runner._runtime.progress import progress
    from gate_runner.adapters.harbor import write_task

    frozen = SUITES[require_choice("--suite", suite, SUITES)]
    count = frozen.tasks if examples is None else require_integer("--examples", examples, 1, frozen.tasks)
    environment = _environment_with_files(replace(frozen.settings, secret_var=secret_var), output)
    with progress("writing", "tasks", count, environment.tasks("eval", count)) as tasks:
        for task in tasks:
            write_task(environment, task, output / f"{suite}-{task.task_id}", secret_var)
    _say_written(count, output)


def _say_written(tasks: int, output: Path | str) -> None:
    if output != "-":
        say(f"wrote {output}: {tasks:,} task{'s' * (tasks != 1)}")


def _environment_with_files(settings: Settings, output: Path) -> "Environment":
    from gate_runner.desk.sandboxing import require_libraries

    environment = open_environment(settings)
    if not environment.dataset.has_files:
        raise GateRunnerError(f"the tasks of {environment.dataset.name} have no files, as those of desk have")
    if output.exists():
        raise GateRunnerError(f"{output} exists: name a new folder")
    require_libraries()
    return environment


def verl(
    settings: Settings,
    output: Annotated[Path, typer.Option(help="A .parquet file.")],
    group_size: Annotated[int, typer.Option(help="Rollouts a task: verl's actor_rollout_ref.rollout.n.")],
    split: Annotated[str, typer.Option(help="train or eval.")] = "train",
    examples: Examples = 64,
) -> None:
    """Write tasks as a dataset for verl, if one sample's reward is exact without its group."""
    import pyarrow as pa
    from more_itertools import chunked

    from gate_runner._runtime.progress import progress
    from gate_runner.adapters.verl import dataset_rows
    from gate_runner.scoring.record_files import write_parquet

    if output.suffix != ".parquet":
        raise GateRunnerError(f"a dataset for verl is a .parquet file, not {output}")
    refuse_overwriting(output, *settings.input_paths)
    rows = dataset_rows(open_environment(settings), split, examples, group_size)
    with progress("writing", "tasks", examples, rows) as counted:
        write_parquet(output, map(pa.Table.from_pylist, chunked(counted, _ROWS_A_WRITE)))
    _say_written(examples, output)


def warm_start(
    settings: Settings,
    output: Annotated[str, typer.Option(help="A .jsonl file, or - for standard output.")] = "-",
    examples: Examples = 64,
) -> None:
    """Write chats in which the dataset's reference policy plays training tasks, for supervised training."""
    from gate_runner._runtime.progress import progress
    from gate_runner.adapters.warm_start import warm_start_rows
    from gate_runner.scoring.record_files import is_parquet, write_jsonl

    if is_parquet(output):
        raise GateRunnerError("messages differ in their fields, which Parquet would fill with nulls: write .jsonl")
    refuse_overwriting(output, *settings.input_paths)
    with progress("writing", "tasks", examples, warm_start_rows(open_environment(settings), examples)) as rows:
        write_jsonl(output, rows)
    _say_written(examples, output)


COMMANDS: dict[str, Command] = {
    "markets": markets,
    "files": files,
    "harbor": harbor,
    "verl": verl,
    "warm-start": warm_start,
}
