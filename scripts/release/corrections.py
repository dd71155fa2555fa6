"""The changes since the release that are meant, because what it did was wrong.

Each names a place, and the exact value there before and after. Any other change, there or elsewhere, is a difference.
"""

import json
from collections import Counter
from collections.abc import Iterator, Sequence
from fnmatch import fnmatchcase
from hashlib import sha256
from typing import Any, NamedTuple


class Correction(NamedTuple):
    change: str
    reason: str
    place: tuple[str, ...]  # The observation's name, then keys and positions within it. Each is a shell pattern.
    digests: tuple[tuple[str, str], ...]  # Of the release's value, and of the one that replaces it.


def digest(value: Any) -> str:
    return sha256(json.dumps(value).encode()).hexdigest()[:16]


_NO_RETRIES = {"max_retries": 0, "rules": []}
_UNLESS_REFUSED = {"type": None, "status_code": [400, 401, 402, 403, 404, 413, 422], "message": None, "max_retries": 0}
_RETRIES = ((digest(_NO_RETRIES), digest({"max_retries": 3, "rules": [_UNLESS_REFUSED]})),)
_RETRIES_CHANGE = "The Verifiers agent runs a failed rollout again, up to three times."
_RETRIES_REASON = (
    "A server's failure was scored as an empty answer. Now it fails the group, so a passing one is retried."
)
_VERIFIERS = "arguments in gate_runner.adapters.verifiers"

CORRECTIONS = (
    Correction(_RETRIES_CHANGE, _RETRIES_REASON, (_VERIFIERS, "GateRunnerAgentConfig", "retries"), _RETRIES),
    Correction(_RETRIES_CHANGE, _RETRIES_REASON, (_VERIFIERS, "GateRunnerEnvConfig", "agent", "retries"), _RETRIES),
    Correction(
        "sample --json-schema sends the schema in its strict form.",
        "OpenAI enforces a schema only with strict: true, which refuses oneOf and optional fields.",
        ("*requests of sample * --json-schema", "*", "response_format", "json_schema"),
        (
            ("f195d7ca66807cde", "b0284b65f12e1d43"),  # legacy and standard
            ("8b5abd17d4f06925", "70f08772b0ca864b"),  # sized
            ("a96028d2c8f39191", "aaa908a63e910946"),  # strict
        ),
    ),
)


def accept(old: Any, new: Any, corrections: Sequence[Correction] = CORRECTIONS) -> list[str]:
    """Make each correction that `new` has in `old` too, and return the lines that say so."""
    made: Counter[tuple[str, str]] = Counter()
    for correction in corrections:
        for old_holder, new_holder, key in _places(old, new, correction.place):
            if (digest(old_holder[key]), digest(new_holder[key])) in correction.digests:
                old_holder[key] = new_holder[key]
                made[correction.change, correction.reason] += 1
    lines = [f"Accepted corrections ({len(made)}):"] if made else []
    for (change, reason), count in made.items():
        lines += [f"  {change}" + (f" ({count:,} places)" if count > 1 else ""), f"    {reason}"]
    return lines


def _places(old: Any, new: Any, patterns: Sequence[str]) -> Iterator[tuple[Any, Any, str | int]]:
    """Each matching place that both sides have, as what holds it on each side, and its key."""
    new_keys = _keys(new)
    for key in _keys(old):
        if key not in new_keys or not fnmatchcase(str(key), patterns[0]):
            continue
        if len(patterns) == 1:
            yield old, new, key
        else:
            yield from _places(old[key], new[key], patterns[1:])


def _keys(value: Any) -> list[str | int]:
    return list(value) if isinstance(value, dict) else list(range(len(value))) if isinstance(value, list) else []
