"""A project's trials are run again, if its cash or its open rows have changed. Each keeps its number and key."""

from dataclasses import replace

import numpy as np
from more_itertools import chunked

from gate_runner._runtime.kernels import Floats
from gate_runner._runtime.progress import progress
from gate_runner.projects.ledger import Transaction
from gate_runner.projects.likeness import sketch_of
from gate_runner.projects.simulator import Simulator
from gate_runner.projects.trials import TRIALS_A_STEP, NewTrial, Trial, measured, runs_on


def restate(
    ledger: Transaction, old: Simulator, new: Simulator, *, has_new_rows: bool, keeps_old_rows: bool = False
) -> None:
    """Give the `ledger`'s trials, which were run on the `old` simulator, their figures on the `new` one.

    A trial that cannot be run on new rows, such as a table of values, still counts but has no figures. If the new
    simulator `keeps_old_rows` and only adds dates or fields, such a trial keeps its returns.
    """
    trials, restated = ledger.trials(), []
    rows = len(old.data.market.dates)
    # New fields change no formula, but a program is sent them all.
    only_programs = keeps_old_rows and len(new.data.market.dates) == rows
    if only_programs and all(trial.libraries is None for trial in trials):
        return

    def carried(trial: Trial, returns: Floats) -> NewTrial | None:
        if only_programs and trial.libraries is None:
            return NewTrial(trial, returns, sketch_of(returns))
        return trial.carried_over(returns, old, new, has_new_rows=has_new_rows)

    def not_run(trial: Trial, returns: Floats) -> NewTrial:
        padded = np.full((1, len(new.data.market.dates)), np.nan)
        if not keeps_old_rows:
            return measured([replace(trial, figures={}, caps=None)], padded, new)[0]
        padded[0, :rows] = returns
        return measured([trial], padded, new)[0]

    with progress("restating", "trials", len(trials)) as bar:
        for some in chunked(trials, TRIALS_A_STEP):
            returns = ledger.returns([trial.number for trial in some], rows)
            kept = [carried(trial, own) for trial, own in zip(some, returns, strict=True)]
            runs = runs_on(new, [trial for trial, own in zip(some, kept, strict=True) if own is None], in_full=True)
            for trial, own, earlier in zip(some, kept, returns, strict=True):
                restated.append(own or runs.get(trial.number) or not_run(trial, earlier))
            bar.update(len(some))
    if restated:
        ledger.restate_trials(restated)
