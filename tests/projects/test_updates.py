"""An update gives what a project made from all the dates would have."""

from dataclasses import replace
from itertools import pairwise

import numpy as np
import polars as pl
import pytest
from project_checks import SEALED_CHANGES, sealed_variant, stock_panel, strategy
from support import long_panel, random_closes, rate_table
from vendors import VENDORS, known_market, later, table

from gate_runner import Project
from gate_runner.markets.fields import Fields

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")
ROW = pl.col("date").rank("dense") - 1


def sealed(project):
    with project.seal.opened(None) as file:
        return file.data


def assert_alike(updated, whole):
    ours, theirs = sealed(updated), sealed(whole)
    assert updated.seal.looks().dates.tolist() == whole.seal.looks().dates.tolist()
    assert ours.market.symbols == theirs.market.symbols
    assert ours.market.delistings == theirs.market.delistings
    assert [jump[:2] for jump in ours.market.jumps] == [jump[:2] for jump in theirs.market.jumps]
    np.testing.assert_allclose(ours.market.spread_bps, theirs.market.spread_bps)
    for name in Fields(ours.market).names:
        np.testing.assert_allclose(Fields(ours.market).grid(name), Fields(theirs.market).grid(name), atol=1e-12)
    for name, values in theirs.series.items():
        np.testing.assert_allclose(ours.series[name], values, atol=1e-12)


@pytest.mark.parametrize(("stop", "first"), [(299, 0), (299, 290), (500, 0), (500, 499)])
def test_with_listings_delistings_splits_and_new_groups(tmp_path, stop, first):
    panel = sealed_variant(tuple(set(SEALED_CHANGES) - {"a new field"}))
    index = panel.filter(symbol="S07").select("date", "close")
    options = {"holdout_from": "2012-10-01", "against": index}
    project = Project.create(tmp_path / "p", panel.filter(stop > ROW), **options)
    opened = (project.folder / "open.parquet").read_bytes()
    assert project.update(panel.filter(first <= ROW), against=index) == 730 - stop
    assert_alike(project, Project.create(tmp_path / "whole", panel, **options))
    assert (project.folder / "open.parquet").read_bytes() == opened


def test_new_rows_alone_are_joined_and_a_split_between_is_seen(project, tmp_path, holdout_from):
    panel = stock_panel(730).with_columns(pl.col("close") / pl.when(ROW >= 700, symbol="S01").then(2).otherwise(1))
    project.update(panel.filter(ROW >= 700), closes="as-traded")
    assert_alike(project, Project.create(tmp_path / "whole", panel, holdout_from=holdout_from))
    assert [jump[:2] for jump in sealed(project).market.jumps] == [(700, 1)]


def test_one_new_date_is_enough(project):
    assert project.update(stock_panel(701).filter(ROW >= 699)) == 1


def test_a_past_that_a_vendor_rescaled_changes_no_return(project, tmp_path, holdout_from, unchanged):
    project.update(stock_panel(730).with_columns(pl.col("close") * pl.when(symbol="S01").then(0.98).otherwise(1)))
    assert_alike(project, Project.create(tmp_path / "whole", stock_panel(730), holdout_from=holdout_from))
    with unchanged(project.folder, "joined only through old ones"):
        project.update(stock_panel(760).filter(ROW >= 730))


def test_rates_and_features_are_needed_again(tmp_path, unchanged):
    panel = long_panel(random_closes(0, 300))
    features = panel.select("symbol", available_date="date", size=pl.col("close").log()).gather_every(21)
    tables = {"rates_path": rate_table(np.random.default_rng(0).uniform(0, 5, (300, 5))), "features_path": features}
    project = Project.create(tmp_path / "p", panel.filter(ROW < 200), holdout_from="2012-06-01", **tables)
    with unchanged(project.folder, "made with --features-path"):
        project.update(panel, rates_path=tables["rates_path"])
    project.update(panel.filter(ROW >= 190), **tables)
    whole = Project.create(tmp_path / "whole", panel, holdout_from="2012-06-01", **tables)
    assert_alike(project, whole)
    assert project.confirm(strategy("carry + size"), 1).sharpe == whole.confirm(strategy("carry + size"), 1).sharpe


def changed(name, row, factor=1.01):
    return stock_panel(730).with_columns(pl.col(name) * pl.when(row == ROW, symbol="S03").then(factor).otherwise(1))


