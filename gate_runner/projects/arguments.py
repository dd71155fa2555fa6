"""This module checks the arguments that a project's methods take."""

import os
from collections.abc import Sequence
from typing import Any, TypeVar

from gate_runner.backtesting.grids import named_strategies
from gate_runner.errors import GateRunnerError, quoted, require_integer, require_number
from gate_runner.grading.rewards import MAX_SHARPE
from gate_runner.ingest.sheet import ReadOptions
from gate_runner.languages.base import Written

MAX_NOTE = 2_000
READING_SETTINGS = ("date_order", "decimal", "encoding", "columns", "closes")

Location = str | os.PathLike[str]
Item = TypeVar("Item")


def reading_of(options: dict[str, Any]) -> ReadOptions:
    """Return the `options` that say how a file is read, and refuse any other."""
    for name in sorted(options.keys() - set(READING_SETTINGS)):
        raise GateRunnerError(f"{quoted(name)} is not an option here")
    return ReadOptions(**options)


def one_strategy(strategy: object) -> Written:
    """Return the only strategy in a dict, a list or a JSON file."""
    named = named_strategies(strategy, None)
    if len(named) > 1:
        raise GateRunnerError(f"give one strategy, not {len(named):,}")
    return dict(next(iter(named.values())))


def checked_claim(claim: object) -> float:
    if claim is None:
        raise GateRunnerError("give a claim: the Sharpe ratio that you expect on the sealed dates, such as 0.5")
    return require_number("claim", claim, 0, MAX_SHARPE)


def numbered(name: str, number: object, items: Sequence[Item]) -> Item:
    """Return the one of the `items` that has this `number`, from 1. `name` is for the message."""
    if not items:
        raise GateRunnerError(f"the project has no {name} yet")
    return items[require_integer(name, number, 1, len(items)) - 1]


def checked_text(name: str, text: object, limit: int) -> str:
    """Return the `text`, if it can be stored and is no longer than the `limit`. `name` is for the message."""
    if not isinstance(text, str) or len(text) > limit or text.encode(errors="replace").decode() != text:
        raise GateRunnerError(f"the {name} must be text of at most {limit:,} characters, not {quoted(text)}")
    return text
