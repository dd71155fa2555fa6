"""`sample` and `run` are the commands that call a model's server."""

import json
import math
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from gate_runner.cli.analysis import Prices, present_report
from gate_runner.cli.support import open_environment, refuse_overwriting, say
from gate_runner.errors import GateRunnerError, quoted, require_choice, require_integer
from gate_runner.scoring.suites import RUN_COMPLETIONS, RUN_PAGE, RUN_RESULTS, SUITES
from gate_runner.settings import Settings

if TYPE_CHECKING:
    from gate_runner.sampling.client import ChatModel
    from gate_runner.sampling.requests import Sampling
    from gate_runner.sampling.run import Sampled
    from gate_runner.scoring.records import Record

_OWN_FIELDS = ("model", "messages", "n", "temperature", "max_tokens", "stream", "response_format", "api")
# A request adds to these.
_MERGED_FIELDS: dict[str, type] = {"text": dict, "output_config": dict, "include": list}

Model = Annotated[str, typer.Option(help="The model's name at the endpoint.")]
BaseUrl = Annotated[str | None, typer.Option(help="Such as http://127.0.0.1:8000/v1. Or set OPENAI_BASE_URL.")]
EndpointName = Annotated[str | None, typer.Option(help="Instead, a name in configs/endpoints.toml.")]
ApiName = Annotated[
    str | None,
    typer.Option(help="chat, responses or anthropic. By default the maker's own on its address, and otherwise chat."),
]
ApiKeyVar = Annotated[
    str | None, typer.Option(help="The key's variable.  [default: OPENAI_API_KEY or ANTHROPIC_API_KEY]")
]
Temperature = Annotated[float | None, typer.Option(min=0, help="By default, the server's.")]
SystemPrompt = Annotated[str | None, typer.Option(help="The text of a system message, sent before each brief.")]
JsonSchema = Annotated[bool, typer.Option("--json-schema", help="Send the schema as the response format.")]
ExtraBody = Annotated[
    str, typer.Option(help="A JSON object of further request fields. From a seed, each rollout gets its own.")
]
Concurrency = Annotated[int, typer.Option(min=1, max=1_000, help="Requests in flight.")]
Retries = Annotated[int, typer.Option(min=0, help="Retries of a failed request.")]
Timeout = Annotated[float, typer.Option(min=0.1, help="Seconds to wait for a whole reply.")]
KeepGoing = Annotated[
    bool, typer.Option("--keep-going", help="Leave out and report tasks that get no answer, then exit with 2.")
]


def sampling_from(
    server: "ChatModel",
    model: str,
    *,
    n: int,
    temperature: float | None,
    max_tokens: int | None,
    extra_body: str,
    json_schema: bool,
    system_prompt: str | None,
) -> "Sampling":
    """Return how to ask `model` on `server`, from the options of the same names, which are checked.

    None leaves one to the server.
    """
    from gate_runner.sampling.requests import Sampling
    from gate_runner.scoring.records import MAX_COMPLETIONS

    if not math.isfinite(temperature or 0):
        raise GateRunnerError("--temperature must be finite")
    named = {"temperature": temperature, "max_tokens": max_tokens or server.api.default_max_tokens}
    parameters = {name: value for name, value in named.items() if value is not None} | _request_fields(
        extra_body, (*_OWN_FIELDS, *server.api.own_fields)
    )
    try:
        json.dumps([model, system_prompt, parameters], ensure_ascii=False, allow_nan=False).encode()
    except ValueError:
        raise GateRunnerError("--model, --system-prompt and --extra-body must be UTF-8, with finite numbers") from None
    require_integer("n", n, 1, MAX_COMPLETIONS)
    return Sampling(model, n, parameters, json_schema, system_prompt, server.endpoint.api)


