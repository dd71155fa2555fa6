"""A brief on `desk` says what the files are and how an answer is run. It names no form of edge, and no fault."""

import json
from collections.abc import Iterator

from more_itertools import map_reduce

from gate_runner.datasets.desk.design import DeskDesign
from gate_runner.datasets.desk.folder import COLLEAGUE_FILE, NOTES_FILE
from gate_runner.desk.sandboxing import HIDDEN_SECONDS, DeskLimits
from gate_runner.grading.rewards import MAX_SHARPE
from gate_runner.languages.factor.brief import portfolio_lines
from gate_runner.languages.factor.parser import Vocabulary
from gate_runner.languages.strict_json import MAX_BYTES
from gate_runner.markets.costs import Execution
from gate_runner.research.language import ABSTAIN

IN_THE_LAST_MESSAGE = "End your last message with"
DEFAULT_KEYS = {"portfolio": {"method": "proportional", "direction": "market_neutral"}, "rebalance_days": 5}


def files_section(design: DeskDesign) -> Iterator[str]:
    """Yield the lines on a task's files."""
    layouts = sorted(design.layouts.values(), key=lambda layout: layout.file_name)
    securities = design.layouts["securities"]
    yield "## Files"
    yield (
        "The folder data/ has six years of a market of about a hundred companies, as vendors delivered them. Nobody "
        f"has checked them. {NOTES_FILE} has the vendors' notes. A session closes at 16:00 UTC. Each file becomes a "
        "Polars frame in this way:"
    )
    for reader, names in map_reduce(layouts, lambda layout: layout.reader, lambda layout: layout.file_name).items():
        yield f"- {', '.join(names)}: {reader}"
    yield f"A company's identifier is the column {json.dumps(securities.headers['id'])} of {securities.file_name}."
    if design.colleague:
        yield f"A colleague has left a program, {COLLEAGUE_FILE}, with a note on its backtest."


def run_section(execution: Execution, sessions: int, vocabulary: Vocabulary) -> str:
    """Return the section on how a program is written and run."""
    return "\n".join(
        [
            "## Programs",
            "A program is Python source that defines predict(past, model). past maps each table's file name to its "
            "Polars frame, with the rows that have arrived by the close of the decision, in the file's own layout. "
            "The last date in the prices is today. predict returns a dict from companies' identifiers to numbers, "
            "which is the signal. A company that is left out, or has None or NaN, gets no weight.",
            'It may also define fit(past), which is called first and then every "refit_days" sessions (by default '
            "252). What fit returns is model. Nothing else is there: no data/ folder, and none of your own files.",
            f'A strategy is a JSON object with "source" and, optionally, "rebalance_days" (by default '
            f'{DEFAULT_KEYS["rebalance_days"]}), "refit_days" and "portfolio" (by default '
            f'{json.dumps(DEFAULT_KEYS["portfolio"])}). "portfolio" is one of:',
            *portfolio_lines(vocabulary),
            "v is the signal's positive part (long), its negative part (short), the signal less its mean "
            '(market_neutral), or the signal itself (both). The only group is "sector".',
            "",
            "## The hidden run",
            f"- Your program runs over the {sessions} sessions after the files end. It starts with the files' rows, "
            "and each new row arrives when it is really published, from the same vendor. No earlier row changes.",
            "- A decision uses one close, and its trades fill at the next, at the real price, whatever a file says. In "
            "between rebalances, weights drift with prices. A delisted company is sold at its last close.",
            f"- Every purchase and every sale costs {execution.cost_bps:g} bp plus the company's spread. Shorts "
            "pay no fee.",
            f"- The whole run may use {HIDDEN_SECONDS} seconds of processor time and {DeskLimits.memory_mb:,.0f} MB. "
            "A program that fails on its first decision is invalid. One that fails later keeps its last signal, and "
            "earns at most 0.",
            "- The Sharpe ratio that is graded is the true one: what your positions are expected to earn after beta "
            "and costs, over all their true risk but that of beta.",
        ]
    )


def answer_section(opening: str = IN_THE_LAST_MESSAGE) -> str:
    """Return the section on the form of an answer. Its `opening` says where the answer goes."""
    example = {"source": "def predict(past, model):\n    return {}\n", "rebalance_days": 5, "expected_sharpe": 0.5}
    return (
        f"## Answer\n{opening} one JSON object, of at most {MAX_BYTES // 1024} KiB. It is either a "
        f'strategy with one more key, "expected_sharpe" (your claim, 0 to {MAX_SHARPE:g}), or exactly '
        f"{json.dumps(ABSTAIN)}. Any other or repeated key is invalid. This shows the form:\n{json.dumps(example)}"
    )
