"""On `desk`, an answer is a program and its claim, or an abstention. This engine runs it on the hidden sessions."""

import hashlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from random import Random
from typing import Any, NamedTuple

import numpy as np
import polars as pl

from gate_runner._runtime.kernels import Floats
from gate_runner._runtime.recent import Recent
from gate_runner.datasets.desk.design import DeskDesign
from gate_runner.datasets.desk.draws import WEEK
from gate_runner.datasets.desk.forms import Hypothesis
from gate_runner.datasets.desk.market import DeskMarket
from gate_runner.datasets.desk.programs import program_source
from gate_runner.datasets.desk.vendors import VendorData
from gate_runner.datasets.generated import OwnMarkets
from gate_runner.desk import brief
from gate_runner.desk.feed import FilesFeed
from gate_runner.desk.informed import informed_judgement
from gate_runner.desk.runs import HiddenRun
from gate_runner.desk.sandboxing import desk_sandbox, require_sandbox
from gate_runner.errors import GateRunnerError, printable, quoted
from gate_runner.grading.rewards import MAX_SHARPE, growth
from gate_runner.languages.base import Written
from gate_runner.languages.factor.accounting import Holdings
from gate_runner.languages.factor.backtest import Backtest
from gate_runner.languages.factor.language import FactorLanguage
from gate_runner.languages.factor.parser import field
from gate_runner.languages.factor.portfolios import MARKET_NEUTRAL
from gate_runner.languages.factor.strategy import Strategy
from gate_runner.languages.program.strategy import ProgramStrategy, read_program_strategy
from gate_runner.languages.program.walk import TracebackError, walk
from gate_runner.languages.strict_json import StrictModel, model_fault, read_object, shortened
from gate_runner.markets.costs import Execution
from gate_runner.markets.dataset import Dataset
from gate_runner.research.language import ABSTAIN, Answer, Claim, ResearchEngine, ResearchLanguage
from gate_runner.research.truth import ORACLE_REBALANCE_DAYS, true_sharpe

# A task's frames take about 30 MB, and a run's signal about 50 kB.
_VENDORS_KEPT, _RUNS_KEPT = 4, 256
_KEYS_OF_PROJECTS = ("columns", "horizon", "agent", "file_name")


class _Claimed(StrictModel):
    expected_sharpe: Claim


@dataclass(frozen=True, eq=False, kw_only=True)
class ProgramAnswer(Answer):
    """This answer's program has had its `run`. Its signal is a field that the run supplies."""

    run: HiddenRun


class Yardstick(NamedTuple):
    """A yardstick is a player that is scored without running code. It trades hypotheses with these `weights`."""

    weights: Mapping[Hypothesis, float]
    rebalance_days: int
    claim: float
    sharpe: float  # The true one.

    @property
    def growth(self) -> float:
        return growth(self.claim, self.sharpe) + 0.0

    def answer(self, design: DeskDesign) -> Written:
        """Return its answer, as a careful program for the files of the `design`'s market."""
        if not self.claim:
            return dict(ABSTAIN)
        source = program_source(design, self.weights, is_careful=True)
        return {"source": source, "rebalance_days": self.rebalance_days, "expected_sharpe": round(self.claim, 2)}


@dataclass(frozen=True)
class DeskLanguage(ResearchLanguage):
    name: str = "desk"
    reads_files: bool = True

    def json_schema(self) -> dict[str, Any]:
        schema = super().json_schema()
        claimed = schema["anyOf"][0]
        del claimed["properties"]["signal"]
        claimed["properties"] |= {"source": {"type": "string"}, "refit_days": {"type": "integer", "minimum": 1}}
        claimed["properties"]["rebalance_days"]["default"] = brief.DEFAULT_KEYS["rebalance_days"]
        claimed["required"] = ["source", "expected_sharpe"]
        return schema

    def engine(self, dataset: Dataset, execution: Execution, window_days: int) -> "DeskEngine":
        return DeskEngine(self, dataset, execution, window_days)


