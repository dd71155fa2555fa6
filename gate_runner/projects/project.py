"""A person, a notebook or an agent does everything with a project's folder through `Project`."""

import json
from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
from more_itertools import chunked

from gate_runner._runtime.forks import require_polars
from gate_runner._runtime.progress import progress
from gate_runner._runtime.workers import Workers
from gate_runner.analysis.market_files import long_panel
from gate_runner.analysis.tear_sheets.sheet import TearSheet
from gate_runner.backtesting.benchmarks import NONE
from gate_runner.backtesting.grids import Grid, named_strategies
from gate_runner.backtesting.panel import Day
from gate_runner.backtesting.programs import chosen_sandbox
from gate_runner.backtesting.returns import history_of_returns
from gate_runner.backtesting.rules import Costs
from gate_runner.backtesting.strategies import programs_a_step
from gate_runner.errors import GateRunnerError, require_choice, require_integer
from gate_runner.languages.answers import strategy_text
from gate_runner.languages.base import Written
from gate_runner.languages.program.strategy import is_program
from gate_runner.languages.program.walk import TracebackError
from gate_runner.markets.panel import Market
from gate_runner.projects import additions, live, openings, statements, studies
from gate_runner.projects.arguments import (
    MAX_NOTE,
    Location,
    checked_claim,
    checked_text,
    numbered,
    one_strategy,
    reading_of,
)
from gate_runner.projects.backtests import backtests, parsed_strategy, strategy_key
from gate_runner.projects.events import Look, Proposal
from gate_runner.projects.folder import LEDGER_FILE, make_folder
from gate_runner.projects.ledger import Ledger, Transaction
from gate_runner.projects.likeness import most_alike
from gate_runner.projects.looks import Holdout, Looks
from gate_runner.projects.monitoring import LiveRecord, record_of_run
from gate_runner.projects.placebos import Placebos, placebo_of, placebos_of
from gate_runner.projects.questions import computed_fields, fields_read, open_question
from gate_runner.projects.reports import ProjectReport, report_of
from gate_runner.projects.seal import Candidate, Seal, SealedFile, Unspent
from gate_runner.projects.simulator import Simulator
from gate_runner.projects.sources import Sources
from gate_runner.projects.status import Status, status_of
from gate_runner.projects.terms import Terms
from gate_runner.projects.trades import TradeList, book_of, trade_list
from gate_runner.projects.trials import TRIALS_A_STEP, NewTrial, trial_table
from gate_runner.projects.updates import Updater
from gate_runner.projects.verdicts import CONFIRMED, NO_VERDICT, TOO_LITTLE_DATA, Verdict, result_of, verdict_of
from gate_runner.settings import Settings
from gate_runner.tools.study import Outcomes

DEFAULT_AUTHOR = "owner"
_MAX_AUTHOR = 200


