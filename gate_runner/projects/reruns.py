"""Running a project's trials again, once its cash or its open rows have changed. Each keeps its number and its key."""

from functools import cache

import numpy as np
from more_itertools import chunked

from gate_runner._runtime.kernels import Floats
from gate_runner._runtime.progress import progress
from gate_runner.errors import GateRunnerError
from gate_runner.ingest.sheet import ReadOptions
from gate_runner.projects import studies
from gate_runner.projects.additions import compounded
from gate_runner.projects.ledger import NewTrial, Record, Transaction
from gate_runner.projects.simulator import Simulator
from gate_runner.projects.trials import (
    ADDED,
    BACKTEST,
    FIGURES,
    STUDY,
    backtests,
    new_trials,
    parsed_strategy,
    written_strategy,
)
from gate_runner.tools.study import Outcomes

_TRIALS_A_STEP = 256


def restate(ledger: Transaction, old: Simulator, new: Simulator, *, has_new_rows: bool) -> None:
    """Give the `ledger`'s trials, which were run on the `old` simulator, their figures on the `new` one.

    A trial that cannot be run on new rows, such as a table of values, still counts but has no figures.
    """
    records, keys = ledger.trials(), ledger.keys()
    old_dates, dates = old.data.market.dates, new.data.market.dates
    outcomes = cache(lambda lag: Outcomes.of(new.panel.fields, new.terms.periods_per_year, lag, None))

    def with_returns(returns: Floats | None) -> NewTrial:
        return new_trials([""], [{}], np.full((1, len(dates)), np.nan) if returns is None else returns, new)[0]

    def rerun(record: Record) -> NewTrial:
        returns = ledger.returns([record["trial"]], len(old_dates))
        if record["kind"] == ADDED:
            returns = compounded(returns, old_dates, dates)
            # Returns that are too sparse to rank were stored with no sessions.
            return with_returns(returns if record["sessions"] else None)._replace(returns=returns[0])
        if record["kind"] == STUDY and not has_new_rows:
            trial = with_returns(returns - _interest(old) + _interest(new))
            return trial._replace(record=trial.record | {name: record[name] for name in ("ic", "ic_t")})
        if record["kind"] == STUDY:
            try:
                signal = studies.read_signal(record["name"], record["text"], new, record["lag"], ReadOptions())
                (result,) = studies.studied([signal], outcomes(record["lag"]), new)
            except GateRunnerError:
                return with_returns(None)
            return with_returns(None) if isinstance(result, str) else result.trial
        return with_returns(None)

    trials = []
    with progress("restating", "trials", len(records)) as bar:
        for some in chunked(records, _TRIALS_A_STEP):
            named = {str(record["trial"]): written_strategy(record) for record in some if _can_run(record, new)}
            run = dict(zip(named, backtests(new, named) if named else (), strict=True))
            for record in some:
                trial = run.get(str(record["trial"])) or rerun(record)
                kept = {name: value for name, value in record.items() if name not in ("trial", "sessions", *FIGURES)}
                trials.append(trial._replace(key=keys[record["trial"] - 1], record=trial.record | kept))
            bar.update(len(some))
    if trials:
        ledger.restate_trials(trials)


def _interest(simulator: Simulator) -> Floats | float:
    return 0.0 if simulator.cash is None else simulator.cash


def _can_run(record: Record, simulator: Simulator) -> bool:
    """Return whether a trial is a backtest whose fields the `simulator` still has."""
    if record["kind"] != BACKTEST:
        return False
    try:
        parsed_strategy(record["name"], written_strategy(record), simulator)
    except GateRunnerError:
        return False
    return True
