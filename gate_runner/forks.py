"""Working in a forked process, such as a data loader's worker.

Polars' threads do not survive a fork, and a query there waits for them for ever. So a forked process hands that
work to a fresh interpreter, which lives as long as its pipe is open.
"""

import os
import pickle
import signal
import subprocess
import sys
import weakref
from collections.abc import Callable
from contextlib import suppress
from threading import Lock
from typing import Any


class Delegate:
    """Calls `function` in a fresh interpreter. The function is sent once, so what it caches is kept."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self._function = function
        self._lock = Lock()
        self._owner = os.getpid()
        self._process: subprocess.Popen[bytes] | None = None

    @property
    def is_inherited(self) -> bool:
        return self._owner != os.getpid()

    def __call__(self, *args: object, **kwargs: object) -> Any:
        with self._lock:
            # Put back only after a whole exchange, so that an interrupted call cannot leave its answer for the next.
            process = self._process
            self._process = None
            messages: list[object] = [(args, kwargs)]
            if process is None:
                process = self._start()
                messages = [self._function, *messages]
            assert process.stdin and process.stdout
            for message in messages:
                pickle.dump(message, process.stdin)
            process.stdin.flush()
            try:
                result, error = pickle.load(process.stdout)
            except EOFError:
                # Left as it is, the command line would take it for the end of a user's typing.
                raise ChildProcessError(f"the helper interpreter ended with status {process.wait()}") from None
            self._process = process
        if error is not None:
            raise error
        return result

    def _start(self) -> "subprocess.Popen[bytes]":
        environment = {**os.environ, "PYTHONPATH": os.pathsep.join(sys.path)}
        command = [sys.executable, "-P", "-m", __name__]
        process = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, env=environment)
        weakref.finalize(self, _stop, process, os.getpid())
        return process


def _stop(process: "subprocess.Popen[bytes]", owner: int) -> None:
    if os.getpid() == owner:
        process.kill()
        process.communicate()


def _serve() -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is for the caller to handle.
    requests = sys.stdin.buffer
    answers = sys.stdout.buffer
    sys.stdout = sys.stderr
    with suppress(EOFError, BrokenPipeError):
        function = pickle.load(requests)
        while True:
            args, kwargs = pickle.load(requests)
            answer: tuple[object, Exception | None]
            try:
                answer = function(*args, **kwargs), None
            except Exception as error:
                answer = None, error
            pickle.dump(answer, answers)
            answers.flush()


if __name__ == "__main__":
    _serve()
