"""Compare the policy-rate proxy for forward premiums with the Bank of England's GBP/USD forwards.

The forwards are read here alone. They reach no brief and no reward.
"""

import polars as pl
from publishers import run

from gate_runner.datasets.catalog import open_dataset
from gate_runner.datasets.published import Snapshot
from gate_runner.settings import Settings

TENORS = {"XUDLDS1": 1 / 12, "XUDLDS3": 1 / 4, "XUDLDS6": 1 / 2, "XUDLDSY": 1.0}
SPOT = "XUDLUSS"
FORWARDS = Snapshot(
    "boe_gbpusd_spot_forward_2009_2024.csv.gz",
    "5913c8b8dabf0967281c33ae1bb15d2390378aa7bae5840f40e6747756e41c9c",
    lambda rows: rows.select(pl.col(SPOT, *TENORS).cast(pl.Float64), date=pl.col("DATE").str.to_date("%d %b %Y")),
)


def forward_table() -> pl.DataFrame:
    market, _ = open_dataset(Settings(dataset="ecb_fx_carry")).locate(0)
    assert market.rates is not None
    rates = {name: market.rates.quote[:, market.symbols.index(f"EUR{name}")] / 100 for name in ("USD", "GBP")}
    days = pl.DataFrame({"date": market.dates, **rates}).join(FORWARDS.load(), on="date")
    rows = []
    for series, years in TENORS.items():
        actual = (pl.col(series) / pl.col(SPOT) - 1) / years
        proxy = ((1 + years * pl.col("USD")) / (1 + years * pl.col("GBP")) - 1) / years
        error_bp = (proxy - actual) * 10_000
        rows.append(
            days.drop_nulls([SPOT, series]).select(
                series=pl.lit(series),
                dates=pl.len(),
                mean_error_bp=error_bp.mean().round(2),
                mean_absolute_error_bp=error_bp.abs().mean().round(2),
                correlation=pl.corr(proxy, actual).round(4),
            )
        )
    return pl.concat(rows)


if __name__ == "__main__":
    run(lambda: print(forward_table().write_csv(), end=""))
