"""One evaluator stands behind every interface. It takes groups of completions, and returns their scores."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from gate_runner._runtime.forks import fork_safe
from gate_runner._runtime.kernels import Floats
from gate_runner._runtime.threads import in_parallel
from gate_runner.grading.grader import Grader
from gate_runner.grading.metrics import Metric
from gate_runner.languages.answers import ANSWER_FORMATS, NoAnswer
from gate_runner.languages.base import Engine, Parsed
from gate_runner.markets.dataset import Dataset

INVALID_GATE = "validity"
# Where each task has its own market, this bounds what a batch holds.
_MARKETS_A_BATCH = 16


class Group(NamedTuple):
    as_of_index: int
    completions: Sequence[object]


@dataclass(frozen=True)
class Scores:
    """The scores have one entry for each completion, in order. `values` is by [metric, completion]."""

    metrics: tuple[Metric, ...]
    values: Floats
    errors: list[str]
    binding_gates: list[str]
    runs: list[str | None] | None = None  # Where answers are programs: what each did in the hidden sessions.


class Evaluator:
    def __init__(self, dataset: Dataset, engine: Engine, grader: Grader, answer_format: str) -> None:
        self._dataset = dataset
        self._engine = engine
        self._grader = grader
        self._answer_format = answer_format
        self._of_truth = [metric.name for metric in grader.scheme.metrics if metric.is_of_truth]

    def answer_in(self, completion: object) -> object:
        """Return the part of a completion that the answer format takes as its answer."""
        return ANSWER_FORMATS[self._answer_format](completion) if isinstance(completion, str) else completion

    def parse(self, completion: object, as_of_index: int | None = None) -> Parsed | str:
        """Return the strategy in a completion's text, or why there is none."""
        answer = self.answer_in(completion)
        return answer.reason if isinstance(answer, NoAnswer) else self._engine.parse(answer, as_of_index)

    @fork_safe
    def score(self, groups: Sequence[Group]) -> Scores:
        """Score checked groups. A group's scores do not depend on the others."""
        each = in_parallel if self._engine.gains_from_threads else map
        parts = list(each(self._score_together, list(self._batches(groups))))
        return Scores(
            self._grader.scheme.metrics,
            np.concatenate([part.values for part in parts], axis=1),
            [error for part in parts for error in part.errors],
            [gate for part in parts for gate in part.binding_gates],
            [run for part in parts for run in part.runs or ()] if self._engine.runs_code else None,
        )

    def _batches(self, groups: Sequence[Group]) -> Iterator[Sequence[Group]]:
        start = 0
        size = 0
        # A batch's truths are read before its backtests. With many, their markets would leave the cache in between.
        max_markets = 1 if self._of_truth else _MARKETS_A_BATCH
        max_groups = max_markets if self._dataset.has_independent_tasks else None
        for position, group in enumerate(groups):
            if size >= self._engine.batch_size or position - start == max_groups:
                yield groups[start:position]
                start = position
                size = 0
            size += len(group.completions)
        yield groups[start:]

    def _score_together(self, groups: Sequence[Group]) -> Scores:
        scheme = self._grader.scheme
        names = [metric.name for metric in scheme.metrics]
        answers = [(completion, group.as_of_index) for group in groups for completion in group.completions]
        parsed = list((in_parallel if self._engine.runs_code else map)(lambda answer: self.parse(*answer), answers))
        errors = [outcome if isinstance(outcome, str) else "" for outcome in parsed]
        valid = np.array([position for position, error in enumerate(errors) if not error], dtype=np.int64)
        trials = np.array([len(group.completions) for group in groups], dtype=np.int64)
        values = np.zeros((len(names), len(parsed)))
        values[names.index("trial_count")] = trials.repeat(trials)
        truths = [self._engine.truth_metrics(group.as_of_index) for group in groups] if self._of_truth else []
        known = {name: np.repeat([truth[name] for truth in truths], trials) for name in self._of_truth}
        for name, column in known.items():
            values[names.index(name)] = column
        binding_gates = [INVALID_GATE] * len(parsed)
        if len(valid):
            members = np.diff(valid.searchsorted(trials.cumsum()), prepend=0)
            strategies = self._engine.pack([outcome for outcome in parsed if not isinstance(outcome, str)])
            tracks = self._engine.track(strategies, [group.as_of_index for group in groups], members)
            graded, verdict = self._grader.grade(self._grader.measure(tracks), members, trials)
            graded |= {name: column[valid] for name, column in known.items()}
            values[:, valid] = [graded[name] for name in names]
            for position, gate in zip(valid.tolist(), verdict.binding_gate.tolist(), strict=True):
                binding_gates[position] = scheme.gate_names[gate]
        runs = (
            [None if isinstance(one, str) else self._engine.run_text(one) for one in parsed]
            if self._engine.runs_code
            else None
        )
        return Scores(scheme.metrics, values, errors, binding_gates, runs)
