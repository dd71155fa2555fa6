"""A *layout* is the way in which one vendor writes a file: its type, names, units, dates and identifiers."""

import io
from collections.abc import Iterator, Mapping
from dataclasses import dataclass

import numpy as np
import polars as pl

from gate_runner.datasets.desk.tables.base import COMPANY, VendorColumn, VendorFile
from gate_runner.datasets.generated import nominal_dates

_READERS = {
    "csv": "pl.read_csv(path, infer_schema_length=None)",
    "tsv": 'pl.read_csv(path, separator="\\t", infer_schema_length=None)',
    "txt": 'pl.read_csv(path, separator="|", infer_schema_length=None)',
    "jsonl": "pl.read_ndjson(path, infer_schema_length=None)",
    "parquet": "pl.read_parquet(path)",
}
_SEPARATORS = {"csv": ",", "tsv": "\t", "txt": "|"}
_WHOLE_NUMBER = "%Y%m%d"
_DATE_FORMATS = {
    "%Y-%m-%d": "year-month-day",
    "%d/%m/%Y": "day/month/year",
    "%m/%d/%Y": "month/day/year",
    _WHOLE_NUMBER: "YYYYMMDD",
    "%d-%b-%Y": "day-month-year",
}
_UNITS = {
    "money": {1.0: "dollars", 1e-3: "thousands of dollars", 1e-6: "millions of dollars"},
    "fraction": {1.0: "a fraction", 100.0: "percent"},
}
_IDENTIFIERS = {
    "id": "security_id sec_id perm_id",
    "ticker": "ticker symbol tic",
    "isin": "isin isin_code",
    "name": "company issuer_name",
}
_SPELLINGS = {
    "stamp": "date as_of published day",
    "time": "timestamp published_at time released",
    "loaded": "last_updated db_date modified load_date",
    "period": "period_end for_period reference_date",
    "revision": "version revision seq",
    "item": "item field measure",
    "value": "value val figure",
    "brand": "brand merchant banner",
    "commodity": "commodity contract material",
}
_STYLES = (str.lower, str.upper, lambda name: name.replace("_", " ").title())
_EARLIEST_ROW = -100


@dataclass(frozen=True)
class FileLayout:
    file: VendorFile
    file_name: str
    headers: Mapping[str, str]  # By our names, in the file's order.
    identifier: str  # The column of the securities by which it names companies.
    date_format: str
    scales: Mapping[str, float]  # By unit.
    shape: str  # "long"; "tall", with a row for each number; or "wide", with a column for each key.
    zone_hours: int

    @property
    def reader(self) -> str:
        """Return the call that reads the file at `path` into its frame."""
        return _READERS[self._extension]

    @property
    def _extension(self) -> str:
        return self.file_name.rpartition(".")[2]

    @property
    def company_columns(self) -> list[str]:
        """Return our names for the columns that identify a company."""
        ends = {"key": self.file.subject, "other": self.file.other}
        return [name for name, subject in ends.items() if subject == COMPANY and name in self.headers]

    def in_units(self, table: pl.DataFrame) -> pl.DataFrame:
        """Return a clean `table` in the vendor's units."""
        return table.with_columns(
            pl.col(column.name) * self.scales[column.unit] for column in self.file.columns if column.unit in self.scales
        )

    def frame(self, table: pl.DataFrame) -> pl.DataFrame:
        """Return a vendor's `table`, whose keys are texts by now, as the file has it. `known` and `stamped` follow."""
        stamp = self._dates(table["stamped"])
        if self.file.has_times:
            minutes = pl.duration(minutes=pl.col("minute") + 60 * self.zone_hours)
            local = pl.lit(_days(table["stamped"])).cast(pl.Datetime) + minutes
            stamp = table.select(local.dt.strftime(f"%Y-%m-%dT%H:%M{self.zone_hours:+03d}:00")).to_series()
        dates = [self._dates(table[name]).alias(name) for name in ("loaded", "period") if name in self.headers]
        table = table.with_columns(*dates, *map(_rounded, self.file.columns), stamp=stamp)
        numbers = [column.name for column in self.file.columns]
        if self.shape == "wide":
            wide = table.pivot("key", index=["stamp", "known", "stamped"], values=numbers[0], sort_columns=True)
            return wide.rename({"stamp": self.headers["stamp"]})
        names = list(self.headers)
        if self.shape == "tall":
            names = [name for name in names if name not in numbers]
            lists = table.with_columns(
                item=[self.headers[name] for name in numbers], value=pl.concat_list(pl.col(numbers).cast(pl.Float64))
            )
            table = lists.explode("item", "value")
        return table.select(*(pl.col(name).alias(self.headers[name]) for name in names), "known", "stamped")

    def content(self, frame: pl.DataFrame) -> bytes:
        """Return the bytes of the file that `reader` turns into this `frame`."""
        file = io.BytesIO()
        if self._extension == "parquet":
            frame.rechunk().write_parquet(file)
        elif self._extension == "jsonl":
            frame.write_ndjson(file)
        else:
            frame.write_csv(file, separator=_SEPARATORS[self._extension])
        return file.getvalue()

    def notes(self, securities: "FileLayout") -> Iterator[str]:
        """Yield a line on each column, for the vendor's notes."""
        file, headers = self.file, self.headers
        company = f"the company, as {securities.headers[self.identifier]} in {securities.file_name}"
        meanings = {
            "stamp": "the time of the item" if file.has_times else f"the date ({_DATE_FORMATS[self.date_format]})",
            "key": company if file.subject == COMPANY else f"the {file.subject}",
            "other": "its customer" if file.other == COMPANY else f"the {file.other}",
            "period": "the end of the period that the row describes",
            "revision": "1 for a first report, and 2 for a correction of it",
            "loaded": "when the row was last written to our database",
            "item": "which of the items below the row gives",
            "value": "its value",
        }
        for column in file.columns:
            unit = f" ({_UNITS[column.unit][self.scales[column.unit]]})" if column.unit in self.scales else ""
            meanings[column.name] = column.meaning + unit
        if self.shape == "wide":
            yield f"- {headers['stamp']}: {meanings['stamp']}. Each other column is one {file.subject}."
        else:
            yield from (f"- {header}: {meanings[name]}" for name, header in headers.items())

    def reading_code(self) -> Iterator[str]:
        """Yield lines that turn the file's frame, a `table`, into a long one with our names and a `day`."""
        headers = self.headers
        ours = {
            header: "id" if name == "key" else name for name, header in headers.items() if name not in ("item", "value")
        }
        if self.shape == "wide":
            names = f'variable_name="id", value_name="{self.file.columns[0].name}"'
            yield f'table = table.unpivot(index="{headers["stamp"]}", {names})'
            ours = {headers["stamp"]: "stamp"}
        elif self.shape == "tall":
            yield f'table = table.pivot("{headers["item"]}", values="{headers["value"]}")'
        yield f"table = table.rename({ {header: name for header, name in ours.items() if header != name} })".replace(
            "'", '"'
        )
        if self.file.has_times:
            yield 'table = table.with_columns(day=pl.col("stamp").str.head(10).str.to_date("%Y-%m-%d"))'
        else:
            yield f'table = table.with_columns(day=pl.col("stamp").cast(pl.String).str.to_date("{self.date_format}"))'
        if self.file.has_periods:
            yield "table = table.filter(revision=1)"

    def _dates(self, rows: pl.Series) -> pl.Series:
        every = pl.int_range(_EARLIEST_ROW, int(rows.to_numpy().max()) + 1, eager=True)
        texts = _days(every).dt.strftime(self.date_format)
        return (texts.cast(pl.Int64) if self.date_format == _WHOLE_NUMBER else texts).gather(rows - _EARLIEST_ROW)


