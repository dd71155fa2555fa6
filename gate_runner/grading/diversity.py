"""How many really different strategies a group holds."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from threading import Lock
from typing import cast

import numpy as np
from threadpoolctl import ThreadpoolController

from gate_runner.arrays import Floats, Integers, compiled
from gate_runner.grading.sharpe import NO_MOVEMENT

_blas_lock = Lock()


def diversity(returns: Floats) -> tuple[Floats, Floats]:
    """Each group's effective rank and mean absolute pairwise correlation, from [group, member, session].

    The effective rank is exp(entropy) of the correlation matrix's eigenvalue shares (Roy and Vetterli, 2007).
    Members that never move are left out of both.
    """
    groups, members, sessions = returns.shape
    unit = np.zeros(returns.shape)
    movers = np.zeros(groups, np.int64)
    _fill_unit_series(returns, unit, movers)
    with one_blas_thread():
        correlations = unit @ unit.mT
        # Both products have the same non-zero eigenvalues, so the smaller serves.
        eigenvalues = cast(Floats, np.linalg.eigvalsh(correlations if members <= sessions else unit.mT @ unit))
    effective_rank = movers.astype(np.float64)
    mean_correlation = np.zeros(groups)
    _fill_summaries(correlations, eigenvalues, movers, effective_rank, mean_correlation)
    return effective_rank, mean_correlation


@compiled
def _fill_unit_series(returns: Floats, unit: Floats, movers: Integers) -> None:
    """Centre each series that moves, and scale it to length 1, so that a dot product is a correlation."""
    groups, members, sessions = returns.shape
    for group in range(groups):
        for member in range(members):
            series = returns[group, member]
            scaled = unit[group, member]
            total = 0.0
            squares = 0.0
            for value in series:
                total += value
            mean = total / sessions
            for value in series:
                squares += (value - mean) * (value - mean)
            length = np.sqrt(squares)
            if length > NO_MOVEMENT:
                movers[group] += 1
                for session in range(sessions):
                    scaled[session] = (series[session] - mean) / length


@compiled
def _fill_summaries(correlations: Floats, eigenvalues: Floats, movers: Integers, ranks: Floats, means: Floats) -> None:
    for group, count in enumerate(movers):
        if count > 1:
            total = 0.0
            entropy = 0.0
            pairs = 0.0
            for value in eigenvalues[group]:
                total += max(value, 0.0)
            for value in eigenvalues[group]:
                if value > 0:
                    entropy -= value / total * np.log(value / total)
            for member in range(correlations.shape[1]):
                for other in range(member):
                    pairs += abs(correlations[group, member, other])
            ranks[group] = np.exp(entropy)
            means[group] = 2 * pairs / (count * (count - 1))


@contextmanager
def one_blas_thread() -> Iterator[None]:
    """Threaded BLAS sums in an order that depends on the thread count. The limit is process-wide, hence the lock."""
    with _blas_lock, _blas().limit(limits=1):
        yield


@cache
def _blas() -> ThreadpoolController:
    return ThreadpoolController().select(user_api="blas")
