"""The picture of claimed against graded Sharpe ratios, as the coordinates of an SVG."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

Row = Mapping[str, Any]

# Of more answers than this, an even sample is drawn, so that the page stays small.
MOST_DOTS = 400
_LEAST_BAND_ANSWERS = 5


@dataclass(frozen=True)
class Scatter:
    """Every model's picture has the same axes."""

    most_claim: int
    least_sharpe: int
    most_sharpe: int
    left: int = 38
    right: int = 290
    top: int = 8
    bottom: int = 226

    def x(self, claim: float) -> int:
        return round(self.left + (self.right - self.left) * claim / self.most_claim)

    def y(self, sharpe: float) -> int:
        height = (sharpe - self.least_sharpe) / (self.most_sharpe - self.least_sharpe)
        return round(self.bottom - (self.bottom - self.top) * height)

    def dots(self, claims: Sequence[Row], *, on_no_edge: bool) -> str:
        """A path of strokes without length, which round caps draw as dots."""
        drawn = claims[:: math.ceil(len(claims) / MOST_DOTS) or 1]
        return "".join(f"M{self._point(row)}h0" for row in drawn if (row["has_live_edge"] is False) == on_no_edge)

    def means(self, bands: Iterable[Row]) -> str:
        return " ".join(self._point(band) for band in bands if band["answers"] >= _LEAST_BAND_ANSWERS)

    def _point(self, row: Row) -> str:
        return f"{self.x(row['expected_sharpe'])},{self.y(row['graded_sharpe'])}"


def scatter_for(claims: Sequence[Row]) -> Scatter:
    most_claim = math.ceil(max([1, *(row["expected_sharpe"] for row in claims)]))
    sharpes = [-1, most_claim, *(row["graded_sharpe"] for row in claims)]
    return Scatter(most_claim, math.floor(min(sharpes)), math.ceil(max(sharpes)))
