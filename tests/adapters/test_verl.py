"""verl itself is never imported: that would start Ray. These tests call `compute_score` as its reward manager does."""

from dataclasses import replace

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from reasoning_group import REASONING_GROUP, expected_results
from support import MOMENTUM, SMALL, SMALL_OPTIONS, benchmark_for, cli, long_panel, random_closes, random_group, refusal

from gate_runner import GateRunnerError
from gate_runner.adapters.verl import compute_score
from gate_runner.grading.rewards import LINEAR
from gate_runner.scoring.rules import RULE_SETS


@pytest.fixture
def export(tmp_path):
    def run(group_size, *options):
        path = tmp_path / "tasks.parquet"
        cli("export", "verl", "--output", path, "--examples", 2, "--group-size", group_size, *options)
        return pq.read_table(path)

    return run


def scored(row, reply, **reward_kwargs):
    return compute_score(
        data_source=row["data_source"],
        solution_str=reply,
        ground_truth=row["reward_model"]["ground_truth"],
        extra_info=row["extra_info"] | {"num_turns": None, "rollout_reward_scores": {}},
        **reward_kwargs,
    )


def assert_exact(row, group, results):
    for reply, result in zip(group, results, strict=True):
        returned = scored(row, reply, reward_router_address=None)
        whole = result.score.metrics() | {"error": result.error, "binding_gate": result.binding_gate}
        whole |= {"score": whole.pop("reward"), "acc": result.score.passed}
        assert returned.items() <= whole.items()
        assert {"score", "acc", "dsr", "validity"} <= returned.keys()


def test_final_scores_as_the_core_does(export):
    row = export(len(REASONING_GROUP), "--rules", "strict", "--answer-format", "final", "--split", "eval").to_pylist()[
        0
    ]
    assert_exact(row, REASONING_GROUP, expected_results())


@pytest.mark.parametrize(
    ("rules", "size"), [*((name, 1) for name in ("legacy", "standard")), ("strict", 4), ("strict", 32)]
)
def test_one_sample_earns_what_it_would_in_its_group(export, rules, size):
    benchmark = benchmark_for(dataset="planted", rules=rules)
    rows = export(size, "--dataset", "planted", "--rules", rules).to_pylist()
    for seed, (row, task) in enumerate(zip(rows, benchmark.build_tasks(2, 0)[0], strict=True)):
        assert row["prompt"] == [{"role": "user", "content": task.question}]
        group = random_group(seed, rules, size)
        assert_exact(row, group, benchmark.evaluate_group(group, task.as_of_index))


@pytest.mark.parametrize("rules", ["legacy", "standard", "sized", "pays_for_pbo"])
def test_a_reward_that_needs_the_group_is_refused(tmp_path, monkeypatch, rules):
    strict = RULE_SETS["strict"]
    paying = replace(strict, name="pays_for_pbo", grading=replace(strict.grading, reward=LINEAR))
    monkeypatch.setitem(RULE_SETS, paying.name, paying)
    line = refusal("export", "verl", "--output", tmp_path / "t.parquet", "--group-size", 2, "--rules", rules)
    assert "depends on the rest of its group of 2" in line and not list(tmp_path.iterdir())


def test_an_edited_or_foreign_row_is_refused(export):
    row = export(1).to_pylist()[0]
    truth = row["reward_model"]["ground_truth"]
    with pytest.raises(GateRunnerError, match="rest of its group"):
        compute_score("d", MOMENTUM, truth.replace('"group_size": 1', '"group_size": 8'))
    with pytest.raises(GateRunnerError, match="not written by"):
        compute_score("gsm8k", MOMENTUM, "72")
    with pytest.raises(GateRunnerError, match="made with rules"):
        scored(row, MOMENTUM, rules="strict")


def test_exports_mix_and_a_panel_or_a_secret_comes_from_reward_kwargs(export, tmp_path, monkeypatch):
    monkeypatch.setenv("PRIVATE", "0123456789abcdef")
    panel = tmp_path / "panel.parquet"
    long_panel(random_closes(1, rows=700)).write_parquet(panel)
    kinds = [{"dataset": "planted"}, {"dataset": "planted", "secret_var": "PRIVATE"}, {"data_path": panel}]
    options = [[f"--{name.replace('_', '-')}={value}" for name, value in kind.items()] for kind in kinds]
    rows = pa.concat_tables([export(8, "--rules=strict", *SMALL_OPTIONS, *given) for given in options]).to_pylist()[::2]
    assert "0123456789abcdef" not in str(rows)
    for kind, row in zip(kinds, rows, strict=True):
        benchmark = benchmark_for(rules="strict", **SMALL, **kind)
        expected = benchmark.evaluate_group([MOMENTUM] * 8, benchmark.build_tasks(1, 0)[0][0].as_of_index)[0]
        returned = scored(row, MOMENTUM, secret_var="PRIVATE", data_path=str(panel))
        assert (returned["score"], returned["raw_sharpe"]) == (expected.reward, expected.score.raw_sharpe)
    for row, name in zip(rows[1:], ("secret_var", "data_path"), strict=True):
        with pytest.raises(GateRunnerError, match=name):
            scored(row, MOMENTUM)


@pytest.mark.parametrize("name", ["encoding", "columns", "features_path"])
def test_a_generated_row_ignores_the_options_of_a_panel(export, tmp_path, name):
    options = {"encoding": "cp1252", "columns": {"close": "Last"}, "features_path": str(tmp_path / "features.csv")}
    row = export(8, "--dataset", "planted").to_pylist()[0]
    benchmark = benchmark_for(dataset="planted")
    expected = benchmark.evaluate_group([MOMENTUM] * 8, benchmark.build_tasks(1, 0)[0][0].as_of_index)[0]
    returned = scored(row, MOMENTUM, data_path=str(tmp_path / "panel.csv"), **{name: options[name]})
    assert (returned["score"], returned["raw_sharpe"]) == (expected.reward, expected.score.raw_sharpe)


def test_a_row_with_tools_is_not_scored_without_its_agent_loop(export):
    row = export(8, "--dataset", "lab").to_pylist()[0]
    with pytest.raises(GateRunnerError, match="agent_name must stay gate_runner"):
        scored(row, '{"abstain": true}')
