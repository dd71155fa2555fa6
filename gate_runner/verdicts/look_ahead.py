"""This module looks for signs that weights, or a choice among trials, were set with returns that came after them."""

import math

import numpy as np
from scipy.special import bdtrc, ndtr

from gate_runner._runtime.kernels import Floats, Integers
from gate_runner.backtesting.backtests import Targets
from gate_runner.backtesting.history import History
from gate_runner.grading.sharpe import NO_MOVEMENT, shape_of

MAX_LEAD = 63
_WIDTHS = (1, 2, 4, 8, 16, 32)
# Some 300 windows of leads are tried, and chance takes one past this in about one record of 400.
_MIN_FORESIGHT = 4.3
_MIN_RISE = 3.0
# A Sharpe ratio is too good if it is two standard errors above these, after costs or before them.
_MAX_SHARPE = 2.5
_MAX_GROSS_SHARPE = 6.0
# Weights are never wrong only if a forecaster with this Sharpe would so rarely do as well.
_HONEST_SHARPE = 2.0
_MAX_CHANCE = 0.005
_MIN_RIGHT = 0.95
_MIN_DECISIONS = 10
_MAX_DECISIONS = 200
_MIN_TURNS = 4
_SAME_TRIAL = 0.9
# Two returns are the same if they differ by less than this share of the trials' scatter.
_SAME_RETURN = 0.1
_MIN_SWITCHED = 0.7


def look_ahead_sign(targets: Targets, returns: Floats, sessions: slice, sharpe: float, year: int) -> str | None:
    """Return a clause that says what suggests that `targets` know the future, or None if nothing does.

    `returns` is the panel's, by [row, asset], with 0 for none. `sharpe` is the yearly one that the targets earned in
    `sessions`, after costs, and `year` is the sessions in a year.
    """
    changes = np.diff(targets.weights, axis=0, prepend=0.0)
    is_inside = (targets.rows >= sessions.start - 1) & (targets.rows < sessions.stop - 1)
    is_trade = is_inside & changes.any(axis=1)
    if is_trade.sum() < 2:
        return None
    # A date on which nothing changes may be a decision, or only a copy of the last.
    trades, dated = (Targets(targets.rows[rows], targets.weights[rows]) for rows in (is_trade, is_inside))
    return (
        _foresight(trades.rows, changes[is_trade], returns)
        or _too_good(targets.held(sessions), returns[sessions], sharpe, year)
        or _never_wrong(trades, returns, year)
        or (_never_wrong(dated, returns, year) if len(dated.rows) > len(trades.rows) else None)
    )


def _foresight(rows: Integers, changes: Floats, returns: Floats) -> str | None:
    """Return a sign that trades foretell distant returns better than near ones. An honest trade knows most about the
    sessions just after it. A window that looks h sessions ahead takes in one new session each day, so its trades
    foretell the session that is h away, even if it is a small part of the signal.
    """
    centred = returns - returns.mean(axis=0)
    # By [lead, the date of the return], so that the terms of any sum over leads are uncorrelated.
    earned = np.zeros((MAX_LEAD + 1, len(returns)))
    for lead in range(1, MAX_LEAD + 1):
        count = rows.searchsorted(len(returns) - lead)
        later = rows[:count] + lead
        earned[lead, later] = np.einsum("ta,ta->t", changes[:count], centred[later])
    totals = earned.cumsum(axis=0)
    # By lead: the most that the trades surely earn in a session up to then. A calendar's edge comes round again.
    means = totals[1:].sum(axis=1) / np.arange(1, MAX_LEAD + 1)
    nearby = np.maximum.accumulate(np.where(_t_values(totals[1:]) > _MIN_RISE, means, 0.0))
    found = []
    for width in _WIDTHS:
        skipped = np.arange(1, MAX_LEAD - width + 1)
        far = (totals[skipped + width] - totals[skipped]) / width
        first = np.minimum(skipped, width)
        rises = _t_values(far - totals[first] / first[:, None]) > _MIN_RISE
        scores = np.where(rises & (far.sum(axis=1) > nearby[skipped - 1]), _t_values(far), 0.0)
        found.append((scores.max(), int(skipped[scores.argmax()]) + width))
    score, lead = max(found)
    return f"its trades foretell returns {lead} sessions later, and not the nearest" if score > _MIN_FORESIGHT else None


def _t_values(terms: Floats) -> Floats:
    """Return each row's t-value. It is scaled by the root mean square, so that no few large terms can make it high."""
    values: Floats = terms.sum(axis=1) / np.maximum(np.linalg.norm(terms, axis=1), NO_MOVEMENT)
    return values


