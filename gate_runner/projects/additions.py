"""Returns from another backtester become trials on a project's open rows here."""

from dataclasses import dataclass, replace

import numpy as np

from gate_runner._runtime.kernels import Floats
from gate_runner.backtesting.history import History
from gate_runner.errors import GateRunnerError
from gate_runner.markets.panel import Dates
from gate_runner.projects.events import Seen, Unseen
from gate_runner.projects.simulator import Simulator
from gate_runner.projects.trials import NewTrial, Trial, key_of, measured

SEEN, UNSEEN = "seen", "unseen"
# Returns with fewer periods a year than this share of the project's cannot be set beside its trials.
_MIN_FREQUENCY = 0.6


@dataclass(frozen=True, kw_only=True)
class AddedTrial(Trial):
    """An added trial holds returns that another backtester gave."""

    kind: str = "added"
    verb = "added"
    text: str = "returns from elsewhere"

    @property
    def had_a_chance(self) -> bool:
        return True

    def carried_over(self, returns: Floats, old: Simulator, new: Simulator, *, has_new_rows: bool) -> NewTrial:
        moved = compounded(returns[None], old.data.market.dates, new.data.market.dates)
        return _measured([replace(self, figures={})], moved, new, can_rank=bool(self.figures["sessions"]))[0]


def exposure_of(history: History, sealed: Dates, statement: str | None, author: str) -> Seen | Unseen | None:
    """Return the event for returns that run into the `sealed` dates, or past them. It takes the user's `statement`."""
    last = history.dates[~np.isnan(history.returns).all(axis=0)][-1]
    if last < sealed[0]:
        return None
    if statement is None:
        raise GateRunnerError(
            f"the returns run to {last}, but the dates from {sealed[0]} on are sealed, and cannot test what was chosen "
            f"with them: pass --sealed-dates {SEEN} to give those dates up, or --sealed-dates {UNSEEN} if nobody has "
            "looked at those returns or at figures that include them"
        )
    return Seen(str(last), author) if statement == SEEN else Unseen(str(last), author)


def added_trials(history: History, simulator: Simulator) -> list[NewTrial]:
    """Return a trial for each strategy of a user's `history`, compounded to the open rows.

    Later returns are dropped.
    """
    dates = simulator.data.market.dates
    returns = compounded(history.returns, history.dates, dates)
    if np.isnan(returns).all():
        raise GateRunnerError(f"there is no return in the project's open dates, {dates[0]} to {dates[-1]}")
    trials = [
        AddedTrial(key=key_of(AddedTrial.kind, own), name=name)
        for name, own in zip(history.names, returns, strict=True)
    ]
    can_rank = history.periods_per_year >= _MIN_FREQUENCY * simulator.terms.periods_per_year
    return _measured(trials, returns, simulator, can_rank=can_rank)


def _measured(trials: list[AddedTrial], returns: Floats, simulator: Simulator, *, can_rank: bool) -> list[NewTrial]:
    """Return the `trials` with their `returns`. Any that are too sparse to rank get no figures."""
    found = measured(trials, returns if can_rank else np.full(returns.shape, np.nan), simulator)
    return [new._replace(returns=own) for new, own in zip(found, returns, strict=True)]


def compounded(returns: Floats, own_dates: Dates, dates: Dates) -> Floats:
    """Compound `returns`, which are by [strategy, one of `own_dates`], to the periods that end on `dates`."""
    rows = dates.searchsorted(own_dates)
    is_inside = (rows > 0) & (rows < len(dates))
    result = np.full((len(returns), len(dates)), np.nan)
    for placed, own in zip(result, returns, strict=True):
        is_known = is_inside & ~np.isnan(own)
        growth = np.ones(len(dates))
        np.multiply.at(growth, rows[is_known], 1 + own[is_known])
        placed[rows[is_known]] = growth[rows[is_known]] - 1
    return result
