"""Research episodes in the real `GRPOTrainer`, where a script writes in place of the model."""

from importlib.util import find_spec

import pytest
import research_script as script
from support import benchmark_for

from gate_runner import GateRunnerError

pytestmark = pytest.mark.skipif(not find_spec("trl"), reason="the trl extra is not installed")

SETTINGS = script.SETTINGS | {"answer_format": "final"}
# TRL itself answers a call of an unknown tool, and takes a call that is not JSON for the last message.
TURNS = [turn for turn in script.TURNS if turn not in (script.MALFORMED, script.UNKNOWN_TOOL)]
WRONG_ARGUMENTS = [script.call("study", signal="x1")]


def as_text(turn):
    return "\n".join(f'<tool_call>\n{{"name": "{name}", "arguments": {text}}}\n</tool_call>' for name, text in turn)


@pytest.fixture
def play(tmp_path, monkeypatch):
    """Two rollouts of the given messages, through TRL's own loop. It gives what the reward got, logged and gave."""
    import torch
    from tiny_tokenizer import tiny_tokenizer
    from transformers import MistralConfig, MistralForCausalLM
    from trl import GRPOConfig, GRPOTrainer
    from trl.chat_template_utils import qwen3_chat_template

    from gate_runner.adapters.trl import GateRunnerReward, grpo_dataset

    monkeypatch.setenv("TRL_EXPERIMENTAL_SILENCE", "1")

    class Scored(Exception):
        """Ends the step before the model is run on the chats, which is slow."""

    def run(messages, *, as_written=False, benchmark=None, **settings):
        tokenizer = tiny_tokenizer()
        tokenizer.chat_template = qwen3_chat_template
        tokenizer.pad_token = tokenizer.eos_token
        sizes = {"hidden_size": 8, "intermediate_size": 8, "num_attention_heads": 1, "num_key_value_heads": 1}
        model = MistralForCausalLM(MistralConfig(vocab_size=len(tokenizer), num_hidden_layers=1, **sizes))
        remaining = iter(messages)
        seen = {}

        def generate(input_ids, **_):
            seen.setdefault("prompt", tokenizer.decode(input_ids[0]))
            written = torch.tensor(tokenizer.encode(next(remaining) + tokenizer.eos_token))
            return torch.cat([input_ids, written.expand(len(input_ids), -1)], dim=1)

        def watched(**batch):
            seen["chats"] = batch["completions"]
            seen["rewards"] = reward(**batch | {"log_extra": seen.__setitem__})
            raise Scored

        model.generate = generate
        benchmark = benchmark or benchmark_for(**SETTINGS)
        reward = GateRunnerReward(benchmark, num_generations=2, tokenizer=tokenizer if as_written else None)
        config = GRPOConfig(
            str(tmp_path),
            num_generations=2,
            per_device_train_batch_size=2,
            max_completion_length=20_000,
            max_tool_calling_iterations=13,
            use_cpu=True,
            bf16=False,
            report_to="none",
            **{"scale_rewards": "none"} | settings,
        )
        rows = grpo_dataset(benchmark, "train", 1)
        trainer = GRPOTrainer(
            model, watched, config, rows, processing_class=tokenizer, environment_factory=reward.environment
        )
        with pytest.raises(Scored):
            trainer.train()
        return seen, rows[0]["info"]["as_of_index"]

    return run


@pytest.mark.parametrize(
    ("answer", "as_written"),
    [(script.ANSWER, False), (f"<think>a</think>{{}}<think>b</think>{script.ANSWER}", True)],
    ids=["parsed", "as written"],
)
def test_research_episodes_play_as_the_core_does(play, answer, as_written):
    turns = [WRONG_ARGUMENTS, *TURNS]
    seen, cutoff = play([*map(as_text, turns), answer], as_written=as_written)
    benchmark = benchmark_for(**SETTINGS)
    expected = script.expected(benchmark, cutoff, turns, answer)
    assert list(map(script.tool_replies, seen["chats"])) == [expected.replies] * 2
    assert (seen["rewards"], seen["error"]) == ([expected.reward] * 2, ["", ""])
    assert (seen["trials_used"], seen["calls_used"]) == ([expected.trials_used] * 2, [expected.calls_used] * 2)
    assert all(tool["function"]["description"] in seen["prompt"] for tool in benchmark.episode(cutoff).tools)


def test_words_that_come_with_a_call_are_no_answer(play):
    seen, _ = play([script.ANSWER + as_text([script.call("study", signals=["x1"])])] * 14)
    assert (seen["rewards"], seen["calls_used"]) == ([0, 0], [12, 12])


def test_a_malformed_call_ends_the_episode_and_an_unknown_tool_is_free(play):
    seen, _ = play([as_text(script.UNKNOWN_TOOL), as_text(script.MALFORMED)])
    assert (seen["rewards"], seen["calls_used"]) == ([0, 0], [0, 0])


def test_tools_are_neither_left_out_nor_offered_under_rules_that_have_none():
    from gate_runner.adapters.trl import GateRunnerReward

    with pytest.raises(GateRunnerError, match="give the trainer environment_factory"):
        GateRunnerReward(benchmark_for(**SETTINGS), num_generations=1)([script.ANSWER])
    with pytest.raises(GateRunnerError, match="leave environment_factory out"):
        GateRunnerReward(benchmark_for(), num_generations=1).environment()


def test_a_call_that_trl_does_not_parse_is_an_invalid_answer_and_no_way_out(play):
    seen, _ = play(['{"name": "study", "arguments": {"signals": ["x1"]}}'])
    assert (seen["rewards"], seen["calls_used"]) == ([0, 0], [0, 0])


@pytest.mark.parametrize(
    "settings",
    [{"scale_rewards": "group"}, {"scale_rewards": "batch"}, {"multi_objective_aggregation": "normalize_then_sum"}],
    ids=str,
)
def test_a_trainer_that_divides_advantages_is_refused(play, settings):
    with pytest.raises(GateRunnerError, match=f"true claim: .*{next(iter(settings))}"):
        play([script.ANSWER], **settings)


def test_a_loop_whose_settings_cannot_be_read_must_vouch_for_them():
    from gate_runner.adapters.trl import GateRunnerReward, grpo_dataset

    benchmark = benchmark_for(**SETTINGS)
    (row,) = grpo_dataset(benchmark, "train", 1)

    def rewards(**options):
        reward = GateRunnerReward(benchmark, num_generations=1, **options)
        (tools := reward.environment()).reset(**row)
        chat = [{"role": "assistant", "content": '{"abstain": true}'}]
        return reward([chat], task_id=[row["task_id"]], info=[row["info"]], completion_ids=[[]], environments=[tools])

    with pytest.raises(GateRunnerError, match="cannot tell"):
        rewards()
    assert rewards(trust_advantages=True) == [0.1]
