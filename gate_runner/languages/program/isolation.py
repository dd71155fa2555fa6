"""This module decides what each kind of sandbox can see and do, as plans for `supervisor.py` and `launcher.py`."""

import os
import platform
import re
import shutil
import subprocess
import sys
from collections.abc import Iterable, Mapping
from dataclasses import asdict
from functools import cache
from pathlib import Path
from typing import Any

from gate_runner.errors import printable
from gate_runner.languages.program.interpreter import ONE_THREAD, Interpreter
from gate_runner.languages.program.limits import Limits, SandboxError
from gate_runner.languages.program.seccomp import system_call_filter

MB = 2**20
OTHER_KINDS = "as root in a container, use --sandbox user; or, for your own code only, use --sandbox none"
_SYSTEM: tuple[str, ...] = (
    "/usr/bin",
    "/usr/lib",
    "/usr/lib64",
    "/usr/local/lib",
    "/usr/share/zoneinfo",
    "/bin",
    "/lib",
    "/lib64",
)
_SYSTEM += ("/etc/ld.so.cache", "/etc/alternatives", "/sys/devices/system/cpu")
_DEVICES = ("/dev/null", "/dev/random", "/dev/urandom")
_PROC = ("/proc/self", "/proc/cpuinfo", "/proc/meminfo", "/proc/stat")  # The rest would show our command line.
_WORK, _BYTECODE = "/sandbox", "/bytecode"
_TMPFS = (_WORK, "/tmp", "/dev/shm")
_SHARED = ("/tmp", "/var/tmp", "/dev/shm", "/run/lock")


def _can_change_user() -> bool:
    """Say whether we are root over a whole range of users, which root in a namespace of one user is not."""
    ranges = Path("/proc/self/uid_map")
    if os.geteuid() != 0 or not ranges.exists():
        return os.geteuid() == 0
    return sum(int(line.split()[2]) for line in ranges.read_text().splitlines()) >= 2**16


def _outermost(paths: Iterable[str]) -> list[Path]:
    every = set(map(Path, paths))
    return sorted(path for path in every if path.exists() and every.isdisjoint(path.parents))


def in_mounted_folders(paths: Iterable[str], interpreter: Interpreter) -> tuple[str, ...]:
    """Return those of the `paths` that a sandbox would show, were they not hidden."""
    folders = [Path(folder).resolve() for folder in (*_SYSTEM, *interpreter.folders)]
    return tuple(path for path in paths if any(map(Path(path).resolve().is_relative_to, folders)))


def _below(path: Path, folder: Path) -> str | None:
    """Return what follows `folder` in `path`, or None if it does not start so. `relative_to` is ten times slower."""
    rest = str(path).removeprefix(str(folder))
    return rest if rest != str(path) and rest[:1] in ("", "/") else None


def _mounts(folders: list[Path], hidden: list[Path]) -> list[str]:
    """Return the options that mount `folders` read-only, and cover each hidden path wherever it shows in them."""
    options, covers = [], []
    unlinked = [folder for folder in folders if folder.resolve() == folder]
    for folder in folders:
        real = folder.resolve()
        # A second name for a folder, such as lib64, stays a link. Mounted again, it would need its own covers.
        if real != folder and real.is_dir() and real in unlinked:
            options += ["--symlink", str(real), str(folder)]
        else:
            options += ["--ro-bind", str(real), str(folder)]
            covers += [f"{folder}{rest}" for path in hidden if (rest := _below(path, real)) is not None]
    for path in _outermost(covers):
        if path.is_dir():
            options += ["--tmpfs", str(path), "--remount-ro", str(path)]
        else:  # This mount allows no devices, so the file cannot be opened.
            options += ["--ro-bind", "/dev/null", str(path)]
    return options


