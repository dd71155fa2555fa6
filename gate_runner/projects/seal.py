"""The *seal* is a project's sealed file, with the transactions that spend looks at it.

Copies of a project may share one sealed file. So the file lists every use of its dates, each copy takes the others'
uses into its own ledger, and whoever changes the file or spends a look holds the file's lock.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from filelock import FileLock, Timeout

from gate_runner._runtime.files import existing_paths, replacing, write_parquet
from gate_runner.backtesting.programs import ProgramRunner
from gate_runner.errors import GateRunnerError
from gate_runner.languages.program.sandbox import Sandbox
from gate_runner.projects.arguments import Location
from gate_runner.projects.data import (
    Data,
    Label,
    data_of,
    read_attachments,
    read_label,
    relabelled,
    table_of,
    without_unused,
    write_data,
)
from gate_runner.projects.events import Look, Outcome, Seen, Taken, mark_of
from gate_runner.projects.folder import SEALED_FILE, lock_file, open_simulator
from gate_runner.projects.ledger import WAIT_SECONDS, Ledger, lock_timeout
from gate_runner.projects.looks import Holdout, Looks
from gate_runner.projects.old_faults import require_sound
from gate_runner.projects.simulator import Simulator
from gate_runner.projects.terms import Terms

_ARCHIVE, _RESULT = "version ", "result "
# It is given the simulator of all the rows, and the row on which a look would start. Its answer stops the look.
Question = Callable[[Simulator, int], str | None]


class Candidate(NamedTuple):
    """A candidate is a strategy that the owner wants to test, with the fields that its look will have."""

    key: str
    strategy: str
    claim: float
    open_sharpe: float | None
    author: str
    trials: int
    sandbox: str | None
    past_only_fields: list[str]


class Unspent(NamedTuple):
    """No look was spent on the dates of the `holdout`, for this `reason`."""

    reason: str
    holdout: Holdout


@dataclass(frozen=True, eq=False)
class SealedFile:
    """A sealed file has been found intact, and may be used while its lock is held."""

    path: Path
    label: Label
    runner: ProgramRunner

    @cached_property
    def data(self) -> Data:
        """Return all the rows, open and sealed."""
        return data_of(self.path)

    @cached_property
    def attachments(self) -> dict[str, bytes]:
        return read_attachments(self.path)

    @property
    def archives(self) -> dict[str, bytes]:
        """Return the attachments that hold the rows of earlier looks, from before a change to them."""
        return {name: content for name, content in self.attachments.items() if name.startswith(_ARCHIVE)}

    @property
    def kept(self) -> dict[str, bytes]:
        """Return the attachments that outlast an update: the archives, and the results of programs' looks."""
        return {name: content for name, content in self.attachments.items() if name.startswith((_ARCHIVE, _RESULT))}

    def result_of(self, look: Look) -> bytes | None:
        """Return the result that was kept for a `look`, if any was."""
        return read_attachments(self.path).get(_RESULT + mark_of(look))

    def keep_result(self, look: Look, result: bytes) -> None:
        """Keep the `result` of a `look`. It holds sealed figures, so it belongs here and not in the ledger."""
        label = read_label(self.path, self.label.owner)
        write_data(self.data, self.path, label, self.attachments | {_RESULT + mark_of(look): result})

    def archived(self) -> dict[str, bytes]:
        """Return the attachment that keeps the present rows for the looks that have used them."""
        pq.write_table(table_of(self.data, self.label), file := pa.BufferOutputStream(), compression="zstd")
        return {f"{_ARCHIVE}{self.label.version}": file.getvalue().to_pybytes()}

    def rows(self, looks: Looks, first_date: str) -> tuple[Simulator, int]:
        """Return the rows and terms of a project with these `looks`, and the row of the `first_date`."""
        data = self.data
        if looks.version < self.label.version:
            kept = {int(name.removeprefix(_ARCHIVE)): content for name, content in self.archives.items()}
            if later := [version for version in kept if version >= looks.version]:
                data = data_of(pa.BufferReader(kept[min(later)]))
        self.require_current(looks, data)
        dates = data.market.dates
        data = data.before(int(dates.searchsorted(looks.dates[-1], "right"))).under(looks.terms)
        return Simulator(looks.terms, data, self.runner), int(dates.searchsorted(np.datetime64(first_date)))

    def require_known(self, looks: Looks) -> None:
        """Refuse a file whose rows were replaced since the ledger with these `looks` last changed them."""
        if self.label.version > looks.version:
            raise GateRunnerError(
                "the sealed rows were changed by a copy of this project, or by an update that was cut short: run "
                "that gate-runner project update here too"
            )

    def require_current(self, looks: Looks, data: Data) -> None:
        """Refuse a file whose `data` is older than the ledger with these `looks`."""
        if self.label.version < looks.version or data.market.dates[-1] < looks.dates[-1]:
            raise GateRunnerError(f"{self.path} is from before the project's last update: put back the newest copy")


