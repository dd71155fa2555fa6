"""`Project`: all that a person, a notebook or an agent does with a project's folder."""

import json
import os
from collections.abc import Iterable, Sequence
from dataclasses import fields, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
from more_itertools import chunked

from gate_runner._runtime.forks import require_polars
from gate_runner._runtime.progress import progress
from gate_runner._runtime.workers import Workers
from gate_runner.analysis.audits.benchmarks import NONE
from gate_runner.analysis.audits.panel import Day
from gate_runner.analysis.audits.returns import history_of_returns
from gate_runner.analysis.audits.strategies import Grid, named_strategies
from gate_runner.analysis.market_files import long_panel
from gate_runner.analysis.tear_sheets.measures import Outcomes
from gate_runner.analysis.tear_sheets.sheet import TearSheet
from gate_runner.errors import GateRunnerError, quoted, require_choice, require_integer, require_number
from gate_runner.grading.rewards import MAX_SHARPE
from gate_runner.ingest.actions import is_none
from gate_runner.ingest.sheet import ReadOptions
from gate_runner.languages.base import Written
from gate_runner.markets.panel import Market
from gate_runner.projects import additions, studies
from gate_runner.projects.data import Data, read_data, require_intact, require_rows, write_data
from gate_runner.projects.folder import (
    LEDGER_FILE,
    OPEN_FILE,
    READING_SETTINGS,
    SEALED_FILE,
    TABLE_SETTINGS,
    make_folder,
)
from gate_runner.projects.ledger import Ledger, NewTrial, Record
from gate_runner.projects.looks import Holdout, Looks
from gate_runner.projects.placebos import Placebos, placebo_of, placebos_of
from gate_runner.projects.simulator import Simulator
from gate_runner.projects.sources import Sources, sealed_fault
from gate_runner.projects.status import Status, status_of
from gate_runner.projects.terms import Terms
from gate_runner.projects.trials import (
    BACKTEST,
    backtests,
    most_alike,
    parsed_strategy,
    strategy_key,
    trial_table,
    written_strategy,
)
from gate_runner.projects.updates import appended
from gate_runner.projects.verdicts import CONFIRMED, TOO_LITTLE_DATA, Verdict, examine, look_ahead_in, verdict_of
from gate_runner.settings import Settings

DEFAULT_AUTHOR = "owner"
MAX_NOTE = 2_000
_MAX_AUTHOR = 200
# A long sweep is stored in steps, so that a kill loses little work.
_STRATEGIES_A_STEP = 256
_PANEL_SETTINGS = ("dataset", *TABLE_SETTINGS, *READING_SETTINGS)
_SERIES_OPTIONS = ("against", "against_values", "cash", "cash_values")

Location = str | os.PathLike[str]


