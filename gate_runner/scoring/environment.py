"""An *environment* is a dataset, a rule set and their evaluator, put together from the settings.

The public benchmark is a thin face on one. Commands, adapters and analysis work on the environment itself.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

from gate_runner._runtime.fork_detection import is_forked
from gate_runner._runtime.forks import Delegate, fork_safe
from gate_runner.datasets.catalog import open_dataset
from gate_runner.datasets.streams import require_known_streams
from gate_runner.errors import GateRunnerError, require_choice, require_integer, require_number
from gate_runner.grading.gates import Scheme
from gate_runner.grading.grader import Grader
from gate_runner.languages.answers import ANSWER_FORMATS, completion_text, strategy_text
from gate_runner.languages.base import Engine, Parsed
from gate_runner.markets.dataset import SPLITS, Dataset, checked_windows
from gate_runner.markets.panel import YEAR
from gate_runner.research.careful_researcher import careful_researcher
from gate_runner.research.episode import Episode, ToolRunner
from gate_runner.research.language import ResearchEngine
from gate_runner.research.researchers import play_aloud, reference_researcher
from gate_runner.scoring.evaluator import Evaluator, Group
from gate_runner.scoring.identity import identity_of
from gate_runner.scoring.records import Record, Task, read_group
from gate_runner.scoring.results import ScoredBatch
from gate_runner.scoring.rules import Rules, rules_in, rules_of_language
from gate_runner.settings import Settings
from gate_runner.tools.session import Message


class Brief:
    def __init__(
        self, rules: Rules, engine: Engine, runner: ToolRunner | None, *, blind: bool, has_own_fields: bool
    ) -> None:
        self._engine = engine
        self._blind = blind
        tools = [runner.tools_section()] if runner else []
        grading = _grading_section(rules.grading, rules.language.parameters)
        self._instructions = "\n\n".join((*tools, engine.describe_backtest(), grading))
        self._answer = None if has_own_fields else engine.describe_answer()

    @fork_safe
    def text(self, as_of_index: int) -> str:
        answer = self._answer or self._engine.describe_answer(as_of_index)
        return f"{self._engine.describe_market(as_of_index, blind=self._blind)}\n{self._instructions}\n\n{answer}"


def _grading_section(scheme: Scheme, parameters: str) -> str:
    reward = scheme.reward.meaning.format(parameters=parameters)
    if not scheme.reward.reads_gates:
        return f"## Reward\n{reward}"
    least = f", and at least {scheme.min_trials} are assumed" if scheme.min_trials > 1 else ""
    lines = [
        "## Gates",
        "To pass, all of these must hold, net of costs:",
        *(f"- {gate.metric} {gate.comparison} {gate.threshold:g} ({gate.meaning})" for gate in scheme.gates),
        f"{reward} An invalid answer earns 0. Every attempt at this task counts as a trial{least}.",
    ]
    return "\n".join(lines)


class Environment:
    def __init__(self, settings: Settings) -> None:
        settings = _checked(settings)
        require_known_streams()
        self.rules = rules_in(settings)
        for gate in self.rules.grading.gates:
            if gate.metric == "active_windows" and gate.threshold > settings.windows:
                raise GateRunnerError(
                    f"nothing could pass: the rules need {gate.threshold} active windows, "
                    f"and there are {settings.windows}"
                )
        if settings.periods_per_year is not None and not self.rules.language.takes_any_panel:
            raise GateRunnerError(f"{self.rules.name} always takes {YEAR} sessions a year: use the rule set factor")
        if self.rules.language.reads_files and settings.answer_format == Settings.answer_format:
            settings = replace(settings, answer_format="last")  # Its brief lets a model write before its answer.
        opener = Delegate(open_dataset) if is_forked() else open_dataset
        self.dataset: Dataset = opener(settings, any_panel=self.rules.language.takes_any_panel)
        if self.dataset.has_dictionary and not self.rules.language.takes_any_panel:
            raise GateRunnerError(
                f"{self.dataset.name} has listings and named fields, which {self.rules.name} cannot read: "
                "use the rule set research or factor"
            )
        if self.dataset.has_files != self.rules.language.reads_files:
            raise GateRunnerError(
                f"the rules {self.rules.name} cannot be used with {self.dataset.name}: the dataset desk takes the "
                "rules desk, which no other dataset does"
            )
        self.dataset = replace(self.dataset, stated_periods_per_year=settings.periods_per_year)
        self.engine = self.rules.language.engine(self.dataset, self.rules.execution, settings.window_days)
        if self.rules.language.takes_any_panel:
            settings = replace(settings, periods_per_year=self.dataset.periods_per_year)
        metrics = [
            metric for metric in self.rules.grading.metrics if self.dataset.knows_true_sharpe or not metric.is_of_truth
        ]
        self.grader = Grader(
            replace(self.rules.grading, metrics=tuple(metrics)), settings.windows, settings.periods_per_year or YEAR
        )
        self.evaluator = Evaluator(self.dataset, self.engine, self.grader, settings.answer_format)
        self.runner = None
        if self.rules.budget is not None and isinstance(self.engine, ResearchEngine):
            tools = self.rules.detailed_tools if self.dataset.has_detailed_tools else self.rules.tools
            self.runner = self.rules.runner(self.engine, self.rules.budget, tools)
        has_own_fields = bool(self.dataset.task_fields(None))
        self.brief = Brief(self.rules, self.engine, self.runner, blind=settings.blind, has_own_fields=has_own_fields)
        self.identity = identity_of(settings, self.dataset, self.rules)

    @property
    def tools(self) -> list[dict[str, Any]]:
        """Return the tools in OpenAI's function form. There are none where a task is one question and one answer."""
        runner = self.runner
        return [tool.schema(runner.engine.vocabulary.portfolios) for tool in runner.tools] if runner else []

    def episode(self, as_of_index: object) -> Episode:
        if self.runner is None:
            raise GateRunnerError(f"the rules {self.rules.name} have no tools: use the rule set research")
        return self.runner.episode(self.dataset.checked_cutoff(as_of_index), self.brief.text)

    def tasks(self, split: str, examples: int) -> Iterator[Task]:
        """Return the first tasks of a split. The arguments are checked at once, and the briefs made one by one."""
        cutoffs = self.dataset.first_cutoffs(require_choice("split", split, SPLITS), examples)
        return (self.task(split, number, cutoff) for number, cutoff in enumerate(cutoffs))

    def task(self, split: str, number: int, cutoff: int) -> Task:
        return Task(
            task_id=f"{split}-{number:06d}",
            question=self.brief.text(cutoff),
            answer="",
            as_of_index=cutoff,
            as_of_date=self.dataset.date_of(cutoff),
            data_source=self.dataset.source,
            benchmark=dict(self.identity),
        )

    def read_group(self, record: Record) -> Group:
        """Return the record's group, if its task was made with this data and these settings."""
        return read_group(record, self.dataset, self.identity)

    def score_batch(self, records: Sequence[Record], groups: Sequence[Group]) -> ScoredBatch:
        return ScoredBatch(records, groups, self.evaluator.score(groups), self.dataset, self.identity)

    def valid_strategies(self, strategies: Sequence[object], as_of_index: int | None = None) -> list[Parsed]:
        """Parse strategies that a user wrote, as text or dicts, for one task or for all.

        Here an invalid one is an error.
        """
        parsed = [
            self.evaluator.parse(completion_text(strategy_text(strategy)), as_of_index) for strategy in strategies
        ]
        for number, outcome in enumerate(parsed):
            if isinstance(outcome, str):
                raise GateRunnerError(
                    f"strategy {number} is invalid: {self.explained_fault(strategies[number], outcome)}"
                )
        return parsed

    def explained_fault(self, strategy: object, fault: str) -> str:
        """Return the parser's `fault` in a user's `strategy`, with the rules that it needs if it is in another
        language.
        """
        suited = rules_of_language(strategy)
        if suited is None or suited.language.name == self.rules.language.name:
            return fault
        return f"{fault} (it is written for the rules {suited.name}, not {self.rules.name})"


