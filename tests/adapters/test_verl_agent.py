"""The agent loop runs on verl's own classes, which are read from the source in the folder `VERL_SOURCE`.

To import verl would start Ray. So only the named definitions are run, and none of its files' imports.
"""

import __future__

import abc
import ast
import asyncio
import dataclasses
import importlib
import json
import logging
import os
import re
import sys
import threading
import typing
from pathlib import Path
from types import ModuleType, SimpleNamespace

import pydantic
import pytest
from research_script import ANSWER, GOOD, MALFORMED, SETTINGS, TURNS, expected
from support import ROOT, benchmark_for

from gate_runner import GateRunnerError
from gate_runner.adapters.verl import dataset_rows
from gate_runner.benchmark import environment_of

SOURCE = os.environ.get("VERL_SOURCE")
pytestmark = pytest.mark.skipif(not SOURCE, reason="VERL_SOURCE does not name the folder of verl's source")

DEFINITIONS = {
    "tools/schemas.py": r"OpenAIFunction(Property|Parameters||Tool)Schema",
    "utils/tokenizer/continuous_token.py": r"MergeKind|MergeResult|ContinuousTokenBuilder|_[A-Z_]+|_tool_\w+_or_dummy",
    "workers/rollout/replica.py": r"TokenOutput",
    "experimental/agent_loop/tool_parser.py": r"FunctionCall|ToolParser|HermesToolParser",
    "experimental/agent_loop/agent_loop.py": r"AgentLoop(Metrics|Output|Base)|DictConfigWrap",
}
END = "\x03"
# verl's parser drops a call that is not JSON, so that the message is an invalid answer.
PARSED_TURNS = [turn for turn in TURNS if turn is not MALFORMED]


class Characters:
    """A tokenizer with a token for each character."""

    def decode(self, tokens, skip_special_tokens=False):
        text = "".join(map(chr, tokens))
        return text.replace(END, "") if skip_special_tokens else text


def rendered(tokenizer, messages, *, tokenize, add_generation_prompt, tools):
    text = json.dumps(tools) + "".join(f"\x02{message['role']}\n{message['content']}{END}" for message in messages)
    return list(map(ord, text + "\x02assistant\n" * add_generation_prompt))


@pytest.fixture(scope="module")
def verl():
    module = ModuleType("verl_definitions")
    names = vars(module)
    for library in (typing, abc, dataclasses):
        names |= {name: value for name, value in vars(library).items() if not name.startswith("_")}
    names |= {"BaseModel": pydantic.BaseModel, "Field": pydantic.Field, "json": json, "regex": re}
    names |= {"logger": logging.getLogger("verl"), "rollout_trace_op": lambda method: method}
    names |= {"get_event_loop": asyncio.get_running_loop, "apply_chat_template": rendered, "normalize_token_ids": list}
    names["create_continuous_token_builder"] = lambda tokenizer, **_: module.ContinuousTokenBuilder(tokenizer)
    with pytest.MonkeyPatch.context() as patch:
        patch.setitem(sys.modules, module.__name__, module)
        for file, wanted in DEFINITIONS.items():
            tree = ast.parse((Path(SOURCE) / file).read_text())
            tree.body = [node for node in tree.body if re.fullmatch(wanted, defined_name(node))]
            exec(compile(tree, file, "exec", __future__.annotations.compiler_flag), names)
            patch.setitem(sys.modules, "verl." + file.removesuffix(".py").replace("/", "."), module)
        (target,) = re.findall(r"_target_: (\S+)", (ROOT / "configs/verl/agent_loop.yaml").read_text())
        home, _, name = target.rpartition(".")
        module.loop_class = getattr(importlib.import_module(home), name)
        yield module
        del sys.modules[home]
    assert not {"verl", "ray"} & sys.modules.keys()


def defined_name(node):
    target = node.targets[0] if isinstance(node, ast.Assign) else getattr(node, "target", None)
    return getattr(node, "name", getattr(target, "id", ""))


@pytest.fixture(scope="module")
def task():
    benchmark = benchmark_for(**SETTINGS)
    (row,) = dataset_rows(environment_of(benchmark), "train", 1, 8)
    cutoff = json.loads(row["reward_model"]["ground_truth"])["as_of_index"]
    return SimpleNamespace(benchmark=benchmark, row=row, cutoff=cutoff)


def calling(turn):
    return "".join(f'<tool_call>{{"name": "{name}", "arguments": {text}}}</tool_call>' for name, text in turn)


