"""One market gives one result in any vendor's form, and a later download changes no earlier row."""

import warnings

import numpy as np
import polars as pl
import pytest
from support import cli
from vendors import VENDORS, alpha_vantage, crsp, known_market, later, table, tiingo, tushare, yfinance

from gate_runner import GateRunnerError
from gate_runner.ingest.market import user_market
from gate_runner.ingest.stored import stored_faults
from gate_runner.settings import Settings

KNOWN = known_market(0)
KEYS = ("date", "symbol")


def market_of(source, any_panel=True, **settings):
    with warnings.catch_warnings(action="ignore"):
        return user_market(Settings(data_path=source, **settings), any_panel=any_panel)


def returns_of(closes):
    filled = pl.DataFrame(closes, nan_to_null=True).fill_null(strategy="forward").to_numpy()
    return closes[1:] / filled[:-1] - 1


def assert_same_market(market, known, rounding=2e-5):
    """A dividend that is taken off the close before differs from one that is reinvested by its yield times the move."""
    expected = returns_of(known.worth)
    found = returns_of(market.close)
    assert np.array_equal(np.isnan(market.close), np.isnan(known.close))
    convention = np.abs(known.deducted / known.reinvested - 1)[1:] * 1.1
    assert not (np.abs(found - expected) > rounding + convention).any()
    np.testing.assert_allclose(market.close * market.columns["volume"], known.money, rtol=2e-5)
    assert not market.jumps and not stored_faults(market)


def sharadar(known):
    bars = yfinance(known, actions=False).rename(str.lower).rename({"adj close": "closeadj"})
    return bars.with_columns(closeunadj=table(known, KEYS, {"close": known.standing})["close"])


def appended_daily(known):
    """Each row was saved on its own day, when its adjusted close was its close."""
    return tiingo(known).with_columns(adjClose="close").drop("adjOpen", "adjHigh", "adjLow", "adjVolume")


def crsp_with_a_row_for_each_distribution(known):
    frame = crsp(known).drop("RET", "CFACPR").with_columns(pl.col("DIVAMT") / (1 + pl.col("FACPR")))
    paying = frame.filter(pl.col("DIVAMT") > 0).with_columns(pl.col("DIVAMT") * 0.25, FACPR=0.0)
    return pl.concat([frame.with_columns(pl.col("DIVAMT") * 0.75), paying])


def with_factor(known, power=1):
    factor = later(known.split * known.reinvested) ** -power
    return table(known, KEYS, {"close": known.standing, "volume": np.nan_to_num(known.volume), "adj_factor": factor})


# Each has how far its rounding may move a return, and whether it shows the closes as traded, if that is sure.
FILES = {name: (render, 2e-5, True) for name, render in VENDORS.items()} | {
    "Tushare": (tushare, 2e-4, True),  # A factor of 0.5 has four decimals.
    "yfinance's download": (lambda known: yfinance(known, actions=False), 2e-5, False),
    "Tiingo with no raw prices": (
        lambda known: tiingo(known).select(pl.exclude("^(open|high|low|close)$")),
        2e-5,
        True,
    ),
    "Alpha Vantage with no raw prices": (
        lambda known: alpha_vantage(known).drop("open", "high", "low", "close"),
        5e-5,
        None,
    ),
    "Tiingo's adjusted columns": (lambda known: tiingo(known).select("date", "ticker", "^adj.*$"), 2e-5, False),
    "Tiingo, appended daily": (appended_daily, 2e-5, True),
    "Alpha Vantage in cents": (
        lambda known: alpha_vantage(known).with_columns(pl.col("adjusted_close").round(2)),
        2e-5,
        True,
    ),
    "Alpha Vantage with no actions": (lambda known: alpha_vantage(known).drop("^(div|split).*$"), 5e-5, True),
    "CRSP's returns": (lambda known: crsp(known).select("date", "PERMNO", "PRC", "VOL", "RET"), 2e-5, True),
    "CRSP's distributions": (crsp_with_a_row_for_each_distribution, 2e-5, True),
    "Tushare's daily": (lambda known: tushare(known).drop("adj_factor"), 2e-3, True),
    "Tushare's qfq": (lambda known: tushare(known, "qfq"), 3e-3, False),
    "Sharadar": (sharadar, 2e-5, True),
    "a factor": (with_factor, 1e-12, True),
    "a factor that divides": (lambda known: with_factor(known, -1), 1e-12, True),
}


