"""A ticker that one company gave up goes to another, so a join by today's tickers mixes their histories."""

from collections.abc import Iterator, Mapping, Sequence

import polars as pl

from gate_runner.datasets.desk.faults.base import (
    Case,
    Fault,
    Place,
    Scene,
)
from gate_runner.datasets.desk.forms import Hypothesis, Records
from gate_runner.datasets.desk.tables.base import VendorFile
from gate_runner.datasets.desk.tables.exchange import SECURITIES


class ReusedTickers(Fault):
    name = "reused_tickers"
    chance = 0.5
    invents = False
    story = "Tickers in {file} pass from one company to another."
    admission = "The exchange may give a ticker out again."
    denial = "A ticker is never given out twice."

    def places(self, files: Mapping[str, VendorFile], hypotheses: Sequence[Hypothesis]) -> Iterator[Place]:
        yield Place(SECURITIES)

    def spoil(self, case: Case, scene: Scene, tables: Records) -> Records:
        held: dict[int, int] = {}
        freed: list[int] = []
        tickers = []
        for key, fresh in tables["securities"].select("key", "ticker").iter_rows():
            tickers.append(freed.pop() if freed and key in held else fresh)
            if key in held:
                freed.append(held[key])
            held[key] = tickers[-1]
        return {"securities": tables["securities"].with_columns(ticker=pl.Series(tickers))}

    def is_seen(self, place: Place, tables: Records) -> bool:
        return bool(tables["securities"]["ticker"].is_duplicated().any())
