"""Splits, dividends, delistings, suspect jumps and spreads: each source of them gives the returns that a holder had."""

import json
import warnings

import numpy as np
import polars as pl
import pytest
from support import cli, long_panel, on_checked_panel, weekdays

from gate_runner import GateRunnerError
from gate_runner.ingest.market import user_market
from gate_runner.markets.fields import Fields
from gate_runner.settings import Settings

ROWS = 700
DATES = weekdays(ROWS)
SYMBOLS = ["A", "B", "C"]
SPLITS = np.ones((ROWS, 3))
SPLITS[[100, 300, 400, 500, 600], [0, 0, 1, 2, 0]] = 2, 7, 0.1, 1.5, 1.05
SHARES = SPLITS.cumprod(axis=0)


def traded(yields):
    """Closes in cents that fall by their dividends, and those dividends."""
    paid = np.zeros((ROWS, 3))
    paid[30::63] = yields
    moves = np.random.default_rng(0).normal(0, 0.01, (ROWS, 3))
    closes = (300 * np.exp((moves - paid).cumsum(axis=0)) / SHARES).round(2)
    return closes, (closes * paid).round(2)


CLOSES, DIVIDENDS = traded(0.004)
WORTH = CLOSES * SHARES * (1 + DIVIDENDS / CLOSES).cumprod(axis=0)
BACKWARDS = WORTH / WORTH[-1] * CLOSES[-1]
YAHOO = {"Dividends": DIVIDENDS * SHARES / SHARES[-1], "Stock Splits": np.where(SPLITS == 1, 0, SPLITS)}


def panel(closes=CLOSES, **columns):
    return long_panel(closes, SYMBOLS, **columns)


def market_of(source, any_panel=True, for_verdicts=False, **settings):
    with warnings.catch_warnings(action="ignore"):
        return user_market(Settings(data_path=source, **settings), any_panel=any_panel, for_verdicts=for_verdicts)


def assert_true_returns(market):
    np.testing.assert_allclose(market.close / market.close[0], WORTH / WORTH[0], rtol=1e-12)
    assert not market.jumps


TABLE = panel(split=SPLITS, dividend=DIVIDENDS).drop("close").filter((pl.col("split") != 1) | (pl.col("dividend") > 0))
SOURCES = {
    "plain": (panel(split=SPLITS, dividend=DIVIDENDS), {}),
    "old for new": (panel(split=1 / SPLITS, dividend=DIVIDENDS), {}),
    "Tiingo": (panel(splitFactor=SPLITS, divCash=DIVIDENDS), {}),
    "Tiingo, adjusted": (panel(adjClose=BACKWARDS, splitFactor=SPLITS, divCash=DIVIDENDS), {}),
    "Alpha Vantage": (panel(split_coefficient=SPLITS, dividend_amount=DIVIDENDS).reverse(), {}),
    "yfinance": (panel(BACKWARDS, **YAHOO), {}),
    "Yahoo": (panel(CLOSES * SHARES / SHARES[-1], **YAHOO, **{"Adj Close": BACKWARDS}), {}),
    "Yahoo's close": (panel(CLOSES * SHARES / SHARES[-1], **YAHOO, adj_close=BACKWARDS), {"columns": "close=close"}),
    "roles": (panel(Teilung=SPLITS, Dividende=DIVIDENDS), {"columns": "split=Teilung,dividend=Dividende"}),
    "table": (panel().pivot("symbol", index="date"), {"actions_path": TABLE}),
    "table, adjusted": (panel(adj_close=BACKWARDS), {"actions_path": TABLE}),
    "table and columns": (panel(split=SPLITS, dividend=DIVIDENDS), {"actions_path": TABLE}),
}


@pytest.mark.parametrize("any_panel", [False, True])
@pytest.mark.parametrize("name", SOURCES)
def test_actions_are_applied_once(name, any_panel):
    source, settings = SOURCES[name]
    assert_true_returns(market_of(source, any_panel, **settings))


@pytest.mark.parametrize("name", SOURCES)
def test_an_imported_panel_is_not_adjusted_again(tmp_path, name):
    source, settings = SOURCES[name]
    source.write_csv(tmp_path / "in.csv")
    TABLE.write_csv(tmp_path / "actions.csv")
    options = ("--actions-path", tmp_path / "actions.csv") if "actions_path" in settings else ()
    options += ("--columns", settings["columns"]) if "columns" in settings else ()
    cli("data", "import", tmp_path / "in.csv", "--output", tmp_path / "out.parquet", *options)
    assert market_of(tmp_path / "out.parquet").content_hash() == market_of(source, **settings).content_hash()
    assert_true_returns(market_of(tmp_path / "out.parquet", actions_path=TABLE))


