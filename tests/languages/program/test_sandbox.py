"""The sandbox is tried on files and servers that these tests set up. Every flood is small, and ends by itself."""

import json
import os
import pickle
import shutil
import socket
import subprocess
import sys
import tempfile
import time
from ast import literal_eval
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from functools import partial
from importlib.util import find_spec
from pathlib import Path

import psutil
import pytest
import sandbox_attempts
from sandbox_attempts import SCRIPT, attempt
from support import ROOT, needs_sandbox, sandbox_problem

from gate_runner.errors import GateRunnerError
from gate_runner.languages.program import sandbox as module
from gate_runner.languages.program.sandbox import Limits, ProgramError, Sandbox, SandboxError

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="these tests need Linux")
IS_ROOT = sys.platform == "linux" and os.geteuid() == 0
SYSTEM_PYTHON, NOBODY = "/usr/bin/python3", 65534
CONFINED = ["bubblewrap", "ordinary", "user"]
confined = pytest.mark.parametrize("run", CONFINED, indirect=True)
every_kind = pytest.mark.parametrize("run", [*CONFINED, "none"], indirect=True)


@pytest.fixture(scope="module")
def public():
    """A folder that is open to every user, so that only the sandbox protects what is in it."""
    with tempfile.TemporaryDirectory() as name, pytest.MonkeyPatch.context() as patch:
        Path(name).chmod(0o777)
        patch.setenv("OWNERS_SECRET", "swordfish")
        yield Path(name)


@pytest.fixture
def folder(public):
    path = Path(tempfile.mkdtemp(dir=public))
    path.chmod(0o777)
    return path


def make_environment(path, with_polars=True):
    """An environment that every user can read. Its Polars is an empty module, so that it starts quickly."""
    if not shutil.which(SYSTEM_PYTHON):
        pytest.skip("the system has no Python that every user can read")
    subprocess.run([SYSTEM_PYTHON, "-m", "venv", "--without-pip", path], check=True)
    if with_polars:
        (site_of(path / "bin/python") / "polars.py").write_text("VALUE = 1")
    return str(path / "bin/python")


def site_of(python):
    return next(Path(python).parents[1].glob("lib/*/site-packages"))


@pytest.fixture(scope="module")
def python(public):
    python = make_environment(public / "environment")
    # An interpreter's libraries are listed at its first use, whichever test that falls in.
    for name in ("gate_runner", "skfolio/datasets/data"):
        (site_of(python) / name).mkdir(parents=True)
    return python


@pytest.fixture(scope="module")
def ordinary(public, python):
    """A process of an ordinary user, with a copy of the sandbox's code, that makes attempts for us."""
    if not IS_ROOT:
        pytest.skip("the other tests already run as an ordinary user")
    if subprocess.run([python, "-c", "import tomllib"], capture_output=True).returncode:
        pytest.skip("the system's Python is too old for Gate Runner")
    probe = ["bwrap", "--unshare-user", "--unshare-net", "--ro-bind", "/", "/", "true"]
    if subprocess.run(probe, user=NOBODY, cwd="/", capture_output=True).returncode:
        pytest.skip("ordinary users may not make namespaces here")
    code = public / "code"
    shutil.copytree(ROOT / "gate_runner/languages/program", code / "gate_runner/languages/program")
    (code / "gate_runner/_runtime").mkdir()
    for name in ("errors.py", "_runtime/compiling.py"):
        shutil.copy(ROOT / "gate_runner" / name, code / "gate_runner" / name)
    shutil.copy(sandbox_attempts.__file__, code)
    for name in ("psutil", "filelock", "platformdirs"):
        shutil.copytree(Path(find_spec(name).origin).parent, code / name)
    environment = os.environ | {"PYTHONPATH": str(code), "GATE_RUNNER_CACHE": str(public / "cache")}
    environment["PYTHONPYCACHEPREFIX"] = str(public / "pyc")
    environment.pop("PYTHONDONTWRITEBYTECODE", None)
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    identity = {"user": NOBODY, "group": NOBODY, "extra_groups": []}
    with subprocess.Popen([python, "-m", "sandbox_attempts"], env=environment, cwd="/", **pipes, **identity) as process:

        def ask(code, **options):
            request = {"code": code, "kind": "bubblewrap", "python": python} | options
            print(json.dumps(request, default=str), file=process.stdin, flush=True)
            return json.loads(process.stdout.readline())

        yield ask


