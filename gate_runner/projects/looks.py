"""Which sealed rows the next *look* may use, at what level, and what may be shown of it.

The looks at one stretch of sealed rows are a *round*. Each is tested at 5% ÷ their number. That bounds the chance of
a false "confirmed" only if no look can learn from an earlier one. A Sharpe ratio would teach it: four looks at four
signals give the signs and weights of a blend that passes the fifth, on noise, about one time in four. So until a round
ends, a look says "not confirmed" and nothing else, and a round ends with its last look or its first "confirmed". A
searcher has then heard the same thing on every path, and its looks could as well have been chosen beforehand.
"""

import math
from dataclasses import dataclass
from datetime import date
from typing import NamedTuple

import numpy as np
from scipy.special import ndtri, stdtrit

from gate_runner.analysis.audits.history import MIN_PERIODS
from gate_runner.analysis.audits.significance import LEVEL
from gate_runner.grading.rewards import MAX_SHARPE
from gate_runner.markets.panel import Dates
from gate_runner.projects.ledger import Record

MAX_LOOKS = 100
_POWER = 0.8
# The audit takes the lowest of several scores, which costs it about this much of a standard error.
_CAUTION = 0.1


class Holdout(NamedTuple):
    """Sealed dates, and what they can show. Their dates are no secret."""

    first_date: date | None
    last_date: date | None
    sessions: int
    looks: int
    level: float  # The p-value that a look must reach.
    detectable_sharpe: float  # The least true Sharpe ratio, over the benchmark, that is confirmed four times in five.

    @property
    def can_tell(self) -> bool:
        """Whether a look is worth spending: some claim could be confirmed."""
        return self.detectable_sharpe <= MAX_SHARPE

    def described(self) -> str:
        if not self.can_tell:
            return f"{self.sessions:,} sealed dates are too few to confirm any claim."
        looks = "one look" if self.looks == 1 else f"{self.looks} looks"
        return (
            f"{self.sessions:,} dates are sealed, from {self.first_date} to {self.last_date}. With {looks}, they would "
            f"confirm a true Sharpe ratio of {self.detectable_sharpe:.2f} four times in five."
        )


def detectable_sharpe(sessions: int, year: int, level: float) -> float:
    """For so many `sessions`, of which a `year` has so many, and a test at this `level`."""
    if sessions < MIN_PERIODS:
        return math.inf
    freedom = min(round(2 * math.sqrt(sessions)), sessions // 3)
    return float(stdtrit(freedom, 1 - level) + ndtri(_POWER) + _CAUTION) * math.sqrt(year / sessions)


@dataclass(frozen=True, eq=False)
class Looks:
    """All that a ledger's events say of the sealed rows. A row is counted from the first sealed one."""

    events: list[Record]

    def of_kind(self, *kinds: str) -> list[Record]:
        return [event for event in self.events if event["kind"] in kinds]

    @property
    def dates(self) -> Dates:
        return np.array([day for event in self.of_kind("init", "update") for day in event["dates"]], "datetime64[D]")

    @property
    def allowed(self) -> int:
        """In each round."""
        return int(self.events[0]["looks"])

    @property
    def made(self) -> list[Record]:
        """Each has its number as `look`, its `round`, and its rows from `start` up to `stop`."""
        return self.of_kind("look")

    def outcome(self, look: int) -> bool | None:
        """Whether it was confirmed; None if its run was cut short."""
        return next((event["confirmed"] for event in self.of_kind("outcome") if event["look"] == look), None)

    def in_round(self, number: int) -> list[Record]:
        return [look for look in self.made if look["round"] == number]

    def has_ended(self, number: int) -> bool:
        """Whether no further look can use the rows of this round, so that its figures may be shown."""
        looks = self.in_round(number)
        return len(looks) >= self.allowed or any(self.outcome(look["look"]) for look in looks)

    @property
    def round(self) -> int:
        """That of the next look."""
        last = self.made[-1]["round"] if self.made else 1
        return int(last + self.has_ended(last))

    @property
    def start(self) -> int:
        """The next look's first row: after those of earlier rounds, and those that the user has seen."""
        number = self.round
        stops = [look["stop"] for look in self.made if look["round"] < number]
        return int(max([0, *stops, *(event["stop"] for event in self.of_kind("seen"))]))

    def holdout(self, start: int = 0, stop: int | None = None) -> Holdout:
        """The sealed rows from `start` up to `stop`."""
        dates = self.dates[start:stop].tolist()
        level = LEVEL / self.allowed
        sharpe = detectable_sharpe(len(dates), self.events[0]["periods_per_year"], level)
        first, last = (dates[0], dates[-1]) if dates else (None, None)
        return Holdout(first, last, len(dates), self.allowed, level, sharpe)

    def repeat_of(self, key: str) -> Record | None:
        """The look that answers for a strategy's `key`: one in this round or, with no fresh rows, its latest."""
        same = [look for look in self.made if look["key"] == key]
        if same and (same[-1]["round"] == self.round or not self.holdout(self.start).can_tell):
            return same[-1]
        return None
