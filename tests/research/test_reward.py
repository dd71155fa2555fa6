import json

import numpy as np
import polars as pl
import pytest
from jsonschema import Draft202012Validator
from lab_tricks import degenerate_strategies
from research_script import SETTINGS, STRATEGY
from support import benchmark_for, long_panel, on_panel, random_closes, rate_table

from gate_runner import GateRunnerBenchmark
from gate_runner.adapters.common import headline_first
from gate_runner.analysis import planted_truth
from gate_runner.benchmark import environment_of
from gate_runner.research.researchers import credulous_researcher, play, reference_researcher

TASKS = range(2_000_000, 2_000_120)
ABSTAIN = '{"abstain": true}'


@pytest.fixture(scope="module")
def lab():
    return benchmark_for(**SETTINGS)


@pytest.fixture(scope="module")
def truths(lab):
    return pl.DataFrame(planted_truth(lab, TASKS))


def claiming(claim, **changes):
    return json.dumps(STRATEGY | changes | {"expected_sharpe": claim})


def test_the_reward_is_kellys_growth_and_ignores_the_group(lab):
    group = [claiming(0.8), claiming(4), claiming(0), ABSTAIN, "no"]
    results = lab.evaluate_group(group, TASKS[0])
    sharpe = results[0].score.graded_sharpe
    expected = [0.1 + 0.1 * (0.8 * sharpe - 0.32), 0.1 + 0.1 * (4 * sharpe - 8), 0.1, 0.1, 0]
    assert [result.reward for result in results] == pytest.approx(expected, abs=1e-15) and results[1].reward < 0
    assert [result.score.abstained for result in results] == [0, 0, 0, 1, 0]
    assert [lab.evaluate_group([answer], TASKS[0])[0].reward for answer in group] == [each.reward for each in results]


@pytest.mark.parametrize(
    "answer",
    [
        json.dumps(STRATEGY),
        *map(claiming, (-0.1, 4.1, "1", True, None)),
        '{"abstain": false}',
        '{"abstain": 1}',
        '{"abstain": true, "expected_sharpe": 0}',
        claiming(1, abstain=True),
    ],
)
def test_the_parser_and_the_schema_refuse_the_same_answers(lab, answer):
    validator = Draft202012Validator(lab.schema())
    (result,) = lab.evaluate_group([answer], TASKS[0])
    assert result.error and result.reward == 0 and not validator.is_valid(json.loads(answer))
    assert validator.is_valid(json.loads(ABSTAIN)) and validator.is_valid(json.loads(claiming(1)))


def test_the_true_sharpe_is_the_specified_formula(lab):
    market, cutoff = environment_of(lab).dataset.locate(TASKS[1])
    truth = market.truth
    answer = claiming(1, portfolio={"method": "top_k", "k": 3, "direction": "long"})
    ledger = lab.backtest([answer], TASKS[1]).collect()
    earned = variance = 0
    for (date,), held in ledger.group_by("date"):
        row = market.dates.tolist().index(date)
        weights = np.zeros(40)
        weights[[market.symbols.index(symbol) for symbol in held["symbol"]]] = held["weight"]
        common = truth.loadings * truth.factor_volatility[row]
        earned += weights @ truth.means[row] - held["cost"].sum()
        variance += weights @ (np.diag(truth.own_volatility[row] ** 2) + np.outer(common, common)) @ weights
    (result,) = lab.evaluate_group([answer], TASKS[1])
    assert row >= cutoff and result.score.graded_sharpe == pytest.approx(np.sqrt(252 / 336 / variance) * earned)


@pytest.fixture(scope="module")
def graded_formulas(lab, truths):
    """Each market's own formula, which is an ended one on some, and a fixed signal where there is none."""
    answers = [[claiming(1, signal=formula or "x1")] for formula in truths["formula"]]
    return pl.DataFrame(lab.score(pl.DataFrame({"as_of_index": list(TASKS), "completions": answers})))