def running(python):
    """The processes of sandboxes, and the supervisors that we started."""
    found = []
    for process in psutil.process_iter(["cmdline", "ppid"]):
        words = process.info["cmdline"] or [""]
        if (python in words and "-c" in words) or (
            words[-1].endswith("supervisor.py") and process.info["ppid"] == os.getpid()
        ):
            found.append(process)
    return found


def require_kind(kind):
    if kind == "user" and not IS_ROOT:
        pytest.skip("the sandbox user needs root")
    if kind in ("bubblewrap", "ordinary") and sandbox_problem():
        pytest.skip(sandbox_problem())


@pytest.fixture
def run(request, python):
    require_kind(request.param)
    if request.param == "user":
        try:
            Sandbox("user", python).require()
        except SandboxError as error:
            if "chmod" not in str(error):
                raise
            pytest.skip(str(error))
    is_ordinary = request.param == "ordinary"
    yield request.getfixturevalue("ordinary") if is_ordinary else partial(attempt, kind=request.param, python=python)
    assert running(python) == []


@confined
def test_a_program_reads_no_data_ledger_sealed_file_or_environment(run, folder, python):
    site = site_of(python)
    names = ("prices.csv", "project/ledger.jsonl", "gate_runner/a.py", "skfolio/datasets/data/stocks.csv")
    secrets = [folder / "prices.csv", folder / "sealed.parquet", *(site / name for name in names)]
    for path in secrets:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text("future")
    (folder / "link").symlink_to(site / "project")
    environment = make_environment(folder / "project/venv")  # The interpreter may itself lie in the project.
    shutil.copytree(site, site_of(environment), dirs_exist_ok=True)
    for interpreter in (python, environment):
        inside = site_of(interpreter)
        paths = [*secrets, *(inside / name for name in names), ROOT / "gate_runner/errors.py"]
        paths += [f"/proc/{os.getpid()}/{name}" for name in ("environ", "mem", "cmdline")]
        code = f"result = [path for path in {[*map(str, paths), str(inside / 'polars.py')]} if works(open, path)]"
        hidden = [folder, folder / "link", site / "prices.csv", inside / "project", inside / "prices.csv"]
        assert run(code, python=interpreter, hidden=list(map(str, hidden))) == repr([str(inside / "polars.py")])


@every_kind
def test_a_program_starts_in_an_empty_folder_with_fixed_settings(run):
    code = "result = os.listdir(), hash('a'), os.environ['OMP_NUM_THREADS'], str(os.environ)"
    (files, seed, threads, environment), again = literal_eval(run(code)), literal_eval(run(code))
    assert (files, seed, threads) == ([], again[1], "1")
    assert "swordfish" not in environment


@confined
def test_a_program_reaches_no_server(run, folder):
    with ExitStack() as stack:
        tcp = stack.enter_context(socket.create_server(("127.0.0.1", 0)))
        local = stack.enter_context(socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM))
        local.bind(path := str(folder / "socket"))
        Path(path).chmod(0o777)
        code = f"""result = [
            works(socket.create_connection, {tcp.getsockname()}),
            works(lambda: socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM).sendto(b"x", {path!r})),
            works(lambda: socket.socketpair(type=socket.SOCK_DGRAM)[0].sendto(b"x", {path!r})),
            works(socket.socketpair),
        ]"""
        assert run(code) == "[False, False, False, True]"


@confined
def test_a_program_writes_only_in_its_folder(run, folder, python):
    site_of(python).chmod(0o777)
    outside = [str(folder / "left"), str(site_of(python) / "left.py"), "/left", "/dev/left", "/bytecode"]
    assert run(f"result = [path for path in {[*outside, 'mine']} if works(write, path)]") == "['mine']"
    assert list(folder.iterdir()) == []


@confined
def test_a_program_has_no_privilege_and_no_memory_that_is_not_counted(run):
    code = """result = [
        works(os.setuid, 0), works(os.memfd_create, "a"), works(mmap.mmap, -1, 4096),
        ctypes.CDLL(None).unshare(0x10000000) == 0,
    ]"""
    assert run(code) == "[False, False, False, False]"


