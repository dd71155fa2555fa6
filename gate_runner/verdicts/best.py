"""The best strategy of a search is examined here: what it held, what it met, and how much money it could run."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import polars as pl

from gate_runner._runtime.kernels import Floats
from gate_runner.backtesting.backtests import Backtests, Positions, Targets
from gate_runner.backtesting.caps import CapReport, cap_report
from gate_runner.backtesting.fills import total_returns, traded_cells
from gate_runner.backtesting.history import MIN_PERIODS, History
from gate_runner.backtesting.panel import Panel
from gate_runner.backtesting.rules import OWN_DATA_LANGUAGE
from gate_runner.backtesting.strategies import backtest_of
from gate_runner.grading.metrics import beta
from gate_runner.grading.track import WORST_SESSION
from gate_runner.ingest.adjustment import UNADJUSTED
from gate_runner.languages.program.strategy import is_program
from gate_runner.markets.costs import MarketImpact
from gate_runner.verdicts.evidence import weigh
from gate_runner.verdicts.look_ahead import look_ahead_sign
from gate_runner.verdicts.significance import Judgement

_USUAL_CAPITAL = 1e7
_CAPITAL_MULTIPLES = 10 ** np.linspace(-3, 3, 13)
PRICE_COLUMNS = {"open", "high", "low", "volume", "spread_bps", UNADJUSTED}

JUMP, DELISTING, ENDING = "suspect jump", "delisting", "last close"
EVENTS = pl.Schema(
    {
        "kind": pl.String(),
        "symbol": pl.String(),
        "date": pl.Date(),
        "return": pl.Float64(),
        "looks_like": pl.String(),
        "weight": pl.Float64(),
    }
)
CAPACITY = pl.Schema({"capital": pl.Float64(), "sharpe": pl.Float64(), "is_yours": pl.Boolean()})


@dataclass(frozen=True, eq=False)
class Best:
    """This class examines the best strategy of a `judgement`, and what it held on its panel."""

    backtests: Backtests
    judgement: Judgement

    @property
    def history(self) -> History:
        """Return the best strategy's own returns, with the benchmark and cash."""
        return self.judgement.history.only(self.judgement.best)

    @cached_property
    def holdings(self) -> Positions:
        return self.backtests.holdings_of(self._source, self.backtests.panel)

    @property
    def is_program(self) -> bool:
        """Return whether its signal comes from a program."""
        return is_program(self._source)

    @cached_property
    def caps(self) -> CapReport | None:
        """Return what its portfolio's caps did. Weights have none, and a rule set's cannot be changed."""
        panel = self.backtests.panel
        if isinstance(self._source, Targets) or panel.rules.language is not OWN_DATA_LANGUAGE:
            return None
        strategy, backtest = backtest_of(self._source, panel)
        return cap_report(backtest, strategy)

    def run(self, panel: Panel) -> History:
        """Return the best strategy's history on another `panel`."""
        return self.backtests.run({self.history.names[0]: self._source}, panel)

    @cached_property
    def events(self) -> pl.DataFrame:
        """Return a table of every suspect jump, and of each asset that the strategy held when its prices ended."""
        panel, weights, sessions = self.backtests.panel, self.holdings.weights, self._sessions
        market = panel.market
        values = {delisting.asset: delisting.value for delisting in market.delistings}
        rows = [(JUMP, jump.row, jump.asset, jump.ratio - 1, jump.looks_like) for jump in market.jumps]
        for asset, row in enumerate(panel.fields.last_quoted_rows.tolist()):
            has_ended = asset in values or row < len(market.dates) - 1
            if has_ended and sessions.start <= row < sessions.stop and weights[row, asset]:
                rows.append((DELISTING if asset in values else ENDING, row, asset, values.get(asset), None))  # type: ignore[arg-type]
        table = [
            (kind, market.symbols[asset], market.dates[row].item(), value, looks, weights[row, asset])
            for kind, row, asset, value, looks in rows
        ]
        return pl.DataFrame(table, EVENTS, orient="row").sort("date", maintain_order=True)

    @cached_property
    def earlier_returns(self) -> list[Floats]:
        """Return what the strategy would have earned before its record, less its beta: with its mean weights, and by
        its own rule.

        The first shows the crashes of what it holds, even if its rule was made to avoid them.
        """
        panel, first = self.backtests.panel, self._sessions.start
        if first < 2 * MIN_PERIODS:
            return []
        held = [self.holdings.weights[self._sessions].mean(axis=0)]
        if self.holdings.targets is None and panel.rules.has_signals and not self.is_program:
            before = replace(panel, start=panel.market.dates[0], end=panel.market.dates[first - 1])
            held.append(self.backtests.holdings_of(self._source, before).weights[1:first])
        earned = np.array([(weights * total_returns(panel.fields)[1:first]).sum(axis=1) for weights in held])
        if self.judgement.history.benchmark is not None:
            market = panel.equal_weight[1:first]
            earned -= (earned != 0) * beta(earned, market)[:, None] * market
        return list(earned)

    def look_ahead_sign(self) -> str | None:
        """Return a sign that the strategy knew the future. A formula can only if its data does, which prices do not."""
        panel, holdings, sessions = self.backtests.panel, self.holdings, self._sessions
        has_prices_alone = not panel.market.features and panel.market.columns.keys() <= PRICE_COLUMNS
        if holdings.targets is None and has_prices_alone and not self.is_program:
            return None
        # Weights that only drift follow each close's noise, which would pass for timing.
        rows = np.flatnonzero(traded_cells(holdings.weights, panel.fields)[: sessions.stop].any(axis=1))
        targets = holdings.targets or Targets(rows - 1, holdings.weights[rows])
        year = self.judgement.history.periods_per_year
        sharpe = float(self.judgement.evidence.shape.sharpe[self.judgement.best]) * year**0.5
        return look_ahead_sign(targets, total_returns(panel.fields), sessions, sharpe, year)

    def capacity(self) -> pl.DataFrame:
        """Return the strategy's Sharpe at each level of capital, or an empty table if the panel has no volumes. Market
        impact grows as the square root of capital, so two runs give every level.
        """
        panel = self.backtests.panel
        market = panel.market
        if "volume" not in market.columns.keys() - market.groups or not panel.rules.has_signals:
            return pl.DataFrame(schema=CAPACITY)
        costs = panel.rules.execution.other_costs
        given = next((cost for cost in costs if isinstance(cost, MarketImpact)), None)
        impact = given or MarketImpact(_USUAL_CAPITAL)
        others = [cost for cost in costs if cost is not given]
        free, charged = (self.run(panel.charging(chosen)) for chosen in (others, [*others, impact]))
        paid = np.sqrt(_CAPITAL_MULTIPLES)[:, None] * (free.returns - charged.returns)
        names = list(map(str, _CAPITAL_MULTIPLES))
        evidence = weigh(replace(free, names=names, returns=np.maximum(free.returns - paid, WORST_SESSION)))
        sharpes = evidence.shape.sharpe * free.periods_per_year**0.5
        columns = impact.capital * _CAPITAL_MULTIPLES, sharpes, (_CAPITAL_MULTIPLES == 1) & (given is not None)
        return pl.DataFrame(list(columns), CAPACITY, orient="col")

    @property
    def _source(self) -> Any:
        return self.backtests.named[self.judgement.history.names[self.judgement.best]]

    @cached_property
    def _sessions(self) -> slice:
        dates = self.history.dates[self.history.life(0)]
        first, last = self.backtests.panel.market.dates.searchsorted(dates[[0, -1]])
        return slice(int(first), int(last) + 1)
