"""A vendor fills in the years before its product existed, and knows by then what happened in them."""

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


class Backfill(Fault):
    name = "backfill"
    chance = 0.6
    story = "The early years of {file} were filled in later, and their {column} leans towards what followed."
    admission = "History from before the launch of this product was reconstructed."
    denial = "Every row was collected at the time."

    def places(self, files: Mapping[str, VendorFile], hypotheses: Sequence[Hypothesis]) -> Iterator[Place]:
        return own_sources(files, hypotheses)

    def spoil(self, case: Case, scene: Scene, tables: Records) -> Records:
        launch = int(scene.draws.traits().uniform(0.55, 0.85) * FILE_ROWS)
        table = tables[case.place.file.name]
        table = with_hindsight(case, scene, table, table["known"].to_numpy() < launch)
        return {case.place.file.name: table.with_columns(pl.col("loaded").clip(lower_bound=launch))}

    def is_seen(self, place: Place, tables: Records) -> bool:
        loaded = tables[place.file.name]["loaded"]
        return bool(loaded.unique_counts().to_numpy().max() > len(loaded) / 4)
