"""A vendor repeats the last close of a company that it has no quote for, so that company seems to lag the others."""

from collections.abc import Iterator, Mapping, Sequence

import numpy as np
import polars as pl

from gate_runner.datasets.desk.faults.base import (
    Case,
    Fault,
    Place,
    Scene,
)
from gate_runner.datasets.desk.forms import Hypothesis, Records
from gate_runner.datasets.desk.tables.base import VendorFile
from gate_runner.datasets.desk.tables.exchange import CATCHING_UP, PRICES

_SHARE_OF_COMPANIES = 0.4
_SHARE_OF_DAYS = 0.8


class StaleCloses(Fault):
    name = "stale"
    chance = 0.22
    story = "Some companies' closes in {file} are repeated for days, so they seem to catch up with the others."
    admission = "Where no quote was received, the last one is carried forward."
    denial = "Every close is that of a trade on that day."

    def places(self, files: Mapping[str, VendorFile], hypotheses: Sequence[Hypothesis]) -> Iterator[Place]:
        yield Place(PRICES, hypothesis=CATCHING_UP)

    def spoil(self, case: Case, scene: Scene, tables: Records) -> Records:
        companies, prices = scene.companies, tables["prices"]
        is_thin = scene.draws.traits().random(companies.count) < _SHARE_OF_COMPANIES
        is_stale = is_thin & (scene.draws.grid("random", companies.count) < _SHARE_OF_DAYS)
        is_stale &= (
            (companies.splits == 1)
            & (companies.dividends == 0)
            & (np.arange(len(is_stale))[:, None] > companies.first_rows)
        )
        is_fresh = pl.Series(~is_stale[prices["known"].to_numpy(), prices["key"].to_numpy()])
        repeated = pl.when("is_fresh").then(pl.col("close", "market_value", "growth")).forward_fill().over("key")
        return {"prices": prices.with_columns(is_fresh=is_fresh).with_columns(repeated).drop("is_fresh")}

    def is_seen(self, place: Place, tables: Records) -> bool:
        return float(tables["prices"].select((pl.col("close").diff().over("id") == 0).mean()).item()) > 0.05
