"""The market that a user's settings describe: their panel, with any rates and features."""

from dataclasses import replace

from gate_runner.errors import GateRunnerError
from gate_runner.markets.panel import Market
from gate_runner.markets.rates import with_rates
from gate_runner.markets.user.bars import Bars
from gate_runner.markets.user.doubts import Inspection
from gate_runner.markets.user.features import with_features
from gate_runner.markets.user.prices import checked_market, usable_rows
from gate_runner.markets.user.rates import read_rates
from gate_runner.markets.user.reading import Reading
from gate_runner.markets.user.source import read_sheet
from gate_runner.markets.user.table import read_long
from gate_runner.settings import Settings


def user_market(settings: Settings, *, any_panel: bool) -> Market:
    if settings.features_path is not None and not any_panel:
        raise GateRunnerError("these rules cannot use features_path: pass --rules factor")
    reading = Reading.of(settings)
    panel, origin = read_long(settings.data_path, "data_path", Bars(all_columns=any_panel), reading)
    panel = usable_rows(panel, origin, any_panel=any_panel)
    market = checked_market(panel, origin, horizon=settings.horizon, any_panel=any_panel)
    del panel
    if any_panel and settings.periods_per_year is None:
        for doubt in Inspection(market).calendar_misfit():
            origin.note(doubt)
    # `columns` describes the panel alone. The notes are shared.
    reading = replace(reading, columns=None)
    if settings.rates_path is not None:
        sheet = read_sheet(settings.rates_path, "rates_path", reading, ("available_date",))
        market = with_rates(market, read_rates(sheet))
    if settings.features_path is not None:
        sheet = read_sheet(settings.features_path, "features_path", reading, ("available_date",))
        market = with_features(market, sheet)
    return replace(market, notes=tuple(reading.notes))
