"""What a report learns by rebuilding the benchmark that made its results: the true briefs, and what markets hide."""

import math
from collections.abc import Iterable

import polars as pl

from gate_runner.analysis.provenance import prompt_hash
from gate_runner.arena import Arena
from gate_runner.errors import GateRunnerError
from gate_runner.markets.catalog import CATALOG, family_of
from gate_runner.records.identity import Identity, settings_of
from gate_runner.settings import Settings

# A brief takes milliseconds. Of more tasks than this, an even sample is checked.
_MOST_BRIEFS = 1_000


def rebuilt_arena(identity: Identity, secret_var: str | None) -> Arena | None:
    """None where that would need a user's panel, a download, or a secret that is not given."""
    if secret_var is not None:
        return _private_arena(identity, secret_var)
    listing = CATALOG.get(identity["dataset"])
    if listing is None or identity.get("has_secret"):
        return None
    try:
        if any(snapshot.load_offline() is None for snapshot in listing.snapshots):
            return None
        arena = Arena(settings_of(identity, Settings()))
    except GateRunnerError:  # Such as for rules from a later release, whose results can still be summed up.
        return None
    return arena if arena.identity["data_hash"] == identity["data_hash"] else None


def _private_arena(identity: Identity, secret_var: str) -> Arena:
    if not identity.get("has_secret"):
        raise GateRunnerError("these results were made with no secret: leave out secret_var (--secret-var)")
    arena = Arena(settings_of(identity, Settings(secret_var=secret_var)))
    if arena.identity["data_hash"] != identity["data_hash"]:
        raise GateRunnerError("that is not the secret of these results: it gives another data hash")
    return arena


def mark_edited_prompts(rows: pl.DataFrame, arena: Arena | None) -> pl.DataFrame:
    """Add `is_prompt_edited`: the row's question is known not to be its task's brief."""
    hashes = {}
    if arena:
        cutoffs = rows.drop_nulls("prompt_hash")["as_of_index"].unique().sort().to_list()
        for cutoff in cutoffs[:: math.ceil(len(cutoffs) / _MOST_BRIEFS) or 1]:
            hashes[cutoff] = prompt_hash(arena.brief.text(arena.dataset.checked_cutoff(cutoff)))
    briefs = pl.DataFrame(
        [list(hashes), list(hashes.values())], {"as_of_index": pl.Int64, "brief_hash": pl.String}, orient="col"
    )
    is_edited = (pl.col("prompt_hash") != pl.col("brief_hash")).fill_null(False)
    joined = rows.join(briefs, on="as_of_index", how="left", maintain_order="left")
    return joined.with_columns(is_prompt_edited=is_edited).drop("brief_hash")


def hidden_truth(identity: Identity, arena: Arena | None, as_of_indices: Iterable[int]) -> pl.DataFrame | None:
    """What each task's market hides; None where the dataset plants nothing, or its secret is not given."""
    family = family_of(identity["dataset"])
    if family and not identity.get("has_secret"):
        return pl.DataFrame(family.truth_table(identity["seed"], identity["difficulty"], as_of_indices))
    return pl.DataFrame(arena.dataset.truth(as_of_indices)) if family and arena else None
