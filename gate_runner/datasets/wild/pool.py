"""The fields from which a market draws its own, each with what a vendor would say that it measures.

The names are labels alone: any field may pay, with either sign.
"""

QUARTERLY_FIELDS = {
    "earnings_yield": "Trailing earnings against market value",
    "book_to_price": "Book equity against market value",
    "accruals": "The part of earnings that is not cash, against assets",
    "gross_margin": "Sales less their direct cost, against sales",
    "asset_growth": "The yearly growth of total assets",
    "sales_growth": "The yearly growth of revenue",
    "leverage": "Net debt against equity",
    "cash_flow_yield": "Free cash flow against market value",
    "return_on_equity": "Net income against book equity",
    "capex_ratio": "Capital spending against assets",
    "research_spend": "Spending on research against sales",
    "inventory_turns": "The cost of sales against inventory",
    "buyback_yield": "Net repurchases of shares against market value",
    "fund_ownership": "The share of the stock that funds report holding",
    "order_backlog": "Unfilled orders against sales",
    "earnings_surprise": "Reported earnings less the consensus, averaged over recent reports",
}
MONTHLY_FIELDS = {
    "short_interest": "Shares sold short against the float",
    "analyst_revisions": "Upgrades less downgrades of earnings forecasts",
    "forecast_dispersion": "How far analysts' forecasts differ",
    "insider_buying": "Directors' purchases less their sales",
    "job_postings": "Open positions against staff",
    "web_traffic": "Visits to the company's sites",
    "card_spending": "Sales in a panel of payment cards",
    "app_usage": "Active users of the company's apps",
    "staff_rating": "Employees' ratings of the company",
    "patent_filings": "Recent patent applications against assets",
    "shipping_volume": "Containers received, from customs records",
    "credit_score": "A model's score of the company's credit",
}
DAILY_FIELDS = {
    "news_tone": "The tone of recent news stories",
    "order_imbalance": "Buyer-initiated less seller-initiated trades",
    "retail_flow": "Net purchases through retail brokers",
    "option_skew": "The price of puts against that of calls",
    "social_buzz": "Mentions on message boards",
    "borrow_demand": "New requests to borrow the stock",
    "block_trades": "Net purchases in large blocks",
    "etf_pressure": "Net buying that flows from index funds",
}
MEANINGS = QUARTERLY_FIELDS | MONTHLY_FIELDS | DAILY_FIELDS
