"""This script runs beside a sandbox, out of the program's reach. It enforces the limits and ends every descendant.

It is a process, so that it keeps watch while Gate Runner is busy, and cleans up after Gate Runner is killed. It reads
a plan and then requests from its standard input, and answers each request with a line of JSON. It imports nothing of
Gate Runner, so that it starts quickly.
"""

import ctypes
import errno
import json
import os
import pwd
import select
import shutil
import signal
import socket
import stat
import subprocess
import sys
import time
from collections.abc import Container, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

import psutil

_MB = 2**20
_INTERVAL = 0.1
_KEPT_OUTPUT = 8192
_ENTRY_BYTES = 4096  # Even an empty file takes room.
_PAGE = os.sysconf("SC_PAGE_SIZE")
_SET_CHILD_SUBREAPER = 36
_USERS = range(61184, 65520)  # Linux distributions keep these for users that last as long as one service.


def _claim_user(lock: socket.socket) -> int:
    """Return a user that nobody has. No other sandbox takes it while `lock` is open."""
    busy = {process.info["uids"].real for process in psutil.process_iter(["uids"]) if process.info["uids"]}
    for user in sorted(set(_USERS) - busy - {entry.pw_uid for entry in pwd.getpwall()}):
        with suppress(OSError):
            lock.bind(f"\0gate-runner-user-{user}")
            return user
    raise OSError("no user is free")


def _entries(folder: Path, skipped: Container[str] = (), unlock: bool = False) -> Iterator[tuple[Path, os.stat_result]]:
    """Yield all that lies under `folder`, and follow no link. `unlock` is safe only once the program has ended."""
    pending = [folder]
    while pending:
        parent = pending.pop()
        if unlock:
            parent.chmod(0o700)
        with suppress(FileNotFoundError, NotADirectoryError), os.scandir(parent) as listing:
            for entry in listing:
                if parent == folder and entry.name in skipped:
                    continue
                with suppress(FileNotFoundError):
                    details = entry.stat(follow_symlinks=False)
                    yield Path(entry.path), details
                    if stat.S_ISDIR(details.st_mode):
                        pending.append(Path(entry.path))


def _copy(source: Path, target: Path, skipped: list[str], room: float, user: int | None, unlock: bool) -> None:
    """Copy only folders and plain files, so that no link or special file of a program's is ever kept."""
    for path, details in _entries(source, skipped, unlock):
        relative = path.relative_to(source)
        room -= details.st_size + -details.st_size % _PAGE + _ENTRY_BYTES
        if room < 0 or len(relative.parts) > 64 or len(bytes(relative)) > 512:
            raise OSError(errno.EFBIG, "the work folder is too large")
        if stat.S_ISDIR(details.st_mode):
            (target / relative).mkdir(exist_ok=True)
        elif stat.S_ISREG(details.st_mode):
            if unlock:
                path.chmod(0o600)
            shutil.copyfile(path, target / relative)
        else:
            continue
        if user:
            os.chown(target / relative, user, user)


