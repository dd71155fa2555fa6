"""This module finds the earlier trials that a new one is most like."""

import hashlib
from functools import cache
from typing import TYPE_CHECKING

import numpy as np

from gate_runner._runtime.kernels import Floats
from gate_runner.backtesting.history import MIN_PERIODS
from gate_runner.grading.sharpe import NO_MOVEMENT

if TYPE_CHECKING:
    from gate_runner.projects.ledger import Transaction
    from gate_runner.projects.trials import Trial

_SKETCH_LENGTH = 256
_SHORTLIST = 64
_MAX_ALIKE = 3


def sketch_of(returns: Floats) -> bytes:
    """Return a count sketch: a few bytes whose correlation with another's is near that of the trials' `returns`."""
    known = returns[~np.isnan(returns)]
    centred = np.nan_to_num(returns - (known.mean() if len(known) else 0.0))
    sums = np.bincount(np.arange(len(returns)) % _SKETCH_LENGTH, centred * _signs(len(returns)), _SKETCH_LENGTH)
    return np.round(127 * sums / max(np.abs(sums).max(), NO_MOVEMENT)).astype(np.int8).tobytes()


@cache
def _signs(count: int) -> Floats:
    """Return random signs. They come from a hash, since stored sketches must suit those of any later release."""
    return np.frombuffer(hashlib.shake_128(b"signs").digest(count), np.uint8) % 2 * 2.0 - 1


def most_alike(ledger: "Transaction", trials: dict[int, Floats]) -> dict[int, list[tuple["Trial", float]]]:
    """Given the returns of `trials` by number, return the earlier trials that correlate most with each, and how much.

    Sketches choose a shortlist, so that a large ledger's returns are not all read. The correlations are exact.
    """
    sketches = np.frombuffer(b"".join(ledger.sketches()), np.int8).reshape(-1, _SKETCH_LENGTH).astype(np.float32)
    lengths = np.maximum(np.sqrt(np.einsum("tk,tk->t", sketches, sketches)), 1)
    alike = {}
    for number, returns in trials.items():
        likeness = np.abs(np.einsum("tk,k->t", sketches[: number - 1], sketches[number - 1])) / lengths[: number - 1]
        shortlist = np.sort(np.argsort(-likeness, kind="stable")[:_SHORTLIST]) + 1
        correlations = _correlations(ledger.returns(shortlist.tolist(), len(returns)), returns)
        order = np.argsort(-np.abs(correlations), kind="stable")[:_MAX_ALIKE]
        order = order[np.isfinite(correlations[order])]
        alike[number] = list(zip(ledger.trials(shortlist[order].tolist()), correlations[order].tolist(), strict=True))
    return alike


def _correlations(others: Floats, returns: Floats) -> Floats:
    """Return the correlation of each of the `others` with the `returns`, over the rows that the two share."""
    is_shared = ~np.isnan(others + returns)
    counts = is_shared.sum(axis=1, keepdims=True)
    with np.errstate(divide="ignore", invalid="ignore"):
        x, y = (np.where(is_shared, values, 0.0) for values in (others, returns))
        x, y = ((values - values.sum(axis=1, keepdims=True) / counts) * is_shared for values in (x, y))
        correlations = (x * y).sum(axis=1) / np.sqrt((x * x).sum(axis=1) * (y * y).sum(axis=1))
    return np.where(counts[:, 0] >= MIN_PERIODS, correlations, np.nan)
