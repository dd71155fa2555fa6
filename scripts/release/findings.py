"""Comparing two observations, and telling what was added from what was changed or lost.

An observation is JSON. An object may gain keys, and `prose` may gain lines and words. `grouped_sums` may differ in
their last bits. All else must be identical.
"""

import math
import re
from collections.abc import Iterable, Iterator
from difflib import SequenceMatcher
from typing import Any, NamedTuple

_PROSE = "<prose>"
_GROUPED_SUMS = "<grouped sums>"
_SUM_TOLERANCE = 1e-12
_SHOWN_CHARACTERS = 160
_SHOWN_PLACES = 3
_SHOWN_FINDINGS = 60


class Finding(NamedTuple):
    place: tuple[str | int, ...]  # The observation's name, then keys and positions within it.
    detail: str
    is_addition: bool = False


def prose(text: str) -> dict[str, list[str]]:
    """Text for people, where spacing and tables' rules do not count."""
    lines = (" ".join(line.replace("─", " ").split()) for line in text.splitlines())
    return {_PROSE: [line for line in lines if line]}


def grouped_sums(value: Any) -> dict[str, Any]:
    """Figures that Polars sums in no fixed order, so that two runs of the release itself differ. No score is one."""
    return {_GROUPED_SUMS: value}


def compare(old: Any, new: Any, place: tuple[str | int, ...] = ()) -> Iterator[Finding]:
    if isinstance(old, dict) and isinstance(new, dict):
        for key in old | new:
            if key not in new:
                yield Finding((*place, key), "lost")
            elif key not in old:
                yield Finding((*place, key), f"new: {key}", is_addition=True)
            elif key == _PROSE:
                yield from _compare_lines(old[key], new[key], place)
            else:
                yield from compare(old[key], new[key], (*place, key))
    elif isinstance(old, list) and isinstance(new, list):
        if len(old) != len(new):
            yield Finding(place, f"had {len(old)} items, and has {len(new)}")
            return
        for position, (old_item, new_item) in enumerate(zip(old, new, strict=True)):
            yield from compare(old_item, new_item, (*place, position))
    elif _GROUPED_SUMS in place and isinstance(old, float) and isinstance(new, float) and math.isfinite(old):
        if not math.isclose(old, new, rel_tol=_SUM_TOLERANCE, abs_tol=_SUM_TOLERANCE):
            yield Finding(place, _change(repr(old), repr(new)))
    elif repr(old) != repr(new):  # Unlike ==, this tells 0.0 from -0.0 and 1 from 1.0, and NaN equals NaN.
        yield Finding(place, _change(repr(old), repr(new)))


def summary(findings: Iterable[Finding]) -> Iterator[str]:
    """Additions, then differences. One that recurs is listed once, with the first few places."""
    additions: dict[str, list[str]] = {}
    differences: dict[str, list[str]] = {}
    for finding in findings:
        path = " > ".join(map(str, finding.place))
        if finding.is_addition:
            additions.setdefault(finding.detail, []).append(path)
        else:
            differences.setdefault(str(finding.place[0]), []).append(f"{path}: {finding.detail}")
    for title, groups in (("Additions", additions), ("Differences", differences)):
        if groups:
            yield f"{title} ({len(groups)}):"
        for heading, lines in list(groups.items())[:_SHOWN_FINDINGS]:
            yield f"  {heading}" + (f" ({len(lines):,} places)" if len(lines) > 1 else "")
            yield from (f"    {line}" for line in lines[:_SHOWN_PLACES])
        if len(groups) > _SHOWN_FINDINGS:
            yield f"  and {len(groups) - _SHOWN_FINDINGS} more"


def _compare_lines(old: list[str], new: list[str], place: tuple[str | int, ...]) -> Iterator[Finding]:
    for kind, old_start, old_stop, new_start, new_stop in SequenceMatcher(None, old, new, autojunk=False).get_opcodes():
        if kind == "equal":
            continue
        unmatched = new[new_start:new_stop]
        for line in old[old_start:old_stop]:
            match = next((number for number, longer in enumerate(unmatched) if _extends(longer, line)), None)
            if match is None:
                yield Finding(place, f"line changed or lost: {line[:_SHOWN_CHARACTERS]}")
            else:
                unmatched = unmatched[match + 1 :]
        for line in new[new_start:new_stop]:
            yield Finding(place, f"new or longer line: {line[:_SHOWN_CHARACTERS]}", is_addition=True)


def _extends(longer: str, line: str) -> bool:
    """Whether all of a line's words are there, in order."""
    remaining = iter(_words(longer))
    return all(word in remaining for word in _words(line))


def _words(line: str) -> list[str]:
    return [re.sub(r"[.,;:]+$", "", word) for word in line.split()]


def _change(old: str, new: str) -> str:
    shared = next((count for count, pair in enumerate(zip(old, new, strict=False)) if pair[0] != pair[1]), len(old))
    start = max(0, min(shared, len(new)) - _SHOWN_CHARACTERS // 4)
    shown = slice(start, start + _SHOWN_CHARACTERS // 2)
    return f"was {old[shown]}, is {new[shown]}"
