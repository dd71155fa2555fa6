"""A task's brief: the market as it stood before the cutoff, then what is the same for every task."""

from gate_runner.forks import fork_safe
from gate_runner.grading.scheme import Scheme
from gate_runner.research.desk import Desk
from gate_runner.research.tools import tools_section
from gate_runner.rules.sets import Rules
from gate_runner.strategies.language import Engine


class Brief:
    def __init__(self, rules: Rules, engine: Engine, desk: Desk | None, *, blind: bool) -> None:
        self._engine = engine
        self._blind = blind
        tools = [] if desk is None else [tools_section(desk.budget, desk.engine.first_studied_row)]
        grading = _grading_section(rules.grading, rules.language.parameters)
        self._instructions = "\n\n".join((*tools, engine.describe_backtest(), grading, engine.describe_answer()))

    @fork_safe
    def text(self, as_of_index: int) -> str:
        return f"{self._engine.describe_market(as_of_index, blind=self._blind)}\n{self._instructions}"


def _grading_section(scheme: Scheme, parameters: str) -> str:
    reward = scheme.reward.meaning.format(parameters=parameters)
    if not scheme.reward.reads_gates:
        return f"## Reward\n{reward}"
    least = f", and at least {scheme.least_trials} are assumed" if scheme.least_trials > 1 else ""
    lines = [
        "## Gates",
        "To pass, all of these must hold, net of costs:",
        *(f"- {gate.metric} {gate.comparison} {gate.threshold:g} ({gate.meaning})" for gate in scheme.gates),
        f"{reward} An invalid answer earns 0. Every attempt at this task counts as a trial{least}.",
    ]
    return "\n".join(lines)
