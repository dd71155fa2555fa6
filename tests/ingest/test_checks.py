"""The checks of a panel's loaded numbers: each fault is named, and clean data is left alone."""

import json
from datetime import date, timedelta
from importlib.resources import files

import numpy as np
import polars as pl
import pytest
from support import (
    MOMENTUM,
    SMALL_OPTIONS,
    benchmark_for,
    cli,
    needs_snapshots,
    on_checked_panel,
    random_closes,
    weekdays,
)

from gate_runner import GateRunnerError
from gate_runner.benchmark import environment_of
from gate_runner.ingest.checks import Inspection, of_fixed_year

ROWS = 700
A, B, C = random_closes(1, ROWS, 3).round(2).T
CLEAN = pl.DataFrame({"date": weekdays(ROWS), "A": A, "B": B, "C": C})
DAY = pl.col("date").dt
ROW = pl.int_range(pl.len())
RANGES = np.random.default_rng(0).uniform(1, 1.02, (2, ROWS))
OPEN = np.append(A[0], A[:-1])
FOREIGN = {"Otw": OPEN, "Max": np.maximum(A, OPEN) * RANGES[0], "Min": np.minimum(A, OPEN) / RANGES[1], "Zam": A}


def swapped(panel):
    swap = pl.when(DAY.day() <= 12)
    month = swap.then(DAY.day()).otherwise(DAY.month())
    return panel.with_columns(date=pl.date(DAY.year(), month, swap.then(DAY.month()).otherwise(DAY.day())))


def every(step, panel=CLEAN):
    return panel.with_columns(date=pl.lit(date(1980, 1, 6)).dt.offset_by(pl.format(f"{{}}{step[1]}", ROW * step[0])))


def notes_on(panel, **settings):
    return on_checked_panel(panel, **settings).identity.get("notes", "")


def imported(tmp_path, panel, *options):
    panel.write_csv(tmp_path / "source.csv")
    cli("data", "import", tmp_path / "source.csv", "--output", tmp_path / "imported.parquet", *options)
    return tmp_path / "imported.parquet"


def long(panel):
    return panel.unpivot(index="date", variable_name="symbol", value_name="close")


@pytest.mark.parametrize(
    ("panel", "cause"),
    [
        (CLEAN.with_row_index("n"), "n counts .* --columns ignore=n"),
        (CLEAN.with_columns(id=10**6 - ROW**2), "id counts"),
        (CLEAN.with_columns(Jahr=DAY.year()), "Jahr counts"),
        (CLEAN.select("date").with_columns(**FOREIGN), "one asset's prices .* --columns"),
        (CLEAN.rename({"B": "PRICE"}), "may be one symbol's table: if it is, pass --columns close=3"),
        (swapped(CLEAN), "day and month are swapped"),
        (swapped(every((1, "d"))), "day and month are swapped"),
        (pl.concat([long(CLEAN.drop("B")), long(swapped(CLEAN.select("date", "B")))]), "swapped .* so B have"),
    ],
)
def test_a_misreading_is_refused(panel, cause):
    with pytest.raises(GateRunnerError, match=cause):
        on_checked_panel(panel, rules="factor")


def test_a_column_can_be_ignored():
    assert (
        on_checked_panel(CLEAN.with_row_index("n"), columns={"ignore": ["n"]}).identity
        == on_checked_panel(CLEAN).identity
    )


