"""A *trial* is one thing that was tried on a project's open rows. Each kind of trial is a subclass of `Trial`."""

import hashlib
import math
from collections.abc import Sequence
from dataclasses import dataclass, field, fields, replace
from itertools import groupby
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np
import pyarrow as pa
from more_itertools import chunked

from gate_runner._runtime.kernels import Floats
from gate_runner.backtesting.caps import CapReport
from gate_runner.backtesting.history import MIN_PERIODS, History
from gate_runner.grading.sharpe import shape_of
from gate_runner.grading.track import drawdowns
from gate_runner.languages.base import Written
from gate_runner.projects.likeness import sketch_of
from gate_runner.projects.simulator import Simulator
from gate_runner.tools.tool import Figures
from gate_runner.verdicts.evidence import weigh

FIGURES = ("sharpe", "residual_sharpe", "beta", "annual_return", "max_drawdown", "turnover", "ic", "ic_t")
_SCHEMA = pa.schema(
    {
        "trial": pa.int64(),
        **dict.fromkeys(("kind", "name", "text"), pa.string()),
        "sessions": pa.int64(),
        **dict.fromkeys(FIGURES, pa.float64()),
        "size_kept": pa.float64(),
        **dict.fromkeys(("cap_warning", "caps"), pa.string()),
        **dict.fromkeys(("author", "note", "time"), pa.string()),
    }
)
# A long sweep is run and stored in steps, so that a kill loses little work.
TRIALS_A_STEP = 256


@dataclass(frozen=True, kw_only=True)
class Trial:
    """A trial holds what the ledger keeps of one try, but for its returns.

    A subclass gives `kind` a default of its own, under which it is stored, and may add fields that JSON can hold.
    """

    kind: str
    verb: ClassVar[str] = "of another kind"  # What `status` says was done.
    is_before_costs: ClassVar[bool] = False
    _classes: ClassVar[dict[str, type["Trial"]]] = {}

    key: str  # A repeat has the same.
    name: str
    text: str
    figures: Figures = field(default_factory=dict)  # `sessions`, and those of `FIGURES` that it has.
    libraries: dict[str, str] | None = None  # For a program: the versions of Python and of what it imported.
    caps: dict[str, Any] | None = None  # For a portfolio that has any: its `CapReport`, as a dict.
    number: int = 0  # The ledger gives it this and the next three.
    author: str = ""
    note: str = ""
    time: str = ""

    def __init_subclass__(cls) -> None:
        Trial._classes[vars(cls)["kind"]] = cls

    @staticmethod
    def stored_as(record: dict[str, Any], key: str, number: int) -> "Trial":
        """Return the trial of a ledger's `record`. One of a kind that is not known still counts."""
        kind = Trial._classes.get(record["kind"], Trial)
        own = {item.name: record[item.name] for item in fields(kind) if item.name in record}
        figures = {name: record[name] for name in ("sessions", *FIGURES) if name in record}
        return kind(**own, key=key, number=number, figures=figures)

    @property
    def record(self) -> dict[str, Any]:
        """Return the trial as the ledger stores it, with no NaN, and with text that Arrow can hold."""
        own = {
            name: value
            for name, value in vars(self).items()
            if name not in ("key", "number", "figures") and value is not None
        }
        return {name: _storable(value) for name, value in (own | self.figures).items()}

    @property
    def cap_report(self) -> CapReport | None:
        """Return what its portfolio's caps did, if it has any."""
        return None if self.caps is None else CapReport.stored_as(self.caps)

    @property
    def merit(self) -> float | None:
        """Return the figure by which it is ranked, if it can be. As in an audit, a short lucky run does not lead."""
        sharpe = self.figures.get("residual_sharpe")
        return None if sharpe is None else float(sharpe) * math.sqrt(self.figures["sessions"])

    @property
    def had_a_chance(self) -> bool:
        """Return whether it counts towards luck. A strategy that never traded had no chance to be lucky."""
        return bool(self.figures["sessions"])

    @property
    def description(self) -> str:
        """Return a few words on what was tried."""
        return self.name

    @property
    def blind_description(self) -> str:
        """Return a few words on what was tried, without the trial's name, which may hold a date or a symbol."""
        return self.text

    @property
    def strategy(self) -> Written | None:
        """Return the strategy that `confirm` can test, if the trial has one."""
        return None

    def can_run_on(self, simulator: Simulator) -> bool:
        """Return whether it can be run again on the rows of a `simulator`, such as those of a placebo."""
        return False

    @classmethod
    def run_again(cls, trials: Sequence[Self], simulator: Simulator, *, in_full: bool) -> Sequence["NewTrial | None"]:
        """Return what `trials` that can run on the `simulator` give there. Unless `in_full`, only returns matter."""
        raise NotImplementedError

    def carried_over(self, returns: Floats, old: Simulator, new: Simulator, *, has_new_rows: bool) -> "NewTrial | None":
        """Return it on a `new` simulator, from its `returns` on the `old` one; or None if they cannot tell."""
        return None


