"""This module puts a report together from results."""

import math
import os
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING
from urllib.parse import quote

import polars as pl

from gate_runner._runtime.files import replacing
from gate_runner._runtime.forks import require_polars
from gate_runner.analysis.baseline_sweep import BaselineSummary
from gate_runner.analysis.intervals import MODEL, TASK, task_means
from gate_runner.analysis.reports import conditions, tables
from gate_runner.analysis.reports.claims import calibration_table, claim_figures, claim_table, episode_table, trap_table
from gate_runner.analysis.reports.conditions import condition_table, name_rows
from gate_runner.analysis.reports.contents import ReportContents
from gate_runner.analysis.reports.page import render_page
from gate_runner.analysis.reports.plots import claims_figure, ranking_figure, traps_figure
from gate_runner.analysis.reports.spending import PriceList, read_prices, spending_table
from gate_runner.analysis.reports.tables import chosen_pairs, pair_table
from gate_runner.analysis.reports.transcripts import write_transcripts
from gate_runner.analysis.results import chats_in, prompt_hash, read_results, single_identity
from gate_runner.datasets.catalog import generator_of, spec_of
from gate_runner.datasets.plant import planted_kinds
from gate_runner.errors import GateRunnerError, quoted
from gate_runner.grading.rewards import reward_behind
from gate_runner.scoring.environment import Environment
from gate_runner.scoring.identity import SETTINGS_BUT_FORMAT, Identity, first_difference, notes_in, setting_in
from gate_runner.scoring.rebuilding import rebuilt_environment
from gate_runner.settings import Settings

if TYPE_CHECKING:
    from matplotlib.figure import Figure

# A brief takes milliseconds. Of more tasks than this, an even sample is checked.
_MAX_BRIEFS = 1_000


def _environment_if_at_hand(identity: Identity, secret_var: str | None) -> Environment | None:
    """Rebuild the results' environment, or return None where that would need a user's panel, a download, or a secret
    that is not given.
    """
    if secret_var is not None:
        if not identity.get("has_secret"):
            raise GateRunnerError("these results were made with no secret: leave out secret_var (--secret-var)")
        return rebuilt_environment(identity, Settings(secret_var=secret_var))
    spec = spec_of(identity["dataset"])
    try:
        if spec is None or any(snapshot.load_offline() is None for snapshot in spec.snapshots):
            return None
        return rebuilt_environment(identity, Settings())
    except GateRunnerError:  # Such as for rules from a later release, whose results can still be summed up.
        return None


def mark_edited_prompts(rows: pl.DataFrame, environment: Environment | None) -> pl.DataFrame:
    """Add `is_prompt_edited`: the row's question is known not to be its task's brief."""
    hashes = {}
    if environment:
        cutoffs = rows.drop_nulls("prompt_hash")["as_of_index"].unique().sort().to_list()
        for cutoff in cutoffs[:: math.ceil(len(cutoffs) / _MAX_BRIEFS) or 1]:
            hashes[cutoff] = prompt_hash(environment.brief.text(environment.dataset.checked_cutoff(cutoff)))
    briefs = TASK.replace_strict(hashes, default=None, return_dtype=pl.String) if hashes else pl.lit(None, pl.String)
    return rows.with_columns(is_prompt_edited=(pl.col("prompt_hash") != briefs).fill_null(False))


def hidden_truth(
    identity: Identity, environment: Environment | None, as_of_indices: Iterable[int]
) -> pl.DataFrame | None:
    """Return what each task's market hides, or None where the dataset plants nothing, or its secret is not given."""
    family = generator_of(identity["dataset"])
    if family and not identity.get("has_secret"):
        return pl.DataFrame(family.truth_table(identity["seed"], identity["difficulty"], as_of_indices))
    if identity.get("plant") and not identity.get("has_secret") and not environment:
        return pl.DataFrame(planted_kinds(identity, as_of_indices))
    is_known = environment and environment.dataset.has_independent_tasks
    return pl.DataFrame(environment.dataset.truth(as_of_indices)) if environment and is_known else None


