"""This module lets a forked process, such as a data loader's worker, do work that needs Polars.

Polars' threads do not survive a fork, and a query there waits for them for ever. So a forked process hands that
work to a fresh interpreter, which lives as long as its pipe is open.
"""

import os
import pickle
import signal
import subprocess
import sys
import warnings
import weakref
from collections.abc import Callable
from contextlib import suppress
from functools import cache, wraps
from itertools import count
from threading import Lock, Thread
from typing import Any, TypeVar, cast

import polars as pl

from gate_runner._runtime.fork_detection import is_forked
from gate_runner.errors import GateRunnerError

_TRIAL_SECONDS = 5.0

Method = TypeVar("Method", bound=Callable[..., Any])

# A *resident* is an object that has been sent to the helper, and stays there with its caches while the original lives.
_resident_keys: weakref.WeakKeyDictionary[object, int] = weakref.WeakKeyDictionary()
_new_keys = count()
_residents: dict[int, object] = {}  # In the helper.


class _NotResidentError(Exception):
    pass


def fork_safe(method: Method) -> Method:
    """Wrap a method that runs Polars and changes nothing, so that a forked process calls it in its helper."""

    @wraps(method)
    def call(owner: object, *args: object, **kwargs: object) -> Any:
        if not is_forked():
            return method(owner, *args, **kwargs)
        helper = _helper(os.getpid())
        key = _resident_keys.setdefault(owner, next(_new_keys))
        living = set(_resident_keys.copy().values())
        request = (method.__name__, args, kwargs)
        with suppress(_NotResidentError):
            return helper(key, living, request)
        return helper(key, living, request, newcomer=owner)

    return cast(Method, call)


def require_polars(action: str) -> None:
    """Refuse an `action` that no helper can do, such as making a lazy frame, if Polars cannot run here."""
    if is_forked() and not _polars_answers(os.getpid()):
        raise GateRunnerError(
            f"{action} needs Polars, which cannot run in a process that was forked after it started: "
            'start your workers with multiprocessing.get_context("spawn")'
        )


@cache
def _polars_answers(process: int) -> bool:
    """Return whether a trial query ends. A parent may have imported Polars and never started it."""
    frame = pl.LazyFrame({"trial": [0, 1]}).group_by("trial").len()

    def query() -> None:
        pl.collect_all([frame], engine="in-memory")
        frame.collect()

    trial = Thread(target=query, daemon=True)
    trial.start()
    trial.join(_TRIAL_SECONDS)
    return not trial.is_alive()


@cache
def _helper(process: int) -> "Delegate":
    return Delegate(_call_resident)


def _call_resident(key: int, living: set[int], request: tuple[str, Any, Any], newcomer: object = None) -> Any:
    for gone in _residents.keys() - living:
        del _residents[gone]
    if newcomer is not None:
        _residents[key] = newcomer
    if key not in _residents:
        raise _NotResidentError
    name, args, kwargs = request
    return getattr(_residents[key], name)(*args, **kwargs)


class Delegate:
    """A delegate calls `function` in a fresh interpreter. The function is sent once, so what it caches is kept."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self._function = function
        self._lock = Lock()
        self._process: subprocess.Popen[bytes] | None = None

    def __call__(self, *args: object, **kwargs: object) -> Any:
        with self._lock:
            # Put back only after a whole exchange, so that an interrupted call cannot leave its answer for the next.
            process = self._process
            self._process = None
            messages: list[object] = [(args, kwargs)]
            if process is None:
                process = self._start()
                messages = [self._function, *messages]
            try:
                result, error, notes = _exchange(process, messages)
            except BaseException:
                process.kill()
                raise
            self._process = process
        for note in notes:
            warnings.warn(note, stacklevel=2)
        if error is not None:
            raise error
        return result

    def _start(self) -> "subprocess.Popen[bytes]":
        environment = {**os.environ, "PYTHONPATH": os.pathsep.join(sys.path)}
        command = [sys.executable, "-P", "-m", __name__]
        process = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, env=environment)
        weakref.finalize(self, _stop, process, os.getpid())
        return process


def _exchange(process: "subprocess.Popen[bytes]", messages: list[object]) -> Any:
    assert process.stdin and process.stdout
    try:
        for message in messages:
            pickle.dump(message, process.stdin)
        process.stdin.flush()
        return pickle.load(process.stdout)
    except (EOFError, BrokenPipeError):
        # Left as they are, the command line would take them for the end of a user's typing, or of its own output.
        raise ChildProcessError(f"the helper interpreter ended with status {process.wait()}") from None


def _stop(process: "subprocess.Popen[bytes]", owner: int) -> None:
    if os.getpid() == owner:
        process.kill()
        process.communicate()


def _serve() -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is for the caller to handle.
    requests = sys.stdin.buffer
    answers = sys.stdout.buffer
    sys.stdout = sys.stderr
    with suppress(EOFError, pickle.UnpicklingError, BrokenPipeError):  # The caller has gone.
        function = pickle.load(requests)
        while True:
            args, kwargs = pickle.load(requests)
            answer: tuple[object, Exception | None]
            with warnings.catch_warnings(record=True) as notes:
                try:
                    answer = function(*args, **kwargs), None
                except Exception as error:
                    answer = None, error
            pickle.dump((*answer, [note.message for note in notes]), answers)
            answers.flush()


if __name__ == "__main__":
    _serve()
