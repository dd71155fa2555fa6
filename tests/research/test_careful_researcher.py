import json
import re

import pytest
from research_script import tool_replies
from support import benchmark_for, cli
from wild_markets import cases, recipe_of, wild

from gate_runner import GateRunnerBenchmark
from gate_runner.datasets.generated import SPLIT_INDICES
from gate_runner.datasets.wild import TRAPS, WILD_V2
from gate_runner.datasets.wild.design import market_design
from gate_runner.research.brief_facts import read_brief
from gate_runner.research.careful_researcher import careful_researcher
from gate_runner.research.researchers import play, play_aloud, reference_researcher


def score_of(researcher, task):
    chat = play(wild().episode(task), researcher)
    assert not any('"error"' in reply for reply in tool_replies(chat))
    (result,) = wild().evaluate_group([chat], task)
    assert not result.error
    return result.score


def test_it_reads_every_wording_of_the_dictionary_rightly():
    for task in SPLIT_INDICES["eval"][:30]:
        design, reading = market_design(WILD_V2, recipe_of(task)), read_brief(wild().episode(task).question)
        assert reading.fields == [field.name for field in design.fields]
        assert reading.lags == {field.name: field.lag for field in design.fields if field.is_late}
        assert {f.name for f in design.fields if f.sector_mark or f.has_sector_swings} <= set(reading.unadjusted)
        assert reading.daily == [field.name for field in design.fields if field.period == 1]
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


@pytest.mark.parametrize(("dataset", "researcher"), [("wild", careful_researcher), ("lab", reference_researcher)])
def test_each_call_has_a_reason_in_varied_words_whose_figures_were_already_shown(dataset, researcher):
    benchmark = benchmark_for(dataset=dataset)
    chats = [play_aloud(benchmark.episode(task), researcher) for task in SPLIT_INDICES["train"][:6]]
    for chat in chats:
        for place, message in enumerate(chat):
            if "tool_calls" in message:
                seen = "".join(earlier["content"] for earlier in chat[:place])
                assert len(message["content"].split()) >= 8 and "{" not in message["content"]
                assert all(shown in seen for shown in re.findall(r"-?\d\.\d+|\w+_\w+", message["content"]))
    assert len({chat[1]["content"].partition(".")[0] for chat in chats}) > 1
    first = SPLIT_INDICES["train"][0]
    assert chats[0] == play_aloud(benchmark.episode(first), researcher)
    assert chats[0][-1] == play(benchmark.episode(first), researcher)[-1]


@pytest.mark.parametrize("settings", [{"trials": 3, "calls": 12}, {"trials": 64, "calls": 1}])
def test_it_answers_validly_on_a_small_budget(settings):
    task = cases("tip", False)[0].task
    small = GateRunnerBenchmark(dataset="wild", rules={"base": "research", **settings})
    assert not small.evaluate_group([play_aloud(small.episode(task), careful_researcher)], task)[0].error