@cache
def _can_size_tmpfs(bwrap: str) -> bool:
    """Say whether this bubblewrap is 0.7 or later. Ubuntu 22.04's is not, so there only the supervisor limits files."""
    return b"--size" in subprocess.run([bwrap, "--help"], stdin=subprocess.DEVNULL, capture_output=True).stdout


def _bubblewrap(mounts: list[str], given: Iterable[Path], disk: int, own_user: bool) -> list[str]:
    if (bwrap := shutil.which("bwrap")) is None:
        raise SandboxError(
            f"programs run in bubblewrap, which is not installed: install it (apt install bubblewrap); {OTHER_KINDS}"
        )
    options = ["--unshare-ipc", "--unshare-pid", "--unshare-net", "--unshare-uts", "--unshare-cgroup-try"]
    options += ["--hostname", "sandbox", "--as-pid-1", "--die-with-parent", "--new-session", "--cap-drop", "ALL"]
    # No limit on processes binds root, so root's programs run as another user.
    options += ["--cap-add", "CAP_SETUID", "--cap-add", "CAP_SETGID"] if own_user else ["--unshare-user"]
    options += ["--proc", "/proc", "--dir", "/dev", "--symlink", "/proc/self/fd", "/dev/fd"]
    for number, name in enumerate(("stdin", "stdout", "stderr")):
        options += ["--symlink", f"/proc/self/fd/{number}", f"/dev/{name}"]
    for device in _DEVICES:
        options += ["--dev-bind", device, device]
    for folder in _TMPFS:
        options += ["--perms", "0777", *(("--size", str(disk)) if _can_size_tmpfs(bwrap) else ()), "--tmpfs", folder]
    # Left to itself, bubblewrap makes some parents of a mount private to root.
    targets = [Path(mounts[place + 2]) for place, option in enumerate(mounts) if option in ("--ro-bind", "--symlink")]
    for parent in sorted({parent for target in _outermost(map(str, targets)) for parent in target.parents[:-1]}):
        options += ["--dir", str(parent)]
    for path in given:
        mounts = [*mounts, "--ro-bind", str(path), f"{_WORK}/{path.name}"]
    return [bwrap, *options, *mounts, "--remount-ro", "/"]


def _stage(read_only: Mapping[str, Path], folder: Path) -> list[Path]:
    """Copy the given files, so that any user can read them and the sandbox learns nothing from their paths."""
    folder.mkdir()
    for name, source in read_only.items():
        if name in ("", "..") or Path(name).name != name:
            raise SandboxError(f"a read-only file needs a plain name, not {name!r}")
        (shutil.copytree if Path(source).is_dir() else shutil.copyfile)(source, folder / name)
    for path in (folder, *folder.rglob("*")):
        path.chmod(0o555 if path.is_dir() else 0o444)
    return [folder / name for name in read_only]


def _files_in(path: Path, needed: set[Path]) -> list[str]:
    """List a hidden path's files, as a folder that cannot be listed may still hold one that can be read."""
    files = [] if path.is_dir() else [path]
    for parent, folders, names in os.walk(path):
        folders[:] = [name for name in folders if Path(parent, name) not in needed]
        files += [Path(parent, name) for name in names]
    # A project may hold an environment, whose interpreter is a link to the system's.
    files = [file for file in files if not file.is_symlink() or needed.isdisjoint(file.resolve().parents)]
    return [str(file) for file in files if file.resolve() not in needed]


def _rlimits(limits: Limits, counts_processes: bool) -> dict[str, int]:
    """Return the kernel's limits, which hold between two measurements. They are wider, so that ours name the cause."""
    rlimits = {"RLIMIT_CORE": 0, "RLIMIT_NOFILE": 256, "RLIMIT_FSIZE": (limits.disk_mb + 1) * MB}
    if sys.platform == "linux":  # Libraries reserve more than they use.
        rlimits["RLIMIT_DATA"] = (2 * limits.memory_mb + 2048) * MB
        rlimits["RLIMIT_AS"] = (4 * limits.memory_mb + 32768) * MB
    if counts_processes:
        rlimits["RLIMIT_NPROC"] = limits.processes + 8
    return {name: int(value) for name, value in rlimits.items()}