def connect(
    endpoint: str | None,
    base_url: str | None,
    api_key_var: str | None,
    api: str | None,
    *,
    retries: int,
    timeout: float,
    output: Path | None = None,
) -> "ChatModel":
    """Return a client for the server that the options of the same names describe. It sends nothing yet.

    A run that is resumed from `output` stays on Chat Completions if it began there.
    """
    from gate_runner.sampling.client import ChatModel
    from gate_runner.sampling.endpoints import resolve_endpoint
    from gate_runner.sampling.run import began_on_chat

    if not math.isfinite(timeout):
        raise GateRunnerError("--timeout must be finite")
    server = resolve_endpoint(
        endpoint, base_url, api_key_var, api, began_on_chat=bool(output and began_on_chat(output))
    )
    return ChatModel(server, retries=retries, timeout=timeout)


def require_no_failure(sampled: "Sampled") -> None:
    """List the tasks that `--keep-going` left out of `sampled`, and end with an error if there are any."""
    for key, error in sampled.failures.items():
        say(f"left out: task {quoted(key)} got no answer ({error})")
    if left_out := len(sampled.failures):
        remedies = dict.fromkeys(error.remedy or "run again to retry them" for error in sampled.failures.values())
        raise GateRunnerError(
            f"{left_out:,} of {left_out + len(sampled.groups):,} tasks are left out: {'; '.join(remedies)}"
        )


def _request_fields(text: str, own: tuple[str, ...]) -> dict[str, Any]:
    try:
        fields = json.loads(text)
    except (ValueError, RecursionError):
        fields = None
    if not isinstance(fields, dict) or any(name in fields for name in own):
        raise GateRunnerError(f"--extra-body must be a JSON object, without {', '.join(own)}")
    for name, kind in _MERGED_FIELDS.items():
        if not isinstance(fields.get(name, kind()), kind):
            raise GateRunnerError(f"in --extra-body, {name} must be a JSON {'object' if kind is dict else 'array'}")
    return fields


def sample(
    unrecorded: Settings,
    tasks: Annotated[str, typer.Option("--input", help="Tasks: a .jsonl or .parquet file, or -.")],
    output: Annotated[Path, typer.Option(help="A .jsonl or .parquet file. Run again with the same one to resume.")],
    model: Model,
    base_url: BaseUrl = None,
    endpoint: EndpointName = None,
    api: ApiName = None,
    api_key_var: ApiKeyVar = None,
    n: Annotated[int, typer.Option("--n", "-n", help="Completions a task.")] = 8,
    temperature: Temperature = None,
    max_tokens: Annotated[
        int | None,
        typer.Option(min=0, help="The longest reply, with its reasoning. By default, or with 0, the server's."),
    ] = None,
    system_prompt: SystemPrompt = None,
    json_schema: JsonSchema = False,
    extra_body: ExtraBody = "{}",
    concurrency: Concurrency = 8,
    retries: Retries = 5,
    timeout: Timeout = 1_800,
    keep_going: KeepGoing = False,
) -> None:
    """Add a model's completions to each task, from OpenAI, Anthropic or any compatible server.

    Under rules with tools, each is a whole episode. Give again any panel or secret that made the tasks.
    """
    from gate_runner.sampling.run import read_tasks, sample_to_file
    from gate_runner.scoring.rebuilding import environments_with_tools
    from gate_runner.scoring.record_files import is_parquet, open_sources

    is_parquet(output)
    client = connect(endpoint, base_url, api_key_var, api, retries=retries, timeout=timeout, output=output)
    sampling = sampling_from(
        client,
        model,
        n=n,
        temperature=temperature,
        max_tokens=max_tokens,
        extra_body=extra_body,
        json_schema=json_schema,
        system_prompt=system_prompt,
    )
    with open_sources([tasks]) as sources:
        refuse_overwriting(output, *unrecorded.input_paths, *(source.path for source in sources))
        wanted = read_tasks(sources)
    environments = environments_with_tools(wanted, unrecorded)
    sampled = sample_to_file(
        client, sampling, wanted, output, environments=environments, concurrency=concurrency, keep_going=keep_going
    )
    for warning in (*sampled.reply_warnings(), *(sampled.schema_warnings() if json_schema else ())):
        say(f"warning: {warning}")
    require_no_failure(sampled)
    say(f"wrote {output}: {len(wanted):,} groups of {n}")


_PARTIAL = "Any but the suite's own makes the run partial."


