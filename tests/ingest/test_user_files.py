import csv
from datetime import UTC, datetime

import numpy as np
import polars as pl
import pytest
from support import SMALL, SMALL_OPTIONS, cli, long_panel, on_panel, random_closes, refusal

from gate_runner import GateRunnerBenchmark, GateRunnerError
from gate_runner.benchmark import environment_of
from gate_runner.ingest import sheet
from gate_runner.ingest.market import user_market
from gate_runner.settings import Settings

SYMBOLS = ["007", "LOW", "NA", "Nestlé"]
CLOSES = random_closes(0, 420).round(2)
CLEAN = long_panel(CLOSES, SYMBOLS)
WIDE = CLEAN.pivot("symbol", index="date")
NOTED = CLEAN.with_columns(note=pl.lit("x"))


def saved(
    tmp_path, frame=CLEAN, *, day="%Y-%m-%d", number=str, header=None, above="", edit=str, encoding="utf-8", **dialect
):
    def cell(value):
        if hasattr(value, "strftime"):
            return day(value) if callable(day) else value.strftime(day)
        return number(value) if isinstance(value, float) else value

    with (path := tmp_path / "panel.csv").open("w", encoding="utf-8", newline="") as file:
        file.write(above)
        rows = [header or frame.columns, *(map(cell, row) for row in frame.rows())]
        csv.writer(file, **{"lineterminator": "\n"} | dialect).writerows(rows)
    path.write_bytes(edit(path.read_bytes().decode()).encode(encoding))
    return path


def assert_clean(source, **options):
    benchmark = on_panel(source, **options)
    assert environment_of(benchmark).dataset.market.symbols == tuple(SYMBOLS)
    assert np.array_equal(environment_of(benchmark).dataset.market.close, CLOSES)
    assert benchmark.identity == on_panel(CLEAN).identity


def european(value):
    return f"{value:,.2f}".translate(str.maketrans(",.", ".,"))


SPELLINGS = {
    "byte-order mark and CRLF": {"encoding": "utf-8-sig", "lineterminator": "\r\n"},
    "CR": {"lineterminator": "\r"},
    "title": {"above": "Prices, daily\nDate,2024-01-31\nSource,vendor\n\n"},
    "sep line": {"above": "sep=;\n", "delimiter": ";"},
    "empty rows": {"edit": lambda text: text.replace("\n2012-02-01", "\n\n  \n,,\n2012-02-01") + "\n\n"},
    "trailing separator": {"edit": lambda text: text.replace("\n", ",\n")},
    "spaces": {"edit": lambda text: text.replace(",", " , ")},
    "quotes": {"quoting": csv.QUOTE_ALL},
    "tabs": {"delimiter": "\t"},
    "decimal commas": {"delimiter": ";", "number": lambda value: str(value).replace(".", ",")},
    "thousands points": {"delimiter": ";", "number": european, "day": "%d.%m.%Y"},
    "thousands commas": {"number": "${:,.2f}".format},
    "thousands spaces": {"delimiter": ";", "number": lambda value: european(value).replace(".", "\u202f")},
    "unpadded dates": {"day": lambda day: f"{day.year}-{day.month}-{day.day}"},
    "epoch": {"day": lambda day: int(datetime(day.year, day.month, day.day, tzinfo=UTC).timestamp() * 1000)},
    **{
        day: {"day": day}
        for day in (
            *(
                "%m/%d/%Y",
                "%d/%m/%Y",
                "%d.%m.%Y",
                "%d-%b-%y",
                "%m/%d/%y",
                "%d/%m/%y",
                "%y-%m-%d",
                "%Y%m%d",
                "%B %d, %Y",
            ),
            *("%Y-%m-%d 16:00:00", "%Y-%m-%dT00:00:00+09:00", "%Y-%m-%d 23:00:00-05:00", "%m/%d/%Y 4:00 PM"),
        )
    },
}


@pytest.mark.parametrize(
    "frame", [CLEAN.sample(fraction=1, shuffle=True, seed=0), WIDE.reverse()], ids=["long", "wide"]
)
@pytest.mark.parametrize("name", SPELLINGS)
def test_a_file_as_users_save_it_equals_the_clean_one(tmp_path, name, frame):
    assert_clean(saved(tmp_path, frame, **SPELLINGS[name]))


