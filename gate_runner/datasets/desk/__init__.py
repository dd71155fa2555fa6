"""In the `desk` dataset, each task is its own generated market, which a model sees only through vendors' raw files.

A kind of table, of fault or of form is one class. Any change of number or wording changes what `DESK_V1` scores, so a
new kind is listed in a new `DeskVersion`, under a new dataset's name.
"""

from collections.abc import Mapping
from functools import partial
from typing import Any

from gate_runner.datasets.desk.design import DeskVersion, draw_design, sharpe_range
from gate_runner.datasets.desk.faults import FAULTS
from gate_runner.datasets.desk.market import CUTOFF_ROW, DeskMarket, build_market
from gate_runner.datasets.desk.tables import TABLES
from gate_runner.datasets.generated import DEFAULT_DIFFICULTY, SPLIT_INDICES, MarketGenerator, MarketSeed

DESK_V1 = DeskVersion(TABLES, FAULTS)
_FINGERPRINTED_DESIGNS = 20


def _market(version: DeskVersion, seed: MarketSeed, horizon: int) -> DeskMarket:
    return build_market(draw_design(version, seed), horizon)


def _truth(version: DeskVersion, seed: MarketSeed) -> dict[str, Any]:
    """Return the row of the table of truths for the `seed`'s market. Its `edge` is the kind of table that has it."""
    design = draw_design(version, seed)
    edge = design.edge
    kinds = [
        kind.name for kind in design.tables if edge and {file.name for file in kind.files} >= {edge.form.tables[0]}
    ]
    stories = [
        case.fault.story.format(
            file=(layout := design.layouts[case.place.file.name]).file_name,
            column=case.place.column and layout.headers[case.place.column.name],
        )
        + (f" That flatters {case.place.hypothesis.name}." if case.place.hypothesis else "")
        for case in design.cases
    ]
    if design.colleague:
        soundness = "real" if design.colleague == edge else "not real"
        stories.append(f"The colleague trades {design.colleague.name}, which is {soundness}.")
    return {
        "edge": next(iter(kinds), "prices" if edge else "none"),
        "hypothesis": edge.name if edge else "",
        "reason": edge.reason if edge else "",
        "formula": f"{'-' * (edge.sign < 0)}{edge.form.code()}" if edge else "",
        "sharpe": round(design.sharpe, 2),
        "tables": ",".join(kind.name for kind in design.tables),
        "traps": ",".join(case.fault.name for case in design.cases),
        "twins": ",".join(fault.name for fault in design.twins),
        "account": " ".join(stories),
    }


def _truth_in_words(truth: Mapping[str, Any]) -> str:
    edge = "The edge is {hypothesis}, with a Sharpe ratio of {sharpe} before costs. {reason} Its signal is {formula}."
    return f"{edge.format(**truth) if truth['hypothesis'] else 'There is no edge.'} {truth['account']}".strip()


def _base_rates(difficulty: float) -> str:
    return (
        "Edges are weak, and often absent. About a quarter of such markets have none. The rest have one, which lasts, "
        "has an economic reason, and has a Sharpe ratio of about {:.2f} to {:.2f} before costs if it is traded exactly."
    ).format(*sharpe_range(difficulty))


def _fingerprint(version: DeskVersion) -> str:
    """Return text for the data hash: some markets' truths and layouts."""
    seeds = [MarketSeed(0, index, DEFAULT_DIFFICULTY) for index in SPLIT_INDICES["eval"][:_FINGERPRINTED_DESIGNS]]
    return repr([(_truth(version, seed), draw_design(version, seed).layouts) for seed in seeds])


def desk_generator(version: DeskVersion) -> MarketGenerator:
    """Return the generator of a `version`'s markets, for `register_dataset` with the rules `desk`."""
    return MarketGenerator(
        CUTOFF_ROW,
        has_rates=False,
        market=partial(_market, version),
        truth=partial(_truth, version),
        truth_in_words=_truth_in_words,
        base_rates=_base_rates,
        fingerprint=partial(_fingerprint, version),
        has_files=True,
    )
