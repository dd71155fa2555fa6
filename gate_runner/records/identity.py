"""What made a task or a result: the version, the data and the settings."""

import json
from collections.abc import Mapping
from typing import Any

import pyarrow as pa

from gate_runner.errors import GateRunnerError, quoted, require_integer

FORMAT_VERSION = 1
IDENTITY_TYPE = pa.struct(
    {
        "format_version": pa.int32(),
        "version": pa.string(),
        "dataset": pa.string(),
        "data_hash": pa.string(),
        "seed": pa.int64(),
        "windows": pa.int32(),
        "window_days": pa.int32(),
        "rules": pa.string(),
        "rule_overrides": pa.string(),
        "difficulty": pa.float64(),
        "blind": pa.bool_(),
    }
)
# What can change a task or its score. The hash is last, so that a message names the setting behind it first.
SETTINGS = ("dataset", "seed", "windows", "window_days", "rules", "rule_overrides", "difficulty", "data_hash")

Identity = Mapping[str, Any]


def readable_identity(identity: object) -> Identity:
    if not isinstance(identity, Mapping):
        raise GateRunnerError(f"benchmark must be the object that a task carries, not {quoted(identity)}")
    if require_integer("benchmark.format_version", identity.get("format_version"), 1) > FORMAT_VERSION:
        raise GateRunnerError(
            f"this is format {identity['format_version']}, from a later Gate Runner: upgrade to read it"
        )
    return identity


def first_difference(one: Identity, other: Identity, names: tuple[str, ...] = SETTINGS) -> str | None:
    return next((name for name in names if one.get(name) != other.get(name)), None)


def require_same_settings(made_with: Identity, scored_with: Identity) -> None:
    if name := first_difference(made_with, scored_with):
        raise GateRunnerError(
            f"the task was made with {name} {quoted(made_with.get(name), 200)} but is scored with "
            f"{quoted(scored_with[name], 200)}: use the task's own data and settings"
        )


def rules_of(identity: Identity) -> dict[str, Any]:
    """The `rules` argument that rebuilds an identity's rule set, with no need for the TOML file behind it."""
    return {"base": identity["rules"], **json.loads(identity["rule_overrides"] or "{}")}