def play(verl, task, texts, *, prompt_length=20_000, response_length=40_000, stop_reason="completed", **options):
    """Make and run the loop as verl's worker does, with a model that writes these `texts`."""
    texts = iter(texts)

    async def generate(request_id, *, prompt_ids, sampling_params):
        tokens = list(map(ord, next(texts) + END))[: sampling_params.pop("max_tokens")]
        steps = dict.fromkeys(("min_global_steps", "max_global_steps"), len(prompt_ids))
        logprobs = [-1.0] * len(tokens) if sampling_params["logprobs"] else None
        return verl.TokenOutput(token_ids=tokens, log_probs=logprobs, stop_reason=stop_reason, extra_fields=steps)

    async def run():
        lengths = {"prompt_length": prompt_length, "response_length": response_length}
        rollout = SimpleNamespace(**lengths, multi_turn=SimpleNamespace(format="hermes"))
        loop = verl.loop_class(
            name=task.row["agent_name"],
            trainer_config=verl.DictConfigWrap(SimpleNamespace(actor_rollout_ref=SimpleNamespace(rollout=rollout))),
            server_manager=SimpleNamespace(generate=generate),
            tokenizer=Characters(),
            **dict.fromkeys(("processor", "hf_model_type", "dataset_cls", "tools")),
            data_config=verl.DictConfigWrap({}),
            **options,
        )
        return await loop.run({"logprobs": options.get("logprobs", True)}, raw_prompt=task.row["prompt"], **task.row)

    return asyncio.run(run())


def test_an_episode_earns_what_it_would_in_its_group_and_only_the_models_tokens_are_trained(verl, task):
    assert f"- name: {task.row['agent_name']}\n" in (ROOT / "configs/verl/agent_loop.yaml").read_text()
    texts = [*map(calling, PARSED_TURNS), ANSWER]
    output = play(verl, task, texts)
    wanted = expected(task.benchmark, task.cutoff, PARSED_TURNS)
    decode = Characters().decode
    assert decode(output.prompt_ids).startswith(json.dumps(task.benchmark.episode(task.cutoff).tools))
    assert re.findall(f"\x02tool\n(.*?){END}", decode(output.response_ids)) == wanted.replies
    trained = [token for token, is_own in zip(output.response_ids, output.response_mask, strict=True) if is_own]
    assert decode(trained) == END.join([*texts, ""])
    assert output.response_logprobs == [-float(is_own) for is_own in output.response_mask]
    assert output.extra_fields["min_global_steps"] == len(output.prompt_ids) < output.extra_fields["max_global_steps"]

    others = [ANSWER.replace("x1", f"x{number}") for number in range(2, 7)]
    result = task.benchmark.evaluate_group([ANSWER, *others, "", ANSWER], task.cutoff)[0]
    logged = output.extra_fields["reward_extra_info"]
    whole = result.score.metrics() | {"score": result.reward, "error": ""}
    assert logged.items() <= (whole | {"trials_used": wanted.trials_used, "calls_used": wanted.calls_used}).items()
    assert output.reward_score == result.reward == wanted.reward and {"growth", "calls_used"} <= logged.keys()


@pytest.mark.parametrize(
    ("texts", "options", "calls"),
    [
        ([calling(MALFORMED)], {}, 0),
        ([ANSWER + calling([("study", "{}")])] * 14, {"logprobs": False}, 12),
        ([calling(GOOD) + " " * 99], {"max_turn_tokens": 150}, 0),
        ([calling(GOOD)], {"response_length": 200}, 1),
        ([ANSWER], {"response_length": 20}, 0),
    ],
    ids=["malformed", "never answers", "cut off in a turn", "no room for a reply", "no room for the answer"],
)
def test_a_rollout_with_no_whole_answer_earns_0_and_fits(verl, task, texts, options, calls):
    output = play(verl, task, texts, **options)
    assert (output.reward_score, output.extra_fields["reward_extra_info"]["calls_used"]) == (0, calls)
    assert len(output.response_ids) == len(output.response_mask) <= options.get("response_length", 40_000)


def test_a_cut_brief_or_an_aborted_reply_is_never_scored(verl, task):
    with pytest.raises(GateRunnerError, match=r"raise data\.max_prompt_length"):
        play(verl, task, [ANSWER], prompt_length=2_000)
    with pytest.raises(GateRunnerError, match="nothing to score"):
        play(verl, task, [ANSWER], stop_reason="aborted")


def test_tools_run_off_the_event_loop(verl, task, monkeypatch):
    threads = []
    kind = type(task.benchmark.episode(task.cutoff))
    monkeypatch.setattr(kind, "call", lambda *_: threads.append(threading.current_thread()) or "{}")
    play(verl, task, [calling(GOOD), ANSWER])
    assert len(threads) == 1 and threading.current_thread() not in threads
