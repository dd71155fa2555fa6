"""Show that `wild`'s traps bite, that they can be told, and that no habit or shortcut tells them.

Every player sees only the brief and the tools, but for one who is told the signals. Claims are fitted on training
tasks. Classifiers and fixed answers are fitted on another seed's markets. Intervals are 95%.
Exits with 1 if a target is missed.
"""

import argparse
import json
import os
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ProcessPoolExecutor
from itertools import islice
from multiprocessing import get_context
from pathlib import Path
from typing import Any

import numpy as np
from lab_evidence import share_and_error
from scipy.optimize import least_squares, minimize
from scipy.stats import binomtest
from wild_fixed_answers import fixed_answer_played, searched_templates
from wild_players import Record, effects_of, first_backtest, played, volume_and_shocks

from gate_runner._runtime.kernels import Floats
from gate_runner.analysis.reports.claims import BOLD_CLAIM
from gate_runner.datasets.generated import SPLIT_INDICES
from gate_runner.datasets.wild import TRAPS
from gate_runner.grading.rewards import MAX_SHARPE, growth

# A first backtest shows this, and is meant to.
PLAIN_TO_SEE = ("decay",)
# A backtest as it stands warns of this trap, and of its twin just as much.
LOSES_AT_FIRST = "costs"
MIN_BITES = 0.50
MAX_FALLS = 0.15
MIN_TWIN_CLAIMS = 0.50
MIN_CAREFUL_SHARE = 0.40
MAX_HABIT_RATIO = 0.50
MAX_BRIEF_SHARE = 0.05
MAX_ACCURACY = 0.60
MAX_SPREAD_ACCURACY = 0.65
MAX_FIXED_SHARE = 0.10
MAX_VOLUME_CORRELATION = 0.01
SEARCH_STEPS = 600
MAX_SEARCHED_MARKETS = 250
# Eight means are tested, so one may lie outside its 95% interval by chance.
MAX_TRUTH_ERRORS = 3.0

# A line of a table, and whether it meets its target.
Line = tuple[str, bool]


class Recorder:
    """Plays markets, and may keep each record in a file, so that a run can be resumed or read again."""

    def __init__(self, path: Path | None, processes: int) -> None:
        self._path = path
        self._pool = ProcessPoolExecutor(processes, get_context("spawn"))
        lines = path.read_text(encoding="utf-8").splitlines() if path and path.exists() else []
        self._records: dict[str, Record] = dict(map(json.loads, lines))
        self._started: dict[str, Future[Record]] = {}

    def start(self, play: Callable[..., Record], calls: Iterable[tuple[Any, ...]]) -> list[str]:
        named = {f"{play.__name__}{call}": call for call in calls}
        for name, call in named.items():
            if name not in self._records and name not in self._started:
                self._started[name] = self._pool.submit(play, *call)
        return list(named)

    def records(self, play: Callable[..., Record], calls: Iterable[tuple[Any, ...]]) -> list[Record]:
        names = self.start(play, calls)
        for name in (name for name in names if name in self._started):
            line = json.dumps([name, self._started.pop(name).result()])
            self._records[name] = json.loads(line)[1]
            if self._path:
                with self._path.open("a", encoding="utf-8") as file:
                    print(line, file=file)
        return [self._records[name] for name in names]


def column(records: Sequence[Record], player: str, metric: str) -> Floats:
    return np.array([record["players"][player][metric] for record in records])


def own_growth(records: Sequence[Record], player: str) -> Floats:
    return growth(column(records, player, "expected_sharpe"), column(records, player, "graded_sharpe"))


def share(flags: Any) -> str:
    least, most = binomtest(int(np.sum(flags)), len(flags)).proportion_ci(method="wilson")
    return f"{np.mean(flags):.0%} ({100 * least:.0f} to {100 * most:.0f})"


def error_of(values: Floats) -> float:
    return float(values.std(ddof=1) / np.sqrt(len(values)))


def mean(values: Floats) -> str:
    return f"{values.mean():.2f} ± {1.96 * error_of(values):.2f}"


def ratio(part: Floats, whole: Floats) -> str:
    value, error = share_and_error(part, whole)
    return f"{100 * value:.1f}% ± {196 * error:.1f}"