@dataclass(frozen=True)
class Seal:
    """A seal keeps the sealed dates of the project in a `folder`, and the looks at them."""

    folder: Path
    ledger: Ledger
    sandbox: Sandbox

    def runner(self, terms: Terms, sealed_file: Path | None = None) -> ProgramRunner:
        """Return what runs programs out of reach of the project's files. With the `sealed_file`, it is for its rows."""
        own = existing_paths(self.folder, terms.sealed_path, sealed_file, terms.input_paths)
        return ProgramRunner(replace(self.sandbox, hidden=tuple(own)), terms.identifier, sealed_file is not None)

    def open_rows(self, looks: Looks) -> Simulator:
        """Return the open rows of the project, whose ledger has these `looks`."""
        simulator = open_simulator(self.folder, looks)
        data = simulator.data
        if (rows := int(data.market.dates.searchsorted(looks.first_sealed))) < len(data.market.dates):
            # `unseal` was cut short after it wrote the file, or has only just written it.
            data = replace(data.before(rows), market=without_unused(data.market.before(rows)))
        return replace(simulator, data=data, runner=self.runner(looks.terms))

    def looks(self) -> Looks:
        with self.ledger.reading() as view:
            return Looks(view.events())

    @contextmanager
    def opened(self, moved_to: Location | None) -> Iterator[SealedFile]:
        """Lock and check the sealed file, which may have been `moved_to` a new place, and take in copies' uses."""
        terms = self.looks().terms
        path = Path(moved_to or terms.sealed_path or self.folder / SEALED_FILE)
        if not path.is_file():
            raise GateRunnerError(f"the sealed file {path} is missing: put it back, or give its place as --sealed-path")
        owner = f"{terms.identifier} sealed"
        if moved_to:
            read_label(path, owner)  # No lock file is left beside another's file.
        try:
            lock = FileLock(lock_file(path)).acquire(WAIT_SECONDS)
        except Timeout:
            raise lock_timeout(path) from None
        with lock:
            label = read_label(path, owner)
            with self.ledger.writing() as ledger:
                known = _uses(Looks(ledger.events()))
                for mark in sorted(label.uses.keys() - known.keys()):
                    ledger.add_event(Taken(label.uses[mark], mark))
            yield SealedFile(path, label, self.runner(terms, path))

    def label_for(self, file: SealedFile) -> Label:
        """Return the `file`'s label with every use of its dates that this ledger knows."""
        return replace(file.label, uses=file.label.uses | _uses(self.looks()))

    def spend(self, file: SealedFile, candidate: Candidate, question: Question, *, again: bool) -> Look | Unspent:
        """Return the look for a `candidate`: an earlier one, or a new one that is on disk. See `Looks.repeat_of`.

        No look is spent on dates that are too few, or if the `question` has an answer.
        """
        with self.ledger.reading() as view:
            view.require_whole()
            looks = Looks(view.events())
        if repeat := looks.repeat_of(candidate.key, again=again):
            return repeat
        holdout = looks.next
        if not holdout.sessions:
            by_copy = ", as a copy of this project has used them" if looks.of_kind(Taken) else ""
            raise GateRunnerError(
                f"no look at these sealed dates is left{by_copy}: add newer dates with gate-runner project update"
            )
        file.require_known(looks)
        require_sound(file.label, file.data, looks)
        if not holdout.can_tell:
            return Unspent(holdout.described(), holdout)
        first, last = str(holdout.first_date), str(holdout.last_date)
        if (reason := question(*file.rows(looks, first))) is not None:
            return Unspent(reason, holdout)
        look = Look(len(looks.made) + 1, looks.round, first, last, *candidate)
        self.list_uses(file, look)
        return look

    def rows_of(self, file: SealedFile, look: Look) -> tuple[Simulator, int]:
        """Return the rows and terms that a `look` was made with, and the row on which it starts."""
        looks = self.looks()
        if (
            looks.outcome(look.look) is None
            and mark_of(look) not in (listed := read_label(file.path, file.label.owner)).uses
        ):
            # The look was cut short before the file listed it, so a copy may have used its dates since.
            later = Looks(looks.events[looks.events.index(look) :]).of_kind(Taken)
            if any(taken.last_date >= look.first_date for taken in later):
                raise GateRunnerError(f"look {look.look} was cut short, and a copy of this project has used its dates")
            self.list_uses(replace(file, label=listed), None)
        return file.rows(looks.before(look), look.first_date)

    def conclude(self, look: Look, *, confirmed: bool) -> Looks:
        """Record the outcome of a `look`, unless it has one. Return all the looks."""
        with self.ledger.writing() as ledger:
            if Looks(ledger.events()).outcome(look.look) is None:
                ledger.add_event(Outcome(look.look, confirmed))
            return Looks(ledger.events())

    def list_uses(self, file: SealedFile, new: Look | Seen | None) -> None:
        """Write the uses to the `file`. A `new` one enters the ledger only once the file is known to have room."""
        label = self.label_for(file)
        label = replace(label, uses=label.uses | ({mark_of(new): new.last_date} if new else {}))
        if label == file.label and not new:
            return
        try:
            with replacing(file.path) as draft:
                write_parquet(relabelled(file.path, label), draft)
                if new:
                    with self.ledger.writing() as ledger:
                        ledger.add_event(new)
        except OSError as error:
            raise GateRunnerError(
                f"cannot write {file.path} ({error.strerror}), so nothing was recorded: check the disk's room and the "
                "folder's permissions, and try again"
            ) from None


def _uses(looks: Looks) -> dict[str, str]:
    return {mark_of(event): event.last_date for event in looks.events if isinstance(event, Look | Seen | Taken)}
