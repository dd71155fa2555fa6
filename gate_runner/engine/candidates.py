"""The sparse frame of possible entries: only a book's k ranked assets are ever looked at."""

import numpy as np
import polars as pl
from numpy.lib.stride_tricks import sliding_window_view

from gate_runner.arrays import Integers
from gate_runner.engine.expressions import frame_of
from gate_runner.engine.signals import SIGNALS
from gate_runner.engine.tape import Tape
from gate_runner.engine.universe import DEPTH
from gate_runner.strategy.columns import CODES, Strategies
from gate_runner.strategy.grammar import selector_value

_SIGNALS_BY_CODE = {CODES[selector_value(primitive)]: build for primitive, build in SIGNALS.items()}


def signalled_entries(tape: Tape, strategies: Strategies, first_decisions: Integers, horizon: int) -> pl.LazyFrame:
    """Each candidate whose signal holds. A strategy's rows are together, and its better ranks come first.

    `turn` is 2 × (strategy × horizon + session), plus 1 in a short book. `cell` is the asset on the decision row.
    """
    # A lane is one rank of one book, through all the sessions.
    owner, is_short, rank = np.nonzero(np.arange(DEPTH) < _book_depths(tape, strategies)[..., None])
    lanes = strategies[owner]
    top = (lanes["universe_filter_side"] == CODES["top"]) ^ ((lanes["direction"] == CODES["market_neutral"]) & is_short)
    by_carry = (lanes["universe_filter_rank_by"] == CODES["long_eur_carry"]).astype(np.int64)
    starts = tape.universe_position(by_carry, top, rank, first_decisions[owner])
    first_turns, signs = (2 * horizon * owner + is_short).astype(np.uint32), 1.0 - 2.0 * is_short
    universes, later = sliding_window_view(tape.universes, horizon), np.arange(0, 2 * horizon, 2, dtype=np.uint32)

    branches = []
    for code, build in _SIGNALS_BY_CODE.items():
        if len(own := np.flatnonzero(lanes["entry_type"] == code)):
            signal = tape.derived(build)
            columns = {
                name: values.repeat(horizon) for name, values in signal.constants(lanes[own], signs[own]).items()
            }
            columns |= {"turn": (first_turns[own, None] + later).ravel(), "cell": universes[starts[own]].ravel()}
            branches.append(signal.narrow(frame_of(columns).lazy()))
    return pl.concat(branches) if branches else pl.LazyFrame(schema={"turn": pl.UInt32, "cell": pl.UInt32})


def _book_depths(tape: Tape, strategies: Strategies) -> Integers:
    """By [strategy, long or short]: how many ranks the book may enter; 0 for a book that it does not have."""
    direction = strategies["direction"]
    most = np.where(direction == CODES["market_neutral"], tape.assets // 2, tape.assets)
    ranks = tape.has_rates | (strategies["universe_filter_rank_by"] != CODES["long_eur_carry"])
    depth = np.minimum(strategies["universe_filter_k"].astype(np.int64), most) * ranks
    return np.stack([depth * (direction != CODES["short"]), depth * (direction != CODES["long"])], axis=1)
