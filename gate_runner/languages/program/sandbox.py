"""This module runs Python in a sandbox, and exchanges messages with it."""

import json
import os
import re
import select
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, replace
from pathlib import Path
from threading import Lock
from typing import Any

from gate_runner.errors import GateRunnerError, printable, require_choice
from gate_runner.languages.program.interpreter import find_interpreter
from gate_runner.languages.program.isolation import MB, OTHER_KINDS, in_mounted_folders, plans
from gate_runner.languages.program.limits import Limits, ProgramError, SandboxError

__all__ = ["KINDS", "Child", "Limits", "ProgramError", "Sandbox", "SandboxError"]

KINDS = ("bubblewrap", "user", "none")
_START_SECONDS = 120
_PROBLEMS = {
    "interpreter": "the sandbox's user cannot read {}: name an interpreter that every user can read, with --python",
    "polars": "programs need Polars, which {} cannot import in the sandbox: install it in that environment, where "
    "every user can read it, or name another interpreter with --python",
    "readable": "the sandbox's user could read {}: close it to other users (chmod o-rwx), or use --sandbox bubblewrap",
    "writable": "the sandbox's user could leave files in {}, as this kernel has no Landlock: close it to other users "
    "(chmod o-w), or use --sandbox bubblewrap",
}
_working: set["Sandbox"] = set()
_checking = Lock()