@pytest.mark.parametrize(
    ("panel", "words"),
    [
        (changed("close", 10), "changes the past, in the close of 'S03' on 2012-01-16"),
        (changed("volume", 10), "in the volume of 'S03'"),
        (changed("close", 500), "changes the past, in a sealed row:"),
        (changed("close", 699).filter(ROW >= 699), "in a sealed row"),
        (changed("close", 710, -1), "not shown as they are to be sealed"),
        (stock_panel(730).filter(pl.col("symbol") != "S03"), "the close of 'S03' on 2012-01-02"),
        (stock_panel(730, 11), "changes the past"),
        (stock_panel(730).filter(ROW != 10), "lacks 2012-01-16"),
        (stock_panel(730).with_columns(sector=pl.lit("Banks")), "the sector of"),
        (stock_panel(730).drop("volume"), "has the field volume"),
        (stock_panel(700), "no date after"),
    ],
)
def test_an_update_that_rewrites_the_past_changes_nothing(project, unchanged, panel, words):
    with unchanged(project.folder, words):
        project.update(panel)


def assert_same_market(updated, whole, rounding):
    """Returns and money traded are the same, within a vendor's `rounding`. So are levels, where they are as traded."""
    ours, theirs = sealed(updated).market, sealed(whole).market
    assert (ours.symbols, ours.delistings, ours.is_as_traded) == (
        theirs.symbols,
        theirs.delistings,
        theirs.is_as_traded,
    )
    assert updated.holdout == whole.holdout
    assert [jump[:2] for jump in ours.jumps] == [jump[:2] for jump in theirs.jumps]
    np.testing.assert_allclose(Fields(ours).grid("returns"), Fields(theirs).grid("returns"), atol=rounding)
    for name, values in theirs.features.items():
        np.testing.assert_array_equal(ours.features[name], values)
    if theirs.is_as_traded:
        np.testing.assert_allclose(ours.close, theirs.close, 10 * rounding)
        money = [market.close * market.columns["volume"] for market in (ours, theirs)]
        np.testing.assert_allclose(*money, 10 * rounding)
        np.testing.assert_allclose(ours.spread_bps, theirs.spread_bps, 1e-3)


def as_traded(known):
    columns = {"close": known.close, "volume": known.volume, "split": known.split, "cash_dividend": known.dividend}
    return table(known, ("date", "symbol"), columns | {"delisting_return": known.delisting}, fills_halts=False)


def adjusted_and_rounded(known):
    closes = (known.close / later(known.split * known.reinvested)).round(2)
    return table(known, ("date", "symbol"), {"adj_close": closes}, fills_halts=False)


# Each form's rounding, and whether it needs a shared date.
FORMS = {
    "as traded": (as_traded, 1e-12, False),
    "adjusted": (adjusted_and_rounded, 2e-3, True),
    **{name: (form, 1e-4, name.startswith("yfinance")) for name, form in VENDORS.items()},
}


def since(frame, known, row):
    """The rows of a vendor's table from a row of the known market on. Its first column has the dates."""
    days = pl.nth(0).cast(pl.String).str.replace_all("-", "").str.head(8)
    return frame.filter(days >= str(known.dates[row]).replace("-", ""))


@pytest.mark.parametrize("name", FORMS)
def test_any_sequence_of_updates_gives_the_project_of_one_download(tmp_path, name, seed=0):
    """Each download is made on its own last date, so a vendor rescales its past. Some start on the day of an action."""
    form, rounding, needs_link = FORMS[name]
    random = np.random.default_rng([seed, list(FORMS).index(name)])
    known = known_market(seed + list(FORMS).index(name), rows=300)
    paying = 201 + np.flatnonzero(known.dividend[201:].any(axis=1))
    splitting = 151 + np.flatnonzero((known.split[151:] != 1).any(axis=1))
    stops = sorted({200, 201, 250, 300, random.choice(paying), *splitting[:2], random.integers(202, 300)})
    # The last symbol lists during the updates, and the third is delisted on the first date of one.
    closes = known.close.copy()
    closes[:220, 5] = np.nan
    known = replace(known, close=closes)
    reports = as_traded(known).select("symbol", available_date="date", size="close").gather_every(17)

    def download(first, stop):
        prices = since(form(known.before(stop)), known, first)
        if name != "as traded":
            return {"data_path": prices}
        return {"data_path": prices, "features_path": reports.filter(pl.col("available_date") <= known.dates[stop - 1])}

    holdout = str(known.dates[100])
    project = Project.create(tmp_path / "p", **download(0, 150), holdout_from=holdout)
    for last, stop in pairwise([150, *stops]):
        before = sealed(project).market
        overlap = int(random.choice([1, 20, last] if needs_link else [0, 0, 1, 20, last]))
        assert project.update(**download(last - overlap, stop)) == stop - last
        after = sealed(project).market
        np.testing.assert_array_equal(after.close[:last, np.isin(after.symbols, before.symbols)], before.close)
    assert_same_market(project, Project.create(tmp_path / "whole", **download(0, 300), holdout_from=holdout), rounding)