_SECRET_EDGES = (
    "Results by hidden edge are left out: these markets are private, and only their secret can rebuild them. "
    "Give --secret-var to see them."
)


@dataclass(frozen=True)
class Report(ReportContents):
    """A report compares models, in Arrow tables, figures and a page. `report` makes it.

    Example:
        >>> from gate_runner import GateRunnerBenchmark
        >>> import pyarrow as pa
        >>> groups = pa.table({"as_of_index": [1000], "completions": [["no idea", "{}"]]})
        >>> results = GateRunnerBenchmark().score(groups)
        >>> from gate_runner.analysis import report
        >>> report(results).errors["error"].to_pylist()
        ['missing key entry', 'no JSON object in the completion']
    """

    results: object = field(repr=False, compare=False)  # As given. Transcripts are read from there when needed.

    def to_html(self) -> str:
        """Render the report as a web page.

        Returns:
            The HTML of one page, which needs no other file and no network.

        Example:
            >>> from gate_runner import GateRunnerBenchmark
            >>> import pyarrow as pa
            >>> groups = pa.table({"as_of_index": [1000], "completions": [["no idea", "{}"]]})
            >>> results = GateRunnerBenchmark().score(groups)
            >>> from gate_runner.analysis import report
            >>> "no JSON object in the completion" in report(results).to_html()
            True
        """
        return render_page(self, {})

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the page. Any transcripts go in a folder beside it, so the page can be shared alone.

        Args:
            path: The .html file to write.

        Example:
            >>> from gate_runner import GateRunnerBenchmark
            >>> import pyarrow as pa
            >>> groups = pa.table({"as_of_index": [1000], "completions": [["no idea", "{}"]]})
            >>> results = GateRunnerBenchmark().score(groups)
            >>> from gate_runner.analysis import report
            >>> report(results).save("report.html")
            >>> os.path.getsize("report.html") > 0
            True
        """
        page = Path(path)
        folder = page.with_name(f"{page.stem}-episodes")
        with replacing(page) as draft:
            lists = write_transcripts(self, chats_in(self.results), folder) if self.has_claims else {}
            links = {model: quote(os.fsencode(f"{folder.name}/{name}")) for model, name in lists.items()}
            draft.write_text(render_page(self, links), encoding="utf-8")

    def figures(self) -> dict[str, "Figure"]:
        """Draw the report's plots.

        Returns:
            Matplotlib figures by name: `ranking` and, where they apply, `claims` and `traps`.

        Example:
            >>> from gate_runner import GateRunnerBenchmark
            >>> import pyarrow as pa
            >>> groups = pa.table({"as_of_index": [1000], "completions": [["no idea", "{}"]]})
            >>> results = GateRunnerBenchmark().score(groups)
            >>> from gate_runner.analysis import report
            >>> list(report(results).figures())
            ['ranking']
        """
        drawn = {"ranking": ranking_figure(self), "claims": claims_figure(self), "traps": traps_figure(self)}
        return {name: figure for name, figure in drawn.items() if figure is not None}


def report(
    results: object,
    *,
    baselines: str | os.PathLike[str] | None = None,
    compare: Sequence[str] = (),
    secret_var: str | None = None,
    prices: str | os.PathLike[str] | PriceList | None = None,
) -> Report:
    """Summarise and compare models. Where there are many, only neighbours in rank are compared unasked.

    Args:
        results: A file, a folder or a table of scored completions, or a list of them.
        baselines: The Parquet output of a sweep with the same settings.
        compare: Models to compare with each other as well. A single one is compared with every other.
        secret_var: The environment variable that holds the secret of private markets.
        prices: A TOML file, or a mapping, with each model's prices for a million tokens: `input`, `output` and, if
            its server caches, `cached_input` and `cache_write`.

    Returns:
        A `Report`, with its tables, its figures and its page.

    Example:
        >>> from gate_runner import GateRunnerBenchmark
        >>> import pyarrow as pa
        >>> groups = pa.table({"as_of_index": [1000], "completions": [["no idea", "{}"]]})
        >>> results = GateRunnerBenchmark().score(groups)
        >>> report(results).models.select(["completions", "validity", "reward"]).to_pylist()
        [{'completions': 2, 'validity': 0.0, 'reward': 0.0}]
    """
    require_polars("report")
    price_list = None if prices is None else read_prices(prices)
    rows = pl.DataFrame(read_results(results))
    identity = single_identity(rows)
    family = generator_of(identity["dataset"])
    is_independent = bool(family or identity.get("plant"))
    horizon = 1 if is_independent else identity["windows"] * identity["window_days"]
    baseline_summary = None if baselines is None else _baseline_summary(baselines, identity)
    has_prompts = rows["prompt_hash"].is_not_null().any()
    environment = _environment_if_at_hand(identity, secret_var) if has_prompts or secret_var is not None else None
    rows, ways = name_rows(mark_edited_prompts(rows.drop("benchmark"), environment))

    tasks = task_means(rows)
    by_model = {model: frame for (model,), frame in tasks.group_by(MODEL, maintain_order=True)}
    models = tables.model_table(rows, by_model, horizon).join(
        condition_table(rows, ways, identity), on="model", maintain_order="left"
    )
    spending, unpriced = spending_table(rows, price_list)
    models = models.join(spending, on="model", maintain_order="left")
    by_model = {model: by_model[model] for model in models["model"]}
    pairs = chosen_pairs(list(by_model), [compare] if isinstance(compare, str) else compare)
    truth = hidden_truth(identity, environment, tasks["as_of_index"].unique())
    edges = pl.DataFrame() if truth is None else tables.edge_table(tasks, truth)
    claims = calibration = traps = episodes = pl.DataFrame()
    if not reward_behind(rows.columns).reads_gates:
        if "in_sample_sharpe" not in rows.columns:  # A program's history is not run when it is scored.
            rows = rows.with_columns(in_sample_sharpe=pl.lit(None, pl.Float64))
        claims = claim_table(rows)
        calibration = calibration_table(claims)
        models = models.join(claim_figures(rows, ["model"]), on="model", maintain_order="left")
        if truth is not None:
            by_edge = rows.join(truth.select(TASK, "edge"), on="as_of_index")
            edges = edges.join(claim_figures(by_edge, ["model", "edge"]), on=["model", "edge"], maintain_order="left")
            traps = trap_table(rows, truth)
        words = environment.dataset.truth_in_words if environment else family and family.truth_in_words
        hidden = {} if truth is None or not words else {row["as_of_index"]: words(row) for row in truth.to_dicts()}
        episodes = episode_table(rows, hidden)
    return Report(
        models=models.to_arrow(),
        pairs=pair_table(by_model, pairs, horizon).to_arrow(),
        gates=tables.gate_table(rows).to_arrow(),
        errors=tables.error_table(rows).to_arrow(),
        edges=edges.to_arrow(),
        baselines=(tables.place_table(by_model, baseline_summary) if baseline_summary else pl.DataFrame()).to_arrow(),
        warnings=[
            *(f"Data: {note}." for note in notes_in(identity)),
            *conditions.model_warnings(models),
            *unpriced,
            *conditions.sampling_warnings(rows, ways, identity),
            *([_SECRET_EDGES] if is_independent and truth is None else []),
            *conditions.design_warnings(rows, by_model, baseline_summary),
        ],
        identity=identity,
        claims=claims.to_arrow(),
        calibration=calibration.to_arrow(),
        traps=traps.to_arrow(),
        episodes=episodes.to_arrow(),
        results=results,
    )


def _baseline_summary(baselines: str | os.PathLike[str], identity: Identity) -> BaselineSummary:
    baseline_summary = BaselineSummary(baselines)
    # A baseline's answer is bare JSON, which scores the same in every format.
    if name := first_difference(identity, baseline_summary.identity, SETTINGS_BUT_FORMAT):
        raise GateRunnerError(
            f"the baselines have {name} {quoted(setting_in(baseline_summary.identity, name))} but the results "
            f"{quoted(setting_in(identity, name))}: sweep with the results' settings"
        )
    return baseline_summary
