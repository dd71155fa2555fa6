"""The benchmark's settings are declared here once.

The constructor's arguments, the command line's options, the adapters' configs and what a record says about its making
all follow from this class. It imports no engine, so that `gate-runner --help` is instant.
"""

import os
from collections.abc import Mapping
from dataclasses import KW_ONLY, dataclass, field, fields
from pathlib import Path
from typing import Any, NamedTuple

RulesSource = str | os.PathLike[str] | Mapping[str, Any]


class Declaration(NamedTuple):
    name: str
    default: Any
    meaning: str
    written_as: Any  # Its type on the command line and in a config, where a table can only be a path.
    is_recorded: bool  # Tasks and results carry its value.


def _setting(default: Any, meaning: str, *, written_as: Any = None, is_recorded: bool = False) -> Any:
    return field(default=default, metadata={"meaning": meaning, "written_as": written_as, "is_recorded": is_recorded})


def _table(meaning: str) -> Any:
    """Declare a setting that takes a file's path or, in Python, an Arrow table or a Polars or pandas frame."""
    return _setting(None, meaning, written_as=Path | None)


@dataclass(frozen=True)
class Settings:
    seed: int = _setting(17, "Orders the tasks, and makes the generated markets.", is_recorded=True)
    windows: int = _setting(8, "Hidden windows a task: even, 4 to 20.", is_recorded=True)
    window_days: int = _setting(42, "Sessions a window: 20 to 5,000.", is_recorded=True)
    dataset: str = _setting("synthetic", "A name from `gate-runner data list`.", is_recorded=True)
    data_path: object = _table("Your own panel of prices, in place of a dataset.")
    rules: RulesSource | None = _setting(
        None,
        "A rule set, such as strict or factor, or a TOML file that overrides one. By default, the dataset's.",
        written_as=str | None,
        is_recorded=True,
    )
    _: KW_ONLY
    rates_path: object = _table("Short rates for your own panel of EURXXX symbols.")
    blind: bool = _setting(False, "Hide dates, sources and symbols in briefs.", is_recorded=True)
    difficulty: float | None = _setting(
        None, "Where each task has its own market: 0 (strong edges) to 1 (faint); by default 0.5.", is_recorded=True
    )
    date_order: str | None = _setting(None, "dmy, mdy or ymd, where your files' dates are ambiguous.")
    decimal: str | None = _setting(None, "point or comma, where your files' numbers are ambiguous.")
    answer_format: str = _setting(
        "raw",
        "raw: the whole reply is the answer. final: what follows the last </think>, or its last fenced block. "
        "last: the last JSON object after any thoughts.",
        is_recorded=True,
    )
    encoding: str | None = _setting(None, "Your text files' encoding, such as cp1252 or utf-16; by default UTF-8.")
    columns: str | Mapping[str, Any] | None = _setting(
        None,
        "Which of your panel's columns is which, by header or position from 1, as in date=Data,close=5.",
        written_as=str | None,
    )
    features_path: object = _table("Fundamentals or other data for formulas, by symbol and available_date.")
    actions_path: object = _table(
        "Splits, dividends and delisting returns for your own panel, by date and symbol; or none if its jumps are real."
    )
    closes: str | None = _setting(
        None, "as-traded, if no close in your own panel was divided by a later split or dividend; or adjusted."
    )
    periods_per_year: int | None = _setting(
        None,
        "Under factor and research: sessions a year, for annual figures. By default, the panel's own.",
        is_recorded=True,
    )
    spread_bps: float | None = _setting(None, "One spread for every trade, in place of the data's.", is_recorded=True)
    secret_var: str | None = _setting(
        None, "For generated or planted markets: an environment variable whose secret value makes them private."
    )
    plant: str | None = _setting(
        None,
        "Make each task a market of the panel's returns with random signs, and plant in it: edges, or none.",
        is_recorded=True,
    )

    @property
    def horizon(self) -> int:
        """Return a task's hidden sessions."""
        return self.windows * self.window_days

    @property
    def input_paths(self) -> list[Path]:
        """Return the user's files, which no command may overwrite."""
        return [value for value in vars(self).values() if isinstance(value, Path)]


DECLARATIONS = {
    setting.name: Declaration(
        setting.name,
        setting.default,
        setting.metadata["meaning"],
        setting.metadata["written_as"] or setting.type,
        setting.metadata["is_recorded"],
    )
    for setting in fields(Settings)
}
# A user's files, and how to read them. No record holds these.
PANEL_SETTINGS = tuple(
    name for name, setting in DECLARATIONS.items() if not setting.is_recorded and name != "secret_var"
)
