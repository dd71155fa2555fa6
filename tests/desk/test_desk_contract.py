"""A new kind of table or of fault is tested here with no further work."""

import io
from dataclasses import replace
from functools import cache

import numpy as np
import polars as pl
import pytest
from desk_evidence import read_back
from desk_support import HORIZON, TASK, data_of, design_with

from gate_runner.datasets.desk import DESK_V1
from gate_runner.datasets.desk.design import draw_design
from gate_runner.datasets.desk.draws import FILE_ROWS
from gate_runner.datasets.desk.faults import FAULTS
from gate_runner.datasets.desk.folder import folder_contents
from gate_runner.datasets.desk.programs import program_source
from gate_runner.datasets.desk.tables import TABLES
from gate_runner.datasets.desk.vendors import VendorData
from gate_runner.datasets.generated import MarketSeed
from gate_runner.desk.feed import FilesFeed

HIDING = tuple(fault for fault in FAULTS if not fault.invents)


def by_name(kind):
    return kind.name


@cache
def with_every_table(faults, number=0):
    return data_of(design_with(TABLES, faults, number))


@cache
def tables_read_back(faults):
    return read_back(with_every_table(faults))


@cache
def designs(first):
    return [draw_design(DESK_V1, MarketSeed(5, first + number, 0.5)) for number in range(120)]


@pytest.mark.parametrize("kind", TABLES, ids=by_name)
def test_a_careful_program_on_the_files_gives_each_hypothesis_signal(kind):
    data = with_every_table(HIDING)
    market, row = data.market, FILE_ROWS + 40
    past = {name: frame.filter(pl.col("known") <= row).drop("known", "stamped") for name, frame in data.frames.items()}
    hypotheses = list(kind.hypotheses({one.name: one for one in TABLES}))
    assert hypotheses
    for one in hypotheses + list(market.design.hypotheses[:4]) * (kind is TABLES[0]):
        program = {}
        exec(program_source(market.design, {one: 1}, is_careful=True), program)
        signal = program["predict"](past, {})
        wanted = one.scores(market.view, range(row, row + 1))[0]
        given = [signal.get(symbol, 0) for symbol in market.symbols]
        # A value that a fault has lost for good stays lost.
        is_spoilt = any(
            case.fault.name == "missing_codes" and case.place.file.name in one.form.tables
            for case in market.design.cases
        )
        assert np.corrcoef(wanted, given)[0, 1] > (0.8 if is_spoilt else 0.995), one.name


def test_each_file_reads_as_the_frame_that_a_program_is_sent():
    data = with_every_table(FAULTS)
    contents, feed = folder_contents(data), FilesFeed(data, is_history=False)
    parts, details = feed.message(0, FILE_ROWS)
    sent = dict(zip(details["tables"], map(pl.read_ipc_stream, parts), strict=True))
    layouts = data.market.design.layouts.values()
    assert {layout.shape for layout in layouts} >= {"long", "tall"}
    cases = [(layout, sent[layout.file_name], contents[layout.file_name]) for layout in layouts]
    wide = replace(data.market.design.layouts["commodities"], shape="wide")
    wide_data = VendorData(
        replace(
            data.market, design=replace(data.market.design, layouts=data.market.design.layouts | {"commodities": wide})
        )
    )
    for extension in ("csv", "tsv", "txt", "jsonl", "parquet"):
        for layout, frame in ((wide, wide_data.history()[wide.file_name]), cases[0][:2]):
            other = replace(layout, file_name=f"file.{extension}")
            cases.append((other, frame, other.content(frame)))
    for layout, frame, content in cases:
        read = eval(layout.reader, {"pl": pl, "path": io.BytesIO(content)})
        assert read.schema == frame.schema and read.equals(frame), layout.file_name
    assert (
        read_back(wide_data)["commodities"]
        .sort("day", "id")["price"]
        .equals(tables_read_back(FAULTS)["commodities"]["price"])
    )


