"""Weights or strategies on their panel, to be run as they are and again under other assumptions."""

import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
import polars as pl

from gate_runner._runtime.kernels import Floats
from gate_runner.analysis.audits.evidence import weigh
from gate_runner.analysis.audits.history import History
from gate_runner.analysis.audits.look_ahead import Targets, look_ahead_sign
from gate_runner.analysis.audits.panel import Panel
from gate_runner.analysis.audits.significance import Judgement
from gate_runner.analysis.audits.verdicts import Alternative
from gate_runner.grading.track import WORST_SESSION
from gate_runner.markets.costs import MarketImpact
from gate_runner.markets.fields import STANDING_ROWS
from gate_runner.markets.panel import Delisting

# About the mean loss on stocks that are delisted for poor performance.
_USUAL_DELISTING = -0.3
_USUAL_CAPITAL = 1e7
_CAPITAL_MULTIPLES = 10 ** np.linspace(-3, 3, 13)
_PRICE_COLUMNS = {"open", "high", "low", "volume", "spread_bps"}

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


class Holdings(NamedTuple):
    weights: Floats  # By [the panel's row, asset]: what is held in each session.
    targets: Targets | None  # Where the user set them: at the closes at which they trade.


@dataclass(frozen=True, eq=False)
class Backtests:
    panel: Panel
    named: dict[str, Any]  # Strategies or targets.
    run: Callable[[dict[str, Any], Panel], History]  # With the benchmark and cash.
    holdings_of: Callable[[Any, Panel], Holdings]

    def holdings(self, judgement: Judgement) -> Holdings:
        """The best's."""
        return self.holdings_of(self.named[judgement.history.names[judgement.best]], self.panel)

    def events(self, judgement: Judgement, holdings: Holdings) -> pl.DataFrame:
        """Every suspect jump, and each asset that the best held when its prices ended."""
        market = self.panel.market
        sessions = self._sessions(judgement)
        values = {delisting.asset: delisting.value for delisting in market.delistings}
        rows = [(JUMP, jump.row, jump.asset, jump.ratio - 1, jump.looks_like) for jump in market.jumps]
        for asset, row in enumerate(self.panel.fields.last_quoted_rows.tolist()):
            has_ended = asset in values or row < len(market.dates) - 1
            if has_ended and sessions.start <= row < sessions.stop and holdings.weights[row, asset]:
                rows.append((DELISTING if asset in values else ENDING, row, asset, values.get(asset), None))  # type: ignore[arg-type]
        table = [
            (kind, market.symbols[asset], market.dates[row].item(), value, looks, holdings.weights[row, asset])
            for kind, row, asset, value, looks in rows
        ]
        return pl.DataFrame(table, EVENTS, orient="row").sort("date", maintain_order=True)

    def alternatives(self, events: pl.DataFrame) -> Iterator[Alternative]:
        market = self.panel.market
        if market.jumps:
            yield Alternative(
                f"with the panel's {len(market.jumps):,} suspect jump{'s' * (len(market.jumps) > 1)} undone",
                "list the splits in --actions-path, or pass --actions-path none if the jumps are real",
                self.run(self.named, self.panel.on(market.without_jumps())),
            )
        last_rows = self.panel.fields.last_quoted_rows
        ended = [market.symbols.index(symbol) for symbol in events.filter(kind=ENDING)["symbol"]]
        # A close that is a few days old at the panel's end is no delisting.
        losses = [Delisting(int(last_rows[asset]) + 1, asset, _USUAL_DELISTING) for asset in ended]
        if losses := [loss for loss in losses if loss.row < len(market.dates) - STANDING_ROWS]:
            yield Alternative(
                f"if what it held when its prices ended lost a further {-_USUAL_DELISTING:.0%}",
                "give the panel a delisting_return column",
                self.run(self.named, self.panel.on(replace(market, delistings=(*market.delistings, *losses)))),
            )

    def look_ahead(self, judgement: Judgement, holdings: Holdings) -> str | None:
        """A sign that the best knew the future. A formula can only if its data does, which prices do not."""
        market, fields = self.panel.market, self.panel.fields
        if holdings.targets is None and not market.features and market.columns.keys() <= _PRICE_COLUMNS:
            return None
        sessions = self._sessions(judgement)
        targets = holdings.targets or Targets(np.arange(sessions.start, sessions.stop) - 1, holdings.weights[sessions])
        year = judgement.history.periods_per_year
        sharpe = float(judgement.evidence.shape.sharpe[judgement.best]) * year**0.5
        return look_ahead_sign(targets, fields.spot + fields.carry_return, sessions, sharpe, year)

    @property
    def lacks_interest(self) -> bool:
        """Whether the panel is of exchange rates alone."""
        market = self.panel.market
        return market.rates is None and all(re.fullmatch("EUR[A-Z]{3}", symbol) for symbol in market.symbols)

    def capacity(self, judgement: Judgement) -> pl.DataFrame:
        """The best's Sharpe by capital; empty without volumes. Impact grows as its root, so two runs give all."""
        market = self.panel.market
        if "volume" not in market.columns.keys() - market.groups or not self.panel.rules.language.takes_any_panel:
            return pl.DataFrame(schema=CAPACITY)
        costs = self.panel.rules.execution.other_costs
        given = next((cost for cost in costs if isinstance(cost, MarketImpact)), None)
        impact = given or MarketImpact(_USUAL_CAPITAL)
        others = [cost for cost in costs if cost is not given]
        name = judgement.history.names[judgement.best]
        free, charged = (
            self.run({name: self.named[name]}, self.panel.charging(chosen)) for chosen in (others, [*others, impact])
        )
        paid = np.sqrt(_CAPITAL_MULTIPLES)[:, None] * (free.returns - charged.returns)
        names = list(map(str, _CAPITAL_MULTIPLES))
        evidence = weigh(replace(free, names=names, returns=np.maximum(free.returns - paid, WORST_SESSION)))
        sharpes = evidence.shape.sharpe * free.periods_per_year**0.5
        columns = impact.capital * _CAPITAL_MULTIPLES, sharpes, (_CAPITAL_MULTIPLES == 1) & (given is not None)
        return pl.DataFrame(list(columns), CAPACITY, orient="col")

    def _sessions(self, judgement: Judgement) -> slice:
        dates = judgement.history.dates[judgement.history.life(judgement.best)]
        first, last = self.panel.market.dates.searchsorted(dates[[0, -1]])
        return slice(int(first), int(last) + 1)
