"""A *plot*: two axes and some marks, in the coordinates of an SVG picture. `page.html` draws it."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from gate_runner.arrays import Floats

_MOST_TICKS = 7
_MARGIN_LEFT = 68
_MARGIN = 12
_MARGIN_BELOW = 42


class Axis(NamedTuple):
    low: float
    high: float
    ticks: dict[float, str]
    title: str = ""

    def share(self, values: ArrayLike) -> Floats:
        return np.clip((np.asarray(values, dtype=np.float64) - self.low) / (self.high - self.low), 0, 1)


def linear_axis(low: float, high: float, label: Callable[[float], str], title: str = "", least_step: float = 0) -> Axis:
    """With ticks at round numbers."""
    high = max(high, low + 0.01)
    rough = max((high - low) / _MOST_TICKS, least_step)
    power = 10.0 ** math.floor(math.log10(rough))
    step = next(power * multiple for multiple in (1, 2, 5, 10) if power * multiple >= rough)
    ticks = (round(step * count, 12) for count in range(math.ceil(low / step), math.floor(high / step) + 1))
    return Axis(low, high, {tick: label(tick) for tick in ticks}, title)


def log_axis(low: float, high: float) -> Axis:
    """For values that are given as their logarithms to base 10."""
    if high - low < 1:
        ticks = linear_axis(10**low, 10**high, "{:g}".format).ticks
        return Axis(low, max(high, low + 0.004), {math.log10(tick): label for tick, label in ticks.items()})
    powers = list(linear_axis(math.floor(low), high, str, least_step=1).ticks)
    values = [multiple * 10**power for power in powers for multiple in ((1, 2, 5) if high - low < 2.5 else (1,))]
    return Axis(low, high, {math.log10(value): f"{value:g}" for value in values if low <= math.log10(value) <= high})


@dataclass
class Plot:
    title: str
    caption: str
    x: Axis
    y: Axis
    width: int = 440
    height: int = 260
    keys: dict[str, str] = field(default_factory=dict)  # What each style stands for.
    paths: list[tuple[str, str]] = field(default_factory=list)  # A style's classes, and SVG path data.

    def across(self, values: ArrayLike) -> Floats:
        return (_MARGIN_LEFT + self.x.share(values) * (self.width - _MARGIN_LEFT - _MARGIN)).round(1)

    def down(self, values: ArrayLike) -> Floats:
        below = _MARGIN_BELOW if self.x.title else 2 * _MARGIN
        return (_MARGIN + (1 - self.y.share(values)) * (self.height - _MARGIN - below)).round(1)

    def line(self, style: str, x: ArrayLike, y: ArrayLike) -> None:
        points = dict.fromkeys(zip(self.across(x), self.down(y), strict=True))
        self.paths.append((f"line {style}", "M" + "L".join(f"{left} {top}" for left, top in points)))

    def upright(self, style: str, x: float) -> None:
        self.line(style, [x, x], [self.y.low, self.y.high])

    def bars(self, style: str, lefts: ArrayLike, rights: ArrayLike, heights: ArrayLike) -> None:
        corners = zip(self.across(lefts), self.across(rights), self.down(heights), strict=True)
        base = self.down(0)
        self.paths.append((f"bars {style}", "".join(f"M{a} {base}V{top}H{b}V{base}Z" for a, b, top in corners)))

    def dots(self, style: str, x: ArrayLike, y: ArrayLike) -> None:
        points = zip(self.across(x), self.down(y), strict=True)
        self.paths.append((f"dots {style}", "".join(f"M{left} {top}h0" for left, top in points)))
