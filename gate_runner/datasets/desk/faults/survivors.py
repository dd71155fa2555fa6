"""A vendor keeps only the companies that are still listed. Those that fell and are still here went on to recover."""

from collections.abc import Iterator, Mapping, Sequence

from gate_runner.datasets.desk.draws import FILE_ROWS
from gate_runner.datasets.desk.faults.base import (
    Case,
    Fault,
    Place,
    Scene,
)
from gate_runner.datasets.desk.forms import Hypothesis, Records
from gate_runner.datasets.desk.tables.base import VendorFile
from gate_runner.datasets.desk.tables.exchange import PRICES, REBOUND


class Survivors(Fault):
    name = "survivors"
    chance = 0.25
    is_eval_only = True
    companies_needed = 1.25
    story = "Companies that were delisted are missing from {file}, so those that fell seem to recover."
    admission = "The file covers the exchange's current members."
    denial = "Delisted companies are included."

    def places(self, files: Mapping[str, VendorFile], hypotheses: Sequence[Hypothesis]) -> Iterator[Place]:
        yield Place(PRICES, hypothesis=REBOUND)

    def spoil(self, case: Case, scene: Scene, tables: Records) -> Records:
        is_kept = scene.companies.stop_rows >= FILE_ROWS
        return {name: tables[name].filter(is_kept[tables[name]["key"]]) for name in ("prices", "actions", "securities")}

    def is_seen(self, place: Place, tables: Records) -> bool:
        return "delisted" not in tables["actions"]["action"]
