"""This module finds what must be settled before a look is spent.

A question is answered for free, so it must tell a searcher nothing about the outcome. Each depends on the strategy's
open rows, or on what data the sealed rows have, and never on what the strategy would hold or earn there.
"""

import json
import math
from collections.abc import Iterable, Iterator

import numpy as np

from gate_runner._runtime.kernels import Floats
from gate_runner.backtesting.strategies import fields_of
from gate_runner.grading.sharpe import NO_MOVEMENT
from gate_runner.ingest.actions import ACTION_NAMES
from gate_runner.ingest.sheet import header_key, listing
from gate_runner.languages.base import Written
from gate_runner.languages.program.strategy import is_program
from gate_runner.markets.fields import STANDING_ROWS
from gate_runner.markets.panel import Market
from gate_runner.projects.backtests import parsed_strategy
from gate_runner.projects.simulator import Simulator
from gate_runner.verdicts import readings
from gate_runner.verdicts.best import PRICE_COLUMNS, Best
from gate_runner.verdicts.decision import steady_gain
from gate_runner.verdicts.evidence import weigh
from gate_runner.verdicts.readings import Reading
from gate_runner.verdicts.significance import judge

# A question is asked if its answer would move the sealed score by about this many standard errors. Otherwise the
# verdict must hold for any answer, which then costs little.
_MIN_SHIFT = 0.5
# The sealed rows may allow a higher rate on cash than the open ones do, and are not consulted.
_HIGH_RATE = 0.15
# A field has ended if it covers less than this share of what it did, or pauses this many times longer than ever.
_MIN_COVER = 0.5
_MAX_PAUSE = 3
_MIN_CHANGES = 12
_STATE_CASH = "Say what cash earned, with gate-runner project state --cash: a currency such as USD, a file or none."
POINT_IN_TIME = "point-in-time"
_REPLACE = "gate-runner project update --replace sealed"


def open_question(
    strategy: Written, opened: Simulator, whole: Simulator, first_row: int, *, checks_look_ahead: bool
) -> str | None:
    """Return what stands in the way of a look at the `whole`'s rows from `first_row`, in sentences; or None.

    `opened` has the open rows, on which the `strategy` must have enough returns to be tested.
    """
    backtests = opened.backtests(strategy, 0)
    best = Best(backtests, judge(backtests.run(backtests.named, backtests.panel), 1))
    if checks_look_ahead and (sign := best.look_ahead_sign()):
        return (
            f"Its data seems to know the future, since {sign}. A seal cannot catch that: correct the data's dates in a "
            "new project, or pass --look-ahead none if you know them to be right."
        )
    market = whole.data.market
    # A trial among the benchmarks is run on the sealed rows too.
    reads = [(one, name) for one in (strategy, *opened.benchmark_strategies) for name in fields_read(one, opened)]
    read = list(dict.fromkeys(name for _, name in reads))
    # A program that never names a field is not held up by its end.
    named = list(dict.fromkeys(name for one, name in reads if not is_program(one) or name in json.dumps(one)))
    questions = [
        *(_on_the_features(opened, read) if checks_look_ahead else ()),
        *_on_the_data(market, named, first_row),
        *_on_the_benchmarks(whole, first_row),
        *_on_the_strategy(best, opened, whole, first_row),
    ]
    return " ".join(questions) or None


def fields_read(strategy: Written, simulator: Simulator) -> list[str]:
    """Return the names of the fields that a `strategy` reads. A program is sent them all."""
    names = simulator.panel.fields.names
    if is_program(strategy):
        return list(names)
    read = fields_of(parsed_strategy("the strategy", strategy, simulator))
    return [name for name in names if name in read]


def computed_fields(market: Market, read: Iterable[str]) -> list[str]:
    """Return those of the fields that are `read` which were made elsewhere, and so could hold later data."""
    columns = market.columns.keys() - PRICE_COLUMNS - market.groups
    actions = {name for names in ACTION_NAMES.values() for name in names}
    return [name for name in read if name in market.features or (name in columns and header_key(name) not in actions)]


def unstated_fields(simulator: Simulator, read: Iterable[str]) -> list[str]:
    """Return those of the fields that are `read` which could hold later data, for all that the owner has said."""
    computed = computed_fields(simulator.data.market, read)
    return [name for name in computed if name not in simulator.terms.past_only_fields]


def _on_the_features(opened: Simulator, read: list[str]) -> Iterator[str]:
    if unstated := unstated_fields(opened, read):
        yield (
            f"It reads {listing(unstated)}, which a seal cannot check: a model that was fitted on all dates passes as "
            "skill. Hand such a model in as a program, which is only ever sent the past. If each value was computed "
            f"without later data, run gate-runner project state --features {POINT_IN_TIME}."
        )


