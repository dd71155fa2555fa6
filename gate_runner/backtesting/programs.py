"""Programs are run on a user's panel here, which gives their signals."""

import os
from collections import OrderedDict
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, field
from threading import Lock
from typing import Any, TypeVar

from gate_runner._runtime.kernels import Integers
from gate_runner._runtime.threads import in_parallel
from gate_runner.backtesting.rebasing import rebased
from gate_runner.errors import GateRunnerError, quoted
from gate_runner.languages.program.feed import Feed
from gate_runner.languages.program.sandbox import Sandbox
from gate_runner.languages.program.strategy import Program
from gate_runner.languages.program.walk import Walk, walk
from gate_runner.markets.fields import Fields

# A verdict runs a strategy again under other costs, which needs no new walk. A sweep's programs share their feed.
_WALKS_KEPT, _FEEDS_KEPT = 4, 1

_Kept = TypeVar("_Kept")


@dataclass(frozen=True, eq=False)
class ProgramRunner:
    """A runner walks programs forward in its `sandbox`, and remembers the last few walks."""

    sandbox: Sandbox = field(default_factory=Sandbox)
    secret: str = ""  # Blind programs' dates and names are made from it.
    is_sealed: bool = False  # A decision that fails holds cash, and no error is shown.
    _walks: OrderedDict[Hashable, Any] = field(default_factory=OrderedDict, init=False, repr=False)
    _feeds: OrderedDict[Hashable, Any] = field(default_factory=OrderedDict, init=False, repr=False)
    _lock: Lock = field(default_factory=Lock, init=False, repr=False)

    def __reduce__(self) -> tuple[type["ProgramRunner"], tuple[Sandbox, str, bool]]:
        return type(self), (self.sandbox, self.secret, self.is_sealed)

    def require(self, program: Program) -> None:
        """Refuse a `program` that cannot be run safely here."""
        if program.keys.agent and self.sandbox.kind == "none":
            raise GateRunnerError("an agent wrote this program, so it runs only in a sandbox: leave out --sandbox none")
        self.sandbox.require()

    def walks(self, jobs: Sequence[tuple[Program, Integers]], fields: Fields) -> list[Walk]:
        """Return the walk of each program, which decides on its own rows of the `fields`. They run side by side."""
        market = fields.market
        # What a program is sent is the same for markets that share their closes, as those with other costs do.
        shared = id(market.close), market.is_as_traded

        def feed_for(program: Program, rows: Integers) -> Feed:
            def made() -> Feed:
                known = fields if market.is_as_traded else Fields(rebased(market, known_by=int(rows[0])))
                return Feed(known, program.columns, self.secret if program.is_blind else None)

            key = (*shared, tuple(program.columns.items()), program.is_blind, int(rows[0]))
            with self._lock:
                return _remembered(self._feeds, _FEEDS_KEPT, key, market.close, made)

        def walked(job: tuple[Program, Integers]) -> Walk:
            program, rows = job
            self.require(program)
            key = (*shared, program.identity, rows.tobytes())

            def made() -> Walk:
                return walk(program, feed_for(program, rows), rows.tolist(), self.sandbox, is_sealed=self.is_sealed)

            return _remembered(self._walks, _WALKS_KEPT, key, market.close, made)

        return in_parallel(walked, jobs)


def chosen_sandbox(kind: str | None, python: str | None, hidden: Sequence[str] = ()) -> Sandbox:
    """Return the sandbox that a user has asked for, in which the `hidden` paths cannot be read."""
    if not isinstance(python, str | os.PathLike | None):
        raise GateRunnerError(f"python must be the path of an interpreter, not {quoted(python)}")
    return Sandbox(Sandbox.kind if kind is None else kind, python and os.fspath(python), tuple(hidden))


def _remembered(
    kept: OrderedDict[Hashable, Any], limit: int, key: Hashable, owner: object, make: Callable[[], _Kept]
) -> _Kept:
    """Return what is `kept` under a `key`, or else `make` it. Its `owner` is kept too, since the key holds its id."""
    entry: tuple[_Kept, object] = kept.get(key) or (make(), owner)
    kept[key] = entry
    while len(kept) > limit:
        kept.popitem(last=False)
    return entry[0]
