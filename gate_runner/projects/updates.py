"""A project's data is updated here. The result is what `init` would make of the joined files, or it is refused."""

import shutil
from dataclasses import dataclass, replace
from datetime import date, timedelta
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import polars as pl

from gate_runner._runtime.files import existing_paths, replacing
from gate_runner.backtesting.benchmark_sets import sources_in
from gate_runner.datasets.catalog import USER_DATASET
from gate_runner.errors import GateRunnerError, require_choice
from gate_runner.ingest.actions import is_none
from gate_runner.ingest.long_table import Origin
from gate_runner.ingest.market import read_prices
from gate_runner.ingest.sheet import ADJUSTED, ReadOptions, header_key
from gate_runner.markets.costs import IMPACT
from gate_runner.markets.panel import Market
from gate_runner.projects.arguments import READING_SETTINGS
from gate_runner.projects.data import CASH, Data, Label, read_data, write_data
from gate_runner.projects.downloads import Download, read_tables
from gate_runner.projects.events import Statement, Update
from gate_runner.projects.folder import OPEN_FILE, earlier_open_file
from gate_runner.projects.joins import Join
from gate_runner.projects.looks import Looks
from gate_runner.projects.old_faults import require_sound
from gate_runner.projects.openings import rows_until, with_new_features
from gate_runner.projects.reruns import restate
from gate_runner.projects.seal import Seal, SealedFile
from gate_runner.projects.simulator import Simulator
from gate_runner.projects.sources import Sources, require_fields, silence
from gate_runner.projects.splices import spliced
from gate_runner.projects.statements import said_of_closes
from gate_runner.projects.terms import Terms
from gate_runner.projects.withholding import LEFT_OUT, SealedFaultError, unreadable_field
from gate_runner.settings import Settings

SEALED, ALL = "sealed", "all"
_HINT = "--project"
_NO_VOLUME = "every volume is 0"


class Updated(NamedTuple):
    """The result of an update holds all that would be written."""

    whole: Data
    download: Download | None
    terms: Terms
    opened: Data | None = None  # The open rows, where they are supplied again or gain features.


