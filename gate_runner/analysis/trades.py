"""One strategy's ledger, regrouped into trades, windows, assets and sessions."""

import polars as pl

from gate_runner.grading.track import WORST_SESSION

RETURN_PARTS = ("spot_return", "carry_return", "cost", "net_return")
_POSITION = pl.col("position")


def sessions_of(ledger: pl.DataFrame, calendar: pl.DataFrame) -> pl.DataFrame:
    """A row for every session. The ledger's rows are added in order, so `scored_return` is exactly what was graded."""
    totals = ledger.group_by("date").agg(pl.col(RETURN_PARTS).cum_sum().last(), exposure=pl.col("weight").abs().sum())
    equity = pl.col("equity")
    return (
        calendar.select("date", "window")
        .join(totals, on="date", how="left", maintain_order="left")
        .with_columns(pl.col(*RETURN_PARTS, "exposure").fill_null(0.0))
        .with_columns(scored_return=pl.col("net_return").clip(lower_bound=WORST_SESSION))
        .with_columns(equity=(1 + pl.col("scored_return")).cum_prod())
        .with_columns(drawdown=equity / equity.cum_max().clip(lower_bound=1.0) - 1)
    )


def windows_of(sessions: pl.DataFrame) -> pl.DataFrame:
    date = pl.col("date")
    return sessions.group_by("window", maintain_order=True).agg(
        date.first().alias("first_date"), date.last().alias("last_date"), pl.col(RETURN_PARTS).sum()
    )


def assets_of(ledger: pl.DataFrame) -> pl.DataFrame:
    totals = ledger.group_by("symbol").agg((pl.col("weight") != 0).sum().alias("sessions"), pl.col(RETURN_PARTS).sum())
    return totals.filter(pl.col("sessions") > 0).sort("net_return", "symbol", descending=[True, False])


def rebalances_of(ledger: pl.DataFrame, calendar: pl.DataFrame) -> tuple[pl.DataFrame, pl.DataFrame]:
    """For a run that rebalances on a schedule: each close at which it traded, and the weights that it then held."""
    weight = pl.col("weight")
    traded = pl.col("traded")
    holdings = (
        ledger.filter((traded != 0).any().over("date"))
        .join(calendar.drop("window"), on="date", maintain_order="left")
        .select("fill_date", "symbol", "weight", "traded", "fill_price")
    )
    rebalances = holdings.group_by("fill_date", maintain_order=True).agg(
        longs=(weight > 0).sum(), shorts=(weight < 0).sum(), gross=weight.abs().sum(), turnover=traded.abs().sum()
    )
    return rebalances, holdings.filter(weight != 0)


def trades_of(ledger: pl.DataFrame, calendar: pl.DataFrame, *, closes_each_window: bool) -> pl.DataFrame:
    """A trade is an unbroken holding on one side. An exit that is entered again at once breaks nothing."""
    same = {name: pl.col(name) == pl.col(name).shift() for name in ("symbol", "window")}
    goes_on = (_POSITION.shift() != 0) & (_POSITION.shift() != -_POSITION)
    continues = (same["symbol"] & goes_on & (same["window"] if closes_each_window else True)).fill_null(False)
    sold = _POSITION.last() == 0
    if closes_each_window:
        closed_by = pl.when(sold).then(pl.lit("exit rule")).otherwise(pl.lit("window end"))
    else:
        lasts = ~sold & (pl.col("date").last() == calendar["date"][-1])
        closed_by = pl.when(lasts).then(pl.lit("end of run")).otherwise(pl.lit("rebalance or delisting"))
    return (
        ledger.join(calendar.drop("window"), on="date")
        .sort("symbol", "date")
        .group_by((~continues).cum_sum().alias("trade"))
        .agg(
            pl.col("window", "symbol").first(),
            pl.when(_POSITION.first() > 0).then(pl.lit("long")).otherwise(pl.lit("short")).alias("side"),
            pl.col("fill_date").first().alias("entry_date"),
            pl.col("fill_price").first().alias("entry_price"),
            pl.when(sold).then(pl.col("fill_date").last()).otherwise(pl.col("date").last()).alias("exit_date"),
            pl.when(sold).then(pl.col("fill_price").last()).otherwise(pl.col("close").last()).alias("exit_price"),
            closed_by.alias("closed_by"),
            (pl.col("weight") != 0).sum().alias("sessions"),
            pl.col(RETURN_PARTS).sum(),
        )
        .filter(pl.col("sessions") > 0)
        .drop("trade")
        .sort("entry_date", "symbol")
    )
