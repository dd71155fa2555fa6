"""Build a current panel of 27 euro pairs and their policy rates, for --data-path and --rates-path."""

import argparse
import sys
from datetime import date, timedelta
from pathlib import Path

import polars as pl
from publishers import BIS_URL, CARRY_CURRENCIES, ECB_HISTORY_URL, bis_rates, ecb_history, run

from gate_runner._runtime.files import replacing

FIRST_RATE_DATE = date(2008, 1, 1)
STALE_AFTER = timedelta(days=45)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--ecb", default=ECB_HISTORY_URL, help="the ECB's history zip: a path or a URL")
    parser.add_argument("--bis", default=BIS_URL, help="the BIS's policy-rate zip: a path or a URL")
    parser.add_argument("--output", type=Path, required=True, help="a folder for panel.parquet and rates.parquet")
    options = parser.parse_args()

    panel = ecb_history(options.ecb, CARRY_CURRENCIES)
    rates = bis_rates(options.bis, FIRST_RATE_DATE)
    options.output.mkdir(parents=True, exist_ok=True)
    with replacing(options.output / "panel.parquet") as first, replacing(options.output / "rates.parquet") as second:
        panel.write_parquet(first)
        rates.write_parquet(second)

    dates = panel["date"].unique().sort()
    print(f"{len(CARRY_CURRENCIES)} pairs, {len(dates):,} dates to {dates[-1]}, {rates.height:,} rates")
    if holes := len(dates) * len(CARRY_CURRENCIES) - panel.height:
        print(f"note: {holes:,} prices are missing: run gate-runner data import with --trim", file=sys.stderr)
    latest = rates.group_by("currency").agg(pl.col("observation_date").max()).sort("currency")
    if stale := {currency: day for currency, day in latest.iter_rows() if dates[-1] - day > STALE_AFTER}:
        print(f"note: the last rate, of {max(stale.values())} or before, stands for {' '.join(stale)}", file=sys.stderr)


if __name__ == "__main__":
    run(main)