@dataclass(frozen=True, eq=False)
class Updater:
    """An updater changes a sealed `file`. Its other fields are the arguments of `Project.update`."""

    seal: Seal
    file: SealedFile
    data_path: object
    options: dict[str, Any]
    replaced: str | None

    def write(self, author: str) -> int:
        """Carry the update out, and return how many more dates are sealed."""
        whole, download, terms, opened = self.updated()
        paths = existing_paths(self.data_path, *self.options.values(), sources_in(self.options.get("against")))
        terms = replace(terms, input_paths=list(dict.fromkeys([*terms.input_paths, *paths])))
        file, looks, folder = self.file, self._looks, self.seal.folder
        label = replace(self.seal.label_for(file), format=Label.format)
        attachments = file.kept | (download.attachments() if download else {})
        alters_looks = bool(label.uses) and (opened is not None or self._is_read_differently(whole.market))
        # A copy, or an update that was cut short, may have put these features in the file already.
        is_catching_up = self._adds_features_alone and label.edition > looks.edition
        alters_looks &= not is_catching_up
        if alters_looks:
            attachments |= file.archived()
        label = replace(label, version=label.version + (alters_looks or self.replaced is not None))
        label = replace(label, edition=label.edition + (opened is not None and not is_catching_up))
        dates = whole.market.dates[whole.market.dates >= looks.dates[0]]
        shared = min(len(dates), len(looks.dates))
        kept = int(np.append(dates[:shared] == looks.dates[:shared], False).argmin())
        with self.seal.ledger.writing() as ledger:
            if opened is not None:
                old = self.seal.open_rows(looks)
                simulator = Simulator(terms, opened.under(terms), self.seal.runner(terms))
                restate(ledger, old, simulator, has_new_rows=True, keeps_old_rows=self.replaced != ALL)
            # The ledger says which rows count, so after a kill between these steps the update can be run again.
            write_data(whole, file.path, label, attachments)
            if opened is not None:
                if not (earlier := earlier_open_file(folder, looks.edition)).exists():
                    with replacing(earlier) as draft:
                        shutil.copyfile(folder / OPEN_FILE, draft)
                write_data(opened, folder / OPEN_FILE, Label(f"{terms.identifier} open"))
            if changes := {name: value for name, value in vars(terms).items() if value != getattr(looks.terms, name)}:
                ledger.add_event(Statement(changes, author))
            new = dates[kept:].astype(str).tolist()
            ledger.add_event(Update(new, author, len(looks.dates) - kept, label.version, label.edition))
        return len(dates) - len(looks.dates)

    def updated(self) -> Updated:
        """Return the data as it would be after the update, or refuse. Nothing is written."""
        if self.replaced is not None:
            require_choice("replace", self.replaced, (SEALED, ALL))
        self.file.require_current(self._looks, self.file.data)
        if self.replaced == ALL:
            updated = self._supplied_again()
        else:
            updated = self._with_features() if self._adds_features_alone else self._extended()
        if updated.opened is not None:
            updated = updated._replace(
                terms=replace(updated.terms, past_only_fields=self._still_stated(updated.opened))
            )
        if (last := updated.whole.market.dates[-1]) < self._old.dates[-1]:
            raise GateRunnerError(
                f"the data ends on {last}, and would cut the project short: extend it to {self._last}"
            )
        Simulator(updated.terms, updated.whole.under(updated.terms)).require_cash()
        return updated

    @property
    def _adds_features_alone(self) -> bool:
        has_prices = self.data_path is not None or self.options.get("dataset") is not None
        return not has_prices and self.replaced is None and self.options.get("features_path") is not None

    @cached_property
    def _opened(self) -> Data:
        """Return the open rows as they are stored, without what the owner has stated."""
        earlier = earlier_open_file(self.seal.folder, self._looks.edition)
        path = earlier if earlier.is_file() else self.seal.folder / OPEN_FILE
        data = read_data(path, f"{self._looks.terms.identifier} open")
        rows = int(data.market.dates.searchsorted(self._looks.first_sealed))
        return (
            data if rows == len(data.market.dates) else rows_until(data, data.market, str(data.market.dates[rows - 1]))
        )

    def _still_stated(self, opened: Data) -> list[str]:
        """Return the fields that the owner has vouched for, but for those whose values differ in the `opened` rows."""
        old, new = ({**market.columns, **market.features} for market in (self._opened.market, opened.market))
        shared = [name for name in self._looks.terms.past_only_fields if name in old and name in new]
        return [name for name in shared if np.array_equal(old[name], new[name], equal_nan=True)]

    def _with_features(self) -> Updated:
        """Return the data with a new table of features, and no new date."""
        terms, old, looks = self._looks.terms, self.file.data, self._looks
        given = {name: value for name, value in self.options.items() if value is not None}
        source = given.pop("features_path")
        for name in sorted(given.keys() - {"date_order", "decimal", "encoding"}):
            raise GateRunnerError(f"{_option(name)} needs --data-path: give the features alone, or the prices too")
        if terms.dataset != USER_DATASET:
            raise GateRunnerError("--features-path applies to your own panel, and this project has a dataset")
        require_sound(self.file.label, old, looks)
        reading: dict[str, Any] = {name: terms.reading.get(name) for name in READING_SETTINGS} | given
        settings = Settings(features_path=source, **reading)
        opened = self._opened_with(settings, self._opened.market)
        if opened is None:
            raise GateRunnerError(f"the table has no new field with a value before {looks.first_sealed}")
        try:
            with silence():
                market = with_new_features(old.market, source, ReadOptions.of(settings))
                table = read_tables(settings)["features_path"]
        except GateRunnerError as error:
            raise SealedFaultError(looks.first_sealed, error, _HINT) from None
        require_fields(opened.market, market, looks.first_sealed, _HINT)
        if market.features.keys() != old.market.features.keys() or self.file.label.edition == looks.edition:
            self._require_same_edition()
            self.file.require_known(looks)
        if download := Download.attached(self.file.attachments):
            tables = [download.tables.get("features_path", table.clear()), table]
            joined = pl.concat(tables, how="diagonal_relaxed").unique(maintain_order=True)
            download = replace(download, tables=download.tables | {"features_path": joined})
        terms = replace(terms, tables=list(dict.fromkeys([*terms.tables, "features_path"])))
        return Updated(replace(old, market=market), download, terms, opened)

    def _opened_with(self, settings: Settings, base: Market) -> Data | None:
        """Return the open rows with the features that the `settings` name, or None if none of them is new.

        The table's columns may repeat those of the `base`, but not change them.
        """
        own, before = self._opened.market, self._looks.first_sealed.astype(date)
        market = with_new_features(base, settings.features_path, ReadOptions.of(settings), before)
        if market.features.keys() <= own.features.keys():
            return None
        labels = {**market.group_labels, **own.group_labels}
        features = {**market.features, **own.features}
        return replace(
            self._opened, market=replace(own, features=features, groups=frozenset(labels), group_labels=labels)
        )

    def _require_same_edition(self) -> None:
        if self.file.label.edition > self._looks.edition:
            raise GateRunnerError(
                "features were added, or all the data was supplied again, by a copy of this project or by an update "
                "that was cut short: run that update here too, or pass --replace all with the whole history"
            )

    @cached_property
    def _looks(self) -> Looks:
        return self.seal.looks()

    @property
    def _old(self) -> Market:
        return self.file.data.market

    @property
    def _last(self) -> date:
        last: date = self._old.dates[-1].item()
        return last

    @cached_property
    def _used_until(self) -> date:
        """Return the last date that is open, or that someone has seen or used for a look."""
        day = self._looks.spent_until(self._looks.made)
        days = self._old.dates
        last: date = days[(days < self._looks.dates[0]) | (days <= np.datetime64(day or None))][-1].item()
        return last

    @cached_property
    def _given(self) -> dict[str, Any]:
        given = {name: value for name, value in self.options.items() if value is not None}
        terms = self._looks.terms
        for name in terms.tables:
            # Cash may come with the benchmarks, as RF.
            if (
                name not in given
                and (name != "cash" or "against" not in given)
                and (self.replaced != ALL or name != "actions_path")
            ):
                raise GateRunnerError(f"the project was made with {_option(name)}: give it for the new dates")
        for name in sorted(given.keys() & {"against", "cash"} - set(terms.tables)):
            raise GateRunnerError(
                f"{_option(name)} is fixed when a project is made: leave it out, and use gate-runner project state"
            )
        if CASH in self.file.data.series and "cash" not in terms.tables and self.file.label.uses:
            raise GateRunnerError("a copy of this project has stated a table of cash: state it here too")
        return given

    @cached_property
    def _terms(self) -> Terms:
        said = said_of_closes(
            self._looks,
            None if self.replaced == ALL else self.file,
            self._given.get("closes"),
            self._given.get("actions_path"),
        )
        return replace(self._looks.terms, **said)

    def _sources(self, reading: dict[str, Any]) -> Sources:
        terms = self._looks.terms
        options = reading | {"periods_per_year": terms.periods_per_year, "spread_bps": terms.spread_bps}
        if self.data_path is None:
            options = {name: options[name] for name in ("periods_per_year", "spread_bps")} | self._given
        for name in sorted(self._given.keys() & {"periods_per_year", "spread_bps"}):
            raise GateRunnerError(f"{name!r} is not an option here")
        return replace(Sources.given(self.data_path, options, ("periods_per_year", "spread_bps")), terms=terms)

    def _supplied_again(self) -> Updated:
        terms = self._terms
        sources = self._sources(terms.reading | self._given)
        opened, whole, download = sources.divided(str(self._looks.dates[0]))
        if self._looks.opened_until:
            opened = rows_until(whole, opened.market, self._looks.opened_until)
        tables = [*(download.tables if download else ()), *(name for name in terms.tables if "_path" not in name)]
        terms = replace(terms, tables=tables, reading=sources.reading)
        simulator = Simulator(terms, opened.under(terms))
        simulator.panel.rules.execution.other_bps(IMPACT, simulator.panel.fields)
        replace(simulator, runner=self.seal.runner(terms)).require_benchmarks()
        return Updated(whole, download, terms, opened)

    def _extended(self) -> Updated:
        old, terms, looks = self.file.data, self._terms, self._looks
        self._require_same_edition()
        require_sound(self.file.label, old, looks)
        # What the owner states is kept out of the file, as earlier looks were made without it.
        given = {name: value for name, value in self._given.items() if name != "closes"}
        if is_none(given.get("actions_path")):
            del given["actions_path"]
        sources = self._sources(terms.reading | given)
        if self.data_path is None:
            market, download, is_rescaled = sources.dataset(), None, False
            last = self._used_until if self.replaced else self._last
        else:
            market, download, is_rescaled, last = self._joined(sources)
            terms = replace(terms, tables=list(dict.fromkeys([*terms.tables, *download.tables])))
        is_caught_up = looks.dates[-1] == self._old.dates[-1] and looks.version == self.file.label.version
        # A date on which every symbol is halted is not in the market, but the download must keep it.
        newest = download.prices.drop_nulls("close")["date"].sort()[-1] if download else market.dates[-1].item()
        if newest <= last and is_caught_up and not self.replaced:
            raise GateRunnerError(f"the data has no date after {self._last}, which is the project's last")
        rows = int(self._old.dates.searchsorted(np.datetime64(last), "right"))
        is_rescaled |= old.is_rescaled
        past = self._old.before(rows)
        market = spliced(past, market, looks.dates[0].item(), self._used_until, is_rescaled=is_rescaled)
        later = sources.series_from(sources.tables(market), market.dates, rows) if len(market.dates) > rows else {}
        series = old.under(terms).extended_series(rows, later, len(market.dates))
        opened = None
        if market.features.keys() - self._old.features.keys():
            opened = self._opened_with(sources.settings, replace(self._opened.market, features={}))
        return Updated(Data(replace(market, notes=()), series, is_rescaled), download, terms, opened)

    def _joined(self, sources: Sources) -> tuple[Market, Download, bool, date]:
        """Return the joined market and download, whether the new closes were rescaled, and the last old date kept."""
        old = Download.attached(self.file.attachments) or Download.behind(self._old)
        if old is None:
            raise GateRunnerError(
                "an earlier release applied this project's splits and dividends, and did not keep the prices as they "
                "were given: pass --replace all with the whole history, once"
            )
        first_sealed = self._looks.dates[0]
        tables = sources.side_tables()
        prices, origin = _read(sources, first_sealed)
        for name in old.prices.columns:
            if name not in prices.columns and (notes := _left_out(name, origin)):
                raise SealedFaultError(first_sealed, unreadable_field(name, notes), _HINT)
        if "volume" in old.prices.columns and any(told.startswith(_NO_VOLUME) for told in origin.reading.told):
            prices = prices.with_columns(volume=0.0)  # On a few dates, that shows a halt.
        days = old.prices.drop_nulls("close")["date"].unique().sort()
        if prices["close"].count() == 0:
            raise origin.error("there are no prices")
        if self.replaced:
            before_new = prices.drop_nulls("close")["date"].sort()[0] - timedelta(1)
            days = days.filter(days <= max(self._used_until, before_new))
        join = Join(
            old.plain(),
            Download.of(prices, origin, tables).plain(),
            days[-1],
            first_sealed.item(),
            self._used_until if self.replaced else days[-1],
            frozenset(header_key(header) for sheet in origin.sheets for header in sheet.headers),
            self.file.data.under(self._terms).market.is_as_traded and old.starts_as(self._old),
            self.file.data.is_rescaled or self._terms.closes == ADJUSTED,
        )
        download = join.download()
        try:
            with silence():
                market = download.market(sources.settings, origin)
        except GateRunnerError as error:
            raise SealedFaultError(first_sealed, error, _HINT) from None
        opened = read_data(self.seal.folder / OPEN_FILE, f"{self._terms.identifier} open").market
        require_fields(opened, market, first_sealed, _HINT)
        return market, download, join.is_rescaled, days[-1]

    def _is_read_differently(self, new: Market) -> bool:
        """Return whether new rows have changed what is known of the rows that looks have used."""

        def jumps(market: Market) -> list[tuple[int, str]]:
            used = [jump for jump in market.jumps if market.dates[jump.row].item() <= self._used_until]
            return [(jump.row, market.symbols[jump.asset]) for jump in used]

        return new.is_as_traded != self._old.is_as_traded or jumps(new) != jumps(self._old)


def _option(name: str) -> str:
    return f"--{name.replace('_', '-')}"


def _read(sources: Sources, first_sealed: np.datetime64) -> tuple[pl.DataFrame, Origin]:
    """Read the new prices. A fault in them is quoted only if it lies before the `first_sealed` date."""
    with silence():
        try:
            return read_prices(sources.settings, any_panel=True)
        except GateRunnerError as error:
            if (sources.dates < first_sealed).any():
                read_prices(sources.settings, any_panel=True, before=first_sealed.astype(date))
            raise SealedFaultError(first_sealed, error, _HINT) from None


def _left_out(name: str, origin: Origin) -> list[str]:
    """Return the notes which say that the column of this `name` could not be read."""
    notes = [note for note in origin.reading.notes if LEFT_OUT in note]
    return [note for note in notes if header_key(note.partition(LEFT_OUT)[0]) == header_key(f"the column {name}")]
