"""This module says which sealed dates the next *look* may use, at what level, and what may be shown of it.

The looks at one stretch of sealed rows are a *round*. Each is tested at 5% ÷ their number. That bounds the chance of
a false "confirmed" only if no look can learn from an earlier one. A Sharpe ratio would teach it: four looks at four
signals give the signs and weights of a blend that passes the fifth, on noise, about one time in four. So until a round
ends, a look says "not confirmed" and nothing else, and a round ends with its last look or its first "confirmed". A
searcher has then heard the same thing on every path, and its looks could as well have been chosen beforehand.
"""

import math
from dataclasses import dataclass, replace
from datetime import date
from functools import cached_property
from typing import NamedTuple, TypeVar

import numpy as np
from scipy.special import ndtri, stdtrit

from gate_runner.backtesting.history import MIN_PERIODS
from gate_runner.grading.rewards import MAX_SHARPE
from gate_runner.markets.panel import Dates
from gate_runner.projects.events import Event, Init, Look, Opened, Outcome, Seen, Statement, Taken, Update
from gate_runner.projects.terms import Terms
from gate_runner.verdicts.significance import LEVEL

MAX_LOOKS = 100
_POWER = 0.8
# The audit takes the lowest of several scores, which costs it about this much of a standard error.
_CAUTION = 0.1

Kind = TypeVar("Kind", bound=Event)


class Holdout(NamedTuple):
    """A hold-out says which dates are sealed, and what they can show. The dates themselves are no secret."""

    first_date: date | None
    last_date: date | None
    sessions: int
    looks: int
    level: float  # The p-value that a look must reach.
    detectable_sharpe: float  # The least true Sharpe ratio, over the benchmark, that is confirmed four times in five.

    @property
    def can_tell(self) -> bool:
        """Return whether a look is worth spending, which it is if some claim could be confirmed."""
        return self.detectable_sharpe <= MAX_SHARPE

    def described(self) -> str:
        if not self.sessions:
            return "No sealed date is left for a look."
        if not self.can_tell:
            return f"{self.sessions:,} sealed dates are too few to confirm any claim."
        looks = "one look" if self.looks == 1 else f"{self.looks} looks"
        return (
            f"{self.sessions:,} dates are sealed, from {self.first_date} to {self.last_date}. With {looks}, they would "
            f"confirm a true Sharpe ratio of {self.detectable_sharpe:.2f} four times in five."
        )


