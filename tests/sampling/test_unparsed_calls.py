"""Replies that a server has spoilt are told from those that are the model's own, good or bad."""

import json

import pytest
from hypothesis import given
from hypothesis import strategies as st
from research_script import ANSWER, LEFT_IN_TEXT, SETTINGS, STRATEGY
from stub_server import detailed_reply
from support import benchmark_for

from gate_runner.benchmark import environment_of
from gate_runner.sampling.failures import ParserError, RefusalError
from gate_runner.sampling.reading import answer_test, serving_fault

ARGUMENTS = '{"signals": ["x1", "close < 3"]}'
LIST = '["x1", "close < 3"]'
BARE = f'{{"name": "study", "arguments": {ARGUMENTS}}}'
PYTHON = f"study(signals={LIST}, start=300, end=null)"
FORMS = {
    "Hermes, Qwen": f"<tool_call>\n{BARE}\n</tool_call>",
    "Hermes, unclosed": f"<tool_call>{BARE}",
    "Hermes, two": f"<tool_call>{BARE}</tool_call>\n<tool_call>{BARE}</tool_call>",
    "bare": BARE,
    "name last": f'{{"arguments": {ARGUMENTS}, "name": "study"}}',
    "fenced": f"```json\n{json.dumps(json.loads(BARE), indent=2)}\n```",
    "OpenAI": json.dumps({"tool_calls": [{"type": "function", "function": {"name": "study", "arguments": ARGUMENTS}}]}),
    "Llama 3": f'<|python_tag|>{{"type": "function", "name": "study", "parameters": {ARGUMENTS}}}; {BARE}<|eom_id|>',
    "Llama 3.1": f"<function=study>{ARGUMENTS}</function>",
    "Llama 4": f"[{PYTHON}, {PYTHON}]",
    "OLMo": f"<function_calls>{PYTHON}\n{PYTHON}</function_calls>",
    "LFM2": f"<|tool_call_start|>[{PYTHON}]<|tool_call_end|>",
    "Mistral": f"[TOOL_CALLS] [{BARE}, {BARE}]",
    "Mistral, compact": f"[TOOL_CALLS]study[ARGS]{ARGUMENTS}",
    "Mistral, stripped": f"study{ARGUMENTS}",
    "Phi-4": f"functools[{BARE}]",
    "InternLM": f"<|action_start|> <|plugin|>\n{BARE}<|action_end|>",
    "Cohere": f'<|START_ACTION|>[{{"tool_call_id": "0", "tool_name": "study", "parameters": {ARGUMENTS}}}]',
    "Apertus": f'<|tools_prefix|>[{{"study": {ARGUMENTS}}}]<|tools_suffix|>',
    "DeepSeek V3": f"<｜tool▁call▁begin｜>function<｜tool▁sep｜>study\n```json\n{ARGUMENTS}\n```<｜tool▁call▁end｜>",
    "DeepSeek V3.1": f"<｜tool▁calls▁begin｜><｜tool▁call▁begin｜>study<｜tool▁sep｜>{ARGUMENTS}<｜tool▁call▁end｜>",
    "DeepSeek V3.2": '<｜DSML｜function_calls>\n<｜DSML｜invoke name="study">\n<｜DSML｜parameter name="signals" '
    f'string="false">{LIST}</｜DSML｜parameter>\n</｜DSML｜invoke>\n</｜DSML｜function_calls>',
    "Kimi K2": f"<|tool_call_begin|>functions.study:0<|tool_call_argument_begin|>{ARGUMENTS}<|tool_call_end|>",
    "Kimi K3": '<|open|>tools<|sep|><|open|>call tool="study" index="1"<|sep|><|open|>argument key="signals" '
    f'type="array"<|sep|>{LIST}<|close|>argument<|sep|><|close|>call<|sep|><|close|>tools<|sep|>',
    "gpt-oss": f"<|channel|>commentary to=functions.study <|constrain|>json<|message|>{ARGUMENTS}<|call|>",
    "gpt-oss, stripped": f"assistantcommentary to=functions.study json{ARGUMENTS}",
    "Qwen3-Coder": f"<tool_call>\n<function=study>\n<parameter=signals>\n{LIST}\n</parameter>\n</function></tool_call>",
    "MiniMax": f'<minimax:tool_call><invoke name="study"><parameter name="signals">{LIST}</parameter></invoke>',
    "GLM": f"<tool_call>study\n<arg_key>signals</arg_key>\n<arg_value>{LIST}</arg_value>\n</tool_call>",
    "Gemma 4": '<|tool_call>call:study{signals:[<|"|>x1<|"|>]}<tool_call|>',
    "FunctionGemma": "<start_function_call>call:study{signals:[<escape>x1<escape>]}<end_function_call>",
}
FENCED_ANSWER = f"```json\n{ANSWER}\n```"


def fault(content, finish_reason="stop", *, fields=None, **message):
    environment = environment_of(benchmark_for(**SETTINGS))
    _, body = detailed_reply(content, finish_reason, **message)
    return serving_fault(body, [], {"tools": environment.tools} if fields is None else fields, answer_test(environment))


@pytest.mark.parametrize("call", FORMS.values(), ids=FORMS)
def test_a_call_in_any_common_form_is_the_servers_failure(call):
    texts = [call, f"<think>Perhaps {ANSWER}</think>\n\nLet me look.\n{call}\n", f"<think>Hm.\n{call}</think>"]
    for found in (*map(fault, texts), fault(None, reasoning=f"Perhaps {ANSWER}. First:\n{call}")):
        assert isinstance(found, ParserError) and "call of study" in str(found)


