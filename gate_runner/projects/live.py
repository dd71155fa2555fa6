"""A look's strategy is run on past its verdict here, on dates that the owner has spent."""

import json
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from gate_runner._runtime.kernels import Floats, Integers
from gate_runner.backtesting.panel import Panel
from gate_runner.errors import GateRunnerError, quoted, require_choice
from gate_runner.languages.base import Written
from gate_runner.languages.factor.sizing import BETA
from gate_runner.languages.factor.strategy import Strategy
from gate_runner.languages.program.sandbox import ProgramError
from gate_runner.languages.program.strategy import ProgramStrategy
from gate_runner.languages.program.walk import TracebackError, Walk
from gate_runner.markets.costs import MarketImpact
from gate_runner.projects.additions import SEEN
from gate_runner.projects.arguments import numbered
from gate_runner.projects.backtests import parsed_strategy
from gate_runner.projects.events import Look, Seen
from gate_runner.projects.old_faults import require_sound
from gate_runner.projects.seal import Seal, SealedFile
from gate_runner.projects.simulator import Simulator
from gate_runner.projects.terms import BenchmarkTerm, Terms


@dataclass(frozen=True, eq=False)
class LiveRun:
    """A live run starts where its `look` did, so it keeps the look's schedule, and goes on to the last of its rows."""

    look: Look
    is_confirmed: bool
    simulator: Simulator
    first_row: int
    is_as_traded: bool  # As it is known now. The simulator's market keeps what was known at the look.

    @classmethod
    def of(cls, seal: Seal, file: SealedFile, look: Look, last_date: str) -> "LiveRun":
        """Return the run of a `look` up to `last_date`.

        It is the strategy that was tested, so it sees no later feature or statement, and hedges the same benchmark.
        """
        looks = seal.looks()
        simulator, first_row = file.rows(looks, look.first_date)
        tested = seal.rows_of(file, look)[0]
        known, terms = tested.data.market, simulator.terms
        data = simulator.data.before(int(simulator.data.market.dates.searchsorted(np.datetime64(last_date), "right")))
        added = data.market.features.keys() - known.features.keys()
        features = {name: grid for name, grid in data.market.features.items() if name not in added}
        market = replace(
            data.market, features=features, groups=data.market.groups - added, is_as_traded=known.is_as_traded
        )
        sizing = parsed_strategy(f"look {look.look}", json.loads(look.strategy), tested).sizing
        if sizing and BETA in sizing.neutral:
            terms = replace(terms, benchmarks=[_still_given(tested.terms.hedged_term, terms)._asdict()])
        simulator = replace(simulator, terms=terms, data=replace(data, market=market))
        return cls(look, bool(looks.outcome(look.look)), simulator, first_row, data.market.is_as_traded)

    @cached_property
    def written(self) -> Written:
        written: Written = json.loads(self.look.strategy)
        return written

    @cached_property
    def strategy(self) -> Strategy:
        return parsed_strategy(f"look {self.look.look}", self.written, self.simulator)

    @cached_property
    def panel(self) -> Panel:
        """Return the panel, which starts at the look's first date."""
        return self.simulator.backtests(self.written, self.first_row).panel

    @property
    def later_row(self) -> int:
        """Return the first row after the look's dates, which is past the end if there is none."""
        return int(self.simulator.data.market.dates.searchsorted(np.datetime64(self.look.last_date), "right"))

    @property
    def warnings(self) -> list[str]:
        """Return what a reader of any figure of this run should know."""
        return [] if self.is_confirmed else [f"look {self.look.look} did not confirm this strategy"]

    def walk(self, rows: Integers) -> tuple[Walk, list[str]]:
        """Return the program's walk over these `rows`, and a warning with its error if any decision failed.

        An earlier decision that failed held cash, as in the verdict. If the last one failed, the error is raised.
        """
        assert isinstance(self.strategy, ProgramStrategy)
        jobs, fields = [(self.strategy.program, rows)], self.panel.fields
        (walk,) = self.panel.runner.walks(jobs, fields)
        if not walk.failures:
            return walk, []
        failed = f"the program failed at {walk.failures:,} of its decisions"
        try:
            # These dates are spent, so the error may be shown.
            replace(self.panel.runner, is_sealed=False).walks(jobs, fields)
            cause = "It did not fail when it was run again"
        except ProgramError as error:
            cause = f"The first error: {error}"
        if rows[-1] == fields.rows - 1 and np.isnan(walk.signal[-1]).all():
            raise TracebackError(f"{failed}, and gave no signal at the last close, so there are no targets. {cause}")
        return walk, [f"{failed}, and held cash there. {cause}"]

    def cost_of(self, sizes: Floats, capital: float | None) -> Floats:
        """Return what trades of these `sizes` cost at the last close, by asset. Both are shares of the `capital`."""
        terms, fields = self.simulator.terms, self.panel.fields
        bps: Floats = terms.cost_bps + fields.market.spread_bps[-1]
        if terms.capital is not None and capital is not None:
            bps = bps + np.sqrt(sizes) * MarketImpact(capital).bps(fields)[-1]
        return np.where(sizes > 0, sizes * bps / 10_000, 0.0)


