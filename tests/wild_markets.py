"""Tasks of `wild` that hold one chosen trap or twin, and nothing else."""

import json
from functools import cache
from itertools import islice
from typing import NamedTuple

from support import benchmark_for

from gate_runner.datasets.generated import DEFAULT_DIFFICULTY, SPLIT_INDICES, MarketSeed
from gate_runner.datasets.wild import WILD_V2
from gate_runner.datasets.wild.design import Effect, market_design

NEUTRAL = {"method": "proportional", "direction": "market_neutral"}


def wild():
    return benchmark_for(dataset="wild")


def recipe_of(task):
    return MarketSeed(wild().identity["seed"], task, DEFAULT_DIFFICULTY)


def strategy_of(signal, days=5):
    return {"signal": signal, "portfolio": NEUTRAL, "rebalance_days": days}


class Case(NamedTuple):
    task: int
    effect: Effect

    @property
    def question(self):
        return wild().episode(self.task).question

    def study(self, signal=None, **rows):
        return self._result("study", {"signals": [signal or self.effect.signal], **rows})

    def backtest(self, signal=None, days=5, **rows):
        return self._result("backtest", {"strategies": [strategy_of(signal or self.effect.signal, days)], **rows})

    def true_sharpe(self, signal=None, days=5):
        answer = strategy_of(signal or self.effect.signal, days) | {"expected_sharpe": 1}
        (result,) = wild().evaluate_group([json.dumps(answer)], self.task)
        assert not result.error
        return result.score.graded_sharpe

    def _result(self, tool, arguments):
        return json.loads(wild().episode(self.task).call(tool, arguments))["results"][0]


@cache
def cases(kind, is_trap, count=4):
    """The first eval tasks of their sort, so none is picked for its luck."""
    designs = ((task, market_design(WILD_V2, recipe_of(task)).effects) for task in SPLIT_INDICES["eval"])
    alone = (Case(task, *effects) for task, effects in designs if len(effects) == 1)
    return list(islice((case for case in alone if (case.effect.kind, case.effect.is_trap) == (kind, is_trap)), count))