def plans(
    kind: str,
    interpreter: Interpreter,
    hidden: Iterable[str],
    limits: Limits,
    scratch: Path,
    read_only: Mapping[str, Path],
) -> tuple[dict[str, Any], dict[str, Any]]:
    """Lay out `scratch`, and return the supervisor's plan and the launcher's settings."""
    if kind != "none" and sys.platform != "linux":
        raise SandboxError(
            f"the sandbox {kind} needs Linux: run Gate Runner in a Linux container or, for your own code only, "
            "use --sandbox none"
        )
    own_user = kind != "none" and _can_change_user()
    if kind == "user" and not own_user:
        raise SandboxError("the sandbox user needs root: run as root, or use --sandbox bubblewrap")
    secrets = [Path(path).resolve() for path in (*hidden, *interpreter.hidden) if os.path.exists(path)]  # noqa: PTH110
    folders = _outermost((*_SYSTEM, *interpreter.folders))
    needed = {folder.resolve() for folder in folders}
    if kind != "none" and (both := needed.intersection(secrets)):
        raise SandboxError(f"Python needs {printable(str(min(both)))}, so it cannot be hidden: move the data away")
    given = _stage(read_only, scratch / "given")
    work, bytecode = scratch / "work", interpreter.bytecode()
    work.mkdir(0o700)
    command: list[str] = []
    settings: dict[str, Any] = {"landlock": None, "secrets": {}, "shared": []}
    if kind == "bubblewrap":
        command = _bubblewrap(_mounts(folders, secrets), given, int((limits.disk_mb + 1) * MB), own_user)
        if bytecode:
            command[1:1] = ["--ro-bind", str(bytecode), _BYTECODE]
        work, bytecode = Path(_WORK), bytecode and Path(_BYTECODE)
    else:
        for path in given:
            (work / path.name).symlink_to(path)
    if kind == "user":
        scratch.chmod(0o711)
        readable = [*map(str, folders), *_DEVICES, *_PROC, str(scratch / "given")]
        settings = {
            "landlock": {"readable": readable, "hidden": list(map(str, secrets)), "writable": [str(work), "/dev/null"]},
            "secrets": {str(path): _files_in(path, needed) for path in secrets},
            "shared": _SHARED,
        }
    # Before Linux 5.14, the count took in a user's processes outside the namespace.
    is_recent = [int(part) for part in re.findall(r"\d+", platform.release())[:2]] >= [5, 14]
    settings |= {
        "work": str(work),
        "bytecode": bytecode and str(bytecode),
        "filter": "" if kind == "none" else system_call_filter(one_group=kind == "user").hex(),
        "rlimits": _rlimits(limits, own_user or (kind == "bubblewrap" and is_recent)),
    }
    environment = ONE_THREAD | {
        "PATH": f"{Path(interpreter.executable).parent}:/usr/bin:/bin",
        "HOME": str(work),
        "TMPDIR": "/tmp" if kind == "bubblewrap" else str(work),
        "LANG": "C.UTF-8",
        "TZ": "UTC",
        "PYTHONHASHSEED": "0",
        "PYTHONUTF8": "1",
        "PYTHONUNBUFFERED": "1",
        "PYTHONNOUSERSITE": "1",
        "PYTHONDONTWRITEBYTECODE": "1",
        "JOBLIB_MULTIPROCESSING": "0",
    }
    launcher = Path(__file__).with_name("launcher.py").read_text(encoding="utf-8")
    plan = {
        "command": [*command, interpreter.executable, "-c", launcher],
        "environment": environment,
        "limits": asdict(limits),
        "scratch": str(scratch),
        "own_user": own_user,
        "tmpfs": _TMPFS if kind == "bubblewrap" else (),
        "given": list(read_only),
    }
    return plan, settings
