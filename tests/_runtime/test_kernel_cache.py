import ast
import dis
import importlib
import tempfile
from pathlib import Path
from threading import Event

import numba
import pytest
from numba.extending import is_jitted

import gate_runner
from gate_runner._runtime import compiling
from gate_runner._runtime.kernels import compiled

PACKAGE = Path(gate_runner.__file__).parent


def doubled(value):
    return 2 * value


def was_loaded():
    """A new dispatcher knows only what is on disk, as a new process does."""
    kernel = compiled(doubled)
    assert kernel(21) == 42
    return bool(kernel.stats.cache_hits)


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.setattr(numba.config, "CACHE_DIR", str(tmp_path))
    return tmp_path


@pytest.mark.parametrize("version", ["_CACHE_VERSION", "__version__"])
def test_compiled_code_is_kept_until_the_release_or_the_way_of_compiling_changes(monkeypatch, version):
    assert [was_loaded(), was_loaded()] == [False, True]
    monkeypatch.setattr(f"gate_runner._runtime.kernels.{version}", 0)
    assert not was_loaded()


def test_with_no_folder_to_write_to_each_process_compiles_for_itself(monkeypatch):
    def refuse(*_, **__):
        raise PermissionError

    monkeypatch.setattr(tempfile, "TemporaryFile", refuse)
    assert [was_loaded(), was_loaded()] == [False, False]


def test_closures_do_not_share_their_code():
    def times(factor):
        return compiled(lambda value: factor * value)

    assert [times(factor)(1) for factor in (2, 3, 2)] == [2, 3, 2]


def test_no_kernel_goes_stale_when_another_file_changes(monkeypatch):
    """Numba compiles in what a kernel reads from other files. If a value here changes, raise `_CACHE_VERSION`."""
    monkeypatch.undo()
    borrowed = {}
    for path in PACKAGE.rglob("*.py"):
        if "@compiled" not in (source := path.read_text()):
            continue
        names = vars(importlib.import_module(".".join(path.relative_to(PACKAGE.parent).with_suffix("").parts)))
        imported = {
            alias.asname or alias.name
            for node in ast.parse(source).body
            if isinstance(node, ast.ImportFrom) and node.module.startswith("gate_runner")
            for alias in node.names
        }
        for kernel in filter(is_jitted, names.values()):
            read = {step.argval for step in dis.get_instructions(kernel.py_func) if step.opname == "LOAD_GLOBAL"}
            borrowed |= {name: names[name] for name in read & imported}
    assert borrowed == {"DECISION_LAG": 2, "FLAT": 1e-12, "GATE": 0.25, "NO_MOVEMENT": 1e-12, "WORST_SESSION": -0.99}


def test_a_process_says_that_it_compiles_only_once_it_has_compiled_several_kernels(monkeypatch):
    monkeypatch.setattr(compiling, "_SECONDS_BETWEEN_LOOKS", 0.005)
    monkeypatch.setattr(compiling, "LIBRARIES_COMPILED", Event())
    kernel = compiled(doubled)
    monkeypatch.setattr(compiling, "KERNELS", [kernel])
    announced = Event()
    compiling.when_compiling(announced.set)
    assert kernel(1) == 2 and not announced.wait(0.05)
    assert (kernel(1.0), kernel(1j)) == (2, 2j) and announced.wait(30)
