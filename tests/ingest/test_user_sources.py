"""Sources as people receive them, each of which must equal a clean long table."""

import gzip
import shutil
import warnings
from datetime import date, timedelta

import numpy as np
import openpyxl
import pandas as pd
import polars as pl
import pytest
from support import SMALL, cli, long_panel, on_panel, random_closes, refusal

from gate_runner import GateRunnerBenchmark, GateRunnerError
from gate_runner.ingest import sources
from gate_runner.ingest.layouts import Quantity
from gate_runner.ingest.long_table import read_long, refuse_repeats
from gate_runner.ingest.sheet import ReadOptions

SYMBOLS = ["BRK.B", "Nestlé"]
CLOSES = random_closes(0, 345, 2).round(2)
WHOLE = CLOSES.round()
BARS = long_panel(CLOSES, SYMBOLS, open=WHOLE - 1, high=WHOLE + 10, low=WHOLE - 10, volume=WHOLE * 7)
ONE = BARS.filter(symbol="BRK.B")
BY_FIELD = BARS.to_pandas().rename(columns=str.title).pivot(index="Date", columns="Symbol")


def assert_reads_as(clean, source, **options):
    with warnings.catch_warnings(action="error"):
        assert GateRunnerBenchmark(data_path=source, **SMALL | options).identity == on_panel(clean).identity


def imported(tmp_path, source, *options):
    if isinstance(source, pl.DataFrame):
        source.write_csv(source := tmp_path / "source.csv")
    cli("data", "import", source, "--output", tmp_path / "out.parquet", *options)
    return pl.read_parquet(tmp_path / "out.parquet")


@pytest.fixture
def folder(tmp_path):
    (path := tmp_path / "prices").mkdir()
    (path / ".DS_Store").write_bytes(b"\0")
    ONE.drop("symbol").write_csv(path / "BRK.B.csv")
    BARS.filter(symbol="Nestlé").drop("symbol").write_csv(path / "Nestlé.CSV", separator=";", date_format="%d.%m.%Y")
    return path


def test_one_ticker_is_named_after_its_file(folder):
    assert_reads_as(ONE, folder / "BRK.B.csv")
    (folder / "BRK.B.csv.gz").write_bytes(gzip.compress((folder / "BRK.B.csv").read_bytes()))
    assert_reads_as(ONE, folder / "BRK.B.csv.gz")
    with pytest.raises(GateRunnerError, match=r"csv.gz, line 2: 'BRK.B' on 2012-01-03 is also on line 2 of .*B.csv:"):
        on_panel(folder)


def test_a_folder_or_an_archive_has_a_file_for_each_ticker(folder, tmp_path):
    assert_reads_as(BARS, folder)
    assert_reads_as(BARS, shutil.make_archive(tmp_path / "all", "zip", tmp_path, "prices"))
    assert "outside that folder" in refusal("data", "import", folder, "--output", folder / "all.parquet")


def test_a_series():
    closes = ONE.select("date", "symbol", "close")
    assert_reads_as(closes, BY_FIELD["Close"]["BRK.B"])
    assert_reads_as(closes.with_columns(symbol=pl.lit("ASSET")), BY_FIELD["Close"]["BRK.B"].rename(None))
    assert_reads_as(BARS.select("date", "symbol", "close"), BY_FIELD["Close"].stack())


@pytest.mark.parametrize("by_ticker", [False, True])
def test_two_rows_of_headers(tmp_path, by_ticker):
    frame = BY_FIELD.rename_axis(columns=["Price", "Ticker"])
    frame = frame.swaplevel(axis=1).sort_index(axis=1) if by_ticker else frame
    frame.to_csv(tmp_path / "three.csv")
    frame.rename_axis(None).to_csv(tmp_path / "two.csv")
    frame.reset_index().to_csv(tmp_path / "reset.csv", index=False)
    frame.to_parquet(tmp_path / "frame.parquet")
    frame.to_excel(tmp_path / "merged.xlsx")
    for saved in (frame, frame.reset_index(), *tmp_path.iterdir()):
        assert_reads_as(BARS, saved)
    assert_reads_as(BARS, frame.rename(columns={"Close": "Kurs"}), columns="close=Kurs")


def test_two_rows_of_headers_with_no_fields_name_symbols_together():
    closes = BY_FIELD["Close"]
    names = [f"('stocks', '{symbol}')" for symbol in SYMBOLS]
    assert_reads_as(closes.set_axis(names, axis=1).stack(), pd.concat({"stocks": closes}, axis=1))


