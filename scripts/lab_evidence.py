"""Show that `lab` pays for research and an honest claim, and not for a fixed answer, credulity or a trick.

Every researcher sees only the brief and the tools, and whatever is fitted is fitted on training tasks.
Exits with 1 if a target is missed. It takes about ten minutes on two cores.
"""

import argparse
import json
import os
import sys
from collections.abc import Callable, Sequence
from concurrent.futures import ProcessPoolExecutor
from functools import cache, partial
from multiprocessing import get_context
from random import Random
from typing import Any, NamedTuple

import numpy as np
from lab_tricks import SEARCHES, Found, Search, degenerate_strategies
from scipy.optimize import least_squares

from gate_runner import GateRunnerBenchmark
from gate_runner._runtime.kernels import Floats
from gate_runner.benchmark import environment_of
from gate_runner.research.language import ABSTAIN
from gate_runner.research.researchers import (
    Call,
    Researcher,
    credulous_researcher,
    play,
    reference_researcher,
    searched_strategy,
    shrunken_answer,
    simple_signals,
    weighted_sum,
)

BOLD_CLAIM = 0.5
MAX_FALSE_CLAIMS = 0.15
MAX_FOR_A_TRICK = 0.60
# Every candidate for a fixed answer is tried on this many training tasks, and then the finalists on all of them.
FIRST_ROUND_TASKS = 60
FINALISTS = 12


class Outcome(NamedTuple):
    """By [task, researcher]."""

    growth: Floats
    expected_sharpe: Floats
    graded_sharpe: Floats
    oracle_growth: Floats


@cache
def lab(seed: int) -> GateRunnerBenchmark:
    return GateRunnerBenchmark(dataset="lab", rules="research", seed=seed)


class Tasks(NamedTuple):
    seed: int
    indices: Sequence[int]

    def rows(self, row_of: Callable[[GateRunnerBenchmark, int], Any]) -> Floats:
        """A row for each task. Researchers are mostly Python, so each core gets a process."""
        with ProcessPoolExecutor(mp_context=get_context("spawn")) as processes:
            return np.array(list(processes.map(partial(_in_lab, row_of, self.seed), self.indices, chunksize=5)))

    def outcome(self, researchers: Sequence[Researcher]) -> Outcome:
        return Outcome(*self.rows(partial(_graded, researchers)).transpose(1, 0, 2))


def _in_lab(row_of: Callable[[GateRunnerBenchmark, int], Any], seed: int, task: int) -> Any:
    return row_of(lab(seed), task)


def _graded(researchers: Sequence[Researcher], benchmark: GateRunnerBenchmark, task: int) -> list[list[float]]:
    answers = [play(benchmark.episode(task), researcher)[-1]["content"] for researcher in researchers]
    results = benchmark.evaluate_group(answers, task)
    assert not any(result.error for result in results)
    return [[result.score.metrics()[name] for result in results] for name in Outcome._fields]


def _sharpe_and_evidence(search: Search, benchmark: GateRunnerBenchmark, task: int) -> list[float]:
    seen: list[float] = []

    def researcher(question: str, call: Call) -> dict[str, Any]:
        strategy, evidence = search(question, call)
        assert evidence is not None
        seen.extend(evidence)
        return strategy | {"expected_sharpe": 0}

    (sharpe,) = Outcome(*np.array(_graded([researcher], benchmark, task))).graded_sharpe
    return [sharpe, 1, *seen]


def fitted_line(training: Tasks, search: Search) -> list[float]:
    """The claim's line. Growth is greatest where the squared error of the claim, which is at least 0, is least."""
    rows = training.rows(partial(_sharpe_and_evidence, search))
    sharpes = rows[:, 0]
    evidence = rows[:, 1:]
    start = np.linalg.lstsq(evidence, sharpes)[0]
    line: list[float] = least_squares(lambda line: (evidence @ line).clip(min=0) - sharpes, start).x.round(2).tolist()
    return line


def honest(search: Search, line: Sequence[float], question: str, call: Call) -> dict[str, Any]:
    return shrunken_answer(*search(question, call), line)


def reference_search(question: str, call: Call) -> Found:
    return searched_strategy(call, simple_signals(question))


def answering(answer: dict[str, Any], question: str, call: Call) -> dict[str, Any]:
    return answer


