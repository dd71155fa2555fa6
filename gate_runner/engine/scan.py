"""The position scan: who holds a slot, and when an exit fires. It is sequential by nature, and so compiled."""

from dataclasses import dataclass

import numpy as np
import polars as pl

from gate_runner.arrays import Flags, Floats, Integers, compiled
from gate_runner.engine.expressions import Columns, frame_of, frozen
from gate_runner.engine.tape import Tape
from gate_runner.engine.universe import DEPTH
from gate_runner.rules import Rules
from gate_runner.strategy.columns import CODES, Strategies

_POSITION_SCHEMA = {
    "step": pl.UInt32,  # strategy × horizon + session
    "book": pl.UInt32,  # 3 × step, plus 0 in the long book, 1 in the short one, 2 once sold
    "cell": pl.UInt32,  # the asset on the decision row
    "previous": pl.UInt32,  # the asset's row in the session before; 0 unless `carried`
    "sign": pl.Float64,  # 1 long, −1 short, 0 sold in this session
    "peers": pl.Float64,  # positions in its book
    "carried": pl.Boolean,  # it was held in the session before
    "ends_window": pl.Boolean,
}
_CONSTANT_TYPES = {"float64": pl.Float64, "uint32": pl.UInt32, "uint8": pl.UInt8, "bool": pl.Boolean}
_LONG, _SHORT, _SOLD = range(3)
_SIGNS = (1.0, -1.0, 0.0)
_MOST_SOLD = 10
_NONE = -1


@dataclass(frozen=True)
class PositionScan:
    """From signalled entries to a row for each asset held or sold in a session: by strategy, session, then book."""

    tape: Tape
    strategies: Strategies
    constants: Columns  # One value for each strategy, to repeat on its rows.
    rules: Rules
    window_days: int
    horizon: int

    @property
    def schema(self) -> dict[str, type[pl.DataType]]:
        return _POSITION_SCHEMA | {name: _CONSTANT_TYPES[values.dtype.name] for name, values in self.constants.items()}

    def __call__(self, entries: pl.DataFrame) -> pl.DataFrame:
        strategies, rules = self.strategies, self.rules
        slots = strategies["sizing_max_positions"].astype(np.int64)
        most_rows = 2 * self.horizon * int(slots @ (1 + (strategies["direction"] == CODES["market_neutral"])))
        out = np.empty((4, most_rows), np.uint32), np.empty((2, most_rows)), np.empty((2, most_rows), np.bool_)
        # A strategy has one exit rule. The other two are 0, and so are switched off.
        exits = np.array([strategies[f"exit_{name}"] for name in ("stop_pct", "trail_pct", "max_holding_days")])
        turns, cells = map(frozen, entries)
        counts = np.zeros(len(strategies), np.int64)
        calendar = self.window_days, self.horizon, rules.fill_lag
        _scan(turns, cells, slots, exits, self.tape.close, calendar, rules.allows_reentry, counts, *out)
        rows = int(counts.sum())
        columns = dict(zip(_POSITION_SCHEMA, (column[:rows] for block in out for column in block), strict=True))
        return frame_of(columns | {name: values.repeat(counts) for name, values in self.constants.items()})


