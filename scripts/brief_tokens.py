"""What a suite costs in tokens: the table in docs/evidence.md.

The reference policy plays the first tasks of each suite, in the tokenizer's own chat template. Its input is counted as
a server bills it, with the whole chat again on every turn. It writes only brief reasons, so thoughts come on top.
This needs the package `transformers`, and downloads the tokenizer from Hugging Face.
"""

import argparse
import json
from statistics import fmean
from typing import Any

from transformers import AutoTokenizer

from gate_runner.scoring.environment import Environment, reference_transcript
from gate_runner.scoring.suites import SUITES


def turn_tokens(tokenizer: Any, environment: Environment, cutoff: int) -> list[int]:
    """The tokens that the model reads on each turn of one rollout."""
    chat = reference_transcript(environment, cutoff) or [
        {"role": "user", "content": environment.brief.text(cutoff)},
        {"role": "assistant", "content": ""},
    ]
    # Tools and calls are written out as JSON, as not every template has a place for them.
    written = [{"role": "system", "content": json.dumps(environment.tools)}] if environment.tools else []
    counts = []
    for message in chat:
        if message["role"] == "assistant":
            prompt = tokenizer.apply_chat_template(written, add_generation_prompt=True, tokenize=False)
            counts.append(len(tokenizer.encode(prompt, add_special_tokens=False, verbose=False)))
        calls = [call["function"]["name"] + call["function"]["arguments"] for call in message.get("tool_calls", ())]
        written.append({"role": message["role"], "content": "\n".join([message["content"] or "", *calls]).strip()})
    return counts


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("suites", nargs="*", default=list(SUITES), metavar="SUITE")
    parser.add_argument("--tokenizer", default="HuggingFaceTB/SmolLM2-135M-Instruct", help="a model on Hugging Face")
    parser.add_argument("--tasks", type=int, default=24, help="how many tasks of each suite to measure")
    options = parser.parse_args()
    tokenizer = AutoTokenizer.from_pretrained(options.tokenizer)
    print("| Suite | Requests | First prompt | Longest prompt | Input in all | Output, for each 1,000 tokens a reply |")
    print("|---" * 6 + "|")
    for name in options.suites:
        suite = SUITES[name]
        environment = Environment(suite.settings)
        cutoffs = environment.dataset.first_cutoffs("eval", options.tasks)
        played = [turn_tokens(tokenizer, environment, cutoff) for cutoff in cutoffs]
        rollouts = suite.tasks * suite.group_size
        requests = rollouts * fmean(map(len, played))
        first = fmean(turns[0] for turns in played)
        total = rollouts * fmean(map(sum, played))
        print(
            f"| `{name}` | {requests:,.0f} | {first:,.0f} | {max(map(max, played)):,} | {total / 1e6:.1f} million "
            f"| {requests / 1e3:.1f} million |"
        )


if __name__ == "__main__":
    main()
