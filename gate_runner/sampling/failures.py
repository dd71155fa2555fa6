"""A server's failures are never scored. This module names them, finds those that come with status 200, and retries."""

from collections.abc import Mapping
from typing import Any

import tenacity

from gate_runner.errors import GateRunnerError

FAILING_FINISH_REASONS = ("error", "abort", "aborted", "insufficient_system_resource")
REASONING_FIELDS = ("reasoning_content", "reasoning")
DEFAULT_RETRIES = 5
FIRST_WAIT_SECONDS = 0.5
_MAX_WAIT_SECONDS = 8


class RequestError(GateRunnerError):
    """The model gave no answer, so there is nothing to score. Asking again may help."""

    def __init__(self, cause: str, *, remedy: str | None = None, wait: float | None = None) -> None:
        super().__init__(cause)
        self.remedy = remedy  # What to change, if the failure lasts.
        self.wait = wait  # The seconds after which the server wants to be asked again.

    @property
    def with_remedy(self) -> str:
        """Return the cause, and what to change if that is known."""
        return f"{self}: {self.remedy}" if self.remedy else str(self)


class RefusalError(RequestError):
    """The same request can never work, so it is not retried."""


class ParserError(RequestError):
    """The server misread what the model wrote. It would do so again, so a retry needs another seed."""


def retrying(retries: int, on: type[Exception] = RequestError) -> tenacity.AsyncRetrying:
    """Return the policy by which a failed request is asked again.

    Args:
        retries: The most attempts after the first.
        on: The errors to retry. A `RefusalError` never is.

    Returns:
        Tenacity's controller, which raises the last error once the attempts are used.
    """
    back_off = tenacity.wait_exponential(FIRST_WAIT_SECONDS, _MAX_WAIT_SECONDS) + tenacity.wait_random(
        0, FIRST_WAIT_SECONDS / 2
    )

    def wait(state: tenacity.RetryCallState) -> float:
        error = state.outcome.exception() if state.outcome else None
        if isinstance(error, ParserError):  # The server is not busy.
            return 0
        return error.wait if isinstance(error, RequestError) and error.wait else back_off(state)

    return tenacity.AsyncRetrying(
        retry=tenacity.retry_if_exception_type(on) & tenacity.retry_if_not_exception_type(RefusalError),
        stop=tenacity.stop_after_attempt(1 + retries),
        wait=wait,
        reraise=True,
    )


def failure_in(body: object) -> str | None:
    """Return why `body`, a decoded chat completion, holds no reply from the model, or None if it holds one."""
    if not body:
        return "the server's reply is empty"
    if not isinstance(body, Mapping):
        return "the server's reply is not a chat completion"
    choices = body.get("choices")
    choice = choices[0] if isinstance(choices, list) and choices and isinstance(choices[0], Mapping) else {}
    if error := body.get("error") or choice.get("error"):
        return f"the server sent an error: {error_message(error)}"
    message = choice.get("message")
    if not isinstance(message, Mapping):
        return "the server's reply is not a chat completion"
    calls = message.get("tool_calls") or []
    if (
        not isinstance(calls, list)
        or not all(map(_is_tool_call, calls))
        or (message.get("function_call") and not calls)
    ):
        return "the server's reply has tool calls that are not in OpenAI's form"
    if malformed_call_reason(choice):
        return None
    if choice.get("finish_reason") == "content_filter":
        return "the server's content filter withheld the reply"
    said = (message.get(name) for name in ("content", *REASONING_FIELDS, "tool_calls", "refusal"))
    content = next(filter(None, said), message.get("content"))
    usage: Any = body.get("usage")
    tokens = usage.get("completion_tokens") if isinstance(usage, Mapping) else None
    return failure_of(content, choice.get("finish_reason"), tokens)


def malformed_call_reason(choice: Mapping[str, Any]) -> str | None:
    """Return the finish reason of `choice` if Gemini ended it at a malformed call, which is the model's own doing.

    Such a reply often has no content and counts no tokens. OpenRouter gives the reason as `native_finish_reason`.
    """
    reasons = (str(choice.get(name)) for name in ("finish_reason", "native_finish_reason"))
    return next((reason for reason in reasons if "MALFORMED_FUNCTION_CALL" in reason.upper()), None)


def _is_tool_call(call: object) -> bool:
    return isinstance(call, Mapping) and isinstance(call.get("function"), Mapping)


def failure_of(content: object, finish_reason: object, completion_tokens: object) -> str | None:
    """Return why a reply is a failure, as `failure_in` does, for a platform that does not pass the body on.

    Args:
        content: Whatever the model said: text, reasoning or calls.
        finish_reason: Why the reply ended, if the server said.
        completion_tokens: The server's count, if it gave one.

    Returns:
        Why these are no reply from the model; None if they are one.
    """
    if finish_reason in FAILING_FINISH_REASONS:
        return f"the server failed in mid-reply, with the finish reason {finish_reason}"
    if content is None and completion_tokens == 0:
        return "the server sent no content and no tokens"
    if not content and not finish_reason and not completion_tokens:
        return "the server sent no content and no finish reason"
    return None


def error_message(error: object) -> str:
    """Return the words of `error`, a body's member that servers give as text or as an object."""
    if isinstance(error, Mapping) and isinstance(error.get("error"), Mapping):  # Anthropic's SDK keeps the wrapper.
        error = error["error"]
    return str(error.get("message") or error) if isinstance(error, Mapping) else str(error)
