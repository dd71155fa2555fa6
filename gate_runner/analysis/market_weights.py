"""This module grades a miner's weights on exported markets, by their true Sharpe ratio.

A miner needs the hidden rows to make its weights, so it could look ahead. The true Sharpe ratio pays for no luck, and
so gives little for that. What it does give is refused: see `_refuse_look_ahead`.
"""

import math
import os
from collections.abc import Iterator, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import polars as pl
import pyarrow as pa

from gate_runner._runtime.forks import require_polars
from gate_runner._runtime.kernels import Floats
from gate_runner._runtime.progress import progress
from gate_runner.analysis.market_files import read_manifest
from gate_runner.errors import GateRunnerError, quoted
from gate_runner.grading.rewards import MAX_SHARPE, growth
from gate_runner.grading.sharpe import shape_of
from gate_runner.ingest.dates import read_dates
from gate_runner.ingest.numbers import read_numbers
from gate_runner.ingest.sheet import ReadOptions, Sheet
from gate_runner.ingest.sources import read_sheets
from gate_runner.languages.factor.accounting import hold
from gate_runner.languages.factor.backtest import DECISION_LAG, Backtest
from gate_runner.research.language import ResearchEngine
from gate_runner.research.truth import true_sharpe
from gate_runner.scoring.identity import identity_type
from gate_runner.scoring.rebuilding import rebuilt_environment
from gate_runner.settings import Settings

# In standard errors. Honest weights pass either about once in a million tries.
MAX_LUCK_IN_ALL = 5.0
MAX_LUCK_IN_ONE = 6.0
_MAX_WEIGHT = 1e12
_CLAIM = "expected_sharpe"
_FIGURES = ("graded_sharpe", "raw_sharpe", "luck", _CLAIM, "growth", "oracle_growth")


class _Submission(NamedTuple):
    """A submission holds one market's rows of a table."""

    sheet: Sheet
    rows: pl.DataFrame  # `row`, `date`, `symbol`, `weight` and the claim.


def score_weights(markets: str | os.PathLike[str], weights: object, **unrecorded: Any) -> pa.Table:
    """Grade weights on the hidden rows of exported markets, by their true Sharpe ratio.

    Args:
        markets: A folder from `export_markets`.
        weights: A table, a file or a folder, with `as_of_index` (or that as each file's name), `date`, `symbol`,
            `weight` and, to claim, `expected_sharpe`. A market with no weights abstains.
        **unrecorded: The benchmark's arguments that the folder does not hold: `data_path` with its options, and
            `secret_var`.

    Returns:
        A table with a row for each market.

    Example:
        >>> from gate_runner import GateRunnerBenchmark
        >>> from gate_runner.analysis import export_markets
        >>> export_markets(GateRunnerBenchmark(dataset="lab"), "markets", examples=1)
        >>> (path,) = Path("markets/history").iterdir()
        >>> first = pl.read_parquet(path).head(1)
        >>> weights = first.select("date", "symbol", weight=1.0, as_of_index=int(path.stem))
        >>> score_weights("markets", weights).select(["as_of_index", "abstained"]).to_pylist()
        [{'as_of_index': 2000000, 'abstained': False}]
    """
    require_polars("score_weights")
    made_with, exported = read_manifest(Path(markets))
    settings = Settings(**unrecorded)
    try:
        environment = rebuilt_environment(made_with, settings)
    except GateRunnerError as error:
        raise GateRunnerError(f"{markets}: {error}") from None
    engine, dataset = environment.engine, environment.dataset
    if not hasattr(dataset.any_market().truth, "means"):
        raise GateRunnerError(
            f"{dataset.name} knows no expected returns, so weights that look ahead could not be told from skill: "
            "export markets from lab, or with plant"
        )
    if not isinstance(engine, ResearchEngine):
        raise GateRunnerError("weights are graded under the rules research: export the markets with those")
    reading = replace(ReadOptions.of(settings), columns=None, percents_as_fractions=True)
    submissions = _submissions(weights, reading, set(exported))
    has_claims = _has_claims(submissions)

    rows, surprises = [], {}
    with progress("scoring", "markets", len(exported), exported) as counted:
        for as_of_index in map(dataset.checked_cutoff, counted):
            figures = dict.fromkeys(_FIGURES, 0.0) | engine.truth_metrics(as_of_index)
            if submission := submissions.get(as_of_index):
                graded, surprises[as_of_index] = _graded(engine, as_of_index, submission)
                figures |= graded
            unclaimed = {} if has_claims else {_CLAIM: None, "growth": None}
            is_idle = as_of_index not in surprises or not surprises[as_of_index].any()
            rows.append({"abstained": is_idle and not figures[_CLAIM], **figures, **unclaimed})
    _refuse_look_ahead(surprises)
    table = dataset.truth(exported).select(["as_of_index", "edge"])  # type: ignore[union-attr]
    for name, kind in ({"abstained": pa.bool_()} | dict.fromkeys(_FIGURES, pa.float64())).items():
        table = table.append_column(name, pa.array([row[name] for row in rows], kind))
    identity = pa.scalar(environment.identity, identity_type(environment.identity))
    return table.append_column("benchmark", pa.repeat(identity, len(table)))


