"""This module makes a project's folder. The ledger is written last, so a folder that has one is whole."""

import secrets
from contextlib import suppress
from pathlib import Path

from gate_runner._runtime.files import replacing
from gate_runner.backtesting.benchmarks import NONE
from gate_runner.backtesting.panel import Day
from gate_runner.backtesting.rules import OWN_DATA_RULES, Costs, with_costs
from gate_runner.datasets.catalog import USER_DATASET
from gate_runner.errors import GateRunnerError, require_integer
from gate_runner.ingest.actions import is_none
from gate_runner.markets.costs import IMPACT, BorrowingFee
from gate_runner.markets.panel import Market, sessions_a_year
from gate_runner.projects.data import CASH, Label, read_data, write_data
from gate_runner.projects.events import Init
from gate_runner.projects.ledger import Ledger
from gate_runner.projects.looks import MAX_LOOKS, Looks
from gate_runner.projects.simulator import Simulator
from gate_runner.projects.sources import Sources
from gate_runner.projects.terms import Terms

LEDGER_FILE, OPEN_FILE, SEALED_FILE = "ledger.sqlite", "open.parquet", "sealed.parquet"


def make_folder(
    folder: Path,
    sources: Sources,
    holdout_from: Day,
    looks: int,
    sealed_path: Path | None,
    costs: Costs,
) -> None:
    """Make a project from the arguments of `Project.create`."""
    settings = sources.settings
    looks = require_integer("looks", looks, 1, MAX_LOOKS)
    if settings.periods_per_year is not None:
        require_integer("periods_per_year", settings.periods_per_year, 1, 366)
    execution = with_costs(OWN_DATA_RULES, costs, is_own_panel=settings.data_path is not None).execution
    sealed = folder / SEALED_FILE if sealed_path is None else sealed_path.absolute()
    if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
        found = "a project already" if (folder / LEDGER_FILE).exists() else "not an empty folder"
        raise GateRunnerError(f"{folder} is {found}: choose another name")
    if sealed.is_dir():
        sealed /= f"{folder.resolve().name}.{SEALED_FILE}"
    if sealed.exists() or sealed.resolve() in [(folder / name).resolve() for name in (LEDGER_FILE, OPEN_FILE)]:
        raise GateRunnerError(f"{sealed} is taken, and is never overwritten: choose another --sealed-path")

    opened, whole, download = sources.divided(holdout_from)
    against, cash = sources.benchmarks(opened.market), sources.tables(opened.market).get(CASH)
    terms = Terms(
        identifier=secrets.token_hex(16),
        dataset=settings.dataset if settings.data_path is None else USER_DATASET,
        sealed_path=None if sealed_path is None else str(sealed),
        looks=looks,
        periods_per_year=int(settings.periods_per_year or sessions_a_year(opened.market.dates)),
        cost_bps=execution.cost_bps,
        borrow_bps=sum(cost.bps_a_year for cost in execution.other_costs if isinstance(cost, BorrowingFee)),
        capital=None if costs.capital is None else float(costs.capital),
        spread_bps=None if settings.spread_bps is None else float(settings.spread_bps),
        **against.terms,
        cash=cash_term(sources.cash, cash.series.names[0] if cash else None, opened.market),
        tables=[*(download.tables if download else ()), *["against"] * bool(against.tables), *["cash"] * bool(cash)],
        reading=sources.reading,
        closes=settings.closes,
        are_jumps_real=is_none(settings.actions_path),
        financing_bps=execution.financing_bps,
        input_paths=sources.paths,
    )
    # A cost or a rate that cannot be had must not first show once a look is spent.
    simulator = Simulator(terms, opened)
    execution.other_bps(IMPACT, simulator.panel.fields)
    if terms.cash != NONE and simulator.panel.lacks_interest:
        raise GateRunnerError(
            "these exchange rates leave out the interest that each currency pays: give --rates-path or --dataset "
            "ecb_fx_recent, or pass --cash none to test the prices alone"
        )
    Simulator(terms, whole).require_cash()
    simulator.require_benchmarks()

    is_new = not folder.exists()
    folder.mkdir(parents=True, exist_ok=True)
    made = []
    try:
        parts = (folder / OPEN_FILE, opened, "open", None), (sealed, whole, "sealed", download)
        for path, data, part, kept in parts:
            # Of two that make one project at once, the second stops here.
            path.touch(exist_ok=False)
            made.append(path)
            write_data(data, path, Label(f"{terms.identifier} {part}"), kept.attachments() if kept else None)
        lock_file(sealed).touch()
        made.append(lock_file(sealed))
        dates = whole.market.dates[len(opened.market.dates) :].astype(str).tolist()
        with replacing(folder / LEDGER_FILE) as draft:
            Ledger(draft).create(Init(terms, dates))
    except BaseException:
        for path in made:
            path.unlink(missing_ok=True)
        if is_new:
            with suppress(OSError):
                folder.rmdir()
        raise


def cash_term(cash: object, table: str | None, market: Market) -> str | None:
    """Return what the terms say of `cash`, which is None, a currency, the word none, or the `table` of this name."""
    if table is None and (cash is None or cash == NONE):
        return None if cash is None else NONE
    if market.rates is not None:
        raise GateRunnerError("this panel's returns are already net of interest: leave out --cash")
    return table or str(cash).upper()


def lock_file(sealed: Path) -> Path:
    """Return the file whose lock stands for that of a `sealed` file, which is replaced whenever it is written."""
    return sealed.resolve().with_name(f".{sealed.resolve().name}.lock")


def earlier_open_file(folder: Path, edition: int) -> Path:
    """Return where the open rows of an `edition` are kept once the data has been supplied again."""
    return folder / f"open-{edition}.parquet"


def open_simulator(folder: Path, looks: Looks) -> Simulator:
    """Return the open rows of a project whose ledger has these `looks`, under its terms."""
    # The ledger's edition has been set aside only if the next one was cut short.
    path = earlier if (earlier := earlier_open_file(folder, looks.edition)).is_file() else folder / OPEN_FILE
    if not path.is_file():
        raise GateRunnerError(f"{path} is missing: restore it from a copy")
    return Simulator(looks.terms, read_data(path, f"{looks.terms.identifier} open").under(looks.terms))