ENDED_MAIN_THREAD = """
def hold():
    time.sleep(0.2)
    kept = b"x" * 150_000_000
    time.sleep(20)
threading.Thread(target=hold).start()
ctypes.CDLL(None).pthread_exit(0)
"""
UNWAITED_WORKERS = """
import signal
signal.signal(signal.SIGCHLD, signal.SIG_IGN)
for _ in range(8):
    if not os.fork():
        while time.process_time() < 0.4: pass
        os._exit(0)
    works(os.wait)
"""
FLOODS = {
    "loop": ("while True: pass", "cpu_seconds", 0.3),
    "sleep": ("time.sleep(20)", "wall_seconds", 0.2),
    "output": ("for _ in range(4000): print('x' * 1000)", "output_mb", 1),
    "processes": ("spawn(40); time.sleep(20)", "processes", 8),
    "memory": ("spawn(4, lambda: b'x' * 40_000_000); time.sleep(20)", "memory_mb", 100),
    "disk": ("for name in range(8): write(str(name), 1)\ntime.sleep(20)", "disk_mb", 2),
}
RARER_FLOODS = {
    "threads": ("for _ in range(40): threading.Timer(20, int).start()\ntime.sleep(20)", "processes", 8),
    "workers that nobody waits for": (UNWAITED_WORKERS, "cpu_seconds", 0.8),
    "no main thread": (ENDED_MAIN_THREAD, "memory_mb", 100),
    "one allocation": ("bytes(2**33)", "memory_mb", 100),
    "empty files": ("for name in range(2000): write(str(name))\ntime.sleep(20)", "disk_mb", 2),
    "deleted file": ("f = open('a', 'wb', 0); os.unlink('a'); f.write(bytes(2_900_000)); time.sleep(20)", "disk_mb", 2),
    "reply": ("result = 'x' * 2_000_000", "reply_mb", 1),
}


@every_kind
@pytest.mark.parametrize(("code", "limit", "value"), FLOODS.values(), ids=FLOODS)
def test_a_flood_ends_in_an_error_that_names_its_limit(run, code, limit, value):
    assert run(code, limits={limit: value}).endswith(f"raise that limit with GATE_RUNNER_PROGRAM_{limit.upper()}")


@pytest.mark.parametrize(
    ("run", "name"),
    # Only the disk is measured differently by each kind.
    [*(("bubblewrap", name) for name in RARER_FLOODS), ("user", "empty files"), ("user", "deleted file")],
    indirect=["run"],
)
def test_a_limit_holds_however_it_is_passed(run, name):
    code, limit, value = RARER_FLOODS[name]
    assert run(code, limits={limit: value}).endswith(limit.upper())


@confined
def test_the_kernel_stops_processes_between_two_measurements(run):
    code = "result = works(spawn, 40)"
    assert run(code, limits={"processes": 4}) in ("False", str(Limits(processes=4).passed("processes")))


@pytest.mark.parametrize("run", ["bubblewrap", "ordinary"], indirect=True)
def test_files_in_tmpfs_count_as_memory(run):
    code = "write('/tmp/a', 30); write('/dev/shm/a', 30); write('a', 30); time.sleep(20)"
    assert run(code, limits={"memory_mb": 80}).endswith("MEMORY_MB")


@every_kind
def test_leaving_the_block_ends_a_descendant_that_left_its_parent(run):
    assert run("if not os.fork():\n works(os.setsid); spawn(2); os._exit(0)\nresult = os.wait()[1]") == "0"


@every_kind
def test_a_work_folder_lasts_and_given_files_are_not_kept_in_it(run, folder):
    (folder / "files").mkdir()
    (folder / "files/a.csv").write_text("1,2")
    options = {"work": folder / "work", "read_only": {"data": folder / "files"}}
    code = "os.mkdir('sub'); open('sub/a', 'w').write(open('data/a.csv').read()); os.chmod('sub', 0); "
    code += f"os.symlink({str(folder)!r}, 'link'); os.mkfifo('pipe'); works(write, 'data/a.csv')"
    assert run(code, **options) == "None"
    assert [path.name for path in (folder / "work").rglob("*")] == ["sub", "a"]
    assert run("open('sub/a', 'a').write(',3'); result = open('sub/a').read()", **options) == "'1,2,3'"
    # A sparse file takes no room until it is copied.
    too_much = "for name in 'abc': open(name, 'w').truncate(2**20)"
    assert run(too_much, limits={"disk_mb": 2}, **options).endswith("DISK_MB")
    assert [path.name for path in (folder / "work").rglob("*")] == ["sub", "a"]
    assert (folder / "files/a.csv").read_text() == "1,2"


@confined
def test_given_files_are_read_only(run, folder):
    (folder / "a").write_text("1")
    code = "result = open('a').read(), works(os.chmod, 'a', 0o777), works(write, 'a')"
    assert run(code, read_only={"a": folder / "a"}) == "('1', False, False)"


