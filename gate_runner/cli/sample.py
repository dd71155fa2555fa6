"""`sample`."""

from pathlib import Path
from typing import Annotated

import typer

from gate_runner.cli import serving
from gate_runner.cli.support import refuse_overwriting, say
from gate_runner.settings import Settings


def sample(
    unrecorded: Settings,
    tasks: Annotated[str, typer.Option("--input", help="Tasks: a .jsonl or .parquet file, or -.")],
    output: Annotated[Path, typer.Option(help="A .jsonl or .parquet file. Run again with the same one to resume.")],
    model: serving.Model,
    base_url: serving.BaseUrl = None,
    endpoint: serving.EndpointName = None,
    api_key_var: serving.ApiKeyVar = None,
    n: Annotated[int, typer.Option("--n", "-n", help="Completions a task.")] = 8,
    temperature: serving.Temperature = None,
    max_tokens: Annotated[
        int, typer.Option(min=0, help="The longest reply, with its reasoning; 0 sends no limit.")
    ] = 1_024,
    system_prompt: serving.SystemPrompt = None,
    json_schema: serving.JsonSchema = False,
    extra_body: serving.ExtraBody = "{}",
    concurrency: serving.Concurrency = 8,
    retries: serving.Retries = 5,
    timeout: serving.Timeout = 600,
    keep_going: serving.KeepGoing = False,
) -> None:
    """Add a model's completions to each task, from any OpenAI-compatible endpoint.

    Under rules with tools, each is a whole episode. Give again any panel or secret that made the tasks.
    """
    from gate_runner.records.reading import is_parquet, open_sources
    from gate_runner.sampling.arenas import arenas_with_tools
    from gate_runner.sampling.files import read_tasks
    from gate_runner.sampling.run import sample_to_file

    is_parquet(output)
    sampling = serving.sampling_from(
        model,
        n=n,
        temperature=temperature,
        max_tokens=max_tokens,
        extra_body=extra_body,
        json_schema=json_schema,
        system_prompt=system_prompt,
    )
    client = serving.connect(endpoint, base_url, api_key_var, retries=retries, timeout=timeout)
    with open_sources([tasks]) as sources:
        refuse_overwriting(output, *unrecorded.input_paths, *(source.path for source in sources))
        wanted = read_tasks(sources)
    arenas = arenas_with_tools(wanted, unrecorded)
    sampled = sample_to_file(
        client, sampling, wanted, output, arenas=arenas, concurrency=concurrency, keep_going=keep_going
    )
    for warning in (*sampled.reply_warnings(), *(sampled.schema_warnings() if json_schema else ())):
        say(f"warning: {warning}")
    serving.require_no_failure(sampled)
    say(f"wrote {output}: {len(wanted):,} groups of {n}")
