"""Tables of returns as backtesters and people write them."""

from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pytest
from analysis.audits.backtests import audited, noise, summary, wide
from support import weekdays

from gate_runner import GateRunnerError
from gate_runner.backtesting.returns import history_of_returns
from gate_runner.ingest.sheet import ReadOptions

BACKTESTERS = Path(__file__).parent / "backtesters"
RETURNS = noise(1, 3)
RETURNS[1, :100] = np.nan
RETURNS[2, 250:] = np.nan
TABLE = wide(RETURNS).fill_nan(None)
FRAME = TABLE.to_pandas().set_index("date")
LONG = TABLE.unpivot(index="date", variable_name="strategy", value_name="return").drop_nulls()
NUMBERS = pl.exclude("date")

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")


def read(source, against=None, values=None, against_values=None, blanks=None, **reading):
    return history_of_returns(source, ReadOptions(**reading), against, values, against_values, blanks=blanks)


def saved(path, text, encoding="utf-8"):
    path.write_text(text, encoding=encoding)
    return path


def folder_of(path):
    for name in FRAME:
        FRAME[name].dropna().rename("returns").to_csv(path / f"{name}.csv")
    return path


def workbook(path):
    FRAME.to_excel(path / "r.xlsx")
    return path / "r.xlsx"


FORMS = {
    "polars": lambda _: TABLE,
    "arrow": lambda _: TABLE.to_arrow(),
    "pandas": lambda _: FRAME,
    "pandas, with a time zone": lambda _: FRAME.tz_localize("Asia/Tokyo").rename_axis(None),
    "pandas, stacked": lambda _: FRAME.rename_axis(columns="strategy").stack().dropna(),
    "newest first": lambda _: TABLE.reverse(),
    "long": lambda _: LONG,
    "long, with its own words": lambda _: LONG.rename({"strategy": "run", "return": "pnl"}),
    "row labels": lambda path: saved(path / "r.csv", FRAME.reset_index().to_csv()),
    "a title": lambda path: saved(path / "r.csv", "My sweep,,,\n\n" + FRAME.to_csv()),
    "european": lambda path: saved(path / "r.csv", FRAME.to_csv(sep=";", decimal=",", date_format="%d.%m.%Y")),
    "percent signs": lambda path: saved(path / "r.csv", (100 * FRAME).to_csv(float_format="%.14f%%")),
    "a folder": folder_of,
    "a workbook": workbook,
}


@pytest.mark.parametrize("form", FORMS)
def test_every_form_gives_the_same_returns(tmp_path, form):
    history = read(FORMS[form](tmp_path))
    assert (history.names, history.periods_per_year) == (["s0", "s1", "s2"], 252)
    np.testing.assert_array_equal(history.dates, weekdays(300))
    np.testing.assert_allclose(history.returns, RETURNS, atol=1e-14)


@pytest.mark.parametrize("capital", [1, 100, 1e7])
def test_equity_curves_are_recognised(capital):
    history = read(TABLE.with_columns((NUMBERS + 1).cum_prod() * capital))
    expected = RETURNS.copy()
    expected[[0, 1, 2], [0, 100, 0]] = np.nan
    np.testing.assert_allclose(history.returns, expected, atol=1e-14)
    assert "equity curves" in history.basis


