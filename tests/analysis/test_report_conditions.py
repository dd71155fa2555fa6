"""What a report says of how its models were sampled, and how it grows with their number."""

import json

import polars as pl
import pytest
from support import MOMENTUM, benchmark_for, cli, refusal, write_jsonl

from gate_runner.analysis import read_results, report


def groups(model, sampling=None, *, edit="", **fields):
    stamp = {"model": model, "response_format": "text", "sampling": json.dumps({"n": 2, **(sampling or {})})}
    return [
        task.to_dict() | stamp | {"question": task.question + edit, "completions": [MOMENTUM, ""]} | fields
        for task in benchmark_for().build_tasks(0, 3)[1]
    ]


@pytest.fixture(params=["jsonl", "parquet"])
def scored(tmp_path, request):
    def score(*files, options=()):
        paths = [tmp_path / f"{number}.{request.param}" for number in range(len(files))]
        for records, path in zip(files, paths, strict=True):
            cli("score", *options, "--input", write_jsonl(tmp_path / "in.jsonl", records), "--output", path)
        return paths

    return score


def test_tokens_and_faulty_replies_are_shown(scored):
    replies = {
        "finish_reasons": ["stop", "length"],
        "completion_tokens": [100, 1_024],
        "prompt_tokens": [1_500, None],
        "served_models": ["a-1", "a-2"],
        "reasoning_only": [False, False],
        "prompt_cut": [True, False],
    }
    paths = scored(groups("a", {"max_tokens": 1_024}, **replies))
    summary = report(paths)
    (row,) = summary.models.to_pylist()
    assert (row["completion_tokens"], row["prompt_tokens"], row["reasoning_tokens"]) == (562, 1_500, None)
    assert (row["cut_off"], row["split"], row["served_model"]) == (3, "eval", "a-1, a-2")
    cut_off, prompt_cut, served = summary.warnings
    assert cut_off.startswith("a: 3 of 6 replies were cut off") and "--max-tokens" in cut_off
    assert "3 of 6" in prompt_cut and "more than one model" in served
    for text in (cli("report", *paths).stdout, summary.to_html()):
        assert "562" in text and "max_tokens 1024" in text and "eval" in text
    assert report(read_results(paths)).models.equals(summary.models)


def test_a_users_own_fields_of_the_same_names_do_no_harm(scored):
    own = {"completion_tokens": 5, "finish_reasons": "stop", "prompt_tokens": ["a", 2**70], "suite": 3}
    paths = scored([group | own | {"sampling": "greedy"} for group in groups("a")])
    (row,) = report(paths).models.to_pylist()
    assert (row["completion_tokens"], row["prompt_tokens"], row["cut_off"], row["partial"]) == (None, None, None, False)
    assert "sampling greedy" in row["sampling"]


def test_two_settings_of_one_model_are_never_one_row(scored):
    long_prompt = "You are a careful quantitative researcher, who answers "
    summary = report(
        scored(
            groups("a"),
            groups("a", {"temperature": 0.7}),
            groups("a", {"system_prompt": long_prompt + "briefly."}),
            groups("a", {"system_prompt": long_prompt + "at length."}),
            groups("a", response_format="json_schema"),
            groups("b"),
        )
    )
    names = summary.models["model"].to_pylist()
    assert len(set(names)) == 6 and {"a (response_format text, temperature 0.7)", "b"} < set(names)
    assert set(summary.models["completions"].to_pylist()) == {6}
    assert "settings differ (temperature, system_prompt)" in summary.warnings[0]


def test_an_edited_prompt_is_noticed_alone_and_is_a_row_of_its_own(scored):
    edited, plain = scored(groups("a", edit="\nHint: buy."), groups("a"))
    assert report(plain).warnings == []
    assert report(edited).warnings == ["Prompts were edited for a: they are not the benchmark's own briefs."]
    both = report([edited, plain])
    assert both.models["model"].to_pylist() == ["a (default prompt)", "a (prompt 2)"]
    assert "edited for a (prompt 2):" in both.warnings[0]


def test_where_briefs_cannot_be_rebuilt_prompts_are_compared_with_each_other(scored, monkeypatch):
    monkeypatch.setenv("BOARD", "a secret of some length")
    files = [
        [group | {"info": {"as_of_index": group["info"]["as_of_index"]}} for group in groups(model, edit=model)]
        for model in "ab"
    ]
    assert "one task has different questions" in report(scored(*files, options=("--secret-var", "BOARD"))).warnings[0]


def test_a_wrapped_answer_under_raw_points_to_final_and_formats_are_not_mixed(scored):
    records = groups("a", completions=[f"<think>Hm.</think>{MOMENTUM}", MOMENTUM])
    raw = read_results(scored(records))
    assert "3 invalid answers of a" in report(raw).warnings[0] and "--answer-format last" in report(raw).warnings[0]
    final = scored(records, options=("--answer-format", "final"))
    assert report(final).warnings == [] and "answer format final" in report(final).to_html()
    with pytest.raises(ValueError, match=r"mix settings \(answer_format"):
        report([raw, *final])


def test_many_models_are_compared_with_their_neighbours_and_on_request(tmp_path):
    cli("score", "--input", write_jsonl(tmp_path / "in.jsonl", groups("a")), "--output", tmp_path / "a.parquet")
    rows = pl.read_parquet(tmp_path / "a.parquet")
    names = [f"m{number:02}" for number in range(30)]
    tables = [rows.with_columns(model=pl.lit(name)) for name in names]

    def pairs(results, **options):
        return pl.DataFrame(report(results, **options).pairs).select("model", "other").rows()

    assert len(pairs(tables[:10])) == 45
    everyone = pl.concat(tables)
    neighbours = pairs(everyone)
    assert neighbours == [(names[rank], names[rank + 1]) for rank in range(29)]
    assert set(pairs(everyone, compare=["m20", "m03"])) - set(neighbours) == {("m03", "m20")}
    assert sum("m07" in pair for pair in pairs(everyone, compare=["m07"])) == 29
    everyone.write_parquet(path := tmp_path / "all.parquet")
    assert "Neighbours in rank" in cli("report", path, "--compare", "m00", "--compare", "m09").stdout
    assert "no row is named 'nobody'" in refusal("report", path, "--compare", "nobody")
