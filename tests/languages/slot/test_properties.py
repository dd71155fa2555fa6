import numpy as np
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support import (
    ALWAYS,
    NEVER,
    SLOT_RULES,
    benchmark_for,
    long_panel,
    on_panel,
    random_closes,
    random_group,
    rate_table,
    strategy,
    weekdays,
)

from gate_runner.benchmark import environment_of

SEEDS = st.integers(0, 10**6)


def world(seed, rules, changed_from=10**6, **options):
    """Two worlds with one seed differ in every price, volume and rate from a row on."""
    tables = []
    for variant in (0, 1):
        random = np.random.default_rng([seed, variant])
        tables.append(
            (random_closes([seed, variant], 420, 6), random.uniform(1, 9, (420, 6)), random.normal(2, 3, (420, 7)))
        )
    closes, volume, rates = (np.concatenate([a[:changed_from], b[changed_from:]]) for a, b in zip(*tables, strict=True))
    return on_panel(long_panel(closes, volume=volume), rates_path=rate_table(rates), rules=rules, **options)


def ledger_until(benchmark, group, row):
    return benchmark.backtest(group, 300).filter(pl.col("date") <= weekdays(row + 1)[row]).collect()


@settings(max_examples=15)
@given(SEEDS, st.integers(260, 340), st.booleans())
def test_no_brief_depends_on_its_cutoff_or_later(seed, cutoff, blind):
    same, changed, earlier = (
        environment_of(world(seed, "standard", row, blind=blind)).brief.text(cutoff)
        for row in (999, cutoff, cutoff - 1)
    )
    assert same == changed != earlier


@settings(max_examples=20)
@given(SEEDS, st.sampled_from(list(SLOT_RULES)), st.integers(300, 378))
def test_no_return_depends_on_a_later_row(seed, rules, row):
    group = [strategy(entry=ALWAYS), *random_group(seed, rules, with_carry=True)]
    same, changed = (ledger_until(world(seed, rules, start), group, row) for start in (999, row + 1))
    assert same.height and same.equals(changed)


@settings(max_examples=15)
@given(SEEDS, st.integers(300, 379))
def test_strict_weights_ignore_the_last_close_before_the_session(seed, row):
    group = [strategy(entry=ALWAYS), *random_group(seed, "strict", with_carry=True)]
    same, changed = (ledger_until(world(seed, "strict", start), group, row) for start in (999, row - 1))
    assert same.height and same["strategy", "date", "symbol", "weight"].equals(
        changed["strategy", "date", "symbol", "weight"]
    )


@settings(max_examples=15)
@given(SEEDS)
def test_a_market_neutral_book_nets_to_zero(seed):
    group = [
        text.replace('"long"', '"market_neutral"').replace('"short"', '"market_neutral"')
        for text in random_group(seed, "strict")
    ]
    group.append(strategy(entry=ALWAYS, direction="market_neutral"))
    ledger = benchmark_for(rules="strict").backtest(group, 300 + seed % 2000)
    sums = (
        ledger.group_by("strategy", "date")
        .agg(net=pl.col("weight").sum(), gross=pl.col("weight").abs().sum())
        .collect()
    )
    assert sums["net"].abs().max() < 1e-15 and 0.99 < sums["gross"].max() < 1 + 1e-15


@pytest.mark.parametrize("rules", SLOT_RULES)
def test_an_idle_strategy_and_constant_returns_are_finite_and_fail(rules):
    steady = 100 * 1.001 ** np.arange(360.0)[:, None].repeat(2, axis=1)
    free = {"base": rules, "cost_bps": 0}
    for closes in (steady, np.full((360, 2), 7.0)):
        benchmark = on_panel(long_panel(closes), rules=free)
        environment_of(benchmark).dataset.market.spread_bps[:] = 0
        idle, constant = benchmark.evaluate_group([strategy(entry=NEVER), strategy(entry=ALWAYS)], 270)
        for result in (idle, constant):
            assert np.isfinite(list(result.score.metrics().values())).all()
            assert (result.score.passed, result.score.dsr, result.score.raw_sharpe) == (0, 0, 0)
        assert constant.score.active_windows == 4
        assert idle.binding_gate == ("dsr" if rules == "legacy" else "active_fraction")


def test_a_round_trip_on_flat_prices_pays_both_sides():
    benchmark = on_panel(long_panel(np.full((360, 1), 50.0)))
    returns = benchmark.backtest([strategy(entry=ALWAYS)], 270).collect()["net_return"].to_list()
    assert returns == pytest.approx(([-0.0015] + [0] * 18 + [-0.0015]) * 4, abs=1e-18)


def test_the_ledger_is_the_same_under_every_polars_engine_and_later_filter():
    ledger = benchmark_for(rules="strict").backtest(random_group(1, "strict", 60), 900)
    whole = ledger.collect(engine="in-memory", optimizations=pl.QueryOptFlags.none())
    later = (pl.col("window") == 3) & (pl.col("weight") < 0)
    for engine in ("in-memory", "streaming"):
        assert ledger.collect(engine=engine).equals(whole)
        assert ledger.filter(later).select("cost").collect(engine=engine).equals(whole.filter(later).select("cost"))
        assert ledger.slice(500, 9).collect(engine=engine).equals(whole.slice(500, 9))
