"""Tells `griffe check` what is public: the names that docs/python.md lists, and nothing else."""

from typing import Any

import griffe

PUBLIC = {
    "gate_runner": ("GateRunnerBenchmark", "GateRunnerError", "Project", "load_environment"),
    "gate_runner.datasets": ("Market", "MarketGenerator", "MarketSeed", "TrueMoments", "register_dataset", "weekdays"),
    "gate_runner.analysis": (
        "audit",
        "baselines",
        "explain",
        "planted_truth",
        "read_results",
        "reference_policy",
        "report",
    ),
    "gate_runner.adapters": (),
    "gate_runner.adapters.inspect": ("gate_runner",),
    "gate_runner.adapters.trl": ("GateRunnerReward", "grpo_dataset"),
    "gate_runner.adapters.verl": ("compute_score",),
}


class PublicInterface(griffe.Extension):
    def on_module_members(self, *, mod: griffe.Module, **others: Any) -> None:
        mod.public = mod.path in PUBLIC
        for name, member in mod.members.items():
            member.public = name in PUBLIC.get(mod.path, ())