def _checked(settings: Settings) -> Settings:
    seed = require_integer("seed", settings.seed, 0, 2**63 - 1)
    windows, window_days = checked_windows(settings.windows, settings.window_days)
    if not isinstance(settings.blind, bool):
        raise GateRunnerError("blind must be True or False")
    require_choice("answer_format", settings.answer_format, ANSWER_FORMATS)
    if settings.periods_per_year is not None:
        settings = replace(
            settings, periods_per_year=require_integer("periods_per_year", settings.periods_per_year, 1, 366)
        )
    if settings.spread_bps is not None:
        settings = replace(settings, spread_bps=require_number("spread_bps", settings.spread_bps, 0, 1_000))
    return replace(settings, seed=seed, windows=windows, window_days=window_days)


def reference_transcript(environment: Environment, as_of_index: int) -> list[Message] | None:
    """Return the chat, from the brief to the answer, or None where the dataset has no reference policy under these
    rules.
    """
    if environment.dataset.has_files:  # Its scripts are told what a model is not, so none can teach one.
        return None
    if environment.tools:
        researcher = careful_researcher if environment.dataset.has_dictionary else reference_researcher
        return play_aloud(environment.episode(as_of_index), researcher)
    policy = environment.dataset.reference_policy(environment.rules.language.name)
    if policy is None:
        return None
    question = environment.brief.text(as_of_index)
    return [{"role": "user", "content": question}, {"role": "assistant", "content": policy(question)}]
