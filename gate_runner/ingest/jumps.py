"""This module finds suspect *jumps*: moves of a close that may be splits, changes of units or bad prices, and may be
real.
"""

from dataclasses import dataclass
from datetime import date

import numpy as np

from gate_runner._runtime.kernels import Floats, Integers
from gate_runner.ingest.screening import Screen
from gate_runner.ingest.sheet import listing
from gate_runner.markets.panel import Jump, Market

JUMPS_NOTE = "some jumps may be splits or bad prices"
_WAY_OUT = (
    "correct bad prices; list splits in a table of date, symbol and split, where 1 marks a real move, and pass it as "
    "--actions-path; or pass --actions-path none if every jump is real"
)
_BAD_PRICE = "a bad price"
MIN_JUMP = 1.85
_THREE_FOR_TWO = (1 / 1.55, 1 / 1.45)
# A price that was halted for longer may catch up by any amount.
MAX_HALT_ROWS = 21
_USUAL_ROWS = 60
_ROWS_AFTER = 20
_MIN_DEVIATIONS = 10
_MIN_USUAL_MOVE = 0.002
_MAX_USUAL_MOVE = 0.2
_DEFAULT_USUAL_MOVE = 0.02
# New shares for each old one. A hundred or a thousand is likelier a change of units, as from pence to pounds.
_SHARES = np.array([2, 3, 4, 5, 6, 7, 8, 10, 12, 15, 20, 25, 30, 40, 50, 100, 1000.0])
_FACTORS = np.concatenate([[2 / 3], 1 / _SHARES, _SHARES])
# Jumps are taken for faults where chance would explain less than this share of those that are as clean.
_MAX_SHARE_BY_CHANCE = 0.1
# The share of sessions on which a stock of usual volatility really moves by half, or doubles.
_HALVINGS_A_SESSION = 1e-5


@dataclass(frozen=True)
class Settled:
    """This class records what the user or their file has said about jumps, and about the closes' levels."""

    are_all_real: bool = False
    # Symbols whose closes are said to be adjusted, or come with a column of splits.
    symbols: frozenset[str] = frozenset()
    real_moves: frozenset[tuple[str, date]] = frozenset()
    is_as_traded: bool = False
    # No symbol is two companies', so a move across a long gap is real.
    has_lasting_symbols: bool = False
    is_imported: bool = False  # `data import` has checked it all.


def log_density(moves: Floats, usual: Floats) -> Floats:
    """Return the log density, up to a constant, of log returns whose deviation is about `usual`. It is Student's t with
    three degrees of freedom.
    """
    density: Floats = -2 * np.log1p((moves / usual) ** 2)
    return density


def usual_moves(moves: Floats, assets: Integers, places: Integers) -> Floats:
    """Return the deviation of the log returns before each of some `places`. `moves` are sorted by `assets`, then by
    date.
    """
    firsts = np.maximum(places - _USUAL_ROWS, assets.searchsorted(assets[places]) + 1)
    # Earlier jumps are cut down, so that they do not pass for usual.
    totals = np.concatenate([[0], np.fmin(np.abs(moves), _MAX_USUAL_MOVE).cumsum()])
    counts = places - firsts
    means = (totals[places] - totals[np.minimum(firsts, places)]) / np.maximum(counts, 1)
    return np.where(counts >= 5, np.maximum(1.25 * means, _MIN_USUAL_MOVE), _DEFAULT_USUAL_MOVE)


def find_jumps(market: Market, screen: Screen, settled: Settled) -> tuple[tuple[Jump, ...], list[Jump]]:
    """Return every suspect jump that is not settled, by row, and those among them that are too clean to be real.

    Whether a move is suspect, and what it looks like, depend on no later row.
    """
    if settled.are_all_real:
        return (), []
    jumps = []
    chances = {}
    least = _THREE_FOR_TWO[1]
    for asset in np.flatnonzero(screen.largest_step >= (1 - least) / (1 + least)).tolist():
        symbol = market.symbols[asset]
        rows = np.flatnonzero(~np.isnan(market.close[:, asset]))
        closes = market.close[rows, asset]
        moves = np.diff(np.log(closes), prepend=np.nan)
        places = _suspect_places(moves, rows)
        for place, usual in zip(places.tolist(), usual_moves(moves, np.zeros_like(rows), places), strict=True):
            if (symbol, market.dates[rows[place]].item()) in settled.real_moves:
                continue
            jump = _jump(int(rows[place]), asset, float(closes[place] / closes[place - 1]), usual)
            jumps.append(jump)
            around = max(usual, _usual_after(moves, place))
            stands_out = abs(moves[place]) > _MIN_DEVIATIONS * around
            if stands_out and symbol not in settled.symbols and _has_shape_of_fault(jump, moves, place, usual):
                chances[jump] = _chance_if_real(jump, around)
    return tuple(sorted(jumps)), _beyond_chance(chances, float(screen.closes.sum()))


