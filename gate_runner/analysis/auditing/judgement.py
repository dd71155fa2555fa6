"""Which strategy is best, and whether luck explains it."""

from dataclasses import dataclass

import numpy as np

from gate_runner.analysis.auditing.evidence import Evidence, weigh
from gate_runner.analysis.auditing.history import LEAST_PERIODS, History
from gate_runner.analysis.auditing.luck import Luck
from gate_runner.arrays import Floats
from gate_runner.errors import GateRunnerError, require_integer
from gate_runner.grading.diversity import one_blas_thread

LEVEL = 0.05
MOST_TRIALS = 10**12


@dataclass(frozen=True, eq=False)
class Judgement:
    history: History
    evidence: Evidence
    luck: Luck
    trials: int
    merit: Floats  # By strategy: Sharpe × √periods, so that a short lucky run does not lead. −∞ if it is not tested.
    p_values: Floats  # By strategy, with the whole search allowed for.

    @property
    def best(self) -> int:
        return int(self.merit.argmax())

    @property
    def p_value(self) -> float:
        return float(self.p_values[self.best])

    @property
    def significant(self) -> bool:
        return self.p_value <= LEVEL


def judge(history: History, trials: int | None = None) -> Judgement:
    supplied = len(history.names)
    trials = supplied if trials is None else require_integer("trials", trials, 1, MOST_TRIALS)
    if trials < supplied:
        raise GateRunnerError(f"trials counts all that were tried, so it cannot be {trials:,}: {supplied:,} are here")
    with one_blas_thread():
        evidence = weigh(history)
        if not evidence.is_tested.any():
            apart = "" if history.benchmark is None else " apart from the benchmark"
            raise GateRunnerError(
                f"nothing can be tested: a strategy needs {LEAST_PERIODS} returns that are not 0, and must vary{apart}"
            )
        luck = Luck.among(evidence, trials - supplied)
    merit = np.where(evidence.is_tested, evidence.shape.sharpe * np.sqrt(evidence.periods), -np.inf)
    p_values = np.where(evidence.is_tested, luck.p_values(evidence.score), np.nan)
    return Judgement(history, evidence, luck, trials, merit, p_values)