class Project:
    """A folder that remembers every trial, and keeps the last dates sealed. docs/projects.md explains it."""

    def __init__(self, folder: Location, *, author: str = DEFAULT_AUTHOR, budget: int | None = None) -> None:
        require_polars("a project")
        self.folder = Path(folder).absolute()
        self.author = checked_text("author", author, _MAX_AUTHOR)
        self.budget = None if budget is None else require_integer("the budget of trials", budget, 0)
        if not (self.folder / LEDGER_FILE).is_file():
            raise GateRunnerError(
                f"{folder} is not a project, as it has no {LEDGER_FILE}: make one with gate-runner project init"
            )
        self.ledger = Ledger(self.folder / LEDGER_FILE)
        first = self._looks().events[0]
        self.terms = Terms(**{field.name: first[field.name] for field in fields(Terms)})

    @classmethod
    def open(cls, folder: Location, *, author: str = DEFAULT_AUTHOR, budget: int | None = None) -> "Project":
        """Return the project in a `folder`. New trials are the `author`'s, who may have a `budget` of them."""
        return cls(folder, author=author, budget=budget)

    @classmethod
    def create(
        cls,
        folder: Location,
        data_path: object = None,
        *,
        holdout_from: Day = None,
        looks: int = 1,
        sealed_path: Location | None = None,
        cost_bps: float | None = None,
        borrow_bps: float | None = None,
        capital: float | None = None,
        **options: Any,
    ) -> "Project":
        """Copy a panel into a new `folder`, and seal its dates from `holdout_from`: by default the last quarter.

        `data_path` is a path or a frame. `looks` is how often `confirm` may test the same sealed rows, and
        `sealed_path` a place for them outside the folder. `cost_bps`, `borrow_bps`, `capital` and the `options` are as
        `audit` takes them: `dataset`, `features_path`, `rates_path`, `actions_path`, `spread_bps`, `periods_per_year`,
        `against`, `cash`, and those that say how files are read. Returns the project.
        """
        require_polars("a project")
        sources = _sources(data_path, options, ("spread_bps", "periods_per_year"))
        sealed = None if sealed_path is None else Path(sealed_path)
        make_folder(Path(folder), sources, holdout_from, looks, sealed, (cost_bps, borrow_bps, capital))
        return cls(folder)

    def __repr__(self) -> str:
        return f"Project.open({str(self.folder)!r})"

    @cached_property
    def simulator(self) -> Simulator:
        """The open rows, under the project's costs, benchmark and cash."""
        if not (path := self.folder / OPEN_FILE).is_file():
            raise GateRunnerError(f"{path} is missing: restore it from a copy")
        return Simulator(self.terms, read_data(path, f"{self.terms.identifier} open"))

    @property
    def market(self) -> Market:
        """The open rows."""
        return self.simulator.data.market

    @property
    def holdout(self) -> Holdout:
        """The sealed dates, and the least true Sharpe ratio that they would confirm four times in five."""
        return self._looks().holdout()

    def study(
        self, signals: object, *, lag: int = 1, horizons: Sequence[int] | None = None, note: str = "", **reading: Any
    ) -> TearSheet:
        """Record `signals` as trials, with a `note`, and return their tear sheet.

        `signals` is one, a list or a dict by name. Each is a formula, or a frame or `Path` of date, symbol and value,
        which `reading` says how to read, as in `date_order="dmy"`. A signal is traded `lag` closes after the one that
        it sees, and held for each of `horizons` sessions.
        """
        checked_text("note", note, MAX_NOTE)
        outcomes = Outcomes.of(self.simulator.panel.fields, self.terms.periods_per_year, lag, horizons)
        options = _reading(reading)
        named = studies.named_signals(signals)
        read = [studies.read_signal(name, source, self.simulator, outcomes.lag, options) for name, source in named]
        self.require_budget([signal.key for signal in read])
        results = []
        for result in studies.studied(read, outcomes, self.simulator):
            if isinstance(result, str):
                raise GateRunnerError(result)
            results.append(result)
        return self.record_studies(results, outcomes, note)

    def record_studies(self, results: list[studies.Studied], outcomes: Outcomes, note: str) -> TearSheet:
        """Store the `results` of studies on these `outcomes`, with a `note`, and only then return their tear sheet."""
        numbers = self._store([result.trial for result in results], note)
        by_number = {numbers[result.trial.key]: result for result in results}
        with self.ledger.reading() as view:
            alike = most_alike(view, {number: result.trial for number, result in by_number.items()})
        return studies.tear_sheet(by_number, alike, outcomes)

    def backtest(
        self,
        strategies: object,
        grid: Grid | None = None,
        *,
        note: str = "",
        workers: int | None = None,
        scheduler: str | None = None,
    ) -> pa.Table:
        """Run `strategies` on the open rows, and record them with a `note`. Returns a row for each, as in `trials`.

        `strategies` is one, a list, a dict by name or a JSON file's path. A `grid` gives values to its `$names`.
        With `workers` or a `scheduler`, they run on a Dask cluster, to which only the open rows go.
        """
        checked_text("note", note, MAX_NOTE)
        named = named_strategies(strategies, grid)
        cluster = Workers(workers, scheduler)
        keys = {name: strategy_key(parsed_strategy(name, written, self.simulator)) for name, written in named.items()}
        self.require_budget(list(keys.values()))
        with self.ledger.reading() as view:
            numbers = view.numbers_of(list(keys.values()))
        firsts: dict[str, str] = {}
        for name, key in keys.items():
            if key not in numbers:
                firsts.setdefault(key, name)
        steps = ({name: named[name] for name in names} for names in chunked(firsts.values(), _STRATEGIES_A_STEP))
        # A copy has none of the grids that were computed here, so it is small to send.
        shared = replace(self.simulator) if cluster.is_cluster else self.simulator
        with progress("recording", "trials", len(firsts)) as bar:
            for trials in cluster.map(backtests, shared, steps):
                numbers |= self._store(trials, note)
                bar.update(len(trials))
        return self._table(numbers[key] for key in keys.values())

    def add(
        self,
        returns: object,
        *,
        values: str | None = None,
        blanks: str | None = None,
        sealed_dates: str | None = None,
        note: str = "",
        **reading: Any,
    ) -> pa.Table:
        """Record another backtester's `returns` as trials, with a `note`. Returns a row for each, as in `trials`.

        They are read as `audit` reads them, with `values`, `blanks` and `reading`. If they run into the sealed dates,
        `sealed_dates` must be "seen", which gives those dates up, or "unseen". Only their open part is kept.
        """
        checked_text("note", note, MAX_NOTE)
        if sealed_dates is not None:
            require_choice("sealed_dates", sealed_dates, (additions.SEEN, additions.UNSEEN))
        history = history_of_returns(returns, _reading(reading), values=values, blanks=blanks)
        reached = additions.sealed_rows_reached(history, self._looks().dates, sealed_dates)
        trials = additions.added_trials(history, self.simulator)
        with self.ledger.writing() as ledger:
            ledger.require_budget([trial.key for trial in trials], self.author, self.budget)
            numbers = ledger.add_trials(trials, self.author, note)
            if reached and sealed_dates:
                ledger.add_event(sealed_dates, stop=reached, author=self.author)
        return self._table(numbers[trial.key] for trial in trials)

    def trials(self) -> pa.Table:
        """Return every trial, in order: its number, kind, name, text, yearly figures, author, note and time."""
        with self.ledger.reading() as view:
            return trial_table(view.trials())

    def returns(self, trials: Iterable[int] | None = None) -> pa.Table:
        """The `date`, and a column of returns for each of these `trials`, by number; by default for all."""
        with self.ledger.reading() as view:
            count = view.trial_count()
            numbers = [
                require_integer("a trial", n, 1, count) for n in (range(1, count + 1) if trials is None else trials)
            ]
            returns = view.returns(numbers, len(self.market.dates))
        columns = {str(n): pa.array(values, from_pandas=True) for n, values in zip(numbers, returns, strict=True)}
        return pa.table({"date": self.market.dates, **columns})

    def strategies(self) -> dict[int, Written]:
        """Return the strategy of every backtest, by its trial's number."""
        with self.ledger.reading() as view:
            return {record["trial"]: written_strategy(record) for record in view.trials() if record["kind"] == BACKTEST}

    def status(self) -> Status:
        """Return the trials in rank, the Sharpe ratio that luck would reach in such a search, proposals and looks."""
        return status_of(self.ledger, self.simulator)

    def plant(
        self,
        placebos: int = 100,
        *,
        seed: int = Settings.seed,
        workers: int | None = None,
        scheduler: str | None = None,
    ) -> Placebos:
        """Run the trials again on so many `placebos` of the open rows, made from a `seed`, and record nothing.

        `workers` and `scheduler` are as for `backtest`. Returns each placebo's best, beside the real one.
        """
        with self.ledger.reading() as view:
            records = view.trials()
        return placebos_of(records, self.simulator, placebos, seed, Workers(workers, scheduler))

    def placebo(self, number: int = 1, *, seed: int = Settings.seed) -> pa.Table:
        """Return the placebo of `plant` with this `number` and `seed`, as a long panel for a fresh search."""
        return long_panel(placebo_of(self.simulator, seed, number).data.market)

    def propose(self, strategy: object, claim: float, *, note: str = "") -> int:
        """Record a `strategy` and its `claim`, with a `note`, for the owner to confirm. Returns its number."""
        checked_text("note", note, MAX_NOTE)
        written = _one_strategy(strategy)
        parsed_strategy("the strategy", written, self.simulator)
        details = {"strategy": json.dumps(written), "claim": _claim(claim), "author": self.author, "note": note}
        with self.ledger.writing() as ledger:
            proposals = Looks(ledger.events()).of_kind("proposal")
            for proposal in proposals:
                if details.items() <= proposal.items():
                    return int(proposal["proposal"])
            ledger.add_event("proposal", proposal=len(proposals) + 1, **details)
        return len(proposals) + 1

    def confirm(
        self,
        strategy: object = None,
        claim: float | None = None,
        *,
        trial: int | None = None,
        proposal: int | None = None,
        look: int | None = None,
        look_ahead: str | None = None,
        sealed_path: Location | None = None,
    ) -> Verdict:
        """Spend a look: test one strategy on the sealed rows, and return the verdict. A repeat spends none.

        Give a `strategy` or a backtest's `trial`, with the Sharpe ratio that you `claim` for it; or a `proposal`; or
        an earlier `look`, to see it again. With `look_ahead="none"`, data that seems to know the future is trusted.
        `sealed_path` is where the sealed file is, if it has moved.
        """
        if sum(given is not None for given in (strategy, trial, proposal, look)) != 1:
            raise GateRunnerError("give one of strategy, trial, proposal and look")
        if look_ahead is not None:
            require_choice("look_ahead", look_ahead, [NONE])
        if look is None:
            written, claim = self._chosen(strategy, claim, trial, proposal)
            key = strategy_key(parsed_strategy("the strategy", written, self.simulator))
        path = self._sealed_file(sealed_path)
        require_intact(path, f"{self.terms.identifier} sealed")
        if look is None:
            made = self._spend_look(written, key, _claim(claim), path, checks_look_ahead=look_ahead is None)
        else:
            made = _numbered("look", look, self._looks().made)
        if isinstance(made, Verdict):
            return made

        open_rows = len(self.market.dates)
        sealed = Simulator(self.terms, self._sealed_rows(path, made["stop"]))
        level = self.holdout.level
        finding = examine(json.loads(made["strategy"]), made["claim"], sealed, open_rows + made["start"], level)
        with self.ledger.writing() as ledger:
            if Looks(ledger.events()).outcome(made["look"]) is None:
                ledger.add_event("outcome", look=made["look"], confirmed=finding.outcome == CONFIRMED)
            looks = Looks(ledger.events())
        verdict = verdict_of(made, finding, looks, self.simulator)
        if claim not in (None, made["claim"]):
            kept = f"this strategy was looked at before, so its claim of {made['claim']:g} stands"
            verdict = replace(verdict, warnings=(*verdict.warnings, kept))
        return verdict

    def update(self, data_path: object = None, *, sealed_path: Location | None = None, **options: Any) -> int:
        """Seal the dates of a panel that come after the project's last. Returns how many they are.

        `data_path` and the `options` are as for `create`. Any table of features, rates or actions, or of a benchmark or
        cash, must be given again. `sealed_path` is where the sealed file is, if it has moved.
        """
        given = {name: value for name, value in options.items() if value is not None}
        for name in self.terms.tables:
            if name not in given:
                raise GateRunnerError(
                    f"the project was made with --{name.replace('_', '-')}: give it for the new dates"
                )
        for name in sorted(given.keys() & {"against", "cash", "features_path"} - set(self.terms.tables)):
            raise GateRunnerError(f"--{name.replace('_', '-')} is fixed when a project is made: leave it out")
        sources = _sources(data_path, (self.terms.reading if data_path is not None else {}) | given, ())
        # A few dates show no calendar.
        sources = replace(sources, settings=replace(sources.settings, periods_per_year=self.terms.periods_per_year))
        path = self._sealed_file(sealed_path)
        try:
            new = sources.whole_market()
        except GateRunnerError:
            first = self._looks().dates[0]
            if data_path is None:
                raise
            if (sources.dates < first).sum() > 1:
                replace(sources, settings=replace(sources.settings, windows=0)).market_before(first)
            raise sealed_fault(first) from None
        with self.ledger.writing() as ledger:
            old = self._sealed_rows(path, len(Looks(ledger.events()).dates))
            rows = len(old.market.dates)
            are_jumps_real = is_none(sources.settings.actions_path)
            data = appended(old, new, len(self.market.dates), self.terms.spread_bps, are_jumps_real)
            later = sources.series_from(sources.tables(()), data.market.dates, rows)
            data = replace(data, series={name: np.append(old.series[name], later[name]) for name in old.series})
            Simulator(self.terms, data).require_cash()
            # The ledger says how many rows count, so a kill between these two steps changes nothing.
            write_data(data, path, f"{self.terms.identifier} sealed")
            ledger.add_event("update", dates=data.market.dates[rows:].astype(str).tolist(), author=self.author)
        return len(data.market.dates) - rows

    def require_budget(self, keys: Sequence[str]) -> None:
        """Refuse trials with these `keys` if the author has too few left."""
        with self.ledger.reading() as view:
            view.require_budget(keys, self.author, self.budget)

    def _store(self, trials: list[NewTrial], note: str) -> dict[str, int]:
        with self.ledger.writing() as ledger:
            ledger.require_budget([trial.key for trial in trials], self.author, self.budget)
            return ledger.add_trials(trials, self.author, note)

    def _table(self, numbers: Iterable[int]) -> pa.Table:
        with self.ledger.reading() as view:
            return trial_table(view.trials(list(numbers)))

    def _looks(self) -> Looks:
        with self.ledger.reading() as view:
            return Looks(view.events())

    def _chosen(
        self, strategy: object, claim: float | None, trial: int | None, proposal: int | None
    ) -> tuple[Written, float]:
        if proposal is not None:
            proposed = _numbered("proposal", proposal, self._looks().of_kind("proposal"))
            return json.loads(proposed["strategy"]), _claim(proposed["claim"] if claim is None else claim)
        if trial is None:
            return _one_strategy(strategy), _claim(claim)
        with self.ledger.reading() as view:
            number = _numbered("trial", trial, range(1, view.trial_count() + 1))
            return written_strategy(view.trials([number])[0]), _claim(claim)

    def _spend_look(
        self, written: Written, key: str, claim: float, path: Path, *, checks_look_ahead: bool
    ) -> Record | Verdict:
        """The look, once it is on disk; or the verdict, where a look would be wasted."""
        (tried,) = self.backtest([written]).to_pylist()
        obstacle: str | None = "It has too few returns on the open dates that differ from the benchmark's."
        if tried["residual_sharpe"] is not None:
            obstacle = look_ahead_in(written, self.simulator) if checks_look_ahead else None
        with self.ledger.writing() as ledger:
            ledger.require_whole()
            looks = Looks(ledger.events())
            if repeat := looks.repeat_of(key):
                return repeat
            holdout = looks.holdout(looks.start)
            if looks.start and not holdout.sessions:
                raise GateRunnerError(
                    "no look at these sealed dates is left: add newer dates with gate-runner project update"
                )
            text = json.dumps(written)
            if not holdout.can_tell or obstacle:
                reason = f"{obstacle if holdout.can_tell else holdout.described()} No look was spent."
                return Verdict(TOO_LITTLE_DATA, reason, text, claim, holdout, tried["sharpe"])
            require_rows(path, len(self.market.dates) + len(looks.dates))
            ledger.add_event(
                "look",
                look=len(looks.made) + 1,
                round=looks.round,
                start=looks.start,
                stop=len(looks.dates),
                first_date=str(holdout.first_date),
                last_date=str(holdout.last_date),
                key=key,
                strategy=text,
                claim=claim,
                open_sharpe=tried["sharpe"],
                author=self.author,
            )
            return Looks(ledger.events()).made[-1]

    def _sealed_file(self, given: Location | None) -> Path:
        path = Path(given or self.terms.sealed_path or self.folder / SEALED_FILE)
        if not path.is_file():
            raise GateRunnerError(f"the sealed file {path} is missing: put it back, or give its place as --sealed-path")
        return path

    def _sealed_rows(self, path: Path, stop: int) -> Data:
        """The open rows, and the first `stop` of the sealed ones."""
        data = read_data(path, f"{self.terms.identifier} sealed")
        require_rows(path, len(self.market.dates) + stop)
        return data.before(len(self.market.dates) + stop)


