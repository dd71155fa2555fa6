"""Returns from another backtester, as trials on a project's open rows."""

import numpy as np

from gate_runner._runtime.kernels import Floats
from gate_runner.backtesting.history import History
from gate_runner.errors import GateRunnerError
from gate_runner.markets.panel import Dates
from gate_runner.projects.events import Seen, Unseen
from gate_runner.projects.ledger import NewTrial
from gate_runner.projects.simulator import Simulator
from gate_runner.projects.trials import ADDED, key_of, new_trials

SEEN, UNSEEN = "seen", "unseen"
# Returns with fewer periods a year than this share of the project's cannot be set beside its trials.
_MIN_FREQUENCY = 0.6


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
    """Each strategy of a user's `history`, compounded to the open rows. Later returns are dropped."""
    dates = simulator.data.market.dates
    returns = compounded(history.returns, history.dates, dates)
    if np.isnan(returns).all():
        raise GateRunnerError(f"there is no return in the project's open dates, {dates[0]} to {dates[-1]}")
    keys = [key_of(ADDED, values) for values in returns]
    records = [{"kind": ADDED, "name": name, "text": "returns from elsewhere"} for name in history.names]
    if history.periods_per_year >= _MIN_FREQUENCY * simulator.terms.periods_per_year:
        return new_trials(keys, records, returns, simulator)
    # They are kept and counted, with no figures to rank them by.
    unranked = new_trials(keys, records, np.full(returns.shape, np.nan), simulator)
    return [trial._replace(returns=values) for trial, values in zip(unranked, returns, strict=True)]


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
