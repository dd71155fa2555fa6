"""Putting a report together from results."""

import os
from collections.abc import Sequence
from dataclasses import dataclass

import polars as pl

from gate_runner.analysis import cautions, summaries
from gate_runner.analysis.claims import calibration_table, claim_figures, claim_table
from gate_runner.analysis.conditions import condition_table
from gate_runner.analysis.contents import ReportContents
from gate_runner.analysis.entrants import name_entrants
from gate_runner.analysis.figures import MODEL, TASK, task_means
from gate_runner.analysis.page import render_page
from gate_runner.analysis.pairs import chosen_pairs, pair_table
from gate_runner.analysis.rebuilding import hidden_truth, mark_edited_prompts, rebuilt_arena
from gate_runner.analysis.results import read_results, single_identity
from gate_runner.analysis.standings import Standings
from gate_runner.errors import GateRunnerError, quoted
from gate_runner.forks import require_polars
from gate_runner.markets.catalog import family_of
from gate_runner.records.identity import SETTINGS, Identity, first_difference, notes_in, setting_in

_SECRET_EDGES = (
    "Results by hidden edge are left out: these markets are private, and only their secret can rebuild them. "
    "Give --secret-var to see them."
)


@dataclass(frozen=True)
class Report(ReportContents):
    def to_html(self) -> str:
        """One page that needs no other file and no network."""
        return render_page(self)


def report(
    results: object,
    *,
    baselines: str | os.PathLike[str] | None = None,
    compare: Sequence[str] = (),
    secret_var: str | None = None,
) -> Report:
    """Summarise result files or tables. `baselines` is the Parquet output of a sweep with the same settings.

    Of many models, neighbours in rank are compared. `compare` adds the pairs among the models that it names or, given
    one, that model against every other. `secret_var` names the variable that holds the secret of private markets.
    """
    require_polars("report")
    rows = pl.DataFrame(read_results(results))
    identity = single_identity(rows)
    family = family_of(identity["dataset"])
    horizon = 1 if family else identity["windows"] * identity["window_days"]
    standings = None if baselines is None else _standings(baselines, identity)
    has_prompts = rows["prompt_hash"].is_not_null().any()
    arena = rebuilt_arena(identity, secret_var) if has_prompts or secret_var is not None else None
    rows, ways = name_entrants(mark_edited_prompts(rows.drop("benchmark"), arena))

    tasks = task_means(rows)
    by_model = {model: frame for (model,), frame in tasks.group_by(MODEL, maintain_order=True)}
    models = summaries.model_table(rows, by_model, horizon).join(
        condition_table(rows, ways, identity), on="model", maintain_order="left"
    )
    by_model = {model: by_model[model] for model in models["model"]}
    pairs = chosen_pairs(list(by_model), [compare] if isinstance(compare, str) else compare)
    truth = hidden_truth(identity, arena, tasks["as_of_index"].unique())
    edges = pl.DataFrame() if truth is None else summaries.edge_table(tasks, truth)
    claims = pl.DataFrame()
    calibration = pl.DataFrame()
    if "growth" in rows.columns:
        claims = claim_table(rows)
        calibration = calibration_table(claims)
        models = _with_claim_figures(models, rows, ["model"])
        if truth is not None:
            by_edge = rows.join(truth.select(TASK, "edge"), on="as_of_index")
            edges = _with_claim_figures(edges, by_edge, ["model", "edge"])
    return Report(
        models=models.to_arrow(),
        pairs=pair_table(by_model, pairs, horizon).to_arrow(),
        gates=summaries.gate_table(rows).to_arrow(),
        errors=summaries.error_table(rows).to_arrow(),
        edges=edges.to_arrow(),
        baselines=(summaries.place_table(by_model, standings) if standings else pl.DataFrame()).to_arrow(),
        warnings=[
            *(f"Data: {note}." for note in notes_in(identity)),
            *cautions.model_warnings(models),
            *cautions.sampling_warnings(rows, ways, identity),
            *([_SECRET_EDGES] if family and truth is None else []),
            *cautions.design_warnings(rows, by_model, standings),
        ],
        identity=identity,
        claims=claims.to_arrow(),
        calibration=calibration.to_arrow(),
    )


def _with_claim_figures(table: pl.DataFrame, rows: pl.DataFrame, keys: list[str]) -> pl.DataFrame:
    return table.join(claim_figures(rows, keys), on=keys, maintain_order="left")


def _standings(baselines: str | os.PathLike[str], identity: Identity) -> Standings:
    standings = Standings(baselines)
    # A baseline's answer is bare JSON, which scores the same in every format.
    names = tuple(name for name in SETTINGS if name != "answer_format")
    if name := first_difference(identity, standings.identity, names):
        raise GateRunnerError(
            f"the baselines have {name} {quoted(setting_in(standings.identity, name))} but the results "
            f"{quoted(setting_in(identity, name))}: sweep with the results' settings"
        )
    return standings