def _submissions(weights: object, reading: ReadOptions, exported: set[int]) -> dict[int, _Submission]:
    submissions: dict[int, _Submission] = {}
    for sheet in read_sheets(weights, "weights", reading, ("date",)):
        for (number,), rows in _weight_rows(sheet).group_by("as_of_index", maintain_order=True):
            if number not in exported:
                named = "is missing" if number is None else f"{number:.15g} is not among the exported markets"
                raise sheet.error(f"the as_of_index {named}", rows["row"][0])
            if earlier := submissions.get(int(number)):
                raise sheet.error(f"market {number:.0f} has weights in {earlier.sheet.name} too: keep one")
            submissions[int(number)] = _Submission(sheet, rows)
        sheet.forget_cells()
    return submissions


def _weight_rows(sheet: Sheet) -> pl.DataFrame:
    date, symbol, weight, market, claim = map(sheet.find, ("date", "symbol", "weight", "as_of_index", _CLAIM))
    if date is None or symbol is None or weight is None:
        raise sheet.error("weights need the columns date, symbol and weight")
    if market is None and not sheet.stem.isdecimal():
        raise sheet.error("add a column as_of_index, or name each file as its market's is named")
    frame = pl.DataFrame(
        {"date": read_dates(sheet, date), "symbol": sheet.symbols(symbol), "weight": read_numbers(sheet, [weight])[0]}
    )
    frame = frame.with_row_index("row").with_columns(
        pl.col("weight").fill_nan(None).fill_null(0.0),
        as_of_index=pl.lit(float(sheet.stem)) if market is None else read_numbers(sheet, [market])[0],
        expected_sharpe=pl.lit(None, pl.Float64) if claim is None else read_numbers(sheet, [claim])[0].fill_nan(None),
    )
    claims = pl.col(_CLAIM)
    faults = {
        f"a weight must be a number within ±{_MAX_WEIGHT:g}": pl.col("weight").abs() > _MAX_WEIGHT,
        "this market, date and symbol have a weight already": ~pl.struct(
            "as_of_index", "date", "symbol"
        ).is_first_distinct(),
        f"{_CLAIM} must be from 0 to {MAX_SHARPE:g}": ~claims.is_between(0, MAX_SHARPE),
        f"a market has one {_CLAIM}, and this is its second": claims != claims.drop_nulls().first().over("as_of_index"),
    }
    for fault, is_bad in faults.items():
        for row in frame.filter(is_bad)["row"].head(1):
            raise sheet.error(fault, row)
    return frame


def _has_claims(submissions: Mapping[int, _Submission]) -> bool:
    unclaimed = [index for index, submission in submissions.items() if not submission.rows[_CLAIM].count()]
    if 0 < len(unclaimed) < len(submissions):
        raise submissions[unclaimed[0]].sheet.error(f"market {unclaimed[0]} has no {_CLAIM}: claim for all or for none")
    return not unclaimed


