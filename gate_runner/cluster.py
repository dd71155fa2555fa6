"""This module runs `score` or `baselines` on Dask, as Parquet parts that a rerun can skip.

A part holds whole groups and is written whole under a fixed name, so running it twice doubles nothing.
"""

import hashlib
import json
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cache, lru_cache, partial
from pathlib import Path
from typing import Any

from gate_runner._runtime.workers import Workers
from gate_runner.analysis.baseline_sweep import Sweep
from gate_runner.errors import GateRunnerError, quoted
from gate_runner.scoring.bulk import InputCheck, Span, score_to_file
from gate_runner.scoring.environment import Environment
from gate_runner.scoring.identity import SETTINGS, Identity, first_difference, rules_of
from gate_runner.scoring.passthrough import Extras
from gate_runner.scoring.record_files import EXTENSIONS, UNFINISHED, file_sources
from gate_runner.settings import Settings

# A few seconds of work: long enough to hide the scheduler, and little to lose with a worker.
COMPLETIONS_A_PART = 32_768
# The same where answers are programs, each of which runs for seconds or minutes.
PROGRAMS_A_PART = 8


@dataclass(frozen=True)
class Chunk:
    recipe: str  # Everything that decides the part's rows, but for the environment.
    size: int  # For the progress bar.
    write: Callable[[Environment, Path], None]


def scoring_parts(found: InputCheck, environment: Environment) -> list[Chunk]:
    @cache
    def digest(path: Path) -> str:
        with path.open("rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest()

    columns = [(field.name, str(field.type)) for field in found.extras.table([]).schema]
    columns += [(name, f"by rollout: {flag}") for name, flag in found.extras.passthrough.departures()]
    return [
        Chunk(
            f"{digest(span.source.path)} {span.numbers} {columns}",
            len(span.numbers),
            partial(_score_span, span, found.extras, span.source.path.stat().st_size),
        )
        for span in found.spans(PROGRAMS_A_PART if environment.engine.runs_code else COMPLETIONS_A_PART)
    ]


def sweep_parts(sweep: Sweep) -> list[Chunk]:
    pieces = sweep.pieces(max(1, COMPLETIONS_A_PART // sweep.strategies))
    return [Chunk(repr(piece), len(piece.tasks), piece.write) for piece in pieces]


def _score_span(span: Span, extras: Extras, size: int, environment: Environment, output: Path) -> None:
    if not span.source.path.is_file() or span.source.path.stat().st_size != size:
        raise GateRunnerError(f"a worker does not see the same {span.source.path}: use a file system that all share")
    score_to_file(environment, output, [span], extras, advance=lambda groups: None)


class Cluster:
    def __init__(
        self, settings: Mapping[str, Any], output: str | Path, workers: int | None, scheduler: str | None
    ) -> None:
        self._workers = Workers(workers, scheduler)
        self._folder = Path(output).absolute()
        if output == "-" or self._folder.is_file() or self._folder.suffix.lower() == ".jsonl":
            raise GateRunnerError("on a cluster, --output must be a folder, for the Parquet parts")
        self._settings = settings

    def run(self, environment: Environment, parts: Sequence[Chunk], advance: Callable[[int], object]) -> str:
        """Write the parts that are missing, and say how many there were."""
        identity = environment.identity
        digests = [hashlib.sha256(f"{identity} {part.recipe}".encode()).hexdigest()[:16] for part in parts]
        named = {self._folder / f"part-{at:06d}-{digests[at]}.parquet": part for at, part in enumerate(parts)}
        self._folder.mkdir(parents=True, exist_ok=True)
        for path in sorted(self._folder.iterdir()):
            if path.suffix.lower() in EXTENSIONS and path not in named:
                raise GateRunnerError(f"{path} is from other input, settings or version: choose another output folder")
        missing = {path: part for path, part in named.items() if not _is_whole(path)}
        advance(sum(part.size for path, part in named.items() if path not in missing))
        if missing:
            (self._folder / UNFINISHED).touch()
            self._write(missing, identity, advance)
        (self._folder / UNFINISHED).unlink(missing_ok=True)
        for draft in self._folder.glob(".part-*.partial"):  # Left by a worker that was killed.
            draft.unlink(missing_ok=True)
        return f"parts in {self._folder}: {len(missing):,} written, {len(named) - len(missing):,} already finished"

    def _write(self, parts: Mapping[Path, Chunk], identity: Identity, advance: Callable[[int], object]) -> None:
        from distributed import as_completed

        paths = {name: str(value.absolute()) for name, value in self._settings.items() if isinstance(value, Path)}
        arguments = json.dumps({**self._settings, **paths, "rules": rules_of(identity)})
        with self._workers.client() as client:
            futures = {
                client.submit(write_part, arguments, identity, part, path, pure=False): path
                for path, part in parts.items()
            }
            for future in as_completed(futures, loop=client.loop):
                # Dropping the future tells the scheduler not to redo this part if its worker dies later.
                path = futures.pop(future)
                if refusal := future.result():
                    raise GateRunnerError(refusal)
                if not path.exists():
                    raise GateRunnerError(f"a worker wrote {path}, but it is not here: use a shared file system")
                advance(parts[path].size)


def _is_whole(part: Path) -> bool:
    """Return whether a `part` is there and undamaged. Any other is written again."""
    try:
        (source,) = file_sources(part)
        source.check_pages()
    except GateRunnerError:
        return False
    return True


def write_part(arguments: str, identity: Identity, part: Chunk, path: Path) -> str | None:
    """Write a part on a worker, from its own copy of the data. A refusal is returned, so that Dask logs nothing."""
    try:
        environment = _environment(arguments, identity["data_hash"])
        if name := first_difference(identity, environment.identity, ("version", *SETTINGS)):
            raise GateRunnerError(
                f"its {name} is {quoted(environment.identity[name])}, not {quoted(identity[name])}: "
                "give every worker the same Gate Runner and the same data"
            )
        part.write(environment, path)
    except (GateRunnerError, OSError) as error:
        return f"on a worker: {error}"
    return None


@lru_cache(maxsize=1)
def _environment(arguments: str, data_hash: str) -> Environment:
    """Return a worker's environment. The hash is in the cache's key, as a file can change between two jobs."""
    return Environment(Settings(**json.loads(arguments)))