def _still_given(hedged: BenchmarkTerm, terms: Terms) -> BenchmarkTerm:
    """Return a benchmark that was `hedged` as the present `terms` have it. Updates extend only the tables in those."""
    same = (one for one in terms.benchmark_terms if (one.name, one.kind) == (hedged.name, hedged.kind))
    if (found := hedged if hedged.kind != "table" else next(same, None)) is None:
        raise GateRunnerError(
            f"the strategy is neutral to {quoted(hedged.name)}, which is no longer a benchmark: give it again with "
            "gate-runner project state --against"
        )
    return found


def latest_run(seal: Seal, file: SealedFile, number: int, sealed_dates: str | None) -> LiveRun:
    """Return the run of the look with this `number` on all the dates, or refuse.

    Nothing is recorded, so call `give_up` before any figure of it is shown. `sealed_dates` is the owner's consent.
    """
    if sealed_dates is not None:
        require_choice("sealed_dates", sealed_dates, [SEEN])
    looks = seal.looks()
    look = numbered("look", number, looks.made)
    if looks.outcome(look.look) is None:
        raise GateRunnerError(f"look {look.look} was cut short: run gate-runner project confirm --look {look.look}")
    if not looks.has_ended(look.round):
        raise GateRunnerError(
            f"{len(looks.in_round(look.round))} of the {looks.allowed} looks at these dates are spent, and the others "
            "could build on what this shows: wait until the last is spent, or one confirms"
        )
    fresh = looks.dates[looks.dates > np.datetime64(looks.known_until)]
    if len(fresh) and sealed_dates is None:
        raise GateRunnerError(
            f"this would show something of the {len(fresh):,} sealed date{'s' * (len(fresh) > 1)} from {fresh[0]} to "
            f"{fresh[-1]}, and no further look could then use them: pass --sealed-dates {SEEN} to give them up"
        )
    file.require_known(looks)
    require_sound(file.label, file.data, looks)
    run = LiveRun.of(seal, file, look, str(looks.dates[-1]))
    # Once the dates are given up, `--replace sealed` can no longer correct them.
    if any(jump.row >= run.later_row for jump in run.simulator.data.market.jumps):
        raise GateRunnerError(
            "the closes since the look have a jump that looks like a split, which gate-runner data check --project "
            "locates: list the splits with gate-runner project update --replace sealed and --actions-path, or run "
            "gate-runner project state --actions-path none if the jumps are real"
        )
    _ = run.strategy  # A strategy whose field is gone must cost no dates.
    return run


def give_up(seal: Seal, file: SealedFile, author: str) -> None:
    """Record that the `author` sees all the dates so far, in the ledger and for every copy that shares the `file`."""
    looks = seal.looks()
    last_date = str(looks.dates[-1])
    seal.list_uses(file, Seen(last_date, author) if looks.known_until < last_date else None)
