"""This module gets one reply from any OpenAI-compatible endpoint, and says what to do about a refusal."""

import asyncio
import json
import secrets
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any

from gate_runner.errors import require_extra
from gate_runner.sampling.failures import ParserError, RefusalError, RequestError, error_message, failure_in, retrying
from gate_runner.sampling.reading import serving_fault, text_of
from gate_runner.sampling.seeds import with_next_seed
from gate_runner.sampling.unparsed_calls import AnswerTest
from gate_runner.tools.session import Message

require_extra("openai", "openai")

import openai  # noqa: E402

_MAX_CAUSE_CHARACTERS = 300
_MAX_WAIT_SECONDS = 120
_TRANSIENT_STATUSES = (408, 409, 429)
_BY_STATUS = {
    401: "set the right key, in OPENAI_API_KEY or the variable that --api-key-var names",
    402: "add credit to the account",
    403: "use a key that may call this --model, in OPENAI_API_KEY or the variable that --api-key-var names",
    404: "check --model, and that --base-url ends as the server expects, usually in /v1",
    405: "check that --base-url ends as the server expects, usually in /v1",
}
_BY_WORDS = {
    ("context", "too long"): "lower --max-tokens, or serve the model with a longer context",
    ("max_tokens", "max_completion_tokens"): "change --max-tokens to a limit that the model takes",
    ("temperature",): "leave out --temperature, or change it",
    ("response_format", "schema"): "leave out --json-schema",
    ("tool choice", "tool_choice", "support tool", "tools param"): (
        "serve a model that can call tools, with the server's tool-call parser turned on"
    ),
    ("system",): "leave out --system-prompt",
}


def remedy_for(status: int, message: str) -> str | None:
    """Return what to change after a refusal with this HTTP `status` and `message`, or None where a retry may work."""
    words = message.lower()
    if "insufficient_quota" in words:
        return _BY_STATUS[402]
    if status in _TRANSIENT_STATUSES or status >= 500:
        return None
    if status in _BY_STATUS:
        return _BY_STATUS[status]
    # OpenAI points into a refused schema with the word "context".
    if "invalid schema" in words:
        return _BY_WORDS["response_format", "schema"]
    matches = (remedy for signs, remedy in _BY_WORDS.items() if any(sign in words for sign in signs))
    return next(matches, "change what the server objects to, in --model, --base-url or --extra-body")


def remedy_in(body: object) -> str | None:
    """Return what to change where a gateway answers 200 and puts the true status in the `error` of `body`."""
    match body:
        case {"error": {"code": int(status)} as error} if status >= 400:
            return remedy_for(status, str(error))
    return None


class ChatModel:
    """This client asks one server for chat completions.

    Args:
        base_url: The endpoint, usually ending in /v1.
        api_key: The key, if the server needs one. It reaches no message.
        retries: The most attempts at a request after the first.
        timeout: The seconds allowed for one whole reply.
    """

    def __init__(self, base_url: str, api_key: str | None, *, retries: int, timeout: float) -> None:
        self._api_key = api_key
        self._retries = retries
        self._timeout = timeout
        self._refuses_max_tokens = False
        self._refuses_seed = False
        # The client's own retries miss failures that arrive as 200, and its timeout starts again with every byte.
        self._client = openai.AsyncOpenAI(base_url=base_url, api_key=api_key or "none", max_retries=0, timeout=None)

    async def close(self) -> None:
        """Close the connections."""
        await self._client.close()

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

    async def _attempt(self, model: str, messages: Sequence[Any], fields: Mapping[str, Any]) -> dict[str, Any]:
        sent = dict(fields)
        if self._refuses_max_tokens and "max_tokens" in sent:
            sent.setdefault("max_completion_tokens", sent.pop("max_tokens"))
        try:
            async with asyncio.timeout(self._timeout):
                response = await self._client.chat.completions.with_raw_response.create(
                    model=model, messages=messages, extra_body=sent
                )
        except TimeoutError:
            raise RequestError(f"no whole reply within the {self._timeout:g} s that --timeout allows") from None
        except openai.APIStatusError as error:
            # Not the exception's own message, which in some versions of the client leaves out most of the body.
            said = str(error.body)
            # OpenAI's reasoning models know the limit by another name, which older servers would silently ignore.
            if "max_tokens" in sent and "max_completion_tokens" in said and "support" in said:
                self._refuses_max_tokens = True
                return await self._attempt(model, messages, fields)
            cause = self._shown(f"status {error.status_code}: {error_message(error.body or 'no message')}")
            if remedy := remedy_for(error.status_code, said):
                raise RefusalError(cause, remedy=remedy) from None
            raise RequestError(cause, wait=_requested_wait(error.response.headers)) from None
        except openai.APIError:
            raise RequestError("the connection failed: see that the server is up at --base-url") from None
        return self._checked(response.content, _requested_wait(response.headers))

    def _checked(self, content: bytes, wait: float | None) -> dict[str, Any]:
        try:
            body: dict[str, Any] = json.loads(content) if content.strip() else {}
        except (ValueError, RecursionError):
            raise RequestError("the server's reply is not JSON: check --base-url", wait=wait) from None
        if failure := failure_in(body):
            raise RequestError(self._shown(failure), remedy=remedy_in(body), wait=wait)
        if not isinstance(text_of(body["choices"][0]["message"]), str):
            raise RequestError("the server's reply is not a chat completion", wait=wait)
        return body

    def _shown(self, message: str) -> str:
        return (message.replace(self._api_key, "[key]") if self._api_key else message)[:_MAX_CAUSE_CHARACTERS]


def _requested_wait(headers: Mapping[str, str]) -> float | None:
    for name, seconds in (("retry-after-ms", 0.001), ("retry-after", 1)):
        with suppress(KeyError, ValueError):
            if (wait := float(headers[name]) * seconds) > 0:
                return min(wait, _MAX_WAIT_SECONDS)
    return None