@pytest.mark.parametrize("name", FILES)
def test_returns_and_money_traded_are_the_same_from_every_file(tmp_path, name):
    render, rounding, is_as_traded = FILES[name]
    for seed in range(6):
        known = known_market(seed)
        render(known).write_csv(tmp_path / "prices.csv")
        market = market_of(tmp_path / "prices.csv" if seed % 2 else render(known))
        if name == "Tiingo's adjusted columns":
            # Its volumes were adjusted for splits alone, and nothing is left that tells of the dividends.
            market.columns["volume"][:] *= later(known.reinvested)
        assert_same_market(market, known, rounding)
        assert is_as_traded in (market.is_as_traded, None)
        if is_as_traded:
            np.testing.assert_allclose(market.columns["unadjusted_close"], known.close, rtol=1e-5)


@pytest.mark.parametrize("name", VENDORS)
def test_a_later_download_changes_no_earlier_row(name):
    for seed in range(6):
        known = known_market(seed)
        rows = int(np.random.default_rng(seed).integers(100, 340))
        early, whole = (market_of(VENDORS[name](one)) for one in (known.before(rows), known))
        assert early.is_as_traded and early.columns.keys() <= whole.columns.keys()
        # Yahoo's own numbers change with each download, in single precision and with six decimals for a dividend.
        precision = 2e-5 if "yfinance" in name else 1e-12
        for field, grid in {"close": early.close, **early.columns}.items():
            np.testing.assert_allclose({"close": whole.close, **whole.columns}[field][:rows], grid, rtol=precision)


@pytest.mark.parametrize("name", [*VENDORS, "yfinance's download", "Tushare's qfq", "CRSP's returns"])
def test_an_imported_panel_is_the_same_market(tmp_path, name):
    FILES[name][0](KNOWN).write_csv(tmp_path / "in.csv")
    cli("data", "import", tmp_path / "in.csv", "--output", tmp_path / "out.parquet")
    read, imported = market_of(tmp_path / "in.csv"), market_of(tmp_path / "out.parquet")
    assert (imported.content_hash(), imported.is_as_traded, imported.notes) == (
        read.content_hash(),
        read.is_as_traded,
        (),
    )


def test_crsps_delisting_returns_codes_and_monthly_volumes():
    assert market_of(crsp(KNOWN)).delistings == ((350, 2, -0.3),)
    for code in ("S", "-55", "-66.0", "-88", "-99"):
        coded = crsp(KNOWN).with_columns(
            DLRET=pl.when(pl.col("DLRET").is_not_null()).then(pl.lit(code)), RET=pl.col("RET").replace("C", code)
        )
        market = market_of(coded)
        assert_same_market(market, KNOWN)
        assert not market.delistings and not market.notes and np.nanmin(market.columns["ret"]) > -1
    months = pl.date_range(pl.date(2000, 1, 1), pl.date(2000, 4, 1), "1mo", eager=True).dt.month_end()
    monthly = market_of(pl.DataFrame({"permno": 1, "date": months, "prc": [10.0, -10.5, 0, 11.0], "vol": 7}))
    np.testing.assert_array_equal(monthly.close * monthly.columns["volume"], [[7000], [7350], [7700]])


def test_crsps_cumulative_factor_alone_gives_the_splits():
    market = market_of(crsp(KNOWN).select("date", "PERMNO", "PRC", "VOL", "CFACPR"))
    np.testing.assert_allclose(market.close, KNOWN.close * KNOWN.split.cumprod(axis=0), rtol=2e-5)