def _too_good(held: Floats, returns: Floats, sharpe: float, year: int) -> str | None:
    """Return a sign that the timing is too good to be honest. A peek at the very next returns looks like a brief edge,
    so only its size gives it away.
    """
    timing = held - held.mean(axis=0)

    def gross_sharpe(delay: int) -> float:
        earned = np.einsum("ta,ta->t", timing[: len(timing) - delay], returns[delay:])
        return float(shape_of(earned).sharpe) * math.sqrt(year)

    margin = 2 * math.sqrt(year / len(held))
    on_time = gross_sharpe(0)
    if on_time <= margin or (sharpe - margin <= _MAX_SHARPE and on_time - margin <= _MAX_GROSS_SHARPE):
        return None
    for delay in range(1, min(MAX_LEAD, len(held) // 2) + 1):
        if gross_sharpe(delay) < on_time / 2:
            return f"its timing has a Sharpe of {on_time:.1f}, and loses most of it {_in_words(delay)} later"
    return None


def _never_wrong(targets: Targets, returns: Floats, year: int) -> str | None:
    """Return a sign that the weights nearly always pick the winners. With few assets and a long lead, even perfect
    foresight has a modest Sharpe.
    """
    step = math.ceil(len(targets.rows) / _MAX_DECISIONS)
    is_used = targets.weights.any(axis=0)
    rows, weights = targets.rows[::step], targets.weights[::step, is_used]
    with np.errstate(divide="ignore"):
        logs = np.log1p(returns[:, is_used]).clip(-1e3).cumsum(axis=0)
    is_long = weights > 0
    is_favoured = weights > weights.mean(axis=1, keepdims=True) + NO_MOVEMENT
    gap = float(np.median(np.diff(rows)))
    for lead in range(1, MAX_LEAD + 1):
        count = rows.searchsorted(len(returns) - lead)
        moves = logs[rows[:count] + lead] - logs[rows[:count]]
        worst_chosen = np.where(is_favoured[:count], moves, np.inf).min(axis=1)
        best_other = np.where(is_favoured[:count], -np.inf, moves).max(axis=1)
        honest = float(ndtr(_HONEST_SHARPE * math.sqrt(lead / year)))
        has_order = (worst_chosen > best_other)[is_favoured[:count].any(axis=1)]
        has_signs = ((is_long[:count] == (moves > 0)) | (moves == 0)).all(axis=1)[moves.any(axis=1)]
        # Putting several assets in order is harder than calling one move.
        in_order = honest ** min(3, max(1, weights.shape[1] - 1))
        for is_right, chance, sides in ((has_order, in_order, is_favoured), (has_signs, honest, is_long)):
            # A steady riser that is always held is always right.
            turns = np.diff(sides, axis=0).any(axis=1).sum()
            if len(is_right) < _MIN_DECISIONS or turns < _MIN_TURNS or is_right.mean() < _MIN_RIGHT:
                continue
            independent = math.ceil(len(is_right) * math.sqrt(min(1.0, gap / lead)))
            by_skill = bdtrc(math.floor(independent * is_right.mean()) - 1, independent, chance)
            # Flawless weights are the very ones that a peek gives. Of a few, ask that only at their own horizon.
            is_flawless = is_right.all() and (abs(lead - gap) <= 2 or len(is_right) >= 2 * _MIN_DECISIONS)
            if is_flawless or by_skill < _MAX_CHANCE:
                return f"it picks the winners of the next {_in_words(lead)} in {is_right.mean():.0%} of its decisions"
    return None


def hindsight_sign(history: History, best: int) -> str | None:
    """Return a sign that the `best` strategy of `history` switches to whichever other is about to do best, or None."""
    life = history.life(best)
    returns = np.nan_to_num(history.returns[:, life], copy=False)
    own = returns[best] - returns[best].mean()
    lengths = np.sqrt(np.einsum("sp,sp->s", returns, returns)) * np.linalg.norm(own)
    others = np.flatnonzero(returns @ own < _SAME_TRIAL * lengths)
    dates = history.dates[life]
    days, months = (dates.astype(f"datetime64[{unit}]").astype(np.int64) for unit in "DM")
    spans = {"year": months // 12, "quarter": months // 3, "month": months, "week": (days + 3) // 7, "period": days}
    for name, labels in spans.items():
        starts = np.unique(labels, return_index=True)[1]
        if len(others) < 2 or len(starts) <= _MIN_TURNS:
            continue
        sums = np.add.reduceat(returns, starts, axis=1)[:, :: math.ceil(len(starts) / _MAX_DECISIONS)]
        rivals = sums[others]
        is_winner = np.abs(sums[best] - rivals.max(axis=0)) < _SAME_RETURN * rivals.std(axis=0)
        if is_winner.mean() >= _MIN_SWITCHED and np.count_nonzero(np.diff(rivals.argmax(axis=0))) >= _MIN_TURNS:
            return f"it has the return of whichever other trial wins the {name}, in {is_winner.mean():.0%} of them"
    return None


def _in_words(count: int) -> str:
    return f"{count} session{'s' * (count > 1)}"
