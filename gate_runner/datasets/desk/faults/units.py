"""A vendor changes a column's unit for some companies, each on a day of its own."""

from collections.abc import Iterator, Mapping, Sequence

import numpy as np
import polars as pl

from gate_runner.datasets.desk.draws import FILE_ROWS
from gate_runner.datasets.desk.faults.base import (
    Case,
    Fault,
    Place,
    Scene,
    measured_columns,
)
from gate_runner.datasets.desk.forms import Hypothesis, Records
from gate_runner.datasets.desk.tables.base import VendorFile

_FACTOR = 1_000
_FAR = 80  # No value grows or shrinks by this much of itself.


class ChangeOfUnits(Fault):
    name = "units"
    chance = 0.7
    invents = False
    is_eval_only = True
    story = "In {file}, {column} becomes a thousand times as large for many companies."
    admission = "Some contributors have changed the scale in which they report."
    denial = "Units are the same throughout."

    def places(self, files: Mapping[str, VendorFile], hypotheses: Sequence[Hypothesis]) -> Iterator[Place]:
        return (
            place
            for place in measured_columns(files, hypotheses)
            if place.column and not place.column.is_signed and not place.file.has_times
        )

    def spoil(self, case: Case, scene: Scene, tables: Records) -> Records:
        assert case.place.column
        random, companies, table = scene.draws.traits(), scene.companies, tables[case.place.file.name]
        starts = np.where(random.random(companies.count) < 0.5, random.uniform(100, FILE_ROWS, companies.count), np.inf)
        starts[starts < companies.first_rows + 100] = np.inf
        factors = np.where(table["known"].to_numpy() >= starts[table["key"]], _FACTOR, 1)
        return {case.place.file.name: table.with_columns(pl.col(case.place.column.name) * factors)}

    def mend(self, case: Case) -> str:
        assert case.place.column
        column = f'pl.col("{case.place.column.name}")'
        is_larger = f'{column} > {_FAR} * {column}.first().over("id")'
        return f"table = table.with_columns(pl.when({is_larger}).then({column} / {_FACTOR}).otherwise({column}))"

    def is_seen(self, place: Place, tables: Records) -> bool:
        assert place.column
        column = pl.col(place.column.name)
        growth = (
            tables[place.file.name].group_by("id").agg(far=column.tail(5).median() > _FAR * column.head(5).median())
        )
        return float(growth["far"].fill_null(False).to_numpy().mean()) > 0.1