class Project:
    """A project is a folder that remembers every trial, and keeps the last dates sealed until you have chosen.

    Args:
        folder: The folder of an existing project.
        author: Whose name new trials are stored under.
        budget: The most trials that this author may have in all.
        sandbox: Where programs run: "bubblewrap", which is the default, "user" or "none".
        python: The interpreter that runs programs; by default this one.

    Example:
        >>> project = Project.create("study", dataset="ecb_fx_recent")
        >>> Project("study").status().trials
        0
    """

    def __init__(
        self,
        folder: Location,
        *,
        author: str = DEFAULT_AUTHOR,
        budget: int | None = None,
        sandbox: str | None = None,
        python: str | None = None,
    ) -> None:
        require_polars("a project")
        self.folder = Path(folder).absolute()
        self.author = checked_text("author", author, _MAX_AUTHOR)
        self.budget = None if budget is None else require_integer("the budget of trials", budget, 0)
        if not (self.folder / LEDGER_FILE).is_file():
            raise GateRunnerError(
                f"{folder} is not a project, as it has no {LEDGER_FILE}: make one with gate-runner project init"
            )
        self.ledger = Ledger(self.folder / LEDGER_FILE)
        self.seal = Seal(self.folder, self.ledger, chosen_sandbox(sandbox, python))
        self._looks = self.seal.looks()

    @classmethod
    def open(
        cls,
        folder: Location,
        *,
        author: str = DEFAULT_AUTHOR,
        budget: int | None = None,
        sandbox: str | None = None,
        python: str | None = None,
    ) -> "Project":
        """Open a project that was made earlier.

        Args:
            folder: The folder of an existing project.
            author: Whose name new trials are stored under.
            budget: The most trials that this author may have in all.
            sandbox: Where programs run: "bubblewrap", which is the default, "user" or "none".
            python: The interpreter that runs programs; by default this one.

        Returns:
            The project.

        Example:
            >>> project = Project.create("study", dataset="ecb_fx_recent")
            >>> Project.open("study", author="agent", budget=50).author
            'agent'
        """
        return cls(folder, author=author, budget=budget, sandbox=sandbox, python=python)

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
        financing_bps: float | None = None,
        **options: Any,
    ) -> "Project":
        """Copy a panel into a new project, and seal its last dates.

        Args:
            folder: A new or empty folder.
            data_path: The prices, as a path or a frame.
            holdout_from: The first sealed date. By default, the last quarter of the dates is sealed.
            looks: How many strategies `confirm` may test on the same sealed dates.
            sealed_path: A place for the sealed file outside the folder.
            cost_bps: The fee on each trade; by default 10.
            borrow_bps: What a short position pays a year; by default 50 on your own panel.
            capital: The money that is run. With volumes, its trades pay for their impact.
            financing_bps: What borrowed capital pays a year, beside the interest on cash; by default 50.
            **options: As `audit` takes them: `dataset`, `features_path`, `rates_path`, `actions_path`, `closes`,
                `spread_bps`, `periods_per_year`, `against`, `cash`, and those that say how files are read.

        Returns:
            The project.

        Example:
            >>> project = Project.create("study", dataset="ecb_fx_recent", holdout_from="2020-01-01")
            >>> str(project.holdout.first_date)
            '2020-01-02'
        """
        require_polars("a project")
        sources = Sources.given(data_path, options, ("spread_bps", "periods_per_year"))
        sealed = None if sealed_path is None else Path(sealed_path)
        make_folder(
            Path(folder), sources, holdout_from, looks, sealed, Costs(cost_bps, borrow_bps, capital, financing_bps)
        )
        return cls(folder)

    def __repr__(self) -> str:
        return f"Project.open({str(self.folder)!r})"

    def refresh(self) -> None:
        """Take in what was stated, or supplied again, since the project was opened. Each method does so itself."""
        if (looks := self.seal.looks()).revision != self._looks.revision:
            self._looks = looks
            vars(self).pop("simulator", None)

    @property
    def terms(self) -> Terms:
        """Return the costs, the benchmark, cash, and what else the owner has stated."""
        return self._looks.terms

    @cached_property
    def simulator(self) -> Simulator:
        """Return the open rows, under the project's costs, benchmark and cash."""
        self.refresh()
        return self.seal.open_rows(self._looks)

    @property
    def market(self) -> Market:
        """Return the open rows."""
        return self.simulator.data.market

    @property
    def holdout(self) -> Holdout:
        """Return the dates that the next look can use, and the least Sharpe ratio that they would likely confirm."""
        return self.seal.looks().next

    def study(
        self, signals: object, *, lag: int = 1, horizons: Sequence[int] | None = None, note: str = "", **reading: Any
    ) -> TearSheet:
        """Measure how well signals rank later returns, before costs. Each is a trial.

        Args:
            signals: One signal, a list or a dict by name. Each is a formula, a program that is written as in a
                strategy, or a frame of date, symbol and value. A program or a table may be a `Path`.
            lag: How many closes after the one that it sees a signal is traded.
            horizons: The numbers of sessions for which it is held.
            note: Why you do this. It is kept with the result.
            **reading: How tables are read, as in `date_order="dmy"`.

        Returns:
            The tear sheet, with Arrow tables, `figures()` and `to_html()`.

        Example:
            >>> project = Project.create("study", dataset="ecb_fx_recent")
            >>> project.study(["carry"], horizons=[5, 21]).horizons["horizon"].to_pylist()
            [5, 21]
        """
        checked_text("note", note, MAX_NOTE)
        self.refresh()
        outcomes = Outcomes.of(self.simulator.panel.fields, self.terms.periods_per_year, lag, horizons)
        options = reading_of(reading)
        named = studies.named_signals(signals)
        read = [studies.read_signal(name, source, self.simulator, outcomes.lag, options) for name, source in named]
        self.require_budget([signal.key for signal in read])
        results = []
        for result in studies.studied(read, outcomes, self.simulator):
            if isinstance(result, str):
                raise TracebackError(result) if "\n" in result else GateRunnerError(result)
            results.append(result)
        return self.record_studies(results, outcomes, note)

    def record_studies(self, results: list[studies.Studied], outcomes: Outcomes, note: str) -> TearSheet:
        """Store the `results` of studies on these `outcomes`, with a `note`, and only then return their tear sheet."""
        numbers = self.record([result.new for result in results], note)
        by_number = {numbers[result.new.trial.key]: result for result in results}
        with self.ledger.reading() as view:
            alike = most_alike(view, {number: result.new.returns for number, result in by_number.items()})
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
        """Run strategies on the open rows, after costs. Each is a trial, and a repeat counts once.

        Args:
            strategies: One strategy, a list, a dict by name, or the path of a JSON file of any of these.
            grid: Values for the strategy's `$names`, as `{"k": [3, 5]}` or `["k=3,5"]`.
            note: Why you do this. It is kept with the result.
            workers: The size of a local Dask cluster to run on.
            scheduler: The address of a running Dask cluster, in place of that. Only the open rows go to it.

        Returns:
            A row for each strategy, as in `trials`.

        Example:
            >>> project = Project.create("study", dataset="ecb_fx_recent")
            >>> carry = {"signal": "carry", "portfolio": {"method": "top_k", "k": 3, "direction": "market_neutral"}}
            >>> project.backtest(carry | {"rebalance_days": "$d"}, {"d": [5, 21]})["trial"].to_pylist()
            [1, 2]
        """
        checked_text("note", note, MAX_NOTE)
        self.refresh()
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
        size = programs_a_step(cluster) if any(map(is_program, named.values())) else TRIALS_A_STEP
        steps = ({name: named[name] for name in names} for names in chunked(firsts.values(), size))
        # A copy has none of the grids that were computed here, so it is small to send.
        shared = replace(self.simulator) if cluster.is_cluster else self.simulator
        with progress("recording", "trials", len(firsts)) as bar:
            for trials in cluster.map(backtests, shared, steps):
                numbers |= self.record(trials, note)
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
        """Count the returns of another backtester as trials. Only their open part is kept.

        Args:
            returns: A table of returns or equity curves, as `audit` takes it.
            values: What the numbers are, where that is unclear.
            blanks: What a blank inside a record is: "flat" or "missing".
            sealed_dates: If the returns run into the sealed dates, "seen", which gives those dates up, or "unseen".
            note: Why you do this. It is kept with the result.
            **reading: How the table is read, as in `date_order="dmy"`.

        Returns:
            A row for each series, as in `trials`.

        Example:
            >>> project = Project.create("study", dataset="ecb_fx_recent")
            >>> mine = pa.table({"date": project.market.dates, "mine": project.market.spot[:, 0]})
            >>> project.add(mine, values="returns")["kind"].to_pylist()
            ['added']
        """
        checked_text("note", note, MAX_NOTE)
        if sealed_dates is not None:
            require_choice("sealed_dates", sealed_dates, (additions.SEEN, additions.UNSEEN))
        self.refresh()
        history = history_of_returns(returns, reading_of(reading), values=values, blanks=blanks)
        exposure = additions.exposure_of(history, np.array([self._looks.first_sealed]), sealed_dates, self.author)
        trials = additions.added_trials(history, self.simulator)
        with self.ledger.writing() as ledger:
            numbers = self._add_trials(ledger, trials, note)
            if exposure:
                ledger.add_event(exposure)
        return self._table(numbers[new.trial.key] for new in trials)

    def trials(self) -> pa.Table:
        """List every trial, in order.

        Returns:
            A table of each trial's number, kind, name, text, yearly figures, author, note and time.

        Example:
            >>> project = Project.create("study", dataset="ecb_fx_recent")
            >>> _ = project.study("carry", note="High rates")
            >>> project.trials()["note"].to_pylist()
            ['High rates']
        """
        with self.ledger.reading() as view:
            return trial_table(view.trials())

    def returns(self, trials: Iterable[int] | None = None) -> pa.Table:
        """Give the returns of trials on the open dates.

        Args:
            trials: Their numbers. By default, all are given.

        Returns:
            A table with the `date`, and a column for each trial under its number.

        Example:
            >>> project = Project.create("study", dataset="ecb_fx_recent")
            >>> _ = project.study(["carry", "returns"])
            >>> project.returns([2]).column_names
            ['date', '2']
        """
        self.refresh()
        with self.ledger.reading() as view:
            count = view.trial_count()
            numbers = [
                require_integer("a trial", n, 1, count) for n in (range(1, count + 1) if trials is None else trials)
            ]
            returns = view.returns(numbers, len(self.market.dates))
        columns = {str(n): pa.array(values, from_pandas=True) for n, values in zip(numbers, returns, strict=True)}
        return pa.table({"date": self.market.dates, **columns})

    def strategies(self) -> dict[int, Written]:
        """Give the strategy of every backtest.

        Returns:
            A dict of strategies, by their trials' numbers.

        Example:
            >>> project = Project.create("study", dataset="ecb_fx_recent")
            >>> carry = {"signal": "carry", "portfolio": {"method": "top_k", "k": 3, "direction": "market_neutral"}}
            >>> _ = project.backtest(carry)
            >>> project.strategies() == {1: carry}
            True
        """
        with self.ledger.reading() as view:
            return {trial.number: written for trial in view.trials() if (written := trial.strategy)}

    def status(self) -> Status:
        """Rank the trials, and set the best beside what luck would reach in such a search.

        Returns:
            The status in words, with the `ranking`, `luck_sharpe`, `proposals` and `looks`.

        Example:
            >>> project = Project.create("study", dataset="ecb_fx_recent")
            >>> _ = project.study(["carry", "returns"])
            >>> project.status().text.split(". ")[0]
            '2 trials: 2 studied'
        """
        self.refresh()
        return status_of(self.ledger, self.simulator)

    def plant(
        self,
        placebos: int = 100,
        *,
        seed: int = Settings.seed,
        workers: int | None = None,
        scheduler: str | None = None,
    ) -> Placebos:
        """Run the trials again on placebos of the open rows, in which nothing pays. Nothing is recorded.

        Args:
            placebos: How many to make.
            seed: The seed from which they are made.
            workers: The size of a local Dask cluster to run on.
            scheduler: The address of a running Dask cluster, in place of that. Only the open rows go to it.

        Returns:
            The finding in words, with each placebo's best trial in `bests`.

        Example:
            >>> project = Project.create("study", dataset="ecb_fx_recent")
            >>> _ = project.study("carry")
            >>> len(project.plant(3).bests)
            3
        """
        self.refresh()
        with self.ledger.reading() as view:
            trials = view.trials()
        return placebos_of(trials, self.simulator, placebos, seed, Workers(workers, scheduler))

    def placebo(self, number: int = 1, *, seed: int = Settings.seed) -> pa.Table:
        """Give one of the placebos that `plant` uses, for a fresh search.

        Args:
            number: Its number, from 1.
            seed: The seed from which it is made.

        Returns:
            A long panel.

        Example:
            >>> project = Project.create("study", dataset="ecb_fx_recent")
            >>> project.placebo(1).column_names[:3]
            ['date', 'symbol', 'close']
        """
        self.refresh()
        return long_panel(placebo_of(self.simulator, seed, number).data.market)

    def propose(self, strategy: object, claim: float, *, note: str = "") -> int:
        """Put a strategy forward for the owner to confirm.

        Args:
            strategy: The strategy, or the path of its JSON file.
            claim: The Sharpe ratio that you expect on the sealed dates.
            note: Why you do this. It is kept with the result.

        Returns:
            The proposal's number.

        Example:
            >>> project = Project.create("study", dataset="ecb_fx_recent")
            >>> carry = {"signal": "carry", "portfolio": {"method": "top_k", "k": 3, "direction": "market_neutral"}}
            >>> project.propose(carry, claim=0.3)
            1
        """
        checked_text("note", note, MAX_NOTE)
        written = one_strategy(strategy)
        parsed_strategy("the strategy", written, self.simulator)
        details = json.dumps(written), checked_claim(claim), self.author, note
        with self.ledger.writing() as ledger:
            proposals = Looks(ledger.events()).of_kind(Proposal)
            for earlier in proposals:
                if (earlier.strategy, earlier.claim, earlier.author, earlier.note) == details:
                    return earlier.proposal
            ledger.add_event(Proposal(len(proposals) + 1, *details))
        return len(proposals) + 1

    def confirm(
        self,
        strategy: object = None,
        claim: float | None = None,
        *,
        trial: int | None = None,
        proposal: int | None = None,
        look: int | None = None,
        again: bool = False,
        look_ahead: str | None = None,
        sealed_path: Location | None = None,
    ) -> Verdict:
        """Spend a look: test one strategy on the sealed rows. A repeat spends none.

        Give one of `strategy`, `trial`, `proposal` and `look`.

        Args:
            strategy: The strategy, or the path of its JSON file.
            claim: The Sharpe ratio that you expect on the sealed dates.
            trial: The number of a backtest.
            proposal: The number of a proposal.
            look: The number of an earlier look, to see it again.
            again: Whether a strategy that has had a look gets another, on newer dates.
            look_ahead: "none", to vouch that no field uses later data, for this look alone.
            sealed_path: Where the sealed file is, if it has moved.

        Returns:
            The verdict. Its `look` is None if none was spent, and its `reason` then says what to settle first.

        Example:
            >>> project = Project.create("study", dataset="ecb_fx_recent")
            >>> carry = {"signal": "carry", "portfolio": {"method": "top_k", "k": 3, "direction": "market_neutral"}}
            >>> verdict = project.confirm(carry, claim=0.3)
            >>> verdict.look, verdict.outcome
            (1, 'confirmed')
        """
        if sum(given is not None for given in (strategy, trial, proposal, look)) != 1:
            raise GateRunnerError("give one of strategy, trial, proposal and look")
        if look_ahead is not None:
            require_choice("look_ahead", look_ahead, [NONE])
        with self.seal.opened(sealed_path) as file:
            self.refresh()
            if look is None:
                written, claim = self._chosen(strategy, claim, trial, proposal)
                made = self._spend_look(file, written, claim, again=again, checks_look_ahead=look_ahead is None)
            else:
                made = numbered("look", look, self.seal.looks().made)
            if isinstance(made, Verdict):
                return made
            sealed, first_row = self.seal.rows_of(file, made)
            finding = result_of(made, file, sealed, first_row, self.holdout.level)
        looks = self.seal.conclude(made, confirmed=finding.outcome == CONFIRMED)
        verdict = verdict_of(made, finding, looks, Simulator(sealed.terms, sealed.data.before(first_row)))
        warnings = list(verdict.warnings)
        if claim not in (None, made.claim):
            warnings.append(f"this strategy was looked at before, so its claim of {made.claim:g} stands")
        if look is None and looks.repeat_of(made.key, again=True) is None:
            warnings.append("this strategy was looked at before: pass --again to spend a look on the newer dates")
        return replace(verdict, warnings=tuple(warnings))

    def weights(
        self,
        look: int,
        *,
        holdings: object = None,
        capital: float | None = None,
        prices: object = None,
        sealed_dates: str | None = None,
        sealed_path: Location | None = None,
        **reading: Any,
    ) -> TradeList:
        """Give the targets of a look's strategy at the last date and, with a `capital`, the trades that lead to them.

        Args:
            look: The number of a look whose round is over.
            holdings: A table of symbol and shares, as a path or a frame. By default, nothing is held.
            capital: What the account is worth, with its cash and its positions.
            prices: A table of symbol and close, where the project's closes are not real prices.
            sealed_dates: "seen", to give up any dates that a look could still use.
            sealed_path: Where the sealed file is, if it has moved.
            **reading: How the tables are read, as in `decimal="comma"`.

        Returns:
            The trade list, with its `table`, its `cost`, and whether a rebalance `is_due`.

        Example:
            >>> project = Project.create("study", dataset="ecb_fx_recent")
            >>> carry = {"signal": "carry", "portfolio": {"method": "top_k", "k": 2, "direction": "market_neutral"}}
            >>> _ = project.confirm(carry, claim=0.3)
            >>> project.weights(1).table["weight"].to_pylist()
            [0.25, 0.25, -0.25, -0.25]
        """
        with self.seal.opened(sealed_path) as file:
            run = live.latest_run(self.seal, file, look, sealed_dates)
            book = book_of(run, holdings, capital, prices, reading_of(reading))
            live.give_up(self.seal, file, self.author)
        return trade_list(run, book)

    def monitor(self, look: int, *, sealed_dates: str | None = None, sealed_path: Location | None = None) -> LiveRecord:
        """Set a strategy's record since its verdict beside its claim. You may ask as often as you like.

        Args:
            look: The number of a look whose round is over.
            sealed_dates: "seen", to give up any dates that a look could still use.
            sealed_path: Where the sealed file is, if it has moved.

        Returns:
            The record, with its figures, its `periods`, and whether it `has_fallen_short`.

        Example:
            >>> project = Project.create("study", dataset="ecb_fx_recent")
            >>> carry = {"signal": "carry", "portfolio": {"method": "top_k", "k": 3, "direction": "market_neutral"}}
            >>> _ = project.confirm(carry, claim=0.3)
            >>> record = project.monitor(1)
            >>> record.sessions, record.has_fallen_short
            (0, False)
        """
        with self.seal.opened(sealed_path) as file:
            run = live.latest_run(self.seal, file, look, sealed_dates)
            live.give_up(self.seal, file, self.author)
        return record_of_run(run)

    def report(self, *, sealed_path: Location | None = None) -> ProjectReport:
        """Gather the data, the search and every look for a committee. It spends nothing, and shows nothing withheld.

        Args:
            sealed_path: Where the sealed file is, if it has moved.

        Returns:
            The report, with Arrow tables and `to_html()`.

        Example:
            >>> project = Project.create("study", dataset="ecb_fx_recent")
            >>> _ = project.study(["carry", "returns"])
            >>> project.report().authors.select(["author", "trials"]).to_pylist()
            [{'author': 'owner', 'trials': 2}]
        """
        self.refresh()
        return report_of(self.seal, self.simulator, sealed_path)

    def unseal(self, *, sealed_path: Location | None = None) -> int:
        """Open the dates that are spent to research. The trials keep their numbers, and are run again on all the rows.

        Args:
            sealed_path: Where the sealed file is, if it has moved.

        Returns:
            How many more dates are open.

        Example:
            >>> project = Project.create("study", dataset="ecb_fx_recent")
            >>> carry = {"signal": "carry", "portfolio": {"method": "top_k", "k": 3, "direction": "market_neutral"}}
            >>> verdict = project.confirm(carry, claim=0.3)
            >>> project.unseal() == verdict.holdout.sessions
            True
        """
        with self.seal.opened(sealed_path) as file:
            count = openings.unseal(self.seal, file, self.author)
        self.refresh()
        return count

    def update(
        self,
        data_path: object = None,
        *,
        replace: str | None = None,
        sealed_path: Location | None = None,
        **options: Any,
    ) -> int:
        """Seal the dates of a panel that come after the project's last, or add a table of features.

        Args:
            data_path: The newer prices, as a path or a frame.
            replace: "sealed", to correct sealed rows that nobody has looked at too. "all", if the data is the whole
                history, on which the trials are then run again.
            sealed_path: Where the sealed file is, if it has moved.
            **options: As for `create`. Any table of features, rates, actions, cash or a benchmark must be given
                again. `features_path` alone adds its fields to the dates that the project has.

        Returns:
            How many more dates are sealed.

        Example:
            >>> prices = Project.create("other", dataset="ecb_fx_recent").placebo().select([0, 1, 2])
            >>> dates = prices["date"].to_numpy()
            >>> project = Project.create("study", prices.filter(dates < dates[-1]), cash="none", actions_path="none")
            >>> project.update(prices)
            1
        """
        with self.seal.opened(sealed_path) as file:
            added = Updater(self.seal, file, data_path, options, replace).write(self.author)
        self.refresh()
        return added

    def state(
        self,
        *,
        against: object = None,
        against_values: str | None = None,
        cash: object = None,
        cash_values: str | None = None,
        closes: str | None = None,
        actions_path: object = None,
        features: str | None = None,
        sealed_path: Location | None = None,
    ) -> None:
        """Answer what the data leaves open, for the looks to come. An answer is fixed once a look has used it.

        Args:
            against: The benchmark or a list of them, as for `create`. "trial:3" names a backtest. The trials get their
                figures again. Benchmarks may change between rounds of looks.
            against_values: What the numbers of their tables are.
            cash: What cash earned, as for `create`. The trials get their figures again.
            cash_values: What the numbers of a table of cash are.
            closes: "as-traded", if no close was divided by a later split or dividend; or "adjusted".
            actions_path: "none", if the suspect jumps are real.
            features: "point-in-time", if every value of the project's features was computed without later data.
            sealed_path: Where the sealed file is, if it has moved.

        Example:
            >>> project = Project.create("study", dataset="ecb_fx_recent")
            >>> project.state(actions_path="none")
            >>> project.terms.are_jumps_real
            True
        """
        statements.state(
            self.seal,
            sealed_path,
            self.author,
            (cash, cash_values),
            closes,
            actions_path,
            features,
            (against, against_values),
        )
        self.refresh()

    def require_budget(self, keys: Sequence[str]) -> None:
        """Refuse trials with these `keys` if the author has too few left."""
        with self.ledger.reading() as view:
            view.require_budget(keys, self.author, self.budget)

    def record(self, trials: list[NewTrial], note: str = "") -> dict[str, int]:
        """Store `trials` of any kind with a `note`, and return their numbers by key."""
        with self.ledger.writing() as ledger:
            return self._add_trials(ledger, trials, note)

    def _add_trials(self, ledger: Transaction, trials: list[NewTrial], note: str) -> dict[str, int]:
        if Looks(ledger.events()).revision != self._looks.revision:
            raise GateRunnerError("the project's terms or data changed while these trials ran: try them again")
        ledger.require_budget([new.trial.key for new in trials], self.author, self.budget)
        return ledger.add_trials(trials, self.author, note)

    def _table(self, numbers: Iterable[int]) -> pa.Table:
        with self.ledger.reading() as view:
            return trial_table(view.trials(list(numbers)))

    def _chosen(
        self, strategy: object, claim: float | None, trial: int | None, proposal: int | None
    ) -> tuple[Written, float]:
        if proposal is not None:
            proposed = numbered("proposal", proposal, self.seal.looks().of_kind(Proposal))
            return json.loads(proposed.strategy), checked_claim(proposed.claim if claim is None else claim)
        if trial is None:
            return one_strategy(strategy), checked_claim(claim)
        with self.ledger.reading() as view:
            number = numbered("trial", trial, range(1, view.trial_count() + 1))
            written = view.trials([number])[0].strategy
        if written is None:
            raise GateRunnerError(
                f"trial {number} is no backtest, so it has no strategy to run: backtest one, and confirm that"
            )
        return written, checked_claim(claim)

    def _spend_look(
        self, file: SealedFile, written: Written, claim: float, *, again: bool, checks_look_ahead: bool
    ) -> Look | Verdict:
        """Return the look once it is on disk, or else a verdict that says why a look would be wasted."""
        key = strategy_key(parsed_strategy("the strategy", written, self.simulator))
        (tried,) = self.backtest([written]).to_pylist()

        def question(whole: Simulator, first_row: int) -> str | None:
            if tried["residual_sharpe"] is None:
                return "It has too few returns on the open dates that differ from the benchmark's."
            return open_question(written, self.simulator, whole, first_row, checks_look_ahead=checks_look_ahead)

        text = str(strategy_text(written))
        sandbox = self.seal.sandbox.kind if is_program(written) else None
        vouched = computed_fields(self.market, fields_read(written, self.simulator))
        with self.ledger.reading() as view:
            candidate = Candidate(key, text, claim, tried["sharpe"], self.author, view.trial_count(), sandbox, vouched)
        made = self.seal.spend(file, candidate, question, again=again)
        if isinstance(made, Unspent):
            reason = f"{made.reason} No look was spent."
            outcome = NO_VERDICT if made.holdout.can_tell and tried["residual_sharpe"] is not None else TOO_LITTLE_DATA
            return Verdict(outcome, reason, text, claim, made.holdout, tried["sharpe"])
        return made
