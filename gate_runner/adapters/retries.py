"""Asking again after a failure that a platform would not retry by itself."""

from collections.abc import Awaitable, Callable
from typing import TypeVar

import anyio

from gate_runner.errors import GateRunnerError, printable

DEFAULT_RETRIES = 5
FIRST_WAIT_SECONDS = 0.5
_LONGEST_WAIT_SECONDS = 30

Reply = TypeVar("Reply")


async def retried(call: Callable[[], Awaitable[Reply]], passing: type[Exception], retries: int) -> tuple[Reply, int]:
    """The call's reply, and how many `passing` failures came before it."""
    failures = 0
    while True:
        try:
            return await call(), failures
        except passing as failure:
            if failures >= retries:
                raise GateRunnerError(printable(f"after {retries} retries, {failure}")) from None
        await anyio.sleep(min(FIRST_WAIT_SECONDS * 2**failures, _LONGEST_WAIT_SECONDS))
        failures += 1