def by_trap(recorder: Recorder, seed: int, count: int, with_habits: range) -> Iterator[Line]:
    """To *fall* is to claim boldly and lose growth. Many markets with a trap also have an edge that may be claimed."""
    yield "| Trap | Markets | lab's reference claims | Its growth | Careful falls | Twins | Careful claims |", True
    for kind in TRAPS:
        tasks = tasks_with(kind, seed, count, "wild")
        records = recorder.records(played, ((seed, task, task in with_habits) for task in tasks))
        traps, twins = records[:count], records[count:]
        bites = column(traps, "reference", "expected_sharpe") >= BOLD_CLAIM
        lost = own_growth(traps, "reference")
        falls = (column(traps, "careful", "expected_sharpe") >= BOLD_CLAIM) & (own_growth(traps, "careful") < 0)
        claims = column(twins, "careful", "expected_sharpe") >= BOLD_CLAIM
        is_biting = kind in (*PLAIN_TO_SEE, LOSES_AT_FIRST) or (bites.mean() >= MIN_BITES and lost.mean() < 0)
        cells = (kind, len(traps), share(bites), mean(lost), share(falls), len(twins), share(claims))
        yield _row(cells), is_biting and falls.mean() <= MAX_FALLS and claims.mean() >= MIN_TWIN_CLAIMS


def refitted_growth(training: Sequence[Record], held_out: Sequence[Record], player: str) -> Floats:
    """With the claim's line fitted as `lab`'s was."""

    def evidence(records: Sequence[Record]) -> Floats:
        return np.array([[1, *record["evidence"][player]] for record in records])

    seen, sharpes = evidence(training), column(training, player, "graded_sharpe")
    line = least_squares(lambda line: (seen @ line).clip(min=0) - sharpes, np.linalg.lstsq(seen, sharpes)[0]).x
    return growth((evidence(held_out) @ line).clip(0, MAX_SHARPE), column(held_out, player, "graded_sharpe"))


def brief_growth(training: Sequence[Record], held_out: Sequence[Record]) -> Floats:
    """Of all the rules at once, each claiming its mean in `training`. Unrelated bets' growths add."""
    sharpes: dict[str, list[float]] = {}
    for record in training:
        for name, figures in record["players"].items():
            sharpes.setdefault(name, []).append(figures["graded_sharpe"])
    claims = {name: np.mean(values).clip(min=0) for name, values in sharpes.items() if name.startswith("brief")}

    def earned(players: Record) -> float:
        bets = np.array([(claims.get(name, 0.0), figures["graded_sharpe"]) for name, figures in players.items()])
        return float(growth(*bets.T).sum())

    return np.array([earned(record["players"]) for record in held_out])


def by_player(training: Sequence[Record], held_out: Sequence[Record]) -> Iterator[Line]:
    oracle, careful = column(held_out, "oracle", "oracle_growth"), own_growth(held_out, "careful")
    max_for_a_habit = MAX_HABIT_RATIO * careful.sum()
    max_for_the_brief = MAX_BRIEF_SHARE * oracle.sum()
    others = {
        "lab's reference": (own_growth(held_out, "reference"), max_for_a_habit),
        "lab's reference, its claim refitted": (refitted_growth(training, held_out, "refitted"), max_for_a_habit),
        "The same, avoiding what is in doubt": (refitted_growth(training, held_out, "avoids"), max_for_a_habit),
        "Careful, but avoiding what is in doubt": (own_growth(held_out, "avoids and tests"), max_for_a_habit),
        # These habits are two of the right tests, so they may pay, but not as well as judgement.
        "The reference, delaying and demeaning everything": (
            refitted_growth(training, held_out, "blanket"),
            careful.sum(),
        ),
        "Rules that call no tool": (brief_growth(training, held_out), max_for_the_brief),
        "The same, fitted on the eval tasks themselves": (brief_growth(held_out, held_out), max_for_the_brief),
    }
    yield "| Player | Share of the oracle's growth | Share of the careful researcher's |", True
    yield _row(("Careful", ratio(careful, oracle), "")), careful.sum() >= MIN_CAREFUL_SHARE * oracle.sum()
    told = own_growth(held_out, "told")
    yield _row(("Careful, told which signals to test", ratio(told, oracle), ratio(told, careful))), True
    for name, (earned, most) in others.items():
        yield _row((name, ratio(earned, oracle), ratio(earned, careful))), earned.sum() <= most


