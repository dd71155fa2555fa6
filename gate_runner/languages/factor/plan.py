"""This module computes many signals together, as [row, asset] grids in which a null is any value that is not finite.

A *plan* has a step for each distinct part. A step is computed once, only on the rows that something reads, and dropped
after its last reader. A large job is cut into *spans* of rows with a plan each, so that it runs in little memory.
"""

from bisect import bisect_left
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import lru_cache, partial
from itertools import accumulate
from threading import Lock
from typing import NamedTuple, TypeVar

import numpy as np
from more_itertools import chunked

from gate_runner._runtime.kernels import Floats, Integers
from gate_runner._runtime.threads import in_order
from gate_runner.languages.factor.parser import Part
from gate_runner.markets.fields import Fields

# A set of the panel's rows: bit n is set if it holds row n.
Rows = int
# Rows in ascending order.
RowList = range | tuple[int, ...]


def _rows_of(rows: RowList) -> Rows:
    if isinstance(rows, tuple):
        return sum(1 << row for row in rows)
    return ((1 << rows.step * len(rows)) - 1) // ((1 << rows.step) - 1) << rows.start


def _first(rows: Rows) -> int:
    return (rows & -rows).bit_length() - 1


def _with_earlier_rows(rows: Rows, reach: int) -> Rows:
    """Return every row from `reach` before the first, up to the last."""
    return rows and (1 << rows.bit_length()) - (1 << _first(rows) - reach)