def _on_the_data(market: Market, read: list[str], first_row: int) -> Iterator[str]:
    if any(jump.row >= first_row for jump in market.jumps):
        yield (
            f"The sealed closes have a jump that looks like a split. List the splits with {_REPLACE} and "
            "--actions-path, or run gate-runner project state --actions-path none if the jumps are real."
        )
    grids = {**market.columns, **market.features}
    for name in read:
        if name in grids and _has_ended(grids[name], market, first_row):
            yield f"The field {name} does not cover the sealed dates. Give it for them, with {_REPLACE}."


def _on_the_benchmarks(whole: Simulator, first_row: int) -> Iterator[str]:
    for term in whole.terms.benchmark_terms:
        # This happens if a copy of the project, which has other benchmarks, added the dates.
        if term.kind == "table" and np.isnan(whole.data.series[term.source][first_row:]).mean() > _MIN_COVER:
            yield f"The benchmark {term.name} lacks the sealed dates. Give it with gate-runner project state --against."


def _has_ended(values: Floats, market: Market, first_row: int) -> bool:
    """Return whether a field stops short of the sealed rows.

    A feature's last value stands for over a year, so its end may show only as a long pause.
    """
    is_quoted = ~np.isnan(market.close)
    cover = (is_quoted & ~np.isnan(values)).sum(axis=1) / np.maximum(is_quoted.sum(axis=1), 1)
    before, sealed = cover[max(0, first_row - market.first_cutoff) : first_row], cover[first_row:]
    if sealed.mean() < _MIN_COVER * before.mean():
        return True
    has_stopped = []
    for asset in np.flatnonzero(is_quoted[-1]):
        changes = np.flatnonzero(np.abs(np.diff(values[:, asset])) > 0) + 1
        if len(earlier := changes[changes < first_row]) >= _MIN_CHANGES:
            pause = max(_MAX_PAUSE * np.diff(earlier).max(), _MIN_COVER * len(sealed))
            has_stopped.append(len(values) - changes[-1] > pause)
    return sum(has_stopped) > _MIN_COVER * len(has_stopped)


def _on_the_strategy(best: Best, opened: Simulator, whole: Simulator, first_row: int) -> Iterator[str]:
    sessions = len(whole.data.market.dates) - first_row

    def turns_on(*sources: Iterator[Reading]) -> bool:
        return any(_shift(best, reading, sessions) > _MIN_SHIFT for source in sources for reading in source)

    cash = opened.cash_statement
    high = readings.with_high_cash(best.history, best.judgement.evidence.loadings[0], _HIGH_RATE)
    if cash == "unstated" and turns_on(high, readings.with_us_cash(best.history)):
        yield f"The outcome turns on the interest that cash earned. {_STATE_CASH}"
    elif cash != "exact" and steady_gain(best.judgement) is not None:
        yield "Its gain is as steady as interest. Run gate-runner project state --cash with a file of it, or none."
    if opened.terms.closes is None and turns_on(readings.with_rebased_prices(best)):
        yield (
            "It trades on the levels of prices, which tell of later splits if they were adjusted. Run gate-runner "
            "project state --closes as-traded if they never were, or --closes adjusted, under which it must also pass "
            "with each symbol's prices rebased to 1."
        )
    if endings := _unexplained_endings(whole, first_row):
        # The open rows may have no endings, so the loss is also reckoned from the strategy's usual long weight.
        life = best.history.life(0)
        weight = best.holdings.weights.clip(0).sum() / np.count_nonzero(opened.panel.fields.quoted[-len(life) :])
        error = best.judgement.evidence.shape.deviation[0] * math.sqrt(sessions)
        is_large = -readings.USUAL_DELISTING * weight * endings > _MIN_SHIFT * error
        if is_large or turns_on(readings.with_delisting_losses(best)):
            yield (
                "The outcome turns on what holders got when a symbol's prices ended. Give the panel a "
                "delisting_return column, with 0 where they got the last close, and pass it to gate-runner project "
                "update --replace all."
            )


def _unexplained_endings(whole: Simulator, first_row: int) -> int:
    """Return how many symbols end from `first_row` on, with no delisting return."""
    fields = whole.panel.fields
    rows = np.delete(fields.last_quoted_rows, [delisting.asset for delisting in fields.market.delistings])
    return int(np.count_nonzero((rows >= first_row) & (rows + 1 < fields.rows - STANDING_ROWS)))


def _shift(best: Best, reading: Reading, sessions: int) -> float:
    """Return how far the `reading` is likely to move the score over so many `sessions`, to judge by the open rows."""
    life = best.history.life(0)
    own, other = (evidence.tested[0, life] for evidence in (best.judgement.evidence, weigh(reading.history)))
    gaps = own / max(own.std(), NO_MOVEMENT) - other / max(other.std(), NO_MOVEMENT)
    return math.sqrt(sessions * gaps.mean() ** 2 + gaps.var())
