"""`data list`, `fetch`, `verify` and `import`."""

from pathlib import Path
from typing import Annotated

import typer

from gate_runner.cli.support import Command, open_arena, refuse_overwriting, say
from gate_runner.errors import GateRunnerError, require_choice
from gate_runner.settings import Settings

Names = Annotated[list[str] | None, typer.Argument(help="Datasets; by default, all.", show_default=False)]


def list_datasets() -> None:
    """Show the datasets, and whether each is on this machine."""
    from gate_runner.markets.catalog import CATALOG

    for name, listing in CATALOG.items():
        if not listing.snapshots:
            status = "bundled" if listing.load else "generated"
        elif all(snapshot.supplied_path() or snapshot.cache_path().exists() for snapshot in listing.snapshots):
            status = "available"
        else:
            status = "not fetched"
        typer.echo(f"{name:<15}{status:<13}{listing.data_hash}  {listing.source}")


def fetch(names: Names = None) -> None:
    """Download what is missing, so that later runs need no network."""
    from gate_runner.markets.catalog import CATALOG

    listings = [CATALOG[require_choice("dataset", name, CATALOG)] for name in names or CATALOG]
    for snapshot in dict.fromkeys(snapshot for listing in listings for snapshot in listing.snapshots):
        typer.echo(
            f"{snapshot.name}: {snapshot.load().height:,} rows in {snapshot.supplied_path() or snapshot.cache_path()}"
        )


def verify(names: Names = None) -> None:
    """Check that each dataset on this machine is exactly the pinned one. Nothing is downloaded."""
    from gate_runner.markets.catalog import CATALOG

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
            found = open_arena(Settings(dataset=name)).identity["data_hash"]
            if found != listing.data_hash:
                raise GateRunnerError(f"the data's hash is {found}, not {listing.data_hash}")
            typer.echo(f"{name}: ok {found}")
        except GateRunnerError as error:
            say(f"{name}: {error}")
            failed.append(name)
    if failed:
        raise GateRunnerError(f"not verified: {', '.join(failed)}")


def import_panel(
    source: Annotated[Path, typer.Argument(help="A long or wide panel: CSV or Parquet.")],
    output: Annotated[Path, typer.Option(help="The .parquet file to write.")],
    trim: Annotated[bool, typer.Option("--trim", help="Keep only the dates that all symbols share.")] = False,
    drop_incomplete: Annotated[bool, typer.Option("--drop-incomplete", help="Drop symbols that lack a date.")] = False,
    date_order: str | None = Settings.date_order,
    decimal: str | None = Settings.decimal,
    windows: int = Settings.windows,
    window_days: int = Settings.window_days,
) -> None:
    """Check your own panel, and write it as clean Parquet for --data-path. No price is ever invented."""
    import math

    import polars as pl

    from gate_runner.files import replacing
    from gate_runner.markets.dataset import checked_windows
    from gate_runner.markets.user.layout import DATE_NAMES
    from gate_runner.markets.user.prices import Remedy, read_panel
    from gate_runner.markets.user.source import read_sheet

    if trim and drop_incomplete:
        raise GateRunnerError("choose --trim or --drop-incomplete, not both")
    if output.suffix.lower() != ".parquet":
        raise GateRunnerError(f"{output}: the name must end in .parquet")
    refuse_overwriting(output, source)
    remedy: Remedy | None = "trim" if trim else "drop_incomplete" if drop_incomplete else None
    horizon = math.prod(checked_windows(windows, window_days))
    with replacing(output) as draft:
        sheet = read_sheet(source, "source", DATE_NAMES, [])
        panel = read_panel(
            sheet, horizon=horizon, any_panel=True, date_order=date_order, decimal=decimal, remedy=remedy
        )
        panel.with_columns(pl.selectors.enum().cast(pl.String)).write_parquet(draft)
    dates = panel["date"].unique().sort()
    say(f"wrote {output}: {panel['symbol'].n_unique():,} symbols, {len(dates):,} dates, {dates[0]} to {dates[-1]}")


COMMANDS: dict[str, Command] = {"list": list_datasets, "fetch": fetch, "verify": verify, "import": import_panel}
