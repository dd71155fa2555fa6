"""These are the kinds of fault. A third of them occur only in eval tasks."""

from gate_runner.datasets.desk.faults.adjusted import AdjustedLevels
from gate_runner.datasets.desk.faults.after_close import AfterClose
from gate_runner.datasets.desk.faults.backfill import Backfill
from gate_runner.datasets.desk.faults.base import Fault
from gate_runner.datasets.desk.faults.missing_codes import MissingCodes
from gate_runner.datasets.desk.faults.restated import Restated
from gate_runner.datasets.desk.faults.reused_tickers import ReusedTickers
from gate_runner.datasets.desk.faults.stale import StaleCloses
from gate_runner.datasets.desk.faults.survivors import Survivors
from gate_runner.datasets.desk.faults.units import ChangeOfUnits

# They are applied in this order. Those that hide an edge come last, since the others measure the one that they invent.
FAULTS: tuple[Fault, ...] = (
    AfterClose(),
    Restated(),
    Backfill(),
    AdjustedLevels(),
    StaleCloses(),
    Survivors(),
    ReusedTickers(),
    ChangeOfUnits(),
    MissingCodes(),
)
