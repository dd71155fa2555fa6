"""An OpenAI-compatible server on loopback, whose answers depend on the request alone."""

import json
import zlib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from threading import Thread
from typing import Any


@contextmanager
def chat_server(answers: Sequence[str], fails_after: int | None = None) -> Iterator[tuple[str, list[Any]]]:
    """Its address, and the requests that it has had."""
    requests: list[Any] = []

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self) -> None:
            request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            requests.append(request)
            choice = zlib.crc32((request["model"] + request["messages"][-1]["content"]).encode())
            message = {"role": "assistant", "content": answers[choice % len(answers)]}
            reply = {
                "choices": [{"index": 0, "message": message, "finish_reason": "stop"}],
                "usage": {"prompt_tokens": 2, "completion_tokens": 1, "total_tokens": 3},
            }
            has_failed = fails_after is not None and len(requests) > fails_after
            body = json.dumps({"error": "out of order"} if has_failed else reply).encode()
            self.send_response(500 if has_failed else 200)
            self.send_header("Content-Type", "application/json")
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            self.wfile.write(body)

        def log_message(self, *_: Any) -> None:
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        Thread(target=server.serve_forever, kwargs={"poll_interval": 0.01}, daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}/v1", requests
        finally:
            server.shutdown()
