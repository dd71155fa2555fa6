"""An episode on `desk` has a folder of files, a work folder that lasts, and a budget of calls and processor time."""

import json
import shutil
import tempfile
import weakref
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from threading import Lock
from typing import Any

from gate_runner._runtime.files import replacing
from gate_runner._runtime.forks import fork_safe
from gate_runner.datasets.desk.folder import folder_contents
from gate_runner.desk.feed import FilesFeed
from gate_runner.desk.language import DeskEngine
from gate_runner.desk.sandboxing import EPISODE_SECONDS, LIBRARIES, desk_sandbox, require_sandbox
from gate_runner.errors import GateRunnerError
from gate_runner.languages.factor.backtest import DECISION_LAG, Backtest
from gate_runner.languages.program.strategy import PROGRAM_SIGNAL, ProgramStrategy
from gate_runner.languages.program.walk import TracebackError, walk
from gate_runner.research.episode import MIN_ROWS, Episode, ToolRunner
from gate_runner.research.tools import Period
from gate_runner.tools.tool import Figures

# With less than this, Python and its libraries could not start.
_LEAST_SECONDS = 1


@dataclass(frozen=True, eq=False)
class DeskRunner(ToolRunner):
    engine: DeskEngine

    def episode(self, as_of_index: int, brief: Callable[[int], str]) -> "DeskEpisode":
        require_sandbox()
        return DeskEpisode(self, as_of_index, brief)

    def budget_words(self) -> str:
        return (
            f"You have {self.budget.calls} calls, and {EPISODE_SECONDS} seconds of processor time for them all. Your "
            f"code has {', '.join(LIBRARIES.values())}, and no network. The best of many ideas looks better than it is."
        )

    @fork_safe
    def write_files(self, as_of_index: int, folder: Path) -> None:
        """Write a task's files into a new `folder`."""
        contents = folder_contents(self.engine.vendor_data(as_of_index))
        folder.mkdir(parents=True)
        for name in sorted(contents):
            (folder / name).write_bytes(contents[name])

    @fork_safe
    def backtest(self, as_of_index: int, strategy: ProgramStrategy, seconds: float) -> tuple[Figures, float]:
        """Return a program's figures on the history as the files tell it, and the processor time that it used."""
        engine = self.engine
        feed = FilesFeed(engine.vendor_data(as_of_index), is_history=True)
        rows = Backtest(feed.fields, engine.first_studied_row, feed.fields.rows, engine.execution).decided_rows(
            strategy
        )
        try:
            walked = walk(strategy.program, lambda: (feed, rows.tolist()), desk_sandbox(seconds), is_sealed=False)
        except TracebackError as error:
            return {"error": str(error)}, error.walk.cpu_seconds
        if feed.fields.rows - walked.first_row - DECISION_LAG < MIN_ROWS:
            return {"error": f"its train_days leave fewer than {MIN_ROWS} sessions to trade"}, walked.cpu_seconds
        fields = feed.fields.with_grid(PROGRAM_SIGNAL, walked.signal)
        backtest = Backtest(fields, walked.first_row + DECISION_LAG, fields.rows, engine.execution)
        period = Period(backtest, engine.vocabulary, engine.dataset.periods_per_year)
        figures = period.figures([strategy])[0] | {"standard_error": period.standard_error}
        return figures | {
            "decisions": int((rows >= walked.first_row).sum()),
            "seconds": round(walked.cpu_seconds, 1),
        }, walked.cpu_seconds


class DeskEpisode(Episode):
    """No process runs between its calls, and its files are written at the first call that needs them."""

    runner: DeskRunner

    def __init__(self, runner: DeskRunner, as_of_index: int, brief: Callable[[int], str]) -> None:
        super().__init__(runner, as_of_index, brief)
        self.seconds_left = float(EPISODE_SECONDS)
        self._kept: Path | None = None
        self._calls: list[dict[str, Any]] = []  # Each one's `call`, `reply` and the budget after it.
        self._turn = Lock()

    def keep_in(self, folder: Path) -> None:
        """Keep the work folder and the replies in this `folder`. Calls that it already has are not run again."""
        self._kept = folder
        if (folder / "calls.json").exists():
            self._calls = json.loads((folder / "calls.json").read_bytes())

    @cached_property
    def _scratch(self) -> Path:
        folder = Path(tempfile.mkdtemp(prefix="gate-runner-desk-"))
        weakref.finalize(self, shutil.rmtree, folder, ignore_errors=True)
        return folder

    @cached_property
    def data_folder(self) -> Path:
        self.runner.write_files(self.as_of_index, self._scratch / "data")
        return self._scratch / "data"

    @property
    def work_folder(self) -> Path:
        return (self._kept or self._scratch) / "work"

    @property
    def budget_left(self) -> dict[str, int]:
        return {"calls_left": self.calls_left, "seconds_left": max(0, int(self.seconds_left))}

    def call(self, name: str, arguments: Mapping[str, Any] | str) -> str:
        """Run the tool `name` on `arguments`, and return JSON text. Calls take turns, since they share a folder."""
        with self._turn:
            place = self.calls_used
            call = json.dumps([name, arguments], default=repr)
            if self.calls_left and place < len(self._calls) and self._calls[place]["call"] == call:
                self._take_call()
                self.seconds_left, self.trials_used = self._calls[place]["budget"]
                return str(self._calls[place]["reply"])
            try:
                reply = super().call(name, arguments)
            except Exception as error:
                self.failure = error
                raise
            if self._kept and self.calls_used > place:
                self._calls[place:] = [{"call": call, "reply": reply, "budget": [self.seconds_left, self.trials_used]}]
                self._kept.mkdir(parents=True, exist_ok=True)
                with replacing(self._kept / "calls.json") as draft:
                    draft.write_text(json.dumps(self._calls), encoding="utf-8")
            return reply

    @property
    def has_time(self) -> bool:
        return self.seconds_left >= _LEAST_SECONDS

    def _left_after(self, left: dict[str, int]) -> dict[str, int]:
        return self.budget_left

    def _charged(self, name: object, arguments: object) -> Any:
        charged = super()._charged(name, arguments)
        if not self.has_time:
            raise GateRunnerError("no processor time is left: give your answer now")
        return charged
