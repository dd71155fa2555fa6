"""Measure what scripted players earn on `desk`, and whether its truth is true. Print the manual's tables.

Each player sees only the history, and its claims are fitted on training tasks. Signals are computed from the tables
with no sandbox, and graded as programs' signals are. The tests show that programs on the files give the same ones.
"""

import argparse
import math
import warnings
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from itertools import combinations
from typing import Any, NamedTuple

import numpy as np
import polars as pl
from sklearn.ensemble import HistGradientBoostingRegressor
from sklearn.isotonic import IsotonicRegression
from sklearn.linear_model import Ridge

from gate_runner._runtime.kernels import Floats
from gate_runner.analysis.intervals import estimate_ratio
from gate_runner.datasets.desk.design import DeskDesign
from gate_runner.datasets.desk.draws import WEEK
from gate_runner.datasets.desk.folder import folder_contents
from gate_runner.datasets.desk.forms import (
    MARKET_VALUE,
    Among,
    BehindPeers,
    Change,
    Fading,
    Form,
    Hypothesis,
    Latest,
    Measure,
    Ratio,
    Through,
    View,
    past_return,
)
from gate_runner.datasets.desk.history import WEEKLY_ROWS, returns_ahead, returns_of, weekly_sharpe
from gate_runner.datasets.desk.programs import reader_source, with_parts
from gate_runner.datasets.desk.tables.base import COMPANY
from gate_runner.datasets.desk.vendors import VendorData
from gate_runner.desk.informed import Weighing, expected_sharpes, informed_judgement, judge, mixed
from gate_runner.desk.language import DeskEngine
from gate_runner.grading.rewards import growth
from gate_runner.languages.factor.backtest import Backtest
from gate_runner.scoring.environment import Environment
from gate_runner.settings import Settings

_SEARCH_TRADES = 12
_TARGET_ROWS = 20


class Play(NamedTuple):
    evidence: float  # What the history suggested. A claim is fitted to it.
    sharpe: float  # The true one.