def test_a_later_action_changes_no_earlier_row():
    source = panel(split=SPLITS, dividend=DIVIDENDS, volume=1000 * SHARES)
    whole = market_of(source)
    for rows in (101, 300, 601):
        assert market_of(source.head(3 * rows)).content_hash() == whole.before(rows).content_hash()
    np.testing.assert_allclose(whole.close * whole.columns["volume"], CLOSES * 1000 * SHARES)
    assert np.array_equal(whole.columns["unadjusted_close"], CLOSES)


def test_a_table_as_users_write_it(tmp_path):
    (tmp_path / "A.csv").write_text(f"Ex-Date;Split\n{DATES[100]};2:1\n{DATES[300]};7-for-1\n{DATES[600]};1,05\n")
    (tmp_path / "others.csv").write_text(
        f"ticker,date,split\nB,{DATES[400]},1/10\nC,{DATES[500]},3:2\nZ,2012-05-01,2\n"
    )
    np.testing.assert_allclose(market_of(panel(), actions_path=tmp_path).close, CLOSES * SHARES)


def test_an_action_on_a_day_with_no_close_falls_on_the_next():
    source = panel(split=SPLITS).with_columns(close=pl.when(pl.col("split") == 1).then("close"))
    np.testing.assert_allclose(market_of(source).close[-1], (CLOSES * SHARES)[-1])


def test_columns_that_only_share_a_name_stay_fields():
    market = market_of(panel(BACKWARDS, dividend=np.ones((ROWS, 3))).with_columns(split=pl.lit("train")))
    assert np.array_equal(market.close, BACKWARDS) and set(market.columns) == {"dividend", "split"}


def test_large_dividends_show_whether_the_closes_include_them():
    closes, dividends = traded(0.05)
    worth = closes * SHARES * (1 + dividends / closes).cumprod(axis=0)
    np.testing.assert_allclose(market_of(panel(worth, divCash=dividends * worth / closes)).close, worth)
    np.testing.assert_allclose(market_of(panel(closes, Dividends=dividends, **{"Stock Splits": SPLITS})).close, worth)
    with pytest.raises(GateRunnerError, match="seem to include them already"):
        market_of(panel(worth, dividend=dividends * worth / closes))


@pytest.mark.parametrize(
    ("source", "actions", "cause"),
    [
        (panel(BACKWARDS.round(2), **YAHOO), None, "unclear whether .* --columns adjusted=HEADER"),
        (panel(split=np.roll(SPLITS, -2, axis=0)), None, f"'A' on {DATES[98]}, but the close jumps on {DATES[100]}"),
        (panel(split=SPLITS, dividend=DIVIDENDS * 1000), None, "in the units of the closes"),
        (panel(split=-SPLITS), None, "row 1: -1.0 under 'split' is not a split's ratio"),
        (panel(dlret=np.full((ROWS, 3), -30.0)), None, "-0.3 is for -30%"),
        (panel(dlret=-1.0 * (SPLITS == 7)), None, "'A' has closes until"),
        (panel(CLOSES * SHARES / SHARES[-1]), TABLE, "but the dividends before it do not"),
        (panel(), pl.concat([TABLE, TABLE]), "keep one"),
        (panel(), TABLE.with_columns(pl.col("symbol") + ".US"), "no action's symbol is in the panel"),
        (panel(), TABLE.select("date", "symbol", ratio="split"), "one of split, dividend"),
    ],
)
def test_what_cannot_be_applied_is_refused(source, actions, cause):
    with pytest.raises(GateRunnerError, match=cause):
        market_of(source, actions_path=actions)


def test_every_jump_is_listed_and_can_be_undone():
    market = market_of(panel(volume=1000 * SHARES), for_verdicts=True)
    assert [(jump.row, jump.asset, jump.looks_like) for jump in market.jumps] == [
        (100, 0, "a 2-for-1 split"),
        (300, 0, "a 7-for-1 split"),
        (400, 1, "a 1-for-10 reverse split"),
        (500, 2, "a 3-for-2 split"),
    ]
    assert all(market.describe(jump) in market.notes[0] for jump in market.jumps)
    undone = market.without_jumps()
    np.testing.assert_allclose(undone.close[:600], (CLOSES * SHARES)[:600])
    np.testing.assert_allclose(undone.columns["volume"][:600], 1000)
    assert not undone.jumps and market.without_jumps(market.jumps[:1]).jumps == market.jumps[1:]
    assert market.before(400).jumps == market_of(panel().head(3 * 400), for_verdicts=True).jumps == market.jumps[:2]


def test_a_jump_across_a_hole_and_a_bad_price_are_suspect():
    closes = WORTH.copy()
    closes[200:, 0] /= 4
    closes[199, 0] = np.nan
    closes[300, 1] *= 2.45
    jumps = market_of(panel(closes), for_verdicts=True).jumps
    assert [(jump.row, jump.looks_like) for jump in jumps] == [
        (200, "a 4-for-1 split"),
        (300, "a bad price"),
        (301, "a bad price"),
    ]


