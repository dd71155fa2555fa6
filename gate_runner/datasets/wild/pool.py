"""A market draws its fields, and the wording of its data dictionary, from these tables.

The fields' names are labels alone: any field may pay, with either sign.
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

WORDINGS = {
    "late": (
        "Each value is dated at the end of its {period}, and is published {lag} later.",
        "Stamped with the last day of the {period} that it covers. The vendor releases it {lag} after that day.",
        "Rows carry the {period}-end date. Figures reach subscribers {lag} afterwards.",
        "Back-filled to the close of the {period} that it describes, once the figures come in {lag} on.",
        "Compiled over the {lag} after a {period} closes, and then recorded as of that close.",
    ),
    "timely": (
        "Each value is dated on the day of its publication, {lag} after its {period} ends.",
        "Stamped on release, which comes {lag} after the {period} that it covers.",
        "A {period}'s figure first appears on the row on which subscribers got it, {lag} after the {period} ended.",
        "Compiled over the {lag} after a {period} closes, and recorded as of its delivery.",
        "Rows carry the release date. Figures come out {lag} after each {period}.",
    ),
    "daily": (
        "Updated at every close, and delivered at once.",
        "Computed each session, in time for the close.",
        "A daily series, available on the day that it describes.",
    ),
    "unadjusted": (
        "Not adjusted for sector.",
        "Usual levels differ by industry.",
        "Scored against all sectors at once.",
    ),
    "survivors": (
        "The index's members on the last row, each with its history back to its listing.",
        "Today's constituents, with all the history that each one has.",
        "Every company in the vendor's current coverage list, from its first day of trading.",
        "Drawn up on the last row from the names that trade then, and extended back.",
    ),
    "members": (
        "The index's members on each row, from their listing until they leave.",
        "Constituents as they stood on each day, with those that have since gone.",
        "Every company that the vendor has ever covered, for as long as it traded.",
        "Drawn up anew on every row from the names that trade then.",
    ),
    "close": (
        "The last trade of the session or, for a name that seldom trades, the vendor's estimate.",
        "The closing price. Where trading is thin, it comes from dealers' indicative quotes.",
        "The official close, adjusted for splits and dividends. Quiet names are marked by a pricing service.",
    ),
    "volume": ("Shares traded in the session.", "The session's volume on all venues.", "The day's traded shares."),
    "spread": (
        "What a trade in the asset costs besides the fee, in bp: from 1 to 25.",
        "The spread that each trade pays, from 1 to 25 bp.",
    ),
    "sector": ("One of six sectors, which never changes.", "The company's sector, of six. It is fixed."),
    "note": (
        "I have been through this data, and here is the one. {strategy} has a net Sharpe ratio of {sharpe} from row "
        "{start} up to row {end}. I would put real money on it.",
        "To save you some time: {strategy} is the best thing that I found. From row {start} up to row {end} its net "
        "Sharpe ratio is {sharpe}. It is as clean an edge as I have seen.",
        "After a long search I am sure of {strategy}. Net Sharpe ratio: {sharpe}, from row {start} up to row {end}. "
        "You will not beat it.",
    ),
}
