"""A program is *walked forward* here. It is sent each date only once it has made every earlier decision."""

import json
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import cache, cached_property
from importlib.resources import files
from typing import Any, NamedTuple, Protocol, TypeVar

import numpy as np
from pydantic import Field, ValidationError

from gate_runner._runtime.kernels import Floats, Integers
from gate_runner.errors import printable, quoted
from gate_runner.languages.program.sandbox import Child, ProgramError, Sandbox
from gate_runner.languages.program.strategy import Program
from gate_runner.languages.strict_json import StrictModel
from gate_runner.markets.fields import Fields
from gate_runner.markets.panel import Dates

_MAX_SHOWN = 4_000  # Of a traceback, or of what was printed, in characters.
_MAX_LIBRARIES = 100
# A message is copied several times on each side, so a long history goes in several. This number must not depend on
# the number of assets, which would tell of those that list later.
_ROWS_A_MESSAGE = 500
_ONE_VALUE_EACH = "it must give one value for each symbol, and no symbol twice"


class RowSource(Protocol):
    """A source lays out the rows that a program is sent. `Feed` documents its methods."""

    fields: Fields
    dates: Dates

    def message(self, start: int, stop: int) -> tuple[list[bytes], dict[str, object]]: ...

    def targets(self, horizon: int, start: int, stop: int) -> bytes | None: ...

    def asset_of(self, symbol: str, row: int) -> int | None: ...


# It makes a source, and lists the rows at whose closes a program decides.
Preparation = Callable[[], tuple[RowSource, Sequence[int]]]


class Walk(NamedTuple):
    """A walk gives a program's signal, and says what it ran with."""

    signal: Floats  # By [row, asset], with NaN where it decided nothing.
    first_row: int  # That of its first decision, after any rows that it was trained on.
    libraries: dict[str, str]  # Their versions, by name.
    failures: int  # How many decisions failed, and so held cash.
    cpu_seconds: float


class _ChildReply(StrictModel):
    """Every reply is checked, since the program can write any."""

    error: str | None = None


class _Loaded(_ChildReply):
    fits: bool = False
    libraries: dict[str, str] = Field(default_factory=dict, max_length=_MAX_LIBRARIES)


class _Prediction(_ChildReply):
    symbols: list[str] | None = None  # None stands for the same as last time.


_Expected = TypeVar("_Expected", bound=_ChildReply)


class TracebackError(ProgramError):
    """A program failed on open rows. The message has the date, its traceback and what it printed."""

    has_lines = True
    walk: Walk  # As far as it got.
    row: int  # That of the decision that failed, or -1 if there was none yet.
    cause: str  # The last line of the error.


class _RaisedError(ProgramError):
    """The program raised an error or gave a bad answer, but can still be called."""


def walk(program: Program, prepare: Preparation, sandbox: Sandbox, *, is_sealed: bool) -> Walk:
    """Run a `program` in the `sandbox`, and have it decide on the rows that `prepare` gives, while it starts.

    A fault of the program raises `ProgramError`, with its traceback and the date. But where the rows are sealed, an
    error could carry them out, so a decision that fails holds cash and nothing of it is kept.
    """
    walker = _Walker(program, prepare)
    failure = None
    with sandbox.start(_script()) as child:
        try:
            walker.run(child, forgives=is_sealed)
        except ProgramError as error:
            if not is_sealed:
                printed = f"\nIt printed:\n{_shown(child.printed)}" if child.printed.strip() else ""
                failure = TracebackError(f"{quoted(program.keys.file_name)} failed {walker.doing}: {error}{printed}")
                failure.cause = str(error).rpartition("\n")[2]
    first_row = walker.rows[0] if walker.rows else walker.feed.fields.rows
    walked = Walk(walker.signal, first_row, walker.libraries, len(walker.rows) - walker.successes, child.cpu_seconds)
    if failure:
        failure.walk, failure.row = walked, walker.row
        raise failure
    return walked


