"""A few real GRPO steps with TRL, small enough for a CPU. It shows the wiring; it does not train a good model.

A model that never answers validly earns 0 on every rollout, and gets no gradient. So by default this makes a tiny
model, and first teaches it the format on random strategies, or on random research. Nothing is downloaded.
"""

import argparse
import json
import os
from functools import partial
from pathlib import Path
from random import Random
from typing import Any

os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")

import torch
from tokenizers import ByteLevelBPETokenizer
from transformers import MistralConfig, MistralForCausalLM, PreTrainedTokenizerFast
from transformers.utils.chat_template_utils import render_jinja_template
from trl import GRPOConfig, GRPOTrainer
from trl.chat_template_utils import qwen2_5_chat_template

from gate_runner import GateRunnerBenchmark
from gate_runner.adapters.trl import GateRunnerReward, grpo_dataset
from gate_runner.adapters.warm_start import message_for_templates
from gate_runner.benchmark import environment_of
from gate_runner.research.language import ABSTAIN
from gate_runner.research.researchers import Call, play
from gate_runner.tools.session import max_turns

START = "<|im_start|>"
END = "<|im_end|>"
WARM_UP_STEPS = 500
WARM_UP_BATCH = 8
WARM_UP_EPISODES = 64
# With two layers of this window, only the end of a brief reaches an answer, so the warm-up needs no more of it.
ATTENTION_WINDOW = 32


def random_research(random: Random, question: str, call: Call) -> dict[str, Any]:
    """Study the return over one window, and then abstain or claim anything."""
    signal = f"ts_return(close, {random.choice([5, 20, 60, 120])})"
    call("study", {"signals": [signal]})
    portfolio = {"method": "proportional", "direction": "market_neutral"}
    strategy = {"signal": signal, "portfolio": portfolio, "expected_sharpe": random.randrange(1, 20) / 10}
    return random.choice([strategy, dict(ABSTAIN)])


def lessons(benchmark: GateRunnerBenchmark, random: Random) -> tuple[str, list[str]]:
    """One prompt as the trainer will write it, and well-formed continuations."""
    environment = environment_of(benchmark)
    task = benchmark.build_tasks(1, 0)[0][0]
    if not environment.tools:
        answers = (json.dumps(environment.engine.sample(random)) for _ in range(WARM_UP_STEPS * WARM_UP_BATCH))
        return task.question, [answer + END for answer in answers]
    chats = [
        play(benchmark.episode(task.as_of_index), partial(random_research, random)) for _ in range(WARM_UP_EPISODES)
    ]
    texts, _ = render_jinja_template(
        [list(map(message_for_templates, chat)) for chat in chats],
        environment.tools,
        chat_template=qwen2_5_chat_template,
    )
    opening = f"{START}assistant\n"
    prompt = texts[0].partition(opening)[0] + opening
    return prompt, [text.removeprefix(prompt) for text in texts]


def tiny_model(benchmark: GateRunnerBenchmark) -> tuple[Any, Any]:
    random = Random(0)
    prompt, continuations = lessons(benchmark, random)
    pieces = ByteLevelBPETokenizer()
    pieces.train_from_iterator(
        [prompt] * 8 + continuations, vocab_size=1_500, special_tokens=[START, END], show_progress=False
    )
    tokenizer = PreTrainedTokenizerFast(
        tokenizer_object=pieces._tokenizer, eos_token=END, pad_token=END, chat_template=qwen2_5_chat_template
    )
    sizes = {"hidden_size": 64, "intermediate_size": 128, "num_attention_heads": 2, "num_key_value_heads": 2}
    config = MistralConfig(vocab_size=len(tokenizer), num_hidden_layers=2, sliding_window=ATTENTION_WINDOW, **sizes)
    model = MistralForCausalLM(config)

    lead_in = tokenizer.encode(prompt)[-2 * ATTENTION_WINDOW :]
    optimiser = torch.optim.AdamW(model.parameters(), lr=5e-3)
    for _ in range(WARM_UP_STEPS):
        rows = [lead_in + tokenizer.encode(text) for text in random.sample(continuations, WARM_UP_BATCH)]
        tokens = tokenizer.pad({"input_ids": rows}, return_tensors="pt")["input_ids"]
        model(tokens, labels=tokens).loss.backward()
        optimiser.step()
        optimiser.zero_grad()
    return model, tokenizer


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", help="a chat model's hub name or folder, in place of the tiny one")
    parser.add_argument("--research", action="store_true", help="play research episodes on wild, in place of planted")
    parser.add_argument("--steps", type=int, default=4)
    parser.add_argument("--group-size", type=int, default=8)
    parser.add_argument("--eval-examples", type=int, default=2)
    parser.add_argument("--output", type=Path, default=Path("outputs/grpo"))
    options = parser.parse_args()

    torch.manual_seed(0)
    dataset, rules, form = ("wild", "research", "last") if options.research else ("planted", "strict", "final")
    benchmark = GateRunnerBenchmark(dataset=dataset, rules=rules, answer_format=form)
    is_chat = bool(options.model) or options.research
    rows = grpo_dataset(benchmark, "train", max(64, options.steps), conversational=is_chat)
    # Other markets than the suite's, so that choosing a checkpoint here does not flatter its rank.
    held_out = GateRunnerBenchmark(dataset=dataset, rules=rules, answer_format=form, seed=1)
    eval_rows = grpo_dataset(held_out, "eval", options.eval_examples, conversational=is_chat)
    reward = GateRunnerReward(benchmark, num_generations=options.group_size)
    # For research, the length holds every turn, and the tools' replies too.
    if options.research:
        length = 24_576 if options.model else 400
        tool_turns = max_turns(benchmark.episode(rows[0]["info"]["as_of_index"])) - 1
    else:
        length = 2_048 if options.model else 200
        tool_turns = None
    model, tokenizer = (options.model, None) if options.model else tiny_model(benchmark)
    config = GRPOConfig(
        output_dir=str(options.output),
        max_steps=options.steps,
        num_generations=options.group_size,
        per_device_train_batch_size=options.group_size,
        per_device_eval_batch_size=options.group_size,
        eval_strategy="steps",
        eval_steps=min(100, options.steps),
        max_completion_length=length,
        max_tool_calling_iterations=tool_turns,
        # Dividing by a group's deviation would stop the reward paying most for a true claim.
        scale_rewards="none",
        temperature=0.7,
        use_cpu=not torch.cuda.is_available(),
        bf16=torch.cuda.is_available(),
        logging_steps=1,
        save_strategy="no",
        report_to="none",
    )
    trainer = GRPOTrainer(
        model=model,
        processing_class=tokenizer,
        args=config,
        train_dataset=rows,
        eval_dataset=eval_rows,
        reward_funcs=reward,
        environment_factory=reward.environment if options.research else None,
    )
    trainer.train()
    trainer.save_model()


if __name__ == "__main__":
    main()
