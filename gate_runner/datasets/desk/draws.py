"""A market's random numbers are drawn here, so that the hidden sessions can change no row of the history."""

import zlib
from dataclasses import dataclass, field
from itertools import count

import numpy as np

from gate_runner._runtime.kernels import Floats, Integers
from gate_runner.datasets.generated import MarketSeed, smoothed

# The files hold this many sessions. A program's first decision is made at the last close of the files.
FILE_ROWS = 1_512
WEEK = 5


@dataclass(frozen=True)
class MarketDraws:
    """These are the draws of the part of a market with this `name`. Another `future` draws the hidden rows anew.

    Each call takes streams of its own, one for the history and one for later rows. Both are used in the order of
    time, so more `rows` extend the same market.
    """

    seed: MarketSeed
    name: str
    rows: int = FILE_ROWS
    future: int = 0
    _calls: "count[int]" = field(default_factory=count, init=False, repr=False)

    def part(self, name: str) -> "MarketDraws":
        """Return the independent draws of another part of the same market."""
        return MarketDraws(self.seed, name, self.rows, self.future)

    def traits(self) -> np.random.Generator:
        """Return a stream for what belongs to no one session."""
        return self._stream(next(self._calls), "traits")

    def grid(self, distribution: str, columns: int, *arguments: float, step: int = 1) -> Floats:
        """Return draws from one of NumPy's distributions, by [row, column], for every `step` sessions."""
        total, known = -(-self.rows // step), -(-FILE_ROWS // step)
        return self._split(distribution, arguments, known * columns, (total - known) * columns).reshape(-1, columns)

    def each(self, distribution: str, known: Integers) -> Floats:
        """Return a draw for each event. Events come in the order of the rows on which they are `known`."""
        earlier = int(known.searchsorted(FILE_ROWS))
        return self._split(distribution, (), earlier, len(known) - earlier)

    def drift(self, columns: int, half_life: float) -> Floats:
        """Return slow changes of unit variance, by [week, column], with this `half_life` in sessions."""
        return smoothed(self.grid("standard_normal", columns, step=WEEK), half_life / WEEK)

    def _split(self, distribution: str, arguments: tuple[float, ...], earlier: int, later: int) -> Floats:
        call = next(self._calls)
        sizes = {"history": earlier, f"future {self.future}": later}
        return np.concatenate(
            [getattr(self._stream(call, part), distribution)(*arguments, size=size) for part, size in sizes.items()]
        )

    def _stream(self, call: int, part: str) -> np.random.Generator:
        return self.seed.stream(zlib.crc32(f"{self.name} {call} {part}".encode()))
