"""One table of returns, a benchmark and cash gives one history, in whichever form it is saved."""

import zipfile

import numpy as np
import pandas as pd
import pytest
from support import long_panel, random_closes

from gate_runner import GateRunnerError, Project
from gate_runner.analysis import audit
from gate_runner.backtesting.returns import history_of_returns
from gate_runner.ingest.sheet import ReadOptions

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")
NAMES = ["Food", "Beer", "Toys"]


def read(source, **options):
    return history_of_returns(source, ReadOptions(), **options)


def percents(seed, frequency="ME"):
    """Three strategies, of which one starts late and one ends early, then the market and cash."""
    random = np.random.default_rng(seed)
    dates = pd.date_range(f"{random.integers(1990, 2010)}-01-01", periods=96, freq=frequency, name="date")
    scale = 1 if frequency == "ME" else 0.2
    market = random.normal(0.5, 4, 96)
    frame = pd.DataFrame(market[:, None] + random.normal(0, 3, (96, 3)), dates, NAMES).assign(MARKET=market)
    frame.iloc[: random.integers(2, 30), 0] = frame.iloc[-random.integers(2, 30) :, 1] = np.nan
    return (scale * frame.assign(Bills=scale * random.uniform(0.2, 0.4, 96))).round(2)


def saved(path, text):
    path.write_bytes(text.encode())
    return path


def library(frame, path, ending="\r\n", padding="", missing=-99.99):
    """Kenneth French's layout, with later tables that hold other numbers."""
    stamp = "%Y%m" if frame.index[1] - frame.index[0] > pd.Timedelta(days=7) else "%Y%m%d"

    def table(title, stamps, values):
        rows = [f"{day}," + ",".join(f"{x:8.2f}" for x in row) for day, row in zip(stamps, values, strict=False)]
        return [padding, title + padding, ",".join(["", *frame]), *rows]

    lines = ["This file was created using the 202412 CRSP database." + padding, "It has value-, equal- and no weights."]
    lines += table("  Value Weighted Returns", frame.index.strftime(stamp), frame.fillna(missing).to_numpy())
    lines += table("  Equal Weighted Returns", frame.index.strftime(stamp), frame.fillna(0).to_numpy() + 1)
    lines += table("  Annual", [f"  {year}" for year in frame.index.year.unique()], np.ones(frame.shape))
    return saved(path.with_suffix(".CSV"), ending.join([*lines, padding, "Copyright 2024 A. Publisher", ""]))


def zipped(frame, path):
    with zipfile.ZipFile(path.with_suffix(".zip"), "w") as archive:
        archive.write(library(frame, path), "Portfolios.CSV")
    return path.with_suffix(".zip")


def written(frame, path, cell, missing="", separator=","):
    cells = frame.map(lambda x: missing if np.isnan(x) else cell(x))
    return saved(path.with_suffix(".csv"), cells.to_csv(sep=separator))


def bracketed(positive, negative):
    return lambda x: positive.format(x, x / 100) if x >= 0 else negative.format(-x, -x / 100)


FORMS = {
    "library": library,
    "library, zipped": zipped,
    "library, with -999 and lone returns": lambda frame, path: library(frame, path, "\r", missing=-999),
    "library, through a spreadsheet": lambda frame, path: library(frame, path, padding="," * frame.shape[1]),
    "fractions with -999": lambda frame, _: (frame / 100).fillna(-999),
    "codes divided by 100": lambda frame, _: frame.fillna(-99.99) / 100,
    "-999 divided by 100": lambda frame, _: frame.fillna(-999) / 100,
    "CRSP's codes": lambda frame, _: (frame / 100).fillna(-66),
    "32 bits": lambda frame, _: (frame / 100).fillna(-99.99).astype("float32"),
    "brackets": lambda frame, path: written(frame, path, bracketed("{1:.4f} ", "({1:.4f})"), "-99.99"),
    "percents in brackets": lambda frame, path: written(frame, path, bracketed("{:.2f}%", "({:.2f}%)"), "-999"),
    "percents after brackets": lambda frame, path: written(frame, path, bracketed("{:.2f}%", "({:.2f})%"), "--"),
    "codes shown as percents": lambda frame, path: written(frame, path, "{:.2f}%".format, "-99.99%"),
    "Bloomberg's blanks": lambda frame, path: written(frame, path, lambda x: f"{x / 100:.4f}", "#N/A N/A"),
    "brackets and commas": lambda frame, path: written(
        frame, path, lambda x: bracketed("{1:.4f}", "({1:.4f})")(x).replace(".", ","), "-99,99", ";"
    ),
}


