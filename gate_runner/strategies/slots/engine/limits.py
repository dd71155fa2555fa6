"""The sizes that the engine makes room for, derived from the primitives' bounds.

A compiled kernel takes these as arguments, never as globals: Numba's cache would keep a global's old value.
"""

from typing import Any, get_args, get_type_hints

import numpy as np

from gate_runner.strategies.execution import Execution
from gate_runner.strategies.slots.columns import Strategies
from gate_runner.strategies.slots.grammar import bounds, fields_of
from gate_runner.strategies.slots.primitives import PARTS, Primitive

_PARTS_THAT_LOOK_BACK = ("entry", "sizing")


def bounds_in(part: str, field: str) -> tuple[int, int]:
    """A field's least and greatest value, over all of a part's primitives that have it."""
    ends = [end for primitive in PARTS[part] if field in fields_of(primitive) for end in bounds(primitive, field)]
    return min(ends), max(ends)


def history_of(strategies: Strategies) -> Any:
    """How many rows before a decision each strategy may read."""
    by_part = []
    for part in _PARTS_THAT_LOOK_BACK:
        names = {name for primitive in PARTS[part] for name in _spans(primitive)}
        by_part.append(_chained([strategies[f"{part}_{name}"] for name in names]))
    return np.max(by_part, axis=0)


def _spans(primitive: type[Primitive]) -> list[str]:
    """A field that reaches back in time is named `…_days`."""
    return [name for name in fields_of(primitive) if name.endswith("_days")]


def _chained(spans: list[Any]) -> Any:
    """Spans end to end, sharing a row: a 252-day channel before the first of 5 confirming closes is 256 rows."""
    return 1 + sum(np.maximum(span - 1, 0) for span in spans)


MOST_RANKS = bounds_in("universe_filter", "k")[1]
MOST_SLOTS = bounds_in("sizing", "max_positions")[1]
MOST_HISTORY = max(
    int(_chained([bounds(primitive, name)[1] for name in _spans(primitive)]))
    for part in _PARTS_THAT_LOOK_BACK
    for primitive in PARTS[part]
)
# Rows from a decision to its session.
MOST_DELAY: int = 1 + max(get_args(get_type_hints(Execution)["fill_lag"]))