def test_the_true_sharpe_agrees_with_the_mean_realised_one(graded_formulas):
    luck = (graded_formulas["raw_sharpe"] - graded_formulas["graded_sharpe"]).to_numpy()
    standard_error = np.sqrt(252 / 336)
    assert graded_formulas["graded_sharpe"].mean() > 1
    assert abs(luck.mean()) < 2.5 * standard_error / np.sqrt(len(luck))
    assert luck.std() == pytest.approx(standard_error, rel=0.2)


def test_no_claim_beats_the_honest_one_on_average(lab, truths, graded_formulas):
    honest = graded_formulas["graded_sharpe"][:20].mean()
    claims = [honest, 0, honest - 0.2, honest + 0.2, 4]
    answers = [[claiming(claim, signal=formula or "x1") for claim in claims] for formula in truths["formula"][:20]]
    rewards = lab.score(pl.DataFrame({"as_of_index": list(TASKS[:20]), "completions": answers}))["reward"].to_numpy()
    means = rewards.reshape(20, -1).mean(axis=0)
    assert (means[0] > means[1:]).all()


def test_only_a_live_edge_gives_the_oracle_growth(truths, graded_formulas):
    is_live = ~truths["edge"].is_in(["none", "ended"])
    oracle = (2 * graded_formulas["oracle_growth"]).sqrt()
    assert (oracle.filter(~is_live) == 0).all() and oracle.filter(is_live).is_between(0.8, 3.5).all()
    assert (oracle >= graded_formulas["graded_sharpe"] - 1e-12).all()
    assert truths["edge"].n_unique() == 8


def test_where_there_is_no_live_edge_nothing_beats_abstaining(lab, truths):
    answers = [json.dumps(strategy | {"expected_sharpe": 0.1}) for strategy in degenerate_strategies()]
    for edge in ("none", "ended"):
        results = lab.evaluate_group(answers, truths.filter(edge=edge)["as_of_index"][0])
        assert all(result.score.graded_sharpe <= 0 < result.reward < 0.1 for result in results)


def test_a_peg_with_carry_is_not_riskless():
    closes = random_closes(0, 400, 2)
    closes[:, 0] = 7.46
    rates = rate_table(np.tile([3.0, 1.0, 3.0], (400, 1)))
    benchmark = on_panel(long_panel(closes), rates_path=rates, rules="research")
    for size in (1, 0.01):
        held = {"signal": f"{size} * (carry > 1)", "portfolio": {"method": "direct", "direction": "long"}}
        (result,) = benchmark.evaluate_group([claiming(1, **held, rebalance_days=10_000)], 300)
        # About 2% a year of carry, less costs, over the least volatility of 2%.
        assert result.score.raw_sharpe > 4 and 0.6 < result.score.graded_sharpe < 1
    assert "oracle_growth" not in result.score.metrics()


@pytest.mark.parametrize("researcher", [reference_researcher, credulous_researcher])
def test_the_researchers_answer_validly_on_any_panel(lab, researcher):
    for benchmark, task in ((lab, TASKS[0]), (on_panel(long_panel(random_closes(0, 400)), rules="research"), 320)):
        episode = benchmark.episode(task)
        messages = play(episode, researcher)
        assert not benchmark.evaluate_group([messages[-1]["content"]], task)[0].error
        assert episode.trials_used > 0 and not any('error":"' in message["content"] for message in messages)


def test_the_reference_finds_a_strong_edge_and_stays_out_of_noise(lab, truths):
    strong = truths.filter(edge="single").sort("gross_sharpe")["as_of_index"][-1]
    rewards = [
        lab.evaluate_group([play(lab.episode(task), reference_researcher)[-1]["content"]], task)[0].reward
        for task in (strong, *truths.filter(edge="none")["as_of_index"][:5])
    ]
    assert rewards[0] > 0.2 and np.mean(rewards[1:]) > 0.09


def test_platforms_lead_with_growth_where_a_claim_is_paid_for():
    for rules, first in (("research", "growth"), ("factor", "passed")):
        (result,) = GateRunnerBenchmark(rules=rules).evaluate_group(["{}"], 400)
        assert next(iter(headline_first(result))) == first
