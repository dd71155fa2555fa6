"""A project's open rows grow here: by dates that are spent, or by a new table of features."""

from dataclasses import replace
from datetime import date

import numpy as np

from gate_runner.errors import GateRunnerError
from gate_runner.ingest.adjustment import UNADJUSTED
from gate_runner.ingest.features import with_features
from gate_runner.ingest.sheet import ReadOptions
from gate_runner.ingest.sources import read_sheet
from gate_runner.markets.panel import Market
from gate_runner.projects.data import Data, Label, renumbered, without_unused, write_data
from gate_runner.projects.events import Opened
from gate_runner.projects.folder import OPEN_FILE
from gate_runner.projects.old_faults import require_sound
from gate_runner.projects.reruns import restate
from gate_runner.projects.seal import Seal, SealedFile


def unseal(seal: Seal, file: SealedFile, author: str) -> int:
    """Open the dates that this project has spent, and run its trials again on them. Return how many they are."""
    looks = seal.looks()
    dates = looks.dates[(looks.dates >= looks.first_sealed) & (looks.dates <= np.datetime64(looks.known_until or None))]
    if not len(dates):
        raise GateRunnerError(
            "no sealed date is spent: dates can be opened once their looks are over, or they are seen"
        )
    for look in looks.made:
        if looks.outcome(look.look) is None and looks.has_ended(look.round):
            raise GateRunnerError(f"look {look.look} was cut short: run gate-runner project confirm --look {look.look}")
    file.require_current(looks, file.data)
    file.require_known(looks)
    require_sound(file.label, file.data, looks)
    old = seal.open_rows(looks)
    opened = rows_until(file.data, old.data.market, str(dates[-1]))
    new = replace(old, data=opened.under(looks.terms))
    if any(jump.row >= len(old.data.market.dates) for jump in new.data.market.jumps):
        raise GateRunnerError(
            "the spent dates have a jump that looks like a split, which would spoil every trial: list the splits with "
            "gate-runner project update --replace all, or run gate-runner project state --actions-path none if the "
            "jumps are real"
        )
    seal.list_uses(file, None)
    with seal.ledger.writing() as ledger:
        restate(ledger, old, new, has_new_rows=True, keeps_old_rows=True)
        # The ledger says how many of the file's rows count, so a kill after this step does no harm.
        write_data(opened, seal.folder / OPEN_FILE, Label(f"{looks.terms.identifier} open"))
        ledger.add_event(Opened(str(dates[-1]), author))
    return len(dates)


def rows_until(whole: Data, opened: Market, last_date: str) -> Data:
    """Return the rows of the `whole` up to `last_date`, as the open rows that follow on those that were `opened`."""
    data = whole.before(int(whole.market.dates.searchsorted(np.datetime64(last_date), "right")))
    market = without_unused(data.market)
    columns = dict(market.columns)
    # Before the first action, this field would tell of a later one.
    if UNADJUSTED not in opened.columns and np.array_equal(columns.get(UNADJUSTED, ()), market.close, equal_nan=True):
        del columns[UNADJUSTED]
    return replace(data, market=replace(market, columns=columns, notes=opened.notes))


def with_new_features(market: Market, source: object, reading: ReadOptions, before: date | None = None) -> Market:
    """Return the `market` with the fields of a table of features too. Any that it has already must be unchanged.

    With `before`, the table is read as if it ended the day before.
    """
    sheet = read_sheet(source, "features_path", replace(reading, columns=None, before=before), ("available_date",))
    read = with_features(replace(market, features={}), sheet)
    for name in sorted(read.features.keys() & market.features.keys()):
        grid = read.features[name]
        if name in market.groups:
            grid = renumbered(grid, read.group_labels[name], market.group_labels[name])
        if not np.allclose(grid, market.features[name], 1e-9, 0, equal_nan=True):
            raise GateRunnerError(
                f"the project has the field {name}, with other values: give the new column another name, or pass "
                "--replace all with the whole history"
            )
    new = {name: grid for name, grid in read.features.items() if name not in market.features}
    labels = {**read.group_labels, **market.group_labels}
    features = {**market.features, **new}
    return without_unused(replace(market, features=features, groups=frozenset(labels), group_labels=labels))
