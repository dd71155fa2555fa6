"""An `Api` turns a chat into one server's form of request, and its reply into a chat completion."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from typing import Any, ClassVar

from gate_runner.sampling.endpoints import Endpoint
from gate_runner.tools.session import Message

Body = dict[str, Any]  # A request or a reply, as JSON's values.
# The member of an assistant's message that holds the turn in the API's own form, with its signed or encrypted
# reasoning. It is sent back and kept for resuming, but left out of transcripts.
NATIVE_TURN = "native_turn"


class Api(ABC):
    """This speaks to the server at `endpoint`. Making one sends nothing.

    The SDKs' own retries miss failures that arrive as 200, and their timeouts start again with every byte. So a
    subclass turns both off.
    """

    # The SDK's errors for a reply with a failing status, and for any other failure of a request.
    status_error: ClassVar[Any]
    error: ClassVar[Any]
    takes_seed: ClassVar[bool] = False
    # The fields that `request` fills in, or that would evade the limit of tokens, so that a user may not add them.
    own_fields: ClassVar[tuple[str, ...]] = ()
    # Where the API requires a limit of tokens: the one to send if the user gives none.
    default_max_tokens: ClassVar[int | None] = None
    client: Any

    def __init__(self, endpoint: Endpoint) -> None:
        self.endpoint = endpoint

    @abstractmethod
    def request(self, messages: Sequence[Message], fields: Mapping[str, Any]) -> Body:
        """Return the request, but for the model's name, for these `messages` and `fields` of Chat Completions."""

    @abstractmethod
    async def post(self, model: str, request: Body) -> tuple[bytes, Mapping[str, str]]:
        """Send `request` once, and return the reply's bytes and headers. The SDK's errors are raised."""

    @abstractmethod
    def completion(self, reply: Any) -> Any:
        """Return the decoded `reply` as a chat completion, in which a failure is an `error`.

        A reply in another form may raise `LookupError`, `TypeError` or `AttributeError`.
        """

    def adapts(self, request: Body, refusal: str) -> bool:
        """Return whether the `refusal` of `request` has shown a way to ask that later requests will take."""
        return False


def chat_completion(
    reply: Body, turn: list[Body], *, texts: list[str], thoughts: list[str], calls: list[Body], end: str, usage: Body
) -> Body:
    """Return a chat completion with what another API's `reply` holds.

    Args:
        reply: The API's reply, which names the model.
        turn: Its items or blocks, as they must be sent back.
        texts: The parts of what the model said.
        thoughts: The parts of its reasoning that can be read.
        calls: Each call's `id`, `name` and `arguments`.
        end: The finish reason.
        usage: The counts of tokens, as Chat Completions names them.
    """
    tool_calls = [
        {"id": call["id"], "type": "function", "function": {"name": call["name"], "arguments": call["arguments"]}}
        for call in calls
    ]
    message = {
        "role": "assistant",
        "content": "".join(texts) if texts else None,
        "reasoning": "\n\n".join(filter(None, thoughts)),
        "tool_calls": tool_calls,
        NATIVE_TURN: turn if calls else None,
    }
    return {"model": reply.get("model"), "choices": [{"message": message, "finish_reason": end}], "usage": usage}


def without_nulls(item: Body) -> Body:
    """Return `item` without its null members, some of which a server writes but refuses to read."""
    return {name: value for name, value in item.items() if value is not None}
