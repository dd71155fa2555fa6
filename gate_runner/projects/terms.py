"""A project tests strategies on these terms."""

from dataclasses import dataclass, field
from typing import Any


@dataclass(frozen=True)
class Terms:
    """Terms are set when a project is made, so that no default is left to a later release. The owner may state more."""

    identifier: str  # Random. It ties the project's files together.
    dataset: str
    sealed_path: str | None  # None for the folder's own file.
    looks: int
    periods_per_year: int
    cost_bps: float
    borrow_bps: float
    capital: float | None
    spread_bps: float | None
    against: str | None  # None for equal weights; or a symbol, a table's name, or none.
    cash: str | None  # None if it was not stated; or a currency, a table's name, or none.
    tables: list[str]  # The options that named a table, which an update needs again.
    reading: dict[str, Any]  # How the files were read, which an update follows.
    closes: str | None = None  # As-traded or adjusted, if the owner has said which.
    are_jumps_real: bool = False  # The owner has said that no suspect jump is a split or a bad price.
    financing_bps: float = 50.0
    past_only_fields: list[str] = field(default_factory=list)  # The owner has said that they use no later data.
    input_paths: list[str] = field(default_factory=list)  # The owner's files, which no program may read.
