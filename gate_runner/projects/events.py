"""The *events* of a ledger say what was done in a project beside its trials. Dates are text, as 2012-01-31."""

import hashlib
from collections.abc import Iterable
from dataclasses import asdict, dataclass, field, fields
from datetime import UTC, datetime
from typing import Any

from gate_runner.projects.terms import Terms


def now() -> str:
    return datetime.now(UTC).isoformat(timespec="seconds")


@dataclass(frozen=True)
class Event:
    """Every event has a time. It is stored under the name of its class, so those names are part of the format."""

    time: str = field(default_factory=now, kw_only=True)


@dataclass(frozen=True)
class Init(Event):
    """The project was made, and these dates were sealed."""

    terms: Terms
    dates: list[str]


@dataclass(frozen=True)
class Update(Event):
    """These dates were sealed, in place of the last `dropped` of those that were sealed before."""

    dates: list[str]
    author: str
    dropped: int = 0
    version: int = 0
    edition: int = 0


@dataclass(frozen=True)
class Statement(Event):
    """The owner gave some of the terms new values."""

    terms: dict[str, Any]
    author: str


@dataclass(frozen=True)
class Proposal(Event):
    """Someone put a strategy forward for the owner to confirm."""

    proposal: int
    strategy: str  # As JSON.
    claim: float
    author: str
    note: str


@dataclass(frozen=True)
class Look(Event):
    """A look was spent on a strategy, at the sealed dates from `first_date` to `last_date`."""

    look: int
    round: int
    first_date: str
    last_date: str
    key: str
    strategy: str  # As JSON.
    claim: float
    open_sharpe: float | None
    author: str
    trials: int = 1  # How many had been made by then.
    sandbox: str | None = None  # Its kind, where the strategy has a program.
    past_only_fields: list[str] = field(default_factory=list)  # Those that it reads on the owner's word.


@dataclass(frozen=True)
class Outcome(Event):
    """A look ran to its end."""

    look: int
    confirmed: bool


@dataclass(frozen=True)
class Seen(Event):
    """Someone has seen returns up to `last_date`, which may be later than any date that is sealed yet."""

    last_date: str
    author: str


@dataclass(frozen=True)
class Unseen(Event):
    """Returns up to `last_date` were added, with the word that nobody has looked at them."""

    last_date: str
    author: str


@dataclass(frozen=True)
class Taken(Event):
    """A copy of the project, which shares its sealed file, has used the dates up to `last_date`."""

    last_date: str
    mark: str


@dataclass(frozen=True)
class Opened(Event):
    """The dates up to `last_date`, which were spent, became open rows, and the trials were run again on them."""

    last_date: str
    author: str


_KINDS = {
    kind.__name__.lower(): kind for kind in (Update, Statement, Proposal, Look, Outcome, Seen, Unseen, Taken, Opened)
}


def mark_of(event: Look | Seen | Taken) -> str:
    """Return the name under which the sealed file lists this use of its dates. It is the same in every copy."""
    if isinstance(event, Taken):
        return event.mark
    parts = (event.time, event.last_date, event.author, event.key if isinstance(event, Look) else "")
    return hashlib.sha256("\0".join(parts).encode()).hexdigest()[:16]


def record_of(event: Event) -> dict[str, Any]:
    """Return an `event` as it is stored."""
    record = {"kind": type(event).__name__.lower(), **asdict(event)}
    terms = record.pop("terms") if isinstance(event, Init) else {}
    return record | terms


def events_of(records: Iterable[dict[str, Any]]) -> list[Event]:
    """Return the events of a ledger's `records`, of any format."""
    events: list[Event] = []
    dates: list[str] = []
    for record in records:
        dates += record.get("dates", ())
        if record["kind"] == "init":
            reading = record["reading"]
            stated = {"closes": reading.get("closes"), "are_jumps_real": "actions_path" in reading}
            events.append(Init(Terms(**_known(Terms, stated | record)), record["dates"], time=record["time"]))
            continue
        if "last_date" not in record and "stop" in record:
            # Format 1 counted sealed rows. Returns that reached the last may have run on to the day they were added.
            last = dates[record["stop"] - 1]
            record["last_date"] = max(last, record["time"][:10]) if record["stop"] == len(dates) else last
        kind = _KINDS[record["kind"]]
        events.append(kind(**_known(kind, record)))
    return events


def _known(kind: type, record: dict[str, Any]) -> dict[str, Any]:
    return {item.name: record[item.name] for item in fields(kind) if item.name in record}
