"""How a model is sampled, and what that sends for each rollout of a task."""

import json
from dataclasses import dataclass
from functools import cache
from typing import Any

from gate_runner.adapters.seeds import rollout_name, with_own_seed
from gate_runner.records.groups import Record, info_field
from gate_runner.records.identity import rules_of
from gate_runner.rules.loading import load_rules
from gate_runner.sampling.strict_schema import strict_form
from gate_runner.settings import Settings


@dataclass(frozen=True)
class Sampling:
    model: str
    n: int
    parameters: dict[str, Any]  # Sent with every request: temperature, max_tokens and the like.
    json_schema: bool
    system_prompt: str | None = None

    def stamp(self) -> dict[str, str]:
        """What a finished group records, and what must be the same for a run to resume."""
        system = {"system_prompt": self.system_prompt} if self.system_prompt else {}
        return {
            "model": self.model,
            "response_format": "json_schema" if self.json_schema else "text",
            "sampling": json.dumps({"n": self.n, **self.parameters, **system}, sort_keys=True),
        }

    def opening_messages(self, task: Record) -> list[dict[str, Any]]:
        system = [{"role": "system", "content": self.system_prompt}] if self.system_prompt else []
        return [*system, {"role": "user", "content": task["question"]}]

    def request_fields(self, task: Record, rollout: int) -> dict[str, Any]:
        """All that is sent but the model and the messages. `rollout` counts from 0 within the task's group."""
        fields = with_own_seed(self.parameters, rollout_name(task["task_id"], rollout))
        if self.json_schema:
            fields["response_format"] = {"type": "json_schema", "json_schema": schema_for(task)}
        return fields


def schema_for(task: Record) -> dict[str, Any]:
    """The schema of the task's rules, as a response format holds it. It is `strict` where it can be."""
    identity = info_field(task, "benchmark")
    return _schema_for(json.dumps(rules_of(identity) if identity else Settings.rules))


@cache
def _schema_for(rules: str) -> dict[str, Any]:
    schema = load_rules(json.loads(rules)).language.json_schema()
    strict = strict_form(schema)
    return {"name": "strategy", "schema": strict or schema, "strict": strict is not None}