def _graded(engine: ResearchEngine, as_of_index: int, submission: _Submission) -> tuple[dict[str, float], Floats]:
    """Return a market's figures, and each session's *surprise*: what the weights earned beyond what they
    could expect.
    """
    backtest = engine.hidden_backtest(as_of_index)
    targets, trades = _targets(backtest, submission)
    # A Sharpe ratio has no scale, but leverage could ruin the account.
    scale = max(1.0, np.abs(targets).sum(axis=1).max())
    sessions = backtest.sessions._replace(can_trade=backtest.sessions.can_trade & trades[:, None])
    totals, holdings = hold(targets / scale, 1, sessions)
    means = backtest.fields.market.truth.means[backtest.start : backtest.stop]  # type: ignore[union-attr]
    surprises = scale * (totals.gross_returns - (holdings.weight * means).sum(axis=1))
    sharpe = np.clip(true_sharpe(backtest, holdings), -MAX_SHARPE, MAX_SHARPE)
    claim = submission.rows[_CLAIM].drop_nulls().first() or 0.0
    figures = {
        "graded_sharpe": sharpe,
        "raw_sharpe": shape_of(totals.returns).sharpe * math.sqrt(engine.dataset.periods_per_year),
        "luck": _luck(surprises),
        _CLAIM: claim,
        "growth": growth(np.array(claim), sharpe) + 0.0,
    }
    return {name: float(np.asarray(value)) for name, value in figures.items()}, surprises


def _targets(backtest: Backtest, submission: _Submission) -> tuple[Floats, np.ndarray]:
    """Return each session's target weights, and whether it trades. A date's weights are timed as a formula's are."""
    market = backtest.fields.market
    sheet, frame = submission
    dates = frame["date"].to_numpy()
    for position in np.flatnonzero(~np.isin(dates, market.dates))[:1]:
        raise sheet.error(f"{dates[position]} is no date of this market", frame["row"][int(position)])
    for row, symbol in frame.filter(~pl.col("symbol").is_in(market.symbols)).head(1)["row", "symbol"].iter_rows():
        raise sheet.error(f"{quoted(symbol)} is no symbol of this market", row)
    decided, places = np.unique(market.dates.searchsorted(dates), return_inverse=True)
    weights = np.zeros((len(decided) + 1, len(market.symbols)))  # The first row is for before the first date.
    weights[places + 1, frame["symbol"].cast(pl.Enum(market.symbols)).to_physical().to_numpy()] = frame["weight"]
    latest = decided.searchsorted(np.arange(backtest.start, backtest.stop) - DECISION_LAG, side="right")
    return weights[latest], np.diff(latest, prepend=-1) != 0


def _luck(surprises: Floats) -> float:
    """Return the sum of the `surprises`, in standard errors."""
    size = math.sqrt(np.square(surprises).sum())
    return float(surprises.sum()) / size if size else 0.0


def _refuse_look_ahead(surprises: Mapping[int, Floats]) -> None:
    """Refuse weights that earn far more or less than they could expect. Weights that know only the past have surprises
    with a mean of 0, however skilled they are.

    The markets' sessions are pooled, and not their scores, each of which has a small bias under a trend follower.
    """
    tests = [(f"in market {index}", _luck(values), MAX_LUCK_IN_ONE) for index, values in surprises.items()]
    pooled = _luck(np.concatenate([np.zeros(0), *surprises.values()]))
    for where, luck, most in [("over all the markets", pooled, MAX_LUCK_IN_ALL), *tests]:
        if abs(luck) > most:
            raise GateRunnerError(
                f"the weights look ahead, and are not graded: {where} they earn {abs(luck):.1f} standard errors "
                f"{'more' if luck > 0 else 'less'} than they could expect. Fit on the history alone, and make each "
                "date's weights from no later row"
            )


def summary_lines(scores: pa.Table) -> Iterator[str]:
    """Yield a line for each kind of edge in the `scores` of `score_weights`, and one for all."""
    frame = pl.DataFrame(scores)
    by_edge = frame.sort("edge").partition_by("edge", as_dict=True)
    for (edge,), rows in {**by_edge, ("all",): frame}.items():
        traded = rows.filter(~pl.col("abstained"))
        means = {name: rows[name].to_numpy().mean() for name in ("growth", "oracle_growth")}
        line = f"{edge}: traded {traded.height:,} of {rows.height:,} markets"
        if traded.height:
            line += f", at a mean true Sharpe ratio of {traded['graded_sharpe'].to_numpy().mean():.2f}"
        if rows["growth"].count():
            line += f"; growth {means['growth']:.3f}, and the oracle's {means['oracle_growth']:.3f}"
        yield line
