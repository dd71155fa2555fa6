"""A *form* is a way to turn tables into a signal. It reads a source, measures it, and may pass it along a path.

Each kind is one class. It gives its values on clean tables, and Python code that gives them from a task's files.
"""

import re
from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import polars as pl

from gate_runner._runtime.kernels import Flags, Floats, Integers

# Tables by name. Each has the row on which an event is `known`, in order, and the `key` of what it is about.
Records = Mapping[str, pl.DataFrame]
_MAX_SCORE = 3.0


class View(NamedTuple):
    """A view holds all that a form may read."""

    records: Records
    is_listed: Flags  # By [row, asset].
    sectors: Integers


class Form(ABC):
    @abstractmethod
    def values(self, view: View, rows: range) -> Floats:
        """Return what is known at the close of each of the `rows`, by [row, key], with NaN for nothing."""

    @abstractmethod
    def code(self) -> str:
        """Return an expression for today's values, in the functions of `program_parts.py`."""

    @property
    def tables(self) -> tuple[str, ...]:
        """Return the names of the tables that it reads."""
        return tuple(dict.fromkeys(name for part in self._parts() for name in part.tables))

    @property
    def source(self) -> "Measure | None":
        """Return the measure through which a company's own rows move its own signal, if there is one."""
        return self._parts()[0].source

    def scores(self, view: View, rows: range) -> Floats:
        """Return the values as standard scores among the listed companies, with 0 where there is none."""
        values = self.values(view, rows)
        is_known = np.isfinite(values) & view.is_listed[rows]
        counts = is_known.sum(axis=1, keepdims=True).clip(min=1)

        def centred(grid: Floats) -> Floats:
            grid = np.where(is_known, grid, 0)
            return np.where(is_known, grid - grid.sum(axis=1, keepdims=True) / counts, 0)

        gaps = centred(values)
        deviations = np.sqrt(np.square(gaps).sum(axis=1, keepdims=True) / counts)
        return centred((gaps / np.where(deviations > 0, deviations, np.inf)).clip(-_MAX_SCORE, _MAX_SCORE))

    def _parts(self) -> list["Form"]:
        return [value for value in vars(self).values() if isinstance(value, Form)]


@dataclass(frozen=True)
class Measure(Form):
    """A measure reads one `table`. Its `expression` is SQL, which gives a number for each of the table's rows."""

    table: str
    expression: str

    @property
    def tables(self) -> tuple[str, ...]:
        return (self.table,)

    @property
    def source(self) -> "Measure":
        return self

    @property
    def first_column(self) -> str:
        return str(re.findall(r"\b[a-z_]+\b(?!\()", self.expression)[0])

    def events(self, view: View) -> tuple[Integers, Integers, Floats]:
        """Return the row, the key and the value of each event that has a value."""
        table = view.records[self.table].select("known", "key", value=pl.sql_expr(self.expression).cast(pl.Float64))
        known, keys, values = (column.to_numpy() for column in table.filter(pl.col("value").is_finite()))
        return known, keys, values

    def _latest(self, view: View, *row_sets: Integers) -> list[Floats]:
        known, keys, values = self.events(view)
        grids = []
        for rows in row_sets:
            places = np.full((len(rows) + 1, max(len(view.sectors), keys.max(initial=0) + 1)), -1)
            np.maximum.at(places, (rows.searchsorted(known), keys), np.arange(len(keys)))
            grids.append(np.append(values, np.nan)[np.maximum.accumulate(places[:-1])])
        return grids


@dataclass(frozen=True)
class Latest(Measure):
    """This is the value in the latest row."""

    def values(self, view: View, rows: range) -> Floats:
        return self._latest(view, np.array(rows))[0]

    def code(self) -> str:
        return f'latest({self.table}, "{self.expression}", today)'


@dataclass(frozen=True)
class Change(Measure):
    """This is the latest value, less the one that was the latest so many `weeks` before."""

    weeks: int

    def values(self, view: View, rows: range) -> Floats:
        now, before = self._latest(view, np.array(rows), np.array(rows) - 5 * self.weeks)
        return now - before

    def code(self) -> str:
        return f'change({self.table}, "{self.expression}", today, weeks={self.weeks})'


