"""What `data import` can do to a long table of prices before it is checked. No price is ever invented."""

from datetime import date, time, timedelta

import polars as pl

from gate_runner.errors import quoted
from gate_runner.markets.user.layout import TIME
from gate_runner.markets.user.sheet import ROW, listing
from gate_runner.markets.user.table import Origin, refuse_repeats, symbols_of

# Midnight in the easternmost zone with an exchange, UTC+13. In the west it falls before this.
_EARLIEST_EASTERN_MIDNIGHT = time(11)
_DAY = ("symbol", "date")


def with_symbols(panel: pl.DataFrame, origin: Origin, symbols: list[str]) -> pl.DataFrame:
    known = symbols_of(panel).to_list()
    for unknown in sorted(set(symbols) - set(known)):
        raise origin.error(f"there is no symbol {quoted(unknown)}, among {listing(known)}")
    kept = panel.filter(pl.col("symbol").is_in(symbols))
    return kept.with_columns(pl.col("symbol").cast(pl.String).cast(pl.Enum(sorted(set(symbols)))))


def between(panel: pl.DataFrame, origin: Origin, start: date, end: date) -> pl.DataFrame:
    """Both ends are included. Symbols with no price between them go."""
    kept = panel.filter(pl.col("date").is_between(start, end))
    priced = set(kept.drop_nulls("close")["symbol"].unique())
    if not priced:
        first = panel["date"].min()
        last = panel["date"].max()
        raise origin.error(f"there are no prices between --start and --end: the dates run from {first!s} to {last!s}")
    if others := sorted(set(symbols_of(panel)) - priced):
        origin.tell(f"symbols with no price between --start and --end are left out: {listing(others)}")
    return with_symbols(kept, origin, list(priced))


def on_local_dates(panel: pl.DataFrame, origin: Origin) -> pl.DataFrame:
    """For local midnights that were stored in UTC, which puts an eastern exchange's on the day before."""
    _require_times(panel, origin, "--utc-midnights")
    is_eastern = pl.col(TIME) >= _EARLIEST_EASTERN_MIDNIGHT
    return panel.with_columns(date=pl.when(is_eastern).then(pl.col("date") + timedelta(days=1)).otherwise("date"))


def by_day(panel: pl.DataFrame, origin: Origin) -> pl.DataFrame:
    """Each day's last bar that has a close. Its open, high, low and volume become the whole day's."""
    _require_times(panel, origin, "--last-bar")
    bars = panel.drop_nulls("close").sort(*_DAY, TIME, ROW)
    refuse_repeats(bars.filter(pl.col(TIME).eq_missing(pl.col(TIME).last().over(_DAY))), origin)
    volume = pl.col("volume")
    whole_day = {
        "open": pl.col("open").first(),
        "high": pl.col("high").max(),
        "low": pl.col("low").min(),
        # A running sum adds in one order, so that its last bits never vary.
        "volume": volume.drop_nulls().cum_sum().last(),
    }
    columns = [whole_day.get(name, pl.col(name).last()) for name in bars.columns if name not in _DAY]
    return bars.group_by(_DAY).agg(columns).select(bars.columns)


def _require_times(panel: pl.DataFrame, origin: Origin, option: str) -> None:
    if TIME not in panel.columns:
        raise origin.error(f"{option} needs times of day, as in 2012-01-31 16:00, and the dates have none")
