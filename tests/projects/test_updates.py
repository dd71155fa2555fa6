"""An update gives what a project made from all the dates would have."""

import numpy as np
import polars as pl
import pytest
from project_checks import SEALED_CHANGES, sealed_variant, stock_panel, strategy
from support import long_panel, random_closes, rate_table

from gate_runner import Project
from gate_runner.markets.fields import Fields

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")
ROW = pl.col("date").rank("dense") - 1


def sealed(project):
    with project.seal.opened(None) as file:
        return file.data


def assert_alike(updated, whole):
    ours, theirs = sealed(updated), sealed(whole)
    assert updated.holdout == whole.holdout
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
