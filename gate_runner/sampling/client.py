"""This module gets one reply from a model's server, in any of the APIs, and says what to do about a refusal."""

import asyncio
import json
import secrets
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any

from gate_runner.sampling.apis.base import Api
from gate_runner.sampling.endpoints import Endpoint, key_variable
from gate_runner.sampling.failures import ParserError, RefusalError, RequestError, error_message, failure_in, retrying
from gate_runner.sampling.reading import serving_fault, text_of
from gate_runner.sampling.seeds import with_next_seed
from gate_runner.sampling.unparsed_calls import AnswerTest
from gate_runner.tools.session import Message

_MAX_CAUSE_CHARACTERS = 300
_MAX_WAIT_SECONDS = 120
_TRANSIENT_STATUSES = (408, 409, 429)
_BY_STATUS = {
    401: "set the right key, in {key} or the variable that --api-key-var names",
    402: "add credit to the account",
    403: "use a key that may call this --model, in {key} or the variable that --api-key-var names",
    404: "check --model, that --base-url ends as the server expects, usually in /v1, and that it offers --api {api}",
    405: "check that --base-url ends as the server expects, usually in /v1, and that it offers --api {api}",
}
_BY_WORDS = {
    ("context", "too long"): "lower --max-tokens, or serve the model with a longer context",
    ("max_tokens", "max_completion_tokens", "max_output_tokens"): "change --max-tokens to a limit that the model takes",
    ("temperature",): "leave out --temperature, or change it",
    ("response_format", "schema"): "leave out --json-schema",
    ("tool choice", "tool_choice", "support tool", "tools param"): (
        "serve a model that can call tools, with the server's tool-call parser turned on"
    ),
    ("system",): "leave out --system-prompt",
}


def remedy_for(status: int, message: str, api: str = "chat") -> str | None:
    """Return what to change after a refusal in `api` with this `status` and `message`, or None if a retry may work."""
    words = message.lower()
    if "insufficient_quota" in words or "credit balance" in words:
        return _BY_STATUS[402]
    if status in _TRANSIENT_STATUSES or status >= 500:
        return None
    if api != "responses" and any(sign in words for sign in ("v1/responses", "responses api")):
        return "give --api responses"
    if status in _BY_STATUS:
        return _BY_STATUS[status].format(key=key_variable(api), api=api)
    # OpenAI points into a refused schema with the word "context".
    if "invalid schema" in words:
        return _BY_WORDS["response_format", "schema"]
    matches = (remedy for signs, remedy in _BY_WORDS.items() if any(sign in words for sign in signs))
    return next(matches, "change what the server objects to, in --model, --base-url, --api or --extra-body")


def remedy_in(body: object, api: str) -> str | None:
    """Return what to change where a gateway answers 200 and puts the true status in the `error` of `body`."""
    match body:
        case {"error": {"code": int(status)} as error} if status >= 400:
            return remedy_for(status, str(error), api)
    return None


def open_api(endpoint: Endpoint) -> Api:
    """Return the speaker of the `endpoint`'s API. Only that API's SDK need be installed."""
    if endpoint.api == "anthropic":
        from gate_runner.sampling.apis.anthropic import AnthropicApi

        return AnthropicApi(endpoint)
    from gate_runner.sampling.apis.openai import ChatApi, ResponsesApi

    return ResponsesApi(endpoint) if endpoint.api == "responses" else ChatApi(endpoint)


