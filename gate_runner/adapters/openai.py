"""One completion from any OpenAI-compatible endpoint, through the official client."""

from gate_runner.errors import GateRunnerError, require_extra

require_extra("openai", "openai")

from collections.abc import Mapping
from typing import Any, NamedTuple

import openai

from gate_runner.strategies.completion import completion_text

_LONGEST_CAUSE = 300


class RequestError(GateRunnerError):
    """The model gave no answer, so there is nothing to score."""


class Reply(NamedTuple):
    text: str
    finish_reason: str | None


class ChatModel:
    def __init__(self, base_url: str, api_key: str | None, *, retries: int, timeout: float) -> None:
        self._api_key = api_key
        # The client backs off and retries on connection errors, timeouts, 408, 409, 429 and 5xx.
        self._client = openai.AsyncOpenAI(
            base_url=base_url, api_key=api_key or "none", max_retries=retries, timeout=timeout
        )

    async def close(self) -> None:
        await self._client.close()

    async def complete(self, question: str, request: Mapping[str, Any]) -> Reply:
        """One request for one choice, as not every server honours `n`. An empty or cut-off reply is an answer."""
        try:
            response = await self._client.chat.completions.create(
                messages=[{"role": "user", "content": question}], **request
            )
        except openai.APIError as error:
            raise RequestError(self._without_key(error.message)[:_LONGEST_CAUSE]) from None
        except ValueError:
            raise RequestError("the server's reply is not JSON") from None
        try:
            choice = response.choices[0]
            text = completion_text({"role": "assistant", "content": choice.message.content}) or ""
        except (AttributeError, IndexError, KeyError, TypeError):
            raise RequestError("the server's reply is not a chat completion") from None
        # Some gateways answer 200 when the model behind them failed in mid-reply.
        if not isinstance(text, str) or choice.finish_reason in ("error", "abort"):
            raise RequestError("the server failed in mid-reply")
        return Reply(text, choice.finish_reason)

    def _without_key(self, message: str) -> str:
        return message.replace(self._api_key, "[key]") if self._api_key else message
