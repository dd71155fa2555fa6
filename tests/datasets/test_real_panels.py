"""Panels with holes, further columns and features, for a language that takes any panel."""

from datetime import date

import numpy as np
import polars as pl
import pytest
from support import SMALL, cli, long_panel, random_closes

from gate_runner import GateRunnerError
from gate_runner.datasets.catalog import open_dataset
from gate_runner.settings import Settings

SYMBOLS = ["EURAAA", "EURBBB", "EURCCC"]
CLOSES = random_closes(0, 700, 3)
CLOSES[:50, 0] = np.nan
CLOSES[100:130, 1] = np.nan
CLOSES[600:, 2] = np.nan
VOLUME = np.where(np.isnan(CLOSES), np.nan, np.random.default_rng(0).lognormal(10, 1, CLOSES.shape))
PANEL = long_panel(CLOSES, SYMBOLS, volume=VOLUME).drop_nans("close")


def market_of(source, **settings):
    return open_dataset(Settings(data_path=source, **SMALL | settings), any_panel=True).market


def test_holes_stay_and_the_last_spread_stands():
    market = market_of(PANEL.reverse())
    np.testing.assert_array_equal(market.close, CLOSES)
    np.testing.assert_array_equal(market.columns["volume"], VOLUME)
    own = VOLUME[~np.isnan(VOLUME[:, 1]), 1]
    expected = [np.clip(4 / np.sqrt(own[row] / np.median(own[: row + 1][-252:])), 1, 25) for row in range(len(own))]
    assert market.spread_bps[:, 1] == pytest.approx(np.insert(expected, 100, [expected[99]] * 30))
    assert market.notes == ()


def test_a_monthly_panel_warms_up_for_a_year():
    months = pl.date_range(date(2000, 1, 1), date(2009, 12, 1), "1mo", eager=True)
    market = market_of(pl.DataFrame({"date": months, "A": random_closes(0, 120, 1)[:, 0]}))
    assert (market.first_cutoff, market.notes) == (12, ())


def test_other_columns_become_fields_and_survive_import(tmp_path):
    headers = ["P/E", "p e", "Returns", "yield", "52w High", "row"]
    panel = PANEL.with_columns(
        *(pl.lit(number + 0.125).alias(header) for number, header in enumerate(headers)),
        Sector=pl.col("symbol").replace_strict(SYMBOLS, ["tech", "oil", "tech"]),
        member=pl.col("symbol") == "EURAAA",
        Open=pl.col("close") * 3,
        adj_close=pl.col("close"),
        close=pl.col("close") * 2,
    )
    panel.write_csv(tmp_path / "panel.csv", separator=";", decimal_comma=True)
    with pytest.warns(UserWarning, match="is the field|in place of"):
        market = market_of(tmp_path / "panel.csv")
    fields = ["p_e", "p_e_2", "returns_2", "yield_", "_52w_high", "row"]
    assert [market.columns[name][60, 0] for name in fields] == [number + 0.125 for number in range(6)]
    assert market.groups == {"sector"} and market.columns["sector"][60].tolist() == [1, 0, 1]
    assert market.columns["member"][60].tolist() == [1, 0, 0]
    # Prices are adjusted forwards from the closes as traded.
    np.testing.assert_array_equal(market.columns["open"], CLOSES * 3)
    np.testing.assert_array_equal(market.close, CLOSES * 2)
    cli("data", "import", tmp_path / "panel.csv", "--output", tmp_path / "panel.parquet")
    assert market_of(tmp_path / "panel.parquet").content_hash() == market.content_hash()


def test_numbers_with_a_stray_text_are_no_group():
    value = PANEL["close"].cast(pl.String).scatter(4, "#DIV/0!")
    with pytest.warns(UserWarning, match="'value' is left out.*row 5: '#DIV/0!'"):
        market = market_of(PANEL.with_columns(value=value))
    assert list(market.columns) == ["volume"] and len(market.notes) == 1


def test_features_are_as_they_were_known_for_400_days():
    rows = [("EURBBB", date(2012, 1, 7), None, "b"), ("EURBBB", date(2012, 1, 4), 1.0, "a")]
    features = pl.DataFrame(rows, schema=["symbol", "available_date", "Book", "rating"], orient="row")
    market = market_of(PANEL, features_path=features)
    age = (market.dates - np.datetime64("2012-01-04")).astype(int)
    assert 400 in age
    np.testing.assert_array_equal(market.features["book"][:, 1], np.where((age >= 0) & (age <= 400), 1, np.nan))
    np.testing.assert_array_equal(market.features["rating"][:5, 1], [np.nan, 0, 0, 0, 1])
    assert np.isnan(market.features["book"][:, [0, 2]]).all() and market.groups == {"rating"}
    with pytest.raises(GateRunnerError, match="--rules factor"):
        open_dataset(Settings(data_path=PANEL, features_path=features))
    for faulty, cause in [
        (features.with_columns(available_date=date(2012, 1, 4)), "row 2: rating differs"),
        (features.rename({"available_date": "date"}), "available_date column"),
        (features.with_columns(symbol=pl.lit("eurbbb")), "no symbol is in the panel"),
    ]:
        with pytest.raises(GateRunnerError, match=cause):
            market_of(PANEL, features_path=faulty)


def test_a_symbol_needs_rates_only_from_its_listing():
    listed = PANEL.filter(symbol="EURAAA")["date"].min()
    rates = pl.DataFrame(
        {
            "currency": ["AAA", "BBB", "CCC", "EUR"],
            "available_date": [listed, *[date(2011, 1, 1)] * 3],
            "rate_percent": [3.0, 0.0, 0.0, 1.0],
        }
    )
    assert market_of(PANEL, rates_path=rates).rates.differential[49:51].tolist() == [[0, 1, 1], [-2, 1, 1]]
    with pytest.raises(GateRunnerError, match="no BBB rate"):
        market_of(PANEL, rates_path=rates.with_columns(available_date=listed).vstack(rates.tail(1)))
