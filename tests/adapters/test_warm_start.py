from importlib.util import find_spec

import pytest
from support import benchmark_for, cli, read_jsonl, refusal

from gate_runner.arena import Arena

COMMAND = ("export", "warm-start", "--dataset", "planted", "--rules", "strict", "--examples", 2)
TOOLS = [
    {"type": "function", "function": {"name": name, "parameters": {"type": "object", "properties": {key: {}}}}}
    for name, key in (("look", "days"), ("submit", "answer"))
]
WITH_CALLS = [
    {"role": "user", "content": "brief"},
    {"role": "assistant", "tool_calls": [{"type": "function", "function": {"name": "look", "arguments": {"days": 5}}}]},
    {"role": "tool", "name": "look", "content": "rising"},
    {"role": "assistant", "content": "{}"},
]


@pytest.fixture
def tool_episodes(monkeypatch):
    monkeypatch.setattr(Arena, "tools", property(lambda _: TOOLS, lambda *_: None), raising=False)
    monkeypatch.setattr("gate_runner.adapters.warm_start.reference_transcript", lambda *_: WITH_CALLS)


def written(tmp_path):
    cli(*COMMAND, "--output", tmp_path / "chats.jsonl")
    return read_jsonl(tmp_path / "chats.jsonl")


def test_each_chat_is_a_training_brief_and_a_valid_answer(tmp_path):
    benchmark = benchmark_for(dataset="planted", rules="strict")
    for row, task in zip(written(tmp_path), benchmark.build_tasks(2, 0)[0], strict=True):
        assert row["messages"][0] == {"role": "user", "content": task.question}
        assert not benchmark.evaluate_group([row["messages"]], task.as_of_index)[0].error
        assert (row["task_id"], row["info"], "tools" in row) == (task.task_id, task.info, False)


def test_tool_calls_and_tools_pass_through(tmp_path, tool_episodes):
    assert [(row["messages"], row["tools"]) for row in written(tmp_path)] == [(WITH_CALLS, TOOLS)] * 2


def test_a_refusal_keeps_the_old_file(tmp_path):
    rows = written(tmp_path)
    assert "no reference policy" in refusal("export", "warm-start", "--output", tmp_path / "chats.jsonl")
    assert "write .jsonl" in refusal(*COMMAND, "--output", tmp_path / "chats.parquet")
    assert read_jsonl(tmp_path / "chats.jsonl") == rows


@pytest.mark.skipif(not find_spec("trl"), reason="the trl extra is not installed")
@pytest.mark.parametrize("has_tools", [False, True])
def test_the_real_sft_trainer_reads_the_file(tmp_path, request, has_tools):
    from tiny_tokenizer import tiny_tokenizer
    from transformers import MistralConfig, MistralForCausalLM
    from trl import SFTConfig, SFTTrainer

    from datasets import load_dataset

    if has_tools:
        request.getfixturevalue("tool_episodes")
    row = written(tmp_path)[0]
    tokenizer = tiny_tokenizer()
    sizes = {"hidden_size": 8, "intermediate_size": 8, "num_attention_heads": 1, "num_key_value_heads": 1}
    trainer = SFTTrainer(
        MistralForCausalLM(MistralConfig(vocab_size=len(tokenizer), num_hidden_layers=1, **sizes)),
        SFTConfig(str(tmp_path / "out"), max_length=None, use_cpu=True, bf16=False, report_to="none"),
        train_dataset=load_dataset("json", data_files=str(tmp_path / "chats.jsonl"), cache_dir=str(tmp_path))["train"],
        processing_class=tokenizer,
    )
    expected = tokenizer.apply_chat_template(row["messages"], tools=row.get("tools"), tokenize=False)
    assert tokenizer.decode(trainer.train_dataset[0]["input_ids"]) == expected
    assert row["messages"][-1]["content"] in expected and ("submit" in expected) == has_tools
