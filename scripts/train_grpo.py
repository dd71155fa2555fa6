"""A few real GRPO steps with TRL, small enough for a CPU. It shows the wiring; it does not train a good model."""

import argparse
import os
from pathlib import Path

os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")

import torch
from trl import GRPOConfig, GRPOTrainer

from gate_runner import GateRunnerBenchmark
from gate_runner.adapters.trl import GateRunnerReward, grpo_dataset


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct", help="a hub name or a folder")
    parser.add_argument("--steps", type=int, default=3)
    parser.add_argument("--group-size", type=int, default=4)
    parser.add_argument("--max-tokens", type=int, default=128)
    parser.add_argument("--output", type=Path, default=Path("outputs/grpo"))
    options = parser.parse_args()

    benchmark = GateRunnerBenchmark(dataset="planted", rules="strict")
    config = GRPOConfig(
        output_dir=str(options.output),
        max_steps=options.steps,
        num_generations=options.group_size,
        per_device_train_batch_size=1,
        gradient_accumulation_steps=options.group_size,
        max_completion_length=options.max_tokens,
        use_cpu=not torch.cuda.is_available(),
        bf16=torch.cuda.is_available(),
        logging_steps=1,
        save_strategy="no",
        report_to="none",
    )
    trainer = GRPOTrainer(
        model=options.model,
        args=config,
        train_dataset=grpo_dataset(benchmark, "train", max(64, options.steps)),
        reward_funcs=GateRunnerReward(benchmark, num_generations=options.group_size),
    )
    trainer.train()
    trainer.save_model()


if __name__ == "__main__":
    main()
