"""A user's strategies are read here, as they are written or once for each point of a grid."""

import json
import math
import os
from collections.abc import Iterable, Mapping
from itertools import islice, product
from pathlib import Path
from string import Template
from typing import Any

import numpy as np

from gate_runner.errors import GateRunnerError, quoted
from gate_runner.ingest.text import joined_name
from gate_runner.languages.base import Written
from gate_runner.languages.program.strategy import with_source

MAX_STRATEGIES = 100_000
# An object with one of these keys is a strategy, and any other gives strategies their names.
_STRATEGY_KEYS = {"signal", "program", "source", "portfolio", "entry", "exit", "universe_filter", "sizing"}

Grid = Mapping[str, Iterable[Any]] | list[str] | tuple[str, ...] | str


def named_strategies(strategies: object, grid: Grid | None) -> dict[str, Written]:
    """Return the strategies by name, with one for each point of any `grid`. `strategies` is one, a list or a dict by
    name, or the path of a JSON file that holds any of these.
    """
    folder = Path()
    if isinstance(strategies, str | os.PathLike):
        folder, strategies = Path(strategies).parent, _read_json(Path(strategies))
    if isinstance(strategies, list | tuple):
        named = {f"strategy {number}": strategy for number, strategy in enumerate(strategies, 1)}
    elif isinstance(strategies, Mapping) and _STRATEGY_KEYS.isdisjoint(strategies):
        named = {str(name): strategy for name, strategy in strategies.items()}
    else:
        named = {"strategy": strategies}
    if not named or not all(isinstance(strategy, Mapping) for strategy in named.values()):
        raise GateRunnerError("strategies must be a JSON object, a list of them, or an object that gives each a name")
    if grid is not None and len(named) > 1:
        raise GateRunnerError(f"a grid varies one strategy, but there are {len(named):,}")
    if grid is not None:
        named = _swept(next(iter(named.values())), grid)
    return {name: with_source(written, folder) for name, written in named.items()}


def _read_json(path: Path) -> object:
    try:
        return json.loads(path.read_bytes())
    except FileNotFoundError:
        raise GateRunnerError(f"{path}: no such file") from None
    except (ValueError, RecursionError) as error:
        raise GateRunnerError(f"{path} is not JSON: {error}") from None


def _swept(template: Written, grid: Grid) -> dict[str, Written]:
    options = [grid] if isinstance(grid, str) else grid
    if isinstance(options, list | tuple) and all(isinstance(option, str) for option in options):
        grid = _grid_from_options(options)
    if not isinstance(grid, Mapping) or not all(isinstance(name, str) for name in grid):
        raise GateRunnerError(f'grid must be as {{"k": [3, 5]}} or ["k=3,5", "days=20:250:10"], not {quoted(grid)}')
    axes = {}
    for name, values in grid.items():
        is_list = np.iterable(values) and not isinstance(values, str | bytes | Mapping)
        axes[name] = list(islice(values, MAX_STRATEGIES + 1)) if is_list else []
        if not axes[name]:
            raise GateRunnerError(f"the grid's {quoted(name)} must have a list of values")
    # A program's text is never filled in, since `$` may mean anything there.
    source = {key: value for key, value in template.items() if key == "source"}
    template = {key: value for key, value in template.items() if key != "source"}
    used = set(Template(repr(template)).get_identifiers())
    for name in sorted(used ^ set(axes))[:1]:
        lacking = "the grid gives it no values" if name in used else "the strategy does not use it"
        raise GateRunnerError(f"{quoted(f'${name}')} cannot be varied: {lacking}")
    if (count := math.prod(map(len, axes.values()))) > MAX_STRATEGIES:
        raise GateRunnerError(f"the grid has {count:,} points, which is past the limit of {MAX_STRATEGIES:,}")
    points = product(*axes.values())
    return {
        joined_name(axes, point): source | _filled(template, dict(zip(axes, point, strict=True))) for point in points
    }


def _filled(part: Any, point: dict[str, Any]) -> Any:
    """Return a strategy's `part` with the values of one grid `point` filled in. `"$k"` alone becomes the value itself,
    such as a number. Inside a longer text, it is written out.
    """
    if isinstance(part, Mapping):
        return {key: _filled(value, point) for key, value in part.items()}
    if isinstance(part, list):
        return [_filled(item, point) for item in part]
    if not isinstance(part, str):
        return part
    if part.startswith("$") and (name := part[1:].strip("{}")) in point:
        return point[name]
    return Template(part).safe_substitute(point)


def _grid_from_options(options: Iterable[str]) -> dict[str, list[Any]]:
    """Build a grid from options such as `k=3,5,10`, or `days=20:250:10` for whole numbers from 20 to 250 in steps of
    10.
    """
    grid: dict[str, list[Any]] = {}
    for option in options:
        name, _, texts = (part.strip() for part in option.partition("="))
        if not name.isidentifier() or not texts or name in grid:
            raise GateRunnerError(f"write --grid once for each name, as k=3,5 or days=20:250:10, not {quoted(option)}")
        grid[name] = [value for text in texts.split(",") for value in _values(text.strip())]
    return grid


def _values(text: str) -> list[Any]:
    if ":" not in text:
        try:
            return [json.loads(text)]
        except ValueError:
            return [text]
    try:
        first, last, step = map(int, text.split(":"))
        return list(range(first, last + 1, step)[: MAX_STRATEGIES + 1])
    except ValueError:
        raise GateRunnerError(f"a range is three whole numbers, as in 20:250:10, not {quoted(text)}") from None