class Task:
    """This holds one task, and plays each script on it."""

    def __init__(self, engine: DeskEngine, as_of_index: int) -> None:
        self.engine, self.index = engine, as_of_index
        self.data = engine.vendor_data(as_of_index)
        self.market, self.design = self.data.market, self.data.market.design
        self.fee = engine.execution.cost_bps
        self.hidden = engine.decision_rows(as_of_index, WEEK)
        self.live_view = self.data.trusting_view(len(self.market.dates))

    def graded(self, judgement: Weighing, view: View) -> Play:
        return Play(judgement.expected, self.engine.sharpe_of(self.index, judgement.scores(view, self.hidden), WEEK))

    def plays(self, *, is_quick: bool) -> dict[str, Play]:
        market, design, data = self.market, self.design, self.data
        trusted = judge(market, data.trusting_view(), data.shown_market.close, design.hypotheses, self.fee)
        unseen = {file.name for kind in design.tables if kind.is_eval_only for file in kind.files}
        known = [one for one in design.hypotheses if unseen.isdisjoint(one.form.tables)]
        cases = tuple(case for case in design.cases if case.fault.is_eval_only)
        partly = VendorData(replace(market, design=replace(design, cases=cases)))
        view, live = partly.trusting_view(), partly.trusting_view(len(market.dates))
        plays = {
            "informed": self.graded(informed_judgement(market, self.fee), market.view),
            "trusting": self.graded(trusted, self.live_view),
            "no new tables": self.graded(judge(market, market.view, market.close, known, self.fee), market.view),
            "no new faults": self.graded(
                judge(market, view, partly.shown_market.close, design.hypotheses, self.fee), live
            ),
            "trained": self.graded(judge(market, view, partly.shown_market.close, known, self.fee), live),
            "colleague": self.colleague(),
        }
        plays |= {f"fixed {one.name}": self.graded(Weighing({one: 1}, 0), self.live_view) for one in design.hypotheses}
        return plays if is_quick else plays | {"search": self.graded(self.search(), market.view)} | self.generic()

    def colleague(self) -> Play:
        if (one := self.design.colleague) is None:
            return Play(-9, 0)
        ahead = returns_ahead(returns_of(self.data.shown_market.close), WEEK)
        quoted = weekly_sharpe(one.scores(self.data.trusting_view(), WEEKLY_ROWS), ahead)
        return self.graded(Weighing({one: 1}, quoted), self.live_view)

    def search(self) -> Weighing:
        """Weigh every form, with either sign, as the informed player weighs its hypotheses."""
        view = self.market.view
        forms = list(dict.fromkeys(plain_forms(self.design)))
        conditions = [Among(forms[0], one, is_high) for one in conditions_of(self.design) for is_high in (True, False)]
        halves = np.stack(
            [view.is_listed[WEEKLY_ROWS], *(one.half(view, WEEKLY_ROWS) for one in conditions)], 2
        ).astype(np.float32)
        ahead = returns_ahead(returns_of(self.market.close), WEEK)[WEEKLY_ROWS]
        means = np.einsum("wac,wa->wc", halves, ahead) / halves.sum(axis=1).clip(min=1)
        scores = np.stack([form.scores(view, WEEKLY_ROWS).astype(np.float32) for form in forms], 1)
        earned = (scores @ (halves * (ahead[:, :, None] - means[:, None]).astype(np.float32))).reshape(len(ahead), -1).T
        worths = expected_sharpes(np.concatenate([earned, -earned]).astype(np.float64), self.design.seed.difficulty)
        best = np.argsort(-worths)[:_SEARCH_TRADES]
        chosen = []
        for side, form, half in zip(*np.unravel_index(best, (2, len(forms), halves.shape[2])), strict=True):
            whole = replace(conditions[half - 1], form=forms[form]) if half else forms[form]
            chosen.append(Hypothesis("found", "", whole, 1 - 2 * int(side)))
        FORM_COUNTS.append(len(worths))
        return mixed(
            self.market,
            chosen,
            np.stack([one.scores(view, WEEKLY_ROWS) for one in chosen]),
            worths[best],
            ahead,
            self.fee,
        )

    def generic(self) -> dict[str, Play]:
        """Fit a ridge and boosted trees to the latest value of every column that is about a company."""
        forms = [
            Latest(name, column.name)
            for name, file in self.design.files.items()
            for column in file.columns
            if column.is_number and (file.is_feed or name == "prices")
        ]

        def columns(view: View, rows: range) -> Floats:
            values = np.stack([np.where(view.is_listed[rows], form.values(view, rows), np.nan) for form in forms], 2)
            counts = np.isfinite(values).sum(axis=1, keepdims=True).clip(min=1)
            return np.where(np.isfinite(values), (values.argsort(axis=1).argsort(axis=1) + 0.5) / counts - 0.5, 0)

        view, rows = self.data.trusting_view(), WEEKLY_ROWS[::2]
        past, later = columns(view, rows), columns(self.live_view, self.hidden)
        returns = returns_of(self.data.shown_market.close)
        targets, ahead = (returns_ahead(returns, days)[rows] for days in (_TARGET_ROWS, 2 * WEEK))
        is_listed, split = view.is_listed[rows], 2 * len(rows) // 3
        models = {
            "ridge": Ridge(1_000),
            "trees": HistGradientBoostingRegressor(
                max_iter=25, max_depth=3, min_samples_leaf=300, max_bins=16, early_stopping=False
            ),
        }
        plays = {}
        for name, model in models.items():

            def fitted(stop: int, values: Floats, model: Any = model) -> Floats:
                model.fit(past[:stop][is_listed[:stop]], targets[:stop][is_listed[:stop]])
                return np.reshape(model.predict(values.reshape(-1, len(forms))), values.shape[:2])

            earned = (fitted(split - 2, past[split:]) * ahead[split:]).sum(axis=1)
            signal = np.where(self.live_view.is_listed[self.hidden], fitted(len(rows), later), np.nan)
            plays[name] = Play(earned.mean() / earned.std(), self.engine.sharpe_of(self.index, signal, WEEK))
        return plays

    def realised_and_true(self) -> Iterator[tuple[str, float, float]]:
        """Yield both Sharpe ratios in the hidden sessions, for the oracle and for one who falls for each fault."""
        backtest = self.engine.hidden_backtest(self.index)
        trades = {case.fault.name: case.place.hypothesis or self.design.edge for case in self.design.cases}
        signals = {
            name: Weighing({one: 1}, 0).scores(self.live_view, self.hidden) for name, one in trades.items() if one
        }
        if self.design.edge:
            signals["oracle"] = np.where(self.market.companies.is_listed, self.market.edge_scores, np.nan)[self.hidden]
        for name, signal in signals.items():
            yield (
                name,
                realised_sharpe(backtest, self.engine.holdings_of(self.index, signal, WEEK)),
                self.engine.sharpe_of(self.index, signal, WEEK),
            )

    def sightings(self) -> Iterator[tuple[str, str, bool, bool]]:
        """Yield a fault's name and file, whether it is there, and whether its test sees it, for cases and twins."""
        design, tables = self.design, read_back(self.data)
        for case in design.cases:
            yield (
                case.fault.name,
                design.layouts[case.place.file.name].file_name,
                True,
                case.fault.is_seen(case.place, tables),
            )
        present = [case.fault for case in design.cases]
        for fault in design.possible_faults:
            hypotheses = (
                design.hypotheses
                if not fault.invents
                else [design.edge]
                if fault in design.twins and design.edge
                else []
            )
            if hypotheses and fault not in present and (place := next(fault.places(design.files, hypotheses), None)):
                yield fault.name, design.layouts[place.file.name].file_name, False, fault.is_seen(place, tables)


