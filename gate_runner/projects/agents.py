"""In a project, an agent may read a brief, study, backtest, list trials, and propose.

It names no file, so none of its text is ever taken for a path. No reply holds a sealed number or a look's outcome.
"""

import json
import math
import sys
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import polars as pl

from gate_runner._runtime.kernels import median
from gate_runner.analysis.tear_sheets.plots import without_stubs
from gate_runner.analysis.tear_sheets.sheet import TearSheet
from gate_runner.analysis.tear_sheets.tables import QUANTILE_COLUMNS
from gate_runner.errors import GateRunnerError, quoted, require_choice, require_integer
from gate_runner.grading.rewards import MAX_SHARPE
from gate_runner.grading.sharpe import shape_of
from gate_runner.ingest.sheet import ReadOptions
from gate_runner.languages.base import Written
from gate_runner.languages.factor.brief import language_section
from gate_runner.languages.factor.portfolios import Portfolios
from gate_runner.languages.program.sandbox import ProgramError, SandboxError
from gate_runner.languages.program.strategy import is_program
from gate_runner.markets.fields import Fields
from gate_runner.projects import studies
from gate_runner.projects.arguments import MAX_NOTE, checked_text
from gate_runner.projects.backtests import parsed_strategy, strategy_key
from gate_runner.projects.looks import Holdout, Looks
from gate_runner.projects.project import Project
from gate_runner.projects.trials import FIGURES, Trial
from gate_runner.tools.session import Session, reply_text
from gate_runner.tools.study import Outcomes
from gate_runner.tools.tool import (
    Figures,
    Schema,
    Tool,
    results_in_place,
    strategy_schema,
    trials_schema,
    unclaimed_strategy,
)

MAX_TRIALS_A_CALL = 64
_MAX_LISTED = 100
_USUALLY_LISTED = 20
_MAX_GROUPS_SHOWN = 24
_FIFTHS = 5
_ORDERS = ("best", "latest")

_NOTE = {"note": {"type": "string", "description": "Why, in a sentence or two. The project's owner reads it."}}
_CLAIM = {
    "claim": {"type": "number", "description": f"The Sharpe ratio that you expect, from 0 to {MAX_SHARPE:g}."},
    "expected_sharpe": {"type": "number", "description": "Another name for claim, as an episode's answer has it."},
}
_PROGRAM: dict[str, Schema] = {
    "source": {"type": "string", "description": "A Python program, in place of signal."},
    **{name: {"type": "object"} for name in ("columns", "parameters")},
    **{name: {"type": "integer"} for name in ("horizon", "train_days", "refit_days")},
}
_PROGRAMS_SECTION = """## Programs
In place of "signal", a strategy may have "source", which is the text of a Python program that runs in a sandbox \
and is only ever sent the past. It defines predict(past, model), which returns the signal as a dict by symbol. \
It may define fit(past, **parameters), whose result is model. With no fit, model is the dict of parameters.
past["panel"] is a long Polars frame of date, symbol, the fields and your columns, up to the close of the decision. \
past["today"] is its last date. In fit, the panel also has target: the total return over horizon sessions from the \
fill, which is null until it is known.
Optional keys: "columns" (formulas by name), "parameters" (an object), "horizon" (21), "train_days" (504, before the \
first fit) and "refit_days" (252). NumPy and Polars can be imported, and scikit-learn if it is installed. To study a \
program, give its JSON, with no portfolio, as a signal's text."""
_LISTING: dict[str, Schema] = {
    "order": {"type": "string", "enum": list(_ORDERS), "description": "By default best."},
    "limit": {"type": "integer", "description": f"How many: by default {_USUALLY_LISTED}, up to {_MAX_LISTED}."},
}


