"""This script is the first thing that a sandbox runs: it gives up its privileges, and then runs the trusted script.

It runs as text under the program's interpreter, so it uses only the standard library. A message is its length in
eight bytes, and then its content. The first one holds the settings, and is answered before any program runs.
"""

from __future__ import annotations

import sys

if __name__ == "__main__":
    del sys.path[0]  # Nothing is imported from the current folder.

import ctypes
import hashlib
import importlib.machinery
import importlib.util
import json
import marshal
import mmap
import os
import resource
import signal
import struct
import time
from contextlib import suppress
from typing import Any

_SET_PARENT_DEATH_SIGNAL, _SET_SECCOMP, _NO_NEW_PRIVILEGES = 1, 22, 38
_LANDLOCK_CREATE, _LANDLOCK_ADD, _LANDLOCK_RESTRICT = 444, 445, 446
# These are Landlock's rights. Only the first group applies to a file.
_EXECUTE, _WRITE, _READ, _TRUNCATE = 1, 2, 4, 1 << 14
_LIST = 8


def _call(name: str, *arguments: Any) -> int:
    words = [ctypes.c_long(value) if isinstance(value, int) else value for value in arguments]
    result: int = getattr(ctypes.CDLL(None, use_errno=True), name)(*words)
    if result < 0:
        raise OSError(ctypes.get_errno(), f"{name}: {os.strerror(ctypes.get_errno())}")
    return result


def _restrict_files(readable: list[str], hidden: list[str], writable: list[str]) -> None:
    """Allow only these paths, if the kernel has Landlock. `_problem` then checks the outcome, with or without it."""
    try:
        version = _call("syscall", _LANDLOCK_CREATE, 0, 0, 1)
    except OSError:
        return
    every = (1 << {1: 13, 2: 14}.get(version, 15)) - 1
    rules = _call("syscall", _LANDLOCK_CREATE, struct.pack("Q", every), 8, 0)

    def allow(path: str, rights: int) -> None:
        if os.path.islink(path) or not os.path.exists(path) or path in hidden:
            return
        if any(secret.startswith(path + "/") for secret in hidden):
            for name in os.listdir(path):
                allow(f"{path}/{name}", rights)
            rights = _LIST
        elif not os.path.isdir(path):
            rights &= _EXECUTE | _WRITE | _READ | _TRUNCATE
        handle = os.open(path, os.O_PATH)
        _call("syscall", _LANDLOCK_ADD, rules, 1, struct.pack("=Qi", rights, handle), 0)
        os.close(handle)

    for path in readable:
        allow(os.path.realpath(path), _EXECUTE | _READ | _LIST)
    hidden = []
    for path in writable:
        allow(path, every)
    _call("syscall", _LANDLOCK_RESTRICT, rules, 0)
    os.close(rules)


def _confine(settings: dict[str, Any]) -> None:
    for name, wanted in settings["rlimits"].items():
        hard = resource.getrlimit(getattr(resource, name))[1]
        value = wanted if hard == resource.RLIM_INFINITY else min(wanted, hard)
        resource.setrlimit(getattr(resource, name), (value, value))
    if code := bytes.fromhex(settings["filter"]):
        _call("prctl", _NO_NEW_PRIVILEGES, 1, 0, 0, 0)
        steps = ctypes.create_string_buffer(code)
        _call("prctl", _SET_SECCOMP, 2, struct.pack("HP", len(code) // 8, ctypes.addressof(steps)))
    if settings["landlock"]:
        _restrict_files(**settings["landlock"])
    # A namespace's first process keeps its user, or the death of bubblewrap could not signal it.
    if os.getpid() == 1 and (child := os.fork()):
        _reap_until_exit_of(child)
    if user := settings["user"]:
        os.setgroups([])
        os.setgid(user)
        os.setuid(user)
    if sys.platform == "linux":
        _call("prctl", _SET_PARENT_DEATH_SIGNAL, signal.SIGKILL)
    os.chdir(settings["work"])


def _opens(path: str, flags: int) -> bool:
    try:
        os.close(os.open(path, flags | os.O_NONBLOCK, 0o600))
    except OSError:
        return False
    return True


def _problem(settings: dict[str, Any]) -> list[str]:
    """Try what a program could try, and return the name and the subject of the first check that fails."""
    for path in (os.path.realpath(sys.executable), os.__file__):
        if not _opens(path, os.O_RDONLY):
            return ["interpreter", path]
    if (polars := importlib.util.find_spec("polars")) is None or not _opens(polars.origin or "", os.O_RDONLY):
        return ["polars", sys.executable]
    for secret, paths in settings["secrets"].items():
        if any(_opens(path, os.O_RDONLY) for path in paths):
            return ["readable", secret]
    for folder in settings["shared"]:
        if _opens(path := f"{folder}/gate-runner-{os.urandom(8).hex()}", os.O_WRONLY | os.O_CREAT | os.O_EXCL):
            os.unlink(path)
            return ["writable", folder]
    return []


def _use_bytecode(path: str) -> None:
    """Take a module that has no bytecode of its own from the file that `interpreter.py` compiled."""
    with open(path, "rb") as file:
        index = marshal.load(file)
        start, content = file.tell(), mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
    loader: Any = importlib.machinery.SourceFileLoader
    compile_source = loader.source_to_code

    def source_to_code(self: Any, data: Any, path: Any, *more: Any, **options: Any) -> Any:
        place = index.get(path)
        if place and isinstance(data, bytes) and hashlib.sha256(data).digest() == place[0]:
            return marshal.loads(content[start + place[1] : start + place[2]])
        return compile_source(self, data, path, *more, **options)

    loader.source_to_code = source_to_code


def _reap_until_exit_of(child: int) -> None:
    """Do the job of a namespace's first process, which inherits every orphan."""
    for number in os.listdir("/proc/self/fd"):
        if int(number) > 2:
            with suppress(OSError):
                os.close(int(number))
    while True:
        pid, status = os.wait()
        if pid == child:
            os._exit(128 + os.WTERMSIG(status) if os.WIFSIGNALED(status) else os.WEXITSTATUS(status))


def _main() -> None:
    reading, writing = (int(number) for number in sys.argv[1:])
    del sys.argv[1:]
    incoming, outgoing = os.fdopen(reading, "rb"), os.fdopen(writing, "wb")
    os.set_inheritable(reading, False)
    os.set_inheritable(writing, False)

    def receive() -> bytes | None:
        header = incoming.read(8)
        return incoming.read(int.from_bytes(header, "little")) if len(header) == 8 else None

    def send(message: bytes) -> None:
        for stream in (sys.stdout, sys.stderr):
            with suppress(Exception):  # A program may have closed or replaced it.
                stream.flush()
        outgoing.write(len(message).to_bytes(8, "little"))
        outgoing.write(message)
        outgoing.flush()

    settings = json.loads(receive() or b"")
    if settings["bytecode"]:
        _use_bytecode(settings["bytecode"])
    _confine(settings)
    importlib.invalidate_caches()
    problem = _problem(settings)
    del settings
    send(json.dumps(problem).encode())
    if (script := receive()) is None:
        return
    module = sys.modules["__sandbox__"] = type(sys)("__sandbox__")
    exec(compile(script, "<sandbox>", "exec", dont_inherit=True), vars(module))
    send(b"")
    if receive() is None:  # Only now is the work folder filled, so that nothing in it can break the script's start.
        return
    send(b"")
    try:
        module.main(receive, send)
    except Exception:
        time.sleep(0.25)  # If a limit was the cause, the supervisor sees that before the evidence is gone.
        raise


if __name__ == "__main__":
    _main()
