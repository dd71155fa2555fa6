"""A few real GRPO steps with TRL, small enough for a CPU. It shows the wiring; it does not train a good model.

A model that never answers validly earns 0 on every rollout, and gets no gradient. So by default this makes a tiny
model, and first teaches it the grammar on random strategies. Nothing is downloaded.
"""

import argparse
import json
import os
from pathlib import Path
from random import Random
from typing import Any

os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")

import torch
from tokenizers import ByteLevelBPETokenizer
from transformers import MistralConfig, MistralForCausalLM, PreTrainedTokenizerFast
from trl import GRPOConfig, GRPOTrainer

from gate_runner import GateRunnerBenchmark
from gate_runner.adapters.trl import GateRunnerReward, grpo_dataset
from gate_runner.benchmark import arena_of

END = "<end>"
WARM_UP_STEPS = 500
WARM_UP_BATCH = 8
# With two layers of this window, only the end of a brief reaches an answer, so the warm-up needs no more of it.
ATTENTION_WINDOW = 32


def tiny_model(benchmark: GateRunnerBenchmark) -> tuple[Any, Any]:
    random = Random(0)
    briefs = benchmark.tasks("train", 8)["question"].to_pylist()
    answers = [json.dumps(arena_of(benchmark).engine.sample(random)) for _ in range(WARM_UP_STEPS * WARM_UP_BATCH)]
    pieces = ByteLevelBPETokenizer()
    pieces.train_from_iterator(briefs + answers, vocab_size=1_500, special_tokens=[END], show_progress=False)
    tokenizer = PreTrainedTokenizerFast(tokenizer_object=pieces._tokenizer, eos_token=END, pad_token=END)
    sizes = {"hidden_size": 64, "intermediate_size": 128, "num_attention_heads": 2, "num_key_value_heads": 2}
    config = MistralConfig(vocab_size=len(tokenizer), num_hidden_layers=2, sliding_window=ATTENTION_WINDOW, **sizes)
    model = MistralForCausalLM(config)

    lead_in = tokenizer.encode(briefs[0])[-2 * ATTENTION_WINDOW :]
    optimiser = torch.optim.AdamW(model.parameters(), lr=5e-3)
    for step in range(WARM_UP_STEPS):
        rows = [lead_in + tokenizer.encode(answer + END) for answer in answers[step::WARM_UP_STEPS]]
        tokens = tokenizer.pad({"input_ids": rows}, return_tensors="pt")["input_ids"]
        model(tokens, labels=tokens).loss.backward()
        optimiser.step()
        optimiser.zero_grad()
    return model, tokenizer


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", help="a chat model's hub name or folder, in place of the tiny one")
    parser.add_argument("--steps", type=int, default=4)
    parser.add_argument("--group-size", type=int, default=8)
    parser.add_argument("--output", type=Path, default=Path("outputs/grpo"))
    options = parser.parse_args()

    torch.manual_seed(0)
    benchmark = GateRunnerBenchmark(dataset="planted", rules="strict", answer_format="final")
    model, tokenizer = (options.model, None) if options.model else tiny_model(benchmark)
    config = GRPOConfig(
        output_dir=str(options.output),
        max_steps=options.steps,
        num_generations=options.group_size,
        per_device_train_batch_size=options.group_size,
        max_completion_length=2_048 if options.model else 200,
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
        train_dataset=grpo_dataset(benchmark, "train", max(64, options.steps), conversational=bool(options.model)),
        reward_funcs=GateRunnerReward(benchmark, num_generations=options.group_size),
    )
    trainer.train()
    trainer.save_model()


if __name__ == "__main__":
    main()