class AgentTools(Session):
    """An agent works in a project through this session. The project's ledger is the only count of its trials.

    Args:
        project: Its author is the agent, and its budget is the agent's.
        blind: Show no date or symbol.
        tools: The tools to offer, which are `PROJECT_TOOLS` by default. A tool records its own trials in the ledger.
        chat_calls: The most calls, for a chat that opens with the brief. After them, only `propose` is answered.
    """

    def __init__(
        self, project: Project, blind: bool = False, tools: Sequence[Tool] = (), *, chat_calls: int | None = None
    ) -> None:
        calls = sys.maxsize if chat_calls is None else chat_calls
        super().__init__(tools or PROJECT_TOOLS, project.simulator.engine.vocabulary.portfolios, calls)
        self.project = project
        self.blind = blind
        self._is_chat = chat_calls is not None

    @property
    def tools(self) -> list[Schema]:
        return [tool for tool in super().tools if not (self._is_chat and tool["function"]["name"] == "brief")]

    @property
    def fields(self) -> Fields:
        return self.project.simulator.panel.fields

    @property
    def trials_used(self) -> int:
        with self.project.ledger.reading() as view:
            return view.trial_count(self.project.author)

    def brief(self) -> str:
        """Return the task, the market and the language."""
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
            "The owner tests a proposal on later rows. It is confirmed if its return, less its beta to each benchmark, "
            f"is significantly above 0. {_power(project.seal.looks())} "
            "With c your claim and s its Sharpe ratio there, after costs, the claim "
            "scores c x s - c^2 / 2. On average that is greatest when c is your honest expectation of s.",
            "",
            language_section(simulator.engine.vocabulary),
            f"This shows the form, and is no advice:\n{example}",
            *(["", _PROGRAMS_SECTION] if self._has_sandbox() else []),
        ]
        return "\n".join(lines)

    def call(self, name: str, arguments: Mapping[str, Any] | str) -> str:
        """Run the tool of this `name`, and return JSON text. A mistake gets an `error`, and uses no trial."""
        with self._lock:
            if not self._take_call() and name != "propose":
                return json.dumps({"error": "no call is left but propose"})
        try:
            # Servers send no text at all for a call with no argument.
            text = (arguments or "{}") if isinstance(arguments, str) else json.dumps(arguments)
            tool, written = self.read_call(name, text)
            given = {key: value for key, value in written.items() if value is not None}
            known = tool.parameters(self.portfolios)
            if given.keys() - known.keys() or set(tool.required) - given.keys():
                takes = ", ".join(key + " (optional)" * (key not in tool.required) for key in known) or "no argument"
                raise GateRunnerError(f"{name} takes {takes}, not {quoted(list(given), 80)}")
            self.project.refresh()
            self._checked_charge(tool, given, self._trials_left(), "propose a strategy, or stop")
            reply = tool.run(self, **given)
            return reply_text(reply if self.project.budget is None else reply | {"trials_left": self._trials_left()})
        except GateRunnerError as error:
            return reply_text({"error": str(error)})

    def _has_sandbox(self) -> bool:
        sandbox = self.project.simulator.runner.sandbox
        try:
            sandbox.require()
        except SandboxError:
            return False
        return sandbox.kind != "none"

    def _trials_left(self) -> int:
        return sys.maxsize if self.project.budget is None else max(0, self.project.budget - self.trials_used)

    def _study(self, signals: object, note: str = "") -> Figures:
        project = self.project
        checked_text("note", note, MAX_NOTE)
        outcomes = Outcomes.of(self.fields, project.terms.periods_per_year, 1, None)
        read = [self._signal(text) for text in _items("signals", signals)]
        valid = [signal for signal in read if not isinstance(signal, str)]
        project.require_budget([signal.key for signal in valid])
        measured = iter(studies.studied(valid, outcomes, project.simulator))
        results = [signal if isinstance(signal, str) else next(measured) for signal in read]

        def record(done: list[studies.Studied]) -> list[Figures]:
            sheet = project.record_studies(done, outcomes, note)
            with project.ledger.reading() as view:
                numbers = view.numbers_of([result.new.trial.key for result in done])
            return [self._studied(sheet, numbers[result.new.trial.key]) for result in done]

        return {"results": results_in_place(results, record)}

    def _signal(self, text: object) -> studies.StudySubject | str:
        if (
            isinstance(text, str)
            and text.lstrip().startswith("{")
            and isinstance(text := unclaimed_strategy(text), str)
        ):
            return text
        if isinstance(text, dict) and is_program(text):
            if isinstance(text := self._strategy({"portfolio": studies.ANY_PORTFOLIO} | text), str):
                return text
        elif not isinstance(text, str):
            return "a signal must be text"
        try:
            return studies.read_signal(None, text, self.project.simulator, 1, ReadOptions())
        except GateRunnerError as error:
            return str(error)

    def _studied(self, sheet: TearSheet, trial: int) -> Figures:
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

    def _backtest(self, strategies: object, note: str = "") -> Figures:
        def tested(valid: list[Written]) -> list[Figures]:
            project = self.project
            project.require_budget([strategy_key(parsed_strategy("", one, project.simulator)) for one in valid])
            formulas = [one for one in valid if not is_program(one)]
            records = iter(project.backtest(formulas, note=note).to_pylist() if formulas else ())
            return [
                self._tested_program(one, note) if is_program(one) else self._tested(next(records)) for one in valid
            ]

        return {"results": results_in_place([self._strategy(one) for one in _items("strategies", strategies)], tested)}

    def _tested_program(self, strategy: Written, note: str) -> Figures:
        try:
            return self._tested(self.project.backtest([strategy], note=note).to_pylist()[0])
        except ProgramError as error:
            return {"error": str(error)}

    def _strategy(self, written: object) -> Written | str:
        if isinstance(strategy := unclaimed_strategy(written), str):
            return strategy
        if is_program(strategy):
            # The mark stays with the program, so that the owner's `confirm` treats it as the agent's too.
            strategy |= {"agent": "blind" if self.blind else "sighted"}
        try:
            parsed_strategy("the strategy", strategy, self.project.simulator)
        except GateRunnerError as error:
            return str(error)
        return strategy

    def _tested(self, record: Figures) -> Figures:
        with self.project.ledger.reading() as view:
            (trial,) = view.trials([record["trial"]])
        figures = {**_cap_warning(trial), "trial": trial.number, **_figures(record)}
        if caps := trial.cap_report:
            figures |= {name: _rounded(value, 3) for name, value in caps.figures.items()}
        if record["sharpe"] is None:
            return figures | {"warning": "it hardly trades: its signal may be null, or need more history than there is"}
        cash = self.project.simulator.cash
        returns = self.project.returns([record["trial"]])[1].to_numpy() - (0.0 if cash is None else cash)
        fifths = np.array_split(returns[~np.isnan(returns)], _FIFTHS)
        scale = math.sqrt(self.project.terms.periods_per_year)
        return figures | {"sharpe_by_fifth": [_rounded(scale * float(shape_of(part).sharpe)) for part in fifths]}

    def _trials(self, order: object = "best", limit: object = _USUALLY_LISTED) -> Figures:
        count = require_integer("limit", limit, 1, _MAX_LISTED)
        is_ranked = require_choice("order", order, _ORDERS) == "best"
        status = self.project.status()
        numbers = status.ranking["trial"][:count].to_pylist() if is_ranked else range(status.trials, 0, -1)[:count]
        with self.project.ledger.reading() as view:
            listed = [self._listed(record) for record in view.trials(numbers)]
        return {"count": status.trials, "luck_sharpe": _rounded(status.luck_sharpe), "trials": listed}

    def _listed(self, trial: Trial) -> Figures:
        """Return a `trial` as the agent may see it. Others' names and notes may hold dates and symbols."""
        is_shown = not self.blind or trial.author == self.project.author
        tried = trial.description if is_shown else trial.blind_description
        note = {"note": trial.note} if is_shown and trial.note else {}
        return {
            "trial": trial.number,
            "kind": trial.kind,
            "tried": tried,
            **_cap_warning(trial),
            **_figures(trial.figures),
            **note,
        }

    def _propose(self, strategy: object, claim: Any = None, expected_sharpe: Any = None, note: str = "") -> Figures:
        if (claim is None) == (expected_sharpe is None):
            raise GateRunnerError("give your claim once, as claim")
        if isinstance(written := self._strategy(strategy), str):
            raise GateRunnerError(written)
        return {"proposal": self.project.propose([written], expected_sharpe if claim is None else claim, note=note)}