def by_month(spell, header):
    def form(frame, path):
        return saved(path.with_suffix(".csv"), (frame / 100).set_axis(spell(frame.index)).to_csv(index_label=header))

    return form


MONTHLY_FORMS = {
    "2024-01": by_month(lambda dates: dates.to_period("M"), ""),
    "Jan-24": by_month(lambda dates: dates.strftime("%b-%y"), "Month"),
    "2024M01": by_month(lambda dates: dates.strftime("%YM%m"), "Date"),
    "whole numbers": lambda frame, _: (
        (frame / 100).assign(yyyymm=frame.index.year * 100 + frame.index.month).reset_index(drop=True)
    ),
    "year and month": lambda frame, _: (
        (frame / 100).assign(year=frame.index.year, month=frame.index.month).reset_index(drop=True)
    ),
}


def assert_holds(history, frame):
    np.testing.assert_array_equal(history.dates, frame.index.to_numpy("datetime64[D]"))
    assert history.names == NAMES
    np.testing.assert_allclose(history.returns, frame[NAMES].to_numpy().T / 100, atol=1e-8)
    np.testing.assert_allclose(history.benchmark.returns, frame["MARKET"] / 100, atol=1e-8)
    np.testing.assert_allclose(history.cash.returns, frame["Bills"] / 100, atol=1e-8)


@pytest.mark.parametrize("name", FORMS | MONTHLY_FORMS)
def test_one_table_gives_one_history_in_any_form(tmp_path, name):
    form = (FORMS | MONTHLY_FORMS)[name]
    for seed in range(4):
        frame = percents(seed, "B" if seed % 2 and name in FORMS else "ME")
        assert_holds(read(form(frame, tmp_path / "all"), against="market", cash="BILLS"), frame)
        files = {
            option: form(frame[[own]], tmp_path / own) for option, own in (("against", "MARKET"), ("cash", "Bills"))
        }
        assert_holds(read(form(frame[NAMES], tmp_path / "some"), **files), frame)


@pytest.mark.parametrize("frequency", ["ME", "B"])
def test_the_factors_file_gives_the_whole_market_and_cash(tmp_path, frequency):
    frame = percents(5, frequency)
    factors = pd.DataFrame({"Mkt-RF": frame["MARKET"] - frame["Bills"], "SMB": frame["Toys"], "RF": frame["Bills"]})
    path = zipped(factors, tmp_path / "factors")
    assert_holds(read(frame[NAMES] / 100, against=path, cash=path), frame)
    assert_holds(read(frame[NAMES] / 100, against=factors, cash=factors), frame)
    joined = frame[NAMES].join(factors.drop(columns="SMB")) / 100
    assert_holds(read(joined, against="mkt_rf", cash="rf"), frame)
    assert read(path).names == ["Mkt-RF", "SMB"]


@pytest.mark.parametrize("own", ["ME", "BME", "MS"])
@pytest.mark.parametrize("theirs", ["ME", "BME", "MS"])
def test_a_month_is_one_month_whichever_of_its_days_dates_it(own, theirs):
    frame = percents(6) / 100
    days = {name: pd.date_range(f"{frame.index[0]:%Y-%m}-01", periods=96, freq=name) for name in (own, theirs)}
    history = read(frame[NAMES].set_axis(days[own])[3:-3], against=frame[["MARKET"]].set_axis(days[theirs]))
    np.testing.assert_allclose(history.benchmark.returns, frame["MARKET"][3:-3], atol=1e-12)


