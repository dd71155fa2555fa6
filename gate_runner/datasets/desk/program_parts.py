"""Programs that are written for a task's files are made of these functions.

They are copied as text, and never imported. Every table here has been given the columns `day` and `id`.
"""

from datetime import date, timedelta

import numpy as np
import pandas as pd
import polars as pl


def with_ids(table: pl.DataFrame, column: str, securities: pl.DataFrame, identifier: str) -> pl.DataFrame:
    owners = securities.unique(identifier, keep="last")
    return table.with_columns(pl.col(column).replace_strict(owners[identifier], owners["id"], default=None))


def with_ids_of_the_day(table: pl.DataFrame, column: str, securities: pl.DataFrame, identifier: str) -> pl.DataFrame:
    owners = securities.select("day", pl.col(identifier).alias(column), owner="id")
    joined = table.sort("day", maintain_order=True).join_asof(owners, on="day", by=column, check_sortedness=False)
    return joined.with_columns(pl.col("owner").alias(column)).drop("owner")


def events(table: pl.DataFrame, expression: str) -> pl.DataFrame:
    rows = table.select("day", "id", value=pl.sql_expr(expression).cast(pl.Float64))
    return rows.filter(pl.col("value").is_finite(), pl.col("id").is_not_null())


def by_id(rows: pl.DataFrame) -> pd.Series:
    return pd.Series(rows["value"].to_numpy(), rows["id"].to_list(), dtype=float)


def latest(table: pl.DataFrame, expression: str, today: date) -> pd.Series:
    return by_id(events(table, expression).filter(pl.col("day") <= today).unique("id", keep="last"))


def change(table: pl.DataFrame, expression: str, today: date, weeks: int) -> pd.Series:
    return latest(table, expression, today) - latest(table, expression, today - timedelta(weeks=weeks))


def fading(table: pl.DataFrame, expression: str, today: date, weeks: int) -> pd.Series:
    age = (today - pl.col("day")).dt.total_days() / 7
    return by_id(events(table, expression).group_by("id").agg((pl.col("value") * 0.5 ** (age / weeks)).sum()))


def through(links: pl.DataFrame, values: pd.Series) -> pd.Series:
    links = links.drop_nulls(["id", "other"])
    parts = values.reindex(links["other"].to_list()).fillna(0).to_numpy() * links["weight"].to_numpy()
    return pd.Series(parts).groupby(links["id"].to_numpy()).sum()


def behind_peers(values: pd.Series, securities: pl.DataFrame, listed: list[str]) -> pd.Series:
    values = values.reindex(listed)
    return values.groupby(dict(securities.select("id", "sector").iter_rows())).transform("mean") - values


def among(values: pd.Series, condition: pd.Series, listed: list[str]) -> pd.Series:
    condition = condition.reindex(listed)
    return values.reindex(listed).where(condition > condition.median())


def zscore(values: pd.Series, listed: list[str]) -> pd.Series:
    values = values.reindex(listed).replace([np.inf, -np.inf], np.nan)
    scores = ((values - values.mean()) / values.std()).clip(-3, 3)
    return (scores - scores.mean()).fillna(0)