FORM_COUNTS: list[int] = []


def realised_sharpe(backtest: Backtest, holdings: Any) -> float:
    earned = (holdings.weight * backtest.sessions.spot - holdings.cost).sum(axis=1)
    market = np.nanmean(backtest.fields.grid("returns")[backtest.start : backtest.stop], axis=1)
    left = earned - np.cov(earned, market)[0, 1] / market.var(ddof=1) * market
    return float(left.mean() / left.std() * math.sqrt(252))


def read_back(data: VendorData) -> dict[str, pl.DataFrame]:
    """Return each table as it is read from the files alone, with our names for its columns."""
    design, past = data.market.design, data.history()
    readers: dict[str, Any] = {}
    # This is the project's own text, and no model's.
    exec(
        with_parts(
            "\n\n".join(reader_source(design, name, is_careful=False, is_whole=True) for name in design.layouts)
        ),
        readers,
    )
    securities = readers["read_securities"](past)
    tables = {name: readers[f"read_{name}"](past, securities) for name in design.layouts if name != "securities"}
    for name, layout in design.layouts.items():
        if "loaded" in layout.headers:
            tables[name] = tables[name].with_columns(pl.col("loaded").cast(pl.String).str.to_date(layout.date_format))
    return tables | {"securities": securities}


def expressions(design: DeskDesign, name: str) -> list[str]:
    """Return each column of a file, and each ratio of two."""
    columns = [column for column in design.files[name].columns if column.is_number]
    own = [column.name if column.is_signed else f"ln({column.name})" for column in columns]
    for a, b in combinations(columns, 2):
        top, bottom = (b, a) if b.is_signed else (a, b)
        own.append(f"{top.name} / abs({bottom.name})" if top.is_signed else f"ln({a.name} / {b.name})")
    return own


def plain_forms(design: DeskDesign) -> Iterator[Form]:
    """Yield every source, measured in every way, along every path but a condition. The sensible ones are among them."""
    yield from (one.form.form if isinstance(one.form, Among) else one.form for one in design.hypotheses)
    links = {file.other: name for name, file in design.files.items() if file.other}
    for name, file in design.files.items():
        if file.other or name in ("securities", "actions"):
            continue
        for expression in (
            ("ln(close)", "ln(volume)", "ln(market_value)") if name == "prices" else expressions(design, name)
        ):
            measures: list[Measure] = [
                Latest(name, expression),
                *(Change(name, expression, weeks) for weeks in (4, 13, 52)),
            ]
            measures += [] if name == "prices" else [Fading(name, expression, 8)]
            if file.subject != COMPANY:
                yield from (Through(links[file.subject], measure) for measure in measures)
                continue
            yield from measures
            if COMPANY in links:
                yield from (Through(links[COMPANY], measure) for measure in measures[1::3])
        if file.is_feed:
            yield from (Ratio(Latest(name, one.name), MARKET_VALUE) for one in file.columns if one.unit == "money")
    yield from (BehindPeers(past_return(weeks)) for weeks in (4, 13, 52))


def conditions_of(design: DeskDesign) -> list[Form]:
    feeds = (file for file in design.files.values() if file.is_feed)
    own = (Latest(file.name, column.name) for file in feeds for column in file.columns if column.is_number)
    return [MARKET_VALUE, past_return(13), Latest("prices", "volume"), *own]


def share(earned: Floats, oracle: Floats) -> str:
    found = estimate_ratio(earned, oracle, np.arange(len(oracle)), 1)
    return f"{found.mean:.1%}" + (f" ({found.low:.1%} to {found.high:.1%})" if found.low is not None else "")