def _days(rows: pl.Series) -> pl.Series:
    return pl.Series(np.busday_offset(nominal_dates(1)[0], rows.to_numpy()))


def _rounded(column: VendorColumn) -> pl.Expr:
    values = pl.col(column.name)
    if column.unit == "count":
        return values.round().cast(pl.Int64)
    return values.round_sig_figs(column.digits) if column.is_number else values


def draw_layout(file: VendorFile, random: np.random.Generator) -> FileLayout:
    """Return a layout for a `file`. It is drawn from a stream of its own, so it tells nothing of edges or faults."""

    def one_of(options: object) -> str:
        return str(random.choice(options.split() if isinstance(options, str) else list(options)))  # type: ignore[call-overload]

    is_exchange = not file.is_feed and file.subject == COMPANY and file.other is None
    # A link outlasts a ticker, and so do the exchange's own records.
    identifier = one_of(
        "id isin" if is_exchange else "id isin name" if file.other else "id isin name ticker ticker ticker"
    )
    is_all_numbers = all(column.is_number for column in file.columns)
    shape = "long"
    if random.random() < 0.3 and is_all_numbers and not is_exchange and file.other is None:
        shape = "wide" if file.subject == "commodity" else "tall"
    spellings = {"stamp": _SPELLINGS["time" if file.has_times else "stamp"]}
    if file.name != "securities":
        spellings["key"] = _IDENTIFIERS[identifier] if file.subject == COMPANY else _SPELLINGS[file.subject]
    if file.other:
        spellings["other"] = "customer counterparty buyer" if file.other == COMPANY else _SPELLINGS[file.other]
    extras = ["period", "revision"] * file.has_periods + ["item", "value"] * (shape == "tall")
    spellings |= {name: _SPELLINGS[name] for name in extras}
    spellings |= {column.name: column.spellings for column in file.columns}
    spellings |= {"loaded": _SPELLINGS["loaded"]} if file.is_feed else {}
    style = _STYLES[random.integers(len(_STYLES))]
    return FileLayout(
        file,
        f"{one_of(file.spellings)}.{one_of('csv parquet' if file.name == 'prices' else _READERS)}",
        {name: style(one_of(options)) for name, options in spellings.items()},
        identifier,
        one_of(_DATE_FORMATS),
        {unit: float(one_of(scales)) for unit, scales in _UNITS.items()},
        shape,
        int(one_of((0, -5, -8))),
    )
