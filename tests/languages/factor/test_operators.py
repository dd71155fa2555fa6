"""Every operator against its slow twin."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from languages.factor import twin
from languages.factor.making import OPERATORS, as_grid, call
from scipy.stats import rankdata
from support import weekdays

from gate_runner._runtime.kernels import frozen_grid
from gate_runner.languages.factor import rank_kernels
from gate_runner.languages.factor.parser import Vocabulary, parse_signal
from gate_runner.languages.factor.signals import signal_frame
from gate_runner.markets.fields import Fields
from gate_runner.markets.panel import Market

ROWS = 36
KINDS = ("noise", "ties", "peg", "near peg", "tiny prices", "huge prices", "spike", "last bits")


def series(kind, random):
    noise = random.normal(size=ROWS)
    return {
        "noise": noise,
        "ties": noise.round() * random.choice([-1, 1], ROWS),
        "peg": np.where(np.arange(ROWS) < 4, 1.9558 + noise / 100, 1.9558),
        "near peg": 7.46 + noise.round() / 1e4,
        "tiny prices": 1e-8 * np.exp(noise / 100),
        "huge prices": 1e12 * np.exp(noise / 100),
        "spike": np.where(np.arange(ROWS) == random.integers(12), 1e15, noise),
        "last bits": 1 + random.integers(4, size=ROWS) * 2.0**-52,
    }[kind]


@st.composite
def columns(draw):
    random = np.random.default_rng(draw(st.integers(0, 2**32)))
    assets = draw(st.sampled_from([5, 3, 2, 1]))
    null_share = draw(st.sampled_from([0.03, 0.0, 0.3]))
    grids = {"close": np.ones((ROWS, assets)), "sector": random.integers(2, size=(ROWS, assets)).astype(float)}
    for name in "xyz":
        kinds = random.choice(KINDS, draw(st.sampled_from([assets, 1])))
        grids[name] = np.column_stack([series(kind, random) for kind in np.resize(kinds, assets)])
    for values in grids.values():
        values[random.random(values.shape) < null_share] = np.nan
    grids["close"][draw(st.integers(0, ROWS)) :, 0][: draw(st.sampled_from([0, 14]))] = np.nan
    return grids


def fields_of(grids):
    close = grids["close"]
    features = {name: values for name, values in grids.items() if name != "close"}
    symbols = tuple(f"S{asset:03d}" for asset in range(close.shape[1]))
    return Fields(Market(weekdays(len(close)), symbols, close, np.zeros(close.shape), features=features))


def computed(text, fields, first_row=0):
    root = parse_signal(text, Vocabulary(fields.names, ("sector",))).root
    values = signal_frame(fields, {"out": root}, first_row, fields.rows).collect()["out"].to_numpy()
    return np.where(np.isfinite(values), values, np.nan).reshape(-1, fields.assets)


def rounding_scale(name, grids, days):
    """Where terms cancel, the size against which rounding is measured. No value outside the window is part of it."""
    scales = {
        "ts_covariance": f"ts_std_dev(x, {max(2, days)}) * ts_std_dev(y, {max(2, days)})",
        "demean": "cs_mean(abs(x))",
        "group_demean": "abs(x) - group_demean(abs(x), sector)",
        "cs_mean": "cs_mean(abs(x))",
        "zscore": "fill_null(cs_mean(abs(x)) / sqrt(cs_mean(demean(x) ** 2)), 0)",
        "ts_beta": f"ts_std_dev(x, {max(2, days)}) / ts_std_dev(y, {max(2, days)})",
        "group_mean": "group_mean(abs(x), sector)",
        "group_zscore": "group_mean(abs(x), sector) / sqrt(group_mean(group_demean(x, sector) ** 2, sector))",
        "winsorize": "cs_median(abs(x))",
        "cs_median": "cs_median(abs(x))",
        "neutralize": "cs_mean(abs(x + 0 * y)) * (1 + fill_null(abs(y) / sqrt(cs_mean(demean(y + 0 * x) ** 2)), 0))",
    }
    scales |= dict.fromkeys(("ts_skew", "ts_zscore", "ts_corr", "ts_return"), "1")
    scales |= {each: call(each, ["abs(x)"], days) for each in ("ts_sum", "ts_mean", "ts_ema", "ts_decay_linear")}
    return np.nan_to_num(np.array(twin.signal(scales.get(name, "0"), grids), dtype=float))


def test_every_operator_has_a_twin():
    assert set(OPERATORS) == twin.OPERATORS


@pytest.mark.parametrize("name", OPERATORS)
@settings(max_examples=15)
@given(columns(), st.integers(1, 9), st.integers(1, ROWS - 1))
def test_an_operator_equals_its_twin_wherever_its_frame_starts(name, grids, days, first_row):
    fields = fields_of(grids)
    text = call(name, "xyz", days)
    twin_fields = {name: as_grid(values) for name, values in grids.items()}
    twin_fields["close"] = twin.fields_of({"close": twin_fields["close"]})["close"]
    expected = np.array(twin.signal(text, twin_fields), dtype=float)
    actual = computed(text, fields)
    np.testing.assert_array_equal(np.isnan(actual), np.isnan(expected))
    allowed = 1e-12 * np.maximum(np.abs(expected), rounding_scale(name, twin_fields, days))
    assert not (np.abs(actual - expected) > allowed).any()
    np.testing.assert_array_equal(computed(text, fields, first_row), actual[first_row:])


@pytest.mark.parametrize("name", OPERATORS)
def test_an_operator_on_constants_and_on_values_that_overflowed(name):
    x = np.tile([[-2.0, 0.0, 3.0], [1.0, -1.0, 0.5], [0.0, 2.0, 2.0]], (6, 1))
    grids = {"close": np.ones(x.shape), "x": x, "sector": np.zeros(x.shape)}
    grids["close"][:4, 1] = np.nan
    fields = fields_of(grids)
    twin_fields = {name: as_grid(values) for name, values in grids.items()}
    odd = ("0", "1", "0.5", "(1 + 2)", "1e999", "(x * 1e308 * 0.5 * 0)", "log(x)", "(1 / x)")
    for inputs in [inputs for each in odd for inputs in ([each, "x", "2"], ["x", each, each], [each] * 3)]:
        text = call(name, inputs, days=2)
        expected = np.array(twin.signal(text, twin_fields), dtype=float)
        np.testing.assert_allclose(computed(text, fields), expected, rtol=1e-12, atol=1e-15, err_msg=text)


@pytest.mark.parametrize("name", ["ts_sum", "ts_mean", "ts_ema", "ts_decay_linear", "ts_std_dev"])
@pytest.mark.parametrize("days", [3, 7, 20])
def test_a_peg_does_not_move(name, days):
    """`rank` and `sign` would turn the last bit of a sum into a position."""
    pegs = np.tile([1.9558, 7.46038, 0.1, 1e-8 / 3], (200, 1))
    values = computed(f"{name}(close, {days})", fields_of({"close": pegs}))[60:]
    assert (values == values[0]).all()


def test_ranks_of_many_assets_that_differ_in_their_last_bits():
    random = np.random.default_rng(0)
    x = (1 + random.integers(300, size=(3, 130)) * 2.0**-52) * random.choice([-1, 1], (3, 130))
    grids = {"close": np.ones(x.shape), "x": x}
    expected = twin.signal("rank(x)", {name: as_grid(values) for name, values in grids.items()})
    assert computed("rank(x)", fields_of(grids)).tolist() == expected


def test_a_field_named_inf_is_not_the_number():
    ones = np.ones((2, 2))
    assert (computed("fill_null(close + 1e999, 5) + (close + inf)", fields_of({"close": ones, "inf": ones})) == 7).all()


@pytest.mark.parametrize("assets", [256, 257, 513, 1_100])
def test_ranks_across_many_assets(assets):
    """The more assets, the rougher the keys by which they are first sorted."""
    random = np.random.default_rng(assets)
    normal = random.normal(size=assets)
    holes = np.where(random.random(assets) < 0.4, np.nan, normal)
    values = np.array([normal, np.sort(normal), -np.sort(normal), normal.round(), 1 + normal * 1e-14, holes])
    extremes = [np.r_[1e300, normal[1:]], 1e308 * np.sign(normal) + normal * 1e300, normal * 1e-320, normal**41]
    values = np.array([*values, *extremes, 0 * normal])
    found = rank_kernels.rank(frozen_grid(values))
    known = np.isfinite(values).sum(axis=1, keepdims=True)
    np.testing.assert_array_equal(found, (rankdata(values, axis=1, nan_policy="omit") - 1) / (known - 1))


@pytest.mark.parametrize("every", [1, 7])
@pytest.mark.parametrize("days", [2, 100, 1_260])
def test_both_ways_to_rank_over_time_are_right(days, every, monkeypatch):
    """The history is longer than can be counted at once."""
    random = np.random.default_rng(days)
    noise = random.normal(size=6_000)
    x = np.column_stack([noise, noise.round(), np.sort(noise), 1 + noise * 1e-15, np.where(noise > 3.3, np.inf, noise)])
    windows = np.lib.stride_tricks.sliding_window_view(x, days, axis=0)[::every]
    balance = (windows < windows[..., -1:]).sum(axis=-1) - (windows > windows[..., -1:]).sum(axis=-1)
    expected = np.where(np.isfinite(windows).all(axis=-1), (days - 1 + balance) / (2 * (days - 1)), np.nan)
    rows = np.arange(days - 1, len(x), every)
    for comparisons in (0, np.inf):
        monkeypatch.setattr(rank_kernels, "_COMPARISONS_A_COUNT", comparisons)
        np.testing.assert_array_equal(rank_kernels.ts_rank(frozen_grid(x[: rows[-1] + 1]), days, rows), expected)