class NewTrial(NamedTuple):
    """A new trial has its figures and its returns, and is ready for the ledger."""

    trial: Trial
    returns: Floats  # By open row; NaN where it has none.
    sketch: bytes


def ranked(trials: Sequence[Trial]) -> list[Trial]:
    """Return those of the `trials` that can be ranked, the best first."""
    return sorted((trial for trial in trials if trial.merit is not None), key=lambda trial: -(trial.merit or 0))


def trial_table(trials: Sequence[Trial]) -> pa.Table:
    """Return a table with a row for each of the `trials`."""
    rows = [vars(trial) | trial.figures | {"trial": trial.number} | _cap_columns(trial.cap_report) for trial in trials]
    table = pa.Table.from_pylist(rows, _SCHEMA)
    return table.set_column(len(_SCHEMA) - 1, "time", table["time"].cast(pa.timestamp("s", "UTC")))


def _cap_columns(report: CapReport | None) -> Figures:
    if report is None:
        return {}
    sentences = _storable(" ".join(report.sentences)) or None
    return {"size_kept": report.figures.get("size_kept"), "cap_warning": report.first_line, "caps": sentences}


def key_of(kind: str, *parts: str | Floats) -> str:
    """Return what a repeat of a trial shares with it, given its `kind` and the `parts` that define it."""
    digest = hashlib.sha256(kind.encode())
    for part in parts:
        digest.update(
            part.encode() if isinstance(part, str) else np.nan_to_num(part + 0.0, nan=np.inf).astype("<f8").data
        )
        digest.update(b"\0")
    return digest.hexdigest()[:32]


def measured(trials: Sequence[Trial], returns: Floats, simulator: Simulator) -> list[NewTrial]:
    """Return the `trials` with the figures of their `returns`, which are by [trial, open row]."""
    figures = figures_of(simulator.history([trial.key for trial in trials], returns))
    return [
        NewTrial(replace(trial, figures=trial.figures | own), values, sketch_of(values))
        for trial, own, values in zip(trials, figures, returns, strict=True)
    ]


def runs_on(simulator: Simulator, trials: Sequence[Trial], *, in_full: bool) -> dict[int, NewTrial]:
    """Return what each of the `trials` that can run on the `simulator` gives there, by its number."""
    runs = {}
    able = sorted((trial for trial in trials if trial.can_run_on(simulator)), key=lambda trial: trial.kind)
    for _, alike in groupby(able, type):
        for some in chunked(alike, TRIALS_A_STEP):
            for trial, run in zip(some, some[0].run_again(some, simulator, in_full=in_full), strict=True):
                if run is not None:
                    found = run.trial
                    renewed = replace(trial, figures=found.figures, libraries=found.libraries, caps=found.caps)
                    runs[trial.number] = run._replace(trial=renewed)
    return runs


def figures_of(history: History) -> list[Figures]:
    """Return each strategy's yearly figures, where it has enough returns. Sharpe ratios are over any cash."""
    evidence = weigh(history)
    year = history.periods_per_year
    rows: list[Figures] = []
    for strategy, is_tested in enumerate(evidence.is_tested):
        life = history.life(strategy)
        returns = history.returns[strategy, life]
        rows.append({"sessions": len(life)})
        if len(life) >= MIN_PERIODS:
            excess = returns if history.cash is None else returns - history.cash.returns[life]
            rows[-1] |= {
                "sharpe": float(shape_of(excess).sharpe) * math.sqrt(year),
                "annual_return": returns.mean() * year,
                "max_drawdown": -drawdowns(returns).min(),
            }
        if is_tested:
            rows[-1]["residual_sharpe"] = evidence.shape.sharpe[strategy] * math.sqrt(year)
            rows[-1]["beta"] = evidence.beta[strategy] if history.benchmark else None
    return rows


def _storable(value: object) -> object:
    if isinstance(value, float):
        return float(value) if math.isfinite(value) else None
    return value.encode(errors="backslashreplace").decode() if isinstance(value, str) else value
