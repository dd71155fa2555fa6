"""Sending parts to workers. A part is written whole under a fixed name, so running it twice doubles nothing."""

import hashlib
import json
import logging
import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import CancelledError
from contextlib import ExitStack, contextmanager
from functools import lru_cache
from pathlib import Path
from typing import Any

from gate_runner.arena import Arena
from gate_runner.cluster.parts import Part
from gate_runner.errors import GateRunnerError, quoted, require_extra
from gate_runner.records.identity import SETTINGS, Identity, first_difference, rules_of
from gate_runner.records.reading import EXTENSIONS, UNFINISHED, file_sources
from gate_runner.settings import Settings

_CONNECT_SECONDS = 10
_WORKER_SECONDS = 300


class Cluster:
    def __init__(
        self, settings: Mapping[str, Any], output: str | Path, workers: int | None, scheduler: str | None
    ) -> None:
        require_extra("distributed", "cluster")
        if workers is not None and scheduler is not None:
            raise GateRunnerError("choose --workers or --scheduler, not both")
        self._folder = Path(output).absolute()
        if output == "-" or self._folder.is_file() or self._folder.suffix.lower() == ".jsonl":
            raise GateRunnerError("on a cluster, --output must be a folder, for the Parquet parts")
        self._settings = settings
        self._workers = workers
        self._scheduler = scheduler

    def run(self, arena: Arena, parts: Sequence[Part], advance: Callable[[int], object]) -> str:
        """Write the parts that are missing, and say how many there were."""
        identity = arena.identity
        named = {self._path(number, part, identity): part for number, part in enumerate(parts)}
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

    def _path(self, number: int, part: Part, identity: Identity) -> Path:
        digest = hashlib.sha256(f"{identity} {part.recipe}".encode()).hexdigest()[:16]
        return self._folder / f"part-{number:06d}-{digest}.parquet"

    def _write(self, parts: Mapping[Path, Part], identity: Identity, advance: Callable[[int], object]) -> None:
        from distributed import KilledWorker, as_completed

        paths = {name: str(value.absolute()) for name, value in self._settings.items() if isinstance(value, Path)}
        arguments = json.dumps({**self._settings, **paths, "rules": rules_of(identity)})
        with self._client() as client:
            futures = {
                client.submit(write_part, arguments, identity, part, path, pure=False): path
                for path, part in parts.items()
            }
            try:
                for future in as_completed(futures):
                    # Dropping the future tells the scheduler not to redo this part if its worker dies later.
                    path = futures.pop(future)
                    if refusal := future.result():
                        raise GateRunnerError(refusal)
                    if not path.exists():
                        raise GateRunnerError(f"a worker wrote {path}, but it is not here: use a shared file system")
                    advance(parts[path].size)
            except KilledWorker:
                raise GateRunnerError("workers keep dying, perhaps for lack of memory: rerun to go on") from None
            except CancelledError:
                raise GateRunnerError("the scheduler was lost: rerun to go on from the finished parts") from None

    @contextmanager
    def _client(self) -> Iterator[Any]:
        from distributed import Client, LocalCluster

        with ExitStack() as stack:
            address: Any = self._scheduler
            if self._workers is not None:
                address = stack.enter_context(
                    LocalCluster(
                        n_workers=self._workers,
                        threads_per_worker=1,
                        host="127.0.0.1",
                        # With no address, the scheduler would still open port 8787 to every interface.
                        dashboard_address="127.0.0.1:0",
                        silence_logs=logging.CRITICAL,
                        env={"POLARS_MAX_THREADS": str(max(1, (os.cpu_count() or 1) // self._workers))},
                    )
                )
            try:
                client = stack.enter_context(Client(address, timeout=_CONNECT_SECONDS))
            except (OSError, ValueError):
                raise GateRunnerError(f"no Dask scheduler answers at {quoted(self._scheduler, 100)}") from None
            try:
                client.wait_for_workers(1, timeout=_WORKER_SECONDS)
            except TimeoutError:
                raise GateRunnerError(f"no worker joined the cluster in {_WORKER_SECONDS} seconds") from None
            yield client


def _is_whole(part: Path) -> bool:
    """A part that is missing or damaged is written again."""
    try:
        (source,) = file_sources(part)
        source.check_pages()
    except GateRunnerError:
        return False
    return True


def write_part(arguments: str, identity: Identity, part: Part, path: Path) -> str | None:
    """Runs on a worker, which loads its own copy of the data. A refusal is returned, so that Dask logs no traceback."""
    try:
        arena = _arena(arguments, identity["data_hash"])
        if name := first_difference(identity, arena.identity, ("version", *SETTINGS)):
            raise GateRunnerError(
                f"its {name} is {quoted(arena.identity[name])}, not {quoted(identity[name])}: "
                "give every worker the same Gate Runner and the same data"
            )
        part.write(arena, path)
    except (GateRunnerError, OSError) as error:
        return f"on a worker: {error}"
    return None


@lru_cache(maxsize=1)
def _arena(arguments: str, data_hash: str) -> Arena:
    """The hash is part of the key, as a file can change between two jobs on one cluster."""
    return Arena(Settings(**json.loads(arguments)))
