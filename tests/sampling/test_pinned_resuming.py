"""Each rollout of an interrupted group goes on from its own turns."""

import json

from research_script import ANSWER, call, tool_calls
from stub_server import chat_server, detailed_reply
from support import cli, read_jsonl


def test_rollouts_of_one_task_do_not_take_up_each_others_turns(tmp_path):
    def studying(signal):
        return detailed_reply(None, "tool_calls", tool_calls=tool_calls([call("study", signals=[signal])], 0))

    # One at a time: the first rollout ends, and the second is cut short after its call.
    replies = [studying("x1"), detailed_reply(ANSWER), studying("x2"), (503, {})]
    tasks, output = tmp_path / "tasks.jsonl", tmp_path / "out.jsonl"
    cli("tasks", "--dataset", "lab", "--rules", "research", "--examples", 1, "--output", tasks)
    with chat_server(lambda number, _: replies[number] if number < 4 else detailed_reply(ANSWER)) as (url, requests):
        command = ("sample", "--input", tasks, "--output", output, "--model", "stub", "--base-url", url, "--n", 2)
        cli(*command, "--concurrency", 1, "--retries", 0, status=2)
        cli(*command, "--concurrency", 1)
    assert requests[4:] == [requests[3]]
    (group,) = read_jsonl(output)
    first_calls = [transcript[0]["tool_calls"][0]["function"] for transcript in group["transcripts"]]
    assert [json.loads(asked["arguments"])["signals"] for asked in first_calls] == [["x1"], ["x2"]]