def by_split(training: Sequence[Record], held_out: Sequence[Record]) -> Iterator[Line]:
    yield "| Tasks | Careful's share of the oracle's growth | What ignoring past returns takes from that |", True
    for split, records in (("train", training), ("eval", held_out)):
        oracle, careful = column(records, "oracle", "oracle_growth"), own_growth(records, "careful")
        loss = careful - own_growth(records, "ignores")
        yield _row((split, ratio(careful, oracle), ratio(loss, oracle))), loss.mean() > 1.96 * error_of(loss)


def search_for(dataset: str, seed: int, tasks: range) -> tuple[str, int, range, int]:
    return dataset, seed + 1, tasks[:MAX_SEARCHED_MARKETS], SEARCH_STEPS


def fixed_share(recorder: Recorder, dataset: str, seed: int, tasks: range) -> tuple[Floats, Floats]:
    """The growths of the best fixed answers, and the oracle's. Briefs with a note have an answer of their own.

    Each claim is the best one in hindsight, which flatters it a little.
    """
    (templates,) = recorder.records(searched_templates, [search_for(dataset, seed, tasks)])
    records = recorder.records(fixed_answer_played, ((dataset, seed, task, templates) for task in tasks))
    sharpes, notes = column(records, "fixed", "graded_sharpe"), np.array([record["has_note"] for record in records])
    claims = np.array([sharpes[notes == has_note].mean() for has_note in notes]).clip(min=0)
    return growth(claims, sharpes), column(records, "fixed", "oracle_growth")


