"""What the platforms' own parsers do not check in `configs/`."""

import json
import re
import tomllib
from random import Random

import pytest
from support import ROOT, benchmark_for

from gate_runner.benchmark import environment_of
from gate_runner.scoring.environment import reference_transcript
from gate_runner.settings import DECLARATIONS, Settings

CHAT_TEMPLATE_TOKENS = 64
# The longest answer that a config must have room for is a strategy, after this many tokens of thought.
THOUGHT_TOKENS = 1_024
# All the replies of one episode. One turn may ask for them all.
REPLY_TOKENS = 8_000


def max_tokens(text):
    """A token for each digit, each sign and every four letters: more than a tokenizer that splits digits needs."""
    return len(re.findall(r" ?[A-Za-z]{1,4}|.", text, re.S))


def configs(folder):
    paths = sorted((ROOT / "configs" / folder).glob("*.toml"))
    return [pytest.param(tomllib.loads(path.read_text()), id=path.name) for path in paths]


def benchmark_of(taskset):
    return benchmark_for(**{name: taskset[name] for name in taskset.keys() & DECLARATIONS})


@pytest.mark.parametrize("config", configs("rl"))
def test_a_training_config_has_room_for_its_brief_and_an_answer(config):
    train = config["orchestrator"]["train"]
    answer_tokens = train["sampling"]["max_completion_tokens"]
    for source in train["source"]:
        taskset = source["env"]["taskset"]
        benchmark = benchmark_of(taskset)
        brief_tokens = max(max_tokens(task.question) for task in benchmark.build_tasks(8, 0)[0])
        assert CHAT_TEMPLATE_TOKENS + brief_tokens + answer_tokens <= config["seq_len"]
        environment = environment_of(benchmark)
        if environment.dataset.has_files:
            strategies = [json.dumps(environment.engine.oracle(1_000_000 + task)) for task in range(2)]
        else:
            strategies = [str(environment.engine.sample(Random(seed))) for seed in range(20)]
        assert THOUGHT_TOKENS + max(map(max_tokens, strategies)) <= answer_tokens
        assert taskset["answer_format"] == ("last" if taskset["dataset"] in ("wild", "desk") else "final")
        if environment.tools and not environment.dataset.has_files:
            assert_room_for_an_episode(source["env"], answer_tokens, config["seq_len"])
    assert config["inference"]["vllm"]["max_model_len"] == config["seq_len"]
    assert "ckpt" in config and config["orchestrator"]["algo"] == {"type": "grpo"}


@pytest.mark.parametrize("config", configs("rl"))
def test_a_recipe_evaluates_each_checkpoint_as_it_trains_but_on_other_markets(config):
    train, evaluation = config["orchestrator"]["train"], config["orchestrator"]["eval"]
    (trained,), (evaluated,) = ([source["env"] for source in part["source"]] for part in (train, evaluation))
    assert evaluation["interval"] == config["ckpt"]["interval"] and evaluation["sampling"] == train["sampling"]
    assert evaluated.get("agent") == trained.get("agent")
    assert all(evaluated["taskset"][name] == trained["taskset"][name] for name in ("dataset", "rules", "answer_format"))
    assert evaluated["taskset"]["split"] == "eval" and evaluated["taskset"]["seed"] != Settings().seed


def test_the_recommended_recipe_trains_on_wild():
    config = tomllib.loads((ROOT / "configs/rl/recommended.toml").read_text())
    assert {source["env"]["taskset"]["dataset"] for source in config["orchestrator"]["train"]["source"]} == {"wild"}


@pytest.mark.parametrize("config", configs("eval"))
def test_an_eval_config_takes_the_final_answer(config):
    taskset = config["env"]["taskset"]
    assert taskset["answer_format"] == ("last" if taskset.get("dataset") in ("wild", "desk") else "final")


@pytest.mark.parametrize("dataset", ["lab", "wild"])
def test_an_eval_config_for_research_fits_the_context_that_it_asks_for(dataset):
    text = (ROOT / f"configs/eval/{dataset}.toml").read_text()
    config = tomllib.loads(text)
    (context,) = re.findall(r"a context of (\d+) tokens", text)
    assert_room_for_an_episode(config["env"], config["sampling"]["max_tokens"], int(context))


def assert_room_for_an_episode(env, turn_tokens, context):
    """The limit lets the reference researcher think before each message, and no turn that it allows can overflow."""
    limit = env["agent"]["max_total_tokens"]
    assert limit + REPLY_TOKENS + CHAT_TEMPLATE_TOKENS + turn_tokens <= context
    environment = environment_of(benchmark_of(env["taskset"]))
    brief, *later = reference_transcript(environment, environment.dataset.cutoffs("train")[0])
    written = [
        max_tokens(
            message["content"] + "".join(call["function"]["arguments"] for call in message.get("tool_calls", ()))
        )
        for message in later
        if message["role"] == "assistant"
    ]
    assert max(written) <= turn_tokens
    opening = max_tokens(brief["content"] + json.dumps(environment.tools))
    framing = CHAT_TEMPLATE_TOKENS * (1 + len(written))
    assert opening + framing + REPLY_TOKENS + sum(written) + THOUGHT_TOKENS * len(written) <= limit
