"""A project's SQLite file holds its trials, and the *events* that say what else was done. Rows are only ever added."""

import json
import sqlite3
import zlib
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
from more_itertools import chunked

from gate_runner._runtime.kernels import Floats
from gate_runner.errors import GateRunnerError
from gate_runner.projects.data import FORMAT_VERSION
from gate_runner.projects.events import Event, Init, events_of, now, record_of
from gate_runner.projects.trials import NewTrial, Trial

_APPLICATION_ID = int.from_bytes(b"GATE")
WAIT_SECONDS = 300
_NUMBERS_A_QUERY = 500
# Returns and sketches have their trial's number. They are apart so that a list of trials need not read them.
_TRIAL_TABLES = {"trials": ", key TEXT NOT NULL UNIQUE, author TEXT NOT NULL", "returns": "", "sketches": ""}
_DAMAGE = ("SQLITE_CORRUPT", "SQLITE_NOTADB", "SQLITE_ERROR", "SQLITE_CONSTRAINT")


class BudgetError(GateRunnerError):
    """An author has too few trials left."""


@dataclass(frozen=True)
class Ledger:
    """A ledger opens a connection for each use, so threads and processes may share it."""

    path: Path

    def create(self, first: Init) -> None:
        """Write a new ledger, with its `first` event, to an empty file."""
        with self._connected("BEGIN IMMEDIATE") as connection:
            connection.execute(f"PRAGMA application_id = {_APPLICATION_ID}")
            connection.execute(f"PRAGMA user_version = {FORMAT_VERSION}")
            ledger = Transaction(connection)
            ledger.create_tables()
            ledger.add_event(first)

    @contextmanager
    def reading(self) -> Iterator["Transaction"]:
        """Yield one unchanging view of the ledger."""
        with self._connected("BEGIN") as connection:
            yield self._checked(connection)

    @contextmanager
    def writing(self) -> Iterator["Transaction"]:
        """Yield a transaction that no other process writes beside.

        All that it adds is on disk when it ends, or none is.
        """
        with self._connected("BEGIN IMMEDIATE") as connection:
            yield self._checked(connection)
            # Earlier formats' rows stay as they are. Their releases would misread the new ones, and now refuse them.
            if connection.total_changes:
                connection.execute(f"PRAGMA user_version = {FORMAT_VERSION}")

    def _checked(self, connection: sqlite3.Connection) -> "Transaction":
        if connection.execute("PRAGMA application_id").fetchone() != (_APPLICATION_ID,):
            raise _DamageError("it is no project's ledger")
        (version,) = connection.execute("PRAGMA user_version").fetchone()
        if version > FORMAT_VERSION:
            raise GateRunnerError(
                f"{self.path} has format {version}, and this release reads up to {FORMAT_VERSION}: upgrade Gate Runner"
            )
        return Transaction(connection)

    @contextmanager
    def _connected(self, begin: str) -> Iterator[sqlite3.Connection]:
        # With `mode=rw`, a ledger that is missing is not made anew.
        address = f"{self.path.resolve().as_uri()}?mode=rw"
        try:
            with closing(sqlite3.connect(address, WAIT_SECONDS, isolation_level=None, uri=True)) as connection:
                connection.execute("PRAGMA synchronous = EXTRA")
                connection.execute("PRAGMA fullfsync = ON")  # On macOS, a plain sync stops at the disk's cache.
                connection.execute(begin)
                yield connection
                connection.execute("COMMIT")
        except (sqlite3.Error, _DamageError) as error:
            name = getattr(error, "sqlite_errorname", _DAMAGE[0])
            if name.startswith("SQLITE_BUSY"):
                raise lock_timeout(self.path) from None
            if name.startswith(_DAMAGE):
                raise GateRunnerError(f"{self.path} is damaged ({error}): restore it from a copy") from None
            raise GateRunnerError(
                f"cannot use {self.path} ({error}), so nothing was recorded: check the disk's room and the folder's "
                "permissions, and try again"
            ) from None


def lock_timeout(path: Path) -> GateRunnerError:
    """Return the error for a file that another process has kept locked for too long."""
    return GateRunnerError(
        f"timed out after {WAIT_SECONDS} seconds of waiting for another process to unlock {path}, so nothing was "
        "recorded: let that process finish or stop it, and try again"
    )


class _DamageError(Exception):
    pass


