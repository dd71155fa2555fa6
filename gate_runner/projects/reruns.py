"""A project's trials are run again, if its cash or its open rows have changed. Each keeps its number and key."""

from dataclasses import replace

import numpy as np
from more_itertools import chunked

from gate_runner._runtime.progress import progress
from gate_runner.projects.ledger import Transaction
from gate_runner.projects.simulator import Simulator
from gate_runner.projects.trials import TRIALS_A_STEP, measured, runs_on


def restate(ledger: Transaction, old: Simulator, new: Simulator, *, has_new_rows: bool) -> None:
    """Give the `ledger`'s trials, which were run on the `old` simulator, their figures on the `new` one.

    A trial that cannot be run on new rows, such as a table of values, still counts but has no figures.
    """
    trials, restated = ledger.trials(), []
    blank = np.full((1, len(new.data.market.dates)), np.nan)
    with progress("restating", "trials", len(trials)) as bar:
        for some in chunked(trials, TRIALS_A_STEP):
            returns = ledger.returns([trial.number for trial in some], len(old.data.market.dates))
            kept = [
                t.carried_over(own, old, new, has_new_rows=has_new_rows) for t, own in zip(some, returns, strict=True)
            ]
            runs = runs_on(new, [trial for trial, own in zip(some, kept, strict=True) if own is None], in_full=True)
            for trial, own in zip(some, kept, strict=True):
                restated.append(own or runs.get(trial.number) or measured([replace(trial, figures={})], blank, new)[0])
            bar.update(len(some))
    if restated:
        ledger.restate_trials(restated)