def _beyond_chance(chances: dict[Jump, float], sessions: float) -> list[Jump]:
    """Return the cleanest jumps, if there are far more of them than so many sessions would have by chance."""
    ranked = sorted(chances, key=chances.__getitem__)
    counts = np.arange(1, len(ranked) + 1)
    expected = sessions * np.array([chances[jump] for jump in ranked])
    too_many = np.flatnonzero(expected < _MAX_SHARE_BY_CHANCE * counts)
    return sorted(ranked[: too_many[-1] + 1]) if len(too_many) else []


def _usual_after(moves: Floats, place: int) -> float:
    """Return the deviation of the moves that follow a jump. A real crash is followed by wild days, and a split is not.
    The next move may only undo a bad price.
    """
    later = np.minimum(np.abs(moves[place + 2 : place + 2 + _ROWS_AFTER]), _MAX_USUAL_MOVE)
    return 1.25 * float(later.mean()) if len(later) else 0.0


def _suspect_places(moves: Floats, rows: Integers) -> Integers:
    low, high = np.log(_THREE_FOR_TWO)
    # A price that stood still may catch up by a third.
    is_suspect = (np.abs(moves) > np.log(MIN_JUMP)) | ((low < moves) & (moves < high) & (np.roll(moves, 1) != 0))
    return np.flatnonzero(is_suspect & (np.diff(rows, prepend=0) <= MAX_HALT_ROWS))


def _jump(row: int, asset: int, ratio: float, usual: float) -> Jump:
    factor = float(_FACTORS[np.abs(np.log(ratio / _FACTORS)).argmin()])
    if abs(np.log(ratio / factor)) > max(0.05, 3 * usual):
        return Jump(row, asset, ratio, ratio, _BAD_PRICE)
    shares = max(factor, 1 / factor)
    if shares >= 100:
        return Jump(row, asset, ratio, factor, "a change of units")
    if factor > 1:
        return Jump(row, asset, ratio, factor, f"a 1-for-{shares:.0f} reverse split")
    return Jump(row, asset, ratio, factor, "a 3-for-2 split" if shares < 2 else f"a {shares:.0f}-for-1 split")


def _has_shape_of_fault(jump: Jump, moves: Floats, place: int, usual: float) -> bool:
    """Return whether a jump has a split's ratio, or is a spike that the next close undoes. A price that seldom trades
    moves by coarse ticks.
    """
    if 2 * np.count_nonzero(moves[max(0, place - _USUAL_ROWS) : place] == 0) > min(place, _USUAL_ROWS):
        return False
    return jump.looks_like != _BAD_PRICE or bool(
        place + 1 < len(moves) and abs(moves[place : place + 2].sum()) < 4 * usual
    )


def _chance_if_real(jump: Jump, usual: float) -> float:
    """Return the chance that a session has a real move as large as this one, and as near to a split's ratio.

    The tails of returns fall with the third power of their size in deviations.
    """
    size = abs(np.log(jump.ratio))
    as_large = _HALVINGS_A_SESSION * (max(usual, 0.01) / _DEFAULT_USUAL_MOVE * np.log(2) / size) ** 3
    distance = abs(np.log(jump.ratio / _FACTORS)).min()
    return float(as_large * min(1, 6 * max(distance, usual) / size))


def jumps_note(market: Market) -> str:
    """Return a sentence on the market's suspect jumps."""
    return f"{JUMPS_NOTE}, and are scored as returns: {listing(list(map(market.describe, market.jumps)))}: {_WAY_OUT}"


def splits_refusal(market: Market, clear: list[Jump]) -> str:
    """Return the message that says why a market with these `clear` jumps cannot be scored."""
    return f"the closes hold unadjusted splits or bad prices: {listing(list(map(market.describe, clear)))}: {_WAY_OUT}"
