"""The sparse frame of possible entries: only a book's k ranked assets are ever looked at."""

from functools import lru_cache
from typing import cast

import numpy as np
import polars as pl

from gate_runner.arrays import Integers
from gate_runner.engine.signals import SIGNALS
from gate_runner.engine.tape import Tape, lookup
from gate_runner.engine.universe import DEPTH
from gate_runner.strategy.columns import CODES, Strategies
from gate_runner.strategy.grammar import Choice, Number, fields_of

ENTRY_SCHEMA = pl.Schema({"book": pl.UInt32, "session": pl.UInt32, "cell": pl.UInt32})
_ENTRY_COLUMNS = [pl.col(name) for name in ENTRY_SCHEMA]


def signalled_entries(tape: Tape, strategies: Strategies, first_decisions: Integers, horizon: int) -> pl.LazyFrame:
    """Each candidate whose signal holds. A strategy's rows are together, and its better ranks come first.

    `book` is twice the strategy's number, plus one for a short book. `cell` is the asset on the decision row.
    """
    book, rank = np.nonzero(np.arange(DEPTH) < _book_depths(tape, strategies).reshape(-1, 1))
    owner, is_short = book // 2, book % 2
    neutral = strategies["direction"] == CODES["market_neutral"]
    top = (strategies["universe_filter_side"] == CODES["top"])[owner] ^ (neutral[owner] & is_short)
    by_carry = (strategies["universe_filter_rank_by"] == CODES["long_eur_carry"])[owner].astype(np.int64)
    start = tape.universe_position(by_carry, top, rank, first_decisions[owner])

    branches = []
    for primitive, build in SIGNALS.items():
        fields = fields_of(primitive)
        lanes = np.flatnonzero(strategies["entry_type"][owner] == CODES[cast(Choice, fields["type"]).options[0]])
        if not len(lanes):
            continue
        columns = {
            "book": book[lanes].astype(np.uint32),
            "start": start[lanes].astype(np.uint32),
            "sign": 1.0 - 2.0 * is_short[lanes],
        }
        for name, field in fields.items():
            if isinstance(field, Number):
                columns[name] = strategies[f"entry_{name}"][owner[lanes]].astype(np.uint32 if field.whole else float)
        signal = tape.derived(build)
        candidates = (
            pl.LazyFrame(columns)
            .select("book", "start", *signal.constants)
            .join(_sessions(horizon), how="cross", maintain_order="left_right")
            .with_columns(tape.derived(_ranked_cell))
        )
        branches.append(signal.narrow(candidates).select(_ENTRY_COLUMNS))
    return pl.concat(branches) if branches else pl.LazyFrame(schema=ENTRY_SCHEMA)


def _book_depths(tape: Tape, strategies: Strategies) -> Integers:
    """By [strategy, long or short]: how many ranks the book may enter; 0 for a book that it does not have."""
    direction = strategies["direction"]
    most = np.where(direction == CODES["market_neutral"], tape.assets // 2, tape.assets)
    ranks = tape.has_rates | (strategies["universe_filter_rank_by"] != CODES["long_eur_carry"])
    depth = np.minimum(strategies["universe_filter_k"].astype(np.int64), most) * ranks
    return np.stack([depth * (direction != CODES["short"]), depth * (direction != CODES["long"])], axis=1)


def _ranked_cell(tape: Tape) -> pl.Expr:
    return lookup(tape.universes)(pl.col("start") + pl.col("session")).alias("cell")


@lru_cache(maxsize=8)
def _sessions(horizon: int) -> pl.LazyFrame:
    return pl.LazyFrame({"session": np.arange(horizon, dtype=np.uint32)})
