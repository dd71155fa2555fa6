"""This module finds the faults that an earlier release left in a market that it stored, as far as the market shows
them.
"""

from gate_runner.ingest.breaks import gaps_to_other_levels, halted_cells
from gate_runner.ingest.sheet import header_key
from gate_runner.ingest.vendors import CRSP_DELISTING_COLUMNS, DIVISORS, MULTIPLIERS, tells_of_later_splits
from gate_runner.markets.panel import Market


def stored_faults(market: Market) -> list[str]:
    """Return a clause for each fault that the `market` shows. None quotes a value, a symbol or a date."""
    keys = {header_key(name) for name in market.columns}
    factors = keys & {*MULTIPLIERS, *DIVISORS, "facpr"}
    volume = market.columns.get("volume")
    is_adjusted_by_vendor = "unadjustedclose" not in keys and any(
        (market.columns[name] > 1.01).any() or ((market.columns[name] > 0) & (market.columns[name] < 0.99)).any()
        for name in market.columns.keys() - market.groups
        if header_key(name) in ("splitfactor", "splitratio", "splitcoefficient")
    )
    faults = {
        "closes that repeat with a volume of 0 could be traded at": (
            volume is not None and halted_cells(market.close, volume).any()
        ),
        "a column of adjustment factors was kept as a field, and not applied": factors,
        "a field that was adjusted for later splits tells of them": any(map(tells_of_later_splits, keys - factors)),
        "a field tells of a delisting before it happens": keys.intersection(CRSP_DELISTING_COLUMNS),
        "adjusted closes are paired with volumes that were not adjusted": volume is not None and is_adjusted_by_vendor,
        "one return spans a long gap to another level, as when a ticker is used again": gaps_to_other_levels(market),
    }
    return [fault for fault, is_shown in faults.items() if is_shown]
