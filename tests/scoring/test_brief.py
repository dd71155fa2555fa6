import re

import pytest
from support import (
    MOMENTUM,
    SLOT_RULES,
    benchmark_for,
    cli,
    group_record,
    long_panel,
    needs_snapshots,
    on_panel,
    random_closes,
    read_jsonl,
    write_jsonl,
)

from gate_runner.benchmark import environment_of
from gate_runner.scoring.rules import RULE_SETS


def first_task(**settings):
    return benchmark_for(**settings).build_tasks(0, 1)[1][0]


def asset_rows(question):
    return dict(line.split(",", 1) for line in question.split("\n\nsymbol,")[1].split("\n\n")[0].splitlines()[1:])


@pytest.mark.parametrize("rules", SLOT_RULES)
def test_a_brief_follows_its_rules_and_hides_the_seed_and_the_cutoff(rules):
    task = first_task(rules=rules, seed=987654321, windows=6, window_days=30)
    for fact in (
        "6 hidden, consecutive windows of 30 sessions",
        "all positions are closed",
        "10 bp",
        "<integer 20 to 252>",
    ):
        assert fact in task.question
    assert re.findall(r"^- (\w+) [<>]", task.question, re.M) == list(RULE_SETS[rules].grading.gate_names)
    assert ("fractional_kelly" in task.question) == (rules in ("sized", "strict"))
    assert ("market_neutral" in task.question) == ("the next close" in task.question) == (rules == "strict")
    assert "987654321" not in task.question
    (last_date,) = re.findall(r"\d{4}-\d\d-\d\d", task.question)
    assert last_date < task.as_of_date


def test_training_horizons_end_before_any_eval_cutoff():
    dataset = environment_of(benchmark_for()).dataset
    assert max(dataset.cutoffs("train")) + dataset.horizon <= min(dataset.cutoffs("eval"))


@needs_snapshots
def test_forward_points_are_named_as_a_proxy():
    assert "proxy, not a quote" in first_task(dataset="ecb_fx_carry").question


def test_a_blind_brief_has_the_same_numbers_under_shuffled_names():
    plain, blind = (benchmark_for(dataset="ecb_fx_recent", blind=blind).build_tasks(0, 2)[1] for blind in (False, True))
    orders = []
    for named, hidden in zip(plain, blind, strict=True):
        assert not re.search(r"\d{4}-\d\d|ECB|EUR|euro", hidden.question)
        rows, shuffled = list(asset_rows(named.question).values()), list(asset_rows(hidden.question).values())
        assert sorted(rows) == sorted(shuffled) and rows != shuffled
        orders.append([rows.index(row) for row in shuffled])
    assert orders[0] != orders[1]


def test_blindness_changes_no_score_and_is_recorded(tmp_path):
    groups = [
        group_record(str(blind), completions=[MOMENTUM], info=first_task(blind=blind).info) for blind in (False, True)
    ]
    cli("score", "--input", write_jsonl(tmp_path / "in.jsonl", groups), "--output", tmp_path / "out.jsonl")
    plain, blind = read_jsonl(tmp_path / "out.jsonl")
    assert plain["results"] == blind["results"]
    assert (plain["info"]["benchmark"]["blind"], blind["info"]["benchmark"]["blind"]) == (False, True)


def test_a_wide_panels_brief_lists_the_ends_of_the_ranking():
    question = environment_of(on_panel(long_panel(random_closes(0, 340, 200)))).brief.text(260)
    ranks = sorted(round(float(row.split(",")[-1]) * 200) for row in asset_rows(question).values())
    assert ranks == [*range(1, 61), *range(141, 201)] and "200 assets" in question
