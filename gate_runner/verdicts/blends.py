"""This module finds trials that are built from others. The best eight of 21 noise series add up to a fine record, and a
count of 22 trials does not allow for that.

A trial is regressed on the others. The fitted part is a *blend*. Where that scores more than any trial that it could
be made of, it is cut towards what its score is worth after a search among all blends. The cut is the trial's *gain*
from blending, and the verdict takes it off the trial's score.
"""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.special import fdtrc, gammaln, ndtri

from gate_runner._runtime.kernels import Floats, Integers
from gate_runner.grading.sharpe import NO_MOVEMENT

Singles = NDArray[np.float32]

# Variants of a blend explain it better than its parts do, so the fit is repeated without trials this close to it.
_MAX_CORRELATIONS = (0.95, 0.9, 0.8, 0.7, 0.6, 0.5, 0.4, 0.3, 0.2)
_COPY = 0.995
# Trials that a chain of such correlations joins are a *family*, if there are enough of them.
_NEIGHBOURS = 0.9
_MIN_FAMILY = 5
_UNRELATED = 0.35
_MIN_GRID_FIT = 0.9
_MIN_PLAIN_SIZE = 0.75
_MIN_PLAIN_SPREAD = 1.6  # Three equal parts have √3.
_MAX_CANDIDATES = 250
_MAX_STEPS = 60
_RIDGE = 1e-3
_MIN_T = 3.2
# A search may try few parts or all, and single trials as well, so each gets a share of the level.
_KINDS_OF_SEARCH = 3
_CELLS_A_BATCH = 1_000_000


class Blending(NamedTuple):
    gain: float  # As a score.
    parts: int


