import json

import pytest
from research_script import tool_replies
from support import cli
from wild_markets import cases, recipe_of, wild

from gate_runner.datasets.generated import SPLIT_INDICES
from gate_runner.datasets.wild import TRAPS, WILD_V1
from gate_runner.datasets.wild.design import market_design
from gate_runner.research.careful_researcher import careful_researcher, read_brief
from gate_runner.research.researchers import play, reference_researcher


def score_of(researcher, task):
    chat = play(wild().episode(task), researcher)
    assert not any('"error"' in reply for reply in tool_replies(chat))
    (result,) = wild().evaluate_group([chat], task)
    assert not result.error
    return result.score


def test_it_reads_every_wording_of_the_dictionary_rightly():
    for task in SPLIT_INDICES["eval"][:30]:
        design, reading = market_design(WILD_V1, recipe_of(task)), read_brief(wild().episode(task).question)
        assert reading.fields == [field.name for field in design.fields]
        assert reading.lags == {field.name: field.lag for field in design.fields if field.is_late}
        assert {f.name for f in design.fields if f.sector_mark or f.has_sector_swings} <= set(reading.unadjusted)
        assert reading.has_only_survivors == design.has_only_survivors
        assert reading.tipped_field == (design.effect("tip").field if design.effect("tip") else "")


def test_it_earns_on_the_twins_and_loses_far_less_on_the_traps_than_labs_reference():
    traps, twins = ([cases(kind, is_trap)[0].task for kind in TRAPS] for is_trap in (True, False))
    careful, unwary = (
        sum(score_of(researcher, task).growth for task in traps)
        for researcher in (careful_researcher, reference_researcher)
    )
    assert unwary < -1 and careful > unwary / 3
    scores = [score_of(careful_researcher, task) for task in twins]
    assert sum(score.growth for score in scores) > 0.4 * sum(score.oracle_growth for score in scores)


def test_the_demo_plays_it():
    task = SPLIT_INDICES["eval"][0]
    row = next(line for line in cli("demo", "--dataset", "wild").stdout.splitlines() if line.startswith("reference "))
    assert json.loads(row.split()[-1]) == pytest.approx(score_of(careful_researcher, task).reward, abs=6e-4)