class Supervisor:
    """A supervisor starts one sandbox, measures it, and ends it."""

    def __init__(self, plan: dict[str, Any]) -> None:
        self.plan, self.limits = plan, plan["limits"]
        self.work = Path(plan["scratch"], "work")
        self.lock = socket.socket(socket.AF_UNIX)
        self.user = _claim_user(self.lock) if plan["own_user"] else None
        if self.user:
            os.chown(self.work, self.user, self.user)
        self.mounts: list[int] = []
        self.printed, self.printed_bytes, self.cpu_seconds = b"", 0, 0.0
        self.seconds_seen: dict[psutil.Process, float] = {}
        self.passed: str | None = None
        self.failure: str | None = None
        self.status: int | None = None
        self.is_ready = self.has_ended = False
        self.output, writing = os.pipe()
        os.set_blocking(self.output, False)
        if sys.platform == "linux":
            ctypes.CDLL(None).prctl(_SET_CHILD_SUBREAPER, *map(ctypes.c_ulong, (1, 0, 0, 0)))
        self.process = subprocess.Popen(
            plan["command"],
            stdin=subprocess.DEVNULL,
            stdout=writing,
            stderr=writing,
            pass_fds=plan["pipes"],
            env=plan["environment"],
            cwd="/",
            start_new_session=True,
            preexec_fn=self._volunteer_for_oom,  # This process has one thread.
        )
        for pipe in plan["pipes"]:  # The output stays open, so that it is ready only when there is some.
            os.close(pipe)

    @staticmethod
    def _volunteer_for_oom() -> None:
        with suppress(OSError):
            Path("/proc/self/oom_score_adj").write_text("1000")

    def prepare(self) -> None:
        """Fill the work folder, now that the sandbox stands and before any program runs."""
        if self.plan["tmpfs"]:
            (first,) = psutil.Process(self.process.pid).children()
            self.mounts = [os.open(f"/proc/{first.pid}/root{path}", os.O_RDONLY) for path in self.plan["tmpfs"]]
            self.work = Path(f"/proc/self/fd/{self.mounts[0]}")
        if self.plan["lasting"]:
            _copy(Path(self.plan["lasting"]), self.work, self.plan["given"], float("inf"), self.user, unlock=False)
        self.is_ready = True

    def read_output(self) -> None:
        with suppress(BlockingIOError):
            chunk = os.read(self.output, _MB)
            self.printed = (self.printed + chunk)[-_KEPT_OUTPUT:]
            self.printed_bytes += len(chunk)
        if self.printed_bytes > self.limits["output_mb"] * _MB:
            self.passed = self.passed or "output_mb"

    def _disk_bytes(self, processes: list[psutil.Process]) -> float:
        if self.mounts:
            return sum(
                (use.f_blocks - use.f_bfree) * use.f_frsize + (use.f_files - use.f_ffree) * _ENTRY_BYTES
                for use in map(os.fstatvfs, self.mounts)
            )
        total = 0
        try:
            for _, details in _entries(self.work):
                total += max(details.st_blocks * 512, _ENTRY_BYTES)
                if total > self.limits["disk_mb"] * _MB:
                    break
        except OSError:  # What cannot be measured could be of any size.
            return float("inf")
        deleted = {}
        for process in processes:
            with suppress(OSError):
                for path in Path(f"/proc/{process.pid}/fd").iterdir():
                    if not (details := path.stat()).st_nlink:
                        deleted[details.st_ino] = details.st_blocks * 512
        return total + sum(deleted.values())

    def measure(self) -> None:
        processes = psutil.Process().children(recursive=True)
        cpu_seconds, threads, resident = sum(os.times()[2:4]), 0, {}
        for process in processes:
            with suppress(psutil.Error), process.oneshot():
                cpu_seconds += sum(process.cpu_times()[:4])
                self.seconds_seen[process] = sum(process.cpu_times()[:2])
                threads += process.num_threads()
                living = process
                if process.status() == psutil.STATUS_ZOMBIE and process.num_threads() > 1:
                    living = psutil.Process(process.threads()[-1].id)  # An ended main thread shows no memory.
                resident[living] = living.memory_info().rss
        # The kernel forgets the time of a process whose parent does not wait for it.
        self.cpu_seconds = max(self.cpu_seconds, cpu_seconds, sum(self.seconds_seen.values()))
        if not self.is_ready:
            return
        disk = self._disk_bytes(processes)
        in_tmpfs = disk if self.mounts else 0
        if sum(resident.values()) + in_tmpfs > self.limits["memory_mb"] * _MB:
            # Pages that processes share count once, which is slower to measure.
            for process in resident:
                with suppress(psutil.Error, AttributeError):
                    resident[process] = process.memory_full_info().pss
        used = {
            "processes": threads - (2 if self.mounts else 0),  # Two of them are the sandbox's own.
            "disk_mb": disk / _MB,
            "memory_mb": (sum(resident.values()) + in_tmpfs) / _MB,
            "cpu_seconds": self.cpu_seconds,
        }
        self.passed = self.passed or next((name for name in used if used[name] > self.limits[name]), None)

    def reap(self) -> bool:
        """Collect the children that have ended, and say whether any is left."""
        with suppress(ChildProcessError):
            while (ended := os.waitpid(-1, os.WNOHANG))[0]:
                if ended[0] == self.process.pid:
                    self.status = self.process.returncode = os.waitstatus_to_exitcode(ended[1])
            return True
        return False

    def end(self) -> None:
        if self.has_ended:
            return
        self.measure()
        status = self.status
        for process in psutil.Process().children(recursive=True):  # Without Linux, their orphans would be lost.
            with suppress(psutil.Error):
                process.kill()
        with suppress(OSError):
            os.killpg(self.process.pid, signal.SIGKILL)
        while self.reap():
            for process in psutil.Process().children(recursive=True):
                with suppress(psutil.Error):
                    process.kill()
            time.sleep(0.001)
        self.status, self.has_ended = status, True
        self.cpu_seconds = max(self.cpu_seconds, sum(os.times()[2:4]))
        self.read_output()

    def keep_work(self) -> None:
        """Replace the lasting folder's content, unless the program left more than it may."""
        if not (self.plan["lasting"] and self.is_ready) or self.passed == "disk_mb":
            return
        lasting = Path(self.plan["lasting"])
        new, old = (lasting.with_name(f".{lasting.name}.{os.urandom(8).hex()}") for _ in range(2))
        new.mkdir(stat.S_IMODE(lasting.stat().st_mode))
        try:
            _copy(self.work, new, self.plan["given"], self.limits["disk_mb"] * _MB, None, unlock=True)
        except OSError as error:
            shutil.rmtree(new)
            if error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EIO):
                raise
            self.passed = "disk_mb"
        else:
            lasting.rename(old)
            new.rename(lasting)
            shutil.rmtree(old)

    def answer(self, request: bytes) -> None:
        try:
            if request == b"p":
                self.prepare()
            elif request == b"m" and not self.has_ended:
                self.measure()
            elif request == b"e":
                self.end()
                self.keep_work()
        except OSError as error:
            self.failure = str(error)
        self.read_output()
        report = {name: getattr(self, name) for name in ("user", "cpu_seconds", "passed", "failure", "status")}
        print(json.dumps(report | {"printed": self.printed.decode(errors="replace")}), flush=True)

    def serve(self) -> None:
        """Keep watch until Gate Runner asks for the end, or is gone."""
        due, request = 0.0, b""
        while os.getppid() == self.plan["parent"] and request != b"e":
            watched = [0] if self.has_ended else [0, self.output]
            ready = select.select(watched, [], [], _INTERVAL)[0]
            if self.output in ready:
                self.read_output()
            self.reap()
            if not self.has_ended and time.monotonic() > due:
                self.measure()
                due = time.monotonic() + _INTERVAL
            if self.passed or self.status is not None:
                self.end()
            if 0 in ready:
                if not (request := os.read(0, 1)):
                    return
                self.answer(request)


def _main() -> None:
    plan = json.loads(sys.stdin.readline())
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(1))
    try:
        supervisor = Supervisor(plan)
        try:
            supervisor.answer(b"")
            supervisor.serve()
        finally:
            supervisor.end()
    finally:
        # Unlike shutil.rmtree, these go to any depth.
        for command in (["chmod", "-R", "u+rwX"], ["rm", "-rf"]):
            subprocess.run([*command, plan["scratch"]], env={"PATH": os.defpath}, stderr=subprocess.DEVNULL)


if __name__ == "__main__":
    _main()
