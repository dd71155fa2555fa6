"""How many tokens a brief takes: a row of the table in docs/ranking.md for each DATASET:RULES that is given.

It needs the package `tokenizers`, and downloads each tokenizer from Hugging Face.
"""

import argparse

from tokenizers import Tokenizer

from gate_runner import GateRunnerBenchmark

_TOKENIZERS = ["HuggingFaceTB/SmolLM2-135M-Instruct", "openai-community/gpt2"]
_TASKS = 24


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("briefs", nargs="+", metavar="DATASET:RULES")
    parser.add_argument("--tokenizer", action="append", help="A model on Hugging Face. May be repeated.")
    options = parser.parse_args()
    names = options.tokenizer or _TOKENIZERS
    tokenizers = [Tokenizer.from_pretrained(name) for name in names]
    print(f"| Dataset | Rules | Characters | {' | '.join(names)} |")
    print("|---" * (3 + len(names)) + "|")
    for pair in options.briefs:
        dataset, _, rules = pair.partition(":")
        briefs = [task.question for task in GateRunnerBenchmark(dataset=dataset, rules=rules).build_tasks(0, _TASKS)[1]]
        tokens = [max(len(tokenizer.encode(brief).ids) for brief in briefs) for tokenizer in tokenizers]
        counts = " | ".join(f"{count:,}" for count in (max(map(len, briefs)), *tokens))
        print(f"| `{dataset}` | `{rules}` | {counts} |")


if __name__ == "__main__":
    main()