class DeskEngine(ResearchEngine):
    runs_code = True

    def __init__(self, language: FactorLanguage, dataset: Dataset, execution: Execution, window_days: int) -> None:
        super().__init__(language, dataset, execution, window_days)
        self.vocabulary = self.vocabulary._replace(fields=("returns",))
        self._vendors: Recent[int, VendorData] = Recent(_VENDORS_KEPT)
        self._runs: Recent[str, HiddenRun | str] = Recent(_RUNS_KEPT)
        self._yardsticks: Recent[int, dict[str, Yardstick]] = Recent(_RUNS_KEPT)

    def market(self, as_of_index: int) -> DeskMarket:
        market = self.dataset.locate(as_of_index)[0]
        assert isinstance(market, DeskMarket)
        return market

    def design(self, as_of_index: int) -> DeskDesign:
        """Return a task's design, with no need to build its market."""
        assert isinstance(self.dataset, OwnMarkets) and isinstance(self.dataset.sample, DeskMarket)
        return self.dataset.sample.design.of_seed(self.dataset.seed_of(as_of_index))

    def vendor_data(self, as_of_index: int) -> VendorData:
        return self._vendors.get(as_of_index, lambda: VendorData(self.market(as_of_index)))

    def read_program(self, written: Written) -> ProgramStrategy | str:
        """Return a strategy that is `written` with no claim, or why it is invalid. No code is run."""
        if unknown := [key for key in _KEYS_OF_PROJECTS if key in written]:
            return f"unknown key {quoted(unknown[0])}"
        defaults = {"portfolio": brief.DEFAULT_KEYS["portfolio"]} if "rebalance" in written else brief.DEFAULT_KEYS
        return read_program_strategy({**defaults, **written}, self.vocabulary)

    def parse(self, answer: object, as_of_index: int | None = None) -> Answer | str:
        """Return the answer, or why it is invalid. Given a task, its program is run, since only that can tell."""
        written = read_object(answer)
        if isinstance(written, str) or "abstain" in written:
            return super().parse(answer)
        claim = {key: written.pop(key) for key in _Claimed.model_fields if key in written}
        strategy = self.read_program(written)
        if fault := strategy if isinstance(strategy, str) else model_fault(claim, _Claimed):
            return fault
        assert isinstance(strategy, ProgramStrategy)
        parts = {name: value for name, value in vars(strategy).items() if name != "program"}
        parts["claim"] = float(claim["expected_sharpe"])
        if as_of_index is None:
            return Answer(**parts)
        name = _run_name(strategy, as_of_index)
        run = self._runs.get(name, lambda: self._run(strategy, as_of_index))
        parts["signal"] = field(name)
        return run if isinstance(run, str) else ProgramAnswer(**parts, run=run)

    def run_text(self, strategy: Answer) -> str | None:
        """Return what a result keeps of a valid answer's run."""
        return strategy.run.model_dump_json() if isinstance(strategy, ProgramAnswer) else None

    def restore_run(self, answer: object, as_of_index: int, text: object) -> None:
        """Take the `text` that a result keeps as the run of its valid `answer`, which then is not run again."""
        written = read_object(answer)
        if isinstance(written, str) or written.pop("expected_sharpe", None) is None:
            return
        if isinstance(strategy := self.read_program(written), ProgramStrategy):
            self._runs.get(_run_name(strategy, as_of_index), lambda: HiddenRun.read(text))

    def _run(self, strategy: ProgramStrategy, as_of_index: int) -> HiddenRun | str:
        require_sandbox()

        def prepare() -> tuple[FilesFeed, list[int]]:
            feed = FilesFeed(self.vendor_data(as_of_index), is_history=False)
            return feed, self.hidden_backtest(as_of_index).decided_rows(strategy).tolist()

        try:
            walked, failure = walk(strategy.program, prepare, desk_sandbox(), is_sealed=False), None
        except TracebackError as error:
            walked, failure = error.walk, error
        rows = self.hidden_backtest(as_of_index).decided_rows(strategy)
        if failure:
            if failure.row <= rows[0]:
                return shortened(f"the program failed before the hidden sessions: {printable(failure.cause)}")
            walked.signal[failure.row :] = walked.signal[rows[rows < failure.row][-1]]
        return HiddenRun.of(walked.signal[rows], walked.libraries, str(failure or ""))

    def hidden_backtest(self, as_of_index: int, strategies: Sequence[Strategy] = ()) -> Backtest:
        backtest = super().hidden_backtest(as_of_index)
        fields = backtest.fields
        for one in strategies:
            if isinstance(one, ProgramAnswer):
                grid = one.run.grid(backtest.decided_rows(one), (fields.rows, fields.assets))
                fields = fields.with_grid(one.signal.text, grid)
        return replace(backtest, fields=fields)

    def claim_facts(self, answers: Sequence[Answer], as_of_index: int) -> dict[str, Floats]:
        return {
            "crashed": np.array([float(isinstance(one, ProgramAnswer) and bool(one.run.failure)) for one in answers])
        }

    def holdings_of(self, as_of_index: int, signal: Floats, rebalance_days: int) -> Holdings:
        """Return what a market-neutral portfolio holds, given its hidden `signal` by [rebalance, asset]."""
        strategy = Strategy(field("returns"), 1, MARKET_NEUTRAL, rebalance_days)
        return self.hidden_backtest(as_of_index).holdings(strategy, signal.repeat(rebalance_days, axis=0))

    def sharpe_of(self, as_of_index: int, signal: Floats, rebalance_days: int) -> float:
        """Return the true Sharpe ratio of those holdings, as it is graded."""
        sharpe = true_sharpe(self.hidden_backtest(as_of_index), self.holdings_of(as_of_index, signal, rebalance_days))
        return float(np.clip(sharpe, -MAX_SHARPE, MAX_SHARPE))

    def decision_rows(self, as_of_index: int, rebalance_days: int) -> range:
        return self.hidden_backtest(as_of_index).decision_rows[::rebalance_days]

    def yardsticks(self, as_of_index: int) -> dict[str, Yardstick]:
        """Return a task's informed player and its oracle, by name."""
        return self._yardsticks.get(as_of_index, lambda: self._new_yardsticks(as_of_index))

    def _new_yardsticks(self, as_of_index: int) -> dict[str, Yardstick]:
        market = self.market(as_of_index)
        judgement = informed_judgement(market, self.execution.cost_bps)
        signal = judgement.scores(market.view, self.decision_rows(as_of_index, WEEK))
        informed = Yardstick(judgement.weights, WEEK, judgement.claim, self.sharpe_of(as_of_index, signal, WEEK))
        oracle = Yardstick({}, WEEK, 0.0, 0.0)
        if edge := market.design.edge:
            scores = np.where(market.companies.is_listed, market.edge_scores, np.nan)
            sharpe, days = max(
                (self.sharpe_of(as_of_index, scores[self.decision_rows(as_of_index, days)], days), days)
                for days in ORACLE_REBALANCE_DAYS
            )
            oracle = Yardstick({edge: 1.0}, days, max(sharpe, 0.0), sharpe)
        return {"informed": informed, "oracle": oracle}

    def oracle(self, as_of_index: int) -> Written:
        return self.yardsticks(as_of_index)["oracle"].answer(self.design(as_of_index))

    def truth_metrics(self, as_of_index: int) -> dict[str, float]:
        return {f"{name}_growth": player.growth for name, player in self.yardsticks(as_of_index).items()}

    def signals(self, expressions: Mapping[str, str], as_of_index: int | None) -> pl.LazyFrame:
        raise GateRunnerError("desk has files, and no fields for formulas: write them out with export files")

    def why_idle(self, strategy: Strategy, ledger: pl.DataFrame, as_of_index: int) -> str:
        if isinstance(strategy, ProgramAnswer):
            return "its program gave no signal that its portfolio could trade"
        return super().why_idle(strategy, ledger, as_of_index)

    def sample(self, random: Random) -> Written:
        raise GateRunnerError(
            "desk has no random strategies: its results hold the informed player's growth to compare with"
        )

    def describe_market(self, as_of_index: int, *, blind: bool) -> str:
        task = (
            "You are a new analyst. Study this market's files with the tools. Then hand in a program that trades it "
            "and say how good it will be on later data that you cannot see, or abstain."
        )
        return "\n".join([task, *self.dataset.base_rates(), "", *brief.files_section(self.design(as_of_index)), ""])

    def describe_backtest(self) -> str:
        return brief.run_section(self.execution, self.dataset.horizon, self.vocabulary)

    def describe_answer(self, as_of_index: int | None = None) -> str:
        return brief.answer_section()


def _run_name(strategy: ProgramStrategy, as_of_index: int) -> str:
    """Return a name that two answers share if their programs would be sent the same rows, and so run alike."""
    text = repr((as_of_index, strategy.program.keys.model_dump_json(), strategy.rebalance_days, strategy.calendar))
    return f"program {hashlib.sha256(text.encode()).hexdigest()}"