class Child:
    """A child is one running sandbox, which `Sandbox.start` makes. One thread at a time may use it."""

    def __init__(self, plan: dict[str, Any], limits: Limits) -> None:
        self._limits = limits
        self._error: GateRunnerError | None = None
        self._report: dict[str, Any] = {"printed": "", "cpu_seconds": 0.0, "passed": None, "status": None}
        self._has_ended = False
        self._earlier_kills = _kills_for_memory()
        with ExitStack() as theirs, ExitStack() as ours:
            reading, self._outgoing = os.pipe()
            theirs.callback(os.close, reading)
            ours.callback(os.close, self._outgoing)
            self._incoming, writing = os.pipe()
            theirs.callback(os.close, writing)
            ours.callback(os.close, self._incoming)
            self._supervisor = subprocess.Popen(
                [sys.executable, "-P", str(Path(__file__).with_name("supervisor.py"))],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                pass_fds=(reading, writing),
                start_new_session=True,
            )
            self._pipes = ours.pop_all()
        _widen(self._outgoing)
        os.set_blocking(self._outgoing, False)
        os.set_blocking(self._incoming, False)
        command = [*plan["command"], str(reading), str(writing)]
        self._plan = plan | {"command": command, "pipes": (reading, writing), "parent": os.getpid()}

    @property
    def printed(self) -> str:
        """This is the end of what the child has written to its standard output and error. It is untrusted text."""
        return str(self._ask(b"o")["printed"])

    @property
    def cpu_seconds(self) -> float:
        """This is the processor time that the child and its descendants have used."""
        return float(self._ask(b"m")["cpu_seconds"])

    def exchange(self, message: bytes, meanwhile: Callable[[], object] | None = None) -> bytes:
        """Send `message`, and return the reply. `meanwhile` is our own work, to do while the child does its.

        A fault of the code raises `ProgramError`, and one of the sandbox or the machine raises `SandboxError`. After
        either, the child is dead.
        """
        if self._error or self._has_ended:
            raise self._error or ProgramError("the program has ended")
        try:
            return self._round_trip(message, self._limits.wall_seconds, self._limits.reply_mb * MB, meanwhile)
        except TimeoutError:
            fault: GateRunnerError = self._limits.passed("wall_seconds")
        except OverflowError:
            fault = self._limits.passed("reply_mb")
        except (EOFError, BrokenPipeError):
            fault = self._exit()
        self._error = fault
        self._end()
        if self._report["passed"]:
            self._error = self._limits.passed(self._report["passed"])
        raise self._error

    def require_within_limits(self) -> None:
        """Measure the child now, and raise `ProgramError` if it has passed a limit.

        Call this when a program reports an error, whose cause may be that the kernel refused it a process or a write.
        """
        if passed := self._ask(b"m")["passed"]:
            self._error = self._limits.passed(passed)
            self._end()
            raise self._error

    def _exit(self) -> GateRunnerError:
        deadline = time.monotonic() + 2  # Its pipes close a moment before it has a status.
        while (report := self._ask(b"o"))["status"] is None and not report["passed"] and time.monotonic() < deadline:
            time.sleep(0.005)
        if (status := report["status"]) is None:
            return ProgramError("the program closed its connection without answering")
        if "MemoryError" in report["printed"].rstrip().rpartition("\n")[2].partition(":")[0]:
            return self._limits.passed("memory_mb")
        number = -status if status < 0 else status - 128
        if number == signal.SIGKILL and _kills_for_memory() > self._earlier_kills:
            return SandboxError("the machine ran out of memory, and ended the program: free some, and retry")
        if number in list(signal.Signals):
            return ProgramError(f"the program was ended by {signal.Signals(number).name} before it answered")
        return ProgramError(f"the program exited with status {status} before it answered")

    def _round_trip(
        self, message: bytes, seconds: float, most_bytes: float, meanwhile: Callable[[], object] | None = None
    ) -> bytes:
        deadline = time.monotonic() + seconds
        unsent = memoryview(len(message).to_bytes(8, "little") + message)
        while unsent:
            _wait(self._outgoing, select.POLLOUT, deadline)
            unsent = unsent[os.write(self._outgoing, unsent) :]
        if meanwhile:
            start = time.monotonic()
            meanwhile()
            deadline += time.monotonic() - start
        size = int.from_bytes(self._read(8, deadline), "little")
        if size > most_bytes:
            raise OverflowError
        return self._read(size, deadline)

    def _read(self, size: int, deadline: float) -> bytes:
        content = bytearray()
        while len(content) < size:
            _wait(self._incoming, select.POLLIN, deadline)
            if not (chunk := os.read(self._incoming, min(size - len(content), 2**16))):
                raise EOFError
            content += chunk
        return bytes(content)

    def _ask(self, request: bytes) -> dict[str, Any]:
        """Return the supervisor's report, after it has done as `request` says."""
        assert self._supervisor.stdin and self._supervisor.stdout
        if not self._has_ended:
            try:
                self._supervisor.stdin.write(request)
                self._supervisor.stdin.flush()
                self._report = json.loads(self._supervisor.stdout.readline())
            except (OSError, ValueError):
                self._has_ended = True
                self._error = SandboxError("the sandbox's supervisor stopped: check the machine's memory, and retry")
                raise self._error from None
            if failure := self._report["failure"]:
                raise SandboxError(f"the sandbox's work folder failed ({printable(failure)}): make room, and retry")
        return self._report

    def _begin(self, kind: str, settings: dict[str, Any], script: str) -> None:
        """Confine the child and load `script`. No program has run yet, so every failure is the sandbox's."""
        user = self._ask(json.dumps(self._plan).encode() + b"\n")["user"]
        advice = f"allow user namespaces; {OTHER_KINDS}" if kind == "bubblewrap" else "check --python and --sandbox"
        try:
            reply = self._round_trip(json.dumps(settings | {"user": user}).encode(), _START_SECONDS, MB)
            if problem := json.loads(reply):
                raise SandboxError(_PROBLEMS[problem[0]].format(printable(problem[1])))
            advice = "check the libraries of --python"
            self._round_trip(script.encode(), _START_SECONDS, 0)
            self._ask(b"p")
            with suppress(EOFError, BrokenPipeError):  # Limits hold from here on, and the first exchange reports them.
                self._round_trip(b"", _START_SECONDS, 0)
        except (OSError, EOFError, OverflowError):
            self._exit()
            self._end()
            cause = self.printed.strip().rpartition("\n")[2][-300:] or "it gave no reason"
            raise SandboxError(f"the sandbox {kind} did not start ({printable(cause)}): {advice}") from None

    def _end(self) -> None:
        try:
            self._ask(b"e")
        finally:
            self._has_ended = True
            self._pipes.close()
            with suppress(OSError, ValueError):
                self._supervisor.communicate()
            if self._supervisor.wait():  # It may not have cleaned up.
                shutil.rmtree(str(self._plan["scratch"]), ignore_errors=True)


