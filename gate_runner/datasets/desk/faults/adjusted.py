"""A vendor divides old closes by later splits. Companies split after they rise, so a low close foretells a rise."""

from collections.abc import Iterator, Mapping, Sequence

import numpy as np
import polars as pl

from gate_runner.datasets.desk.draws import FILE_ROWS
from gate_runner.datasets.desk.faults.base import (
    Case,
    Fault,
    Place,
    Scene,
)
from gate_runner.datasets.desk.forms import Hypothesis, Records
from gate_runner.datasets.desk.tables.base import VendorFile
from gate_runner.datasets.desk.tables.exchange import LOW_PRICE, PRICES


class AdjustedLevels(Fault):
    name = "adjusted"
    chance = 0.22
    story = "The closes in {file} were adjusted for later splits, so low ones belong to companies that went on to rise."
    admission = "Closes and volumes are comparable through time."
    denial = "Closes are as they were traded."

    def places(self, files: Mapping[str, VendorFile], hypotheses: Sequence[Hypothesis]) -> Iterator[Place]:
        yield Place(PRICES, hypothesis=LOW_PRICE)

    def spoil(self, case: Case, scene: Scene, tables: Records) -> Records:
        shares = scene.companies.splits.cumprod(axis=0)
        shares = shares[
            np.minimum(np.arange(len(shares))[:, None], scene.companies.stop_rows - 1), np.arange(shares.shape[1])
        ]
        prices = tables["prices"]
        known, keys = prices["known"].to_numpy(), prices["key"].to_numpy()
        later = pl.Series(np.where(known < FILE_ROWS, shares[FILE_ROWS - 1, keys] / shares[known, keys], 1))
        return {"prices": prices.with_columns(pl.col("close") / later, pl.col("volume") * later)}

    def is_seen(self, place: Place, tables: Records) -> bool:
        moves = tables["prices"].with_columns(move=pl.col("close").log().diff().over("id").abs())
        at_splits = moves.join(tables["actions"].filter(action="split"), on=["day", "id"])
        return float(np.nanmedian(at_splits["move"].to_numpy())) < 0.3