def _strategy_schema(portfolios: Portfolios) -> Schema:
    """Return the schema of a strategy that has either a signal or a program."""
    schema = strategy_schema(portfolios)
    return schema | {"properties": schema["properties"] | _PROGRAM, "required": ["portfolio"]}


# A repeat is free, so these tools have no charge of their own: the ledger checks the budget as it records their trials.
PROJECT_TOOLS = (
    Tool(
        "brief",
        "Get the task, the market's fields and the language of signals. It is free.",
        lambda session: {"brief": session.brief()},
        lambda _: {},
    ),
    Tool(
        "study",
        "Test signals before costs. For each: the rank correlation with later returns (ic) and its t, by horizon, by "
        "year and within groups; each fifth's return over the mean, in bp; turnover; and the earlier trials that it is "
        "most like.",
        AgentTools._study,
        lambda _: {"signals": trials_schema({"type": "string"}), **_NOTE},
        ("signals",),
    ),
    Tool(
        "backtest",
        "Backtest strategies, after costs. For each: its Sharpe ratio, that for each fifth of the period, and that of "
        "what is left after its beta to the benchmark (residual_sharpe); its turnover a year and its deepest drawdown. "
        "With caps or hedges: the share of rebalances at which each cap was binding, the share of the size that was "
        "kept, and the mean exposures that were left.",
        AgentTools._backtest,
        lambda portfolios: {"strategies": trials_schema(_strategy_schema(portfolios)), **_NOTE},
        ("strategies",),
    ),
    Tool(
        "trials",
        "List the trials that anyone has made, and the Sharpe ratio that luck would reach in so many. It is free.",
        AgentTools._trials,
        lambda _: _LISTING,
    ),
    Tool(
        "propose",
        "Record a strategy and your claim, for the project's owner to test on the sealed dates. You are not told how "
        "it does.",
        AgentTools._propose,
        lambda portfolios: {"strategy": _strategy_schema(portfolios), **_CLAIM, **_NOTE},
        ("strategy",),
    ),
)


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


def _items(name: str, items: object) -> list[object]:
    if not isinstance(items, list) or not 0 < len(items) <= MAX_TRIALS_A_CALL:
        raise GateRunnerError(f"{name} must be a list of 1 to {MAX_TRIALS_A_CALL} items")
    return items


def _cap_warning(trial: Trial) -> Figures:
    line = trial.cap_report and trial.cap_report.first_line
    return {"warning": line} if line else {}


def _figures(record: Figures) -> Figures:
    return {
        name: _rounded(record[name], 3 if name in ("ic", "annual_return") else 2)
        for name in FIGURES
        if record.get(name) is not None
    }


def _rounded(value: float | None, digits: int = 2) -> float | None:
    return None if value is None else round(value, digits) + 0.0
