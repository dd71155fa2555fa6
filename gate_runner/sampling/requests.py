"""This module says how a model is sampled, and what that sends for each rollout of a task."""

import json
from dataclasses import dataclass
from functools import cache
from typing import Any

from gate_runner.datasets.catalog import default_rules
from gate_runner.sampling.seeds import rollout_name, with_own_seed
from gate_runner.scoring.identity import rules_of
from gate_runner.scoring.records import Record, info_field
from gate_runner.scoring.rules import load_rules
from gate_runner.settings import Settings
from gate_runner.tools.tool import Schema

_KEPT = {"type", "description", "enum", "pattern", "minItems", "maxItems", "multipleOf"}
_KEPT |= {"minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum"}
# Annotations, and limits that strict mode may refuse. The parser still applies those.
_DROPPED = {"$schema", "title", "default", "examples", "discriminator", "minLength", "maxLength", "uniqueItems"}


class _NoStrictFormError(Exception):
    pass


def strict_form(schema: Schema) -> Schema | None:
    """Return `schema` with every default spelt out, or None where OpenAI's strict mode cannot express it.

    Strict mode has no optional field. The usual stand-in, null, would be invalid here, so each field is required.
    """
    try:
        strict = _converted(schema)
    except _NoStrictFormError:
        return None
    return strict if strict.get("type") == "object" and "anyOf" not in strict else None


def _converted(schema: Schema) -> Schema:
    if "$ref" in schema:
        return {"$ref": schema["$ref"]}
    strict: Schema = {}
    for keyword, value in schema.items():
        if keyword in _KEPT:
            strict[keyword] = value
        elif keyword == "const":
            strict["enum"] = [value]
        elif keyword in ("oneOf", "anyOf"):
            strict["anyOf"] = [_converted(option) for option in value]
        elif keyword in ("properties", "$defs"):
            strict[keyword] = {name: _converted(member) for name, member in value.items()}
        elif keyword == "items":
            strict[keyword] = _converted(value)
        elif keyword not in (*_DROPPED, "required", "additionalProperties"):
            raise _NoStrictFormError
    if schema.get("type") == "object":
        strict |= {"required": _all_fields(schema), "additionalProperties": False}
    if not strict.keys() & {"type", "anyOf"}:
        raise _NoStrictFormError
    return strict


def _all_fields(schema: Schema) -> list[str]:
    """To require a field loses nothing only where its default can be written down."""
    if "properties" not in schema or isinstance(schema.get("additionalProperties"), dict):
        raise _NoStrictFormError
    for name, field in schema["properties"].items():
        takes_null = {"type": "null"} in field.get("anyOf", ())
        if name not in schema.get("required", ()) and field.get("default") is None and not takes_null:
            raise _NoStrictFormError
    return list(schema["properties"])


@dataclass(frozen=True)
class Sampling:
    """These settings say how a model is asked."""

    model: str
    n: int
    parameters: dict[str, Any]  # Sent with every request: temperature, max_tokens and the like.
    json_schema: bool
    system_prompt: str | None = None
    api: str = "chat"

    def stamp(self) -> dict[str, str]:
        """Return what a finished group records, and what must be the same for a run to resume."""
        system = {"system_prompt": self.system_prompt} if self.system_prompt else {}
        api = {} if self.api == "chat" else {"api": self.api}
        return {
            "model": self.model,
            "response_format": "json_schema" if self.json_schema else "text",
            "sampling": json.dumps({"n": self.n, **self.parameters, **system, **api}, sort_keys=True),
        }

    def opening_messages(self, task: Record) -> list[dict[str, Any]]:
        """Return any system message, and the question of `task`."""
        system = [{"role": "system", "content": self.system_prompt}] if self.system_prompt else []
        return [*system, {"role": "user", "content": task["question"]}]

    def request_fields(self, task: Record, rollout: int) -> dict[str, Any]:
        """Return all that is sent but the model and the messages, for the `task`'s rollout of this number, from 0."""
        fields = with_own_seed(self.parameters, rollout_name(task["task_id"], rollout))
        if self.json_schema:
            fields["response_format"] = {"type": "json_schema", "json_schema": schema_for(task)}
        return fields


def schema_for(task: Record) -> dict[str, Any]:
    """Return the schema of the rules of `task`, as a response format holds it. It is `strict` where it can be."""
    identity = info_field(task, "benchmark")
    return _schema_for(json.dumps(rules_of(identity) if identity else default_rules(Settings())))


@cache
def _schema_for(rules: str) -> dict[str, Any]:
    schema = load_rules(json.loads(rules)).language.json_schema()
    strict = strict_form(schema)
    return {"name": "strategy", "schema": strict or schema, "strict": strict is not None}
