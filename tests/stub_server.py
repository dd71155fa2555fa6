"""An OpenAI-compatible server on loopback, and the group that every interface must score alike."""

import json
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler
from threading import Lock

from support import BREAKOUT, MOMENTUM, loopback

# Valid, invalid, empty and repeated. Stripping the fourth, as some platforms would, makes it valid.
GROUP = [MOMENTUM, "not json", "", MOMENTUM + "\u00a0", BREAKOUT, MOMENTUM]


def as_parts(text):
    return [{"type": "text", "text": text[:9]}, {"type": "text", "text": text[9:]}]


SHAPES = {
    "strings": GROUP,
    "messages": [[{"role": "user", "content": "?"}, {"role": "assistant", "content": text or None}] for text in GROUP],
    "parts": [as_parts(text) for text in GROUP],
    "messages of parts": [[{"role": "assistant", "content": as_parts(text)}] for text in GROUP],
}


def chat_reply(content, finish_reason="stop"):
    choice = {"index": 0, "message": {"role": "assistant", "content": content}, "finish_reason": finish_reason}
    usage = {"prompt_tokens": 1, "completion_tokens": 1, "total_tokens": 2}
    return 200, {
        "id": "c",
        "object": "chat.completion",
        "created": 0,
        "model": "stub",
        "choices": [choice],
        "usage": usage,
    }


def detailed_reply(content, finish_reason="stop", *, prompt_tokens=2_700, completion_tokens=90, **message):
    """A reply with real counts of tokens, and further members of its message, such as `reasoning`."""
    status, body = chat_reply(content, finish_reason)
    body["choices"][0]["message"] |= message
    usage = {"prompt_tokens": prompt_tokens, "completion_tokens": completion_tokens}
    return status, body | {"model": "stub-2026", "usage": usage}


def counted(reply):
    """With the total of tokens, which some platforms require."""
    status, body = reply
    return status, body | {"usage": body["usage"] | {"total_tokens": sum(body["usage"].values())}}


def reply_from_group(number, request):
    return chat_reply(GROUP[number % len(GROUP)] or None)


@contextmanager
def chat_server(answer=reply_from_group, path="/v1/chat/completions"):
    """`answer(number, request)` gives a status and a body, or None to drop the connection. It ignores `n`."""
    requests, lock = [], Lock()

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            if self.path != path:
                return self.send_error(404)
            with lock:
                requests.append(request | {"authorization": self.headers["Authorization"] or self.headers["X-Api-Key"]})
                number = len(requests) - 1
            if reply := answer(number, requests[number]):
                body = reply[1] if isinstance(reply[1], bytes) else json.dumps(reply[1]).encode()
                self.send_response(reply[0])
                for name, value in {
                    "Content-Type": "application/json",
                    "Content-Length": len(body),
                    "Retry-After-Ms": 1,
                }.items():
                    self.send_header(name, str(value))
                self.end_headers()
                self.wfile.write(body)

        def log_message(self, *_):
            pass

    with loopback(Handler) as url:
        yield f"{url}/v1", requests