def test_an_adjusted_close_beside_each_close_is_no_second_asset():
    frame = pd.concat({"Adj Close": BY_FIELD["Close"] / 2, "Close": BY_FIELD["Close"]}, axis=1)
    assert on_panel(frame).identity == on_panel(BARS.select("date", "symbol", "close")).identity


def test_workbooks_hold_prices_and_rates(tmp_path):
    panel = ONE.with_columns(symbol=pl.lit("EURUSD"))
    with pd.ExcelWriter(tmp_path / "prices.xlsx") as book:
        for (symbol,), bars in BARS.group_by("symbol"):
            bars.drop("symbol").to_pandas().to_excel(book, sheet_name=symbol, index=False, startrow=2, startcol=1)
    assert_reads_as(BARS, tmp_path / "prices.xlsx")

    rates = pl.DataFrame({"currency": ["EUR", "USD"], "available_date": date(2011, 1, 1), "rate_percent": [0.07, 2.25]})
    book = openpyxl.Workbook()
    for row in (rates.columns, rates.row(0), ("USD", date(2011, 1, 1), 0.0225)):
        book.active.append(row)
    book.active["C3"].number_format = "0.00%"
    book.save(tmp_path / "rates.xlsx")
    expected = on_panel(panel, rates_path=rates).identity
    assert on_panel(panel, rates_path=tmp_path / "rates.xlsx").identity == expected


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16", "utf-8-sig"])
def test_another_encoding(tmp_path, encoding):
    (tmp_path / "panel.csv").write_text(BARS.write_csv(), encoding=encoding)
    assert_reads_as(BARS, tmp_path / "panel.csv", encoding=encoding)


def test_any_headers_or_none(tmp_path):
    path = tmp_path / "BRK.B.csv"
    bars = ONE.select("date", "high", "low", "close")
    bars.rename({"date": "Data", "high": "Max", "low": "Min", "close": "Kurs, PLN"}).write_csv(path)
    assert_reads_as(ONE, path, columns='date=Data, high=max,low=3,"close=Kurs, PLN"')
    assert_reads_as(ONE, path, columns={"high": 2, "low": "Min", "close": "Kurs, PLN"})
    path.write_text("Exported on,2024-01-31\n" + bars.write_csv(include_header=False))
    assert "--columns date=1" in refusal("demo", "--data-path", path)
    assert_reads_as(ONE, path, columns="date=1,high=2,low=3,close=4")
    path.write_text(bars.write_csv(include_header=False).replace("2012-01-05", "lost"))
    assert "line 3: 'lost' is not a date" in refusal("demo", "--data-path", path, "--columns", "date=1,close=4")
    assert_reads_as(BARS, BARS.with_columns(adj_close=1.0), columns="close=close")


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"columns": "close"}, "date=Data,close=5"),
        ({"columns": 5}, "date=Data,close=5"),
        ({"columns": {"close": 1.5}}, "date=Data,close=5"),
        ({"columns": "price=3"}, "one of date, symbol, close"),
        ({"columns": "close=0"}, "position from 1 to 7"),
        ({"columns": "close=3,open=3"}, "twice"),
        ({"encoding": "rot13"}, "such as cp1252"),
    ],
)
def test_bad_options_are_refused(options, cause):
    with pytest.raises(GateRunnerError, match=cause):
        on_panel(BARS, **options)


@pytest.mark.parametrize("name", ["a.csv.gz", "a.zip", "a.xlsx", "a.parquet"])
def test_a_damaged_file_is_named(tmp_path, name):
    (tmp_path / name).write_bytes(gzip.compress(BARS.write_csv().encode())[:-100])
    assert f"{name} cannot be read" in refusal("demo", "--data-path", tmp_path / name)


def test_the_size_limit_is_on_what_a_file_unpacks_to(tmp_path, monkeypatch):
    (tmp_path / "a.csv.gz").write_bytes(gzip.compress(b"0" * 100_000))
    monkeypatch.setattr(sources, "MAX_BYTES", 10_000)
    assert "limit" in refusal("demo", "--data-path", tmp_path / "a.csv.gz")


