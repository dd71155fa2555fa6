"""A task's folder holds the vendors' files, their notes and, sometimes, a colleague's program."""

from collections.abc import Iterator

from gate_runner.datasets.desk.design import DeskDesign
from gate_runner.datasets.desk.draws import WEEK, MarketDraws
from gate_runner.datasets.desk.history import WEEKLY_ROWS, returns_ahead, returns_of, weekly_sharpe
from gate_runner.datasets.desk.programs import program_source
from gate_runner.datasets.desk.vendors import VendorData

NOTES_FILE, COLLEAGUE_FILE = "NOTES.md", "colleague.py"
# How often the notes admit a fault, and how often they deny it, where it is there and where it is not.
_REMARKS = {True: (0.3, 0.2), False: (0.06, 0.25)}


def folder_contents(data: VendorData) -> dict[str, bytes]:
    """Return each file of a task's folder, by name."""
    design, frames = data.market.design, data.history()
    contents = {layout.file_name: layout.content(frames[layout.file_name]) for layout in design.layouts.values()}
    contents[NOTES_FILE] = "\n".join(notes_of(design)).encode()
    if source := colleague_source(data):
        contents[COLLEAGUE_FILE] = source.encode()
    return contents


def colleague_source(data: VendorData) -> str | None:
    """Return the colleague's program, if the task has one. It trusts the files, and quotes their backtest."""
    design = data.market.design
    if design.colleague is None:
        return None
    ahead = returns_ahead(returns_of(data.shown_market.close), WEEK)
    sharpe = weekly_sharpe(design.colleague.scores(data.trusting_view(), WEEKLY_ROWS), ahead)
    remark = (
        f"{design.colleague.reason}\n\nTraded weekly, market neutral, its Sharpe ratio before costs was {sharpe:.1f}."
    )
    return f'"""{remark}\n"""\n\n{program_source(design, {design.colleague: 1}, is_careful=False)}'


def notes_of(design: DeskDesign) -> Iterator[str]:
    """Yield the lines of the vendors' notes."""
    random = MarketDraws(design.seed, "notes").traits()
    remarks: dict[str, list[str]] = {name: [] for name in design.layouts}
    for fault in design.possible_faults:
        for name in dict.fromkeys(place.file.name for place in fault.places(design.files, design.hypotheses)):
            admits, denies = _REMARKS[
                any(case.fault is fault and case.place.file.name == name for case in design.cases)
            ]
            if (draw := random.random()) < admits + denies:
                remarks[name].append(fault.admission if draw < admits else fault.denial)
    yield "# The vendors' notes"
    for name, layout in design.layouts.items():
        yield from ("", f"## {layout.file_name}", " ".join([layout.file.meaning, *remarks[name]]))
        yield from layout.notes(design.layouts["securities"])
    yield ""
