"""This module finds what an interpreter needs in a sandbox, and what must stay hidden among its libraries."""

import hashlib
import json
import os
import shutil
import subprocess
import sys
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from filelock import FileLock
from platformdirs import user_cache_path

from gate_runner._runtime.compiling import LIBRARIES_COMPILED
from gate_runner.errors import printable
from gate_runner.languages.program.limits import SandboxError

ONE_THREAD = {
    f"{library}_THREADS": "1"
    for library in ("OMP_NUM", "OPENBLAS_NUM", "MKL_NUM", "NUMBA_NUM", "NUMEXPR_NUM", "RAYON_NUM", "POLARS_MAX")
} | {"VECLIB_MAXIMUM_THREADS": "1", "LOKY_MAX_CPU_COUNT": "1"}
_OWN_PACKAGES = ("gate_runner", "gate_runner_core")
# These hold real prices or economic series, which are some panel's future.
_SAMPLE_DATA = (
    "arch/data",
    "arch/tests",
    "bokeh_sampledata",
    "currency_converter",
    "linearmodels/datasets",
    "matplotlib/mpl-data/sample_data",
    "plotly/package_data/datasets",
    "pmdarima/datasets/data",
    "skfolio/datasets/data",
    "statsmodels/datasets/*/*.csv",
    "statsmodels/datasets/*/*.dta",
    "statsmodels/**/tests",
    "vega_datasets/_data",
)
_DESCRIBE = """
import json, site, sys
prefixes = [sys.prefix, sys.exec_prefix, sys.base_prefix, sys.base_exec_prefix]
print(json.dumps([sys.executable, prefixes, site.getsitepackages(), sys.version]))
"""
# This imports the usual libraries, and stores every module that Python had to compile. `launcher.py` reads the file.
_COMPILE = """
import hashlib, importlib.machinery, marshal, sys
loader, index, content = importlib.machinery.SourceFileLoader, {}, bytearray()
compile_source = loader.source_to_code
def source_to_code(self, data, path, *more, **options):
    code, start = compile_source(self, data, path, *more, **options), len(content)
    content.extend(marshal.dumps(code))
    index[path] = hashlib.sha256(data).digest(), start, len(content)
    return code
loader.source_to_code = source_to_code
for name in sys.argv[1:]:
    try:
        __import__(name)
    except Exception:
        pass
sys.stdout.buffer.write(marshal.dumps(index) + content)
"""
_USUAL_LIBRARIES = (
    *("numpy", "polars", "pyarrow", "pandas", "scipy.stats", "scipy.optimize", "statsmodels.api"),
    *(f"sklearn.{part}" for part in ("linear_model", "ensemble", "pipeline", "neural_network", "decomposition")),
)


def _run(python: str, script: str, *arguments: str) -> bytes:
    try:
        command = [python, "-I", "-B", "-c", script, *arguments]
        return subprocess.run(command, env=ONE_THREAD, stdin=subprocess.DEVNULL, capture_output=True, check=True).stdout
    except (OSError, subprocess.CalledProcessError) as error:
        raise _no_interpreter(python) from error


def _no_interpreter(python: str) -> SandboxError:
    return SandboxError(f"{printable(python)} does not run as Python: name an interpreter with --python")


@dataclass(frozen=True)
class Interpreter:
    """An interpreter needs its `folders`. Its `hidden` paths are Gate Runner's own code, and sample datasets."""

    executable: str
    folders: tuple[str, ...]
    hidden: tuple[str, ...]
    fingerprint: str

    def bytecode(self) -> Path | None:
        """Return the file of compiled libraries, which is made once, by a process that runs no program.

        Its content never depends on what a program did, so it can carry nothing from one program to another.
        """
        folder = Path(os.environ.get("GATE_RUNNER_CACHE") or user_cache_path("gate-runner")).expanduser() / "bytecode"
        path = (folder / self.fingerprint).absolute()
        try:
            if not path.exists():
                folder.mkdir(parents=True, exist_ok=True)
                with FileLock(path.with_suffix(".lock")):
                    if not path.exists():
                        LIBRARIES_COMPILED.set()
                        path.with_suffix(".part").write_bytes(_run(self.executable, _COMPILE, *_USUAL_LIBRARIES))
                        path.with_suffix(".part").replace(path)
        except OSError:  # With no place for a cache, programs only start more slowly.
            return None
        return path


@cache
def find_interpreter(python: str | None) -> Interpreter:
    """Describe the interpreter that `python` names, which by default is ours."""
    if (found := shutil.which(Path(python or sys.executable).expanduser())) is None:
        raise _no_interpreter(python or sys.executable)
    try:
        executable, prefixes, sites, version = json.loads(_run(str(Path(found).absolute()), _DESCRIBE))
    except (ValueError, TypeError):
        raise _no_interpreter(str(found)) from None
    sites = [site for site in map(Path, sites) if site.is_dir()]
    # A prefix may be a home or a project, so only the parts that belong to Python are taken.
    parts = [Path(prefix, part) for prefix in prefixes for part in ("bin", "lib", "lib64", "pyvenv.cfg")]
    link = Path(executable)
    while link.is_symlink():
        parts.append(link)
        link = Path(os.path.normpath(link.parent / link.readlink()))
    folders = sorted({str(path) for path in (*parts, *sites, link) if path.exists()})
    hidden = [Path(__file__).parents[3] / name for name in _OWN_PACKAGES]
    # The libraries of other interpreters come with the folders that are mounted.
    others = [
        site for prefix in {*prefixes, "/usr", "/usr/local"} for site in Path(prefix).glob("lib*/python*/*-packages")
    ]
    libraries = {site.resolve() for site in (*sites, *others)}
    hidden += [path for site in libraries for pattern in (*_OWN_PACKAGES, *_SAMPLE_DATA) for path in site.glob(pattern)]
    installed = sorted(str(path) for site in sites for path in site.glob("*-info"))
    fingerprint = hashlib.sha256(repr((prefixes, version, installed, _COMPILE, _USUAL_LIBRARIES)).encode())
    return Interpreter(executable, tuple(folders), tuple(map(str, hidden)), fingerprint.hexdigest()[:32])
