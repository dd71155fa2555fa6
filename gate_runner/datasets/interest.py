"""The bundled policy rates give what cash earns, and euro exchange rates that pay interest."""

from dataclasses import replace
from functools import cache

import numpy as np
import polars as pl

from gate_runner._runtime.kernels import Floats
from gate_runner.datasets.published import bundled_table
from gate_runner.errors import require_choice
from gate_runner.markets.panel import Dates, Market, market_from_panel
from gate_runner.markets.rates import BASE_CURRENCY, with_rates

# For cash, a currency's last rate stands this long after the table ends.
MAX_STANDING_DAYS = 366


@cache
def policy_rates() -> pl.DataFrame:
    """Return each change and last rate: `currency, observation_date, available_date, rate_percent, source_name`."""
    return bundled_table("policy_rates")


def cash_currencies() -> list[str]:
    """Return the codes of the currencies that have a policy rate."""
    return sorted(policy_rates()["currency"].unique())


def cash_returns(currency: str, starts: Dates, ends: Dates) -> Floats:
    """Return what cash in a `currency` earns from each close of `starts` to that of `ends`, or NaN with no rate.

    Each calendar day earns a 365th of the rate that was known on it.
    """
    rates = policy_rates().filter(currency=require_choice("the currency", currency, cash_currencies()))
    changes = rates["available_date"].to_numpy()
    days = np.arange(changes[0], changes[-1] + MAX_STANDING_DAYS)
    daily = rates["rate_percent"].to_numpy()[changes.searchsorted(days, side="right") - 1] / 100 / 365
    log_growth = np.concatenate([[0.0], np.log1p(daily).cumsum()])

    def at(dates: Dates) -> Floats:
        offsets = (dates - days[0]).astype("timedelta64[D]").astype(np.int64)
        return np.where((offsets >= 0) & (offsets <= len(days)), log_growth[offsets.clip(0, len(days))], np.nan)

    earned: Floats = np.expm1(at(ends) - at(starts))
    return earned


def ecb_with_interest() -> Market:
    """Return the bundled euro pairs that have rates, up to the last date on which all do.

    A long EURXXX borrows one euro's worth of the currency and lends the euro. Its gain is counted in euros, so it is
    exactly what a short, which holds that currency, loses. Counted in the quote currency, as `rates_path` does, every
    swing of the rate would favour the long. `close` is therefore an index of that gain less the carry, from 100.
    """
    ends = policy_rates().group_by("currency").agg(pl.col("available_date").max())
    has_rates = pl.col("symbol").str.strip_prefix(BASE_CURRENCY).is_in(ends["currency"].to_list())
    panel = bundled_table("ecb_fx_recent_spot").filter(has_rates, pl.col("date") <= ends["available_date"].min())
    quoted = with_rates(market_from_panel(panel), policy_rates())
    assert quoted.rates is not None
    years = np.diff(quoted.dates).astype(np.float64)[:, None] / 365
    euro_deposit = 1 + quoted.rates.base[:-1] / 100 * years
    foreign_loan = (1 + quoted.rates.quote[:-1] / 100 * years) * quoted.close[:-1] / quoted.close[1:]
    growth = (1 + euro_deposit - foreign_loan) / (1 + quoted.carry[1:])
    return replace(quoted, close=np.vstack([np.full(len(quoted.symbols), 100.0), growth]).cumprod(axis=0))
