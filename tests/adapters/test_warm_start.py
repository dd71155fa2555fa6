from importlib.util import find_spec

import pytest
import research_script as script
from support import benchmark_for, cli, read_jsonl, refusal

from gate_runner.benchmark import environment_of
from gate_runner.scoring.environment import reference_transcript

EASY = ("export", "warm-start", "--dataset", "planted", "--rules", "strict", "--examples", 2)
HARD = ("export", "warm-start", "--dataset", "lab", "--rules", "research", "--examples", 2)


def written(tmp_path, command=EASY):
    cli(*command, "--output", tmp_path / "chats.jsonl")
    return read_jsonl(tmp_path / "chats.jsonl")


def test_each_chat_is_a_training_brief_and_a_valid_answer(tmp_path):
    benchmark = benchmark_for(dataset="planted", rules="strict")
    for row, task in zip(written(tmp_path), benchmark.build_tasks(2, 0)[0], strict=True):
        assert row["messages"][0] == {"role": "user", "content": task.question}
        assert not benchmark.evaluate_group([row["messages"]], task.as_of_index)[0].error
        assert (row["task_id"], row["info"], "tools" in row) == (task.task_id, task.info, False)


def test_each_episode_is_whole_and_replays_on_its_training_task(tmp_path):
    benchmark = benchmark_for(**script.SETTINGS)
    for row, task in zip(written(tmp_path, HARD), benchmark.build_tasks(2, 0)[0], strict=True):
        episode = benchmark.episode(task.as_of_index)
        messages = row["messages"]
        calls = [call["function"] for message in messages for call in message.get("tool_calls", ())]
        assert calls and all(isinstance(call["arguments"], dict) for call in calls)
        assert script.tool_replies(messages) == [episode.call(call["name"], call["arguments"]) for call in calls]
        assert (messages[0]["content"], row["tools"], row["task_id"]) == (task.question, episode.tools, task.task_id)
        assert messages[-1] == reference_transcript(environment_of(benchmark), task.as_of_index)[-1]
        assert not benchmark.evaluate_group([messages], task.as_of_index)[0].error


def test_a_refusal_keeps_the_old_file(tmp_path):
    rows = written(tmp_path)
    assert "no reference policy" in refusal("export", "warm-start", "--output", tmp_path / "chats.jsonl")
    assert "write .jsonl" in refusal(*EASY, "--output", tmp_path / "chats.parquet")
    assert read_jsonl(tmp_path / "chats.jsonl") == rows


@pytest.mark.skipif(not find_spec("trl"), reason="the trl extra is not installed")
@pytest.mark.parametrize("command", [EASY, HARD], ids=["easy", "hard"])
def test_the_real_sft_trainer_reads_the_file(tmp_path, command):
    from datasets import load_dataset
    from tiny_tokenizer import tiny_tokenizer
    from transformers import MistralConfig, MistralForCausalLM
    from trl import SFTConfig, SFTTrainer
    from trl.chat_template_utils import qwen2_5_chat_template

    row = written(tmp_path, command)[0]
    tokenizer = tiny_tokenizer()
    tokenizer.chat_template = qwen2_5_chat_template
    sizes = {"hidden_size": 8, "intermediate_size": 8, "num_attention_heads": 1, "num_key_value_heads": 1}
    trainer = SFTTrainer(
        MistralForCausalLM(MistralConfig(vocab_size=len(tokenizer), num_hidden_layers=1, **sizes)),
        SFTConfig(str(tmp_path / "out"), max_length=None, use_cpu=True, bf16=False, report_to="none"),
        train_dataset=load_dataset("json", data_files=str(tmp_path / "chats.jsonl"), cache_dir=str(tmp_path))["train"],
        processing_class=tokenizer,
    )
    expected = tokenizer.apply_chat_template(row["messages"], tools=row.get("tools"), tokenize=False)
    assert tokenizer.decode(trainer.train_dataset[0]["input_ids"]) == expected
    assert row["messages"][-1]["content"] in expected and ('"arguments": {"signals": [' in expected) == (
        command == HARD
    )
