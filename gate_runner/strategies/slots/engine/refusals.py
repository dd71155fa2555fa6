"""What a grammar may declare but this engine cannot run. It is an error, and is never scored as something else."""

from gate_runner.arrays import Integers
from gate_runner.errors import GateRunnerError
from gate_runner.strategies.slots.columns import CODES, Strategies
from gate_runner.strategies.slots.engine.limits import MOST_HISTORY, history_of
from gate_runner.strategies.slots.engine.scan import EXITS
from gate_runner.strategies.slots.engine.signals import SIGNALS
from gate_runner.strategies.slots.engine.sizing import SIZINGS
from gate_runner.strategies.slots.engine.tape import Tape
from gate_runner.strategies.slots.engine.universe import BY_CARRY, BY_STRENGTH
from gate_runner.strategies.slots.grammar import DIRECTIONS, Choice, fields_of, selector_value
from gate_runner.strategies.slots.primitives import PARTS

# For each column of choices, those that the engine has code for.
_IMPLEMENTED = {
    "direction": {"long", "short", "market_neutral"},
    "entry_type": set(map(selector_value, SIGNALS)),
    "exit_type": set(map(selector_value, EXITS)),
    "universe_filter_rank_by": {BY_STRENGTH, BY_CARRY},
    "universe_filter_side": {"top", "bottom"},
    "sizing_method": set(map(selector_value, SIZINGS)),
}
_DECLARED = [("direction", option) for option in DIRECTIONS] + [
    (f"{part}_{name}", option)
    for part, primitives in PARTS.items()
    for primitive in primitives
    for name, field in fields_of(primitive).items()
    if isinstance(field, Choice)
    for option in field.options
]
_MISSING = [(column, option) for column, option in _DECLARED if option not in _IMPLEMENTED.get(column, ())]


def require_runnable(tape: Tape, strategies: Strategies, first_decisions: Integers) -> None:
    """Only a strategy that is affected is refused, so that a new declaration cannot stop a released rule set."""
    for column, option in _MISSING:
        if (strategies[column] == CODES[option]).any():
            raise GateRunnerError(f"the slot engine does not implement {option}, a choice of {column}")
    if tape.least_history < MOST_HISTORY:
        shortfalls = history_of(strategies) - tape.history[first_decisions]
        if (shortfalls > 0).any():
            raise GateRunnerError(
                f"a strategy looks back to {shortfalls.max():.0f} rows before its market starts: use a later cutoff"
            )
