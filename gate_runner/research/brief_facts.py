"""This module reads what a brief with a data dictionary says of its market, as a scripted researcher needs it."""

import json
import re
from typing import Any, NamedTuple

# The phrases by which a dictionary says that values are dated before they were known, or that the dead are missing.
_DATED_EARLY = re.compile(r"dated at the end|last day of the|-end date|back-filled|as of that close", re.I)
_ONLY_SURVIVORS = re.compile(r"on the last row|today's|current", re.I)
_UNADJUSTED = re.compile(r"for sector|by industry|all sectors")
_LAG = re.compile(r"(\d+) (sessions|trading days|weeks)")
_NOTE = re.compile(r'(\{"signal".*\d\}).*row (\d+) up to row (\d+)')


class BriefFacts(NamedTuple):
    """A brief states these facts about its market."""

    fields: list[str]  # The vendor's.
    daily: list[str]  # Those that have a new value on every row.
    lags: dict[str, int]  # For each field that is dated before its publication.
    unadjusted: list[str]  # The fields that are said to differ by sector.
    has_only_survivors: bool
    tip: dict[str, Any] | None  # A colleague's strategy.
    tipped_rows: tuple[int, int]  # The note's backtest runs from the first up to the second.
    sharpes: tuple[float, float]  # The range of edges.
    rows: int  # Of history.

    @property
    def tipped_field(self) -> str:
        """Return the field that a colleague's strategy reads, or empty text if there is no note."""
        return next((name for name in self.fields if self.tip and name in self.tip["signal"]), "")

    @property
    def untipped_rows(self) -> dict[str, int]:
        """Return the `start` and `end` of the longest stretch that the note did not use."""
        start, end = self.tipped_rows
        return {"start": 0, "end": start} if start > self.rows - end else {"start": end, "end": self.rows}


def read_brief(question: str) -> BriefFacts:
    """Return what the brief, `question`, says in its dictionary, its base rates and any note."""
    section = question.partition("## Data dictionary")[2].partition("\n## ")[0]
    entries = dict(re.findall(r"^- (\w+): (.*)$", section, re.M))
    fields = [name for name in entries if name not in ("Universe", "close", "volume", "spread", "sector")]
    daily = [name for name in fields if not _LAG.search(entries[name])]
    lags = {
        name: int(lag[1]) * (5 if lag[2] == "weeks" else 1)
        for name in fields
        if _DATED_EARLY.search(entries[name]) and (lag := _LAG.search(entries[name]))
    }
    ((least, most),) = re.findall(r"Sharpe ratio of ([\d.]+) to ([\d.]+) before costs", question)
    rows = int(re.findall(r"(\d+) rows of history", question)[0])
    note = _NOTE.search(question)
    tip, tipped_rows = (json.loads(note[1]), (int(note[2]), int(note[3]))) if note else (None, (0, 0))
    has_only_survivors = bool(_ONLY_SURVIVORS.search(entries["Universe"]))
    unadjusted = [name for name in fields if _UNADJUSTED.search(entries[name])]
    sharpes = (float(least), float(most))
    return BriefFacts(fields, daily, lags, unadjusted, has_only_survivors, tip, tipped_rows, sharpes, rows)