def test_a_first_day_may_end_the_month_before():
    frame = percents(6) / 100
    history = read(frame[NAMES].shift(1, "D"), against=frame[["MARKET"]])
    np.testing.assert_allclose(history.benchmark.returns, frame["MARKET"], atol=1e-12)


def test_a_fact_sheet_has_a_row_for_each_year(tmp_path):
    returns = percents(7)["Toys"][2:-4]
    grid = returns.groupby([returns.index.year, returns.index.month]).first().unstack()[::-1]
    grid = grid.set_axis(pd.date_range("2020", periods=12, freq="MS").strftime("%b"), axis=1).assign(YTD=9.0)
    history = read(written(grid.rename_axis("Year"), tmp_path / "fund", bracketed("{:.2f}%", "({:.2f}%)")))
    assert (history.names, history.dates.tolist()) == (["fund"], returns.index.date.tolist())
    np.testing.assert_allclose(history.returns[0], returns / 100)
    with pytest.raises(GateRunnerError, match="--columns ignore=15"):
        read((grid / 100).assign(Index=0.1).reset_index())


def test_a_gap_of_codes_is_left_out_and_a_blank_one_is_asked_about(tmp_path):
    frame = percents(8)
    frame.iloc[40:43, 2] = frame.iloc[50:52, 3] = np.nan
    expected = read(frame / 100, against="MARKET", blanks="missing")
    np.testing.assert_allclose(read(library(frame, tmp_path / "r"), against="MARKET").returns, expected.returns)
    assert np.isnan(expected.returns[2]).sum() == 5
    with pytest.raises(GateRunnerError, match="--blanks missing"):
        read(frame / 100, against="MARKET")


@pytest.mark.parametrize(("cell", "loss"), [("-99.99%", -0.9999), ("-0.9999", -0.9999), ("-99%", -0.99)])
def test_one_ruinous_loss_is_no_code(tmp_path, cell, loss):
    frame = percents(9)[["Toys"]]
    frame.iloc[-1] = np.nan
    path = written(frame, tmp_path / "r", "{:.2f}%".format if "%" in cell else lambda x: str(x / 100), cell)
    assert read(path, values="returns").returns[0, -1] == pytest.approx(loss)


def test_losses_in_percent_that_look_like_codes_are_kept():
    frame = percents(9)[["Toys"]]
    frame.iloc[[10, 20]] = -9.99
    assert read(frame, values="percent").returns[0, [10, 20]] == pytest.approx(-0.0999)


def test_a_name_that_fits_two_columns_is_refused_and_an_exact_one_is_not():
    frame = (percents(10) / 100).rename(columns={"Toys": "Market"})
    with pytest.raises(GateRunnerError, match="'market', which could be Market, MARKET"):
        read(frame, against="market")
    assert read(frame, against="Market").benchmark.name == "Market"
    assert read(frame.rename(columns={"Market": "None"}), against="none").benchmark is None


def test_later_rows_after_a_blank_line_are_never_dropped(tmp_path):
    frame = percents(11)[NAMES]
    lines = library(frame, tmp_path / "r").read_text().splitlines()
    with pytest.raises(GateRunnerError, match="line 52"):
        read(saved(tmp_path / "r.csv", "\n".join([*lines[:50], "", "Continued", *lines[50:101]])))
    parted = saved(tmp_path / "r.csv", "\n".join([*lines[:50], "", *lines[50:]]))
    np.testing.assert_allclose(read(parted).returns, frame.to_numpy().T / 100)


def test_a_symbol_may_be_named_in_any_case(tmp_path):
    panel = long_panel(random_closes(0, 200, 3), ["AAA", "BBB", "SPY"])
    weights = panel.head(1).select("date", "symbol", weight=1.0)
    lower, upper = (audit(weights=weights, data_path=panel, against=name, cash="none") for name in ("spy", "SPY"))
    assert lower.periods.equals(upper.periods)
    assert Project.create(tmp_path / "p", panel, against="spy", cash="none").terms.against == "SPY"