def test_returns_are_not_taken_for_actions_where_rows_were_left_out():
    weekly = crsp(KNOWN).filter(pl.col("date").str.to_date("%Y%m%d").dt.weekday() == 3, PERMNO=10005)
    np.testing.assert_array_equal(market_of(weekly).close[:, 0], weekly["PRC"])


def test_a_yahoo_download_that_ends_before_a_split_is_not_as_traded():
    assert not market_of(yfinance(KNOWN).filter(pl.col("Date") < KNOWN.dates[150].item())).is_as_traded


@pytest.mark.parametrize("auto_adjust", [False, True])
def test_yahoos_rows_before_a_day_do_not_tell_of_the_actions_after_it(tmp_path, auto_adjust):
    source = yfinance(KNOWN, auto_adjust)
    source.write_csv(tmp_path / "in.csv")
    cli("data", "import", tmp_path / "in.csv", "--end", KNOWN.dates[149], "--output", tmp_path / "out.parquet")
    with warnings.catch_warnings(action="ignore"):
        opened = user_market(Settings(data_path=source), any_panel=True, before=KNOWN.dates[150].item())
    assert opened.content_hash() == market_of(source).before(150).content_hash()
    for market in (opened, market_of(tmp_path / "out.parquet")):
        assert market.is_as_traded
        np.testing.assert_allclose(market.columns["unadjusted_close"], KNOWN.close[:150], rtol=1e-5)


def test_a_factor_that_the_closes_include_is_not_applied_again():
    market = market_of(with_factor(KNOWN).with_columns(pl.col("close") * pl.col("adj_factor")))
    np.testing.assert_allclose(returns_of(market.close), returns_of(KNOWN.worth), atol=1e-12)
    assert not market.is_as_traded


def plain(closes=KNOWN.worth, **columns):
    return table(KNOWN, KEYS, {"close": closes, **columns}, fills_halts=False)


def test_what_is_as_traded(tmp_path):
    raw = plain(KNOWN.close, split=KNOWN.split)
    assert market_of(raw).is_as_traded and market_of(raw.drop("split"), actions_path=raw.drop("close")).is_as_traded
    assert not market_of(plain()).is_as_traded and not market_of(plain(), closes="adjusted").is_as_traded
    assert not market_of(plain(), actions_path=raw.drop("close")).is_as_traded
    plain().write_csv(tmp_path / "in.csv")
    for closes in ("as-traded", "adjusted"):
        cli("data", "import", tmp_path / "in.csv", "--closes", closes, "--output", tmp_path / "out.parquet")
        assert market_of(tmp_path / "out.parquet").is_as_traded == (closes == "as-traded")


def changed(grid, cells, value):
    grid = grid.copy()
    grid[cells] = value
    return grid


ONES = np.ones(KNOWN.close.shape)
REUSED = changed(KNOWN.worth, np.s_[:200, 5], changed(KNOWN.worth[:200, 5] / 20, np.s_[100:], np.nan))


@pytest.mark.parametrize(
    ("source", "settings", "cause"),
    [
        (yfinance(KNOWN), {"closes": "as-traded"}, "said to be as-traded, but they include the split"),
        (plain().rename({"close": "adj_close"}), {"closes": "as-traded"}, "the file gives adjusted ones"),
        (tiingo(KNOWN), {"closes": "adjusted"}, "said to be adjusted, but they jump by their splits"),
        (plain(KNOWN.close, split=changed(KNOWN.split, (200, 3), 3)), {}, "contradict the split of 'S3'"),
        (plain(dividend=changed(0 * ONES, (99, 5), 60)), {"columns": "dividend=dividend"}, "contradict the dividend"),
        (plain(adj_close=KNOWN.worth * changed(ONES, np.s_[99:, 5], 0.5)), {}, "contradict the adjustment"),
        (plain(KNOWN.close, adj_factor=1 / KNOWN.split), {}, "lasts for one row: .* --columns split=HEADER"),
        (plain(REUSED), {}, "another level after a long gap.* S5 from 2012-05-21 to 2012-10-09"),
        (tiingo(KNOWN), {"any_panel": False}, "volume of 0 is a halt.* --rules factor"),
    ],
)
def test_what_the_closes_contradict_is_refused(source, settings, cause):
    with pytest.raises(GateRunnerError, match=cause):
        market_of(source, **settings)


