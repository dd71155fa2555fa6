"""This module packs strategies into the NumPy record array that the engine reads, and finds the room that they need.

A field's column is `<part>_<field>`. A choice is held as its code, and a field that a strategy lacks is 0.

A compiled kernel takes these as arguments, never as globals: Numba's cache would keep a global's old value.
"""

from collections.abc import Sequence
from typing import Any, get_args, get_type_hints

import numpy as np
from numpy.typing import NDArray

from gate_runner.languages.slot.grammar import DIRECTIONS, Choice, SlotStrategy, bounds, fields_of
from gate_runner.languages.slot.primitives import PARTS, Primitive
from gate_runner.markets.costs import Execution

Strategies = NDArray[np.void]


_FIELDS = [
    (part, name, field)
    for part, primitives in PARTS.items()
    for primitive in primitives
    for name, field in fields_of(primitive).items()
]
_NAMES = ["direction", "parameter_count", *dict.fromkeys(f"{part}_{name}" for part, name, _ in _FIELDS)]
_POSITIONS = {part: {name: _NAMES.index(f"{of}_{name}") for of, name, _ in _FIELDS if of == part} for part in PARTS}
_RECORD = np.dtype([(name, np.float64) for name in _NAMES])
_CHOICES = [(f"{part}_{name}", field) for part, name, field in _FIELDS if isinstance(field, Choice)]
# Every option that is declared, with its column.
OPTIONS = [("direction", option) for option in DIRECTIONS]
OPTIONS += [(column, option) for column, field in _CHOICES for option in field.options]
CODES = {option: code for code, option in enumerate(dict.fromkeys(option for _, option in OPTIONS))}
_DEFAULTS = {column: CODES[field.default] for column, field in _CHOICES if field.default}
_BLANK_ROW = [float(_DEFAULTS.get(name, 0)) for name in _NAMES]


def to_columns(strategies: Sequence[SlotStrategy]) -> Strategies:
    """Return one record for each of these valid strategies."""
    values: list[float] = []
    for strategy in strategies:
        row = _BLANK_ROW.copy()
        numbers = 0
        for part, positions in _POSITIONS.items():
            for name, value in strategy[part].items():
                if type(value) is str:
                    row[positions[name]] = CODES[value]
                else:
                    row[positions[name]] = value
                    numbers += 1
        row[0] = CODES[strategy.get("direction", DIRECTIONS[0])]
        row[1] = numbers
        values += row
    return np.array(values, dtype=np.float64).view(_RECORD)


_PARTS_THAT_LOOK_BACK = ("entry", "sizing")


def bounds_in(part: str, field: str) -> tuple[int, int]:
    """Return a field's least and greatest value, over all of a part's primitives that have it."""
    ends = [end for primitive in PARTS[part] if field in fields_of(primitive) for end in bounds(primitive, field)]
    return min(ends), max(ends)


def history_of(strategies: Strategies) -> Any:
    """Return how many rows before a decision each strategy may read."""
    by_part = []
    for part in _PARTS_THAT_LOOK_BACK:
        names = {name for primitive in PARTS[part] for name in _spans(primitive)}
        by_part.append(_chained([strategies[f"{part}_{name}"] for name in names]))
    return np.max(by_part, axis=0)


def _spans(primitive: type[Primitive]) -> list[str]:
    """Return the names of a `primitive`'s fields that reach back in time, which end in `_days`."""
    return [name for name in fields_of(primitive) if name.endswith("_days")]


def _chained(spans: list[Any]) -> Any:
    """Return the rows that `spans` cover end to end, sharing a row: a 252-day channel before 5 closes is 256."""
    return 1 + sum(np.maximum(span - 1, 0) for span in spans)


MAX_RANKS = bounds_in("universe_filter", "k")[1]
MAX_SLOTS = bounds_in("sizing", "max_positions")[1]
MAX_HISTORY = max(
    int(_chained([bounds(primitive, name)[1] for name in _spans(primitive)]))
    for part in _PARTS_THAT_LOOK_BACK
    for primitive in PARTS[part]
)
# Rows from a decision to its session.
MAX_DELAY: int = 1 + max(get_args(get_type_hints(Execution)["fill_lag"]))
