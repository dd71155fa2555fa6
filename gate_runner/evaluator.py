"""The one evaluator behind every interface: groups of completions in, scores out."""

import os
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import cache
from threading import Lock
from typing import NamedTuple, TypeVar

import numpy as np
import polars as pl

from gate_runner.arrays import Floats, Integers
from gate_runner.forks import Delegate, is_forked
from gate_runner.grading.gates import judge
from gate_runner.grading.groups import group_metrics
from gate_runner.grading.measure import Measures, measure
from gate_runner.grading.metrics import METRICS
from gate_runner.grading.tails import reference_window_risk
from gate_runner.markets.dataset import Dataset, SharedMarket
from gate_runner.strategies.slots.columns import Strategies, to_columns
from gate_runner.strategies.slots.engine.ledger import Engine
from gate_runner.strategies.slots.engine.sessions import sum_sessions
from gate_runner.strategies.slots.engine.tape import Tape
from gate_runner.strategies.slots.grammar import grammar_of
from gate_runner.strategies.slots.parser import parse

INVALID_GATE = "validity"
# Strategies × sessions in one frame: enough to hide the plan's fixed cost, and few enough to stay in the CPU's cache.
_STEPS_A_FRAME = 384 * 336
# Where each task has its own market, this bounds the tape.
_MARKETS_A_FRAME = 8

Item = TypeVar("Item")
Result = TypeVar("Result")


class Group(NamedTuple):
    as_of_index: int
    completions: Sequence[object]


@dataclass(frozen=True)
class Scores:
    """One entry for each completion, in order. `metrics` is by [metric, completion]."""

    metrics: Floats
    errors: list[str]
    binding_gates: list[str]


class Evaluator:
    def __init__(self, dataset: Dataset, engine: Engine) -> None:
        self.dataset, self.engine, self.rules = dataset, engine, engine.rules
        self.grammar = grammar_of(engine.rules)
        self.frame_size = max(1, _STEPS_A_FRAME // engine.horizon)
        self._tape: Tape | None = None
        self._tape_lock = Lock()
        self._delegate: Delegate | None = None

    def __reduce__(self) -> tuple[type["Evaluator"], tuple[Dataset, Engine]]:
        """Another process builds its own tape."""
        return Evaluator, (self.dataset, self.engine)

    def score(self, groups: Sequence[Group]) -> Scores:
        """Score checked groups. A group's scores do not depend on the others."""
        if is_forked():
            if self._delegate is None or self._delegate.is_inherited:
                self._delegate = Delegate(Evaluator(self.dataset, self.engine).score)
            scores: Scores = self._delegate(groups)
            return scores
        parts = in_parallel(self._score_together, list(self._batches(groups)))
        return Scores(
            np.concatenate([part.metrics for part in parts], axis=1),
            [error for part in parts for error in part.errors],
            [gate for part in parts for gate in part.binding_gates],
        )

    def measure(self, strategies: Strategies, cutoffs: Sequence[int], members: Integers) -> Measures:
        """Backtest and measure strategies: the first `members[0]` at `cutoffs[0]`, and so on."""
        engine = self.engine
        tape, rows, risks = self.stage(cutoffs)
        rows, risks = rows.repeat(members), risks.repeat(members)
        parts = []
        for start in range(0, len(strategies), self.frame_size):
            part = slice(start, start + self.frame_size)
            batch = strategies[part]
            sessions = sum_sessions(engine.ledger(tape, batch, rows[part]), len(batch), engine.horizon)
            parts.append(measure(sessions, batch["parameter_count"], risks[part], engine.windows, self.rules))
        if len(parts) == 1:
            return parts[0]
        return {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}

    def stage(self, cutoffs: Sequence[int]) -> tuple[Tape, Integers, Floats]:
        """A tape that holds these tasks' markets, each cutoff's row on it, and each one's reference risk."""
        horizon, window_days = self.engine.horizon, self.engine.window_days
        places = [self.dataset.locate(cutoff) for cutoff in cutoffs]
        markets = tuple(dict.fromkeys(market for market, _ in places))
        with self._tape_lock:
            if self._tape is None or self._tape.markets != markets:
                self._tape = Tape(markets, window_days)
            tape = self._tape
        risks = [
            reference_window_risk(market.spot_deviations(horizon, row + horizon - 1)[0], window_days)
            for market, row in places
        ]
        return tape, np.array([tape.row_of(*place) for place in places]), np.array(risks)

    def _batches(self, groups: Sequence[Group]) -> Iterator[Sequence[Group]]:
        start = size = 0
        most_groups = None if isinstance(self.dataset, SharedMarket) else _MARKETS_A_FRAME
        for position, group in enumerate(groups):
            if size >= self.frame_size or position - start == most_groups:
                yield groups[start:position]
                start, size = position, 0
            size += len(group.completions)
        yield groups[start:]

    def _score_together(self, groups: Sequence[Group]) -> Scores:
        parsed = [parse(completion, self.grammar) for group in groups for completion in group.completions]
        errors = [outcome if isinstance(outcome, str) else "" for outcome in parsed]
        valid = np.array([position for position, error in enumerate(errors) if not error], dtype=np.int64)
        trials = np.array([len(group.completions) for group in groups], dtype=np.int64)
        metrics, binding_gates = np.zeros((len(METRICS), len(parsed))), [INVALID_GATE] * len(parsed)
        if len(valid):
            members = np.diff(valid.searchsorted(trials.cumsum()), prepend=0)
            strategies = to_columns([outcome for outcome in parsed if not isinstance(outcome, str)])
            values = self.measure(strategies, [group.as_of_index for group in groups], members)
            values |= group_metrics(values, members, trials, self.rules)
            verdict, ones = judge(values, self.rules), np.ones(len(valid))
            values |= {"reward": verdict.reward, "passed": ones * verdict.passed, "validity": ones, "trial_count": ones}
            metrics[:, valid] = [values[name] for name in METRICS]
            gate_names = self.rules.gate_names
            for position, gate in zip(valid.tolist(), verdict.binding_gate.tolist(), strict=True):
                binding_gates[position] = gate_names[gate]
        metrics[METRICS.index("trial_count")] = trials.repeat(trials)
        return Scores(metrics, errors, binding_gates)


def in_parallel(work: Callable[[Item], Result], items: Sequence[Item]) -> list[Result]:
    """`work` on each item, on as many threads as Polars has (`POLARS_MAX_THREADS`). `work` must not call this."""
    if min(len(items), pl.thread_pool_size()) <= 1:
        return [work(item) for item in items]
    return list(_workers(os.getpid()).map(work, items))


@cache
def _workers(process: int) -> ThreadPoolExecutor:
    """One pool for each process. New threads would wander among malloc's arenas, and leave tens of MB in each."""
    return ThreadPoolExecutor(pl.thread_pool_size(), "gate-runner")
