"""A history from strategies in one of our languages, each run once through the panel."""

from dataclasses import replace

import numpy as np

from gate_runner.analysis.auditing.history import History, require_room
from gate_runner.analysis.auditing.panel import Panel
from gate_runner.errors import GateRunnerError, quoted
from gate_runner.progress import progress
from gate_runner.strategies.completion import strategy_text
from gate_runner.strategies.factors.backtest import DECISION_LAG
from gate_runner.strategies.language import Written


def history_of_strategies(strategies: dict[str, Written], panel: Panel) -> History:
    """By default they start after a year of warm-up, so that usual lookbacks all start together."""
    market = panel.dataset.market
    rules = panel.rules
    may_start_early = panel.start is not None and rules.language.takes_any_panel
    sessions = panel.sessions(DECISION_LAG if may_start_early else market.first_cutoff, len(market.dates))
    length = sessions.stop - sessions.start
    require_room(len(strategies), length)
    # To the engine, the whole run is one task with one window.
    engine = rules.language.engine(replace(panel.dataset, horizon=length), rules.execution, length)
    parsed = []
    for name, written in strategies.items():
        parsed.append(engine.parse(strategy_text(written)))
        if isinstance(parsed[-1], str):
            raise GateRunnerError(f"{quoted(name, 80)} is invalid under the rules {rules.name}: {parsed[-1]}")

    returns = np.empty((len(parsed), length))
    with progress("backtesting", "strategies", len(parsed)) as bar:
        for first in range(0, len(parsed), engine.batch_size):
            batch = parsed[first : first + engine.batch_size]
            tracks = engine.track(engine.pack(batch), [sessions.start], np.array([len(batch)]))
            returns[first : first + len(batch)] = np.concatenate([track.returns for track in tracks])
            bar.update(len(batch))
    fill = "the next close" if rules.execution.fill_lag else "that close"
    how = f"Under the rules {rules.name}, a strategy decides on one close and trades at {fill}."
    return panel.history(list(strategies), returns, sessions, how)