def test_other_headers_and_containers(tmp_path):
    assert_clean(saved(tmp_path, header=[" DATE ", "Ticker", "Close (USD)"]))
    assert_clean(saved(tmp_path, header=["Datum", "symbol", "Close [USD]"], above="Prices,by,Day\n"))
    for adjusted in ("Adjusted", "adj_price", "Close (adjusted)", "Adj Close [USD]"):
        market = environment_of(on_panel(CLEAN.with_columns(pl.col("close").alias(adjusted), close=1.0))).dataset.market
        assert market.close == pytest.approx(CLOSES / CLOSES[0], rel=1e-12)
    WIDE.write_parquet(tmp_path / "wide.PARQUET")
    indexed = WIDE.to_pandas().set_index("date").rename_axis(None)
    indexed.to_csv(tmp_path / "indexed.csv")
    WIDE.to_pandas().to_csv(tmp_path / "numbered.csv")
    for source in (
        *(tmp_path / name for name in ("wide.PARQUET", "indexed.csv", "numbered.csv")),
        CLEAN.to_arrow(),
        CLEAN.lazy().with_columns(pl.col("symbol").cast(pl.Categorical)),
        CLEAN.to_pandas().set_index(["date", "symbol"]),
        indexed.tz_localize("Asia/Tokyo"),
        indexed.tz_localize("+05:30"),
        CLEAN.with_columns(pl.col("close").cast(pl.Decimal(12, 2))),
    ):
        assert_clean(source)


def test_an_adjusted_close_is_used_with_a_note_and_keeps_the_spread():
    raw = CLEAN.with_columns((pl.col("close") / 2).alias("Adj Close"))
    with pytest.warns(UserWarning, match="returns follow 'Adj Close'"):
        benchmark = GateRunnerBenchmark(data_path=raw.with_columns(high=pl.col("close") * 1.05, low="close"), **SMALL)
    assert np.array_equal(environment_of(benchmark).dataset.market.close, CLOSES)
    assert environment_of(benchmark).dataset.market.spread_bps == pytest.approx(10)


def test_a_spread_from_volume_uses_only_the_trailing_median():
    volume = np.random.default_rng(0).lognormal(10, 2, CLOSES.shape)
    volume[5] = 0
    usual = np.array([np.median(volume[max(0, row - 251) : row + 1], axis=0) for row in range(len(volume))])
    with np.errstate(divide="ignore"):
        expected = (4 / np.sqrt(volume / usual)).clip(1, 25)
    assert environment_of(on_panel(long_panel(CLOSES, volume=volume))).dataset.market.spread_bps == pytest.approx(
        expected
    )


def test_what_is_truly_ambiguous_needs_an_option(tmp_path):
    early_days = long_panel(random_closes(0, 1000, 2).round(2)).filter(pl.col("date").dt.day() <= 12)
    path = saved(tmp_path, early_days, day="%d/%m/%Y")
    assert "line 2: '03/01/2012' could be 2012-01-03 or 2012-03-01" in refusal("demo", "--data-path", path)
    assert on_panel(path, date_order="dmy").identity == on_panel(early_days).identity

    thousands = long_panel(CLOSES.round() + 1000)
    path = saved(tmp_path, thousands, number=lambda value: european(value)[:-3], delimiter=";")
    assert "pass --decimal point or --decimal comma" in refusal("demo", "--data-path", path)
    assert on_panel(path, decimal="comma").identity == on_panel(thousands).identity


def test_an_option_that_the_file_contradicts_is_noted(tmp_path):
    identity = on_panel(saved(tmp_path, day="%m/%d/%Y"), date_order="dmy", decimal="comma").identity
    order, mark = identity.pop("notes").splitlines()
    assert "order mdy" in order and "--date-order" in order and "decimal point" in mark
    assert identity == on_panel(CLEAN).identity == on_panel(saved(tmp_path), date_order="dmy").identity


def with_line(number, text):
    return lambda content: "\n".join([*(lines := content.split("\n"))[: number - 1], text, *lines[number:]])