def test_a_split_is_not_scored_and_a_real_crash_has_a_way_out():
    closes = WORTH.copy()
    closes[200:, 1] /= 2
    with pytest.raises(
        GateRunnerError, match=f"unadjusted splits or bad prices: B on {DATES[200]} .* --actions-path none"
    ):
        on_checked_panel(panel(closes))
    for actions in ("none", pl.DataFrame({"date": DATES[200:201], "symbol": "B", "split": 1})):
        market = market_of(panel(closes), actions_path=actions)
        assert np.array_equal(market.close, closes) and not market.jumps and not market.notes
    assert len(market_of(panel(closes, adj_close=closes)).jumps) == 1


def delisted(value, row):
    closes = WORTH.copy()
    closes[300:, 0] = np.nan
    returns = np.full(closes.shape, np.nan)
    returns[row, 0] = value
    return panel(closes, delisting_return=returns)


@pytest.mark.parametrize("value", [-1, -0.3, 0.2])
@pytest.mark.parametrize(("given", "earned"), [(299, 300), (300, 300), (slice(0, 300), 300), (320, 320)])
def test_a_held_position_earns_its_delisting_return(value, given, earned):
    benchmark = on_checked_panel(delisted(value, given), rules="factor")
    strategy = {"signal": "1", "portfolio": {"method": "proportional", "direction": "long"}, "rebalance_days": 999}
    ledger = benchmark.backtest([json.dumps(strategy)], 280).collect().filter(symbol="A")
    last, sale = ledger.tail(2).to_dicts()
    held = sale if value == -1 else last
    assert held["date"] == DATES[earned].item() and held["spot_return"] == pytest.approx(held["weight"] * value)
    assert held["weight"] > 0.2 and (value == -1 or sale["weight"] == 0)


def test_a_delisting_return_is_unknown_until_it_is_earned():
    lost, bought = (market_of(delisted(value, 299)) for value in (-1, 0.2))
    assert lost.content_hash() != bought.content_hash()
    assert lost.before(300).content_hash() == bought.before(300).content_hash()
    assert Fields(lost).names == ("close", "returns") and Fields(lost).grid("returns")[300, 0] == -1


def test_a_delisting_comes_from_a_table_and_survives_import(tmp_path):
    delisted(np.nan, 0).drop_nans("close").drop("delisting_return").write_csv(tmp_path / "in.csv")
    (tmp_path / "ends.csv").write_text(f"symbol,date,DLRET\nA,{DATES[305]},-55%\n")
    options = "--output", tmp_path / "out.parquet", "--actions-path", tmp_path / "ends.csv"
    cli("data", "import", tmp_path / "in.csv", *options)
    assert market_of(tmp_path / "out.parquet").delistings == ((305, 0, -0.55),)


@pytest.mark.parametrize("any_panel", [False, True])
def test_spreads_are_charged_as_given(any_panel):
    for columns in ({"Spread (bps)": np.full(WORTH.shape, 150.0)}, {"bid": WORTH * 0.985, "ask": WORTH * 1.015}):
        market = market_of(panel(WORTH, high=WORTH, low=WORTH, **columns), any_panel)
        np.testing.assert_allclose(market.spread_bps, 150)


def test_estimated_spreads_can_be_had_with_no_cap():
    market = market_of(panel(WORTH, high=WORTH * 1.2, low=WORTH * 0.8))
    assert (market.spread_bps == 25).all()
    np.testing.assert_allclose(market.before(9).with_uncapped_spreads().spread_bps, np.full((9, 3), 80))
    assert (market.with_flat_spread(3).with_uncapped_spreads().spread_bps == 3).all()


def test_files_are_read_as_if_they_ended_before_a_day():
    def read(source, actions, features, before=None):
        settings = Settings(data_path=source, actions_path=actions, features_path=features)
        with warnings.catch_warnings(record=True, action="always") as said:
            market = user_market(settings, any_panel=True, for_verdicts=True, before=before)
        return market.content_hash(), market.group_labels, market.jumps, [str(warning.message) for warning in said]

    day = DATES[350].item()
    is_late = pl.col("date") >= day
    source = panel().with_columns(
        symbol=pl.when(is_late, symbol="C").then(pl.lit("AA")).otherwise("symbol"),
        close=pl.when(is_late).then(-1).otherwise("close"),
        sector=pl.when(is_late).then(pl.lit("Air")).otherwise(pl.lit("Oil")),
    )
    features = source.select("symbol", available_date="date", region="sector")
    early = source.filter(~is_late), TABLE.filter(~is_late), features.head(3 * 350)
    assert read(source, TABLE, features, day) == read(*early)
    assert read(*early)[1] == {"sector": ("Oil",), "region": ("Oil",)}
    wide = source.pivot("symbol", index="date", values="close")
    assert read(wide, TABLE.filter(is_late), None, day) == read(wide.filter(~is_late).drop("AA"), None, None)
