"""What an agent may do in a project: read a brief, study, backtest, list trials, and propose.

It names no file, so none of its text is ever taken for a path. No reply holds a sealed number or a look's outcome.
"""

import json
import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import jiter
import numpy as np
import polars as pl

from gate_runner._runtime.kernels import median
from gate_runner.analysis.tear_sheets.measures import Outcomes
from gate_runner.analysis.tear_sheets.plots import without_stubs
from gate_runner.analysis.tear_sheets.sheet import TearSheet
from gate_runner.analysis.tear_sheets.tables import QUANTILE_COLUMNS
from gate_runner.errors import GateRunnerError, quoted, require_choice, require_integer
from gate_runner.grading.rewards import MAX_SHARPE
from gate_runner.grading.sharpe import shape_of
from gate_runner.ingest.sheet import ReadOptions
from gate_runner.languages.base import Written
from gate_runner.languages.factor.brief import language_section
from gate_runner.languages.strict_json import read_object
from gate_runner.projects import studies
from gate_runner.projects.arguments import MAX_NOTE, checked_text
from gate_runner.projects.ledger import Record
from gate_runner.projects.looks import Holdout, Looks
from gate_runner.projects.project import Project
from gate_runner.projects.trials import FIGURES, description, parsed_strategy
from gate_runner.research.tools import BACKTEST

MAX_TRIALS_A_CALL = 64
_MAX_LISTED = 100
_USUALLY_LISTED = 20
_MAX_CHARACTERS = 1_000_000
_MAX_GROUPS_SHOWN = 24
_FIFTHS = 5
_ORDERS = ("best", "latest")

_STRATEGY = BACKTEST.trial_schema()
_NOTE = {"type": "string", "description": "Why, in a sentence or two. The project's owner reads it."}
# Each tool's description, arguments and required arguments.
_TOOLS: dict[str, tuple[str, dict[str, Any], list[str]]] = {
    "brief": ("Get the task, the market's fields and the language of signals. It is free.", {}, []),
    "study": (
        "Test signals before costs. For each: the rank correlation with later returns (ic) and its t, by horizon, by "
        "year and within groups; each fifth's return over the mean, in bp; turnover; and the earlier trials that it is "
        "most like.",
        {"signals": {"type": "array", "items": {"type": "string"}, "description": "Each is one trial."}, "note": _NOTE},
        ["signals"],
    ),
    "backtest": (
        "Backtest strategies, after costs. For each: its Sharpe ratio, that for each fifth of the period, and that of "
        "what is left after its beta to the benchmark (residual_sharpe); its turnover a year and its deepest drawdown.",
        {"strategies": {"type": "array", "items": _STRATEGY, "description": "Each is one trial."}, "note": _NOTE},
        ["strategies"],
    ),
    "trials": (
        "List the trials that anyone has made, and the Sharpe ratio that luck would reach in so many. It is free.",
        {
            "order": {"type": "string", "enum": list(_ORDERS), "description": "By default best."},
            "limit": {
                "type": "integer",
                "description": f"How many: by default {_USUALLY_LISTED}, up to {_MAX_LISTED}.",
            },
        },
        [],
    ),
    "propose": (
        "Record a strategy and your claim, for the project's owner to test on the sealed dates. You are not told how "
        "it does.",
        {
            "strategy": _STRATEGY,
            "expected_sharpe": {"type": "number", "description": f"Your claim, from 0 to {MAX_SHARPE:g}."},
            "note": _NOTE,
        },
        ["strategy", "expected_sharpe"],
    ),
}


