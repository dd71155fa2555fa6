"""A record's *identity* is the version, the data and the settings that made it."""

import json
from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Any, get_args

import pyarrow as pa

from gate_runner import __version__
from gate_runner.datasets.catalog import USER_DATASET
from gate_runner.errors import GateRunnerError, quoted, require_integer
from gate_runner.markets.dataset import Dataset
from gate_runner.scoring.rules import Rules
from gate_runner.settings import DECLARATIONS, Settings

FORMAT_VERSION = 4
# Each of these names means other data from a format on. Earlier records' data has the name that follows.
_RENAMED = (("ecb_fx_recent", 3, "ecb_fx_recent_spot"), ("wild", 4, "wild_v1"))
# Every identity starts with these.
_FIRST_FIELDS = {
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
_ARROW_TYPES = {str: pa.string(), int: pa.int64(), float: pa.float64(), bool: pa.bool_()}
_RECORDED = [setting for setting in DECLARATIONS.values() if setting.is_recorded]
# Any other setting is recorded only where it is not the default.
_LATER_FIELDS = {
    setting.name: _ARROW_TYPES[(get_args(setting.written_as) or [setting.written_as])[0]]
    for setting in _RECORDED
    if setting.name not in _FIRST_FIELDS
} | {"has_secret": pa.bool_()}
_FIELDS = _FIRST_FIELDS | _LATER_FIELDS | {"notes": pa.string()}
_CHANGE_NO_SCORE = ("format_version", "version", "blind", "notes")
# What can change a task or its score. The hash is last, so that a message names the setting behind it first.
SETTINGS = (*(name for name in _FIELDS if name not in (*_CHANGE_NO_SCORE, "data_hash")), "data_hash")
SETTINGS_BUT_FORMAT = tuple(name for name in SETTINGS if name != "answer_format")

Identity = Mapping[str, Any]


def identity_of(settings: Settings, dataset: Dataset, rules: Rules) -> dict[str, Any]:
    values = vars(settings) | {
        "has_secret": None if settings.secret_var is None else True,
        "format_version": FORMAT_VERSION,
        "version": __version__,
        "dataset": dataset.name,
        "data_hash": dataset.data_hash,
        "difficulty": dataset.difficulty,
        "rules": rules.name,
        "rule_overrides": rules.overrides,
    }
    later = {name: values[name] for name in _LATER_FIELDS if values[name] != _default(name)}
    notes = {"notes": "\n".join(dataset.notes)} if dataset.notes else {}
    return {name: values[name] for name in _FIRST_FIELDS} | later | notes


def identity_type(names: Iterable[str]) -> pa.StructType:
    """Return the Arrow type of identities that have these fields between them."""
    present = {*_FIRST_FIELDS, *names}
    return pa.struct({name: kind for name, kind in _FIELDS.items() if name in present})


def readable_identity(identity: object) -> Identity:
    """Return a stored `identity` in today's terms. One of a later format is refused."""
    if not isinstance(identity, Mapping):
        raise GateRunnerError(f"benchmark must be the object that a task carries, not {quoted(identity)}")
    if require_integer("benchmark.format_version", identity.get("format_version"), 1) > FORMAT_VERSION:
        raise GateRunnerError(
            f"this is format {identity['format_version']}, from a later Gate Runner: upgrade to read it"
        )
    for name, since, todays_name in _RENAMED:
        if identity["format_version"] < since and identity.get("dataset") == name:
            return {**identity, "dataset": todays_name}
    return identity


def setting_in(identity: Identity, name: str) -> Any:
    """Return a field's value. A setting that the record leaves out has its default."""
    value = identity.get(name)
    return _default(name) if value is None else value


def later_settings(identity: Identity) -> dict[str, Any]:
    """Return what a record says beyond the fields that all have, where it is not the default."""
    return {name: identity[name] for name in _LATER_FIELDS if setting_in(identity, name) != _default(name)}


def notes_in(identity: Identity) -> list[str]:
    """Return the notes on a record's data."""
    return str(identity.get("notes") or "").splitlines()


def first_difference(one: Identity, other: Identity, names: tuple[str, ...] = SETTINGS) -> str | None:
    return next((name for name in names if setting_in(one, name) != setting_in(other, name)), None)


def require_same_settings(made_with: Identity, scored_with: Identity) -> None:
    # A brief does not depend on the answer format, so a task that names none may be scored in either.
    names = SETTINGS if made_with.get("answer_format") else SETTINGS_BUT_FORMAT
    if name := first_difference(made_with, scored_with, names):
        raise GateRunnerError(
            f"the task was made with {name} {quoted(setting_in(made_with, name), 200)} but is scored with "
            f"{quoted(setting_in(scored_with, name), 200)}: use the task's own data and settings"
        )


def rules_of(identity: Identity) -> dict[str, Any]:
    """Return the `rules` argument that rebuilds an identity's rule set, with no need for the TOML file behind it."""
    return {"base": identity["rules"], **json.loads(identity["rule_overrides"] or "{}")}


def settings_of(identity: Identity, given: Settings) -> Settings:
    """Return the settings that made a record.

    Those `given` are kept: a record holds no path, and conflicts must show.
    """
    recorded = {setting.name: setting_in(identity, setting.name) for setting in _RECORDED}
    recorded["rules"] = rules_of(identity)
    if identity["dataset"] == USER_DATASET:
        del recorded["dataset"]
    unset = {name: value for name, value in recorded.items() if getattr(given, name) == DECLARATIONS[name].default}
    return replace(given, **unset)


def _default(name: str) -> Any:
    return DECLARATIONS[name].default if name in _LATER_FIELDS and name in DECLARATIONS else None
