"""The input's other columns cost about their own size in results, however large the groups."""

import json
import warnings
from random import Random

import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from support import benchmark_for, cli, write_jsonl

from gate_runner import analysis
from gate_runner.scoring import bulk, passthrough

SIZES = (64, 100, 64)


def text(seed, size=1_000):
    return Random(seed).randbytes(size // 2).hex()


def groups_with(sizes=SIZES, **fields):
    return [
        {"task_id": str(number), "as_of_index": 900 + number, "completions": ["x"] * size}
        | {name: make(number, size) for name, make in fields.items()}
        for number, size in enumerate(sizes)
    ]


def thoughts(number, size):
    return None if number == 0 else [text(f"{number} {rollout}") for rollout in range(size)]


def items_of(groups, name):
    return [item for group in groups for item in group[name] or [None] * len(group["completions"])]


def repeated(groups, name):
    return [group[name] for group in groups for _ in group["completions"]]


@pytest.fixture(params=["jsonl", "parquet", "table"])
def way(request):
    return request.param


@pytest.fixture
def score(way, tmp_path, monkeypatch):
    """Scores each group in a batch of its own, and gives the results with any notes."""
    monkeypatch.setattr(passthrough, "MAX_REPEATED_BYTES", 100_000)
    monkeypatch.setattr(bulk, "_COMPLETIONS_A_BATCH", 1)
    monkeypatch.setattr(bulk, "_GROUPS_A_CHUNK", 1)

    def run(groups):
        if way == "table":
            with warnings.catch_warnings(record=True) as notes:
                warnings.simplefilter("always")
                return benchmark_for().score(pl.DataFrame(groups)), " ".join(str(note.message) for note in notes)
        source = tmp_path / f"groups.{way}"
        if way == "jsonl":
            write_jsonl(source, groups)
        else:
            pq.write_table(pa.Table.from_pylist(groups), source)
        said = cli("score", "--input", source, "--output", output := tmp_path / "results.parquet").stderr
        assert output.stat().st_size < 60_000 + 2 * len(json.dumps(groups))
        return pq.read_table(output), said

    return run


def test_a_large_list_gives_each_rollout_its_own_item(score, way):
    groups = groups_with(thoughts=thoughts)
    results, notes = score(groups)
    assert results["thoughts_item"].to_pylist() == items_of(groups, "thoughts")
    assert results.nbytes < 3 * len(json.dumps(groups)) and "'thoughts_item' has each rollout's own item" in notes
    if way == "jsonl":
        assert json.loads(results["thoughts"][-1].as_py()) == groups[-1]["thoughts"]
    else:
        assert "thoughts" not in results.column_names


def test_large_text_keeps_its_name_and_values(score):
    groups = groups_with(context=lambda number, _: text(number, 100_000))
    results, notes = score(groups)
    assert pl.DataFrame(results)["context"].to_list() == repeated(groups, "context")
    assert results.nbytes < 2 * len(json.dumps(groups)) and not notes


@pytest.mark.parametrize("make", [lambda n, _: {"log": text(n, 100_000)}, lambda n, _: thoughts(n + 1, 100)])
def test_any_other_large_value_is_kept_once(score, way, make):
    groups = groups_with(extra=make, extra_once=lambda number, _: number)
    results, _ = score(groups)
    assert results.nbytes < 2 * len(json.dumps(groups))
    assert results["extra_once"].to_pylist() == repeated(groups, "extra_once")
    if way == "jsonl":
        assert list(map(json.loads, results["extra"].to_pylist())) == repeated(groups, "extra")
    else:
        kept = pl.DataFrame(results).drop_nulls("extra_once_")
        assert kept["extra_once_", "completion_index"].rows() == [(group["extra"], 0) for group in groups]


@pytest.mark.parametrize(
    ("sizes", "name", "make"),
    [
        ((256, 256), "lengths", lambda _, size: list(range(size))),
        ((8,) * 4, "thoughts", lambda number, size: thoughts(number + 1, size)),
        ((2, 2), "reasonings", lambda _, size: ["a user's own field"] * size),
    ],
)
def test_what_is_cheap_is_repeated(score, way, sizes, name, make):
    groups = groups_with(sizes, **{name: make})
    results, notes = score(groups)
    values = results[name].to_pylist()
    assert (list(map(json.loads, values)) if way == "jsonl" else values) == repeated(groups, name)
    assert not pa.types.is_dictionary(results[name].type) and not notes


def test_sampled_groups_give_each_row_its_own_texts_and_the_report_its_counts(score, way):
    groups = groups_with(
        (1_000, 3),
        reasonings=lambda number, size: [f"thought {rollout}" for rollout in range(size)] if number else None,
        transcripts=lambda _, size: [[{"role": "user", "content": str(rollout)}] for rollout in range(size)],
        served_models=lambda _, size: ["m"] * size,
        finish_reasons=lambda _, size: ["length"] + ["stop"] * (size - 1),
        completion_tokens=lambda _, size: list(range(1_000, 1_000 + size)),
    )
    results, _ = score(groups)
    assert results["reasonings"].to_pylist() == items_of(groups, "reasonings")
    transcripts = results["transcripts"].to_pylist()
    assert (list(map(json.loads, transcripts)) if way == "jsonl" else transcripts) == items_of(groups, "transcripts")
    read = analysis.read_results(results)
    assert read["finish_reason"].to_pylist() == items_of(groups, "finish_reasons")
    assert read["completion_tokens"].to_pylist() == items_of(groups, "completion_tokens")


def test_nested_fields_count_towards_a_batchs_size(tmp_path, monkeypatch):
    monkeypatch.setattr(bulk, "_CHARACTERS_A_BATCH", 10_000)
    source = write_jsonl(tmp_path / "groups.jsonl", groups_with((1, 1, 1), log=lambda n, _: {"all": text(n, 10_000)}))
    cli("score", "--input", source, "--output", output := tmp_path / "results.parquet")
    assert pq.ParquetFile(output).num_row_groups == 3