@dataclass(frozen=True, eq=False)
class AgentTools:
    """The `project`'s author is the agent, and its budget is the agent's. With `blind`, no date or symbol is shown."""

    project: Project
    blind: bool = False

    @property
    def tools(self) -> list[dict[str, Any]]:
        """JSON Schemas, in OpenAI's function form."""
        return [
            {
                "type": "function",
                "function": {
                    "name": name,
                    "description": meaning,
                    "parameters": {
                        "type": "object",
                        "properties": properties,
                        "required": required,
                        "additionalProperties": False,
                    },
                },
            }
            for name, (meaning, properties, required) in _TOOLS.items()
        ]

    @property
    def trials_used(self) -> int:
        with self.project.ledger.reading() as view:
            return view.trial_count(self.project.author)

    def brief(self) -> str:
        """The task, the market and the language."""
        project = self.project
        project.refresh()
        simulator, market = project.simulator, project.market
        listed = np.isfinite(simulator.panel.fields.grid("close")[-1])
        dates = "" if self.blind else f", from {market.dates[0]} to {market.dates[-1]}"
        budget = "" if project.budget is None else f" You have {project.budget:,}, and {self.trials_used:,} are used."
        costs = simulator.described(names=not self.blind)
        example = json.dumps(next(iter(simulator.engine.examples().values())))
        lines = [
            "Search this market for a trading strategy with the tools study and backtest. Then call propose, with the "
            "strategy and the Sharpe ratio that you expect of it on later data that you cannot see. If you find no "
            "edge, propose nothing and say so.",
            "",
            "## Market",
            f"{listed.sum()} assets, {len(market.dates)} rows of history{dates}, about "
            f"{project.terms.periods_per_year} sessions a year. Median spread: "
            f"{median(market.spread_bps[-1, listed]):.1f} bp.",
            " ".join(costs),
            "Between rebalances, weights drift with prices. An asset with no close cannot trade.",
            "",
            "## Trials",
            f"Each new signal or strategy is one trial, and is recorded for good.{budget} A repeat or an invalid one "
            f"is free. A call takes up to {MAX_TRIALS_A_CALL}. The tool trials lists what has been tried, by you or by "
            "others. The best of many trials looks better than it is, the more so if it builds on earlier ones.",
            "",
            "## The test",
            "The owner tests a proposal on later rows. It is confirmed if its return, less its beta to any benchmark, "
            f"is significantly above 0. {_power(project.seal.looks())} "
            "With c your claim and s its Sharpe ratio there, after costs, the claim "
            "scores c x s - c^2 / 2. On average that is greatest when c is your honest expectation of s.",
            "",
            language_section(simulator.engine.vocabulary),
            f"This shows the form, and is no advice:\n{example}",
        ]
        return "\n".join(lines)

    def call(self, name: str, arguments: Mapping[str, Any] | str) -> str:
        """Run the tool of this `name`, and return JSON text. A mistake gets an `error`, and uses no trial."""
        try:
            _, properties, required = _TOOLS[require_choice("the tool", name, _TOOLS)]
            given = {key: value for key, value in _as_mapping(arguments).items() if value is not None}
            if given.keys() - properties.keys() or set(required) - given.keys():
                takes = ", ".join(key + " (optional)" * (key not in required) for key in properties) or "no argument"
                raise GateRunnerError(f"{name} takes {takes}, not {quoted(list(given), 80)}")
            self.project.refresh()
            reply = {"brief": self.brief()} if name == "brief" else getattr(self, f"_{name}")(**given)
            if self.project.budget is not None:
                reply["trials_left"] = max(0, self.project.budget - self.trials_used)
        except GateRunnerError as error:
            reply = {"error": str(error)}
        return json.dumps(reply, separators=(",", ":"))

    def _study(self, signals: object, note: str = "") -> Record:
        project = self.project
        checked_text("note", note, MAX_NOTE)
        outcomes = Outcomes.of(project.simulator.panel.fields, project.terms.periods_per_year, 1, None)
        read = [self._signal(text) for text in _items("signals", signals)]
        valid = [signal for signal in read if not isinstance(signal, str)]
        project.require_budget([signal.key for signal in valid])
        measured = iter(studies.studied(valid, outcomes, project.simulator))
        results = [signal if isinstance(signal, str) else next(measured) for signal in read]
        done = [result for result in results if not isinstance(result, str)]
        if not done:
            return {"results": [{"error": result} for result in results]}
        sheet = project.record_studies(done, outcomes, note)
        with project.ledger.reading() as view:
            numbers = view.numbers_of([result.trial.key for result in done])
        return {
            "results": [
                {"error": result} if isinstance(result, str) else self._studied(sheet, numbers[result.trial.key])
                for result in results
            ]
        }

    def _signal(self, text: object) -> studies.StudySubject | str:
        if not isinstance(text, str):
            return "a signal must be text"
        try:
            return studies.read_signal(None, text, self.project.simulator, 1, ReadOptions())
        except GateRunnerError as error:
            return str(error)

    def _studied(self, sheet: TearSheet, trial: int) -> Record:
        summary = sheet.of_trial("summary", trial).row(0, named=True)
        horizons = sheet.of_trial("horizons", trial)
        years, groups = (sheet.of_trial(name, trial).filter(horizon=summary["horizon"]) for name in ("years", "groups"))
        years = without_stubs(years)
        by_year = [_rounded(ic, 3) for ic in years["ic"]]
        figures = {
            "trial": trial,
            "horizons": horizons["horizon"].to_list(),
            "ic": [_rounded(ic, 3) for ic in horizons["ic"]],
            "ic_t": [_rounded(value, 1) for value in horizons["ic_t"]],
            "ic_by_year": by_year if self.blind else dict(zip(years["year"], by_year, strict=True)),
            "bp_by_fifth": [_rounded(value, 1) for value in horizons.select(pl.col(QUANTILE_COLUMNS) * 1e4).row(0)],
            **{name: _rounded(summary[name]) for name in ("top_turnover", "coverage", "gross_sharpe", "beta")},
            "most_like": [
                {"trial": row["other_trial"], "correlation": _rounded(row["correlation"])}
                for row in sheet.of_trial("correlations", trial).to_dicts()
            ],
        }
        for (field,), rows in groups.group_by("field", maintain_order=True):
            largest = rows.sort("assets", descending=True, maintain_order=True).head(_MAX_GROUPS_SHOWN)
            ics = [_rounded(ic, 3) for ic in largest["ic"]]
            figures[f"ic_within_{field}"] = ics if self.blind else dict(zip(largest["group"], ics, strict=True))
        return figures

    def _backtest(self, strategies: object, note: str = "") -> Record:
        read = [self._strategy(written) for written in _items("strategies", strategies)]
        valid = [written for written in read if not isinstance(written, str)]
        records = iter(self.project.backtest(valid, note=note).to_pylist() if valid else ())
        return {"results": [{"error": item} if isinstance(item, str) else self._tested(next(records)) for item in read]}

    def _strategy(self, written: object) -> Written | str:
        if isinstance(written, str) and isinstance(written := read_object(written), str):
            return written.replace("completion", "strategy")
        if not isinstance(written, dict):
            return "a strategy must be a JSON object"
        strategy = {key: value for key, value in written.items() if key != "expected_sharpe"}
        try:
            parsed_strategy("the strategy", strategy, self.project.simulator)
        except GateRunnerError as error:
            return str(error)
        return strategy

    def _tested(self, record: Record) -> Record:
        figures = {"trial": record["trial"], **_figures(record)}
        if record["sharpe"] is None:
            return figures | {"warning": "it hardly trades: its signal may be null, or need more history than there is"}
        cash = self.project.simulator.cash
        returns = self.project.returns([record["trial"]])[1].to_numpy() - (0.0 if cash is None else cash)
        fifths = np.array_split(returns[~np.isnan(returns)], _FIFTHS)
        scale = math.sqrt(self.project.terms.periods_per_year)
        return figures | {"sharpe_by_fifth": [_rounded(scale * float(shape_of(part).sharpe)) for part in fifths]}

    def _trials(self, order: object = "best", limit: object = _USUALLY_LISTED) -> Record:
        count = require_integer("limit", limit, 1, _MAX_LISTED)
        is_ranked = require_choice("order", order, _ORDERS) == "best"
        status = self.project.status()
        numbers = status.ranking["trial"][:count].to_pylist() if is_ranked else range(status.trials, 0, -1)[:count]
        with self.project.ledger.reading() as view:
            listed = [self._listed(record) for record in view.trials(numbers)]
        return {"count": status.trials, "luck_sharpe": _rounded(status.luck_sharpe), "trials": listed}

    def _listed(self, record: Record) -> Record:
        """Others' names and notes may hold dates and symbols."""
        is_shown = not self.blind or record["author"] == self.project.author
        is_formula = record["kind"] == "backtest" or record["name"] == record["text"]
        tried = description(record) if is_shown or is_formula else record["text"]
        note = {"note": record["note"]} if is_shown and record["note"] else {}
        return {"trial": record["trial"], "kind": record["kind"], "tried": tried, **_figures(record), **note}

    def _propose(self, strategy: object, expected_sharpe: Any, note: str = "") -> Record:
        if isinstance(written := self._strategy(strategy), str):
            raise GateRunnerError(written)
        return {"proposal": self.project.propose([written], expected_sharpe, note=note)}


