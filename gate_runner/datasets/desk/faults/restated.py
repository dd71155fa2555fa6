"""A vendor writes restated figures over the first ones, under the first date."""

from collections.abc import Iterator, Mapping, Sequence

import polars as pl

from gate_runner.datasets.desk.draws import FILE_ROWS
from gate_runner.datasets.desk.faults.base import (
    Case,
    Fault,
    Place,
    Scene,
    own_sources,
    with_hindsight,
)
from gate_runner.datasets.desk.forms import Hypothesis, Records
from gate_runner.datasets.desk.tables.base import VendorFile


class Restated(Fault):
    name = "restated"
    chance = 0.7
    story = "In {file}, restated values of {column} were written over the first ones."
    admission = "Earlier rows are kept in line with the latest figures."
    denial = "Each row shows the figures as they were first reported."

    def places(self, files: Mapping[str, VendorFile], hypotheses: Sequence[Hypothesis]) -> Iterator[Place]:
        return (place for place in own_sources(files, hypotheses) if place.file.has_periods)

    def spoil(self, case: Case, scene: Scene, tables: Records) -> Records:
        table = tables[case.place.file.name]
        is_overwritten = (pl.col("restated") < FILE_ROWS).fill_null(False)
        table = with_hindsight(case, scene, table, table.select(is_overwritten).to_series().to_numpy())
        table = table.with_columns(
            loaded=pl.when(is_overwritten).then("restated").otherwise("loaded"),
            correction=pl.when(is_overwritten).then(0.0).otherwise("correction"),
        )
        return {case.place.file.name: table}

    def is_seen(self, place: Place, tables: Records) -> bool:
        table = tables[place.file.name]
        return 0.1 < float((table["loaded"] > table["day"]).to_numpy().mean()) < 0.45
