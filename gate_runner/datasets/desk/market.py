"""This module builds a task's real market: its clean tables, and returns that follow its edge."""

import math
from dataclasses import dataclass, field, replace

import numpy as np

from gate_runner._runtime.kernels import Floats
from gate_runner.datasets.desk.companies import SECTORS, Companies, draw_companies
from gate_runner.datasets.desk.design import DeskDesign
from gate_runner.datasets.desk.draws import FILE_ROWS, WEEK, MarketDraws
from gate_runner.datasets.desk.faults.base import Scene
from gate_runner.datasets.desk.forms import Records, View
from gate_runner.datasets.desk.history import WEEKLY_ROWS
from gate_runner.datasets.desk.tables.base import TableSource
from gate_runner.datasets.generated import nominal_dates
from gate_runner.languages.factor.backtest import DECISION_LAG
from gate_runner.markets.panel import YEAR, Market

# The first hidden session is decided at the last close of the files.
CUTOFF_ROW = FILE_ROWS - 1 + DECISION_LAG


@dataclass(frozen=True, eq=False)
class DeskMarket(Market):
    """This market's closes are what 1 grows to, with dividends. A model sees none of it, but only vendors' files."""

    design: DeskDesign = field(kw_only=True)
    companies: Companies = field(kw_only=True)
    records: Records = field(kw_only=True)  # The clean tables.
    edge_scores: Floats = field(kw_only=True)  # By [row, asset], at the close of each decision.
    future: int = field(kw_only=True)

    @property
    def view(self) -> View:
        return View(self.records, self.companies.is_listed, self.companies.sectors)

    @property
    def draws(self) -> MarketDraws:
        return MarketDraws(self.design.seed, "", len(self.dates), self.future)


def build_market(design: DeskDesign, horizon: int, future: int = 0) -> DeskMarket:
    """Return the `design`'s market, with `horizon` hidden sessions. Another `future` draws those anew."""
    draws = MarketDraws(design.seed, "companies", CUTOFF_ROW + horizon, future)
    companies = draw_companies(draws, design.listed)
    records = {"securities": companies.securities, "prices": companies.prices(companies.returns)}
    for kind in design.tables:
        records |= kind.draw(TableSource(draws.part(kind.name), companies))

    # An edge that reads prices is measured on those without it, from which the final ones differ little.
    scores, risks = np.zeros(companies.returns.shape), companies.risks
    if design.edge:
        scores = design.edge.scores(View(records, companies.is_listed, companies.sectors), range(draws.rows))
        alphas = np.roll(scores, DECISION_LAG, axis=0) * companies.is_listed
        alphas[:DECISION_LAG] = 0
        risks = replace(risks, alphas=alphas * design.sharpe / _weekly_sharpe(companies, scores, alphas))
    returns = companies.returns + risks.alphas
    for case in design.cases:
        scene = Scene(draws.part(case.fault.name), companies, records, np.where(companies.is_listed, returns, np.nan))
        if reactions := case.fault.reactions(case, scene):
            returns = returns + reactions[0]
            risks = replace(risks, own_volatility=np.sqrt(risks.own_volatility**2 + reactions[1]))
    records["prices"] = companies.prices(returns)
    records["actions"] = companies.actions(records["prices"])

    identifiers = dict(companies.securities.select("key", "id").iter_rows())
    return DeskMarket(
        nominal_dates(draws.rows),
        tuple(identifiers.get(asset, f"unlisted {asset}") for asset in range(companies.count)),
        companies.growth(returns),
        np.tile(companies.spreads, (draws.rows, 1)),
        columns={"sector": np.tile(companies.sectors.astype(np.float64), (draws.rows, 1))},
        groups=frozenset({"sector"}),
        group_labels={"sector": SECTORS},
        truth=risks,
        design=design,
        companies=companies,
        records=records,
        edge_scores=scores,
        future=future,
    )


def _weekly_sharpe(companies: Companies, scores: Floats, alphas: Floats) -> float:
    """Return the true Sharpe ratio, over the history, of following the `scores` once a week."""
    decided = scores[WEEKLY_ROWS]
    first = int(decided.any(axis=1).argmax())
    weights = (decided / np.abs(decided).sum(axis=1, keepdims=True).clip(min=1e-9))[first:].repeat(WEEK, axis=0)
    start = WEEKLY_ROWS[first] + DECISION_LAG
    moments = replace(companies.risks, alphas=alphas)
    return math.sqrt(YEAR) * moments.sharpe(weights, np.zeros(1), slice(start, start + len(weights)))