def run(
    suite: Annotated[str, typer.Option(help=f"One of {', '.join(SUITES)}.")],
    model: Model,
    output: Annotated[Path, typer.Option(help="A folder for this model. Run again with the same one to resume.")],
    base_url: BaseUrl = None,
    endpoint: EndpointName = None,
    api: ApiName = None,
    api_key_var: ApiKeyVar = None,
    secret_var: str | None = None,
    examples: Annotated[int | None, typer.Option(help=f"How many tasks. {_PARTIAL}")] = None,
    n: Annotated[int | None, typer.Option("--n", "-n", help=f"Completions a task. {_PARTIAL}")] = None,
    max_tokens: Annotated[
        int | None, typer.Option(min=0, help=f"The longest reply; by default, the suite's. {_PARTIAL}")
    ] = None,
    temperature: Temperature = None,
    system_prompt: SystemPrompt = None,
    json_schema: JsonSchema = False,
    extra_body: ExtraBody = "{}",
    concurrency: Concurrency = 8,
    retries: Retries = 5,
    timeout: Timeout = 1_800,
    keep_going: KeepGoing = False,
    prices: Prices = None,
) -> None:
    """Take a model through a frozen suite: sample, score and report."""
    from gate_runner import analysis
    from gate_runner._runtime.progress import progress
    from gate_runner.analysis.reports.spending import read_prices
    from gate_runner.sampling.run import sample_to_file
    from gate_runner.scoring.bulk import scored_batches
    from gate_runner.scoring.passthrough import Passthrough
    from gate_runner.scoring.record_files import write_jsonl

    frozen = SUITES[require_choice("--suite", suite, SUITES)]
    count = frozen.tasks if examples is None else require_integer("--examples", examples, 1, frozen.tasks)
    price_list = None if prices is None else read_prices(prices)
    completions = output / RUN_COMPLETIONS
    client = connect(endpoint, base_url, api_key_var, api, retries=retries, timeout=timeout, output=completions)
    sampling = sampling_from(
        client,
        model,
        n=frozen.group_size if n is None else n,
        temperature=temperature,
        max_tokens=frozen.max_tokens if max_tokens is None else max_tokens,
        extra_body=extra_body,
        json_schema=json_schema,
        system_prompt=system_prompt,
    )
    environment = open_environment(replace(frozen.settings, secret_var=secret_var))
    _prepare_folder(output)

    with progress("writing", "tasks", count, environment.tasks("eval", count)) as made:
        tasks: dict[str, Record] = {task.task_id: task.to_dict() | {"suite": suite} for task in made}
    environments = dict.fromkeys(tasks, environment) if environment.tools else {}
    sampled = sample_to_file(
        client,
        sampling,
        tasks,
        completions,
        environments=environments,
        concurrency=concurrency,
        keep_going=keep_going,
    )
    is_partial = any(frozen.departures(len(sampled.groups), [sampling.n], sampling.parameters))
    groups = ({**group, "partial": is_partial} for group in sampled.groups)
    with progress("scoring", "groups", len(sampled.groups)) as bar:
        batches = scored_batches(environment, groups, Passthrough(), bar.update)
        write_jsonl(output / RUN_RESULTS, (record for batch in batches for record in batch.to_records()))
    present_report(analysis.report(output / RUN_RESULTS, secret_var=secret_var, prices=price_list), output / RUN_PAGE)
    for warning in sampled.schema_warnings() if json_schema else ():
        say(f"warning: {warning}")
    say(f"wrote {output}: {RUN_COMPLETIONS}, {RUN_RESULTS} and {RUN_PAGE}")
    require_no_failure(sampled)


def _prepare_folder(folder: Path) -> None:
    """Make the run's folder, unless that could lose results. Results are made afresh from the completions, so those
    with no completions beside them would be lost.
    """
    if folder.is_file():
        raise GateRunnerError(f"{folder} is a file: --output takes a folder")
    for name in (RUN_RESULTS, RUN_PAGE):
        if (folder / name).exists() and not (folder / RUN_COMPLETIONS).exists():
            raise GateRunnerError(f"{folder} has a {name} with no {RUN_COMPLETIONS} beside it: choose another output")
    folder.mkdir(parents=True, exist_ok=True)
