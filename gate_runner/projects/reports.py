"""A project's report is gathered here. It holds only what `status`, `confirm --look` and `monitor` show for free."""

import json
from dataclasses import dataclass, replace
from pathlib import Path

import polars as pl
import pyarrow as pa

from gate_runner.analysis.audits.plots import capacity_picture, record_pictures
from gate_runner.analysis.audits.tables import curve_table
from gate_runner.analysis.plots import image_source
from gate_runner.analysis.reports.page import page_template
from gate_runner.errors import GateRunnerError
from gate_runner.grading.track import drawdowns
from gate_runner.projects.arguments import Location
from gate_runner.projects.backtests import strategy_in_words
from gate_runner.projects.data import Data
from gate_runner.projects.events import Look
from gate_runner.projects.live import LiveRun
from gate_runner.projects.monitoring import LiveRecord, record_of_run
from gate_runner.projects.seal import Seal, SealedFile
from gate_runner.projects.simulator import Simulator
from gate_runner.projects.status import Status, status_of
from gate_runner.projects.trials import trial_table
from gate_runner.projects.verdicts import Verdict, result_of, verdict_of

_BEST_SHOWN = 10
_CUT_SHORT = "cut short"
_OPEN, _SEALED, _LIVE = "open", "sealed", "since"
_PERCENTS = ("return", "benchmark", "drawdown", "max_drawdown")
_FORMATS = dict.fromkeys(_PERCENTS, "z.1%") | {"cost": ".2%", "turnover": ".1f"}

TextRows = list[dict[str, str]]


def shown(table: pa.Table) -> TextRows:
    """Return a `table`'s rows as text."""

    def text(name: str, value: object) -> str:
        if value is None:
            return "-"
        return format(value, _FORMATS.get(name, "z.2f")) if isinstance(value, float) else str(value)

    return [{name: text(name, value) for name, value in row.items()} for row in table.to_pylist()]


@dataclass(frozen=True)
class LookReport:
    """This is one look's part of a report. It has figures only where its `verdict` shows them."""

    look: Look
    verdict: Verdict
    benchmark: str | None = None  # The first.
    periods_per_year: int = 0
    data_hash: str | None = None  # Of all the rows up to its last date.
    # A row for each `year` and kind of `dates`: open, sealed, or since the verdict. Each has its `return` and deepest
    # `drawdown`. The sealed ones also have the `benchmark`, the mean `gross` and `net` weights, `turnover` and `cost`.
    years: pa.Table | None = None
    record: LiveRecord | None = None  # On the later dates that are given up already.
    notes: tuple[str, ...] = ()

    @property
    def description(self) -> str:
        """Return its strategy in a few words."""
        return strategy_in_words(self.look.strategy)

    @property
    def texts(self) -> list[str]:
        """Return its strategy as JSON, and then any program's source."""
        written = json.loads(self.look.strategy)
        source = written.pop("source", None)
        return [json.dumps(written, ensure_ascii=False), *([source] if source else [])]

    def trading(self) -> TextRows:
        """Return its exposures and costs on the sealed dates, as text."""
        periods, year = pl.DataFrame(self.verdict.periods).drop_nulls("return"), self.periods_per_year
        gross, net, turnover, cost, own = (
            periods[name].to_numpy() for name in ("gross", "net", "turnover", "cost", "return")
        )
        rows = [
            ("Gross weight", f"{gross.mean():.2f}", f"On average. It was at most {gross.max():.2f}"),
            ("Net weight", f"{net.mean():z.2f}", f"On average. It ran from {net.min():z.2f} to {net.max():z.2f}"),
            ("Turnover", f"{turnover.mean() * year:.1f}", "Purchases and sales in a year, as a multiple of the equity"),
            ("Return before costs", f"{(own + cost).mean() * year:z.2%}", "A year"),
            ("Costs", f"{cost.mean() * year:.2%}", "A year, in fees, spreads, any impact, borrowed shares and loans"),
            ("Return after costs", f"{own.mean() * year:z.2%}", "A year"),
        ]
        return [dict(zip(("figure", "value", "meaning"), row, strict=True)) for row in rows]

    def pictures(self) -> dict[str, tuple[str, str]]:
        """Return the source and the caption of each plot of the sealed dates, by name."""
        periods = pl.DataFrame(self.verdict.periods).drop_nulls("return")
        benchmark = periods["benchmark"].to_numpy() if self.benchmark else None
        curves = curve_table(periods["date"].to_numpy(), periods["return"].to_numpy(), benchmark)
        pictures = record_pictures("strategy", self.benchmark, curves)
        if self.verdict.capacity is not None:
            pictures["capacity"] = capacity_picture({"against": self.benchmark}, pl.DataFrame(self.verdict.capacity))
        return {name: (image_source(figure), caption) for name, (figure, caption) in pictures.items()}


@dataclass(frozen=True, repr=False)
class ProjectReport:
    """A project's report describes its data, its search and each of its looks."""

    name: str
    headline: str
    data: dict[str, str]  # Facts about the open rows, with their hash.
    terms: str  # The costs, the benchmarks and cash.
    status: Status
    authors: pa.Table  # Each `author`'s number of `trials`, with the times of the `first` and the `last`.
    looks: tuple[LookReport, ...]

    def __repr__(self) -> str:
        return self.headline

    def to_html(self) -> str:
        """Return one page, which needs no network and runs no script."""
        columns = ["trial", "description", "author", "sharpe", "residual_sharpe", "max_drawdown"]
        best = self.status.ranking.slice(0, _BEST_SHOWN).select(columns)
        return page_template("tear_sheets/project.html").render(report=self, best=best, shown=shown)


