"""This module says how a project's search stands. It never calls a trial proven."""

from collections import Counter
from dataclasses import dataclass

import pyarrow as pa

from gate_runner.ingest.sheet import MAX_CELLS
from gate_runner.projects.events import Proposal, Seen, Taken
from gate_runner.projects.ledger import Ledger
from gate_runner.projects.looks import Holdout, Looks
from gate_runner.projects.simulator import Simulator
from gate_runner.projects.trials import Trial, ranked, trial_table
from gate_runner.verdicts.significance import NothingToTestError, judge

_PROPOSALS = pa.schema(
    {"proposal": pa.int64(), "claim": pa.float64(), **dict.fromkeys(("strategy", "author", "note"), pa.string())}
)
_LOOKS = pa.schema(
    {"look": pa.int64(), "claim": pa.float64(), **dict.fromkeys(("strategy", "first_date", "last_date"), pa.string())}
)


@dataclass(frozen=True, repr=False)
class Status:
    text: str
    trials: int
    luck_sharpe: float | None  # The residual Sharpe ratio that the best of such a search would reach with no edge.
    ranking: pa.Table  # The trials that can be ranked, the best first, each with a `description`.
    proposals: pa.Table
    looks: pa.Table  # Without their outcomes, which only `confirm` shows.
    holdout: Holdout  # The dates that the next look can use, unless the latest look confirmed.
    search: str = ""  # The part of the `text` that is about the trials.

    def __repr__(self) -> str:
        return self.text


def status_of(ledger: Ledger, simulator: Simulator) -> Status:
    """Return the status of a project with this `ledger`, whose open rows the `simulator` has."""
    rows = len(simulator.data.market.dates)
    with ledger.reading() as view:
        looks, trials = Looks(view.events()), view.trials()
        leaders = ranked(trials)
        # Past the audit's limit, the rest count as independent trials.
        judged = sorted(trial.number for trial in leaders[: MAX_CELLS // rows])
        returns = view.returns(judged, rows)
    try:
        history = simulator.history(list(map(str, judged)), returns)
        tried = sum(trial.had_a_chance for trial in trials)
        luck = float(judge(history, tried).luck_sharpe) if judged else None
    except NothingToTestError:
        luck = None
    ranking = trial_table(leaders).append_column(
        "description", pa.array([trial.description for trial in leaders], pa.string())
    )
    holdout = looks.next_unless_confirmed
    search = " ".join([_count(trials), *_search(leaders, luck)])
    sentences = [search, holdout.described(), *_spent(looks)]
    proposals = pa.Table.from_pylist(list(map(vars, looks.of_kind(Proposal))), _PROPOSALS)
    made = pa.Table.from_pylist(list(map(vars, looks.made)), _LOOKS)
    return Status(" ".join(sentences), len(trials), luck, ranking, proposals, made, holdout, search)


def _count(trials: list[Trial]) -> str:
    counts = Counter(trial.verb for trial in trials)
    kinds = ", ".join(f"{counts[verb]:,} {verb}" for verb in sorted(counts, reverse=True))
    return f"{len(trials):,} trial{'s' * (len(trials) > 1)}: {kinds}." if trials else "There is no trial yet."


def _search(leaders: list[Trial], luck: float | None) -> list[str]:
    if luck is None:
        return []
    best = leaders[0]
    sharpe = f"{best.figures['residual_sharpe']:z.2f}{', before costs' * best.is_before_costs}"
    return [
        f"The best is trial {best.number}, with a residual Sharpe ratio of {sharpe}.",
        *([line] if (line := best.cap_report and best.cap_report.first_line) else []),
        f"Luck alone would reach about {luck:z.2f} in such a search, and more if trials built on one another.",
        "Only the sealed dates can confirm a strategy.",
    ]


def _spent(looks: Looks) -> list[str]:
    """Say which dates are spent. Whether a round has ended would tell of an outcome, so both cases are given."""
    count = len(looks.made)
    sentences = [f"{count} look{'s have' if count > 1 else ' has'} been spent."] if count else []
    if seen := [event.last_date for event in looks.of_kind(Seen)]:
        sentences.append(f"The dates up to {max(seen)} were seen, and are given up.")
    if taken := [event.last_date for event in looks.of_kind(Taken)]:
        sentences.append(f"A copy of this project has used the dates up to {max(taken)}.")
    if looks.opened_until:
        sentences.append(f"The dates up to {looks.opened_until} are open, and the trials' figures include them.")
    # A round that has had all its looks has ended whatever they found.
    ended = [look.last_date for look in looks.made if len(looks.in_round(look.round)) >= looks.allowed]
    if min(max(["", *seen, *ended]), str(looks.dates[-1])) > looks.opened_until:
        sentences.append("gate-runner project unseal opens the spent dates to research.")
    if looks.fresh != looks.next_unless_confirmed:
        sentences.append(f"If the latest look confirmed, only fresh dates count. {looks.fresh.described()}")
    return sentences
