"""The made-up tables from which release 2.0.0 wrote the panel with actions and the full project in `formats/`."""

import numpy as np
import polars as pl

SYMBOLS = ["AAA", "BBB", "CCC", "DDD"]


def tables(rows):
    """A panel with a split, a dividend and a delisting; features; and the returns of a benchmark and of cash."""
    random = np.random.RandomState(26)  # Its stream is the same in every release of NumPy.
    dates = np.busday_offset("2012-01-03", np.arange(480))
    closes = 50 * np.exp(random.normal(0, 0.015, (480, 4)).cumsum(axis=0))
    split, dividend, delisting = (np.full(closes.shape, np.nan) for _ in range(3))
    closes[40:, 0] /= 2
    closes[60:, 1] *= 0.99
    closes[91:, 3] = np.nan
    split[40, 0], dividend[60, 1], delisting[90, 3] = 2, 0.5, -0.3
    grids = {"close": closes.round(2), "volume": 1e5 * random.randint(5, 9, closes.shape)}
    grids |= {"split": split, "dividend": dividend, "delisting_return": delisting}
    keys = {"date": dates.repeat(4), "symbol": SYMBOLS * 480}
    panel = pl.DataFrame(keys | {name: grid.ravel() for name, grid in grids.items()}).fill_nan(None)
    features = pl.DataFrame(keys | {"eps": random.normal(2, 1, 1_920).round(1), "sector": ["Oil", "Food"] * 960})
    features = features.head(4 * rows).filter(pl.col("date").is_in(dates[::20].tolist()))
    index, mine = random.normal(0, 0.01, (2, 480)).round(4)
    series = {"index": index, "bills": np.full(480, 0.0001), "mine": mine}
    return {
        "panel": panel.head(4 * rows).drop_nulls("close"),
        "features": features.rename({"date": "available_date"}),
        **{name: pl.DataFrame({"date": dates, name: values}).head(rows) for name, values in series.items()},
    }