def detectable_sharpe(sessions: int, year: int, level: float) -> float:
    """Return the least Sharpe ratio that so many `sessions` confirm four times in five, at this `level`."""
    if sessions < MIN_PERIODS:
        return math.inf
    freedom = min(round(2 * math.sqrt(sessions)), sessions // 3)
    return float(stdtrit(freedom, 1 - level) + ndtri(_POWER) + _CAUTION) * math.sqrt(year / sessions)


@dataclass(frozen=True, eq=False)
class Looks:
    """The looks sum up what a ledger's events say of the sealed dates, and of the terms on which they are tested.

    Single dates are text, such as 2012-01-31, as in the events. The empty text is before every date.
    """

    events: list[Event]

    def of_kind(self, kind: type[Kind]) -> list[Kind]:
        return [event for event in self.events if isinstance(event, kind)]

    def before(self, look: Look) -> "Looks":
        """Return the events as they stood when a `look` was made."""
        return Looks(self.events[: self.events.index(look)])

    @cached_property
    def terms(self) -> Terms:
        terms = self.of_kind(Init)[0].terms
        for statement in self.of_kind(Statement):
            terms = replace(terms, **statement.terms)
        return terms

    @cached_property
    def dates(self) -> Dates:
        """Return every date that was ever sealed, with any that have been opened since."""
        days = list(self.of_kind(Init)[0].dates)
        for update in self.of_kind(Update):
            del days[len(days) - update.dropped :]
            days += update.dates
        return np.array(days, "datetime64[D]")

    @property
    def opened_until(self) -> str:
        """Return the last date that was sealed and is now open."""
        return max((event.last_date for event in self.of_kind(Opened)), default="")

    @property
    def first_sealed(self) -> np.datetime64:
        """Return the first date that is not open. If all are, it is the day after the last."""
        last = np.datetime64(self.opened_until or self.dates[0] - 1)
        day: np.datetime64 = next(iter(self.dates[self.dates > last]), last + 1)
        return day

    @property
    def known_until(self) -> str:
        """Return the last date that may be shown, as it was seen or its round has ended. It can tell of an outcome.

        Dates that only a copy has used do not count, since that copy's round may go on.
        """
        ended = [look for look in self.made if self.has_ended(look.round)]
        return max(["", *(look.last_date for look in ended), *(seen.last_date for seen in self.of_kind(Seen))])

    @property
    def version(self) -> int:
        """Count the changes to the sealed file that did more than add dates."""
        return max((update.version for update in self.of_kind(Update)), default=0)

    @property
    def edition(self) -> int:
        """Count the times that the owner has supplied all the data again."""
        return max((update.edition for update in self.of_kind(Update)), default=0)

    @property
    def revision(self) -> tuple[int, int, str]:
        """Return a value that changes whenever the terms or the open rows do."""
        return self.edition, len(self.of_kind(Statement)), self.opened_until

    @property
    def allowed(self) -> int:
        """Return the number of looks that a round may have."""
        return self.terms.looks

    @cached_property
    def made(self) -> list[Look]:
        return self.of_kind(Look)

    def outcome(self, look: int) -> bool | None:
        """Return whether a look was confirmed, or None if its run was cut short."""
        return next((event.confirmed for event in self.of_kind(Outcome) if event.look == look), None)

    def in_round(self, number: int) -> list[Look]:
        return [look for look in self.made if look.round == number]

    def has_ended(self, number: int) -> bool:
        """Return whether no further look can use the rows of this round, so that its figures may be shown."""
        looks = self.in_round(number)
        return len(looks) >= self.allowed or any(self.outcome(look.look) for look in looks)

    @property
    def round(self) -> int:
        """Return the round of the next look."""
        last = self.made[-1].round if self.made else 1
        return last + self.has_ended(last)

    def spent_until(self, looks: list[Look]) -> str:
        """Return the last date that was seen, opened, or used by a copy of the project or by one of these `looks`."""
        days = [event.last_date for event in self.events if isinstance(event, Seen | Taken | Opened)]
        return max(["", *days, *(look.last_date for look in looks)])

    @property
    def next(self) -> Holdout:
        """Return the dates that the next look can use. They tell whether a look has confirmed."""
        number = self.round
        return self._after([look for look in self.made if look.round < number])

    @property
    def next_unless_confirmed(self) -> Holdout:
        """Return the dates that the next look can use if the latest did not confirm, whether or not it did."""
        last = self.in_round(self.made[-1].round) if self.made else []
        return self._after(self.made if len(last) >= self.allowed else self.made[: len(self.made) - len(last)])

    @property
    def next_unless_any_confirmed(self) -> Holdout:
        """Return the dates that the next look could use had none confirmed. They tell of no outcome."""
        return self._after(self.made[: len(self.made) - len(self.made) % self.allowed])

    @property
    def fresh(self) -> Holdout:
        """Return the dates that nobody has seen and no look has used."""
        return self._after(self.made)

    def holdout_of(self, look: Look) -> Holdout:
        """Return the dates that a `look` used."""
        dates = self.before(look).dates
        return self._holdout(dates[dates >= np.datetime64(look.first_date)])

    def repeat_of(self, key: str, *, again: bool) -> Look | None:
        """Return the latest look at the strategy with this `key`, unless the owner asks `again` and has newer dates."""
        same = [look for look in self.made if look.key == key]
        if not same or (again and self.next.can_tell and same[-1].last_date < str(self.dates[-1])):
            return None
        return same[-1]

    def _after(self, looks: list[Look]) -> Holdout:
        day = self.spent_until(looks)
        return self._holdout(self.dates[self.dates > np.datetime64(day)] if day else self.dates)

    def _holdout(self, dates: Dates) -> Holdout:
        level = LEVEL / self.allowed
        sharpe = detectable_sharpe(len(dates), self.terms.periods_per_year, level)
        first, last = dates[[0, -1]].tolist() if len(dates) else (None, None)
        return Holdout(first, last, len(dates), self.allowed, level, sharpe)
