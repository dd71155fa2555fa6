"""Finished groups and the steps of unfinished episodes are kept on disk, so that a run goes on where it stopped."""

import hashlib
import json
import os
import shutil
from collections import defaultdict
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, BinaryIO

from filelock import FileLock, Timeout

from gate_runner.errors import GateRunnerError
from gate_runner.scoring.identity import SETTINGS, setting_in
from gate_runner.scoring.record_files import Source, to_json
from gate_runner.scoring.records import Record


class Journal:
    """A journal is a file of JSON lines that only grows. It lies at `path`, and is open as `file`."""

    def __init__(self, path: Path, file: BinaryIO) -> None:
        self.source = Source(path, str(path), parquet=False)
        self._file = file
        self.folder = path.with_name(f"{path.name}.work")  # For episodes that have files of their own.
        self.is_needed = True
        # A kill in mid-write leaves a last line without its line feed.
        file.seek(0)
        file.truncate(sum(len(line) for line in file if line.endswith(b"\n")))

    def append(self, record: Record) -> None:
        """Add `record`, and return once it is on disk."""
        self._file.write(to_json(record).encode() + b"\n")
        self._file.flush()
        os.fsync(self._file.fileno())

    def clear(self) -> None:
        """Drop every record."""
        self._file.truncate(0)
        shutil.rmtree(self.folder, ignore_errors=True)


@contextmanager
def sole_writer(output: Path) -> Iterator[None]:
    """Hold the lock on `output`, or refuse if another run has it."""
    lock = FileLock(output.with_name(f".{output.name}.lock"))
    if not output.parent.is_dir() or output.is_dir():
        raise GateRunnerError(f"cannot write {output}: give a file in a folder that exists")
    try:
        held = lock.acquire(timeout=0)
    except Timeout:
        raise GateRunnerError(f"another run is sampling into {output}") from None
    with held:
        yield


def journal_path(output: Path, extension: str) -> Path:
    """Return where the journal with this `extension` lies, beside `output`."""
    return output.with_name(f"{output.name}.{extension}")


@contextmanager
def open_journal(output: Path, extension: str) -> Iterator[Journal]:
    """Open the journal named `output` plus `extension`, for its `sole_writer`. It is removed if empty or not needed."""
    path = journal_path(output, extension)
    try:
        with path.open("a+b") as file:
            journal = Journal(path, file)
            yield journal
        if not journal.is_needed:
            path.unlink()
            shutil.rmtree(journal.folder, ignore_errors=True)
    finally:
        if path.exists() and not path.stat().st_size:
            path.unlink()


Step = dict[str, Any]


@dataclass(frozen=True)
class EpisodeTurns:
    """This holds one episode's turns: those of earlier runs, and the journal for new ones."""

    earlier: list[Step]
    journal: Journal
    label: Record

    @property
    def folder(self) -> Path:
        """Return where the episode may keep files until its run is over."""
        return self.journal.folder / str(self.label["episode"])

    def add(self, step: Step) -> None:
        """Keep `step`, the body of one reply."""
        self.journal.append({**self.label, "step": step})


class StepLog:
    """This finds the turns in `journal` of the `unfinished` tasks, for a run with this `stamp`."""

    def __init__(self, journal: Journal, stamp: Mapping[str, str], unfinished: Mapping[str, Record]) -> None:
        self._journal = journal
        self._stamp = stamp
        self._earlier: defaultdict[object, list[Step]] = defaultdict(list)
        for _, line in journal.source.whole_records():
            if line.get("task_id") in unfinished:
                self._earlier[line["episode"]].append(line["step"])

    def of(self, task: Record, rollout: int) -> EpisodeTurns:
        """Return the steps of the episode at the place `rollout` in the group of `task`.

        Those that were taken by another model, in another way or on another market do not count.
        """
        info = task["info"]
        market = [info["as_of_index"], *(setting_in(info.get("benchmark", {}), name) for name in SETTINGS)]
        named = json.dumps([self._stamp, str(task["task_id"]), task["question"], market, rollout], default=str)
        episode = hashlib.sha256(named.encode()).hexdigest()[:32]
        label = {"task_id": str(task["task_id"]), "episode": episode, "sampling": self._stamp["sampling"]}
        return EpisodeTurns(self._earlier.pop(episode, []), self._journal, label)
