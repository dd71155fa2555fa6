"""The sparse frame of possible entries: only a book's k ranked assets are ever looked at."""

from typing import NamedTuple

import numpy as np
import polars as pl

from gate_runner.arrays import Floats, Integers, compiled
from gate_runner.strategies.slots.columns import CODES, Strategies
from gate_runner.strategies.slots.engine.expressions import frame_of
from gate_runner.strategies.slots.engine.signals import SIGNALS
from gate_runner.strategies.slots.engine.tape import Tape
from gate_runner.strategies.slots.engine.universe import DEPTH
from gate_runner.strategies.slots.grammar import selector_value

_SIGNALS_BY_CODE = dict(sorted((CODES[selector_value(primitive)], build) for primitive, build in SIGNALS.items()))
_ENDS_OF_CODES = np.array(list(_SIGNALS_BY_CODE)) + 0.5
# An argument, as Numba's cache would keep a global's old value after a primitive is added.
_CHOICES = tuple(CODES[name] for name in ("long", "short", "market_neutral", "top", "long_eur_carry"))


class Candidates(NamedTuple):
    """A lane is one rank of one book, through all the sessions. A book's lanes are together, the best rank first."""

    books: Integers  # By [strategy, long or short]: its first lane, and the one after its last.
    cells: Integers  # By [lane, session]: the asset on the decision row.
    signals: pl.LazyFrame  # A row for each of `cells`: whether the entry signal `holds` there.


def candidates_of(tape: Tape, strategies: Strategies, first_decisions: Integers, horizon: int) -> Candidates:
    order = strategies["entry_type"].argsort(kind="stable")
    most = 2 * DEPTH * len(order)
    books, owners, signs = np.empty((len(order), 2, 2), np.int64), np.empty(most, np.int64), np.empty(most)
    cells = np.empty((most, horizon), np.uint32)
    out = books, owners, signs, cells
    count = _lay_out(strategies, _CHOICES, order, first_decisions, tape.universes, tape.assets, *out)
    owners = owners[:count]

    branches, start = [], 0
    stops = strategies["entry_type"][owners].searchsorted(_ENDS_OF_CODES).tolist()
    for build, stop in zip(_SIGNALS_BY_CODE.values(), stops, strict=True):
        if stop > start:
            signal = tape.derived(build)
            constants = signal.constants(strategies.take(owners[start:stop]), signs[start:stop])
            columns = {name: values.repeat(horizon) for name, values in constants.items()}
            branches.append(signal.test(frame_of(columns | {"cell": cells[start:stop].ravel()}).lazy()))
        start = stop
    signals = pl.concat(branches) if branches else pl.LazyFrame(schema={"holds": pl.Boolean})
    return Candidates(books, cells[:count], signals)


@compiled
def _lay_out(
    strategies: Strategies,
    choices: tuple[int, ...],
    order: Integers,
    first_decisions: Integers,
    universes: Integers,
    assets: int,
    books: Integers,
    owners: Integers,
    signs: Floats,
    cells: Integers,
) -> int:
    """Fill the lanes of the strategies in this order, and return their count."""
    long, short, market_neutral, top_side, by_carry = choices
    lane = 0
    for owner in order:
        strategy = strategies[owner]
        neutral, ranking = strategy["direction"] == market_neutral, int(strategy["universe_filter_rank_by"] == by_carry)
        depth = min(int(strategy["universe_filter_k"]), assets // 2 if neutral else assets)
        for book in range(2):
            books[owner, book, 0] = lane
            if ranking < len(universes) and strategy["direction"] != (long if book else short):
                top = int((strategy["universe_filter_side"] == top_side) != (neutral and book == 1))
                for rank in range(depth):
                    owners[lane], signs[lane] = owner, 1.0 - 2.0 * book
                    ranked, row = universes[ranking, top, rank, first_decisions[owner] :], cells[lane]
                    for session in range(len(row)):
                        row[session] = ranked[session]
                    lane += 1
            books[owner, book, 1] = lane
    return lane
