"""Replies of reasoning models, which every platform must score alike under `final`, and failures of servers."""

from stub_server import chat_reply
from support import BREAKOUT, MOMENTUM, benchmark_for

FINAL = {"rules": "strict", "answer_format": "final"}
# Each reply, and whether it holds a valid answer. Cutting the first think block out changes the last four.
_REPLIES = {
    MOMENTUM: True,
    f"<think>Perhaps {MOMENTUM}</think>\n\n{BREAKOUT}": True,
    f"Only a closing tag.</think>{MOMENTUM}": True,
    f"<think>Never closed: ```json\n{MOMENTUM}\n```": False,
    f"<think>a</think>{MOMENTUM}<think>b</think>{BREAKOUT}": True,
    f"<think>a</think>{MOMENTUM}<think>b": False,
    f"<think>{MOMENTUM}</think>": False,
    f"<think>```\n{MOMENTUM}\n```</think>First:\n```json\n{{}}\n```\nBetter:\n```json\n{BREAKOUT}\n```\nDone.": True,
    f"{MOMENTUM}<think>An afterthought.</think>": False,
    f"Let me see. <think>a</think>{MOMENTUM}": True,
    f"```json\n{MOMENTUM}\n```<think>No.</think>{BREAKOUT}": True,
    f"<think>a</think>{MOMENTUM}\u00a0": False,
}
REASONING_GROUP = list(_REPLIES)


def _without_tokens():
    status, body = chat_reply(None)
    return status, body | {"usage": {"prompt_tokens": 0, "completion_tokens": 0, "total_tokens": 0}}


FAILING_200S = {
    "an error body": (200, {"error": {"message": "the provider is down", "code": 502}}),
    "an empty body": (200, b""),
    "no tokens": _without_tokens(),
    "aborted": chat_reply(MOMENTUM[:20], "abort"),
    "out of resources": chat_reply(MOMENTUM, "insufficient_system_resource"),
}
TOO_LONG = 400, {"error": {"message": "This model's maximum context length is 2048", "code": "context_length_exceeded"}}


def first_task(split="eval"):
    return benchmark_for(**FINAL).tasks(split, 1).to_pylist()[0]


def expected_results(replies=REASONING_GROUP, split="eval"):
    """The core's results on the first task, for the group in the order in which a platform got it."""
    assert sorted(replies) == sorted(REASONING_GROUP)
    results = benchmark_for(**FINAL).evaluate_group(replies, first_task(split)["as_of_index"])
    assert [not result.error for result in results] == [_REPLIES[reply] for reply in replies]
    return results


def failures_then_the_group():
    """A server that sends each kind of failure once, among the group's replies."""
    script = [chat_reply(reply) for reply in REASONING_GROUP]
    for position, failure in enumerate(FAILING_200S.values()):
        script.insert(2 * position, failure)
    return lambda number, _: script[number]
