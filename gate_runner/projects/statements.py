"""After a project is made, its owner may state its benchmarks and cash, and what its closes, jumps and features are."""

import secrets
from dataclasses import replace
from typing import Any

import numpy as np

from gate_runner._runtime.files import existing_paths
from gate_runner.backtesting.benchmark_sets import sources_in
from gate_runner.datasets.catalog import USER_DATASET
from gate_runner.errors import GateRunnerError, require_choice
from gate_runner.ingest.actions import Basis, is_none
from gate_runner.ingest.sheet import ADJUSTED, AS_TRADED, ReadOptions
from gate_runner.projects.against import read_against
from gate_runner.projects.arguments import READING_SETTINGS, Location
from gate_runner.projects.data import BENCHMARK, CASH, Data, Label, read_data, write_data
from gate_runner.projects.downloads import Download, basis_of
from gate_runner.projects.events import Statement
from gate_runner.projects.folder import OPEN_FILE, cash_term
from gate_runner.projects.looks import Looks
from gate_runner.projects.questions import POINT_IN_TIME, unstated_fields
from gate_runner.projects.reruns import restate
from gate_runner.projects.seal import Seal, SealedFile
from gate_runner.projects.simulator import Simulator
from gate_runner.projects.sources import Sources, Table
from gate_runner.settings import Settings


def said_of_closes(looks: Looks, file: SealedFile | None, closes: str | None, actions_path: object) -> dict[str, Any]:
    """Return the terms that change if the owner gives `closes`, or the word none as `actions_path`.

    The `file` has the prices that this is said of, unless they are being supplied again.
    """
    changes: dict[str, Any] = {}
    if closes is not None and require_choice("closes", closes, (AS_TRADED, ADJUSTED)) != looks.terms.closes:
        if looks.terms.dataset != USER_DATASET:
            raise GateRunnerError("--closes applies to your own panel, and this project has a dataset")
        _require_unused(looks, "closes")
        download = Download.attached(file.attachments) if file and closes == AS_TRADED else None
        basis = basis_of(download.prices) if download else Basis(0)
        if basis & (Basis.INCLUDES_SPLITS | Basis.FROM_YAHOO) and Basis.IMPORTED not in basis:
            raise GateRunnerError("the project's file gave adjusted closes, so they cannot be stated to be as traded")
        changes["closes"] = closes
    if is_none(actions_path) and not looks.terms.are_jumps_real:
        changes["are_jumps_real"] = True
    return changes


def state(
    seal: Seal,
    moved_to: Location | None,
    author: str,
    cash: tuple[object, str | None],
    closes: str | None,
    actions_path: object,
    features: str | None,
    against: tuple[object, str | None] = (None, None),
) -> None:
    """Record the answers of `Project.state`, whose `cash` and `against` each come with what their values are."""
    if all(given is None for given in (against[0], cash[0], closes, actions_path, features)):
        raise GateRunnerError("give at least one of --against, --cash, --closes, --features and --actions-path none")
    if actions_path is not None and not is_none(actions_path):
        raise GateRunnerError(
            "a table of actions changes the prices: give it with them to gate-runner project update, with --replace "
            "sealed or --replace all"
        )
    with seal.opened(moved_to) as file:
        looks = seal.looks()
        changes = said_of_closes(looks, file, closes, actions_path)
        old = seal.open_rows(looks)
        if features is not None:
            require_choice("features", features, [POINT_IN_TIME])
            if unstated := unstated_fields(old, old.panel.fields.names):
                changes["past_only_fields"] = [*old.terms.past_only_fields, *unstated]
        new, whole = old, file.data
        if against[0] is not None:
            new, whole, risk_free = _with_benchmarks(seal, old, file, looks, *against)
            if risk_free and cash[0] is None and old.is_cash_unstated:
                cash = risk_free, cash[1]
        if cash[0] is not None:
            new, whole = _with_cash(new, whole, file, looks, *cash)
        if new is not old:
            new.require_benchmarks()
        changes |= {name: value for name, value in vars(new.terms).items() if value != getattr(old.terms, name)}
        if not changes and new is old:
            return
        with seal.ledger.writing() as ledger:
            if new is not old:
                restate(ledger, old, new, has_new_rows=False)
            if whole is not file.data:
                write_data(whole, file.path, file.label, file.attachments)
            if whole is not file.data or new.data.series.keys() - old.data.series.keys():
                label = Label(f"{old.terms.identifier} open")
                stored = read_data(seal.folder / OPEN_FILE, label.owner)
                write_data(replace(stored, series=new.data.series), seal.folder / OPEN_FILE, label)
            ledger.add_event(Statement(changes, author))