@pytest.mark.parametrize("call", FORMS.values(), ids=FORMS)
def test_an_answer_that_quotes_a_call_is_an_answer(call):
    assert not fault(f"I ran\n{call}\nand so:\n{FENCED_ANSWER}")
    assert not fault(f"{FENCED_ANSWER}\nI found it with\n{call}")
    assert not fault(f"<think>{call}</think>{ANSWER}") and not fault(ANSWER, reasoning=call)
    # An invalid answer gets no second try by quoting one.
    assert not fault(f'{call}\n{{"signal": "x1", "expected_sharpe": 9}}')
    assert not fault(f"I ran {call} and found nothing.")
    assert not fault("I give up.", reasoning=call)
    assert not fault(json.dumps({"signal": "x1", "note": call}))


@pytest.mark.parametrize(
    "text",
    [
        f"I will test this:\n```json\n{json.dumps(STRATEGY)}\n```\n{LEFT_IN_TEXT}",
        f"Let me look. {LEFT_IN_TEXT}\nI will wait for the result.",
        f'<tool_call>{{"name": "backtest", "arguments": {{"strategies": [{ANSWER}]}}}}</tool_call>',
        f"<function=backtest><parameter=strategies>[{ANSWER}]</parameter></function>",
        '<tool_call>{"name": "study", "arguments": {"no_such_argument": 1}}</tool_call>',
    ],
)
def test_drafts_and_words_around_a_call_do_not_hide_it(text):
    assert isinstance(fault(text), ParserError)


@pytest.mark.parametrize(
    "text",
    [
        f"<tool_call>{BARE[:-1]}</tool_call>",
        f"<tool_call>{BARE}}}</tool_call>",
        f"<tool_call>{BARE[:-1]}</tool_call>\n{LEFT_IN_TEXT}",
        f"{LEFT_IN_TEXT}\n<tool_call>{BARE[:-1]}</tool_call>",
        BARE.replace('"', "'"),
        BARE.replace("study", "peek"),
        '{"name": "study"}',
        '{"name": "study", "arguments": ["x1"]}',
        '{"name": ["study"], "arguments": {}}',
        f'{{"signal": "x1", "evidence": {BARE}}}',
        f'{{"signal": x1, "evidence": {BARE}}}',
        f"[TOOL_CALLS]study[ARGS]{ARGUMENTS[:-1]}",
        f"<function=study><parameter=signals>{LIST}</function>",
        "<tool_call>study<arg_key>signals</arg_key></tool_call>",
        "<|tool_call>call:study{signals:[x1}<tool_call|>",
        "[study(signals=[x1])]",
        'study(["x1"])',
        f"I found nothing with {PYTHON}",
        'After the backtest\n```json\n{"signal": "x1"}\n```',
        "<tool_call>",
        "",
        '{"a":' * 50_000,
        "\nstudy(" * 5_000,
    ],
    ids=lambda text: text[:50],
)
def test_a_malformed_call_is_the_models_own(text):
    assert not fault(text)


def test_a_call_counts_only_where_it_would_have_run():
    assert not fault(LEFT_IN_TEXT, "length") and not fault(LEFT_IN_TEXT, fields={})
    assert not fault(None, reasoning=f"I might send\n{LEFT_IN_TEXT}\nbut no.")


@given(st.lists(st.sampled_from([*FORMS.values(), *'{}[]()"\n\0\ud800', "study", "</think>", "<think>"]), max_size=6))
def test_no_text_raises_and_none_hides_a_final_answer(parts):
    text = "".join(parts)
    assert not fault(f"{text}</think>{ANSWER}")
    assert not isinstance(fault(text), RefusalError)


def test_calls_that_are_announced_must_be_sent():
    assert "sent none" in str(fault(None, "tool_calls")) and fault("Let me look.", "tool_calls")
    assert not fault(ANSWER, "tool_calls")


def test_only_reasoning_that_holds_an_answer_was_misplaced():
    for reasoning in (ANSWER, f"So:\n{FENCED_ANSWER}", '{"signal": "an invalid one"}'):
        assert "only in the reasoning field" in str(fault(None, reasoning=reasoning))
    assert not fault(None, reasoning="I cannot decide.") and not fault(None, "length", reasoning=ANSWER)


def test_a_reply_that_the_context_ended_is_not_one_that_reached_its_limit():
    limit = {"max_tokens": 16_384}
    assert "after 1,396 tokens" in str(fault("Hm", "length", fields=limit, completion_tokens=1_396))
    assert not fault("Hm", "length", fields=limit, completion_tokens=16_384)
    assert not fault("Hm", "length", fields={}, completion_tokens=1_396)
    _, body = detailed_reply("Hm", "length")
    body["usage"]["total_tokens"] = 2_700 + 16_384  # With reasoning that is counted nowhere else.
    assert not serving_fault(body, [], limit)


def test_a_cached_prompt_is_not_a_cut_one():
    messages = [{"role": "user", "content": "word " * 3_000}]
    _, body = detailed_reply(ANSWER, prompt_tokens=200)
    assert isinstance(serving_fault(body, messages, {}), RefusalError)
    assert not serving_fault(body | {"timings": {"cache_n": 2_900}}, messages, {})
