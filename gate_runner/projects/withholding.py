"""Refusals are reworded here so that they quote no sealed cell.

A reader's message may quote any cell, so none of its words are passed on. Only its place is taken from it, and its
kind is said in words from the list here. A message that the list does not know is just "a fault".
"""

import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager

import numpy as np

from gate_runner.errors import GateRunnerError

# A reader's note on a column that it cannot read has these words before the cause.
LEFT_OUT = " is left out until this is corrected: "
_PLACE = re.compile(r"(.*?, (?:line|row) \d+): ")
_COLUMN = re.compile(r" under ('[^']*') is not |: the (close|high|low|volume|spread_bps|dividend) of '")
_CELL = re.compile(r"(?:of|for|:) ('[^']*' on \d{4}-\d\d-\d\d)")
_KINDS = {
    "could have a decimal mark": "a number whose decimal mark is unclear: pass --decimal",
    "is not a number": "a cell that is not a number",
    "no other date settles it": "a date whose day and month are unclear: pass --date-order",
    "is not a date|serial number": "a cell that is not a date, or is not written as the other dates are",
    "fields where": "too many or too few fields",
    "quote is never closed": "a quote that is never closed",
    "times of day": "several rows for one day: run gate-runner data import with --last-bar",
    "is also on|earlier row|keep one row": "a row that repeats an earlier one's date",
    "is missing": "an empty cell that needs a value",
    "is not positive|is not a positive price|is outside 1e": "a price that is not positive, or is out of range",
    "at or above the low": "a high below its low",
    "is not 0 or more|is not from 0|amount of 0 or more|is infinite|rate in percent": "a number that is out of range",
    "has no % sign": "a number with no % sign, among others that have one",
    "outside their low and high": "closes outside their low and high",
    "comes back at another level": "a symbol that returns at another level after a long gap: see --part-reused",
    "delisting": "a delisting return that cannot be read, or that the closes contradict",
    "dividend": "a dividend that cannot be read, or that the closes contradict or leave unclear",
    "split is given|split's ratio|split of": "a split that cannot be read, or that the closes contradict",
    "adjustment factor|contradict the adjustment": "an adjustment factor that cannot be applied",
    "said to be": "closes that contradict --closes",
    "there are no dates": "a long gap between dates",
    "day and month are swapped": "dates whose day and month are swapped",
    "too few Fridays": "closes that are dated a day early",
    "stands still": "a price that stands still, as when gaps are filled",
    "move as one": "two symbols that move as one",
    "spelled almost alike|spell each symbol": "a symbol that is spelled in two ways",
    "is no price|no price is|more like a volume": "a symbol whose numbers are not prices",
    "rate is available": "a date with no short rate",
    "--columns": "a header that is missing or unclear: say which column is which with --columns",
    "is left out": "a field with a cell that cannot be read",
}


class SealedFaultError(GateRunnerError):
    """The rows that are sealed, or are about to be, have a fault. Only `data check` shows its `whereabouts`."""

    def __init__(self, day: np.datetime64, cause: object, option: str) -> None:
        super().__init__(
            f"the rows from {day} on have a fault, which is not shown as they are to be sealed: run gate-runner data "
            f"check on the same files with {option}, which says where it is"
        )
        self.whereabouts = without_values(str(cause))


def without_values(message: str) -> str:
    """Return the row, the column and the kind of the fault that a reader's `message` is about."""
    place, column, cell = _PLACE.match(message), _COLUMN.search(message), _CELL.search(message)
    cause = re.sub("'[^']*'", "", message[place.end() :] if place else message.partition(": ")[2] or message)
    kind = next((words for pattern, words in _KINDS.items() if re.search(pattern, cause)), "a fault")
    where = [place[1]] if place else [cell[1]] if cell else []
    where += [f"column {column[1] or column[2]}"] if column else []
    return f"{', '.join(where) or 'the sealed rows'}: {kind} (no value is shown, as it may be sealed)"


def unreadable_field(name: str, notes: Iterable[str]) -> str:
    """Return the reader's words on why the field of this `name` was left out, from among its `notes`."""
    causes = [note.partition(LEFT_OUT)[2] for note in notes if LEFT_OUT in note]
    return f"the data, {causes[0]}" if causes else f"the data: under {name!r} is not readable, and is left out"


@contextmanager
def withholding_cells() -> Iterator[None]:
    """Take the values out of an error about one row, where it is not known whether that row is sealed."""
    try:
        yield
    except GateRunnerError as error:
        if not _PLACE.match(str(error)):
            raise
        raise GateRunnerError(without_values(str(error))) from None
