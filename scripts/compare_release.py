"""Compare the working tree with a released commit, on this machine: python scripts/compare_release.py bf8b89e

Whatever was changed or lost is a difference, and exits with 1. Additions, and the corrections that
`release/corrections.py` accepts, are listed, and exit with 0. The commit is installed once, in the user's cache folder.
Both sides use this environment's libraries, so only the project differs.
"""

import json
import os
import shutil
import subprocess
import sys
import tarfile
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Annotated, Any

import platformdirs
import typer
from filelock import FileLock
from release.corrections import accept
from release.findings import compare, summary

ROOT = Path(__file__).resolve().parents[1]
CACHE = platformdirs.user_cache_path("gate-runner-releases")
COULD_NOT_COMPARE = 2


def run(*command: str | Path, **options: Any) -> str:
    done = subprocess.run(command, capture_output=True, text=True, **options)
    if done.returncode:
        typer.echo(f"{' '.join(map(str, command))} failed:\n{done.stderr}", err=True)
        raise typer.Exit(COULD_NOT_COMPARE)
    return str(done.stdout)


def install(commit: str, cache: Path) -> Path:
    """A folder that holds the commit's packages and its README."""
    name = run("git", "-C", ROOT, "rev-parse", "--verify", "--end-of-options", f"{commit}^{{commit}}").strip()
    cache.mkdir(parents=True, exist_ok=True)
    with FileLock(cache / f"{name}.lock"), tempfile.TemporaryDirectory(dir=cache) as folder:
        if not (cache / name).exists():
            scratch = Path(folder)
            run("git", "-C", ROOT, "archive", "--output", scratch / "source.tar", name)
            with tarfile.open(scratch / "source.tar") as archive:
                archive.extractall(scratch / "source", filter="data")
            run(sys.executable, "-m", "pip", "install", "--no-deps", "--target", scratch / "site", scratch / "source")
            shutil.copy(scratch / "source" / "README.md", scratch / "site")
            (scratch / "site").rename(cache / name)
    return cache / name


def observe(home: Path, folder: Path, job: str, readme: Path) -> dict[str, Any]:
    """Do a job of `release/observe.py` in `folder`, with the packages in `home`."""
    folder.mkdir(exist_ok=True)
    notes = folder.with_suffix(".json")
    environment = {name: value for name, value in os.environ.items() if not name.startswith("OPENAI_")}
    environment["PYTHONPATH"] = os.pathsep.join([str(home), str(ROOT / "scripts")])
    if data := environment.get("GATE_RUNNER_DATA"):
        environment["GATE_RUNNER_DATA"] = str(Path(data).resolve())
    run(sys.executable, "-m", "release.observe", job, home, readme, notes, cwd=folder, env=environment)
    observed: dict[str, Any] = json.loads(notes.read_text())
    return observed


def main(
    commit: Annotated[str, typer.Argument(help="The released commit.")],
    cache: Annotated[Path, typer.Option(help="Where installed commits are kept.")] = CACHE,
) -> None:
    """Compare the working tree with a released commit. A difference exits with 1; an addition does not."""
    release = install(commit, cache.resolve())
    homes = (release, ROOT)
    readme = release / "README.md"
    with tempfile.TemporaryDirectory() as folder, ThreadPoolExecutor(len(homes)) as pool:
        scratch = Path(folder)
        written = [scratch / "release", scratch / "tree"]
        old, new = pool.map(lambda home, place: observe(home, place, "use", readme), homes, written)
        # Both sides now open what the release wrote.
        copies = [shutil.copytree(written[0], f"{place}-reopened") for place in written]
        reopened = pool.map(lambda home, place: observe(home, Path(place), "reopen", readme), homes, copies)
        for side, seen in zip((old, new), reopened, strict=True):
            side["seen"] |= seen["seen"]

    # Records and headings name the version, which is meant to change.
    renumbered = json.loads(json.dumps(new["seen"]).replace(new["version"], old["version"]))
    accepted = accept(old["seen"], renumbered)
    findings = list(compare(old["seen"], renumbered))
    for line in (*summary(findings), *accepted):
        typer.echo(line)
    for name in old["skipped"]:
        typer.echo(f"Not compared, as this machine lacks it: {name}")
    differs = any(not finding.is_addition for finding in findings)
    verdict = "The working tree DIFFERS from" if differs else f"No {'other ' if accepted else ''}difference from"
    typer.echo(f"{verdict} {commit}, in {len(old['seen'])} observations.")
    raise typer.Exit(int(differs))


if __name__ == "__main__":
    typer.run(main)
