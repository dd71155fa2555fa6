"""The options with which `sample` and `run` call a model, and what they tell the user afterwards."""

import json
import math
from typing import TYPE_CHECKING, Annotated, Any

import typer

from gate_runner.cli.support import say
from gate_runner.errors import GateRunnerError, quoted, require_integer

if TYPE_CHECKING:
    from gate_runner.adapters.openai import ChatModel
    from gate_runner.sampling.requests import Sampling
    from gate_runner.sampling.run import Sampled

_OWN_FIELDS = ("model", "messages", "n", "temperature", "max_tokens", "stream", "response_format")

Model = Annotated[str, typer.Option(help="The model's name at the endpoint.")]
BaseUrl = Annotated[str | None, typer.Option(help="Such as http://127.0.0.1:8000/v1. Or set OPENAI_BASE_URL.")]
EndpointName = Annotated[str | None, typer.Option(help="Instead, a name in configs/endpoints.toml.")]
ApiKeyVar = Annotated[str | None, typer.Option(help="The key's variable.  [default: OPENAI_API_KEY]")]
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
    model: str,
    *,
    n: int,
    temperature: float | None,
    max_tokens: int,
    extra_body: str,
    json_schema: bool,
    system_prompt: str | None,
) -> "Sampling":
    from gate_runner.records.groups import MOST_COMPLETIONS
    from gate_runner.sampling.requests import Sampling

    if not math.isfinite(temperature or 0):
        raise GateRunnerError("--temperature must be finite")
    named = {"temperature": temperature, "max_tokens": max_tokens or None}
    parameters = {name: value for name, value in named.items() if value is not None} | _request_fields(extra_body)
    try:
        json.dumps([model, system_prompt, parameters], ensure_ascii=False, allow_nan=False).encode()
    except ValueError:
        raise GateRunnerError("--model, --system-prompt and --extra-body must be UTF-8, with finite numbers") from None
    return Sampling(model, require_integer("n", n, 1, MOST_COMPLETIONS), parameters, json_schema, system_prompt)


def connect(
    endpoint: str | None, base_url: str | None, api_key_var: str | None, *, retries: int, timeout: float
) -> "ChatModel":
    from gate_runner.adapters.openai import ChatModel
    from gate_runner.sampling.endpoints import resolve_endpoint

    if not math.isfinite(timeout):
        raise GateRunnerError("--timeout must be finite")
    server = resolve_endpoint(endpoint, base_url, api_key_var)
    return ChatModel(server.base_url, server.api_key, retries=retries, timeout=timeout)


def require_no_failure(sampled: "Sampled") -> None:
    """List the tasks that `--keep-going` left out, and end with an error if there are any."""
    for key, error in sampled.failures.items():
        say(f"left out: task {quoted(key)} got no answer ({error})")
    if left_out := len(sampled.failures):
        remedies = dict.fromkeys(error.remedy or "run again to retry them" for error in sampled.failures.values())
        raise GateRunnerError(
            f"{left_out:,} of {left_out + len(sampled.groups):,} tasks are left out: {'; '.join(remedies)}"
        )


def _request_fields(text: str) -> dict[str, Any]:
    try:
        fields = json.loads(text)
    except (ValueError, RecursionError):
        fields = None
    if not isinstance(fields, dict) or any(name in fields for name in _OWN_FIELDS):
        raise GateRunnerError(f"--extra-body must be a JSON object, without {', '.join(_OWN_FIELDS)}")
    return fields
