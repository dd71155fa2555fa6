"""The start of a factor brief: the market as it stood before the cutoff."""

import csv
import io

import numpy as np

from gate_runner.arrays import median
from gate_runner.markets.dataset import Dataset
from gate_runner.markets.fields import Fields
from gate_runner.markets.panel import YEAR
from gate_runner.plans import collect_as_written
from gate_runner.strategies.factors.operators import FUNCTIONS
from gate_runner.strategies.factors.parser import Vocabulary
from gate_runner.strategies.factors.parts import applied, field
from gate_runner.strategies.factors.signals import signal_frame

_MOST_LISTED_ASSETS = 60
_MOST_LISTED_FIELDS = 6
_UNLISTED_FIELDS = ("open", "high", "low", "close", "returns")


def overview(dataset: Dataset, fields: Fields, cutoff: int, *, blind: bool) -> list[str]:
    """Only assets that have a close now are counted: one that lists later is not yet known."""
    listed = np.isfinite(fields.grid("close")[cutoff - 1])
    spreads = fields.market.spread_bps[cutoff - 1, listed]
    return [
        "## Market",
        *([] if blind else [f"Data: {dataset.source}, up to {fields.market.dates[cutoff - 1]}."]),
        f"{listed.sum()} assets, {cutoff} rows of history, about {dataset.calendar} sessions a year. "
        f"Median spread: {median(spreads):.1f} bp.",
    ]


def asset_table(
    dataset: Dataset, fields: Fields, vocabulary: Vocabulary, as_of_index: int, *, blind: bool
) -> list[str]:
    cutoff = dataset.locate(as_of_index)[1]
    year = min(dataset.calendar, YEAR, cutoff - 1)
    month = max(6, year // 12)
    others = [name for name in vocabulary.fields if name not in _UNLISTED_FIELDS][:_MOST_LISTED_FIELDS]
    shown = [
        applied(FUNCTIONS["ts_return"], field("close"), days=year),
        applied(FUNCTIONS["ts_return"], field("close"), days=month),
        applied(FUNCTIONS["ts_std_dev"], field("returns"), days=month),
        *map(field, others),
    ]
    (frame,) = collect_as_written([signal_frame(fields, {part.text: part for part in shown}, cutoff - 1, cutoff)])
    values = frame.drop("date", "symbol").to_numpy()

    listed = np.flatnonzero(np.isfinite(fields.grid("close")[cutoff - 1]))
    lines = ["Some signals' latest values:"]
    if len(listed) > _MOST_LISTED_ASSETS:
        by_return = listed[values[listed, 0].argsort(kind="stable")]
        listed = np.sort(by_return[np.linspace(0, len(listed) - 1, _MOST_LISTED_ASSETS).astype(int)])
        lines = [f"Some signals' latest values, for {len(listed)} assets spread over the first one's range:"]
    names = [fields.market.symbols[asset] for asset in listed]
    if blind:
        listed = np.random.default_rng([dataset.seed, as_of_index]).permutation(listed)
        names = [f"A{number:02d}" for number in range(1, len(listed) + 1)]

    text = io.StringIO()
    writer = csv.writer(text, lineterminator="\n")
    writer.writerow(["symbol", *(part.text for part in shown)])
    for name, row in zip(names, values[listed], strict=True):
        writer.writerow([name, *(f"{value:.3g}" if np.isfinite(value) else "null" for value in row)])
    return [*lines, text.getvalue()]