def report_of(seal: Seal, opened: Simulator, sealed_path: Location | None) -> ProjectReport:
    """Return the report of a project whose open rows are `opened`. Its sealed file is read only if it has a look."""
    parts = []
    if seal.looks().made:
        with seal.opened(sealed_path) as file:
            parts = [_look_report(seal, file, look, opened) for look in seal.looks().made]
    with seal.ledger.reading() as view:
        trials = pl.DataFrame(trial_table(view.trials()))
    day = pl.col("time").dt.date()
    authors = trials.group_by("author", maintain_order=True).agg(trials=pl.len(), first=day.min(), last=day.max())
    market, terms = opened.data.market, opened.terms
    vocabulary = opened.engine.vocabulary
    data = {
        "Source": ", ".join(Path(path).name for path in terms.input_paths) or terms.dataset,
        "Open dates": f"{len(market.dates):,}, from {market.dates[0]} to {market.dates[-1]}",
        "Symbols": f"{len(market.symbols):,}",
        "Fields": ", ".join((*vocabulary.fields, *vocabulary.groups)),
        "Hash of the open rows": _hash_of(opened.data),
    }
    return ProjectReport(
        seal.folder.name,
        _headline(len(trials), parts),
        data,
        " ".join(opened.described()),
        status_of(seal.ledger, opened),
        authors.to_arrow(compat_level=pl.CompatLevel.oldest()),
        tuple(parts),
    )


def _hash_of(data: Data) -> str:
    """Return the hash of the `data`'s market, with its tables of benchmarks and cash."""
    series = {name: values[:, None] for name, values in data.series.items()}
    return replace(data.market, features={**data.market.features, **series}).content_hash()


def _headline(trials: int, parts: list[LookReport]) -> str:
    made = f"{trials:,} trial{'s' * (trials != 1)}"
    if not parts:
        return f"There is no verdict yet, after {made}."
    outcomes = [
        f"Look {part.look.look}: {part.verdict.outcome}"
        + (", but it has since fallen short of its claim." if part.record and part.record.has_fallen_short else ".")
        for part in parts
    ]
    return f"{made} and {len(parts)} look{'s' * (len(parts) > 1)}. {' '.join(outcomes)}"


def _look_report(seal: Seal, file: SealedFile, look: Look, opened: Simulator) -> LookReport:
    looks = seal.looks()
    holdout = looks.holdout_of(look)
    if looks.outcome(look.look) is None:
        reason = f"The look is spent. To finish it, run gate-runner project confirm --look {look.look}."
        return LookReport(look, Verdict(_CUT_SHORT, reason, look.strategy, look.claim, holdout, look.open_sharpe))
    sealed, first_row = seal.rows_of(file, look)
    finding = result_of(look, file, sealed, first_row, holdout.level)
    verdict = verdict_of(look, finding, looks, Simulator(sealed.terms, sealed.data.before(first_row)))
    if verdict.periods is None:
        return LookReport(look, verdict)
    record, notes = None, []
    if min(looks.known_until, str(looks.dates[-1])) > look.last_date:
        try:
            record = record_of_run(LiveRun.of(seal, file, look, looks.known_until))
        except GateRunnerError as error:
            notes.append(f"its record since the verdict cannot be given: {error}")
    with seal.ledger.reading() as view:
        (returns,) = view.returns([view.numbers_of([look.key])[look.key]], len(opened.data.market.dates))
    earlier = pl.DataFrame({"date": opened.data.market.dates, "return": returns}).fill_nan(None)
    parts = {_OPEN: earlier.filter(pl.col("date") < holdout.first_date), _SEALED: pl.DataFrame(verdict.periods)}
    parts |= {_LIVE: pl.DataFrame(record.periods)} if record else {}
    years = pl.concat([_by_year(kind, periods) for kind, periods in parts.items()], how="diagonal")
    return LookReport(
        look,
        verdict,
        next((term.name for term in sealed.terms.benchmark_terms), None),
        sealed.terms.periods_per_year,
        _hash_of(sealed.data),
        years.to_arrow(compat_level=pl.CompatLevel.oldest()),
        record,
        tuple(notes),
    )


def _by_year(kind: str, periods: pl.DataFrame) -> pl.DataFrame:
    """Return each year's figures, from `periods` of one `kind`. A drawdown is from a peak among those periods."""
    periods = periods.drop_nulls("return")
    periods = periods.with_columns(drawdown=pl.Series(-drawdowns(periods["return"].to_numpy()) + 0.0))
    figures = {name: (pl.col(name) + 1).product() - 1 for name in ("return", "benchmark")}
    figures |= {"drawdown": pl.col("drawdown").max()}
    figures |= {name: pl.col(name).mean() for name in ("gross", "net")}
    figures |= {name: pl.col(name).sum() for name in ("turnover", "cost")}
    return periods.group_by(year=pl.col("date").dt.year(), maintain_order=True).agg(
        dates=pl.lit(kind), sessions=pl.len(), **{name: one for name, one in figures.items() if name in periods.columns}
    )