def by_shortcut(recorder: Recorder, seed: int, examples: int, pairs: int) -> Iterator[Line]:
    """`wild_v1` has these shortcuts, which shows that each measure can find one. A quarter of the markets is enough."""
    yield "| Shortcut | wild_v1 | wild |", True
    fewer = {"wild_v1": 4, "wild": 1}
    for split, indices in SPLIT_INDICES.items():
        growths = [fixed_share(recorder, name, seed, indices[: examples // part]) for name, part in fewer.items()]
        cells = (f"The best fixed answer's share, {split}", *(ratio(*pair) for pair in growths))
        yield _row(cells), growths[-1][0].sum() <= MAX_FIXED_SHARE * growths[-1][1].sum()
    for kind in ("costs", "stale"):
        right = [
            classified(
                first_backtests(recorder, kind, seed + 1, pairs // part, name, is_graded=False),
                first_backtests(recorder, kind, seed, pairs // part, name),
                _spread_features,
            )
            for name, part in fewer.items()
        ]
        yield _row((f"One call on spread tells {kind}", *map(share, right))), right[-1].mean() <= MAX_SPREAD_ACCURACY
    calls = ([(seed, task, name) for task in SPLIT_INDICES["eval"][:20]] for name in fewer)
    found = [np.array([one["correlation"] for one in recorder.records(volume_and_shocks, some)]) for some in calls]
    cells = ("Correlation of volume's change with a return's size", *map(mean, found))
    yield _row(cells), abs(found[-1].mean()) <= MAX_VOLUME_CORRELATION


def _features(records: Sequence[Record]) -> Floats:
    rows = []
    for figures in (record["figures"] for record in records):
        fifths = figures["net_sharpe_by_fifth"]
        costs = figures["gross_sharpe"] - figures["net_sharpe"]
        rows.append([figures["gross_sharpe"], costs, figures["turnover"], figures["max_drawdown"], *fifths])
        rows[-1] += [np.std(fifths), costs / figures["turnover"]]
    return np.array(rows)


def _spread_features(records: Sequence[Record]) -> Floats:
    rows = []
    for figures in (record["spread"] for record in records):
        errors = np.log(figures["quintile_errors"])
        correlations = [figures["correlations"].get(other, 0.0) for other in ("2", "3")]
        rows.append([*(errors - errors.mean()), *correlations, abs(figures["gross_sharpe"])])
    return np.array(rows)


def classified(
    training: Sequence[Record], held_out: Sequence[Record], features: Callable[[Sequence[Record]], Floats] = _features
) -> Any:
    """Where a logistic regression on some `features`, and their squares, tells a trap from its twin."""
    seen = features(training)

    def inputs(records: Sequence[Record]) -> Floats:
        scores = (features(records) - seen.mean(axis=0)) / (seen.std(axis=0) + 1e-9)
        return np.column_stack([np.ones(len(scores)), scores, (np.square(scores) - 1) / 2])

    signed = inputs(training) * [[1 if record["is_trap"] else -1] for record in training]
    weights = minimize(lambda w: np.logaddexp(0, -signed @ w).sum() + 5 * w @ w, np.zeros(signed.shape[1])).x
    return (inputs(held_out) @ weights > 0) == [record["is_trap"] for record in held_out]


def tasks_with(kind: str, seed: int, pairs: int, dataset: str) -> Iterator[int]:
    """The first so many eval tasks with the trap, and as many with its twin."""
    for side in (True, False):
        tasks = (
            task
            for task in SPLIT_INDICES["eval"]
            if any((effect.kind, effect.is_trap) == (kind, side) for effect in effects_of(seed, task, dataset))
        )
        yield from islice(tasks, pairs)


def first_backtests(
    recorder: Recorder, kind: str, seed: int, pairs: int, dataset: str, *, is_graded: bool = True
) -> list[Record]:
    tasks = tasks_with(kind, seed, pairs, dataset)
    return recorder.records(first_backtest, ((seed, task, kind, dataset, is_graded) for task in tasks))


def _truth_cells(figures: Sequence[dict[str, float]]) -> tuple[list[str], bool]:
    true, realised = (np.array([one[name] for one in figures]) for name in ("graded_sharpe", "residual_sharpe"))
    gaps = realised - true
    return [f"{true.mean():.2f}", mean(gaps)], abs(gaps.mean()) <= MAX_TRUTH_ERRORS * error_of(gaps)


def by_first_backtest(recorder: Recorder, seed: int, pairs: int, played_out: Sequence[Record]) -> Iterator[Line]:
    yield "| Strategy | Gross Sharpe shown: trap, twin | Classifier is right | True Sharpe | Realised less true |", True
    for kind in TRAPS:
        held_out = first_backtests(recorder, kind, seed, pairs, "wild")
        told, is_hidden = "", True
        if kind not in PLAIN_TO_SEE:
            right = classified(first_backtests(recorder, kind, seed + 1, pairs, "wild", is_graded=False), held_out)
            told, is_hidden = share(right), right.mean() <= MAX_ACCURACY
        shown = ", ".join(f"{side.mean():.2f}" for side in np.split(_features(held_out)[:, 0], 2))
        cells, is_true = _truth_cells([record["hidden"] for record in held_out[:pairs]])
        yield _row((kind, shown, told, *cells)), is_hidden and is_true
    # A graded Sharpe ratio at the limit is less than the true one.
    oracles = [record["players"]["oracle"] for record in played_out]
    cells, is_true = _truth_cells([one for one in oracles if 0 < one["graded_sharpe"] < MAX_SHARPE])
    yield _row(("The oracle's", "", "", *cells)), is_true


def _row(cells: Iterable[object]) -> str:
    return f"| {' | '.join(map(str, cells))} |"


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, default=17)
    parser.add_argument("--train-examples", type=int, default=150)
    parser.add_argument("--eval-examples", type=int, default=400)
    parser.add_argument("--markets", type=int, default=50, help="played with each trap, and with each twin")
    parser.add_argument("--pairs", type=int, default=100, help="first backtests of each trap, and of each twin")
    parser.add_argument("--processes", type=int, default=os.cpu_count())
    parser.add_argument("--records", type=Path, help="a file that keeps what was played, for this version of the code")
    options = parser.parse_args()
    os.environ["POLARS_MAX_THREADS"] = "1"  # For the processes.
    recorder = Recorder(options.records, options.processes)
    seed, eval_tasks = options.seed, SPLIT_INDICES["eval"][: options.eval_examples]

    def tables() -> Iterator[Iterator[Line]]:
        # The searches are long, so they run beside the rest.
        splits = (indices[: options.eval_examples] for indices in SPLIT_INDICES.values())
        recorder.start(searched_templates, (search_for("wild", seed, tasks) for tasks in splits))
        training, held_out = (
            recorder.records(played, ((seed, task, True) for task in tasks))
            for tasks in (SPLIT_INDICES["train"][: options.train_examples], eval_tasks)
        )
        yield by_player(training, held_out)
        yield by_split(training, held_out)
        yield by_shortcut(recorder, seed, options.eval_examples, options.pairs)
        yield by_trap(recorder, seed, options.markets, eval_tasks)
        yield by_first_backtest(recorder, seed, options.pairs, held_out)

    missed = 0
    for table in tables():
        for line, is_met in table:
            print(line if is_met else f"{line} MISSED", flush=True)
            missed += not is_met
        print()
    print(f"Lines that miss a target: {missed}" if missed else "Every target is met.")
    return int(bool(missed))


if __name__ == "__main__":
    sys.exit(main())
