import pytest
from support import BREAKOUT, DEMO_CUTOFF, MOMENTUM, benchmark_for, cli, refusal, write_jsonl

from gate_runner.analysis import explain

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
    assert "raw, final" in refusal("demo", "--answer-format", "last")
