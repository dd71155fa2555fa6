"""OpenAI's SDK speaks Chat Completions, which most servers offer, and Responses, which its own models need."""

import hashlib
import json
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from gate_runner.errors import require_extra
from gate_runner.sampling.apis.base import NATIVE_TURN, Api, Body, chat_completion, without_nulls
from gate_runner.sampling.endpoints import Endpoint, default_api
from gate_runner.sampling.failures import malformed_call_reason
from gate_runner.tools.session import Message

require_extra("openai", "openai")

import openai  # noqa: E402

_ENCRYPTED_REASONING = "reasoning.encrypted_content"
_INCOMPLETE_ENDS = {"max_output_tokens": "length", "content_filter": "content_filter"}


class _OpenAiApi(Api):
    status_error = openai.APIStatusError
    error = openai.APIError

    def __init__(self, endpoint: Endpoint) -> None:
        super().__init__(endpoint)
        key = endpoint.api_key or "none"
        self.client = openai.AsyncOpenAI(base_url=endpoint.base_url, api_key=key, max_retries=0, timeout=None)


class ChatApi(_OpenAiApi):
    """This speaks Chat Completions."""

    takes_seed = True
    _refuses_max_tokens = False

    def request(self, messages: Sequence[Message], fields: Mapping[str, Any]) -> Body:
        # Other servers store nothing, and some refuse the field.
        private = {"store": False} if default_api(self.endpoint.base_url) == "responses" else {}
        request = {**private, **fields, "messages": messages}
        if self._refuses_max_tokens and "max_tokens" in request:
            request.setdefault("max_completion_tokens", request.pop("max_tokens"))
        return request

    async def post(self, model: str, request: Body) -> tuple[bytes, Mapping[str, str]]:
        create = self.client.chat.completions.with_raw_response.create
        response = await create(model=model, messages=(), extra_body=request)
        return response.content, response.headers

    def completion(self, reply: Any) -> Any:
        match reply:
            case {"choices": [dict(choice), *_]} if reason := malformed_call_reason(choice):
                # Gemini may leave the message out, and a gateway may call this an error.
                message = choice.get("message") or {"role": "assistant", "content": None}
                return reply | {"choices": [{"message": message, "finish_reason": reason}]}
        return reply

    def adapts(self, request: Body, refusal: str) -> bool:
        # OpenAI's reasoning models know the limit by another name, which older servers would silently ignore.
        renames = "max_tokens" in request and "max_completion_tokens" in refusal and "support" in refusal
        self._refuses_max_tokens |= renames
        return renames


class ResponsesApi(_OpenAiApi):
    """This speaks Responses. The server stores nothing, so each request holds the whole chat with its reasoning."""

    own_fields = (
        *("input", "tools", "max_output_tokens", "max_completion_tokens"),
        *("previous_response_id", "conversation", "background"),
    )
    _refuses_include = False

    def request(self, messages: Sequence[Message], fields: Mapping[str, Any]) -> Body:
        # Requests with one key are routed to one cache. A task's rollouts and turns all start with its brief.
        brief = next(message["content"] for message in messages if message["role"] == "user")
        key = hashlib.sha256(json.dumps(brief).encode()).hexdigest()[:32]
        request: Body = {"store": False, "prompt_cache_key": key, **fields}
        request["input"] = [item for message in messages for item in _items(message)]
        included = [name for name in request.pop("include", None) or () if name != _ENCRYPTED_REASONING]
        if included := included + [_ENCRYPTED_REASONING] * (not self._refuses_include):
            request["include"] = included
        if "max_tokens" in request:
            request["max_output_tokens"] = request.pop("max_tokens")
        if "tools" in request:
            # Strict mode would make every optional argument a required one.
            request["tools"] = [{"type": "function", **tool["function"], "strict": False} for tool in request["tools"]]
        if schema := request.pop("response_format", None):
            request["text"] = {**request.get("text", {}), "format": {"type": "json_schema", **schema["json_schema"]}}
        return request

    async def post(self, model: str, request: Body) -> tuple[bytes, Mapping[str, str]]:
        response = await self.client.responses.with_raw_response.create(model=model, extra_body=request)
        return response.content, response.headers

    def completion(self, reply: Any) -> Any:
        if not reply or reply.get("error"):
            return reply
        items = [without_nulls(item) for item in reply["output"]]
        calls = [item | {"id": item.get("call_id")} for item in items if item["type"] == "function_call"]
        status = reply.get("status")
        if status == "incomplete":
            status = (reply.get("incomplete_details") or {}).get("reason") or status
        ends = _INCOMPLETE_ENDS | {"completed": "tool_calls" if calls else "stop"}
        if status not in ends:
            return {"error": f"the response ended as {status}"}
        said = [item for item in items if item["type"] == "message"]
        if not calls:
            # Remarks on the way to an answer come as messages of their own.
            said = ([item for item in said if item.get("phase") != "commentary"] or said)[-1:]
        reasoning = [item.get("content") or item.get("summary", ()) for item in items if item["type"] == "reasoning"]
        counts = reply.get("usage") or {}
        usage = {
            "prompt_tokens": counts.get("input_tokens"),
            "completion_tokens": counts.get("output_tokens"),
            "prompt_tokens_details": counts.get("input_tokens_details"),
            "completion_tokens_details": counts.get("output_tokens_details"),
        }
        return chat_completion(
            reply,
            items,
            texts=[part["text"] for item in said for part in item["content"] if part["type"] == "output_text"],
            thoughts=[part["text"] for parts in reasoning for part in parts],
            calls=calls,
            end=ends[status],
            usage=usage,
        )

    def adapts(self, request: Body, refusal: str) -> bool:
        # A model that does not reason has nothing to encrypt.
        words = refusal.lower()
        drops = "encrypted" in words and "support" in words and _ENCRYPTED_REASONING in request.get("include", ())
        self._refuses_include |= drops
        return drops


def _items(message: Message) -> Iterator[Body]:
    """Yield the items of input for one `message`. A turn's calls are taken from it, as it has mended malformed ones."""
    if message["role"] == "tool":
        yield {"type": "function_call_output", "call_id": message["tool_call_id"], "output": message["content"]}
    elif message["role"] != "assistant":
        yield message
    else:
        calls = ({"call_id": call["id"], **call["function"]} for call in message["tool_calls"])
        yield from (item | next(calls) if item["type"] == "function_call" else item for item in message[NATIVE_TURN])