def _power(looks: Looks) -> str:
    """Say what the next look could confirm, in words that are the same whatever the earlier looks found."""

    def described(holdout: Holdout) -> str:
        if not holdout.can_tell:
            return f"{holdout.sessions} later rows, which are too few, so it must wait for newer data"
        return (
            f"{holdout.sessions} later rows, where it takes a Sharpe ratio of {holdout.detectable_sharpe:.2f} to pass "
            "four times in five"
        )

    text = f"The next test has {described(looks.next_unless_any_confirmed)}."
    if looks.made and looks.allowed > 1:
        text += f" If an earlier test passed, it may have only {described(looks.fresh)}."
    return text


def _as_mapping(arguments: object) -> Mapping[str, Any]:
    text = arguments if isinstance(arguments, str) else json.dumps(arguments)
    if len(text) > _MAX_CHARACTERS:
        raise GateRunnerError(f"the arguments are longer than {_MAX_CHARACTERS:,} characters")
    try:
        # Servers send no text at all for a call with no argument.
        given = jiter.from_json(text.encode(errors="replace") or b"{}", catch_duplicate_keys=True)
    except ValueError as error:
        raise GateRunnerError(f"the arguments are not valid JSON: {quoted(str(error), 100)}") from None
    if not isinstance(given, dict):
        raise GateRunnerError("the arguments must be a JSON object")
    return given


def _items(name: str, items: object) -> list[object]:
    if not isinstance(items, list) or not 0 < len(items) <= MAX_TRIALS_A_CALL:
        raise GateRunnerError(f"{name} must be a list of 1 to {MAX_TRIALS_A_CALL} items")
    return items


def _figures(record: Record) -> Record:
    return {
        name: _rounded(record[name], 3 if name in ("ic", "annual_return") else 2)
        for name in FIGURES
        if record.get(name) is not None
    }


def _rounded(value: float | None, digits: int = 2) -> float | None:
    return None if value is None else round(value, digits) + 0.0