@dataclass(frozen=True)
class Fading(Measure):
    """This is the sum of all events' values, each halved for every so many `weeks` of its age."""

    weeks: int

    def values(self, view: View, rows: range) -> Floats:
        known, keys, values = self.events(view)
        decay = 0.5 ** (1 / (5 * self.weeks))
        places = np.array(rows).searchsorted(known)
        sums = np.zeros((len(rows) + 1, max(len(view.sectors), keys.max(initial=0) + 1)))
        np.add.at(sums, (places, keys), values * decay ** (rows.start + places * rows.step - known).clip(min=0))
        for place in range(1, len(rows)):
            sums[place] += decay**rows.step * sums[place - 1]
        return sums[:-1]

    def code(self) -> str:
        return f'fading({self.table}, "{self.expression}", today, weeks={self.weeks})'


@dataclass(frozen=True)
class Ratio(Form):
    top: Form
    bottom: Form

    def values(self, view: View, rows: range) -> Floats:
        with np.errstate(divide="ignore", invalid="ignore"):
            return self.top.values(view, rows) / self.bottom.values(view, rows)

    def code(self) -> str:
        return f"({self.top.code()} / {self.bottom.code()})"


@dataclass(frozen=True)
class Through(Form):
    """This passes a `form` along `links`, a table that gives each company a `weight` on the `other` end of a link."""

    links: str
    form: Form

    @property
    def tables(self) -> tuple[str, ...]:
        return (self.links, *self.form.tables)

    @property
    def source(self) -> None:
        return None

    def values(self, view: View, rows: range) -> Floats:
        links = view.records[self.links].select("known", "key", "other", "weight")
        known, keys, others, weights = (column.to_numpy() for column in links)
        values = self.form.values(view, rows)
        values = np.pad(values, ((0, 0), (0, max(0, others.max() + 1 - values.shape[1]))))[:, others]
        sums = np.zeros((len(view.sectors), len(rows)))
        np.add.at(sums, keys, np.where(np.isfinite(values) & (np.array(rows)[:, None] >= known), values * weights, 0).T)
        first_rows = np.full(len(sums), np.inf)
        np.minimum.at(first_rows, keys, known)
        return np.where(np.array(rows)[:, None] >= first_rows, sums.T, np.nan)

    def code(self) -> str:
        return f"through({self.links}, {self.form.code()})"


@dataclass(frozen=True)
class BehindPeers(Form):
    """This is the mean of a `form` over a company's sector, less the company's own value."""

    form: Form

    def values(self, view: View, rows: range) -> Floats:
        values = np.where(view.is_listed[rows], self.form.values(view, rows), np.nan)
        for sector in np.unique(view.sectors):
            own = values[:, view.sectors == sector]
            means = np.nansum(own, axis=1) / np.isfinite(own).sum(axis=1).clip(min=1)
            values[:, view.sectors == sector] = means[:, None] - own
        return values

    def code(self) -> str:
        return f"behind_peers({self.form.code()}, securities, listed)"


@dataclass(frozen=True)
class Among(Form):
    """This is a `form` for the half of the companies whose `condition` is high, or else low. The rest have none."""

    form: Form
    condition: Form
    is_high: bool

    def values(self, view: View, rows: range) -> Floats:
        return np.where(self.half(view, rows), self.form.values(view, rows), np.nan)

    def half(self, view: View, rows: range) -> Flags:
        """Return which companies meet the condition, by [row, asset]."""
        values = self.condition.values(view, rows) * (1 if self.is_high else -1)
        values = np.where(view.is_listed[rows] & np.isfinite(values), values, np.nan)
        middles = (np.isfinite(values).sum(axis=1, keepdims=True) - 1).clip(min=0) // 2
        is_above: Flags = values > np.take_along_axis(np.sort(values, axis=1), middles, axis=1)
        return is_above

    def code(self) -> str:
        return f"among({self.form.code()}, {'' if self.is_high else '-'}{self.condition.code()}, listed)"


class Hypothesis(NamedTuple):
    """A hypothesis is a `form` with the `sign` that its `reason` suggests."""

    name: str
    reason: str
    form: Form
    sign: int = 1

    def scores(self, view: View, rows: range) -> Floats:
        """Return the standard scores of the signal, by [row, asset]."""
        return self.sign * self.form.scores(view, rows)


def past_return(weeks: int) -> Change:
    """Return the form of a company's return over so many `weeks`."""
    return Change("prices", "ln(market_value)", weeks)


MARKET_VALUE = Latest("prices", "market_value")
