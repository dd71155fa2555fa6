"""A task's brief: the market as it stood before the cutoff, then what is the same for every task."""

from gate_runner.grading.scheme import Scheme
from gate_runner.rules.sets import Rules
from gate_runner.strategies.language import Engine


class Brief:
    def __init__(self, rules: Rules, engine: Engine, *, blind: bool) -> None:
        self._engine = engine
        self._blind = blind
        grading = _gates_section(rules.grading, rules.language.parameters)
        self._instructions = "\n\n".join((engine.describe_backtest(), grading, engine.describe_answer()))

    def text(self, as_of_index: int) -> str:
        return f"{self._engine.describe_market(as_of_index, blind=self._blind)}\n{self._instructions}"


def _gates_section(scheme: Scheme, parameters: str) -> str:
    reward = scheme.reward.meaning.format(parameters=parameters)
    least = f", and at least {scheme.least_trials} are assumed" if scheme.least_trials > 1 else ""
    lines = [
        "## Gates",
        "To pass, all of these must hold, net of costs:",
        *(f"- {gate.metric} {gate.comparison} {gate.threshold:g} ({gate.meaning})" for gate in scheme.gates),
        f"{reward} An invalid answer earns 0. Every attempt at this task counts as a trial{least}.",
    ]
    return "\n".join(lines)