def test_damage_to_a_parquet_panel_is_found(tmp_path):
    imported(tmp_path, BARS)
    content = bytearray((path := tmp_path / "out.parquet").read_bytes())
    content[len(content) // 2] ^= 1
    path.write_bytes(content)
    assert "checksum" in refusal("demo", "--data-path", path)
    BARS.with_columns(pl.col("date").to_physical().mul(100_000).cast(pl.Date)).write_parquet(path)
    assert "row 1: the date is outside the years" in refusal("demo", "--data-path", path)


def test_import_selects_dates_and_symbols(tmp_path):
    faulty = BARS.with_columns(close=pl.when(date=date(2012, 1, 3)).then(0).otherwise("close"))
    options = "--start", "2012-01-04", "--end", "2013-04-26", "--symbols", "Nestlé"
    kept = BARS.filter(pl.col("date").is_between(date(2012, 1, 4), date(2013, 4, 26)), symbol="Nestlé")
    assert imported(tmp_path, faulty, *options).select(BARS.columns).equals(kept)
    command = "data", "import", tmp_path / "source.csv", "--output", tmp_path / "out.parquet"
    assert "no symbol 'X', among BRK.B, Nestlé" in refusal(*command, "--symbols", "BRK.B,X")
    assert "run from 2012-01-03" in refusal(*command, "--start", "2030-01-01")
    assert "needs times of day" in refusal(*command, "--last-bar")


@pytest.mark.parametrize(
    "written",
    [
        {"date": pl.col("date")},
        {"date": pl.col("date").dt.strftime("%m/%d/%Y %I:%M %p")},
        {"date": pl.col("date").dt.epoch("ms")},
        {"date": pl.col("date").dt.date(), "Zeit": pl.col("date").dt.strftime("%H:%M")},
    ],
)
def test_hourly_bars_are_named_and_can_become_days(tmp_path, written):
    def at(hour, **changes):
        return BARS.with_columns(date=pl.col("date").cast(pl.Datetime) + timedelta(hours=hour), **changes)

    afternoon = at(16, open="close", high="close", volume=pl.col("volume") - 5)
    hourly = pl.concat([afternoon, at(9, close="open", low="open", volume=5.0)]).with_columns(**written)
    with pytest.raises(GateRunnerError, match=r"hourly data.*--last-bar"):
        on_panel(hourly)
    assert imported(tmp_path, hourly, "--last-bar").select(BARS.columns).equals(BARS.sort("symbol", "date"))


def test_local_midnights_in_utc_get_their_dates_back(tmp_path):
    zones = dict(zip(SYMBOLS, ["America/New_York", "Europe/London"], strict=True))
    midnight = pl.col("date").cast(pl.Datetime).dt
    stored = pl.concat(
        BARS.filter(symbol=symbol).with_columns(midnight.replace_time_zone(zone).dt.convert_time_zone("UTC"))
        for symbol, zone in zones.items()
    )
    assert imported(tmp_path, stored, "--utc-midnights").select(BARS.columns).equals(BARS.sort("symbol", "date"))


def test_numbers_that_are_no_prices_are_read_as_they_are(tmp_path):
    (tmp_path / "returns.csv").write_text("day,low vol,high vol\n2012-01-03,-1.5%,\n2012-01-04,0,0.25\n")
    reading = ReadOptions(percents_as_fractions=True)
    frame, origin = read_long(tmp_path / "returns.csv", "returns", Quantity("value", ("return",)), reading)
    refuse_repeats(frame, origin)
    np.testing.assert_array_equal(frame.sort("symbol", "date")["value"], [np.nan, 0.25, -0.015, 0])
    assert reading.notes == []


def test_an_archive_as_pandas_writes_it(tmp_path):
    ONE.drop("symbol").to_pandas().to_csv(tmp_path / "BRK.B.zip", index=False)
    assert_reads_as(ONE, tmp_path / "BRK.B.zip")


def test_a_column_of_remarks_is_named_with_the_way_out():
    wide = BARS.pivot("symbol", index="date", values="close").with_columns(Remarks=pl.lit("checked"))
    with pytest.raises(GateRunnerError, match=r"under 'Remarks' .* remove that column"):
        on_panel(wide)
    assert_reads_as(BARS.select("date", "symbol", "close"), wide, columns="ignore=4")


def test_a_renamed_column_in_an_imported_panel_is_found(tmp_path):
    imported(tmp_path, BARS)
    path = tmp_path / "out.parquet"
    path.write_bytes(path.read_bytes().replace(b"high", b"hhgh"))
    assert "checksum does not match" in refusal("demo", "--data-path", path)
    assert "checksum does not match" in refusal("demo", "--data-path", tmp_path)