def _widen(pipe: int) -> None:
    """Let a `pipe` hold a whole message, so that its two ends need not take turns."""
    if sys.platform == "linux":
        import fcntl

        with suppress(PermissionError):  # The user's pipes have used up their allowance.
            fcntl.fcntl(pipe, fcntl.F_SETPIPE_SZ, MB)


def _kills_for_memory() -> int:
    """Count the processes that Linux has ended for want of memory."""
    with suppress(OSError):
        if found := re.search(r"^oom_kill (\d+)", Path("/proc/vmstat").read_text(), re.MULTILINE):
            return int(found[1])
    return 0


def _wait(pipe: int, event: int, deadline: float) -> None:
    poll = select.poll()
    poll.register(pipe, event)
    while (left := deadline - time.monotonic()) > 0:
        if poll.poll(1000 * min(left, 3600)):
            return
    raise TimeoutError


@dataclass(frozen=True)
class Sandbox:
    """A sandbox says how programs are run. Making one touches nothing.

    Args:
        kind: One of `KINDS`.
        python: The programs' interpreter, if it is not ours.
        hidden: The absolute paths of the data and the project, which no program may read.
        limits: What a program may use, where the owner's environment variables do not say otherwise.

    Example:
        >>> Sandbox("user", limits=Limits(cpu_seconds=60)).limits.cpu_seconds
        60
    """

    kind: str = "bubblewrap"
    python: str | None = None
    hidden: tuple[str, ...] = ()
    limits: Limits = Limits()  # noqa: RUF009

    def __post_init__(self) -> None:
        require_choice("sandbox", self.kind, KINDS)

    def require(self) -> None:
        """Raise `SandboxError` unless this sandbox works here."""
        self.limits.overridden()
        hidden = self.hidden
        if self.kind != "user" and os.name == "posix":  # Only these can affect a start, so projects share one check.
            hidden = in_mounted_folders(hidden, find_interpreter(self.python))
        with _checking:
            if (checked := replace(self, hidden=hidden)) not in _working:
                with checked.start("import polars\ndef main(receive, send): receive()"):
                    _working.add(checked)

    @contextmanager
    def start(
        self, script: str, read_only: Mapping[str, Path] | None = None, work: Path | None = None
    ) -> Iterator[Child]:
        """Run `script` until the block ends, and then end all that it started.

        Args:
            script: Trusted Python that defines `main(receive, send)`. A failure before `main` is a `SandboxError`,
                so a program must reach it only in a message.
            read_only: Files or folders, by their names in the work folder.
            work: A folder whose content the work folder starts with. When the child ends, that content is replaced
                with the plain files that it left, unless they pass the limit on disk.
        """
        if os.name != "posix":
            raise SandboxError("programs do not run on Windows itself: run Gate Runner in WSL")
        limits, interpreter = self.limits.overridden(), find_interpreter(self.python)
        try:
            with ExitStack() as undo:
                scratch = Path(tempfile.mkdtemp(prefix="gate-runner-")).resolve()
                undo.callback(shutil.rmtree, scratch, ignore_errors=True)
                plan, settings = plans(self.kind, interpreter, self.hidden, limits, scratch, read_only or {})
                if work:
                    work.mkdir(parents=True, exist_ok=True)
                child = Child(plan | {"lasting": work and str(work.resolve())}, limits)
                undo.pop_all()
        except OSError as error:
            raise SandboxError(
                f"the sandbox could not be set up ({printable(str(error))}): check that path, and the room in TMPDIR"
            ) from None
        try:
            child._begin(self.kind, settings, script)
            yield child
        finally:
            child._end()
        if work and child._report["passed"] == "disk_mb" and not child._error:
            raise limits.passed("disk_mb")
