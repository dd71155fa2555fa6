"""Making a project's folder. The ledger is written last, so a folder that has one is whole."""

import secrets
from contextlib import suppress
from dataclasses import asdict
from pathlib import Path

from gate_runner._runtime.files import replacing
from gate_runner.analysis.audits.benchmarks import NONE
from gate_runner.analysis.audits.panel import Day, with_costs
from gate_runner.datasets.catalog import USER_DATASET
from gate_runner.errors import GateRunnerError, require_integer
from gate_runner.ingest.actions import is_none
from gate_runner.markets.costs import IMPACT, BorrowingFee
from gate_runner.markets.panel import sessions_a_year
from gate_runner.projects.data import BENCHMARK, CASH, write_data
from gate_runner.projects.ledger import Ledger
from gate_runner.projects.looks import MAX_LOOKS
from gate_runner.projects.simulator import RULES, Simulator
from gate_runner.projects.sources import Sources
from gate_runner.projects.terms import Terms

LEDGER_FILE, OPEN_FILE, SEALED_FILE = "ledger.sqlite", "open.parquet", "sealed.parquet"
READING_SETTINGS = ("date_order", "decimal", "encoding", "columns", "closes")
TABLE_SETTINGS = ("features_path", "rates_path", "actions_path")


def make_folder(
    folder: Path,
    sources: Sources,
    holdout_from: Day,
    looks: int,
    sealed_path: Path | None,
    costs: tuple[float | None, float | None, float | None],
) -> None:
    """The arguments are those of `Project.create`. `costs` are its `cost_bps`, `borrow_bps` and `capital`."""
    settings = sources.settings
    looks = require_integer("looks", looks, 1, MAX_LOOKS)
    if settings.periods_per_year is not None:
        require_integer("periods_per_year", settings.periods_per_year, 1, 366)
    execution = with_costs(RULES, *costs, is_own_panel=settings.data_path is not None).execution
    sealed = folder / SEALED_FILE if sealed_path is None else sealed_path.absolute()
    if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
        found = "a project already" if (folder / LEDGER_FILE).exists() else "not an empty folder"
        raise GateRunnerError(f"{folder} is {found}: choose another name")
    if sealed.is_dir():
        sealed /= f"{folder.resolve().name}.{SEALED_FILE}"
    if sealed.exists() or sealed.resolve() in [(folder / name).resolve() for name in (LEDGER_FILE, OPEN_FILE)]:
        raise GateRunnerError(f"{sealed} is taken, and is never overwritten: choose another --sealed-path")

    opened, whole = sources.divided(holdout_from)
    if opened.market.rates is not None and sources.cash is not None and str(sources.cash) != NONE:
        raise GateRunnerError("this panel's returns are already net of interest: leave out --cash")
    names = {name: table.names[0] for name, table in sources.tables(opened.market.symbols).items()}
    cash = names.get(CASH) or sources.cash
    tables = [name for name in TABLE_SETTINGS if (value := getattr(settings, name)) is not None and not is_none(value)]
    reading = {name: getattr(settings, name) for name in READING_SETTINGS}
    reading |= {"against_values": sources.against_values, "cash_values": sources.cash_values}
    terms = Terms(
        identifier=secrets.token_hex(16),
        dataset=settings.dataset if settings.data_path is None else USER_DATASET,
        sealed_path=None if sealed_path is None else str(sealed),
        looks=looks,
        periods_per_year=int(settings.periods_per_year or sessions_a_year(opened.market.dates)),
        cost_bps=execution.cost_bps,
        borrow_bps=sum(cost.bps_a_year for cost in execution.other_costs if isinstance(cost, BorrowingFee)),
        capital=None if costs[2] is None else float(costs[2]),
        spread_bps=None if settings.spread_bps is None else float(settings.spread_bps),
        against=None if sources.against is None else names.get(BENCHMARK) or str(sources.against),
        cash=None if cash is None else str(cash) if CASH in names or cash == NONE else str(cash).upper(),
        tables=[*tables, *({BENCHMARK: "against", CASH: "cash"}[name] for name in names)],
        reading=reading | ({"actions_path": NONE} if is_none(settings.actions_path) else {}),
    )
    # A cost or a rate that cannot be had must not first show once a look is spent.
    simulator = Simulator(terms, opened)
    execution.other_bps(IMPACT, simulator.panel.fields)
    if terms.cash != NONE and simulator.backtests({}, 0).lacks_interest:
        raise GateRunnerError(
            "these exchange rates leave out the interest that each currency pays: give --rates-path or --dataset "
            "ecb_fx_recent, or pass --cash none to test the prices alone"
        )
    Simulator(terms, whole).require_cash()

    is_new = not folder.exists()
    folder.mkdir(parents=True, exist_ok=True)
    made = []
    try:
        for path, data, part in ((folder / OPEN_FILE, opened, "open"), (sealed, whole, "sealed")):
            # Of two that make one project at once, the second stops here.
            path.touch(exist_ok=False)
            made.append(path)
            write_data(data, path, f"{terms.identifier} {part}")
        dates = whole.market.dates[len(opened.market.dates) :].astype(str).tolist()
        with replacing(folder / LEDGER_FILE) as draft:
            Ledger(draft).create(asdict(terms) | {"dates": dates})
    except BaseException:
        for path in made:
            path.unlink(missing_ok=True)
        if is_new:
            with suppress(OSError):
                folder.rmdir()
        raise
