"""Programs are run on a user's panel here, which gives their signals."""

import os
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field
from functools import partial
from threading import Semaphore

import polars as pl

from gate_runner._runtime.kernels import Floats, Integers
from gate_runner._runtime.recent import Recent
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


@dataclass(frozen=True, eq=False)
class ProgramRunner:
    """A runner walks programs forward in its `sandbox`, and remembers the last few walks."""

    sandbox: Sandbox = field(default_factory=Sandbox)
    secret: str = ""  # Blind programs' dates and names are made from it.
    is_sealed: bool = False  # A decision that fails holds cash, and no error is shown.
    # A key holds the id of a market's closes, so they are kept beside its value.
    _walks: Recent[Hashable, tuple[Walk, Floats]] = field(default_factory=partial(Recent, _WALKS_KEPT), init=False)
    _feeds: Recent[Hashable, tuple[Feed, Floats]] = field(default_factory=partial(Recent, _FEEDS_KEPT), init=False)

    def __reduce__(self) -> tuple[type["ProgramRunner"], tuple[Sandbox, str, bool]]:
        return type(self), (self.sandbox, self.secret, self.is_sealed)

    def walks(self, jobs: Sequence[tuple[Program, Integers]], fields: Fields) -> list[Walk]:
        """Return the walk of each program, which decides on its own rows of the `fields`. They run side by side."""
        market = fields.market
        # What a program is sent is the same for markets that share their closes, as those with other costs do.
        shared = id(market.close), market.is_as_traded

        cores = Semaphore(pl.thread_pool_size())

        def prepared(program: Program, rows: Integers) -> tuple[Feed, list[int]]:
            def made() -> tuple[Feed, Floats]:
                known = fields if market.is_as_traded else Fields(rebased(market, known_by=int(rows[0])))
                return Feed(known, program.columns, self.secret if program.is_blind else None), market.close

            key = (*shared, tuple(program.columns.items()), program.is_blind, int(rows[0]))
            return self._feeds.get(key, made)[0], rows.tolist()

        def walked(job: tuple[Program, Integers]) -> Walk:
            program, rows = job
            if program.keys.agent and self.sandbox.kind == "none":
                raise GateRunnerError(
                    "an agent wrote this program, so it runs only in a sandbox: leave out --sandbox none"
                )

            def made() -> tuple[Walk, Floats]:
                with cores:
                    return walk(program, partial(prepared, *job), self.sandbox, is_sealed=self.is_sealed), market.close

            return self._walks.get((*shared, program.identity, rows.tobytes()), made)[0]

        return in_parallel(walked, jobs)


def chosen_sandbox(kind: str | None, python: str | None, hidden: Sequence[str] = ()) -> Sandbox:
    """Return the sandbox that a user has asked for, in which the `hidden` paths cannot be read."""
    if not isinstance(python, str | os.PathLike | None):
        raise GateRunnerError(f"python must be the path of an interpreter, not {quoted(python)}")
    return Sandbox(Sandbox.kind if kind is None else kind, python and os.fspath(python), tuple(hidden))