def _with_benchmarks(
    seal: Seal, old: Simulator, file: SealedFile, looks: Looks, against: object, against_values: str | None
) -> tuple[Simulator, Data, Table | None]:
    """Return the open simulator and all the rows with the benchmarks in `against`, and any RF that came with them.

    They are the same objects if the benchmarks are not new. The series that earlier looks used stay in the data.
    """
    terms, whole, rows = old.terms, file.data, len(old.data.market.dates)
    file.require_current(looks, whole)
    file.require_known(looks)
    sources = Sources(_settings_of(old))
    with seal.ledger.reading() as view:
        trials = view.trials()
    named = read_against(against, against_values, ReadOptions.of(sources.settings), old.data.market.symbols, trials)
    stored = {}
    for name, one in named.tables.items():
        returns = sources.series_of(name, Table(one.series, one.values), whole.market.dates, rows)
        same = (
            key for key, own in whole.series.items() if key != CASH and np.allclose(returns, own, 1e-9, 1e-15, True)
        )
        # The name is random, as copies of the project may add series to the same file.
        stored[name] = next(same, None) or f"{BENCHMARK} {secrets.token_hex(4)}"
        if stored[name] not in whole.series:
            whole = replace(whole, series=whole.series | {stored[name]: returns})
    benchmarks = [one._replace(source=stored.get(one.source, one.source)) for one in named.benchmarks]
    risk_free = Table(named.cash, None) if named.cash else None
    if benchmarks == terms.benchmark_terms:
        return old, whole, risk_free
    if looks.in_round(looks.round):
        raise GateRunnerError(
            "a round of looks has begun, and its looks must all face the same benchmarks: state others after it ends"
        )
    terms = replace(
        terms,
        **named._replace(benchmarks=benchmarks).terms,
        tables=[option for option in terms.tables if option != "against"] + ["against"] * bool(stored),
        reading=terms.reading | {"against_values": against_values},
        input_paths=list(dict.fromkeys([*terms.input_paths, *existing_paths(sources_in(against))])),
    )
    series = old.data.series | {key: whole.series[key][:rows] for key in stored.values()}
    return Simulator(terms, replace(old.data, series=series), seal.runner(terms)), whole, risk_free


def _settings_of(simulator: Simulator) -> Settings:
    """Return the settings with which a project's files are read."""
    reading: dict[str, Any] = {name: simulator.terms.reading.get(name) for name in READING_SETTINGS}
    return Settings(**reading)


def _with_cash(
    old: Simulator, whole: Data, file: SealedFile, looks: Looks, cash: object, cash_values: str | None
) -> tuple[Simulator, Data]:
    """Return the open simulator and the `whole` data with this `cash`. They are the same objects if it is not new."""
    terms, rows = old.terms, len(old.data.market.dates)
    file.require_current(looks, whole)
    file.require_known(looks)
    sources = Sources(_settings_of(old), cash=cash, cash_values=cash_values)
    table = cash._replace(values=cash_values) if isinstance(cash, Table) else sources.tables(whole.market).get(CASH)
    name = cash_term(cash, table.series.names[0] if table else None, old.data.market)
    tables = [option for option in terms.tables if option != "cash"] + ["cash"] * (table is not None)
    if table is not None:
        returns = sources.series_of(CASH, table, whole.market.dates, rows)
        if CASH not in whole.series or not np.allclose(returns, whole.series[CASH], 1e-9, 1e-15):
            if CASH in whole.series and file.label.uses and "cash" not in terms.tables:
                raise GateRunnerError("a copy of this project has stated another table of cash: give that one")
            whole = replace(whole, series=whole.series | {CASH: returns})
        elif "cash" in terms.tables:
            return old, whole
        else:
            whole = replace(whole)
    elif name == terms.cash:
        return old, whole
    _require_unused(looks, "cash")
    terms = replace(terms, cash=name, tables=tables, reading=terms.reading | {"cash_values": cash_values})
    Simulator(terms, whole.under(terms)).require_cash()
    series = old.data.series | ({CASH: whole.series[CASH][:rows]} if table else {})
    return replace(old, terms=terms, data=replace(old.data, series=series).under(terms)), whole


def _require_unused(looks: Looks, name: str) -> None:
    for look in looks.made:
        if (stated := getattr(looks.before(look).terms, name)) is not None:
            raise GateRunnerError(f"look {look.look} was made with --{name} {stated}, so that can no longer be changed")
