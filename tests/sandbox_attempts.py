"""Run a piece of code in a sandbox, and say how it went. Tests also run this file as an ordinary user."""

import json
import sys
from pathlib import Path

from gate_runner.languages.program.sandbox import Limits, ProgramError, Sandbox

SCRIPT = """
import ctypes, mmap, os, socket, subprocess, sys, threading, time

def works(action, *arguments):
    try:
        action(*arguments)
    except OSError:
        return False
    return True

def write(path, megabytes=0):
    with open(path, "wb") as file:
        for _ in range(megabytes):
            file.write(bytes(2**20))

def spawn(count, action=lambda: None):
    for _ in range(count):
        if not os.fork():
            kept = action()
            time.sleep(20)
            os._exit(0)

def main(receive, send):
    while (code := receive()) is not None:
        names = globals() | {"result": None}
        exec(code, names)
        send(repr(names["result"]).encode())
"""


def attempt(code, kind, python, hidden=(), limits=None, work=None, read_only=None):
    sandbox = Sandbox(kind, python, tuple(hidden), Limits(**{"wall_seconds": 20} | (limits or {})))
    try:
        with sandbox.start(SCRIPT, read_only=read_only, work=work and Path(work)) as child:
            return child.exchange(code.encode()).decode()
    except ProgramError as error:
        return str(error)


if __name__ == "__main__":
    for line in sys.stdin:
        print(json.dumps(attempt(**json.loads(line))), flush=True)