class Transaction:
    def __init__(self, connection: sqlite3.Connection) -> None:
        self._connection = connection
        query = "SELECT count(*) FROM sqlite_master WHERE type = 'table' AND name GLOB 'trials_*'"
        self._restatements: int = connection.execute(query).fetchone()[0]

    def events(self) -> list[Event]:
        """Return all the events, in order."""
        events = events_of(json.loads(content) for content in self._all("events"))
        if not events:
            raise _DamageError("it is empty")
        return events

    def add_event(self, event: Event) -> None:
        self._insert("events", self._count("events") + 1, _encoded(record_of(event)))

    def restate_trials(self, trials: Sequence[NewTrial]) -> None:
        """Give every trial new figures, in order. The earlier ones stay in tables that are no longer read."""
        self._create_trial_tables(f"_{self._restatements + 1}")
        self._restatements += 1
        for number, trial in enumerate(trials, 1):
            self._insert_trial(number, trial)

    def create_tables(self) -> None:
        """Make the tables of an empty ledger."""
        self._create_table("events", "")
        self._create_trial_tables("")

    def trial_count(self, author: str | None = None) -> int:
        """Return how many trials one `author` has made, or everyone."""
        if author is None:
            return self._count("trials")
        query = f"SELECT count(*) FROM {self._named('trials')} WHERE author = ?"
        return int(self._connection.execute(query, [author]).fetchone()[0])

    def numbers_of(self, keys: Sequence[str]) -> dict[str, int]:
        """Return the trial's number for each of the `keys` that was tried."""
        return dict(self._where("key, number", "trials", "key", keys))

    def require_budget(self, keys: Sequence[str], author: str, budget: int | None) -> None:
        """Refuse `keys` whose new ones would take the `author` past a `budget` of trials."""
        if budget is None:
            return
        new, left = len(set(keys) - self.numbers_of(keys).keys()), max(0, budget - self.trial_count(author))
        if new > left:
            raise BudgetError(f"that is {new:,} new trial{'s' * (new > 1)}, and {left:,} of {budget:,} are left")

    def add_trials(self, trials: Sequence[NewTrial], author: str, note: str) -> dict[str, int]:
        """Store those of the `trials` that are new. Returns the numbers of all, by key."""
        numbers = self.numbers_of([new.trial.key for new in trials])
        number = self._count("trials")
        for new in trials:
            if new.trial.key not in numbers:
                numbers[new.trial.key] = number = number + 1
                self._insert_trial(number, new._replace(trial=replace(new.trial, time=now(), author=author, note=note)))
        return numbers

    def trials(self, numbers: Sequence[int] | None = None) -> list[Trial]:
        """Return the trials with these `numbers`, or all of them."""
        contents = self._all("trials") if numbers is None else self._some("trials", numbers)
        numbers = range(1, len(contents) + 1) if numbers is None else numbers
        keys = dict(self._where("number, key", "trials", "number", numbers))
        return [Trial.stored_as(json.loads(text), keys[n], n) for n, text in zip(numbers, contents, strict=True)]

    def returns(self, numbers: Sequence[int], rows: int) -> Floats:
        """Return the returns of the trials with these `numbers`, by [trial, open row]."""
        returns = np.empty((len(numbers), rows))
        for first in range(0, len(numbers), _NUMBERS_A_QUERY):
            for place, content in enumerate(self._some("returns", numbers[first : first + _NUMBERS_A_QUERY]), first):
                returns[place] = np.frombuffer(content, "<f8")
        return returns

    def sketches(self) -> list[bytes]:
        """Return the sketches of all the trials, in order."""
        return self._all("sketches")

    def require_whole(self) -> None:
        """Check the structure of the whole file, which takes as long as reading it."""
        (finding,) = self._connection.execute("PRAGMA integrity_check(1)").fetchone()
        if finding != "ok":
            raise _DamageError("its pages do not fit together")

    def _named(self, table: str) -> str:
        """Return the name of the newest table of this kind."""
        return f"{table}_{self._restatements}" if self._restatements and table in _TRIAL_TABLES else table

    def _create_trial_tables(self, ending: str) -> None:
        for table, more in _TRIAL_TABLES.items():
            self._create_table(table + ending, more)
        self._connection.execute(f"CREATE INDEX by_author{ending} ON trials{ending} (author)")

    def _create_table(self, table: str, more: str) -> None:
        columns = f"number INTEGER PRIMARY KEY, checksum INTEGER NOT NULL{more}, content BLOB NOT NULL"
        self._connection.execute(f"CREATE TABLE {table} ({columns})")
        for change in ("UPDATE", "DELETE"):
            self._connection.execute(
                f"CREATE TRIGGER no_{change.lower()}_of_{table} BEFORE {change} ON {table} "
                "BEGIN SELECT RAISE(ABORT, 'a ledger only grows'); END"
            )

    def _insert_trial(self, number: int, new: NewTrial) -> None:
        self._insert("trials", number, _encoded(new.trial.record), new.trial.key, new.trial.author)
        self._insert("returns", number, new.returns.astype("<f8").tobytes())
        self._insert("sketches", number, new.sketch)

    def _count(self, table: str) -> int:
        return int(self._connection.execute(f"SELECT ifnull(max(number), 0) FROM {self._named(table)}").fetchone()[0])

    def _insert(self, table: str, number: int, content: bytes, *others: str) -> None:
        values = (number, zlib.crc32(content, number), *others, content)
        self._connection.execute(f"INSERT INTO {self._named(table)} VALUES ({', '.join('?' * len(values))})", values)

    def _all(self, table: str) -> list[bytes]:
        rows = self._connection.execute(f"SELECT checksum, content FROM {self._named(table)} ORDER BY number")
        return [_verified(table, number, *row) for number, row in enumerate(rows, 1)]

    def _some(self, table: str, numbers: Sequence[int]) -> list[bytes]:
        found = {number: row for number, *row in self._where("number, checksum, content", table, "number", numbers)}
        return [_verified(table, number, *found.get(number, (None, None))) for number in numbers]

    def _where(self, columns: str, table: str, column: str, values: Sequence[object]) -> Iterator[tuple[Any, ...]]:
        for some in chunked(values, _NUMBERS_A_QUERY):
            query = f"SELECT {columns} FROM {self._named(table)} WHERE {column} IN ({', '.join('?' * len(some))})"
            yield from self._connection.execute(query, some)


def _verified(table: str, number: int, checksum: object, content: object) -> bytes:
    """Return a row's `content` if it matches its `checksum`.

    That starts from the row's number, so a lost row shows too.
    """
    if not isinstance(content, bytes) or zlib.crc32(content, number) != checksum:
        raise _DamageError(f"row {number:,} of its {table} does not match its checksum")
    return content


def _encoded(record: dict[str, Any]) -> bytes:
    return json.dumps(record, allow_nan=False).encode()