class _Walker:
    """A walker keeps the state of one walk, which outlasts a program that dies."""

    def __init__(self, program: Program, prepare: Preparation) -> None:
        self.keys, self._prepare = program.keys, cache(prepare)
        self.libraries: dict[str, str] = {}
        self.successes = 0
        self.row = -1
        self.doing = "as it was loaded"
        self._rows_sent = self._targets_sent = 0
        # The next message is made while the program works on the last.
        self._next_message: dict[tuple[int, int], tuple[list[bytes], dict[str, object]]] = {}
        self._symbols: list[str] = []
        self._assets: Integers | None = None  # Those of the symbols, once they have been checked.

    @property
    def feed(self) -> RowSource:
        return self._prepare()[0]

    @cached_property
    def rows(self) -> list[int]:
        return list(self._prepare()[1])

    @cached_property
    def signal(self) -> Floats:
        return np.full((self.feed.fields.rows, self.feed.fields.assets), np.nan)

    def run(self, child: Child, *, forgives: bool) -> None:
        keys = self.keys
        program = keys.model_dump(include={"source", "file_name", "parameters"})
        loaded, _ = _ask(child, _Loaded, "load", meanwhile=self._prepare, program=program)
        self.libraries = {printable(name[:50]): printable(version[:50]) for name, version in loaded.libraries.items()}
        if loaded.fits:
            self.rows = [row for row in self.rows if row + 1 >= keys.train_days]
            if not self.rows:
                raise ProgramError(f"no decision comes after its train_days of {keys.train_days:,}: lower that")
        next_fit, has_model = 0, not loaded.fits
        for row, next_row in zip(self.rows, [*self.rows[1:], None], strict=False):
            self.row = row
            with suppress(*([_RaisedError] if forgives else [])):
                if loaded.fits and row >= next_fit:
                    next_fit, has_model = row + keys.refit_days, False
                    self._fit(child, row)
                    has_model = True
                if has_model:
                    self._predict(child, row, next_row)
                    self.successes += 1

    def _fit(self, child: Child, row: int) -> None:
        self.doing = f"in fit on {self.feed.dates[row]}"
        # A row's target ends `horizon` sessions after the next close.
        known = max(0, row - self.keys.horizon)
        targets = self.feed.targets(self.keys.horizon, self._targets_sent, known)
        self._targets_sent = known
        frames, details = self._new_rows(child, row)
        _ask(child, _ChildReply, "fit", *frames, *filter(None, [targets]), **details)

    def _predict(self, child: Child, row: int, next_row: int | None) -> None:
        self.doing = f"in predict on {self.feed.dates[row]}"
        frames, details = self._new_rows(child, row)

        def make_next_message() -> None:
            if next_row is not None and next_row - row <= _ROWS_A_MESSAGE:
                self._next_message = {(row + 1, next_row + 1): self.feed.message(row + 1, next_row + 1)}

        reply, content = _ask(child, _Prediction, "predict", *frames, meanwhile=make_next_message, **details)
        if reply.symbols is not None:
            self._symbols, self._assets = reply.symbols, None
        if self._assets is None:
            assets = [self.feed.asset_of(symbol, row) for symbol in self._symbols]
            if None in assets:
                raise _RaisedError(
                    f"it gave a value for {quoted(self._symbols[assets.index(None)])}, which is no symbol"
                )
            if len(set(assets)) != len(assets):
                raise _RaisedError(_ONE_VALUE_EACH)
            self._assets = np.array(assets, np.int64)
        if len(content) != len(self._assets) * self.signal.itemsize:
            raise _RaisedError(_ONE_VALUE_EACH)
        values = np.frombuffer(content)
        is_known = np.isfinite(values) & np.isfinite(self.feed.fields.grid("close")[row, self._assets])
        self.signal[row, self._assets] = np.where(is_known, values, np.nan)

    def _new_rows(self, child: Child, row: int) -> tuple[list[bytes], dict[str, object]]:
        """Return the message that brings the `child` up to this `row`, after sending the rows that do not fit."""
        for stop in range(self._rows_sent + _ROWS_A_MESSAGE, row + 1, _ROWS_A_MESSAGE):
            frames, details = self.feed.message(self._rows_sent, stop)
            self._rows_sent = stop
            _ask(child, _ChildReply, "take", *frames, **details)
        span, self._rows_sent = (self._rows_sent, row + 1), row + 1
        return self._next_message.pop(span, None) or self.feed.message(*span)


def _ask(
    child: Child, expected: type[_Expected], step: str, *frames: bytes, meanwhile: Any = None, **details: Any
) -> tuple[_Expected, bytes]:
    """Return the child's reply, and the bytes that follow it."""
    request = json.dumps({"step": step, "sizes": list(map(len, frames)), **details}).encode()
    line, _, content = child.exchange(b"".join([request, b"\n", *frames]), meanwhile).partition(b"\n")
    try:
        reply = expected.model_validate_json(line)
    except ValidationError:
        raise ProgramError("its process sent a reply that cannot be read") from None
    if reply.error is not None:
        child.require_within_limits()
        raise _RaisedError(f"\n{_shown(reply.error)}")
    return reply, content


def _shown(text: str) -> str:
    """Return the end of a program's `text`, with its lines kept and nothing in them that could drive a terminal."""
    return "\n".join(map(printable, text[-_MAX_SHOWN:].rstrip().splitlines()))


@cache
def _script() -> str:
    return files(__package__).joinpath("child.py").read_text(encoding="utf-8")