@pytest.mark.parametrize(
    ("numbers", "values", "message", "way_out"),
    [
        (NUMBERS * 100, None, "loses everything: pass --values percent", "percent"),
        (NUMBERS * 20, None, r"volatility of \d+% a year: pass --values percent", "percent"),
        (NUMBERS + 1, None, "subtract 1", None),
        ((NUMBERS + 1).cum_prod() - 1, None, "--values cumulative", "cumulative"),
        ((NUMBERS + 1).cum_prod() / 100, None, "--values equity", "equity"),
        ((NUMBERS + 1).cum_prod() * 100, "returns", "looks like prices", "equity"),
        ((NUMBERS + 1).cum_prod() * 100, "percent", "looks like prices", "equity"),
        ((pl.col("s0") + 1).cum_prod() * 100, None, "'s0' looks like prices", None),
        (pl.col("s0").cum_sum(), None, "'s0' moves as a curve does", None),
        ((NUMBERS + 1.01).cum_prod() - 1, None, "moves as a curve does", None),
        ((NUMBERS + 1.02).cum_prod() / 10, "returns", "looks like prices", None),
        (NUMBERS, "equity", "cannot fall so low", "returns"),
        (NUMBERS.cum_sum() * 1e4, "cumulative", "add the starting capital", None),
        (pl.col("s0") / 0, None, "'s0' is infinite on 2012-01-03", None),
    ],
)
def test_doubtful_numbers_are_refused(numbers, values, message, way_out):
    table = TABLE.with_columns(numbers)
    with pytest.raises(GateRunnerError, match=message):
        read(table, values=values)
    if way_out:
        ratios = read(table, values=way_out).returns[0, 1:] / RETURNS[0, 1:]
        assert np.allclose(ratios, 1) or np.allclose(ratios, 0.2)


@pytest.mark.parametrize(
    ("table", "message"),
    [
        (TABLE.drop("date"), "no column of dates"),
        (TABLE.head(19), "19 dates"),
        (pl.concat([TABLE, TABLE.tail(1)]), "row 301: the date is on an earlier row"),
        (FRAME.set_axis(pd.date_range("2020-01-01", periods=300, freq="h")), "several times of day"),
        (LONG.rename({"return": "a"}).with_columns(b=0.0), "--columns value="),
        (RETURNS, "must be an Arrow table"),
    ],
)
def test_bad_tables_are_refused(table, message):
    with pytest.raises(GateRunnerError, match=message):
        read(table)


def test_columns_may_be_named_as_roles_are():
    table = TABLE.rename({"s0": "strategy", "s1": "returns", "s2": "value"})
    assert read(table).names == ["strategy", "returns", "value"]
    assert read(table, columns="ignore=returns").names == ["strategy", "value"]


def test_a_hole_is_a_return_of_zero():
    holed = FRAME.copy()
    holed.iloc[5, 0] = np.nan
    found = audited(holed[["s0"]])
    assert found.periods["return"][5].as_py() == 0 and "counts as a return of 0" in found.notes[0]


def test_a_curve_that_loses_most_of_its_capital_is_still_one():
    history = read(TABLE.with_columns((NUMBERS + 0.99).cum_prod()))
    np.testing.assert_allclose(history.returns[0, 1:], RETURNS[0, 1:] - 0.01, atol=1e-14)


def test_a_break_in_the_record_changes_no_calendar():
    assert read(pl.concat([TABLE.head(50), TABLE.tail(50)]), blanks="missing").periods_per_year == 252


def test_prices_with_a_split_are_refused():
    closes = pd.Series(100 * np.cumprod(1 + RETURNS[0]), FRAME.index) / np.where(np.arange(300) < 150, 1, 4)
    with pytest.raises(GateRunnerError, match=r"like a 4-for-1 split.*--against-values equity"):
        read(FRAME, closes)
    assert read(closes, values="equity").returns[0, 150] == pytest.approx(-0.75, abs=0.02)


def test_a_ruined_curve_ends():
    curve = 100 * np.cumprod(1 + RETURNS[0])
    curve[200:] = 0
    found = audited(wide([curve]))
    row = found.summary.to_pylist()[0]
    assert (row["periods"], row["growth"], row["max_drawdown"], row["least_years"]) == (200, -1, 1, None)
    assert "nan" not in found.to_html()


@pytest.mark.parametrize(("frequency", "year"), [("W", 52), ("M", 12), ("Q", 4), ("D", 365)])
def test_other_calendars(frequency, year):
    row = summary(pd.Series(RETURNS[0, :60], pd.period_range("2000-01-01", periods=60, freq=frequency)))
    assert row["periods_per_year"] == year
    assert row["sharpe"] == pytest.approx(RETURNS[0, :60].mean() / RETURNS[0, :60].std(ddof=1) * year**0.5)


