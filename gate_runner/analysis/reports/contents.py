"""This module defines what a report holds, and how its figures are written, on the page and in the terminal alike."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import pyarrow as pa

from gate_runner.analysis.intervals import headline_in
from gate_runner.analysis.reports.claims import BOLD_CLAIM
from gate_runner.grading.rewards import reward_behind
from gate_runner.scoring.identity import Identity, later_settings

# Pairs grow with the square of the models, so beyond this many only neighbours in rank are compared unasked.
MAX_MODELS_ALL_PAIRED = 10


@dataclass(frozen=True)
class ReportContents:
    """These are a report's tables, which the manual describes. One that does not apply has no rows."""

    models: pa.Table
    pairs: pa.Table
    gates: pa.Table
    errors: pa.Table
    edges: pa.Table
    baselines: pa.Table
    warnings: list[str]
    identity: Identity
    claims: pa.Table
    calibration: pa.Table
    traps: pa.Table
    episodes: pa.Table

    @property
    def headline(self) -> str:
        """Return the column of `models` that ranks them."""
        return headline_in(self.models.column_names)

    @property
    def has_claims(self) -> bool:
        """Return whether answers are paid for what they claim, and not by the gates."""
        return not reward_behind(self.models.column_names).reads_gates


TOO_LITTLE_DATA = "too little independent data for an interval"
_FORMATS = {
    **dict.fromkeys(("pass_rate", "oracle_share", "abstention_rate", "false_discovery_rate"), "{:z.1%}"),
    **dict.fromkeys(("bold_claim_rate", "fall_rate", "informed_share"), "{:z.1%}"),
    **dict.fromkeys(("pass_rate_gap", "oracle_share_gap"), "{:+.1%}"),
    **dict.fromkeys(("reward", "growth"), "{:z.3f}"),
    **dict.fromkeys(("reward_gap", "growth_gap"), "{:+.3f}"),
    **dict.fromkeys(("expected_sharpe", "graded_sharpe", "in_sample_sharpe"), "{:z.2f}"),
    **dict.fromkeys(("trials_used", "calls_used"), "{:.1f}"),
    "cost": "{:,.2f}",
}
FALSE_DISCOVERY = f"a claim of {BOLD_CLAIM:g} or more on a market with no live edge"


def figure(row: Mapping[str, Any], name: str) -> str:
    return "-" if row[name] is None else _FORMATS[name].format(row[name])


def sharpe_names(*, knows_truth: bool) -> dict[str, str]:
    """Return what to call each of an answer's three Sharpe ratios."""
    graded = "true" if knows_truth else "realised"
    return {"in_sample_sharpe": "backtest", "expected_sharpe": "claimed", "graded_sharpe": graded}


def interval(row: Mapping[str, Any], name: str) -> str:
    if row[name] is None:
        return "no live edge"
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


def informed_note(models: Sequence[Mapping[str, Any]]) -> str:
    """Return what the informed share means, if these rows of `models` have one, and otherwise ""."""
    if "informed_share" not in models[0]:
        return ""
    return (
        "The informed share is what a script earns of the oracle's growth on the same tasks, when it is given clean "
        "tables and the sensible hypotheses. It is about as much as a model could reach."
    )


def pairs_note(models: int, pairs: int) -> str:
    """Return a note if pairs were left out for their number, and otherwise ""."""
    if models <= MAX_MODELS_ALL_PAIRED or pairs == math.comb(models, 2):
        return ""
    return "Neighbours in rank are compared, and any models that --compare names."


def _setting(name: str, value: object) -> str:
    if name == "has_secret":
        return "private markets (made with a secret)"
    return name.replace("_", " ") + ("" if value is True else f" {value}")
