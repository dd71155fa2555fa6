"""A *reading*: the options with which a user's tables are read, and what was said about them on the way."""

import csv
import warnings
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from gate_runner.errors import GateRunnerError, quoted, require_choice
from gate_runner.settings import Settings

DATE_ORDERS = ("dmy", "mdy", "ymd")
DECIMALS = ("point", "comma")
# In `columns`, the one role that may be given more than once.
IGNORE = "ignore"


@dataclass(frozen=True)
class Reading:
    date_order: str | None = None
    decimal: str | None = None
    encoding: str | None = None
    columns: str | Mapping[str, Any] | None = None
    # For returns and weights, 1.5% is 0.015. For rates, which are in percent, it is 1.5.
    percents_as_fractions: bool = False
    # Each column is one series, so several rows of headers make one name, as for the parameters of a sweep.
    joins_headers: bool = False
    notes: list[str] = field(default_factory=list)
    told: set[str] = field(default_factory=set)

    def __post_init__(self) -> None:
        if self.date_order is not None:
            require_choice("date_order", self.date_order, DATE_ORDERS)
        if self.decimal is not None:
            require_choice("decimal", self.decimal, DECIMALS)
        try:
            "".encode("utf-8" if self.encoding is None else self.encoding)
        except (LookupError, TypeError, ValueError):
            raise GateRunnerError(f"encoding must be a name such as cp1252, not {quoted(self.encoding)}") from None

    @classmethod
    def of(cls, settings: Settings) -> "Reading":
        return cls(settings.date_order, settings.decimal, settings.encoding, settings.columns)

    def tell(self, source: str, message: str) -> None:
        """Say how a table was read. What holds for each file of a folder is said once."""
        if message not in self.told:
            self.told.add(message)
            warnings.warn(f"{source}: {message}", stacklevel=2)

    def note(self, source: str, message: str) -> None:
        """Voice a doubt about the data. Results keep it too, so it names no file."""
        if message not in self.notes:
            self.notes.append(message)
        self.tell(source, message)

    def chosen_columns(self) -> list[tuple[str, str | int]]:
        """`columns` as pairs: a *role*, such as close, and the header or position of the column that plays it."""
        pairs: list[tuple[Any, Any]] = []
        if isinstance(self.columns, str):
            for item in next(csv.reader([" ".join(self.columns.splitlines())], skipinitialspace=True)):
                role, _, column = item.partition("=")
                pairs.append((role.strip().lower(), column.strip()))
        elif isinstance(self.columns, Mapping):
            for role, given in self.columns.items():
                pairs += [(role, column) for column in (given if isinstance(given, list | tuple) else [given])]
        is_valid = all(type(column) in (str, int) and column != "" for _, column in pairs)
        if not is_valid or not (pairs or self.columns is None):
            raise GateRunnerError(f"columns must be written as in date=Data,close=5, not {quoted(self.columns)}")
        return pairs
