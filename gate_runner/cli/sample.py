"""`sample`."""

import json
import math
from pathlib import Path
from typing import Annotated, Any

import typer

from gate_runner.cli.support import refuse_overwriting, say
from gate_runner.errors import GateRunnerError, quoted, require_integer

_OWN_FIELDS = ("model", "messages", "n", "temperature", "max_tokens", "stream", "response_format")


def sample(
    tasks: Annotated[str, typer.Option("--input", help="Tasks: a .jsonl or .parquet file, or -.")],
    output: Annotated[Path, typer.Option(help="A .jsonl or .parquet file. Run again with the same one to resume.")],
    model: Annotated[str, typer.Option(help="The model's name at the endpoint.")],
    base_url: Annotated[
        str | None, typer.Option(help="Such as http://127.0.0.1:8000/v1. Or set OPENAI_BASE_URL.")
    ] = None,
    endpoint: Annotated[str | None, typer.Option(help="Instead, a name in configs/endpoints.toml.")] = None,
    api_key_var: Annotated[str | None, typer.Option(help="The key's variable.  [default: OPENAI_API_KEY]")] = None,
    n: Annotated[int, typer.Option("--n", "-n", help="Completions a task.")] = 8,
    temperature: Annotated[float | None, typer.Option(min=0, help="By default, the server's.")] = None,
    max_tokens: Annotated[int, typer.Option(min=0, help="The longest reply; 0 sends no limit.")] = 1_024,
    json_schema: Annotated[bool, typer.Option("--json-schema", help="Send the schema as the response format.")] = False,
    extra_body: Annotated[str, typer.Option(help="A JSON object of further request fields.")] = "{}",
    concurrency: Annotated[int, typer.Option(min=1, max=1_000, help="Requests in flight.")] = 8,
    retries: Annotated[int, typer.Option(min=0, help="Retries of a failed request.")] = 5,
    timeout: Annotated[float, typer.Option(min=0.1, help="Seconds to wait for a reply.")] = 600,
    keep_going: Annotated[
        bool, typer.Option("--keep-going", help="Leave out and report tasks that get no answer, then exit with 2.")
    ] = False,
) -> None:
    """Add a model's completions to each task, from any OpenAI-compatible endpoint."""
    from gate_runner.adapters.openai import ChatModel
    from gate_runner.records.groups import MOST_COMPLETIONS
    from gate_runner.records.reading import is_parquet, open_sources
    from gate_runner.sampling.endpoints import resolve_endpoint
    from gate_runner.sampling.run import Sampling, read_tasks, sample_to_file

    is_parquet(output)
    if not math.isfinite(timeout + (temperature or 0)):
        raise GateRunnerError("--temperature and --timeout must be finite")
    named = {"temperature": temperature, "max_tokens": max_tokens or None}
    parameters = {name: value for name, value in named.items() if value is not None} | _request_fields(extra_body)
    sampling = Sampling(model, require_integer("n", n, 1, MOST_COMPLETIONS), parameters, json_schema)
    server = resolve_endpoint(endpoint, base_url, api_key_var)
    with open_sources([tasks]) as sources:
        refuse_overwriting(output, *(source.path for source in sources))
        wanted = read_tasks(sources)
    client = ChatModel(server.base_url, server.api_key, retries=retries, timeout=timeout)
    failures = sample_to_file(client, sampling, wanted, output, concurrency=concurrency, keep_going=keep_going)
    for key, cause in failures.items():
        say(f"left out: task {quoted(key)} got no answer ({cause})")
    if failures:
        raise GateRunnerError(f"{len(failures):,} of {len(wanted):,} tasks are left out: run again to retry them")
    say(f"wrote {output}: {len(wanted):,} groups of {n}")


def _request_fields(text: str) -> dict[str, Any]:
    try:
        fields = json.loads(text)
    except (ValueError, RecursionError):
        fields = None
    if not isinstance(fields, dict) or any(name in fields for name in _OWN_FIELDS):
        raise GateRunnerError(f"--extra-body must be a JSON object, without {', '.join(_OWN_FIELDS)}")
    return fields
