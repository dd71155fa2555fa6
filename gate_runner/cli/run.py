"""`run`."""

from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from gate_runner.cli import serving
from gate_runner.cli.analysis import present_report
from gate_runner.cli.support import open_arena, say
from gate_runner.errors import GateRunnerError, require_choice, require_integer
from gate_runner.suites import RUN_COMPLETIONS, RUN_PAGE, RUN_RESULTS, SUITES

if TYPE_CHECKING:
    from gate_runner.arena import Arena
    from gate_runner.records.groups import Record

_PARTIAL = "Any but the suite's own makes the run partial."


def run(
    suite: Annotated[str, typer.Option(help=f"One of {', '.join(SUITES)}.")],
    model: serving.Model,
    output: Annotated[Path, typer.Option(help="A folder for this model. Run again with the same one to resume.")],
    base_url: serving.BaseUrl = None,
    endpoint: serving.EndpointName = None,
    api_key_var: serving.ApiKeyVar = None,
    secret_var: str | None = None,
    examples: Annotated[int | None, typer.Option(help=f"How many tasks. {_PARTIAL}")] = None,
    n: Annotated[int | None, typer.Option("--n", "-n", help=f"Completions a task. {_PARTIAL}")] = None,
    max_tokens: Annotated[int | None, typer.Option(min=0, help=f"The longest reply. {_PARTIAL}")] = None,
    temperature: serving.Temperature = None,
    system_prompt: serving.SystemPrompt = None,
    json_schema: serving.JsonSchema = False,
    extra_body: serving.ExtraBody = "{}",
    concurrency: serving.Concurrency = 8,
    retries: serving.Retries = 5,
    timeout: serving.Timeout = 1_800,
    keep_going: serving.KeepGoing = False,
) -> None:
    """Take a model through a frozen suite: sample, score and report."""
    from gate_runner import analysis
    from gate_runner.progress import progress
    from gate_runner.sampling.run import sample_to_file

    frozen = SUITES[require_choice("--suite", suite, SUITES)]
    count = frozen.tasks if examples is None else require_integer("--examples", examples, 1, frozen.tasks)
    sampling = serving.sampling_from(
        model,
        n=frozen.group_size if n is None else n,
        temperature=temperature,
        max_tokens=frozen.max_tokens if max_tokens is None else max_tokens,
        extra_body=extra_body,
        json_schema=json_schema,
        system_prompt=system_prompt,
    )
    client = serving.connect(endpoint, base_url, api_key_var, retries=retries, timeout=timeout)
    arena = open_arena(replace(frozen.settings, secret_var=secret_var))
    _prepare_folder(output)

    tasks: dict[str, Record] = {}
    with progress("writing", "tasks", count) as bar:
        for task in arena.tasks("eval", count):
            tasks[task.task_id] = task.to_dict() | {"suite": suite}
            bar.update(1)
    arenas = dict.fromkeys(tasks, arena) if arena.tools else {}
    sampled = sample_to_file(
        client, sampling, tasks, output / RUN_COMPLETIONS, arenas=arenas, concurrency=concurrency, keep_going=keep_going
    )
    is_partial = any(frozen.departures(len(sampled.groups), [sampling.n], sampling.parameters))
    _score(arena, [{**group, "partial": is_partial} for group in sampled.groups], output / RUN_RESULTS)
    present_report(analysis.report(output / RUN_RESULTS, secret_var=secret_var), output / RUN_PAGE)
    for warning in sampled.schema_warnings() if json_schema else ():
        say(f"warning: {warning}")
    say(f"wrote {output}: {RUN_COMPLETIONS}, {RUN_RESULTS} and {RUN_PAGE}")
    serving.require_no_failure(sampled)


def _prepare_folder(folder: Path) -> None:
    """Results are made afresh from the completions, so those with no completions beside them would be lost."""
    if folder.is_file():
        raise GateRunnerError(f"{folder} is a file: --output takes a folder")
    for name in (RUN_RESULTS, RUN_PAGE):
        if (folder / name).exists() and not (folder / RUN_COMPLETIONS).exists():
            raise GateRunnerError(f"{folder} has a {name} with no {RUN_COMPLETIONS} beside it: choose another output")
    folder.mkdir(parents=True, exist_ok=True)


def _score(arena: "Arena", groups: list["Record"], output: Path) -> None:
    from gate_runner.progress import progress
    from gate_runner.records.spreading import Spreading
    from gate_runner.records.writing import write_jsonl
    from gate_runner.scoring_files import scored_batches

    with progress("scoring", "groups", len(groups)) as bar:
        batches = scored_batches(arena, iter(groups), Spreading(), bar.update)
        write_jsonl(output, (record for batch in batches for record in batch.to_records()))