@needs_sandbox
@pytest.mark.parametrize(
    ("code", "message"),
    [
        ("print('bwrap: No permissions'); os._exit(1)", "exited with status 1"),
        ("os.abort()", "ended by SIGABRT"),
        ("for pipe in range(3, 99): works(os.write, pipe, b'x' * 9)", "reply that is broken"),
    ],
)
def test_a_programs_exit_is_its_own_fault_and_final(python, code, message):
    with Sandbox(python=python).start(SCRIPT) as child:
        for sent in (code, "pass"):
            with pytest.raises(ProgramError, match=message):
                child.exchange(sent.encode())


@needs_sandbox
def test_the_machines_failure_is_not_a_programs_fault(python, monkeypatch):
    with Sandbox(python=python).start(SCRIPT) as child:
        (supervisor,) = [process for process in running(python) if process.ppid() == os.getpid()]
        supervisor.kill()
        for _ in range(2):
            with pytest.raises(SandboxError, match="supervisor stopped"):
                child.exchange(b"time.sleep(20)")
    for kills, error in (([0, 0], ProgramError), ([0, 1], SandboxError)):
        monkeypatch.setattr(module, "_kills_for_memory", iter(kills).__next__)
        with Sandbox(python=python).start(SCRIPT) as child, pytest.raises(error, match=r"SIGKILL|out of memory"):
            child.exchange(b"os.kill(os.getpid(), 9)")
    assert running(python) == []


@needs_sandbox
def test_children_outlive_the_threads_that_started_them(python):
    with ExitStack() as stack:
        with ThreadPoolExecutor(3) as pool:
            children = list(pool.map(lambda _: stack.enter_context(Sandbox(python=python).start(SCRIPT)), range(3)))
        for number, child in enumerate(children):
            text = str(number) * 300_000
            assert child.exchange(f"result = {text!r}; print(result, end='!')".encode()) == repr(text).encode()
            assert child.printed == text[:8191] + "!"
        child.exchange(b"while time.process_time() < 0.3: pass")
        assert 0.25 < child.cpu_seconds < 5
    assert child.cpu_seconds > 0.25


@pytest.mark.parametrize("run", ["bubblewrap", "user", "none"], indirect=True)
def test_the_death_of_our_process_ends_every_descendant(run, python, folder):
    code = f"""
import time
from sandbox_attempts import SCRIPT, Sandbox
with Sandbox({run.keywords["kind"]!r}, {python!r}).start(SCRIPT) as child:
    print(child.exchange(b"spawn(2)"), flush=True)
    time.sleep(20)
"""
    environment = os.environ | {"PYTHONPATH": f"{ROOT}:{ROOT / 'tests'}", "TMPDIR": str(folder)}
    with subprocess.Popen([sys.executable, "-c", code], stdout=subprocess.PIPE, env=environment) as process:
        assert process.stdout.readline() and len(running(python)) >= 3
        process.kill()
    deadline = time.monotonic() + 10
    while (running(python) or any(folder.iterdir())) and time.monotonic() < deadline:
        time.sleep(0.02)
    assert list(folder.iterdir()) == []


@needs_sandbox
def test_the_usual_libraries_fit_a_model():
    code = """
import numpy, polars, statsmodels.api
from sklearn.ensemble import HistGradientBoostingRegressor
rows = polars.DataFrame({"x": numpy.arange(200.0)}).with_columns(y=polars.col("x") > 99)
model = HistGradientBoostingRegressor().fit(rows[["x"]], rows["y"].cast(float))
result = model.predict(rows[["x"]])[[0, -1]].round().tolist(), []
for name in ("gate_runner.errors", "gate_runner.__init__"):
    try:
        result[1].append(__import__(name))
    except ModuleNotFoundError:
        pass
"""
    # Where it is or was installed, the package's folder is there, but has no module.
    assert attempt(code, "bubblewrap", None, limits={"wall_seconds": 120}) == "([0.0, 1.0], [])"


@needs_sandbox
def test_the_installed_libraries_sample_prices_are_hidden():
    samples = {"arch": "data/sp500/*.gz", "currency_converter": "*.zip", "skfolio": "datasets/data/*.gz"}
    folders = {name: Path(spec.origin).parent for name in samples if (spec := find_spec(name))}
    paths = [str(next(folder.glob(samples[name]))) for name, folder in folders.items()]
    library = str(folders["arch"] / "__init__.py")
    code = f"result = [path for path in {[*paths, library]} if works(open, path)]"
    assert attempt(code, "bubblewrap", None) == repr([library])


