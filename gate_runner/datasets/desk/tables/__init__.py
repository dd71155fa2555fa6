"""These are the kinds of table from which a task has three to five. A third of them occur only in eval tasks."""

from gate_runner.datasets.desk.tables.base import TableKind
from gate_runner.datasets.desk.tables.card_spending import CardSpending
from gate_runner.datasets.desk.tables.commodities import Commodities
from gate_runner.datasets.desk.tables.earnings import EarningsCalendar
from gate_runner.datasets.desk.tables.estimates import Estimates
from gate_runner.datasets.desk.tables.filings import Filings
from gate_runner.datasets.desk.tables.funds import FundHoldings
from gate_runner.datasets.desk.tables.headlines import Headlines
from gate_runner.datasets.desk.tables.index_changes import IndexChanges
from gate_runner.datasets.desk.tables.insiders import InsiderTrades
from gate_runner.datasets.desk.tables.options import Options
from gate_runner.datasets.desk.tables.short_interest import ShortInterest
from gate_runner.datasets.desk.tables.suppliers import SupplyChain

TABLES: tuple[TableKind, ...] = (
    Filings(),
    Estimates(),
    EarningsCalendar(),
    InsiderTrades(),
    ShortInterest(),
    FundHoldings(),
    SupplyChain(),
    IndexChanges(),
    Headlines(),
    CardSpending(),
    Commodities(),
    Options(),
)
