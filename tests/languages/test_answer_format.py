import json
import random

import pytest
from support import BREAKOUT, DEMO_CUTOFF, MOMENTUM, benchmark_for, cli, refusal, write_jsonl

from gate_runner.analysis import explain
from gate_runner.languages.answers import ANSWER_FORMATS, NoAnswer
from gate_runner.languages.strict_json import read_object

ANSWERED = {
    "plain": MOMENTUM,
    "a thought": f"<think>Perhaps {BREAKOUT}</think>\n\n{MOMENTUM}",
    "no opening tag": f"Perhaps.</think>{MOMENTUM}",
    "two thoughts": f"<think>a</think>{BREAKOUT}<think>b</think>{MOMENTUM}",
    "a fence in the thought": f"<think>```json\n{BREAKOUT}\n```</think>{MOMENTUM}",
    "the last fence": f"First:\n```json\n{BREAKOUT}\n```\nBetter:\n```json\n{MOMENTUM}\n```\nDone.",
    "a bare fence with CRLF": f"```\r\n{MOMENTUM}\r\n```",
    "a fence on one line": f"It is ```json {MOMENTUM}```.",
    "a long fence": f"I use ``` marks.\n````JSON title=x\n{MOMENTUM}\n````",
    "a thought past the limit": f"<think>{'x' * 100_000}\ud800</think>{MOMENTUM}",
}
UNANSWERED = {
    "unclosed": (f"<think>{MOMENTUM}", "never closed"),
    "unclosed, with a fence": (f"<think>a</think><think>```json\n{MOMENTUM}\n```", "never closed"),
    "only a thought": (f"<think>{MOMENTUM}</think>\n", "no answer after"),
    "prose": (f"</think>Here: {MOMENTUM}", "text before"),
    "an unclosed fence": (f"```json\n{MOMENTUM}\n", "code fence"),
    "a draft, then cut off": (f"```json\n{MOMENTUM}\n```\nNo:\n```json\n{{", "no JSON object"),
    "a broken last block": (f"```\n{MOMENTUM}\n```\n```\n{MOMENTUM},\n```", "text after"),
    "a long answer": (f"</think>{MOMENTUM.ljust(70_000)}", "64 KiB"),
    "many marks": ("`" * 2_000_000 + "</think" * 300_000, "64 KiB"),
}

IN_PROSE = {
    "words before": f"My answer: {MOMENTUM}",
    "words after": f"{MOMENTUM}\nI chose {{n}} days, and it's \"slow.",
    "a quoted name": f'I call it "slow": {MOMENTUM}',
    "a draft": f"First {BREAKOUT}, but then {MOMENTUM}",
    "a broken draft": f'{{"a": 1,}} Sorry: {MOMENTUM}',
    "braces in the prose": f'Of the set {{1, 2 and }} }} or "{{" I take\n{MOMENTUM}',
    "a fence that is not the answer": f"```python\nd = {{'a': f(x)}}\n```\n{MOMENTUM}\n```\nnotes\n```",
    "an unclosed fence": f"```json\n{MOMENTUM}\n",
    "an open object in the thought": f'<think>{{"a": "</think>{MOMENTUM}',
}
BROKEN = {
    "unclosed thought": (f"<think>{MOMENTUM}", "never closed"),
    "only in the thought": (f"<think>{MOMENTUM}</think>I give up.", "no JSON object"),
    "empty": ("", "empty"),
    "a draft, then cut off": (f"{MOMENTUM} No: {{", "cut off"),
    "a draft, then a broken one": (f'{MOMENTUM} No: {{"a" 1}}', "broken JSON"),
    "a draft, then Python": (f"{MOMENTUM} No: {{'a': 1}}", "broken JSON"),
    "an unclosed outer": (f'{{"answer": {MOMENTUM}', "cut off"),
    "an outer with a comma": (f'{{"answer": {MOMENTUM},}}', "broken JSON"),
    "an outer with bare keys": (f"{{answer: {MOMENTUM}", "broken JSON"),
    "an outer with a comment": (f'{{ # mine\n "answer": {MOMENTUM}', "inside"),
    "an outer with no start": (f'"answer": {MOMENTUM}', "inside"),
    "an outer closed early": (f'{{"a": 1}}, "answer": {MOMENTUM}', "inside"),
    "a bare quote in a string": (f'{{"code": "print("}}"); x = {MOMENTUM}", "b": 1}}', "inside"),
    "a brace too many": (f"{MOMENTUM}}}", "inside"),
    "doubled braces": (f"{{{MOMENTUM}", "inside"),
    "members after it": (f'{MOMENTUM}, "b": 1', "inside"),
    "an array": (f"[{BREAKOUT}, {MOMENTUM}]", "inside"),
}


