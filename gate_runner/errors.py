"""This module holds the error that users' mistakes raise, and the pieces its messages are made from."""

from collections.abc import Iterable
from importlib.util import find_spec
from numbers import Integral, Real


class GateRunnerError(ValueError):
    """This error reports a bad argument, file or record. It is a `ValueError`.

    Args:
        message: One sentence for the user, which names the cause and any way out.

    Example:
        >>> from gate_runner import GateRunnerBenchmark
        >>> try:
        ...     GateRunnerBenchmark().tasks("test")
        ... except GateRunnerError as error:
        ...     print(error)
        split must be one of train, eval, not 'test'
    """

    has_lines = False  # The message has several lines, each of which is safe to print.


def printable(text: str) -> str:
    """Escape control characters, so that others' text cannot drive a terminal."""
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text)


def quoted(value: object, limit: int = 40) -> str:
    """Return a short, printable rendering of a value that a user or a model supplied."""
    if isinstance(value, int) and value.bit_length() > 4 * limit:
        return "a huge integer"
    text = printable(repr(value[: limit + 1] if isinstance(value, str) else value))
    return text if len(text) <= limit + 2 else text[:limit] + "..."


def require_integer(name: str, value: object, least: int, most: int | None = None) -> int:
    if isinstance(value, bool) or not isinstance(value, Integral):
        raise GateRunnerError(f"{name} must be an integer, not {quoted(value)}")
    number = int(value)
    if number < least or (most is not None and number > most):
        bounds = f"at least {least}" if most is None else f"in {least}..{most}"
        raise GateRunnerError(f"{name} must be {bounds}, not {quoted(number)}")
    return number


def require_number(name: str, value: object, least: float, most: float) -> float:
    if isinstance(value, bool) or not isinstance(value, Real) or not least <= value <= most:  # type: ignore[operator]
        raise GateRunnerError(f"{name} must be a number from {least:g} to {most:,g}, not {quoted(value)}")
    return float(value)


def require_choice(name: str, value: object, choices: Iterable[str]) -> str:
    if not isinstance(value, str) or value not in choices:
        raise GateRunnerError(f"{name} must be one of {', '.join(choices)}, not {quoted(value)}")
    return value


class MissingExtraError(GateRunnerError, ImportError):
    """An optional dependency is not installed."""


def require_extra(module: str, extra: str) -> None:
    if find_spec(module) is None:
        raise MissingExtraError(f"this needs {module}: {how_to_add(extra)}")


def how_to_add(extra: str) -> str:
    """Return the advice for a missing `extra`."""
    return f'install Gate Runner again with the extra {extra}, as in pip install "PATH[{extra}]" for a clone or a wheel'
