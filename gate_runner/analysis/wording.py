"""How a report's figures are written, on the page and in the terminal alike."""

from collections.abc import Mapping
from typing import Any

from gate_runner.records.identity import Identity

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
    return f"{words}{blind}; data {identity['data_hash']}, Gate Runner {identity['version']}"