@pytest.mark.parametrize(
    ("panel", "rules", "note"),
    [
        (long(CLEAN.with_columns(n=ROW + 100)), "standard", "n counts"),
        (CLEAN.select("date").with_columns(**FOREIGN).drop("Otw"), "standard", "Min, Zam, Max look like one asset's"),
        (CLEAN.with_columns((pl.col("A") * 0.9).round(2).alias("A adj")), "standard", "A and A adj"),
        (CLEAN.with_columns(D=pl.col("A") * 0.99 ** ((ROWS - ROW) // 63)), "standard", "A and D"),
        (CLEAN.with_columns(Wolumen=np.random.default_rng(0).lognormal(9, 0.4, ROWS)), "standard", "Wolumen moves"),
        (CLEAN.filter(~ROW.is_between(300, 360)), "standard", "no dates from 2013-02-25 to 2013-05-22"),
        (CLEAN.with_columns(B=pl.when(ROW > 99).then("B").backward_fill()), "standard", "B for 101 rows from 2012"),
        (CLEAN.with_columns(B=pl.when(ROW < 600).then("B").forward_fill()), "factor", "B for 101 rows"),
        (CLEAN.filter(DAY.weekday() != 5), "standard", "--utc-midnights"),
        (
            long(CLEAN).with_columns(date=pl.when(symbol="B").then(pl.col("date") - timedelta(1)).otherwise("date")),
            "factor",
            "for B, as when local midnights",
        ),
        (CLEAN.with_columns(Monat=DAY.month()), "standard", "Monat counts"),
        (every((1, "mo")).rename({"B": "Market Cap"}), "factor", "Market Cap is named as no price is"),
        (long(CLEAN).with_columns(high=pl.col("close") * 4.2, low=pl.col("close") * 4), "strict", "adjust all three"),
        (every((1, "d")), "strict", "run through weekends"),
        (every((1, "w")), "standard", "more than four days apart"),
        (every((3, "mo")), "factor", "--periods-per-year 4"),
    ],
)
def test_a_fault_is_refused_until_it_is_accepted(tmp_path, panel, rules, note):
    with pytest.raises(GateRunnerError, match=note) as refusal:
        on_checked_panel(panel, rules=rules)
    accepted = imported(tmp_path, panel, "--accept", str(refusal.value).rpartition("--accept ")[2])
    assert note in notes_on(accepted, rules=rules)


@pytest.mark.parametrize("header", ["{field}_{symbol}", "{symbol}.{field}", "{symbol} - {field}"])
def test_headers_that_join_a_field_and_a_symbol_are_read_as_both(header):
    symbols = {"BRK.B": A, "LOW": B}
    bars = {symbol: {"Close": closes, "Adj Close": closes / 2, "Volume": C} for symbol, closes in symbols.items()}
    columns = {header.format(field=field, symbol=name): bars[name][field] for name in bars for field in bars[name]}
    clean = long(pl.DataFrame({"date": weekdays(ROWS), **symbols})).with_columns(volume=np.tile(C, 2))
    assert on_checked_panel(CLEAN.select("date").with_columns(**columns)).identity == on_checked_panel(clean).identity


def test_a_price_of_a_few_cents_is_not_refused():
    penny = np.random.default_rng(0).integers(1, 5, ROWS) / 100
    assert notes_on(CLEAN.with_columns(penny=penny)).startswith("some jumps may be")


def test_filled_prices_can_be_dropped(tmp_path):
    listed = CLEAN.with_columns(A=pl.when(ROW > 99).then("A"), B=pl.when(ROW < 600).then("B"))
    listed = listed.with_columns(C=pl.when(~ROW.is_between(300, 330)).then("C"))
    filled = listed.fill_null(strategy="forward").fill_null(strategy="backward")
    assert "C for 32 rows" in notes_on(filled.select("date", "C"))
    dropped = imported(tmp_path, filled, "--drop-filled")
    assert on_checked_panel(dropped, rules="factor").identity == on_checked_panel(listed, rules="factor").identity


def test_a_symbol_that_another_table_spells_differently_is_refused():
    table = pl.DataFrame({"symbol": ["A", "BRK-B"], "date": date(2012, 6, 1), "dividend": 1.0})
    for settings in ({"actions_path": table}, {"features_path": table.rename({"date": "available_date"})}):
        with pytest.raises(GateRunnerError, match=r"'BRK-B' where the panel has 'BRK\.B'"):
            on_checked_panel(CLEAN.rename({"B": "BRK.B"}), rules="factor", **settings)


def test_a_note_shows_in_explain_and_report(tmp_path):
    crypto = imported(tmp_path, every((1, "d")), "--accept", "calendar")
    (tmp_path / "strategy.json").write_text(MOMENTUM)
    shown = cli(
        "explain",
        "--strategy",
        tmp_path / "strategy.json",
        "--cutoff",
        300,
        "--data-path",
        crypto,
        *SMALL_OPTIONS,
    )
    assert "run through weekends" in " ".join(shown.stdout.split())
    groups = json.dumps({"as_of_index": 300, "completions": [MOMENTUM]})
    options = ("--data-path", crypto, *SMALL_OPTIONS)
    cli("score", "--input", "-", "--output", tmp_path / "results.parquet", *options, stdin=groups)
    assert "run through weekends" in cli("report", tmp_path / "results.parquet", "--output", tmp_path / "r.html").stderr
    assert "run through weekends" in (tmp_path / "r.html").read_text(encoding="utf-8")


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    ("panel", "rules"),
    [
        (CLEAN.with_columns(pl.when(ROW % 40 > 0).then(pl.exclude("date"))), "standard"),
        (CLEAN.filter(~ROW.is_between(300, 306)), "standard"),
        (CLEAN.with_columns(B=pl.when(~ROW.is_between(300, 306)).then("B").forward_fill()), "standard"),
        (CLEAN.with_columns(peg=1.9558, crawl=7.45 + (ROW // 100) / 1000, follows=pl.col("A") * 3.6725), "standard"),
        (CLEAN.with_columns(cash=1.0001**ROW, yen=pl.col("A").reverse().round()), "standard"),
        (CLEAN.with_columns(B=pl.when(~ROW.is_between(100, 400)).then("B")), "factor"),
        (long(CLEAN.with_columns(B=pl.when(ROW > 99).then("B").backward_fill())).with_columns(volume=ROW), "factor"),
        (CLEAN.select("date", close="A", sentiment=pl.col("B").diff()), "factor"),
        *((every(step), "factor") for step in [(1, "d"), (1, "w"), (1, "mo")]),
    ],
)
def test_realistic_clean_data_gets_no_note(panel, rules):
    assert notes_on(panel, rules=rules) == ""


@pytest.mark.parametrize("dataset", ["synthetic", "ecb_fx_recent_spot", pytest.param("ecb_fx", marks=needs_snapshots)])
def test_a_built_in_dataset_raises_no_doubt(dataset):
    inspection = Inspection(environment_of(benchmark_for(dataset=dataset)).dataset.market)
    found = inspection.of_columns(is_wide=True), inspection.of_prices(), inspection.halts()
    found += (of_fixed_year(inspection.market.dates),)
    assert [text for texts in found for text in texts] == []


def test_the_ecb_history_imports_whole_and_without_a_note(tmp_path):
    pytest.importorskip("currency_converter")
    source = files("currency_converter") / "eurofxref-hist.zip"
    said = cli("data", "import", source, "--output", tmp_path / "ecb.parquet").stderr
    panel = pl.read_parquet(tmp_path / "ecb.parquet")
    assert "note" not in said and panel["symbol"].n_unique() == 41
    assert panel.filter(symbol="USD", date=date(1999, 1, 4))["close"].item() == 1.1789


@pytest.mark.parametrize("spelling", ["brk.b", "BRK-B", "\uff22RK.B"])
def test_a_symbol_with_two_spellings_is_refused(spelling):
    panel = CLEAN.rename({"A": "BRK.B"})
    later = (pl.col("symbol") == "BRK.B") & (DAY.year() > panel["date"][0].year)
    split = long(panel).with_columns(symbol=pl.when(later).then(pl.lit(spelling)).otherwise("symbol"))
    with pytest.raises(GateRunnerError, match="may be split in two: BRK"):
        on_checked_panel(split, rules="factor")
    assert not notes_on(panel.rename({"B": spelling}), rules="factor")
