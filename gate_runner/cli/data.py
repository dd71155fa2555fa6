"""This module holds the commands `data list`, `fetch`, `verify` and `import`."""

from datetime import date, datetime
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from gate_runner.cli.support import Command, open_environment, refuse_overwriting, require_ending, say
from gate_runner.errors import GateRunnerError, require_choice
from gate_runner.settings import Settings

if TYPE_CHECKING:
    from gate_runner.markets.panel import Market

Names = Annotated[list[str] | None, typer.Argument(help="Datasets; by default, all.", show_default=False)]


def list_datasets() -> None:
    """Show the datasets, and whether each is on this machine."""
    from gate_runner.datasets.catalog import CATALOG

    for name, listing in CATALOG.items():
        if not listing.snapshots:
            status = "bundled" if listing.load else "generated"
        elif all(snapshot.supplied_path() or snapshot.cache_path().exists() for snapshot in listing.snapshots):
            status = "available"
        else:
            status = "not fetched"
        typer.echo(f"{name:<20}{status:<13}{listing.data_hash}  {listing.source}")


def fetch(names: Names = None) -> None:
    """Download what is missing, so that later runs need no network."""
    from gate_runner.datasets.catalog import CATALOG

    listings = [CATALOG[require_choice("dataset", name, CATALOG)] for name in names or CATALOG]
    for snapshot in dict.fromkeys(snapshot for listing in listings for snapshot in listing.snapshots):
        typer.echo(
            f"{snapshot.name}: {snapshot.load().height:,} rows in {snapshot.supplied_path() or snapshot.cache_path()}"
        )


def verify(names: Names = None) -> None:
    """Check that each dataset on this machine is exactly the pinned one. Nothing is downloaded."""
    from gate_runner.datasets.catalog import CATALOG

    failed = []
    for name in [require_choice("dataset", name, CATALOG) for name in names or CATALOG]:
        listing = CATALOG[name]
        try:
            absent = [snapshot for snapshot in listing.snapshots if snapshot.load_offline() is None]
            if any(snapshot.cache_path().exists() for snapshot in absent):
                raise GateRunnerError("the cache is damaged: run gate-runner data fetch")
            if absent and not names:
                typer.echo(f"{name}: not fetched")
                continue
            if absent:
                raise GateRunnerError("not fetched: run gate-runner data fetch")
            found = open_environment(Settings(dataset=name)).identity["data_hash"]
            if found != listing.data_hash:
                raise GateRunnerError(f"the data's hash is {found}, not {listing.data_hash}")
            typer.echo(f"{name}: ok {found}")
        except GateRunnerError as error:
            say(f"{name}: {error}")
            failed.append(name)
    if failed:
        raise GateRunnerError(f"not verified: {', '.join(failed)}")


def _day(meaning: str) -> Any:
    return typer.Option(formats=["%Y-%m-%d"], metavar="YYYY-MM-DD", help=meaning)


