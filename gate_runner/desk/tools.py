"""On `desk`, a model runs Python on the files, and backtests programs."""

from collections.abc import Sequence
from functools import cache
from importlib.resources import files
from pathlib import Path

from gate_runner.desk.episode import DeskEpisode
from gate_runner.desk.sandboxing import desk_sandbox
from gate_runner.errors import GateRunnerError, quoted
from gate_runner.languages.base import Written
from gate_runner.languages.factor.portfolios import Portfolios
from gate_runner.languages.program.sandbox import ProgramError
from gate_runner.languages.program.strategy import MAX_SOURCE_BYTES
from gate_runner.tools.tool import Figures, Schema, Tool, strategy_schema, unclaimed_strategy

MAX_PRINTED = 8_000
_MAX_STRATEGIES = 8


def _python_parameters(portfolios: Portfolios) -> dict[str, Schema]:
    return {"code": {"type": "string", "description": "The script."}}


def _check_code(episode: DeskEpisode, code: object) -> int:
    if not isinstance(code, str) or len(code) > MAX_SOURCE_BYTES:
        raise GateRunnerError(f"code must be text of at most {MAX_SOURCE_BYTES:,} characters")
    return 0


def _python(episode: DeskEpisode, code: str) -> Figures:
    failure = {}
    child = None
    try:
        with desk_sandbox(episode.seconds_left).start(
            _cell(), {"data": episode.data_folder}, episode.work_folder
        ) as child:
            child.exchange(code.encode(errors="replace"))
            child.require_within_limits()
    except ProgramError as error:
        failure = {"error": str(error)}
    assert child
    episode.seconds_left -= child.cpu_seconds
    printed = child.printed
    return {"printed": f"(cut) ...{printed[-MAX_PRINTED:]}" if len(printed) > MAX_PRINTED else printed} | failure


@cache
def _cell() -> str:
    return files(__package__).joinpath("cell.py").read_text(encoding="utf-8")


def _backtest_parameters(portfolios: Portfolios) -> dict[str, Schema]:
    properties = {
        name: schema for name, schema in strategy_schema(portfolios)["properties"].items() if name != "signal"
    }
    own = {"source": {"type": "string"}, "program": {"type": "string"}, "refit_days": {"type": "integer"}}
    strategy = {"type": "object", "properties": own | properties}
    return {"strategies": {"type": "array", "items": strategy, "description": f"At most {_MAX_STRATEGIES}."}}


def _check_strategies(episode: DeskEpisode, strategies: Sequence[object]) -> int:
    if len(strategies) > _MAX_STRATEGIES:
        raise GateRunnerError(f"a call takes at most {_MAX_STRATEGIES} strategies")
    return len(strategies)


def _backtest(episode: DeskEpisode, strategies: Sequence[object]) -> Figures:
    return {"results": [_backtest_one(episode, strategy) for strategy in strategies]}


def _backtest_one(episode: DeskEpisode, given: object) -> Figures:
    written = unclaimed_strategy(given)
    written = written if isinstance(written, str) else _with_own_file(written, episode.work_folder)
    strategy = written if isinstance(written, str) else episode.runner.engine.read_program(written)
    if isinstance(strategy, str) or not episode.has_time:
        return {"error": strategy if isinstance(strategy, str) else "no processor time is left"}
    figures, seconds = episode.runner.backtest(episode.as_of_index, strategy, episode.seconds_left)
    episode.seconds_left -= seconds
    return figures


def _with_own_file(written: Written, work: Path) -> Written | str:
    """Return a strategy with the text of its `program` as its source. The work folder holds only plain files."""
    if "program" not in written:
        return written
    name = written["program"]
    if "source" in written or not work.exists() or name not in [path.name for path in work.iterdir() if path.is_file()]:
        return f"give either source, or program as the name of a file in the work folder, not {quoted(name)}"
    with (work / name).open(encoding="utf-8", errors="replace") as file:
        return {"source": file.read(MAX_SOURCE_BYTES + 1)} | {key: written[key] for key in written if key != "program"}


PYTHON = Tool(
    "python",
    "Run a script in a new process. The files are read-only in data/. Files that you write in the current folder last "
    f"from call to call, but variables do not. It returns the last {MAX_PRINTED:,} characters that were printed.",
    _python,
    _python_parameters,
    ("code",),
    _check_code,
)
BACKTEST_PROGRAMS = Tool(
    "backtest",
    "Walk programs forward on the history after its first year, as the files tell it: a row arrives on the date that "
    'it gives. In place of "source", a strategy here may have "program", the name of a file that you wrote. For each: '
    "its Sharpe ratio after and before costs, the net one for each fifth of the period, its turnover a year, its "
    "deepest drawdown and the processor time that it took.",
    _backtest,
    _backtest_parameters,
    ("strategies",),
    _check_strategies,
)