def test_a_benchmark_is_put_on_the_strategies_dates(tmp_path):
    closes = pd.Series(100 * np.cumprod(1 + noise(2, 1, 900)[0]), pd.DatetimeIndex(weekdays(900)), name="index")
    monthly = closes.resample("ME").last().pct_change().dropna()[:-1]
    bars = pd.DataFrame({"Open": 1.0, "High": 1.0, "Low": 1.0, "Close": 1.0, "Adj Close": closes})
    path = saved(tmp_path / "SPY.csv", bars.to_csv())
    for against in (closes, closes.pct_change(), monthly, path):
        history = read(2 * monthly, against)
        np.testing.assert_allclose(history.returns[0], 2 * history.benchmark.returns, atol=1e-12)
        assert len(history.dates) >= len(monthly) - 1
    assert history.benchmark.name == "SPY"
    np.testing.assert_allclose(read(FRAME[9:], closes).benchmark.returns, closes.pct_change()[9:300], atol=1e-12)
    cut = read(FRAME, closes[50:200])
    assert (cut.dates[0], cut.dates[-1]) == tuple(weekdays(200)[[51, 199]])
    mixed = read(FRAME.assign(index=closes), "index")
    np.testing.assert_allclose(mixed.benchmark.returns, closes.pct_change()[1:300], atol=1e-12)
    for against, message in [
        (closes.resample("W").last(), "far fewer dates"),
        (closes[400:], "shares too few periods"),
        (closes * 0 + 0.0001, "never varies"),
        (100 * closes.pct_change(), "--against-values percent"),
        ("SPX", "neither a file nor one of s0, s1, s2"),
    ]:
        with pytest.raises(GateRunnerError, match=message):
            read(FRAME, against)


@pytest.mark.parametrize(
    ("name", "best"),
    [
        ("vectorbt_returns.csv", "fast_window=3, slow_window=10"),
        ("vectorbt_three_levels.csv", "fast_window=3, slow_window=10, AAA"),
        ("vectorbt_three_levels.parquet", "('3', '10', 'AAA')"),
    ],
)
def test_the_sharpe_is_vectorbts(name, best):
    row = summary(BACKTESTERS / name)
    assert (row["best"], row["sharpe"]) == (best, pytest.approx(3.405988))


def test_vectorbts_other_tables(tmp_path):
    expected = read(BACKTESTERS / "vectorbt_returns.csv")
    frame = pd.read_csv(BACKTESTERS / "vectorbt_value.csv", header=[0, 1], index_col=0, parse_dates=True)
    dates_named = saved(tmp_path / "value.csv", frame.rename_axis("Date").to_csv())
    text = (BACKTESTERS / "vectorbt_value.csv").read_text()
    assert read(saved(tmp_path / "spaced.csv", text.replace(",", ", ").replace("\n", ",\n"))).names == expected.names
    cumulative = read(BACKTESTERS / "vectorbt_cumulative.csv", values="cumulative")
    for history in (read(BACKTESTERS / "vectorbt_value.csv"), read(frame), read(dates_named), cumulative):
        assert history.names == expected.names
        np.testing.assert_allclose(history.returns[:, 1:], expected.returns[:, 1:], atol=1e-12)
    with pytest.raises(GateRunnerError, match="--values cumulative"):
        read(BACKTESTERS / "vectorbt_cumulative.csv")


def test_the_figures_are_bts():
    rows = audited(BACKTESTERS / "bt_prices.csv").strategies.to_pydict()
    assert rows["strategy"] == ["equal", "momentum 20", "momentum 5"]
    assert rows["sharpe"] == pytest.approx([0.5246625, 0.2528179, -1.3316287])
    assert rows["max_drawdown"] == pytest.approx([0.0981170, 0.0864252, 0.1362388], abs=1e-7)