def test_a_refusal_has_its_ways_out(tmp_path):
    real = pl.DataFrame({"date": KNOWN.dates[200:201], "symbol": "S5", "split": 1})
    for actions in ("none", real):
        np.testing.assert_array_equal(market_of(plain(REUSED), actions_path=actions).close, REUSED)
    plain(REUSED).write_csv(tmp_path / "reused.csv")
    cli("data", "import", tmp_path / "reused.csv", "--part-reused", "--output", tmp_path / "out.parquet")
    parted = market_of(tmp_path / "out.parquet")
    assert parted.symbols[-2:] == ("S5", "S5@2012-10-09") and np.nanmax(returns_of(parted.close)) < 0.1
    plain(KNOWN.close, split=changed(KNOWN.split, (200, 3), 3)).write_csv(tmp_path / "wild.csv")
    cli("data", "import", tmp_path / "wild.csv", "--accept", "actions", "--output", tmp_path / "out.parquet")
    assert returns_of(market_of(tmp_path / "out.parquet").close)[199, 3] == pytest.approx(0.5, abs=0.06)


@pytest.mark.parametrize(
    ("actions", "ratio"),
    [({"split": ["2:1", "3:2"]}, 3), ({"split": [2, 2]}, 4), ({"split": [5, None], "bonus": [None, "1:2"]}, 7.5)],
)
def test_a_split_and_a_bonus_issue_on_one_day_multiply(actions, ratio):
    listed = pl.DataFrame({"date": KNOWN.dates[[99, 99]], "symbol": "S5", **actions})
    market = market_of(plain(KNOWN.worth / changed(ONES, np.s_[99:, 5], ratio)), actions_path=listed)
    np.testing.assert_allclose(market.close, KNOWN.worth)


@pytest.mark.parametrize("marker", [-99.99, -999, np.float32(-99.99)])
def test_markers_of_missing_prices(marker):
    marked, blank = (changed(KNOWN.worth, np.s_[50:53, 5], value) for value in (marker, np.nan))
    assert market_of(plain(marked, open=marked)).content_hash() == market_of(plain(blank, open=blank)).content_hash()
    np.testing.assert_array_equal(market_of(plain(marked).pivot("symbol", index="date").sort("date")).close, blank)


@pytest.mark.parametrize("render", [yfinance, tiingo])
def test_a_split_during_a_halt_does_not_end_it(render):
    known = known_market(1)
    row = int(known.is_halted[:, 0].argmax())
    known.split[row, 0] = 0.5
    known.close[row:, 0] *= 2
    known.dividend[row:, 0] *= 2
    source = render(known)
    if render is yfinance:
        # Yahoo repeats the close that it has adjusted for the split.
        source = source.with_columns(pl.when(pl.col("Volume") > 0).then(pl.col("Close", "Adj Close")).forward_fill())
    assert_same_market(market_of(source), known)


def test_a_symbol_with_no_volumes_is_never_halted():
    closes = changed(KNOWN.worth, np.s_[50:53, 5], KNOWN.worth[49, 5])
    np.testing.assert_array_equal(market_of(plain(closes, volume=changed(ONES, np.s_[:, 5], 0))).close, closes)


def test_an_earlier_releases_import_is_read_as_stored_and_its_faults_are_named(tmp_path):
    columns = {"close": KNOWN.standing, "volume": np.nan_to_num(KNOWN.volume), "adj_volume": ONES}
    table(KNOWN, KEYS, columns).write_parquet(
        tmp_path / "old.parquet", metadata={"gate_runner.closes_include": "dividends splits"}
    )
    market = market_of(tmp_path / "old.parquet")
    np.testing.assert_array_equal(market.close, KNOWN.standing)
    assert "adj_volume" in market.columns and not market.is_as_traded
    assert any("volume of 0" in note and "import it again" in note for note in market.notes)
