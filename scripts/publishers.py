"""Reading the ECB's and the BIS's own downloads. A missing value stays missing; a changed format is an error."""

import sys
import tempfile
import zipfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from datetime import date
from pathlib import Path
from typing import IO

import polars as pl
import pooch
import pyarrow as pa
import pyarrow.csv

from gate_runner import GateRunnerError

ECB_HISTORY_URL = "https://www.ecb.europa.eu/stats/eurofxref/eurofxref-hist.zip"
BIS_URL = "https://data.bis.org/static/bulk/WS_CBPOL_csv_flat.zip"
# The first date on which the ECB's history file has every one of these currencies (ILS is the last to start).
FIRST_DATE = date(2011, 1, 3)
_CODES = "AUD BRL CAD CHF CNY CZK DKK GBP HKD HUF IDR ILS INR JPY KRW MXN MYR NOK NZD PHP PLN RON SEK THB TRY USD ZAR"
CARRY_CURRENCIES = _CODES.split()
# A currency's code starts with its country's, which is how the BIS names areas. It has no BG and no SG.
BIS_AREAS = {currency[:2]: currency for currency in CARRY_CURRENCIES} | {"XM": "EUR"}
_BIS_COLUMNS = {
    "FREQ:Frequency": "frequency",
    "REF_AREA:Reference area": "area",
    "TIME_PERIOD:Time period or range": "period",
    "OBS_VALUE:Observation Value": "value",
    "SOURCE_REF:Publication Source": "source_name",
    "OBS_STATUS:Observation Status": "status",
    "OBS_CONF:Observation confidentiality": "confidentiality",
}


@contextmanager
def zipped_csv(source: str | Path) -> Iterator[IO[bytes]]:
    """The one CSV file in a zip archive, at a path or a URL, as a stream."""
    with tempfile.TemporaryDirectory() as scratch:
        archive = Path(source)
        try:
            if str(source).startswith(("http://", "https://")):
                archive = Path(scratch) / "download.zip"
                pooch.HTTPDownloader(progressbar=True, timeout=30)(source, str(archive), None)
            if not archive.stat().st_size:
                raise GateRunnerError(f"{source} is empty: try again later")
            with zipfile.ZipFile(archive) as zipped:
                if len(names := zipped.namelist()) != 1:
                    raise GateRunnerError(f"{source} should hold one CSV file, but holds {len(names)} files")
                with zipped.open(names[0]) as stream:
                    yield stream
        except pa.ArrowKeyError as error:
            raise GateRunnerError(f"{source} has lost or renamed a column: {error}") from None
        except (OSError, zipfile.BadZipFile, pa.ArrowException, pl.exceptions.PolarsError) as error:
            raise GateRunnerError(f"{source} cannot be read: {str(error).splitlines()[0]}") from None


def _text_batches(stream: IO[bytes], columns: Sequence[str]) -> Iterator[pl.DataFrame]:
    options = pyarrow.csv.ConvertOptions(include_columns=columns, column_types=dict.fromkeys(columns, pa.string()))
    reading = pyarrow.csv.ReadOptions(use_threads=False)
    parsing = pyarrow.csv.ParseOptions(newlines_in_values=True)
    with pyarrow.csv.open_csv(stream, reading, parsing, options) as reader:
        yield from map(pl.DataFrame, reader)


def _number(text: pl.Expr) -> pl.Expr:
    return text.replace(["N/A", "NaN", ""], None).cast(pl.Float64)


def ecb_history(source: str | Path, currencies: Sequence[str]) -> pl.DataFrame:
    """A long panel of `EURXXX` closes from `FIRST_DATE` on, by symbol and date."""
    with zipped_csv(source) as stream:
        batches = [
            batch.unpivot(index="Date").select(
                date=pl.col("Date").str.to_date("%Y-%m-%d"),
                symbol="EUR" + pl.col("variable"),
                close=_number(pl.col("value")),
            )
            for batch in _text_batches(stream, ["Date", *currencies])
        ]
    panel = _joined(source, batches).drop_nulls().filter(pl.col("date") >= FIRST_DATE)
    _require_all(source, [f"EUR{currency}" for currency in currencies], panel["symbol"])
    return panel.sort("symbol", "date")


def bis_rates(source: str | Path, first: date, last: date = date.max) -> pl.DataFrame:
    """Daily, normal, free policy rates, each available on the weekday after it was observed."""
    kept = (
        pl.col("frequency").str.starts_with("D:")
        & pl.col("status").str.starts_with("A:")
        & pl.col("confidentiality").str.starts_with("F:")
        & pl.col("area").str.head(2).is_in(list(BIS_AREAS))
    )
    observed = pl.col("period").str.to_date("%Y-%m-%d")
    with zipped_csv(source) as stream:
        batches = [
            batch.rename(_BIS_COLUMNS)
            .filter(kept)
            .select(
                currency=pl.col("area").str.head(2).replace_strict(BIS_AREAS, return_dtype=pl.String),
                observation_date=observed,
                available_date=observed.dt.add_business_days(1, roll="backward"),
                rate_percent=_number(pl.col("value")),
                source_name="source_name",
            )
            .filter(pl.col("observation_date").is_between(first, last))
            for batch in _text_batches(stream, list(_BIS_COLUMNS))
        ]
    rates = _joined(source, batches).drop_nulls("rate_percent")
    _require_all(source, list(BIS_AREAS.values()), rates["currency"])
    return rates.sort("currency", "observation_date")


def _joined(source: str | Path, batches: list[pl.DataFrame]) -> pl.DataFrame:
    if not batches:
        raise GateRunnerError(f"{source} has a header and no rows")
    return pl.concat(batches, rechunk=True)


def _require_all(source: str | Path, wanted: list[str], found: pl.Series) -> None:
    if missing := sorted(set(wanted) - set(found.unique())):
        raise GateRunnerError(f"{source} has no values for {', '.join(missing)}")


def run(main: Callable[[], None]) -> None:
    """Run a script, with a user's mistake as one line and exit status 2."""
    try:
        main()
    except (GateRunnerError, OSError) as error:
        print(f"error: {error}", file=sys.stderr)
        sys.exit(2)