def _sources(data_path: object, options: dict[str, Any], also: tuple[str, ...]) -> Sources:
    given = {name: value for name, value in options.items() if value is not None}
    for name in sorted(given.keys() - {*_PANEL_SETTINGS, *_SERIES_OPTIONS, *also}):
        raise GateRunnerError(f"{quoted(name)} is not an option here")
    if (data_path is None) == ("dataset" not in given):
        raise GateRunnerError("give either --data-path or --dataset (data_path or dataset in Python)")
    series = {name: given.pop(name, None) for name in _SERIES_OPTIONS}
    return Sources(Settings(data_path=data_path, **given), **series)


def _reading(options: dict[str, Any]) -> ReadOptions:
    for name in sorted(options.keys() - set(READING_SETTINGS)):
        raise GateRunnerError(f"{quoted(name)} is not an option here")
    return ReadOptions(**options)


def _one_strategy(strategy: object) -> Written:
    if isinstance(strategy, dict) and "signal" in strategy:
        return strategy
    named = named_strategies(strategy, None)
    if len(named) > 1:
        raise GateRunnerError(f"give one strategy, not {len(named):,}")
    return dict(next(iter(named.values())))


def _claim(claim: object) -> float:
    if claim is None:
        raise GateRunnerError("give a claim: the Sharpe ratio that you expect on the sealed dates, such as 0.5")
    return require_number("claim", claim, 0, MAX_SHARPE)


def _numbered(name: str, number: object, items: Sequence[Any]) -> Any:
    if not items:
        raise GateRunnerError(f"the project has no {name} yet")
    return items[require_integer(name, number, 1, len(items)) - 1]


def checked_text(name: str, text: object, limit: int) -> str:
    """The `text`, if it can be stored and is no longer than the `limit`. `name` is for the message."""
    if not isinstance(text, str) or len(text) > limit or text.encode(errors="replace").decode() != text:
        raise GateRunnerError(f"the {name} must be text of at most {limit:,} characters, not {quoted(text)}")
    return text
