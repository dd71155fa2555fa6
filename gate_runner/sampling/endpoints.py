"""This module decides where requests go, and in which API.

A key comes from the environment or from a git-ignored file, never from an argument.
"""

import os
import tomllib
from dataclasses import dataclass, field
from pathlib import Path
from urllib.parse import urlsplit

from gate_runner.errors import GateRunnerError, require_choice

ENDPOINTS_FILE = Path("configs/endpoints.toml")
# For each API, how the names of the environment variables with its URL and its key begin.
APIS = {"chat": "OPENAI", "responses": "OPENAI", "anthropic": "ANTHROPIC"}
_API_OF_HOST = {"api.openai.com": "responses", "api.anthropic.com": "anthropic"}
_FIELDS = ("base_url", "api", "api_key_var", "api_key")


@dataclass(frozen=True)
class Endpoint:
    base_url: str = field(repr=False)
    api_key: str | None = field(repr=False)
    api: str = "chat"


def key_variable(api: str) -> str:
    """Return the environment variable that usually holds the key for `api`."""
    return f"{APIS[api]}_API_KEY"


def default_api(base_url: str) -> str:
    """Return the API in which the server at `base_url` is best asked, judging by its address alone."""
    # OpenAI's regional addresses, such as eu.api.openai.com, lie below its own.
    host = f".{urlsplit(base_url).hostname}".rstrip(".")
    return next((api for own, api in _API_OF_HOST.items() if host.endswith(f".{own}")), "chat")


def resolve_endpoint(
    name: str | None,
    base_url: str | None,
    api_key_var: str | None,
    api: str | None = None,
    *,
    began_on_chat: bool = False,
) -> Endpoint:
    """Return where to send requests.

    Args:
        name: An entry of configs/endpoints.toml.
        base_url: A URL in its place. With neither, OPENAI_BASE_URL is used or, for `anthropic`, ANTHROPIC_BASE_URL.
        api_key_var: The environment variable that holds the key, if not the usual one.
        api: One of `APIS`. By default it is the entry's, or else follows from the URL.
        began_on_chat: The run that is being resumed used `chat`, which is then the default on any URL.

    Returns:
        The URL, the API, and the key if there is one.
    """
    if name is not None and base_url is not None:
        raise GateRunnerError("choose --endpoint or --base-url, not both")
    entry = {} if name is None else _entry(name)
    if (api := entry.get("api") if api is None else api) is not None:
        require_choice("--api", api, APIS)
    url_variable = f"{APIS[api or 'chat']}_BASE_URL"
    url = base_url or entry.get("base_url") or os.environ.get(url_variable)
    if not url:
        raise GateRunnerError(f"say where the model is served: give --base-url or --endpoint, or set {url_variable}")
    if not _is_http(url):
        raise GateRunnerError("the base URL must be like http://127.0.0.1:8000/v1")
    api = api or ("chat" if began_on_chat else default_api(url))
    if variable := api_key_var or entry.get("api_key_var"):
        # The name is not repeated, in case the key itself was given by mistake.
        if not (key := os.environ.get(variable)):
            raise GateRunnerError("the environment variable that is named for the API key is not set")
    else:
        key = entry.get("api_key") if name else os.environ.get(key_variable(api))
    if key and not (key.strip().isascii() and key.strip().isprintable()):
        raise GateRunnerError("the API key has characters that cannot be sent in a header")
    return Endpoint(url, key and key.strip(), api)


def _is_http(url: str) -> bool:
    try:
        parts = urlsplit(url)
        return parts.scheme in ("http", "https") and bool(parts.hostname) and parts.port != 0 and url.isprintable()
    except ValueError:
        return False


def _entry(name: str) -> dict[str, str]:
    try:
        entries = tomllib.loads(ENDPOINTS_FILE.read_text(encoding="utf-8-sig"))
    except FileNotFoundError:
        raise GateRunnerError(f"{ENDPOINTS_FILE}: no such file; copy configs/endpoints.example.toml") from None
    except ValueError as error:
        raise GateRunnerError(f"{ENDPOINTS_FILE} is not valid TOML in UTF-8: {error}") from None
    entry = entries[require_choice("--endpoint", name, entries)]
    is_table = isinstance(entry, dict) and all(key in _FIELDS and isinstance(text, str) for key, text in entry.items())
    if not is_table or "base_url" not in entry:
        raise GateRunnerError(f"{ENDPOINTS_FILE}: [{name}] needs base_url, and may have api, api_key_var or api_key")
    return dict(entry)