def scored(text, **settings):
    return benchmark_for(**settings).evaluate_group([text], DEMO_CUTOFF)[0]


@pytest.mark.parametrize("name", ANSWERED)
def test_final_scores_the_answer_as_raw_scores_it_alone(name):
    assert scored(ANSWERED[name], answer_format="final") == scored(MOMENTUM)
    assert bool(scored(ANSWERED[name]).error) == (name != "plain")


@pytest.mark.parametrize("name", UNANSWERED)
def test_final_repairs_nothing(name):
    text, cause = UNANSWERED[name]
    assert cause in scored(text, answer_format="final").error


@pytest.mark.parametrize("name", ANSWERED | IN_PROSE)
def test_last_scores_the_answer_as_raw_scores_it_alone(name):
    assert scored((ANSWERED | IN_PROSE)[name], answer_format="last") == scored(MOMENTUM)


@pytest.mark.parametrize("name", BROKEN)
def test_last_repairs_nothing_and_takes_no_other_object(name):
    text, cause = BROKEN[name]
    assert cause in scored(text, answer_format="last").error


def test_last_finds_a_long_answer_whose_strings_hold_source():
    source = 'd = {"a": f"{x}}}", \'b\': "\\\\"}  # ``` {"abstain": true} {\n' * 2_000
    answer = json.dumps({"./a.py": source, "more": {"code": source}}, indent=1)
    assert len(answer) > 200_000
    assert ANSWER_FORMATS["last"](f"<think>{{</think>Here:\n```json\n{answer}\n```\nDone.") == answer


def test_last_finds_any_object_whole_and_nothing_in_one_that_is_cut_off():
    draws = random.Random(0)

    def words():
        return "".join(draws.choices(["{", "}", '"', "\\", "\n", "a", ": ", ",", "[", "```", "{}", "é"], k=4))

    def drawn(depth):
        return {words(): draws.choice([words(), drawn(depth - 1), [drawn(depth - 1)]]) for _ in range(depth)}

    for _ in range(100):
        answer = json.dumps({"key": drawn(2)} | drawn(2), indent=draws.choice([None, 1]))
        assert ANSWER_FORMATS["last"](f"{MOMENTUM} or rather {answer}.") == answer
        for length in range(1, len(answer)):
            found = ANSWER_FORMATS["last"](f"{MOMENTUM} or rather {answer[:length]}")
            assert isinstance(read_object(found), str)


@pytest.mark.parametrize("piece", ["{", '{"', '{"a', '{"\\', "{ ", "{a ", '{"a":', "}", " ", '"'])
def test_last_ends_on_a_flood_of_marks(piece):
    found = ANSWER_FORMATS["last"]("{" + piece * 200_000 + "}}")
    assert isinstance(found, NoAnswer) or isinstance(read_object(found), str)


def test_explain_finds_the_answer_too():
    explanation = explain(benchmark_for(answer_format="final"), ANSWERED["a thought"], DEMO_CUTOFF)
    assert explanation.trades == explain(benchmark_for(), MOMENTUM, DEMO_CUTOFF).trades


@pytest.mark.parametrize("extension", ["jsonl", "parquet"])
def test_results_record_it_and_reports_do_not_mix_the_two(tmp_path, extension):
    def groups(**settings):
        (task,) = benchmark_for(**settings).build_tasks(0, 1)[1]
        return write_jsonl(tmp_path / "in.jsonl", [task.to_dict() | {"completions": [ANSWERED["a thought"]]}])

    raw, final = (tmp_path / f"{name}.{extension}" for name in ("raw", "final"))
    cli("score", "--input", groups(), "--output", raw)
    cli("score", "--input", groups(), "--output", final, "--answer-format", "final")
    assert "mix settings (answer_format 'raw' and 'final')" in refusal("report", raw, final)
    assert "PASS" in cli("explain", "--results", final).stdout
    assert "made with answer_format 'final'" in refusal("score", "--input", groups(answer_format="final"))
    assert "raw, final, last" in refusal("demo", "--answer-format", "first")
