"""How a report's figures are written, on the page and in the terminal alike."""

import math
from collections.abc import Mapping
from typing import Any

from gate_runner.analysis.contents import MOST_MODELS_ALL_PAIRED
from gate_runner.records.identity import Identity, later_settings

TOO_LITTLE_DATA = "too little independent data for an interval"
_FORMATS = {"pass_rate": "{:.1%}", "pass_rate_gap": "{:+.1%}", "reward": "{:.3f}", "reward_gap": "{:+.3f}"}


def figure(row: Mapping[str, Any], name: str) -> str:
    return _FORMATS[name].format(row[name])


def interval(row: Mapping[str, Any], name: str) -> str:
    if row[f"{name}_low"] is None:
        # Where another figure of the row has an interval, there is enough data, and this one is simply constant.
        has_another = any(key.endswith("_low") and value is not None for key, value in row.items())
        return "same on every task" if has_another else "no interval"
    return " to ".join(_FORMATS[name].format(row[f"{name}_{end}"]) for end in ("low", "high"))


def settings_line(identity: Identity) -> str:
    words = "{dataset}, {rules} rules, {windows} windows of {window_days} sessions, seed {seed}".format(**identity)
    if identity["rule_overrides"]:
        words += f", overrides {identity['rule_overrides']}"
    if identity["difficulty"] is not None:
        words += f", difficulty {identity['difficulty']:g}"
    blind = ", blind briefs" if identity["blind"] else ""
    later = "".join(f", {_setting(name, value)}" for name, value in later_settings(identity).items())
    return f"{words}{blind}{later}; data {identity['data_hash']}, Gate Runner {identity['version']}"


def count(row: Mapping[str, Any], name: str) -> str | None:
    return None if row[name] is None else f"{row[name]:,.0f}"


def suite_label(row: Mapping[str, Any]) -> str | None:
    return f"{row['suite']} (partial)" if row["partial"] else row["suite"]


def pairs_note(models: int, pairs: int) -> str:
    """Nothing, unless pairs were left out for their number."""
    if models <= MOST_MODELS_ALL_PAIRED or pairs == math.comb(models, 2):
        return ""
    return "Neighbours in rank are compared, and any models that --compare names."


def _setting(name: str, value: object) -> str:
    if name == "has_secret":
        return "private markets (made with a secret)"
    return name.replace("_", " ") + ("" if value is True else f" {value}")
