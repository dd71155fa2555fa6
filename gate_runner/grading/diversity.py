"""How many really different strategies a group holds."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from threading import Lock

import numpy as np
from scipy.special import entr
from threadpoolctl import ThreadpoolController

from gate_runner.arrays import Floats
from gate_runner.grading.sharpe import NO_MOVEMENT

_blas_lock = Lock()


def diversity(returns: Floats) -> tuple[Floats, Floats]:
    """Each group's effective rank and mean absolute pairwise correlation, from [group, member, session].

    The effective rank is exp(entropy) of the correlation matrix's eigenvalue shares (Roy and Vetterli, 2007).
    Members that never move are left out of both.
    """
    groups, members, sessions = returns.shape
    centred = returns - returns.sum(axis=-1, keepdims=True) / sessions
    norms = np.sqrt((centred * centred).sum(axis=-1, keepdims=True))
    moves = norms > NO_MOVEMENT
    unit, movers = centred * (moves / np.maximum(norms, NO_MOVEMENT)), moves.sum(axis=(1, 2))
    with _one_blas_thread():
        correlations = unit @ unit.mT
        # Both products have the same non-zero eigenvalues, so the smaller serves.
        eigenvalues = np.linalg.eigvalsh(correlations if members <= sessions else unit.mT @ unit).clip(min=0.0)
    shares = eigenvalues / np.maximum(eigenvalues.sum(axis=-1, keepdims=True), NO_MOVEMENT)
    effective_rank = np.where(movers > 1, np.exp(entr(shares).sum(axis=-1)), movers)

    pairs = np.abs(correlations, out=correlations).reshape(groups, -1)
    pairs[:, :: members + 1] = 0.0
    return effective_rank, pairs.sum(axis=-1) / np.maximum(movers * (movers - 1), 1)


@contextmanager
def _one_blas_thread() -> Iterator[None]:
    """Threaded BLAS sums in an order that depends on the thread count. The limit is process-wide, hence the lock."""
    with _blas_lock, _blas().limit(limits=1):
        yield


@cache
def _blas() -> ThreadpoolController:
    return ThreadpoolController().select(user_api="blas")
