"""A console script runs in a process of its own, forked from one that has already spent seconds on its imports."""

import os
import sys
from importlib.metadata import entry_points
from multiprocessing import get_context


def _run(script, arguments, folder, environment):
    os.chdir(folder)
    os.environ.clear()
    os.environ.update(environment)
    with (folder / "printed.txt").open("w") as printed:
        for stream in (1, 2):
            os.dup2(printed.fileno(), stream)
    sys.argv = [script.name, *arguments]
    sys.exit(script.load()())


def run_script(name, arguments, folder):
    """Return its exit status, and what it printed."""
    (script,) = entry_points(group="console_scripts", name=name)
    context = get_context("forkserver")
    context.set_forkserver_preload([script.module, "numba", "pandas", "polars", "scipy.special"])
    process = context.Process(target=_run, args=(script, arguments, folder, dict(os.environ)))
    process.start()
    process.join(300)
    process.kill()
    return process.exitcode, (folder / "printed.txt").read_text()
