"""Strategies as a NumPy record array, the form that the engine reads.

A field's column is `<part>_<field>`. A choice is held as its code, and a field that a strategy lacks is 0.
"""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from gate_runner.strategies.slots.grammar import DIRECTIONS, Choice, Strategy, fields_of
from gate_runner.strategies.slots.primitives import PARTS

Strategies = NDArray[np.void]


def _layout() -> tuple[list[str], dict[str, dict[str, int]], dict[str, int]]:
    names = ["direction", "parameter_count"]
    positions: dict[str, dict[str, int]] = {part: {} for part in PARTS}
    options = list(DIRECTIONS)
    for part, primitives in PARTS.items():
        for primitive in primitives:
            for name, field in fields_of(primitive).items():
                if name not in positions[part]:
                    positions[part][name] = len(names)
                    names.append(f"{part}_{name}")
                if isinstance(field, Choice):
                    options += field.options
    return names, positions, {option: code for code, option in enumerate(dict.fromkeys(options))}


_NAMES, _POSITIONS, CODES = _layout()
_RECORD = np.dtype([(name, np.float64) for name in _NAMES])
_DEFAULTS = {
    _POSITIONS[part][name]: CODES[field.default]
    for part, primitives in PARTS.items()
    for primitive in primitives
    for name, field in fields_of(primitive).items()
    if isinstance(field, Choice) and field.default
}
_BLANK_ROW = [float(_DEFAULTS.get(position, 0)) for position in range(len(_NAMES))]


def to_columns(strategies: Sequence[Strategy]) -> Strategies:
    """One record for each of these valid strategies."""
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