@pytest.mark.parametrize(
    ("options", "causes"),
    [
        ({"edit": with_line(7, "2012-01-04,007,5")}, ["line 7", "'007' on 2012-01-04 is also on line 6"]),
        ({"edit": with_line(8, "")}, ["'NA' has no price on 2012-01-04", "--rules factor", "--trim"]),
        ({"edit": with_line(8, "2012-01-04,NA,N/A")}, ["'NA' has no price on 2012-01-04"]),
        ({"edit": with_line(8, " \n\n2012-01-04,NA,0")}, ["line 10", "'NA' on 2012-01-04 (0) is not positive"]),
        ({"edit": with_line(8, "2012-01-04,NA,inf")}, ["line 8", "outside"]),
        ({"edit": with_line(8, "2012-01-04,NA,12.5x")}, ["line 8", "'12.5x' under 'close' is not a number"]),
        ({"edit": with_line(8, '2012-01-04,NA,"12,5"')}, ["line 8", "decimal point"]),
        ({"edit": with_line(8, "2012-01-04,NA,1,234.5")}, ["line 8", "4 fields where 3"]),
        ({"edit": with_line(8, "Total,,9")}, ["line 8", "'Total' is not a date"]),
        ({"edit": with_line(8, "2012-02-30,NA,9")}, ["line 8", "not a date"]),
        ({"edit": with_line(8, "04/31/2012,NA,9"), "day": "%d/%m/%Y"}, ["line 8", "not a date"]),
        ({"edit": with_line(8, "2012-01-04,,9")}, ["line 8", "symbol is missing"]),
        ({"edit": with_line(8, "2012-01-04,\x1b[2J,9")}, ["\\x1b", "printable"]),
        ({"edit": lambda text: text.replace(".", ",")}, ["line 2", "more fields than headers"]),
        ({"frame": NOTED, "edit": with_line(9, '2012-01-04,Nestlé,5,"x')}, ["line 9", "quote is never closed"]),
        (
            {"frame": NOTED, "edit": with_line(9, '2012-01-04,Nestlé,5,"a\nb"\n2012-01-04,NA,5,x')},
            ["line 11", "on line 8"],
        ),
        ({"frame": WIDE, "header": ["Date", "Open", "High", "Low", "Last"]}, ["price fields", 'frame["Close"]']),
        ({"frame": WIDE, "header": ["Date", "Close_A", "Volume_A", "Close_B", "C"]}, ["price fields"]),
        ({"frame": WIDE, "number": lambda value: f"{value / 1000 + 1:.3f}", "delimiter": "\t"}, ["--decimal"]),
        ({"edit": lambda text: ""}, ["no header"]),
        ({"day": lambda day: day.toordinal() - 693_594}, ["serial number"]),
        ({"encoding": "cp1252"}, ["CSV UTF-8", "--encoding"]),
        ({"encoding": "utf-16"}, ["CSV UTF-8", "--encoding"]),
        ({"frame": CLEAN.head(4)}, ["a return takes two dates"]),
        ({"header": ["date", "Name", "close"]}, ["no symbol column", "'Name'", "--columns symbol=2"]),
        ({"frame": CLEAN.with_columns(high=1.0, low=2.0)}, ["the high of '007'"]),
        ({"frame": WIDE, "header": ["date", "A", "A", "B", "C"]}, ["2 columns are named 'A'"]),
    ],
)
def test_a_bad_panel_is_refused_with_the_place_and_the_way_out(tmp_path, options, causes):
    message = refusal("demo", "--data-path", saved(tmp_path, **options), *SMALL_OPTIONS)
    assert all(cause in message for cause in ["panel.csv", *causes]), message


def test_the_least_history_is_what_the_windows_need():
    assert on_panel(CLEAN.head(4 * 340)).evaluate_group(["x"], 260)[0].reward == 0


def test_a_panel_past_the_limit_is_refused_before_it_is_parsed(tmp_path, monkeypatch):
    monkeypatch.setattr(sheet, "MAX_CELLS", 1000)
    with pytest.raises(GateRunnerError, match="past the limit"):
        on_panel(saved(tmp_path, edit=with_line(8, "a,b,c,d,e")))


@pytest.mark.parametrize(
    ("flag", "said", "kept"),
    [
        ("--trim", "2012-01-03, 2012-01-04 (2 in all)", CLEAN.slice(8)),
        ("--drop-incomplete", "incomplete symbols: NA", CLEAN.filter(pl.col("symbol") != "NA")),
    ],
)
def test_import_says_what_it_drops_and_invents_nothing(tmp_path, flag, said, kept):
    late = CLEAN.with_row_index().filter(~pl.col("index").is_in([2, 6])).drop("index")
    arguments = "data", "import", saved(tmp_path, late), "--output", tmp_path / "clean.parquet"
    assert said in cli(*arguments, flag).stderr
    assert pl.read_parquet(tmp_path / "clean.parquet").equals(kept.sort("symbol", "date"))
    assert on_panel(tmp_path / "clean.parquet").identity == on_panel(kept).identity


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("dates", [2, 3, 12, 70])
def test_a_short_panel_is_read_and_imported(tmp_path, dates):
    cli("data", "import", saved(tmp_path, CLEAN.head(4 * dates)), "--output", tmp_path / "short.parquet")
    for any_panel in (False, True):
        market = user_market(Settings(data_path=tmp_path / "short.parquet"), any_panel=any_panel)
        assert np.array_equal(market.close, CLOSES[:dates])


def test_a_slip_of_typing_does_not_overrule_an_option(tmp_path):
    early_days = long_panel(random_closes(0, 1000, 2).round() + 1000).filter(pl.col("date").dt.day() <= 12)
    path = saved(tmp_path, early_days, day="%d/%m/%Y", edit=with_line(8, "01/13/2012,EURAAA,1000"))
    assert "line 8: '01/13/2012' is not" in refusal("demo", "--data-path", path, "--date-order", "dmy")
    edit = with_line(8, "2012-01-06;EURAAA;1.5")
    path = saved(tmp_path, early_days, number=lambda value: european(value)[:-3], delimiter=";", edit=edit)
    assert "line 8: '1.5' is not" in refusal("demo", "--data-path", path, "--decimal", "comma")


def test_symbols_that_are_also_words():
    symbols = ["DAY", "IBM", "KO", "LOW", "OPEN"]
    wide = long_panel(random_closes(0, assets=5), symbols).pivot("symbol", index="date")
    assert environment_of(
        on_panel(wide.to_pandas().set_index("date").rename_axis(None))
    ).dataset.market.symbols == tuple(symbols)
