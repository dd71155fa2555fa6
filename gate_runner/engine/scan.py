"""The position scan: who holds a slot, and when an exit fires. It is sequential by nature, and so compiled."""

import numpy as np
import polars as pl

from gate_runner.arrays import Flags, Floats, Integers, compiled
from gate_runner.engine.sums import frozen
from gate_runner.engine.tape import Tape
from gate_runner.engine.universe import DEPTH
from gate_runner.rules import Rules
from gate_runner.strategy.columns import CODES, Strategies

POSITION_SCHEMA = pl.Schema(
    {
        "step": pl.UInt32,  # strategy × horizon + session
        "cell": pl.UInt32,  # the asset on the decision row
        "previous": pl.UInt32,  # the asset's row in the session before; 0 unless `carried`
        "peers": pl.UInt32,  # positions in its book
        "sign": pl.Float64,  # 1 long, −1 short, 0 sold in this session
        "carried": pl.Boolean,  # it was held in the session before
    }
)
_SLOTS = 5
_CELL, _ENTERED, _ROW = range(3)


def scan_positions(
    entries: pl.DataFrame, tape: Tape, strategies: Strategies, rules: Rules, window_days: int, horizon: int
) -> pl.DataFrame:
    """A row for each asset that a strategy holds or sells in a session: by strategy, session, then book."""
    slots = strategies["sizing_max_positions"].astype(np.int64)
    books = 1 + (strategies["direction"] == CODES["market_neutral"])
    most_rows = 2 * horizon * int((slots * books).sum())
    indices, signs, carried = np.empty((4, most_rows), np.uint32), np.empty(most_rows), np.empty(most_rows, np.bool_)
    book, session, cell = map(frozen, entries)
    count = _scan(
        book,
        session,
        cell,
        slots,
        # A strategy has one exit rule. The other two are 0, and so are switched off.
        *(strategies[f"exit_{name}"].copy() for name in ("stop_pct", "trail_pct", "max_holding_days")),
        tape.close,
        rules.fill_lag,
        rules.allows_reentry,
        window_days,
        horizon,
        indices,
        signs,
        carried,
    )
    columns = (*indices[:, :count], signs[:count], carried[:count])
    return pl.DataFrame([pl.Series(name, column) for name, column in zip(POSITION_SCHEMA, columns, strict=True)])


@compiled
def _scan(
    entry_books: Integers,
    entry_sessions: Integers,
    entry_cells: Integers,
    slots: Integers,
    stops: Floats,
    trails: Floats,
    holding_limits: Floats,
    close: Floats,
    fill_lag: int,
    allows_reentry: bool,
    window_days: int,
    horizon: int,
    indices: Integers,
    signs: Floats,
    carried: Flags,
) -> int:
    queue, queued = np.empty((horizon, 2, DEPTH), np.int64), np.empty((horizon, 2), np.int64)
    held, held_count = np.empty((2, _SLOTS, 3), np.int64), np.empty(2, np.int64)
    marks = np.empty((2, _SLOTS), np.float64)  # The entry price or, under a trailing stop, the best close.
    sold = np.empty((2 * _SLOTS, 3), np.int64)
    ends = np.empty(len(slots), np.int64)
    starts = np.empty(len(slots), np.int64)
    starts[:], ends[:] = 0, 0
    for entry in range(len(entry_books)):
        strategy = entry_books[entry] // 2
        if ends[strategy] == 0:
            starts[strategy] = entry
        ends[strategy] = entry + 1

    row = 0
    for strategy in range(len(slots)):
        if ends[strategy] == 0:
            continue
        queued[:] = 0
        for entry in range(starts[strategy], ends[strategy]):
            session, book = entry_sessions[entry], entry_books[entry] % 2
            queue[session, book, queued[session, book]] = entry_cells[entry]
            queued[session, book] += 1
        trails_best, loss_limit = trails[strategy] > 0, stops[strategy] + trails[strategy]

        next_window = 0
        for session in range(horizon):
            if session == next_window:
                held_count[0] = held_count[1] = 0
                next_window += window_days

            sold_count = 0
            for book in range(2):
                sign, kept = 1.0 - 2 * book, 0
                for slot in range(held_count[book]):
                    cell, entered, last_row = (
                        held[book, slot, _CELL] + 1,
                        held[book, slot, _ENTERED],
                        held[book, slot, _ROW],
                    )
                    mark = marks[book, slot]
                    if trails_best and sign * close[cell] > sign * mark:
                        mark = close[cell]
                    if loss_limit > 0:
                        exits = sign * (close[cell] / mark - 1) <= -loss_limit
                    else:
                        exits = session - entered >= holding_limits[strategy]
                    if exits:
                        sold[sold_count, _CELL], sold[sold_count, _ROW] = cell, last_row
                        sold_count += 1
                    else:
                        held[book, kept, _CELL], held[book, kept, _ENTERED], held[book, kept, _ROW] = (
                            cell,
                            entered,
                            last_row,
                        )
                        marks[book, kept] = mark
                        kept += 1
                held_count[book] = kept

            for book in range(2):
                for rank in range(queued[session, book]):
                    slot = held_count[book]
                    if slot == slots[strategy]:
                        break
                    cell, last_row, barred = queue[session, book, rank], -1, False
                    for other_book in range(2):
                        for other in range(held_count[other_book]):
                            barred |= held[other_book, other, _CELL] == cell
                    for sale in range(sold_count):
                        if sold[sale, _CELL] == cell and not barred:
                            barred = not allows_reentry
                            if allows_reentry:  # The sale and the purchase net out, so the sale gets no row.
                                last_row, sold[sale, _CELL] = sold[sale, _ROW], -1
                    if not barred:
                        held[book, slot, _CELL], held[book, slot, _ENTERED], held[book, slot, _ROW] = (
                            cell,
                            session,
                            last_row,
                        )
                        marks[book, slot] = close[cell + fill_lag]
                        held_count[book] += 1

            step = strategy * horizon + session
            for book in range(2):
                for slot in range(held_count[book]):
                    last_row, held[book, slot, _ROW] = held[book, slot, _ROW], row
                    indices[0, row], indices[1, row] = step, held[book, slot, _CELL]
                    indices[2, row], indices[3, row] = max(last_row, 0), held_count[book]
                    signs[row], carried[row] = 1.0 - 2 * book, last_row >= 0
                    row += 1
            for sale in range(sold_count):
                if sold[sale, _CELL] >= 0:
                    indices[0, row], indices[1, row] = step, sold[sale, _CELL]
                    indices[2, row], indices[3, row] = sold[sale, _ROW], 1
                    signs[row], carried[row] = 0.0, True
                    row += 1
    return row