@needs_sandbox
def test_libraries_are_compiled_once_and_never_stale(folder, monkeypatch):
    monkeypatch.setenv("GATE_RUNNER_CACHE", str(folder / "cache"))
    python = make_environment(folder / "environment")
    code = """
compiled = []
sys.addaudithook(lambda event, details: event == "compile" and compiled.append(details[1]))
import polars
result = polars.VALUE, len(compiled)
"""
    assert attempt(code, "bubblewrap", python) == "(1, 0)"
    (site_of(python) / "polars.py").write_text("VALUE = 2")
    assert attempt(code, "bubblewrap", python) == "(2, 1)"


def test_a_sandbox_is_checked_and_pickled_without_being_started():
    sandbox = Sandbox("user", "/absent", ("/data",), Limits(memory_mb=1))
    assert pickle.loads(pickle.dumps(sandbox)) == sandbox
    with pytest.raises(GateRunnerError, match="sandbox must be one of bubblewrap, user, none"):
        Sandbox("docker")
    with pytest.raises(SandboxError, match="/absent does not run as Python"):
        sandbox.require()


def test_an_owner_sets_limits_in_the_environment(python, monkeypatch):
    monkeypatch.setenv("GATE_RUNNER_PROGRAM_REPLY_MB", "2")
    assert len(attempt("result = 'x' * 2**20", "none", python, limits={"reply_mb": 0.5})) == 2**20 + 2
    monkeypatch.setenv("GATE_RUNNER_PROGRAM_REPLY_MB", "2GB")
    with pytest.raises(SandboxError, match="GATE_RUNNER_PROGRAM_REPLY_MB must be a number"):
        Sandbox("none", python).require()


def test_a_missing_or_refused_bubblewrap_names_the_way_out(python, folder, monkeypatch):
    monkeypatch.setenv("PATH", str(folder))
    with pytest.raises(SandboxError, match=r"apt install bubblewrap.*--sandbox user"):
        attempt("", "bubblewrap", python)
    (folder / "bwrap").write_text("#!/bin/sh\necho 'bwrap: No permissions to make a namespace' >&2; exit 1")
    (folder / "bwrap").chmod(0o755)
    with pytest.raises(SandboxError, match=r"No permissions to make a namespace.*--sandbox user"):
        attempt("", "bubblewrap", python)


@needs_sandbox
def test_a_bubblewrap_that_cannot_size_its_folders_still_limits_the_disk(python, folder, monkeypatch):
    refusal = 'for word; do case "$word" in --size|--help) exit 1;; esac; done'
    (folder / "bwrap").write_text(f'#!/bin/sh\n{refusal}\nexec {shutil.which("bwrap")} "$@"')
    (folder / "bwrap").chmod(0o755)
    monkeypatch.setenv("PATH", str(folder))
    assert attempt(FLOODS["disk"][0], "bubblewrap", python, limits={"disk_mb": 2}).endswith("DISK_MB")


def test_a_missing_library_is_not_a_programs_fault(python, folder):
    with pytest.raises(SandboxError, match="programs need Polars"):
        Sandbox("none", make_environment(folder / "bare", with_polars=False)).require()
    with pytest.raises(SandboxError, match="No module named 'absent'"), Sandbox("none", python).start("import absent"):
        pass


def test_user_refuses_an_interpreter_that_it_cannot_read(folder):
    require_kind("user")
    python = make_environment(folder / "private")
    folder.chmod(0o700)
    with pytest.raises(SandboxError, match=r"every user can read.*--python"):
        Sandbox("user", python).require()


def test_without_landlock_user_refuses_until_the_files_are_closed(python, folder, monkeypatch):
    require_kind("user")
    data, shared, plans = folder / "data", folder / "shared", module.plans

    def without_landlock(*arguments):
        plan, settings = plans(*arguments)
        secrets = {str(data): settings["secrets"][str(data)]}
        return plan, settings | {"landlock": None, "secrets": secrets, "shared": [str(shared)]}

    monkeypatch.setattr(module, "plans", without_landlock)
    for path, mode in ((data, 0o711), (shared, 0o777)):
        path.mkdir()
        path.chmod(mode)
    (data / "prices.csv").write_text("future")
    read = partial(attempt, f"result = works(open, '{data}/prices.csv')", "user", python, [str(data)])
    for path, advice in ((data, "chmod o-rwx"), (shared, "chmod o-w")):
        with pytest.raises(SandboxError, match=f"{path}.*{advice}"):
            read()
        path.chmod(0o700)
    assert read() == "False"
