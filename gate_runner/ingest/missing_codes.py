"""This module finds numbers such as -99.99 and -999, which publishers write where a value is missing."""

import numpy as np
from scipy.special import gammainc

from gate_runner._runtime.kernels import Flags, Floats

CODES = (-99.99, -999.0, -999.99, -9999.0, -99999.0)
# The first two are -99.99 and -999 after a division by 100. The others are CRSP's.
_CODES_AMONG_FRACTIONS = (-0.9999, -9.99, -66.0, -77.0, -88.0, -99.0)
# A number that was stored in 32 bits is this near to what was written.
_TOLERANCE = 1e-7
_MAX_DECIMALS = 4
_MAX_CHANCE = 0.01


def is_among(values: Floats, codes: tuple[float, ...] = CODES) -> Flags:
    """Return where the `values` are one of the `codes`."""
    found = values <= max(codes) * (1 - _TOLERANCE)
    found[found] = np.isclose(values[found][:, None], codes, rtol=_TOLERANCE, atol=0).any(axis=1)
    return found


def codes_in_series(values: Floats, *, has_percent_signs: bool) -> Flags:
    """Return where one series of returns or prices holds a code.

    A number that could be a ruinous loss, such as `-99.99%` or -0.9999, is a code only if the series has it twice.
    """
    found = is_among(values)
    if has_percent_signs:
        return found if found.sum() > 1 else found & (values < -100)
    doubtful = is_among(values, _CODES_AMONG_FRACTIONS)
    if doubtful.sum() > 1 and not (np.abs(values[~found & ~doubtful]) > 1).any():
        return found | doubtful
    return found


def codes_in_feature(values: Floats) -> tuple[list[float], list[float]]:
    """Return the codes that stand for missing values in a feature, and those that may well be real values.

    A net income can be -999. That is believed where the values around it are dense enough to hit it as often by chance.
    """
    missing: list[float] = []
    real: list[float] = []
    is_code = is_among(values)
    coded, others = values[is_code], values[~is_code]
    for code in CODES:
        if not (count := int(is_among(coded, (code,)).sum())):
            continue
        near = others[np.abs(others - code) < -code / 2]
        distinct = np.unique(near)
        decimals = next((n for n in range(_MAX_DECIMALS) if _is_rounded(distinct, n)), _MAX_DECIMALS)
        could_be_real = len(near) > 0 and _is_rounded(np.array([code]), decimals)
        # A value that is repeated until the next report counts once.
        hits = max(1.0, count * len(distinct) / max(1, len(near)))
        chance = gammainc(hits, len(distinct) * 10.0**-decimals / -code)
        (real if could_be_real and chance > _MAX_CHANCE else missing).append(code)
    return missing, real


def _is_rounded(values: Floats, decimals: int) -> bool:
    return bool(np.allclose(values, values.round(decimals), rtol=_TOLERANCE, atol=0))
