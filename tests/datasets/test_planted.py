from collections import Counter
from dataclasses import replace

import numpy as np
import polars as pl
from support import benchmark_for, random_group

from gate_runner import GateRunnerBenchmark
from gate_runner.analysis import planted_truth, reference_policy
from gate_runner.benchmark import environment_of
from gate_runner.datasets.generated import MarketSeed
from gate_runner.datasets.planted import CUTOFF_ROW, evidence_lines, planted_market

BENCHMARK = benchmark_for(dataset="planted", rules="strict")
FIRST = 2_000_000


def test_a_market_is_rebuilt_alone_from_its_seed_and_index():
    def market(seed, as_of_index, difficulty, horizon):
        return planted_market(MarketSeed(seed, as_of_index, difficulty), horizon)

    assert np.array_equal(market(17, FIRST, 0.5, 80).close, market(17, FIRST, 0.5, 336).close[: CUTOFF_ROW + 80])
    for other in (market(18, FIRST, 0.5, 80), market(17, FIRST + 1, 0.5, 80), market(17, FIRST - 10**6, 0.5, 80)):
        assert abs(np.corrcoef(other.spot.ravel(), market(17, FIRST, 0.5, 80).spot.ravel())[0, 1]) < 0.06
    train, held_out = (environment_of(BENCHMARK).dataset.cutoffs(split) for split in ("train", "eval"))
    assert train[-1] < held_out[0]


def test_edges_vary_and_a_quarter_of_markets_have_none():
    truth = pl.DataFrame(planted_truth(BENCHMARK, range(FIRST, FIRST + 2000)))
    counts = Counter(truth["edge"])
    assert set(counts) == {"none", "trend", "reversal", "carry", "anti_carry"} and 450 < counts["none"] < 550
    edges = truth.filter(pl.col("edge") != "none")
    assert edges["half_life"].n_unique() == edges["strength"].n_unique() == edges.height
    harder = planted_truth(GateRunnerBenchmark(dataset="planted", difficulty=1), edges["as_of_index"])
    assert (harder["strength"].to_numpy() < edges["strength"].to_numpy()).all()


def test_fat_tails_volatility_clustering_and_a_common_factor():
    returns = np.array([planted_market(MarketSeed(17, FIRST + n, 0.5), 336).spot[1:] for n in range(8)])
    scaled = returns / returns.std(axis=1, keepdims=True)
    size = np.abs(scaled).mean(axis=2)
    assert (scaled**4).mean() > 4.5
    assert np.corrcoef(size[:, 1:].ravel(), size[:, :-1].ravel())[0, 1] > 0.25
    assert np.mean(scaled[..., 0] * scaled[..., 1]) > 0.15


def test_evidence_uses_no_hidden_row_and_the_brief_names_no_truth():
    market = planted_market(MarketSeed(17, FIRST, 0.5), 336)
    hidden = (np.arange(len(market.dates)) >= CUTOFF_ROW)[:, None] * np.arange(20)
    changed = replace(
        market, close=market.close + hidden, rates=replace(market.rates, quote=market.rates.quote + hidden)
    )
    assert evidence_lines(changed, CUTOFF_ROW) == evidence_lines(market, CUTOFF_ROW)
    wordings = {
        "".join(filter(str.isalpha, environment_of(BENCHMARK).brief.text(FIRST + n).split("Median")[1]))
        for n in range(12)
    }
    assert len(wordings) == 1


def test_reading_the_brief_pays_and_an_empty_market_does_not():
    tasks = pl.DataFrame(BENCHMARK.tasks("eval", 120))
    groups = [
        [reference_policy(question), *random_group(n, "strict", 7, True)]
        for n, question in enumerate(tasks["question"])
    ]
    results = pl.DataFrame(BENCHMARK.score(tasks.with_columns(completions=pl.Series(groups))))
    results = results.join(pl.DataFrame(planted_truth(BENCHMARK, tasks["as_of_index"])), on="as_of_index")
    with_edge = results.filter(pl.col("edge") != "none")
    assert with_edge.filter(completion_index=0)["passed"].mean() >= 0.55
    assert with_edge.filter(pl.col("completion_index") > 0)["passed"].mean() < 0.05
    assert results.filter(edge="none").group_by("task_id").agg(pl.col("passed").any())["passed"].mean() <= 0.05