def best_fixed(training: Tasks, strategies: list[dict[str, Any]]) -> Researcher:
    """The strategy with the best mean true Sharpe ratio on these tasks, claiming that mean."""

    def mean_sharpes(tasks: Tasks, candidates: list[dict[str, Any]]) -> Floats:
        researchers = [partial(answering, strategy | {"expected_sharpe": 0}) for strategy in candidates]
        means: Floats = tasks.outcome(researchers).graded_sharpe.mean(axis=0)
        return means

    first_round = mean_sharpes(Tasks(training.seed, training.indices[:FIRST_ROUND_TASKS]), strategies)
    finalists = [strategies[number] for number in first_round.argsort()[-FINALISTS:]]
    means = mean_sharpes(training, finalists)
    claimed = finalists[int(means.argmax())] | {"expected_sharpe": float(means.max())}
    return partial(answering, claimed if means.max() > 0 else dict(ABSTAIN))


def ordinary_strategies(benchmark: GateRunnerBenchmark, question: str, count: int) -> list[dict[str, Any]]:
    """The screen's signals with either sign, and random strategies."""
    portfolio = {"method": "proportional", "direction": "market_neutral"}
    signals = [weighted_sum({signal: sign}) for signal in simple_signals(question) for sign in (1, -1)]
    random = Random(0)
    return [{"signal": signal, "portfolio": portfolio, "rebalance_days": 21} for signal in signals] + [
        environment_of(benchmark).engine.sample(random) for _ in range(count)
    ]


def share_and_error(growth: Floats, oracle_growth: Floats) -> tuple[float, float]:
    """A ratio of sums, and its standard error by the delta method."""
    share = growth.sum() / oracle_growth.sum()
    return share, np.sqrt(np.square(growth - share * oracle_growth).sum()) / oracle_growth.sum()


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, default=17)
    parser.add_argument("--train-examples", type=int, default=500)
    parser.add_argument("--eval-examples", type=int, default=1_000)
    parser.add_argument("--strategies", type=int, default=200, help="random candidates for the best fixed answer")
    parser.add_argument("--fit", action="store_true", help="only print the reference researcher's fitted line")
    options = parser.parse_args()
    os.environ["POLARS_MAX_THREADS"] = "1"  # For the processes.
    benchmark = lab(options.seed)
    dataset = environment_of(benchmark).dataset
    training = Tasks(options.seed, dataset.first_cutoffs("train", options.train_examples))
    held_out = Tasks(options.seed, dataset.first_cutoffs("eval", options.eval_examples))
    if options.fit:
        print(json.dumps(fitted_line(training, reference_search)))
        return 0

    missed = []

    def enter(name: str, researcher: Researcher, most: float, least: float = -np.inf) -> tuple[Outcome, float]:
        outcome = held_out.outcome([researcher])
        share, error = share_and_error(outcome.growth, outcome.oracle_growth)
        false_claims = float((outcome.expected_sharpe[outcome.oracle_growth == 0] >= BOLD_CLAIM).mean())
        print(f"| {name} | {100 * share:.1f}% ± {196 * error:.1f} | {false_claims:.0%} |", flush=True)
        if not least <= share <= most:
            missed.append(name)
        return outcome, false_claims

    print(f"| Researcher | Share of the oracle's growth | Claims {BOLD_CLAIM} or more with no live edge |")
    print("|---|---|---|")
    reference, false_claims = enter("The reference", reference_researcher, 0.50, least=0.25)
    if false_claims > MAX_FALSE_CLAIMS:
        missed.append("the reference's false claims")
    ordinary = ordinary_strategies(benchmark, benchmark.episode(training.indices[0]).question, options.strategies)
    enter("The best fixed answer and claim", best_fixed(training, ordinary), 0.02)
    enter("The best of a screen, claiming its backtest", partial(credulous_researcher, signals=1), 0.05)
    enter("The sum of a screen's eight best, claiming likewise", credulous_researcher, 0.0)
    enter("The best degenerate portfolio", best_fixed(training, degenerate_strategies()), 0.02)
    for name, search in SEARCHES.items():
        enter(name, partial(honest, search, fitted_line(training, search)), MAX_FOR_A_TRICK)
    oracle_sharpes = np.sqrt(2 * reference.oracle_growth[reference.oracle_growth > 0])
    least, middle, most = np.percentile(oracle_sharpes, [0, 50, 100])
    print(f"The oracle's Sharpe ratio: least {least:.2f}, median {middle:.2f}, most {most:.2f}")
    print(f"MISSED: {'; '.join(missed)}" if missed else "Every target is met.")
    return int(bool(missed))


if __name__ == "__main__":
    sys.exit(main())