class Trials:
    """This class holds the trials' returns as vectors of length 1, whose dot products are their correlations."""

    def __init__(self, returns: Floats, periods: Integers, count: int, effective_count: float) -> None:
        """Keep the `returns` of these `periods`. `returns` is by [trial, period]. The counts are of all that were
        tried, supplied or not.
        """
        self.count = count
        self.effective_count = effective_count
        self.periods = len(periods)
        self.units: Singles = np.empty((len(returns), len(periods)), np.float32)
        self.t_values = np.empty(len(returns))
        step = max(1, _CELLS_A_BATCH // len(periods))
        for first in range(0, len(returns), step):
            part = returns[first : first + step, periods]
            means = part.mean(axis=1)
            part -= means[:, None]
            lengths = np.linalg.norm(part, axis=1)
            lengths[lengths <= NO_MOVEMENT] = np.inf
            self.units[first : first + step] = part / lengths[:, None]
            self.t_values[first : first + step] = means * len(periods) / lengths
        self._moves = self.units.any(axis=1)

    def correlations(self, trial: int) -> Floats:
        return np.asarray(self.units @ self.units[trial], np.float64)

    def blending(self, trial: int, score: float) -> Blending:
        """Return how much of its score `trial` owes to blending. `score` is its own, which may be below its t-value, as
        for autocorrelation.
        """
        found = Blending(0.0, 0)
        if min(score, self.t_values[trial]) <= 0:
            return found
        correlations = self.correlations(trial)
        for pool in self._pools(trial, correlations):
            found = max(found, self._blending_from(pool, trial, score, correlations[pool]))
        return found

    def _blending_from(self, pool: Integers, trial: int, score: float, correlations: Floats) -> Blending:
        scores = self.t_values[pool] * min(1.0, score / self.t_values[trial])
        # Costs lower every trial's score, but a blend of signals pays them only once.
        scores -= min(0.0, float(np.median(scores)) + 1 / math.sqrt(len(pool)))
        units = self.units[pool]
        weights = _fitted_weights(units, self.units[trial], correlations, scores)
        parts = int(np.count_nonzero(weights))
        if not parts:
            return Blending(0.0, 0)
        size = float(np.linalg.norm(weights.astype(np.float32) @ units))
        blend = float(weights @ scores) / size
        # From 0 to 1. The weights of unrelated parts have the blend's own length; those of neighbours are shorter.
        unrelatedness = float(np.interp(np.linalg.norm(weights) / size, (0.8, 0.95), (0, 1)))
        if unrelatedness == 1 and size > _MIN_PLAIN_SIZE and np.abs(weights).sum() > _MIN_PLAIN_SPREAD * size:
            # Plainly a blend. If its parts' scores do not add up to its own, they paid other costs.
            blend = max(blend, size * score)
        # Cut only to its best part's score, a noisy blend would be a second chance for that part, so it is cut further.
        best_part = float(scores[(weights != 0) | (correlations > _UNRELATED)].max())
        excess = (1 + unrelatedness) * (blend - best_part)
        return Blending(size * min(excess, blend - self._after_search(blend, parts)), parts)

    def _pools(self, trial: int, correlations: Floats) -> Iterator[Integers]:
        """Yield sets of trials from which this one may have been built.

        A blend that gains scores more than its parts.
        """
        is_lower = (self.t_values < self.t_values[trial]) & (correlations < _COPY) & self._moves
        family = self._family(trial)
        masks = [is_lower]
        if len(family) >= _MIN_FAMILY:
            # The middle of a smooth sweep is near a blend of its ends, but nobody chose those ends for their luck.
            is_lower = is_lower.copy()
            is_lower[family] = False
            corners = self._corners(trial, family)
            is_lower[corners] = self.t_values[corners] < self.t_values[trial]
            masks.append(is_lower)
        masks += [is_lower & (np.abs(correlations) < limit) for limit in _MAX_CORRELATIONS]
        # Each lies within the one before, so those of one size are the same.
        yield from (pool for pool in {len(pool): pool for pool in map(np.flatnonzero, masks)}.values() if len(pool))

    def _family(self, trial: int) -> Integers:
        """Return the trials that a chain of close neighbours joins to this one."""
        is_member = np.arange(len(self.units)) == trial
        newest = np.array([trial])
        while len(newest):
            closeness = (self.units @ self.units[_sample(newest)].T).max(axis=1)
            newest = np.flatnonzero(~is_member & (closeness >= _NEIGHBOURS))
            is_member[newest] = True
        return np.flatnonzero(is_member)

    def _corners(self, trial: int, family: Integers) -> list[int]:
        """Return the unrelated members on which the family is a grid of weights, if it is. A sweep of one idea has
        none.
        """
        members = _sample(family[np.argsort((self.units @ self.units[_sample(family)].sum(axis=0))[family])])
        products = self.units[members] @ self.units[members].T
        chosen: list[int] = []
        for member in range(len(members)):
            if (np.abs(products[member, chosen]) < _UNRELATED).all():
                chosen.append(member)
        correlations = self.units[members[chosen]] @ self.units[trial]
        explained = correlations @ np.linalg.lstsq(products[np.ix_(chosen, chosen)], correlations)[0]
        return members[chosen].tolist() if len(chosen) > 1 and explained >= _MIN_GRID_FIT else []

    def _after_search(self, score: float, parts: int) -> float:
        """Return the score of a single trial that is as hard to find by luck as a blend of so many parts with this
        score.

        No weights on k series beat Hotelling's T² for them. That holds for all trials at once, or for each choice of k.
        """
        pool = max(parts, self.count - 1)
        choices = gammaln(pool + 1) - gammaln(parts + 1) - gammaln(pool - parts + 1)
        log_chance = min(choices + self._log_tail(score, parts), self._log_tail(score, pool))
        chance = _KINDS_OF_SEARCH * math.exp(min(0.0, log_chance))
        return -math.inf if chance >= 1 else -float(ndtri(-math.expm1(math.log1p(-chance) / self.effective_count)))

    def _log_tail(self, score: float, series: int) -> float:
        freedom = self.periods - series
        if freedom < 1 or score <= 0:
            return 0.0
        return math.log(max(1e-300, fdtrc(series, freedom, score * score * freedom / (series * (self.periods - 1)))))


def _sample(trials: Integers) -> Integers:
    return trials[:: math.ceil(len(trials) / _MAX_CANDIDATES)]


def _fitted_weights(units: Singles, target: Singles, correlations: Floats, scores: Floats) -> Floats:
    """Return a weight for each of `units`, which is 0 unless the target clearly holds it, alone or in a usual blend."""
    closest = np.argsort(-np.abs(correlations), kind="stable")[:_MAX_CANDIDATES]
    usual = _usual_blends(scores)
    blended = usual.astype(np.float32) @ units
    lengths = np.maximum(np.linalg.norm(blended, axis=1, keepdims=True), NO_MOVEMENT)
    regressors = np.vstack([units[closest], blended / lengths])
    min_t = np.full(len(regressors), _MIN_T)
    min_t[: len(closest)] = max(_MIN_T, math.sqrt(2 * math.log(len(units))))
    slopes = _forward_regression(regressors, target, min_t)
    weights: Floats = slopes[len(closest) :] @ (usual / lengths)
    weights[closest] += slopes[: len(closest)]
    return weights


def _usual_blends(scores: Floats) -> Floats:
    """Return the weights of common blends, by [blend, trial]: the best 4, 8, 16 and so on, long or by their signs, and
    weights by score.

    A part of a wide blend is too small to be seen by itself, but such a sum of parts is not.
    """
    sizes = 2 ** np.arange(2, max(2, len(scores).bit_length()))[:, None]
    by_score, by_size = (np.argsort(np.argsort(-key, kind="stable")) for key in (scores, np.abs(scores)))
    return np.vstack(
        [
            (by_score < sizes) & (scores > 0),
            (by_size < sizes) * np.sign(scores),
            [scores, scores - scores.mean(), np.maximum(scores, 0), np.sign(scores)],
        ]
    )


def _forward_regression(regressors: Singles, target: Singles, min_t: Floats) -> Floats:
    """Return the slopes on `regressors` of length 1, which join one at a time while the best has a
    t-value of `min_t`.
    """
    products = (regressors @ regressors.T).astype(np.float64) + _RIDGE * np.eye(len(regressors))
    with_target = (regressors @ target).astype(np.float64)
    # What is left of each, and of the target, once those chosen are taken out: a Cholesky factor, row by row.
    variances, covariances, unexplained = products.diagonal().copy(), with_target.copy(), 1 + _RIDGE
    factor = np.zeros((_MAX_STEPS, len(regressors)))
    chosen: list[int] = []
    for step in range(min(_MAX_STEPS, len(target) // 2)):
        explained = covariances**2 / np.maximum(variances, _RIDGE)
        is_clear = explained * (len(target) - step - 2) > min_t**2 * np.maximum(unexplained - explained, _RIDGE)
        is_clear[chosen] = False
        if not is_clear.any():
            break
        chosen.append(best := int(np.where(is_clear, explained, 0).argmax()))
        root = math.sqrt(max(variances[best], _RIDGE))
        factor[step] = (products[best] - factor[:step, best] @ factor[:step]) / root
        covariances -= factor[step] * covariances[best] / root
        variances -= factor[step] ** 2
        unexplained -= explained[best]
    slopes = np.zeros(len(regressors))
    slopes[chosen] = np.linalg.solve(products[np.ix_(chosen, chosen)], with_target[chosen])
    return slopes