class ChatModel:
    """This client asks one server for replies. Whatever the API, it takes a chat and returns a chat completion.

    Args:
        endpoint: The server, its API and its key. The key reaches no message.
        retries: The most attempts at a request after the first.
        timeout: The seconds allowed for one whole reply.
    """

    def __init__(self, endpoint: Endpoint, *, retries: int, timeout: float) -> None:
        self.endpoint = endpoint
        self.api = open_api(endpoint)
        self._retries = retries
        self._timeout = timeout
        self._refuses_seed = not self.api.takes_seed

    async def close(self) -> None:
        """Close the connections."""
        await self.api.client.close()

    async def complete(
        self, model: str, messages: Sequence[Message], fields: Mapping[str, Any], is_answer: AnswerTest | None = None
    ) -> dict[str, Any]:
        """Ask for one choice, as not every server honours `n`, and ask again while the server fails.

        Args:
            model: The model's name at the server.
            messages: The chat so far.
            fields: The rest of the request, with any `tools`.
            is_answer: Whether a JSON text is a valid answer. A reply that holds one is never taken for a call.

        Returns:
            The body of a reply that is the model's own. An empty or cut-off one counts.

        Raises:
            RequestError: The server failed for good.
        """
        sent = dict(fields)

        async def attempt() -> dict[str, Any]:
            nonlocal sent
            try:
                body = await self._attempt(model, messages, sent)
            except RefusalError as refusal:
                if "seed" in fields or "seed" not in sent or "seed" not in str(refusal):
                    raise
                self._refuses_seed = True
                sent = dict(fields)
                body = await self._attempt(model, messages, sent)
            if fault := serving_fault(body, messages, sent, is_answer):
                if isinstance(fault, ParserError):
                    # Given no seed, a server may use a fixed one of its own, or answer from a cache.
                    sent = with_next_seed(sent if self._refuses_seed else {"seed": secrets.randbits(31)} | sent)
                raise fault
            return body

        return await retrying(self._retries)(attempt)

    async def _attempt(self, model: str, messages: Sequence[Message], fields: Mapping[str, Any]) -> dict[str, Any]:
        request = self.api.request(messages, fields)
        try:
            async with asyncio.timeout(self._timeout):
                content, headers = await self.api.post(model, request)
        except TimeoutError:
            raise RequestError(f"no whole reply within the {self._timeout:g} s that --timeout allows") from None
        except self.api.status_error as error:
            # Not the exception's own message, which in some versions of the client leaves out most of the body.
            said = str(error.body)
            if self.api.adapts(request, said):
                return await self._attempt(model, messages, fields)
            cause = self._shown(f"status {error.status_code}: {error_message(error.body or 'no message')}")
            if remedy := remedy_for(error.status_code, said, self.endpoint.api):
                raise RefusalError(cause, remedy=remedy) from None
            raise RequestError(cause, wait=_requested_wait(error.response.headers)) from None
        except self.api.error:
            raise RequestError("the connection failed: see that the server is up at --base-url") from None
        return self._checked(content, _requested_wait(headers))

    def _checked(self, content: bytes, wait: float | None) -> dict[str, Any]:
        try:
            reply = json.loads(content) if content.strip() else {}
        except (ValueError, RecursionError):
            raise RequestError("the server's reply is not JSON: check --base-url", wait=wait) from None
        try:
            body: dict[str, Any] = self.api.completion(reply)
        except (LookupError, TypeError, AttributeError):
            raise RequestError(
                f"the server's reply is not in the form of --api {self.endpoint.api}", wait=wait
            ) from None
        if failure := failure_in(body):
            raise RequestError(self._shown(failure), remedy=remedy_in(body, self.endpoint.api), wait=wait)
        if not isinstance(text_of(body["choices"][0]["message"]), str):
            raise RequestError("the server's reply is not a chat completion", wait=wait)
        return body

    def _shown(self, message: str) -> str:
        key = self.endpoint.api_key
        return (message.replace(key, "[key]") if key else message)[:_MAX_CAUSE_CHARACTERS]


def _requested_wait(headers: Mapping[str, str]) -> float | None:
    for name, seconds in (("retry-after-ms", 0.001), ("retry-after", 1)):
        with suppress(KeyError, ValueError):
            if (wait := float(headers[name]) * seconds) > 0:
                return min(wait, _MAX_WAIT_SECONDS)
    return None
