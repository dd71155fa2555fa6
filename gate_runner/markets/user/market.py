"""The market that a user's settings describe: their panel, with any rates and features."""

from dataclasses import replace

from gate_runner.errors import GateRunnerError
from gate_runner.markets.panel import Market, market_from_panel
from gate_runner.markets.rates import with_rates
from gate_runner.markets.user.features import with_features
from gate_runner.markets.user.layout import DATE_NAMES
from gate_runner.markets.user.prices import read_panel
from gate_runner.markets.user.rates import read_rates
from gate_runner.markets.user.source import read_sheet
from gate_runner.settings import Settings


def user_market(settings: Settings, *, any_panel: bool) -> Market:
    if settings.features_path is not None and not any_panel:
        raise GateRunnerError("these rules cannot use features_path: pass --rules factor")
    spelling = {"date_order": settings.date_order, "decimal": settings.decimal}
    notes: list[str] = []
    panel = read_panel(
        read_sheet(settings.data_path, "data_path", DATE_NAMES, notes),
        horizon=settings.horizon,
        any_panel=any_panel,
        remedy=None,
        **spelling,
    )
    market = market_from_panel(panel, any_panel=any_panel)
    del panel
    if settings.rates_path is not None:
        sheet = read_sheet(settings.rates_path, "rates_path", ("available_date",), notes)
        market = with_rates(market, read_rates(sheet, **spelling))
    if settings.features_path is not None:
        sheet = read_sheet(settings.features_path, "features_path", ("available_date",), notes)
        market = with_features(market, sheet, **spelling)
    return replace(market, notes=tuple(notes))