def import_panel(
    source: Annotated[Path, typer.Argument(help="A file, an archive or a folder of prices.")],
    output: Annotated[Path, typer.Option(help="The .parquet file to write.")],
    trim: Annotated[bool, typer.Option("--trim", help="Keep only the dates that all symbols share.")] = False,
    drop_incomplete: Annotated[bool, typer.Option("--drop-incomplete", help="Drop symbols that lack a date.")] = False,
    start: Annotated[datetime | None, _day("The first date to keep.")] = None,
    end: Annotated[datetime | None, _day("The last date to keep.")] = None,
    symbols: Annotated[str | None, typer.Option(help="The symbols to keep, with commas between them.")] = None,
    last_bar: Annotated[
        bool, typer.Option("--last-bar", help="Of hourly or finer bars, keep each day's last.")
    ] = False,
    utc_midnights: Annotated[
        bool, typer.Option("--utc-midnights", help="The timestamps are local midnights that were stored in UTC.")
    ] = False,
    drop_filled: Annotated[
        bool, typer.Option("--drop-filled", help="Drop the copies of a price that stands still for a month or more.")
    ] = False,
    part_reused: Annotated[
        bool, typer.Option("--part-reused", help="Give a ticker that comes back at another level a new symbol.")
    ] = False,
    accept: Annotated[
        str | None, typer.Option(help="Innocent findings, as refusals name them, with commas between them.")
    ] = None,
    date_order: str | None = Settings.date_order,
    decimal: str | None = Settings.decimal,
    encoding: str | None = Settings.encoding,
    columns: str | None = None,
    actions_path: Path | None = None,
    closes: str | None = None,
) -> None:
    """Check your own panel, and write it as clean Parquet for --data-path. No price is ever invented."""
    import polars as pl

    from gate_runner._runtime.files import replacing, write_parquet
    from gate_runner.ingest import selection
    from gate_runner.ingest.adjustment import with_actions
    from gate_runner.ingest.checks import ACCEPTABLE
    from gate_runner.ingest.jumps import jumps_note
    from gate_runner.ingest.levels import restored
    from gate_runner.ingest.long_table import read_long
    from gate_runner.ingest.panel import CHECKED, STORED_FAULTS, by_date, checked_market, usable_rows
    from gate_runner.ingest.prices import Bars
    from gate_runner.ingest.sheet import ACCEPTED, INCLUDES, ROW, ReadOptions
    from gate_runner.ingest.steps import ACTIONS

    if trim and drop_incomplete:
        raise GateRunnerError("choose --trim or --drop-incomplete, not both")
    require_ending(output, ".parquet")
    refuse_overwriting(output, source, actions_path)
    if output.resolve().parent == source.resolve():
        raise GateRunnerError(f"{output} would be read as part of {source}: write it outside that folder")
    kinds = () if accept is None else accept.split(",")
    accepted = tuple(require_choice("--accept", kind.strip(), (*ACCEPTABLE, ACTIONS)) for kind in kinds)
    with replacing(output) as draft:
        reading = ReadOptions(date_order, decimal, encoding, columns, closes=closes, accepted=accepted)
        panel, origin = read_long(source, "source", Bars(all_columns=True), reading)
        if symbols is not None:
            panel = selection.with_symbols(panel, origin, [symbol.strip() for symbol in symbols.split(",")])
        if utc_midnights:
            panel = selection.on_local_dates(panel, origin)
        if start or end:
            # The actions after the end changed the rows before it.
            panel = restored(panel, origin)
            panel = selection.between(
                panel, origin, start.date() if start else date.min, end.date() if end else date.max
            )
        if last_bar:
            panel = selection.with_daily_bars(panel, origin)
        panel = restored(by_date(panel, origin), origin, origin.read_whole)
        if drop_filled:
            panel = selection.without_filled(panel, origin)
        panel, settled, includes = with_actions(panel, origin, actions_path)
        if part_reused:
            panel = selection.with_reused_parted(panel, origin, settled)
        if (trim or drop_incomplete) and panel["close"].count():
            panel = (selection.on_shared_dates if trim else selection.without_incomplete)(panel, origin)
        panel = usable_rows(panel, origin, any_panel=True)
        market, clear = checked_market(panel, origin, settled, any_panel=True)
        if market.jumps:
            origin.note(jumps_note(market))
        summary = _summary(market)
        del market
        clean = panel.drop(ROW).sort("symbol", "date").with_columns(pl.selectors.enum().cast(pl.String))
        # So that no action is applied again. Splits that are still to be settled are refused when the file is scored.
        if not any(note.startswith(STORED_FAULTS) for note in reading.notes):
            includes |= {CHECKED}
        said = {INCLUDES: includes - {"splits"} if clear else includes, ACCEPTED: origin.accepted}
        metadata = {key: " ".join(sorted(words)) for key, words in said.items()}
        write_parquet(clean.to_arrow().replace_schema_metadata(metadata), draft)
    say(f"wrote {output}: {summary}")


def _summary(market: "Market") -> str:
    import numpy as np

    symbols = f"{len(market.symbols):,} symbols" if len(market.symbols) > 1 else f"the symbol {market.symbols[0]}"
    parts = [f"{symbols}, {len(market.dates):,} dates, {market.dates[0]} to {market.dates[-1]}"]
    if market.columns:
        parts.append(f"further fields: {', '.join(market.columns)}")
    if incomplete := np.isnan(market.close).any(axis=0).sum():
        parts.append(
            f"symbols that lack some dates: {incomplete:,}, so use a project or --rules factor, or import with --trim"
        )
    return "; ".join(parts)


COMMANDS: dict[str, Command] = {"list": list_datasets, "fetch": fetch, "verify": verify, "import": import_panel}