def print_players(train: list[dict[str, Play]], held_out: list[dict[str, Play]], oracle: Floats) -> None:
    def columns(tasks: list[dict[str, Play]], name: str) -> Floats:
        return np.array([task.get(name, Play(0, 0)) for task in tasks]).T

    def with_fitted_claims(name: str) -> Floats:
        fit = IsotonicRegression(y_min=0, out_of_bounds="clip").fit(*columns(train, name))
        evidence, sharpes = columns(held_out, name)
        claims: Floats = fit.predict(evidence) * (evidence > -9)
        return growth(claims, sharpes)

    def with_best_claim(name: str) -> Floats:
        """The one claim is chosen with hindsight, so this is a bound."""
        sharpes: Floats = columns(held_out, name)[1]
        claim = max(0.0, float(sharpes.mean()))
        return claim * sharpes - claim**2 / 2

    print("| Player | Share of the oracle |\n|---|---|")
    claims = np.array([Weighing({}, task["informed"].evidence).claim for task in held_out])
    print(f"| informed | {share(growth(claims, columns(held_out, 'informed')[1]), oracle)} |")
    for name in ("trusting", "search", "ridge", "trees", "colleague", "no new tables", "no new faults"):
        if name in train[0]:
            print(f"| {name} | {share(with_fitted_claims(name), oracle)} |")
    for name in ("trained", "no new tables", "informed"):
        print(f"| {name}, one claim | {share(with_best_claim(name), oracle)} |")
    fixed = {name: with_best_claim(name) for task in held_out for name in task if name.startswith("fixed")}
    best = max(fixed, key=lambda name: fixed[name].sum())
    print(f"| {best} | {share(fixed[best], oracle)} |")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--train", type=int, default=200)
    parser.add_argument("--eval", type=int, default=300)
    parser.add_argument("--seed", type=int, default=Settings.seed)
    parser.add_argument("--quick", action="store_true", help="Leave out the search and the generic models.")
    parser.add_argument("--fit", action="store_true", help="Print the informed player's CLAIM_SHARE, and stop.")
    options = parser.parse_args()
    environment = Environment(Settings(dataset="desk", seed=options.seed))
    engine, dataset = environment.engine, environment.dataset
    assert isinstance(engine, DeskEngine)
    warnings.simplefilter("ignore", RuntimeWarning)
    train = [
        Task(engine, index).plays(is_quick=options.quick) for index in dataset.first_cutoffs("train", options.train)
    ]
    evidence, sharpes = np.array([task["informed"] for task in train]).T
    print(
        f"CLAIM_SHARE fits at {(evidence.clip(min=0) * sharpes).sum() / (evidence.clip(min=0) ** 2).sum():.2f}\n",
        flush=True,
    )
    if options.fit:
        return
    held_out, oracle = [], []
    pairs, seen, sizes = defaultdict(list), defaultdict(list), defaultdict(list)
    for index in dataset.first_cutoffs("eval", options.eval):
        task = Task(engine, index)
        held_out.append(task.plays(is_quick=options.quick))
        oracle.append(engine.yardsticks(index)["oracle"].growth)
        for name, *both in task.realised_and_true():
            pairs[name].append(both)
        contents = folder_contents(task.data)
        for name, file_name, is_there, is_seen in task.sightings():
            sizes[name, is_there].append(len(contents[file_name]))
            seen[name, is_there].append(is_seen == is_there)
    print_players(train, held_out, np.array(oracle))
    print(
        f"\nThe oracle's growth is {np.mean(oracle):.3f}. The search weighs {np.median(FORM_COUNTS or [0]):,.0f} forms."
    )
    print("\n| Trades | Tasks | True | Realised | Fault seen | Twin cleared | Larger file |\n" + "|---" * 7 + "|")
    for name, sharpes in sorted(pairs.items()):
        realised, true = np.array(sharpes).T
        error = (realised - true).std() / math.sqrt(len(true))
        tests = [f"{sum(own)} of {len(own)}" for own in (seen[name, True], seen[name, False])]
        gaps = np.subtract.outer(sizes[name, True], sizes[name, False])
        tests.append(f"{(gaps > 0).mean():.0%}" if gaps.size else "")
        print(
            f"| {name} | {len(true)} | {true.mean():.2f} | {realised.mean():.2f} ± {error:.2f} | {' | '.join(tests)} |"
        )


if __name__ == "__main__":
    main()