@compiled
def _scan(
    turns: Integers,
    entry_cells: Integers,
    slots: Integers,
    exits: Floats,
    close: Floats,
    calendar: tuple[int, int, int],
    allows_reentry: bool,
    counts: Integers,
    indices: Integers,
    numbers: Floats,
    flags: Flags,
) -> None:
    """One function, as Numba pays a reference count for every array that an inner call is passed."""
    window_days, horizon, fill_lag = calendar
    queue, queued = np.empty((2 * horizon, DEPTH), np.int64), np.empty(2 * horizon, np.int64)
    # The long book, the short book and this session's sales: each position's cell, first session and last row.
    size, cells, entered = (
        np.empty(3, np.int64),
        np.empty((3, _MOST_SOLD), np.int64),
        np.empty((2, _MOST_SOLD), np.int64),
    )
    last_rows = np.empty((3, _MOST_SOLD), np.int64)
    marks = np.empty((2, _MOST_SOLD), np.float64)  # The entry price or, under a trailing stop, the best close.
    starts = np.empty(len(slots), np.int64)

    first_turn = 0
    starts[:] = _NONE
    for entry in range(len(turns)):
        if entry == 0 or not first_turn <= turns[entry] < first_turn + 2 * horizon:
            strategy = turns[entry] // (2 * horizon)
            starts[strategy], first_turn = entry, strategy * 2 * horizon

    row = 0
    for strategy in range(len(slots)):
        entry, first_turn, first_row = starts[strategy], strategy * 2 * horizon, row
        if entry == _NONE:
            continue
        queued[:] = 0
        while entry < len(turns) and first_turn <= turns[entry] < first_turn + 2 * horizon:
            turn = turns[entry] - first_turn
            queue[turn, queued[turn]] = entry_cells[entry]
            queued[turn] += 1
            entry += 1
        trails, loss_limit, holding_limit = (
            exits[1, strategy] > 0,
            exits[0, strategy] + exits[1, strategy],
            exits[2, strategy],
        )

        next_window = 0
        for session in range(horizon):
            if session == next_window:
                size[_LONG] = size[_SHORT] = 0
                next_window += window_days

            # Exits.
            size[_SOLD] = 0
            for book in range(2):
                sign, kept = _SIGNS[book], 0
                for slot in range(size[book]):
                    cell, mark = cells[book, slot] + 1, marks[book, slot]
                    if trails and sign * close[cell] > sign * mark:
                        mark = close[cell]
                    if loss_limit > 0:
                        sells = sign * (close[cell] / mark - 1) <= -loss_limit
                    else:
                        sells = session - entered[book, slot] >= holding_limit
                    if sells:
                        cells[_SOLD, size[_SOLD]], last_rows[_SOLD, size[_SOLD]] = cell, last_rows[book, slot]
                        size[_SOLD] += 1
                    else:
                        cells[book, kept], last_rows[book, kept] = cell, last_rows[book, slot]
                        marks[book, kept], entered[book, kept] = mark, entered[book, slot]
                        kept += 1
                size[book] = kept

            # Entries.
            for book in range(2):
                for rank in range(queued[2 * session + book]):
                    if size[book] == slots[strategy]:
                        break
                    cell, holder, place = queue[2 * session + book, rank], _NONE, 0
                    for other in range(3):
                        for slot in range(size[other]):
                            if cells[other, slot] == cell:
                                holder, place = other, slot
                    last_row = _NONE
                    if holder == _SOLD and allows_reentry:
                        # The sale and the purchase net out, so the last sale takes this one's place.
                        size[_SOLD] -= 1
                        last_row, last_rows[_SOLD, place] = last_rows[_SOLD, place], last_rows[_SOLD, size[_SOLD]]
                        cells[_SOLD, place] = cells[_SOLD, size[_SOLD]]
                    elif holder != _NONE:
                        continue
                    slot = size[book]
                    cells[book, slot], last_rows[book, slot] = cell, last_row
                    marks[book, slot], entered[book, slot] = close[cell + fill_lag], session
                    size[book] += 1

            # Rows.
            step = strategy * horizon + session
            for book in range(3):
                for slot in range(size[book]):
                    last_row, last_rows[book, slot] = last_rows[book, slot], row
                    indices[0, row], indices[1, row] = step, 3 * step + book
                    indices[2, row], indices[3, row] = cells[book, slot], max(last_row, 0)
                    numbers[0, row], numbers[1, row] = _SIGNS[book], size[book]
                    flags[0, row], flags[1, row] = last_row != _NONE, session + 1 == next_window
                    row += 1
        counts[strategy] = row - first_row
