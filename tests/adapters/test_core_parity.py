import json
import sys

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from stub_server import GROUP, SHAPES, chat_server
from support import DEMO_CUTOFF, METRICS, benchmark_for, cli, group_record, refusal, write_jsonl

import gate_runner


def as_dicts(table):
    return [
        {"reward": row["reward"], "metrics": {name: row[name] for name in METRICS}, "error": row["error"]}
        for row in table.to_pylist()
    ]


@pytest.mark.parametrize("shape", SHAPES)
def test_python_jsonl_and_parquet_agree_exactly(tmp_path, shape):
    expected = [result.to_dict() for result in benchmark_for().evaluate_group(GROUP, DEMO_CUTOFF)]
    assert [bool(result["error"]) for result in expected] == [False, True, True, True, False, False]
    assert [result.to_dict() for result in benchmark_for().evaluate_group(SHAPES[shape], DEMO_CUTOFF)] == expected
    groups = [group_record(completions=SHAPES[shape])]
    assert as_dicts(benchmark_for().score(pa.Table.from_pylist(groups))) == expected
    pq.write_table(pa.Table.from_pylist(groups), tmp_path / "in.parquet")
    for source in (write_jsonl(tmp_path / "in.jsonl", groups), tmp_path / "in.parquet"):
        results = json.loads(cli("score", "--input", source).stdout)["results"]
        assert [{name: result[name] for name in expected[0]} for result in results] == expected
        cli("score", "--input", source, "--output", tmp_path / "out.parquet")
        assert as_dicts(pq.read_table(tmp_path / "out.parquet")) == expected


def test_a_missing_extra_gives_the_install_command(monkeypatch, tmp_path):
    for module in ("verifiers", "openai", "anthropic", "distributed"):
        monkeypatch.setitem(sys.modules, module, None)
    monkeypatch.delitem(sys.modules, "gate_runner.sampling.apis.openai", raising=False)
    monkeypatch.delitem(sys.modules, "gate_runner.sampling.apis.anthropic", raising=False)
    with pytest.raises(ImportError, match=r'pip install "PATH\[verifiers-legacy\]"'):
        gate_runner.load_environment()
    with chat_server() as (url, _):
        sample = ("sample", "--input", "t.jsonl", "--output", "c.jsonl", "--model", "m", "--base-url", url)
        assert 'pip install "PATH[openai]"' in refusal(*sample)
        assert 'pip install "PATH[anthropic]"' in refusal(*sample, "--api", "anthropic")
    assert 'pip install "PATH[cluster]"' in refusal("score", "--input", "t.jsonl", "--output", tmp_path, "--workers", 2)
