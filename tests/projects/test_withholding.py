"""No refusal or note quotes a sealed cell, and `data check` says where the fault is."""

import polars as pl
import pytest
from project_checks import stock_panel
from support import cli, refusal

pytestmark = pytest.mark.filterwarnings("always::UserWarning")
SECRET = "777"
INIT = ("project", "init", "p", "--data-path")


@pytest.fixture(autouse=True)
def in_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def write(name, table, row=None, column=None, cell=None):
    table = table.cast(pl.String)
    if row is not None:
        table[row, column] = cell
    table.write_csv(name, quote_style="never")
    return name


def prices(rows=200):
    return stock_panel(rows, 4).with_columns(score=pl.col("close").log(), split=1)


@pytest.mark.parametrize(
    ("column", "cell", "words"),
    [
        ("close", "777.5x", "column 'close': a cell that is not a number"),
        ("close", "-777.5", "column close: a price that is not positive"),
        ("volume", "777 shares", "column 'volume': a cell that is not a number"),
        ("score", "777.5x", "column 'score': a cell that is not a number"),
        ("split", "-777", "column 'split': a split that cannot be read"),
        ("date", "777.5", "a cell that is not a date"),
        ("sector", "777,777", "too many or too few fields"),
    ],
)
def test_a_bad_cell_is_found_but_never_quoted(column, cell, words):
    write("bad.csv", prices(), 790, column, cell)
    said = [refusal(*INIT, "bad.csv"), refusal("data", "check", "bad.csv", "--holdout-from", "2012-07-30")]
    cli(*INIT, write("good.csv", prices(190)))
    said += [refusal("project", "update", "p", "--data-path", "bad.csv")]
    said += [refusal("data", "check", "--data-path", "bad.csv", "--project", "p")]
    assert not any(SECRET in text for text in said)
    for text in said[1::2]:
        assert "line 792" in text and words in text
    for text in said[::2]:
        assert "data check" in text or "line 792" in text


def test_a_bad_cell_of_a_wide_table_is_quoted_only_if_it_is_open():
    wide = prices().pivot("symbol", index="date", values="close")
    assert SECRET not in refusal(*INIT, write("wide.csv", wide, 190, "S01", "777.5x"))
    assert SECRET in refusal(*INIT, write("wide.csv", wide, 10, "S01", "777.5x"))


@pytest.mark.parametrize("option", ["--against", "--cash", "--features-path", "--actions-path"])
def test_nor_is_a_sealed_cell_of_another_table(option):
    one = prices().filter(symbol="S01")
    table = {
        "--against": one.select("date", value="close"),
        "--cash": one.select("date", value=pl.lit(0.0001)),
        "--features-path": one.select("symbol", available_date="date", value="close"),
        "--actions-path": one.select("symbol", "date", "split"),
    }[option]
    arguments = write("good.csv", prices()), option, write("table.csv", table, 190, table.columns[-1], "777.5x")
    said = refusal(*INIT, *arguments), refusal("data", "check", *arguments, "--holdout-from", "2012-07-30")
    assert SECRET not in "".join(said) and "line 192" in said[1]


def test_data_check_describes_a_panel_and_keeps_out_of_a_sealed_file():
    panel = (
        prices()
        .drop("split")
        .with_columns(pl.col("close") / pl.when(pl.int_range(800) > 760, symbol="S01").then(2).otherwise(1))
    )
    assert "4 symbols and 200 dates" in cli("data", "check", write("prices.csv", panel)).stdout
    cli(*INIT, "prices.csv")
    found = cli("data", "check", "--project", "p").output
    assert "150 dates" in found and "S01 on 2012-09-24" in found and "×" not in found
    assert "give the project's folder" in refusal("data", "check", "p/sealed.parquet")
