"""The checks of a panel's loaded numbers: each fault is named, and clean data is left alone."""

import json
from datetime import date, timedelta
from importlib.resources import files

import numpy as np
import polars as pl
import pytest
from support import MOMENTUM, SMALL_OPTIONS, benchmark_for, cli, needs_snapshots, on_panel, random_closes, weekdays

from gate_runner import GateRunnerError
from gate_runner.benchmark import environment_of
from gate_runner.ingest.checks import Inspection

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
    return on_panel(panel, **settings).identity.get("notes", "")


def long(panel):
    return panel.unpivot(index="date", variable_name="symbol", value_name="close")


@pytest.mark.parametrize(
    ("panel", "cause"),
    [
        (CLEAN.with_row_index("n"), "n counts .* --columns ignore=n"),
        (CLEAN.with_columns(id=10**6 - ROW**2), "id counts"),
        (CLEAN.with_columns(Jahr=DAY.year()), "Jahr counts"),
        (CLEAN.select("date").with_columns(**FOREIGN), "one asset's prices .* --columns"),
        (swapped(CLEAN), "day and month are swapped"),
        (swapped(every((1, "d"))), "day and month are swapped"),
        (pl.concat([long(CLEAN.drop("B")), long(swapped(CLEAN.select("date", "B")))]), "swapped .* so B have"),
    ],
)
def test_a_misreading_is_refused(panel, cause):
    with pytest.raises(GateRunnerError, match=cause):
        on_panel(panel, rules="factor")


def test_a_column_can_be_ignored():
    assert on_panel(CLEAN.with_row_index("n"), columns={"ignore": ["n"]}).identity == on_panel(CLEAN).identity


@pytest.mark.parametrize(
    ("panel", "rules", "note"),
    [
        (long(CLEAN.with_columns(n=ROW + 1)), "standard", "n counts"),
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
        (CLEAN.rename({"B": "PRICE"}), "standard", "read as one symbol's"),
        (every((1, "d")), "strict", "run through weekends"),
        (every((1, "w")), "standard", "more than four days apart"),
        (every((3, "mo")), "factor", "--periods-per-year 4"),
    ],
)
def test_a_doubt_is_noted(panel, rules, note):
    assert note in notes_on(panel, rules=rules)


def test_a_note_shows_in_explain_and_report(tmp_path):
    every((1, "d")).write_csv(tmp_path / "crypto.csv")
    (tmp_path / "strategy.json").write_text(MOMENTUM)
    shown = cli(
        "explain",
        "--strategy",
        tmp_path / "strategy.json",
        "--cutoff",
        300,
        "--data-path",
        tmp_path / "crypto.csv",
        *SMALL_OPTIONS,
    )
    assert "run through weekends" in " ".join(shown.stdout.split())
    groups = json.dumps({"as_of_index": 300, "completions": [MOMENTUM]})
    options = ("--data-path", tmp_path / "crypto.csv", *SMALL_OPTIONS)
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
        *((every(step), "factor") for step in [(1, "d"), (1, "w"), (1, "mo")]),
    ],
)
def test_realistic_clean_data_gets_no_note(panel, rules):
    assert notes_on(panel, rules=rules) == ""


@pytest.mark.parametrize("dataset", ["synthetic", "ecb_fx_recent", pytest.param("ecb_fx", marks=needs_snapshots)])
def test_a_built_in_dataset_raises_no_doubt(dataset):
    inspection = Inspection(environment_of(benchmark_for(dataset=dataset)).dataset.market)
    found = [inspection.misread_columns(), inspection.misread_dates(), inspection.doubts(any_panel=False)]
    assert [text for texts in found for text in texts] == []


def test_the_ecb_history_imports_whole_and_without_a_note(tmp_path):
    pytest.importorskip("currency_converter")
    source = files("currency_converter") / "eurofxref-hist.zip"
    said = cli("data", "import", source, "--output", tmp_path / "ecb.parquet").stderr
    panel = pl.read_parquet(tmp_path / "ecb.parquet")
    assert "note" not in said and panel["symbol"].n_unique() == 41
    assert panel.filter(symbol="USD", date=date(1999, 1, 4))["close"].item() == 1.1789


@pytest.mark.parametrize("spelling", ["brk.b", "BRK-B", "\uff22RK.B"])
def test_a_symbol_with_two_spellings_is_noted(spelling):
    panel = CLEAN.rename({"A": "BRK.B"})
    later = (pl.col("symbol") == "BRK.B") & (DAY.year() > panel["date"][0].year)
    split = long(panel).with_columns(symbol=pl.when(later).then(pl.lit(spelling)).otherwise("symbol"))
    assert "may be split in two: BRK" in notes_on(split, rules="factor")
    assert not notes_on(panel.rename({"B": spelling}), rules="factor")
