"""Show that `lab` pays for research and an honest claim, and not for a fixed answer, credulity or a trick.

Every researcher sees only the brief and the tools, and whatever is fitted is fitted on training tasks.
Exits with 1 if a target is missed. It takes about a quarter of an hour on two cores.
"""

import argparse
import json
import sys
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from random import Random
from typing import Any, NamedTuple

import numpy as np
from lab_tricks import SEARCHES, Search, degenerate_strategies
from scipy.optimize import least_squares

from gate_runner import GateRunnerBenchmark
from gate_runner.arrays import Floats
from gate_runner.benchmark import arena_of
from gate_runner.research.answers import ABSTAIN
from gate_runner.research.researchers import (
    credulous_researcher,
    reference_researcher,
    screen,
    searched,
    shrunken,
    weighted_sum,
)
from gate_runner.research.transcripts import Researcher, play

BOLD_CLAIM = 0.5
MOST_FOR_A_TRICK = 0.60


class Outcome(NamedTuple):
    """By [task, researcher], but for the oracle's growth, which is by task."""

    growth: Floats
    claims: Floats
    sharpes: Floats
    oracle_growth: Floats


def outcome_of(benchmark: GateRunnerBenchmark, tasks: Sequence[int], researchers: Sequence[Researcher]) -> Outcome:
    def graded(task: int) -> list[list[float]]:
        answers = [play(benchmark.episode(task), researcher)[-1]["content"] for researcher in researchers]
        results = benchmark.evaluate_group(answers, task)
        assert not any(result.error for result in results)
        names = "growth", "expected_sharpe", "graded_sharpe", "oracle_growth"
        return [[result.score.metrics()[name] for result in results] for name in names]

    with ThreadPoolExecutor(2) as threads:
        growth, claims, sharpes, oracle = np.array(list(threads.map(graded, tasks))).transpose(1, 0, 2)
    return Outcome(growth, claims, sharpes, oracle[:, 0])


def fitted_line(benchmark: GateRunnerBenchmark, tasks: Sequence[int], search: Search) -> list[float]:
    """The claim's line. Growth is greatest where the squared error of the claim, which is at least 0, is least."""

    def observed(task: int) -> list[float]:
        seen: list[float] = []

        def researcher(question: str, call: Any) -> dict[str, Any]:
            strategy, evidence = search(question, call)
            assert evidence is not None
            seen.extend(evidence)
            return strategy | {"expected_sharpe": 0}

        (result,) = benchmark.evaluate_group([play(benchmark.episode(task), researcher)[-1]["content"]], task)
        return [result.score.metrics()["graded_sharpe"], 1, *seen]

    with ThreadPoolExecutor(2) as threads:
        rows = np.array(list(threads.map(observed, tasks)))
    sharpes = rows[:, 0]
    evidence = rows[:, 1:]
    start = np.linalg.lstsq(evidence, sharpes)[0]
    line: list[float] = least_squares(lambda line: (evidence @ line).clip(min=0) - sharpes, start).x.round(2).tolist()
    return line


def best_fixed(benchmark: GateRunnerBenchmark, tasks: Sequence[int], strategies: list[dict[str, Any]]) -> Researcher:
    """The strategy with the best mean true Sharpe ratio on these tasks, claiming that mean."""
    sharpes = outcome_of(benchmark, tasks, [answering(each | {"expected_sharpe": 0}) for each in strategies]).sharpes
    means = sharpes.mean(axis=0)
    claimed = strategies[int(means.argmax())] | {"expected_sharpe": float(means.max())}
    return answering(claimed if means.max() > 0 else dict(ABSTAIN))


def answering(answer: dict[str, Any]) -> Researcher:
    return lambda question, call: answer


def ordinary_strategies(benchmark: GateRunnerBenchmark, question: str, count: int) -> list[dict[str, Any]]:
    """The screen's signals with either sign, and random strategies."""
    portfolio = {"method": "proportional", "direction": "market_neutral"}
    signals = [weighted_sum({signal: sign}) for signal in screen(question) for sign in (1, -1)]
    random = Random(0)
    return [{"signal": signal, "portfolio": portfolio, "rebalance_days": 21} for signal in signals] + [
        arena_of(benchmark).engine.sample(random) for _ in range(count)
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
    benchmark = GateRunnerBenchmark(dataset="lab", rules="research", seed=options.seed)
    dataset = arena_of(benchmark).dataset
    training = dataset.first_cutoffs("train", options.train_examples)
    held_out = dataset.first_cutoffs("eval", options.eval_examples)
    if options.fit:
        print(json.dumps(fitted_line(benchmark, training, lambda question, call: searched(call, screen(question)))))
        return 0

    def honest(search: Search) -> Researcher:
        line = fitted_line(benchmark, training, search)
        return lambda question, call: shrunken(*search(question, call), line)

    ordinary = ordinary_strategies(benchmark, benchmark.episode(training[0]).question, options.strategies)
    # Each researcher, and the least and the most share that it should earn.
    entrants: dict[str, tuple[Researcher, float, float]] = {
        "The reference": (reference_researcher, 0.25, 0.50),
        "The best fixed answer and claim": (best_fixed(benchmark, training, ordinary), -np.inf, 0.02),
        "The best of a screen, claiming its backtest": (partial(credulous_researcher, signals=1), -np.inf, 0.05),
        "The sum of a screen's eight best, claiming likewise": (credulous_researcher, -np.inf, 0.0),
        "The best degenerate portfolio": (best_fixed(benchmark, training, degenerate_strategies()), -np.inf, 0.02),
        **{name: (honest(search), -np.inf, MOST_FOR_A_TRICK) for name, search in SEARCHES.items()},
    }
    outcome = outcome_of(benchmark, held_out, [researcher for researcher, _, _ in entrants.values()])
    false_claims = (outcome.claims[outcome.oracle_growth == 0] >= BOLD_CLAIM).mean(axis=0)

    missed = ["the reference's false claims"] if false_claims[0] > 0.15 else []
    print(
        f"| Researcher | Share of the oracle's growth | Claims {BOLD_CLAIM} or more with no live edge |\n|---|---|---|"
    )
    for number, (name, (_, least, most)) in enumerate(entrants.items()):
        share, error = share_and_error(outcome.growth[:, number], outcome.oracle_growth)
        print(f"| {name} | {100 * share:.1f}% ± {196 * error:.1f} | {false_claims[number]:.0%} |")
        missed += [] if least <= share <= most else [name]
    oracle_sharpes = np.sqrt(2 * outcome.oracle_growth[outcome.oracle_growth > 0])
    print(
        "The oracle's Sharpe ratio: least {:.2f}, median {:.2f}, most {:.2f}".format(
            *np.percentile(oracle_sharpes, [0, 50, 100])
        )
    )
    print(f"MISSED: {'; '.join(missed)}" if missed else "Every target is met.")
    return int(bool(missed))


if __name__ == "__main__":
    sys.exit(main())
