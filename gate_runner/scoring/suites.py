"""A *suite* freezes all that makes two models' scores comparable. A name never changes its meaning: add a new one."""

from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from gate_runner.settings import Settings

# The files in the folder of a run.
RUN_COMPLETIONS = "completions.jsonl"
RUN_RESULTS = "results.jsonl"
RUN_PAGE = "report.html"
# In place of a request's fields, where an agent plays. Its replies are out of sight, so no limit on tokens applies.
AGENT_FIELDS = {"interface": "mcp"}


@dataclass(frozen=True)
class Suite:
    settings: Settings
    tasks: int  # The first so many of the eval split.
    group_size: int
    max_tokens: int = 16_384  # Released suites have this limit, so it never changes.

    def departures(self, tasks: int, group_sizes: Collection[int], fields: Mapping[str, Any]) -> Iterator[str]:
        """Yield how a run with these request fields falls short of the suite. A run with any departure is *partial*."""
        if tasks != self.tasks:
            yield f"{tasks:,} of {self.tasks:,} tasks"
        if other_sizes := sorted(set(group_sizes) - {self.group_size}):
            yield f"groups of {other_sizes[0]:,}, not {self.group_size:,}"
        limit = fields.get("max_completion_tokens", fields.get("max_tokens"))
        if limit != self.max_tokens and not AGENT_FIELDS.items() <= fields.items():
            yield f"--max-tokens {limit or 0}, not {self.max_tokens}"


SUITES = {
    "planted-v1": Suite(Settings(dataset="planted", rules="strict", answer_format="final"), tasks=400, group_size=8),
    "ecb-carry-v1": Suite(
        Settings(dataset="ecb_fx_carry", rules="sized", blind=True, answer_format="final"), tasks=200, group_size=8
    ),
    "lab-v1": Suite(Settings(dataset="lab", rules="research", answer_format="final"), tasks=400, group_size=1),
    "wild-v1": Suite(Settings(dataset="wild_v1", rules="research", answer_format="final"), tasks=400, group_size=1),
    "wild-v2": Suite(Settings(dataset="wild", rules="research", answer_format="last"), tasks=400, group_size=1),
    "desk-v1": Suite(Settings(dataset="desk", rules="desk", answer_format="last"), tasks=300, group_size=1),
}
