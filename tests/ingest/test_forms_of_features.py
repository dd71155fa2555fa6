"""One history of reports gives one feature, in whichever form it is saved; and so does one of rates."""

from datetime import date

import numpy as np
import pandas as pd
import polars as pl
import pytest
from support import long_panel, random_closes, weekdays

from gate_runner import GateRunnerError
from gate_runner.ingest.market import user_market
from gate_runner.settings import Settings

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")
DATES = weekdays(700)
PANEL = long_panel(random_closes(0, 700, 2), ["A", "B"])


def market_with(panel=PANEL, **tables):
    return user_market(Settings(data_path=panel, **tables), any_panel=True)


def reports(seed):
    """Each quarter is reported up to three times, some of them late, on another's day, or with no figure."""
    random = np.random.default_rng(seed)
    ends = pd.date_range("2011-09-30", periods=12, freq="QE")
    rows = [
        (symbol, end + pd.offsets.MonthEnd(months), end, random.normal(0, 2) if random.random() < 0.8 else np.nan)
        for symbol in "AB"
        for end in ends
        for months in {1, *random.choice([2, 4, 5, 13], 2).tolist()}
    ]
    table = pd.DataFrame(rows, columns=["symbol", "available_date", "observation_date", "eps"])
    return table.assign(eps=table.eps.round(2)).sample(frac=1, random_state=seed).reset_index(drop=True)


def latest(table):
    """By date and symbol: the last word on the latest quarter that has a figure."""
    grid = np.full((len(DATES), 2), np.nan)
    for row in table.dropna().sort_values(["observation_date", "available_date"]).itertuples():
        grid[np.datetime64(row.available_date) <= DATES, "AB".index(row.symbol)] = row.eps
    return grid


def periods(spell):
    return lambda table: table.assign(observation_date=spell(table.observation_date.dt))


FORMS = {
    "plain": lambda table: table,
    "-99.99": lambda table: table.fillna(-99.99),
    "-999": lambda table: table.fillna(-999),
    "brackets": lambda table: table.assign(eps=[f"$({-x})" if x < 0 else f"${x}" for x in table.eps]).replace(
        "$nan", "—"
    ),
    "minus before the currency": lambda table: table.assign(eps=[f"-${-x}" if x < 0 else str(x) for x in table.eps]),
    "minus last": lambda table: table.assign(eps=[f"{-x}-" if x < 0 else str(x) for x in table.eps]),
    "2024Q1": periods(lambda days: days.to_period("Q").astype(str)),
    "Q1 2024": periods(lambda days: "Q" + days.quarter.astype(str) + days.strftime(" %Y")),
    "202403": periods(lambda days: days.year * 100 + days.month),
    "03/31/2024": periods(lambda days: days.strftime("%m/%d/%Y")),
    "a vendor's header": lambda table: table.rename(columns={"observation_date": "fiscalDateEnding"}),
}


@pytest.mark.parametrize("form", FORMS.values(), ids=FORMS)
def test_the_latest_quarter_stands_in_any_form(tmp_path, form):
    for seed in range(3):
        table = reports(seed)
        form(table).to_csv(tmp_path / "features.csv", index=False)
        for source in (form(table), tmp_path / "features.csv"):
            np.testing.assert_array_equal(market_with(features_path=source).features["eps"], latest(table))


def test_a_row_with_no_period_stands_from_its_date():
    rows = {"available_date": DATES[[5, 9, 12]], "observation_date": ["2011-12-31", None, "2011-09-30"], "x": [1, 2, 3]}
    features = market_with(features_path=pl.DataFrame(rows).with_columns(symbol=pl.lit("A"))).features
    assert features["x"][[5, 9, 12], 0].tolist() == [1, 2, 2]


def test_a_period_is_no_available_date():
    with pytest.raises(GateRunnerError, match="'2012Q1' is not a date"):
        market_with(features_path=pl.DataFrame({"symbol": ["A"], "available_date": ["2012Q1"], "x": [1]}))


@pytest.mark.parametrize(
    ("decimals", "scale", "count", "is_real"),
    [(0, 1_000, 1, True), (0, 1_000, 40, False), (3, 1_000, 1, False), (0, 50, 1, False)],
)
def test_minus_999_is_real_only_where_chance_would_hit_it(decimals, scale, count, is_real):
    income = np.random.default_rng(1).normal(0, scale, (700, 2)).round(decimals)
    income[:count, 0] = -999
    market = market_with(PANEL.with_columns(income=income.ravel()))
    np.testing.assert_array_equal(market.columns["income"], np.where(is_real | (income != -999), income, np.nan))
    assert f"-999 under 'income' is read as {'a number' if is_real else 'missing'}" in " ".join(market.notes)


def test_a_late_correction_of_an_older_rate_leaves_the_latest():
    rows = [("EUR", 2, 2, 1.0), ("USD", 2, 2, 2.0), ("USD", 4, 4, 3.0), ("USD", 2, 5, 2.5), ("USD", 4, 6, 3.5)]
    rates = pl.DataFrame(
        [(name, date(2012, 1, observed), date(2012, 1, available), rate) for name, observed, available, rate in rows],
        ["currency", "observation_date", "available_date", "rate_percent"],
        orient="row",
    )
    market = market_with(long_panel(random_closes(0, assets=1), ["EURUSD"]), rates_path=rates)
    assert market.rates.quote[:4, 0].tolist() == [2, 3, 3, 3.5]


def test_a_code_is_no_rate():
    days = {"currency": ["EUR", "USD", "USD", "USD"], "available_date": DATES[[0, 0, 1, 2]]}
    rates = pl.DataFrame(days | {"rate_percent": [1, 2, -99.99, -999]}, strict=False)
    market = market_with(long_panel(random_closes(0, assets=1), ["EURUSD"]), rates_path=rates)
    assert set(market.rates.quote[:, 0]) == {2}