def renamed(panel, row, symbols):
    return panel.filter(row <= ROW).with_columns(pl.col("symbol").replace({name: f"{name}.US" for name in symbols}))


def with_splits(rows):
    return stock_panel(rows).with_columns(split=1.0)


@pytest.mark.parametrize(
    ("old", "new", "words"),
    [
        (stock_panel(700), stock_panel(730).filter(ROW >= 700), "only through old ones.*--closes as-traded"),
        (with_splits(700), with_splits(990).filter(ROW >= 960), "dates seem to be missing"),
        (with_splits(700), with_splits(730).filter(ROW >= 705), "dates seem to be missing"),
        (with_splits(700), with_splits(990).filter((ROW == 699) | (ROW >= 960)), "have a fault"),
        (with_splits(700), with_splits(730).filter(ROW >= 700).with_columns(pl.col("symbol") + ".US"), "renamed"),
        (with_splits(700), renamed(with_splits(730), 700, ["S01"]), "renamed"),
        (with_splits(700), with_splits(730).filter(ROW >= 700, symbol="S01"), "left out"),
        (stock_panel(700), renamed(stock_panel(730), 698, ["S01"]), "changes the past"),
        (with_splits(700), stock_panel(730), "have a split column"),
        (with_splits(700), with_splits(730).rename({"close": "adj_close"}).filter(ROW >= 700), "not adjusted as"),
    ],
)  # fmt: skip
def test_an_update_that_cannot_be_joined_changes_nothing(tmp_path, unchanged, old, new, words):
    project = Project.create(tmp_path / "p", old)
    with unchanged(project.folder, words):
        project.update(new)


def test_one_date_on_which_most_symbols_pay_keeps_its_dividends(tmp_path):
    pays = ROW % 50 == 0
    panel = with_splits(701).with_columns(pl.col("close") * 0.97 ** (ROW // 50))
    panel = panel.with_columns(cash_dividend=pays * pl.col("close") * 0.03).rename({"cash_dividend": "dividend"})
    project = Project.create(tmp_path / "p", panel.filter(ROW < 700), holdout_from="2013-06-03")
    project.update(panel.filter(ROW == 700))
    assert_alike(project, Project.create(tmp_path / "whole", panel, holdout_from="2013-06-03"))


def test_a_holiday_that_a_vendor_filled_in_cannot_be_traded_on(tmp_path):
    panel = with_splits(702).with_columns(
        close=pl.when(ROW == 700).then(pl.col("close").shift(10)).otherwise("close"),
        volume=pl.col("volume") * (ROW != 700),
    )
    project = Project.create(tmp_path / "p", panel.filter(ROW < 700), holdout_from="2013-06-03")
    assert project.update(panel.filter(ROW == 700)) == 0
    assert project.update(panel.filter(ROW == 701)) == 1
    assert_alike(project, Project.create(tmp_path / "whole", panel, holdout_from="2013-06-03"))


def test_a_feature_stands_through_an_update_that_gives_only_new_reports(tmp_path):
    panel = with_splits(400)
    reports = panel.select("symbol", available_date="date", size=pl.col("close").log()).gather_every(61)
    is_new = pl.col("available_date") > panel["date"][3_499]
    options = {"holdout_from": "2012-10-01"}
    project = Project.create(tmp_path / "p", panel.filter(ROW < 350), features_path=reports.filter(~is_new), **options)
    project.update(panel.filter(ROW >= 350), features_path=reports.filter(is_new))
    assert_alike(project, Project.create(tmp_path / "whole", panel, features_path=reports, **options))


def test_a_revised_volume_on_the_one_shared_date_is_no_new_scale(project, unchanged):
    with unchanged(project.folder, "in a sealed row"):
        project.update(changed("volume", 699, 1.3).filter(ROW >= 699))


def test_sealed_rows_are_replaced_only_where_nobody_has_looked(project, tmp_path, holdout_from, unchanged):
    assert project.update(changed("close", 500).filter(ROW >= 290), replace="sealed") == 30
    assert_alike(project, Project.create(tmp_path / "whole", changed("close", 500), holdout_from=holdout_from))
    first = project.confirm(strategy("close"), 1)
    with unchanged(project.folder, "in a sealed row"):
        project.update(stock_panel(760), replace="sealed")
    right = stock_panel(760).update(changed("close", 500), on=["date", "symbol"])
    project.update(right.filter(ROW != 740))
    with unchanged(project.folder, "cut the project short"):
        project.update(right.filter(ROW < 750), replace="sealed")
    assert project.update(right.filter(ROW >= 720), replace="sealed") == 1
    assert_alike(project, Project.create(tmp_path / "right", right, holdout_from=holdout_from))
    assert project.confirm(look=1).p_value == first.p_value
