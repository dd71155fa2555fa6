"""A vendor writes a row of nines where it has no value."""

from collections.abc import Iterator, Mapping, Sequence

import polars as pl

from gate_runner.datasets.desk.faults.base import (
    Case,
    Fault,
    Place,
    Scene,
    measured_columns,
)
from gate_runner.datasets.desk.forms import Hypothesis, Records
from gate_runner.datasets.desk.tables.base import VendorFile

_SHARE = 0.1


class MissingCodes(Fault):
    name = "missing_codes"
    chance = 0.7
    invents = False
    story = "In {file}, a row of nines stands for a missing {column}."
    admission = "A placeholder is used where a value is not available."
    denial = "There are no missing values."

    def places(self, files: Mapping[str, VendorFile], hypotheses: Sequence[Hypothesis]) -> Iterator[Place]:
        return measured_columns(files, hypotheses)

    def spoil(self, case: Case, scene: Scene, tables: Records) -> Records:
        assert case.place.column
        table, name = tables[case.place.file.name], case.place.column.name
        is_missing = pl.Series(scene.draws.each("random", table["known"].to_numpy()) < _SHARE)
        coded = pl.when(is_missing).then(self._code(case)).otherwise(name).alias(name)
        return {case.place.file.name: table.with_columns(coded)}

    def mend(self, case: Case) -> str:
        assert case.place.column
        return f'table = table.with_columns(pl.col("{case.place.column.name}").replace({self._code(case)}, None))'

    def is_seen(self, place: Place, tables: Records) -> bool:
        assert place.column
        values = tables[place.file.name][place.column.name]
        return bool(values.unique_counts().to_numpy().max() > len(values) / 20)

    def _code(self, case: Case) -> float:
        assert case.place.column
        return (10.0**case.place.column.digits - 1) * (-1 if case.place.column.is_signed else 1)
