"""The plan that computes signals: one lazy frame of dates × symbols, with a column for each part.

A *stage* is one `with_columns`: parts whose inputs are ready, which Polars computes side by side. A part that several
signals share is computed once, and a column is dropped after the last stage that reads it.
"""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence

import polars as pl
from more_itertools import chunked, constrained_batches

from gate_runner.languages.factor.operators import Call
from gate_runner.languages.factor.parser import Part, in_computing_order
from gate_runner.markets.fields import Fields

KEYS = ("date", "symbol")
# Bounds how many parts are under way at once, and so the memory that a plan takes.
_CELLS_UNDER_WAY = 4_000_000
# A plan that runs alone may take the memory of many. Its stages are then wide enough to keep every core busy.
_ROOM_WHEN_ALONE = 12
_MIN_PARTS_UNDER_WAY = 2
# Bounds a plan's stages, since Polars recurses through them on a stack of 2 MB.
MAX_PARTS_A_PLAN = 1_024
# 0 where an asset has a close, and null elsewhere.
_LISTED = pl.col("close") * 0


def signal_frame(
    fields: Fields, signals: Mapping[str, Part], first_row: int, stop_row: int, *, runs_alone: bool = False
) -> pl.LazyFrame:
    """`date`, `symbol` and each signal, from one row up to the other. A null is any value that is not finite."""
    room = _CELLS_UNDER_WAY * (_ROOM_WHEN_ALONE if runs_alone else 1)
    batches = constrained_batches(signals.items(), MAX_PARTS_A_PLAN, get_len=lambda named: named[1].size)
    plans = [_plan(fields, dict(batch), first_row, stop_row, room) for batch in batches]
    first, *others = plans or [_plan(fields, {}, first_row, stop_row, room)]
    if not others:
        return first
    return pl.concat([first, *(plan.drop(KEYS) for plan in others)], how="horizontal", parallel=False)


def _plan(fields: Fields, signals: Mapping[str, Part], first_row: int, stop_row: int, room: int) -> pl.LazyFrame:
    parts = in_computing_order(signals.values())
    needed_from = _first_rows_needed(parts, signals, first_row)
    start = min(needed_from.values(), default=first_row)
    names = dict.fromkeys(["close", *(part.text for part in parts if part.operator is None)])
    frame = fields.frame(names, start, stop_row).lazy()

    def column(part: Part) -> pl.Expr:
        assert part.operator is not None
        inputs = [_masked(source) if part.operator.reads_grids else _value(source) for source in part.inputs]
        unread_rows = max(0, needed_from[part.text] - part.operator.reach(part.days) - start)
        return part.operator.implementation(Call(inputs, part.days, fields.assets, start, unread_rows)).alias(part.text)

    width = max(_MIN_PARTS_UNDER_WAY, room // max(1, (stop_row - start) * fields.assets))
    stages = list(_stages([part for part in parts if part.operator is not None], width))
    for stage, spent in zip(stages, _spent_columns(stages, signals), strict=True):
        frame = frame.with_columns(map(column, stage))
        frame = frame.drop(spent) if spent else frame
    outputs = [_masked(part).alias(name) for name, part in signals.items()]
    return frame.select(*KEYS, *outputs).slice((first_row - start) * fields.assets)


def _value(part: Part) -> pl.Expr:
    return pl.col(part.text) if part.number is None else pl.lit(part.number, pl.Float64)


def _masked(part: Part) -> pl.Expr:
    """Null wherever `close` is. That is enforced only here, where one cell can affect another or leaves the plan."""
    return _value(part) if part.follows_close else _value(part) + _LISTED


def _first_rows_needed(parts: Sequence[Part], signals: Mapping[str, Part], first_row: int) -> dict[str, int]:
    needed_from = {part.text: first_row for part in (*parts, *signals.values())}
    for part in reversed(parts):
        if part.operator is not None:
            first_read = max(0, needed_from[part.text] - part.operator.reach(part.days))
            for source in part.inputs:
                needed_from[source.text] = min(needed_from.get(source.text, first_read), first_read)
    return needed_from


def _stages(parts: Sequence[Part], width: int) -> Iterator[list[Part]]:
    """Take `width` parts at a time, and put each in the first stage after its inputs'."""
    for chunk in chunked(parts, width):
        depths: dict[str, int] = {}
        by_depth = defaultdict(list)
        for part in chunk:
            depths[part.text] = 1 + max(depths.get(source.text, 0) for source in part.inputs)
            by_depth[depths[part.text]].append(part)
        yield from (by_depth[depth] for depth in sorted(by_depth))


def _spent_columns(stages: Sequence[list[Part]], signals: Mapping[str, Part]) -> list[list[str]]:
    """For each stage, the computed columns that nothing later reads."""
    last_reads = {
        source.text: number
        for number, stage in enumerate(stages)
        for part in stage
        for source in part.inputs
        if source.operator is not None
    }
    kept = {part.text for part in signals.values()}
    spent: list[list[str]] = [[] for _ in stages]
    for text, number in last_reads.items():
        if text not in kept:
            spent[number].append(text)
    return spent