def test_drawing_the_hidden_sessions_anew_changes_no_byte_of_the_files():
    data = with_every_table(FAULTS)
    other = data_of(data.market.design, HORIZON + 60, future=1)
    assert not np.array_equal(data.market.close[FILE_ROWS], other.market.close[FILE_ROWS], equal_nan=True)
    assert folder_contents(other) == folder_contents(data)
    for is_history in (True, False):
        assert (
            len(
                {repr(FilesFeed(one, is_history=is_history).message(FILE_ROWS - 9, FILE_ROWS)) for one in (data, other)}
            )
            == 1
        )


def test_more_hidden_sessions_change_no_row_that_was_sent_earlier():
    data = with_every_table(HIDING)
    longer = data_of(data.market.design, HORIZON + 200)
    first, second = (FilesFeed(one, is_history=False).message(FILE_ROWS, FILE_ROWS + HORIZON) for one in (data, longer))
    assert first == second


@pytest.mark.parametrize("fault", FAULTS, ids=by_name)
def test_the_files_show_a_fault_and_its_absence_and_nothing_else_does(fault):
    spoilt, sound = with_every_table(FAULTS), with_every_table(())
    (place,) = (case.place for case in spoilt.market.design.cases if case.fault is fault)
    assert fault.is_seen(place, tables_read_back(FAULTS)) and not fault.is_seen(place, tables_read_back(()))
    name = spoilt.market.design.layouts[place.file.name].file_name
    assert spoilt.frames[name].schema == sound.frames[name].schema
    if place.file.is_feed:
        assert spoilt.history()[name].height == sound.history()[name].height
    assert fault.story.format(file="f", column="c") and fault.admission != fault.denial


def test_a_backtest_gets_late_news_on_its_stamp_and_a_hidden_run_when_it_is_published():
    data = with_every_table(FAULTS)
    (place,) = (case.place for case in data.market.design.cases if case.fault.name == "after_close")
    name = data.market.design.layouts[place.file.name].file_name
    late = data.frames[name].filter(pl.col("known") > pl.col("stamped"))

    def arrives(row, session, **history):
        parts, details = FilesFeed(data, **history).message(session, session + 1)
        sent = dict(zip(details["tables"], parts, strict=True))
        return name in sent and row[:-2] in pl.read_ipc_stream(sent[name]).rows()

    old, new = late.row(5), late.row(-1)
    assert arrives(old, old[-1], is_history=True)
    assert (
        new[-2] > FILE_ROWS and arrives(new, new[-2], is_history=False) and not arrives(new, new[-1], is_history=False)
    )


def test_the_edge_has_its_sharpe_ratio_and_no_row_foretells_the_noise():
    market = with_every_table(()).market
    surprises = (market.companies.returns - market.companies.returns.mean(axis=1, keepdims=True))[2:FILE_ROWS]
    rows = range(0, FILE_ROWS - 2, 3)
    scores = [(one.scores(market.view, rows) * surprises[rows]).sum(axis=1) for one in market.design.hypotheses]
    statistics = np.array([earned.mean() / earned.std() * len(earned) ** 0.5 for earned in scores])
    assert np.abs(statistics).max() < 3.7 and abs(statistics.mean()) < 0.6
    doubled = data_of(replace(market.design, sharpe=2.6)).market
    np.testing.assert_allclose(doubled.truth.alphas, 2 * market.truth.alphas)
    assert market.truth.alphas.any()


def test_a_third_of_the_kinds_occur_only_in_eval_tasks():
    def kinds(first):
        return {kind for one in designs(first) for kind in (*one.tables, *(case.fault for case in one.cases))}

    assert len(TABLES) >= 12 and kinds(TASK) == {*TABLES, *FAULTS}
    for listed in (TABLES, FAULTS):
        assert 3 * len(set(listed) - kinds(1_000_000)) == len(listed)


def test_designs_are_sound():
    for design in designs(TASK):
        assert 3 <= len(design.tables) <= 5
        assert len({layout.file_name for layout in design.layouts.values()}) == len(design.layouts)
        assert all(len(set(layout.headers.values())) == len(layout.headers) for layout in design.layouts.values())
        assert design.edge is None or design.edge not in [case.place.hypothesis for case in design.cases]
    assert 0.15 < np.mean([design.edge is None for design in designs(TASK)]) < 0.35
