"""Every task has the exchange's own files: prices, corporate actions and the list of securities."""

from gate_runner.datasets.desk.forms import BehindPeers, Fading, Hypothesis, Latest, Ratio, past_return
from gate_runner.datasets.desk.tables.base import VendorColumn, VendorFile

SECURITIES = VendorFile(
    "securities",
    "securities security_master universe listings",
    "The companies. There is a row for each listing, and another for each change of ticker.",
    (
        VendorColumn("id", "security_id sec_id perm_id instrument", "the permanent identifier", "text"),
        VendorColumn("ticker", "ticker symbol exch_code trading_symbol", "the ticker from this date on", "text"),
        VendorColumn("isin", "isin isin_code intl_id", "the ISIN", "text"),
        VendorColumn("name", "name company_name issuer", "the name", "text"),
        VendorColumn("sector", "sector industry_group segment", "the sector", "text"),
        VendorColumn("spread_bps", "spread_bps half_spread_bp cost_bp", "what a trade pays in spread, in basis points"),
    ),
)
PRICES = VendorFile(
    "prices",
    "prices eod daily_bars quotes",
    "Daily closes.",
    (
        VendorColumn("close", "close px_last prc closing_price", "the close"),
        VendorColumn("volume", "volume shares_traded vol qty", "the shares traded", "count"),
        VendorColumn("market_value", "market_cap mcap mkt_value capitalisation", "the market value", "money"),
    ),
)
ACTIONS = VendorFile(
    "actions",
    "actions corporate_actions capital_changes corp_events",
    "Splits and dividends, on the first day without them, and delistings, on the day after the last close.",
    (
        VendorColumn("action", "action event_type kind", "split, dividend or delisted", "text"),
        VendorColumn("amount", "amount value rate", "new shares for each old one, or the dividend for each share"),
    ),
)
EXCHANGE_FILES = (SECURITIES, PRICES, ACTIONS)

REBOUND = Hypothesis("rebound", "Companies that have fallen far were sold too eagerly.", past_return(25), -1)
CATCHING_UP = Hypothesis("catching up", "Companies that lag their sector catch up.", BehindPeers(past_return(4)))
LOW_PRICE = Hypothesis("low price", "Funds shun shares with a low price.", Latest("prices", "ln(close)"), -1)
_TRADED = "volume * close / market_value"
PRICE_HYPOTHESES = (
    REBOUND,
    CATCHING_UP,
    LOW_PRICE,
    Hypothesis(
        "heavy trading",
        "Unusual trading brings a company new buyers.",
        Ratio(Fading("prices", _TRADED, 2), Fading("prices", _TRADED, 26)),
    ),
)