@lru_cache(maxsize=64)
def _listed(rows: Rows) -> Integers:
    packed = np.frombuffer(rows.to_bytes(rows.bit_length() // 8 + 1, "little"), np.uint8)
    return np.flatnonzero(np.unpackbits(packed, bitorder="little"))


def _selected(grid: Floats, held: Rows, wanted: Rows) -> Floats:
    """Return the `wanted` rows of a grid that has the `held` ones: a view, where none is skipped."""
    if wanted == held:
        return grid
    if held & _with_earlier_rows(wanted, 0) != wanted:
        return grid.take(_listed(held).searchsorted(_listed(wanted)), axis=0)
    start = (held & (wanted & -wanted) - 1).bit_count()
    return grid[start : start + wanted.bit_count()]


@dataclass(slots=True)
class _PlanStep:
    part: Part
    inputs: list["_PlanStep"]
    rows: Rows = 0
    known_rows: Rows = 0  # Those that have enough history before them. The rest are null.
    input_rows: Rows = 0
    readers: int = 0  # Still to come.
    last_read: int = 0  # How many steps come before its last reader.
    value: Floats | None = None
    lock: Lock = field(default_factory=Lock)


class Plan:
    """A plan computes each of `signals` on its own `rows`.

    Threads may share a plan, but each signal is read only once.
    """

    def __init__(self, fields: Fields, signals: Sequence[Part], rows: Sequence[RowList]) -> None:
        self._fields = fields
        self._steps: dict[str, _PlanStep] = {}  # Each after its inputs.
        row_sets = {each: _rows_of(each) for each in set(rows)}
        self._outputs = [(self._step_for(signal), row_sets[each]) for signal, each in zip(signals, rows, strict=True)]
        for step, wanted in self._outputs:
            step.rows |= wanted
            step.readers += bool(wanted)
        for step in reversed(self._steps.values()):
            step.known_rows = step.input_rows = step.rows
            if step.part.operator and step.part.days:
                reach = step.part.operator.reach(step.part.days)
                step.known_rows = step.rows >> reach << reach
                step.input_rows = _with_earlier_rows(step.known_rows, reach)
            for source in step.inputs if step.input_rows else ():
                source.rows |= step.input_rows
                source.readers += 1

    def peak_cells(self) -> int:
        """Return the most cells that wait in memory for a further reader, if the signals are read in order."""
        changes = [0] * (len(self._steps) + 1)
        for place, step in enumerate(self._steps.values()):
            if step.inputs:
                changes[place] += step.rows.bit_count()
                changes[step.last_read] -= step.rows.bit_count()
        return int(max(accumulate(changes)) * self._fields.assets)

    def grid(self, position: int) -> Floats:
        """Return the signal in that `position`, read-only."""
        step, rows = self._outputs[position]
        with np.errstate(all="ignore"):
            return self._read_grid(step, rows)

    def _step_for(self, part: Part) -> _PlanStep:
        step = self._steps.get(part.text)
        if step is None:
            step = _PlanStep(part, [self._step_for(source) for source in part.inputs])
            self._steps[part.text] = step
        step.last_read = len(self._steps)
        return step

    def _read_grid(self, step: _PlanStep, rows: Rows) -> Floats:
        """Return a step's grid, which is null wherever `close` is. That is enforced only where a cell can affect
        another, or leaves the plan.
        """
        grid = self._read(step, rows) if rows else np.empty((0, self._fields.assets))
        if not step.part.follows_close:
            grid = grid + self._field("close", rows) * 0
        # So that a kernel is compiled once, whatever its input came from.
        grid.setflags(write=False)
        return grid

    def _read(self, step: _PlanStep, rows: Rows) -> Floats:
        """Return a grid, or one number for every cell."""
        part = step.part
        if part.operator is None:
            return self._field(part.text, rows) if part.number is None else np.array(part.number)
        with step.lock:
            value = self._computed(step) if step.value is None else step.value
            step.readers -= 1
            step.value = value if step.readers else None
        return _selected(value, step.rows, rows) if value.ndim else value

    def _field(self, name: str, rows: Rows) -> Floats:
        grid = self._fields.grid(name)
        if rows == _with_earlier_rows(rows, 0):
            return grid[rows.bit_length() - rows.bit_count() : rows.bit_length()]
        return grid.take(_listed(rows), axis=0)

    def _computed(self, step: _PlanStep) -> Floats:
        operator = step.part.operator
        assert operator is not None
        if not step.known_rows:
            return np.full((step.rows.bit_count(), self._fields.assets), np.nan)
        read = self._read if operator.axis == "cell" else self._read_grid
        # The larger input comes first, so that few wait in memory.
        order = 1 if step.inputs[0].part.size >= step.inputs[-1].part.size else -1
        inputs = [read(source, step.input_rows) for source in step.inputs[::order]][::order]
        if not step.part.days:
            return np.asarray(operator.formula(*inputs))
        known: Floats = operator.formula(*inputs, step.part.days, _listed(step.known_rows))
        too_early = step.rows.bit_count() - len(known)
        return np.concatenate([np.full((too_early, known.shape[1]), np.nan), known]) if too_early else known


class Piece(NamedTuple):
    """A piece holds one signal's values in one span."""

    position: int  # Among the signals.
    span: range
    grid: Floats  # On those of the signal's rows that fall in the span.


Used = TypeVar("Used")

# A grid of so many cells stays in the processor's caches.
_CELLS_A_SPAN = 128_000
# A span reads its lookback anew, so it is some times as long: the first of these with which its plan fits in memory.
_LOOKBACKS_A_SPAN = (4, 2, 1, 0.5)
_MAX_WAITING_CELLS = 64_000_000
# Less work than this is not worth handing to another thread.
_MIN_CELLS_A_TASK = 120_000


def each_piece(
    fields: Fields,
    signals: Sequence[Part],
    rows: range,
    use: Callable[[Piece], Used],
    *,
    every: Sequence[int | tuple[int, ...]] | None = None,
    whole: bool = False,
) -> Iterator[Used]:
    """Compute `signals` on `rows`, call `use` on each piece in parallel, and give its results.

    A signal is wanted on the first row, and then as often as `every` says for it: by default, on each row. In place
    of a period, `every` may list the rows.
    Its pieces come in the order of their spans. With `whole`, there is one span, and the signals come in order.
    """
    wanted = [rows[::each] if isinstance(each, int) else each for each in every or [1] * len(signals)]

    def plan_for(batch: range, span: range) -> Plan:
        return Plan(fields, signals[batch.start : batch.stop], [_within(wanted[position], span) for position in batch])

    def span_length(batch: range) -> int | None:
        """Return the length of the spans with which a batch of signals fits in memory, if there is one."""
        members = signals[batch.start : batch.stop]
        parts = sum(signal.size for signal in members)
        lookback = sum(signal.size * signal.lookback for signal in members) // parts
        lengths = [max(1, _CELLS_A_SPAN // fields.assets, int(times * lookback)) for times in _LOOKBACKS_A_SPAN]
        for length in [len(rows)] if whole else dict.fromkeys(lengths):
            is_small = parts * rows.stop * fields.assets <= _MAX_WAITING_CELLS
            if is_small or len(batch) == 1 or plan_for(batch, rows[-length:]).peak_cells() <= _MAX_WAITING_CELLS:
                return length
        return None

    def tasks() -> Iterator[Callable[[], list[Used]]]:
        # A closure that called itself would be a cycle, which keeps the fields in memory until the collector runs.
        batches = [range(len(signals))] if signals and rows else []
        while batches:
            if (length := span_length(batch := batches.pop())) is None:
                batches += batch[len(batch) // 2 :], batch[: len(batch) // 2]
                continue
            for start in range(0, len(rows), length):
                span = rows[start : start + length]
                plan = plan_for(batch, span)
                for some in chunked(batch, -(-_MIN_CELLS_A_TASK // (len(span) * fields.assets))):
                    yield partial(_used, use, plan, batch.start, some, span)

    return (result for results in in_order(tasks()) for result in results)


def _used(use: Callable[[Piece], Used], plan: Plan, first: int, positions: list[int], span: range) -> list[Used]:
    return [use(Piece(position, span, plan.grid(position - first))) for position in positions]


def _within(rows: RowList, span: range) -> RowList:
    if isinstance(rows, tuple):
        return rows[bisect_left(rows, span.start) : bisect_left(rows, span.stop)]
    return range(span.start + (rows.start - span.start) % rows.step, span.stop, rows.step)
