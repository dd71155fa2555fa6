"""The `project` commands do research on a user's own data."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from gate_runner.cli import sampling
from gate_runner.cli.support import (
    Financing,
    Interpreter,
    Page,
    PeriodsPerYear,
    SandboxOption,
    Scheduler,
    Tables,
    WorkersOption,
    refuse_overwriting,
    require_ending,
    say,
    show_paragraphs,
    write_page,
    write_table,
)
from gate_runner.errors import GateRunnerError, printable

if TYPE_CHECKING:
    from gate_runner.projects.project import Project

_MAX_SHOWN = 20
_MAX_DETAILED = 3

Folder = Annotated[Path, typer.Argument(help="The project's folder.")]
Author = Annotated[str, typer.Option(help="Whose trials they are.")]
Note = Annotated[str, typer.Option(help="Why you try them. It is kept with each.")]
Table = Annotated[Path | None, typer.Option(help="Also write the whole table, to a .parquet file.")]
DatasetOption = Annotated[
    str | None, typer.Option("--dataset", help="In place of --data-path: a name from `data list`.")
]
Against = Annotated[
    list[str] | None,
    typer.Option(help="A benchmark: a symbol, a file, equal-weight (the default) or none. Repeat it for several."),
]
AgainstValues = Annotated[str | None, typer.Option(help="What that file holds: returns, percent or equity.")]
Cash = Annotated[str | None, typer.Option(help="What cash earned: a currency such as USD, a file or none.")]
CashValues = Annotated[str | None, typer.Option(help="What that file holds: returns, percent, equity or rate.")]
MovedFile = Annotated[Path | None, typer.Option(help="Where the sealed file is, if it has moved.")]


def init(
    folder: Annotated[Path, typer.Argument(help="A new folder for the project.")],
    data_path: Path | None = None,
    named_panel: DatasetOption = None,
    holdout_from: Annotated[
        str | None, typer.Option(help="The first sealed date. By default, the last quarter of the dates is sealed.")
    ] = None,
    looks: Annotated[int, typer.Option(help="How many strategies `confirm` may test on the same sealed dates.")] = 1,
    sealed_path: Annotated[
        Path | None, typer.Option(help="A place for the sealed file, out of an agent's reach.")
    ] = None,
    against: Against = None,
    against_values: AgainstValues = None,
    cash: Cash = None,
    cash_values: CashValues = None,
    cost_bps: Annotated[float | None, typer.Option(help="The fee on each trade; by default 10.")] = None,
    borrow_bps: Annotated[
        float | None, typer.Option(help="What a short pays a year; by default 50 on your data.")
    ] = None,
    capital: Annotated[float | None, typer.Option(help="With volumes: the money that you run, for its impact.")] = None,
    financing_bps: Financing = None,
    spread_bps: float | None = None,
    rates_path: Path | None = None,
    features_path: Path | None = None,
    actions_path: Path | None = None,
    periods: PeriodsPerYear = None,
    date_order: str | None = None,
    decimal: str | None = None,
    encoding: str | None = None,
    columns: str | None = None,
    closes: str | None = None,
) -> None:
    """Make a project from a panel, and seal its last dates."""
    options = dict(locals())
    from gate_runner.projects.project import Project

    options |= {"dataset": options.pop("named_panel"), "periods_per_year": options.pop("periods")}
    project = Project.create(**options)
    market = project.market
    vocabulary = project.simulator.engine.vocabulary
    show_paragraphs(
        f"{len(market.dates):,} dates are open, from {market.dates[0]} to {market.dates[-1]}, with "
        f"{len(market.symbols):,} symbols. The fields are {', '.join((*vocabulary.fields, *vocabulary.groups))}.",
        project.holdout.described(),
        " ".join(project.simulator.described()),
    )


def study(
    folder: Folder,
    signals: Annotated[
        list[str] | None,
        typer.Argument(help="Formulas, such as 'ts_return(close, 252)', or a program's .py or .json file."),
    ] = None,
    values: Annotated[
        list[Path] | None, typer.Option(help="A table of date, symbol and value, as a signal. Repeat it for several.")
    ] = None,
    lag: Annotated[int, typer.Option(help="Closes from the one that a signal sees to its trade.")] = 1,
    horizon: Annotated[
        list[int] | None, typer.Option(help="Sessions to hold for. Repeat it; by default 1, 5, 10, 21 and 63.")
    ] = None,
    output: Page = None,
    tables: Tables = None,
    note: Note = "",
    author: Author = "owner",
    date_order: str | None = None,
    decimal: str | None = None,
    encoding: str | None = None,
    columns: str | None = None,
    sandbox: SandboxOption = None,
    python: Interpreter = None,
) -> None:
    """See how well signals rank later returns, on the open dates. Each is a trial."""
    from gate_runner.analysis.tear_sheets.sheet import TABLES
    from gate_runner.cli.terminal import show_table

    for signal in signals or ():
        # Unknown options come here, so that a formula may start with a minus.
        if signal.startswith("--"):
            raise GateRunnerError(f"there is no option {signal.partition('=')[0]}")
        if signal.lower().endswith((".csv", ".parquet", ".xlsx", ".gz")):
            raise GateRunnerError(f"{signal} is no formula: give a table as --values {signal}")
    project = opened_project(folder, author, {".html": output}, sandbox, python)
    paths = {name: tables / f"{name}.parquet" for name in TABLES} if tables else {}
    for path in paths.values():
        refuse_overwriting(path, *(values or ()), project.terms.sealed_path)
    reading = {"date_order": date_order, "decimal": decimal, "encoding": encoding, "columns": columns}
    given = [Path(text) if text.lower().endswith((".py", ".json")) else text for text in signals or ()]
    sheet = project.study([*given, *(values or ())], lag=lag, horizons=horizon or None, note=note, **reading)
    show_paragraphs(sheet.basis)
    show_table("Signals", sheet.shown("summary"))
    for row in sheet.strongest(_MAX_DETAILED):
        for table, title in (("horizons", "by horizon"), ("groups", "by group"), ("correlations", "is most like")):
            show_table(f"Trial {row['trial']} {title}", sheet.shown(table, row["trial"]))
    write_page(output, sheet)
    for name, path in paths.items():
        write_table(path, getattr(sheet, name))


def backtest(
    folder: Folder,
    strategies: Annotated[Path, typer.Option(help="A JSON file with a strategy, or a list of them.")],
    grid: Annotated[
        list[str] | None, typer.Option(help="Values for a $name in the strategy, as k=3,5,10 or days=20:250:10.")
    ] = None,
    output: Table = None,
    note: Note = "",
    author: Author = "owner",
    workers: WorkersOption = None,
    scheduler: Scheduler = None,
    sandbox: SandboxOption = None,
    python: Interpreter = None,
) -> None:
    """Run strategies on the open dates, after costs. Each is a trial."""
    project = opened_project(folder, author, {".parquet": output}, sandbox, python)
    trials = project.backtest(strategies, grid or None, note=note, workers=workers, scheduler=scheduler)
    _show_new(trials.to_pylist())
    write_table(output, trials)


def add(
    folder: Folder,
    returns: Annotated[Path, typer.Argument(help="Returns or equity curves, wide or long.")],
    values: Annotated[
        str | None, typer.Option(help="What the numbers are, if that is unclear: returns, percent, equity and so on.")
    ] = None,
    blanks: Annotated[str | None, typer.Option(help="What a blank inside a record is: flat or missing.")] = None,
    sealed_dates: Annotated[
        str | None, typer.Option(help="If the returns run into the sealed dates: seen (gives those up) or unseen.")
    ] = None,
    note: Note = "",
    author: Author = "owner",
    date_order: str | None = None,
    decimal: str | None = None,
    encoding: str | None = None,
    columns: str | None = None,
) -> None:
    """Count the trials of another backtester."""
    reading = {"date_order": date_order, "decimal": decimal, "encoding": encoding, "columns": columns}
    project = opened_project(folder, author, {})
    trials = project.add(returns, values=values, blanks=blanks, sealed_dates=sealed_dates, note=note, **reading)
    _show_new(trials.to_pylist())


def status(
    folder: Folder,
    top: Annotated[int, typer.Option(min=0, help="How many of the best trials to show.")] = 10,
    output: Annotated[Path | None, typer.Option(help="Also write every trial, to a .parquet file.")] = None,
) -> None:
    """Rank the trials, and set the best beside luck."""
    from gate_runner.cli.terminal import show_table
    from gate_runner.projects.backtests import strategy_in_words

    project = opened_project(folder, "owner", {".parquet": output})
    found = project.status()
    show_paragraphs(found.text)
    leaders = found.ranking[:top].to_pylist()
    show_table("The best", (_trial_row(row, kind=row["kind"], tried=row["description"]) for row in leaders))
    for title, table in (("Proposals", found.proposals), ("Looks (confirm --look shows a verdict)", found.looks)):
        rows = table[-_MAX_SHOWN:].to_pylist()
        show_table(title, (row | {"strategy": strategy_in_words(row["strategy"])} for row in rows))
    write_table(output, project.trials() if output else None)


def plant(
    folder: Folder,
    placebos: Annotated[int, typer.Option(help="How many to make.")] = 100,
    seed: int = 17,
    output: Annotated[Path | None, typer.Option(help="Also write each placebo's best, to a .parquet file.")] = None,
    workers: WorkersOption = None,
    scheduler: Scheduler = None,
    sandbox: SandboxOption = None,
    python: Interpreter = None,
) -> None:
    """Run the trials again on placebos of the open dates, to show what such a search finds in noise."""
    found = opened_project(folder, "owner", {".parquet": output}, sandbox, python).plant(
        placebos, seed=seed, workers=workers, scheduler=scheduler
    )
    show_paragraphs(found.text)
    write_table(output, found.bests)


def confirm(
    folder: Folder,
    strategy: Annotated[Path | None, typer.Option(help="A JSON file with the strategy.")] = None,
    trial: Annotated[int | None, typer.Option(help="Instead, the number of a backtest.")] = None,
    proposal: Annotated[int | None, typer.Option(help="Instead, the number of an agent's proposal.")] = None,
    look: Annotated[int | None, typer.Option(help="Instead, the number of an earlier look, to see it again.")] = None,
    claim: Annotated[float | None, typer.Option(help="The Sharpe ratio that you expect, from 0 to 4.")] = None,
    again: Annotated[
        bool, typer.Option("--again", help="Spend a look on newer dates, though the strategy has had one.")
    ] = False,
    look_ahead: Annotated[
        str | None, typer.Option(help="none: you know that no field uses later data, so do not check for it.")
    ] = None,
    output: Page = None,
    sealed_path: MovedFile = None,
    author: Author = "owner",
    sandbox: SandboxOption = None,
    python: Interpreter = None,
) -> None:
    """Spend a look: test one strategy on the sealed dates."""
    from gate_runner.cli.terminal import show, show_table
    from gate_runner.projects.backtests import strategy_in_words

    project = opened_project(folder, author, {".html": output}, sandbox, python)
    verdict = project.confirm(
        strategy,
        claim,
        trial=trial,
        proposal=proposal,
        look=look,
        again=again,
        look_ahead=look_ahead,
        sealed_path=sealed_path,
    )
    show_paragraphs(repr(verdict))
    show_table(printable(f"The strategy that was tested: {strategy_in_words(verdict.strategy)}"), verdict.shown())
    if verdict.caps:
        show_paragraphs("", verdict.caps)
    if verdict.basis:
        show()
        show_paragraphs(verdict.basis)
    for warning in verdict.warnings:
        say(f"warning: {warning}")
    write_page(output, verdict)


def update(
    folder: Folder,
    data_path: Path | None = None,
    named_panel: DatasetOption = None,
    replace: Annotated[
        str | None,
        typer.Option(
            help="sealed: also correct sealed rows that nobody has looked at. all: this is the whole history."
        ),
    ] = None,
    sealed_path: MovedFile = None,
    against: Annotated[list[str] | None, typer.Option(help="Each file of benchmarks that the project has.")] = None,
    against_values: AgainstValues = None,
    cash: Annotated[str | None, typer.Option(help="The file of what cash earned, if the project has one.")] = None,
    cash_values: CashValues = None,
    rates_path: Path | None = None,
    features_path: Path | None = None,
    actions_path: Path | None = None,
    date_order: str | None = None,
    decimal: str | None = None,
    encoding: str | None = None,
    columns: str | None = None,
    closes: str | None = None,
    sandbox: SandboxOption = None,
    python: Interpreter = None,
) -> None:
    """Add newer dates, which are sealed, or a table of features."""
    options = dict(locals())
    project = opened_project(options.pop("folder"), "owner", {}, options.pop("sandbox"), options.pop("python"))
    known = project.simulator.panel.fields.names
    added = project.update(dataset=options.pop("named_panel"), **options)
    looks = project.seal.looks()
    if fields := [name for name in project.simulator.panel.fields.names if name not in known]:
        show_paragraphs(f"The new fields are {', '.join(fields)}. Every trial and look still counts.")
    show_paragraphs(
        f"{max(added, 0):,} new date{' is' if added == 1 else 's are'} sealed, up to {looks.dates[-1]}.",
        looks.next_unless_confirmed.described(),
    )


def state(
    folder: Folder,
    against: Annotated[
        list[str] | None,
        typer.Option(help="A benchmark, as for init, or a backtest as trial:3. Repeat it for several."),
    ] = None,
    against_values: AgainstValues = None,
    cash: Cash = None,
    cash_values: CashValues = None,
    closes: str | None = None,
    jumps: Annotated[str | None, typer.Option("--actions-path", help="none: every suspect jump is real.")] = None,
    features: Annotated[
        str | None, typer.Option(help="point-in-time: no feature was computed with later data.")
    ] = None,
    sealed_path: MovedFile = None,
    sandbox: SandboxOption = None,
    python: Interpreter = None,
) -> None:
    """Answer what the data leaves open, for the looks to come."""
    project = opened_project(folder, "owner", {}, sandbox, python)
    project.state(
        against=against,
        against_values=against_values,
        cash=cash,
        cash_values=cash_values,
        closes=closes,
        actions_path=jumps,
        features=features,
        sealed_path=sealed_path,
    )
    show_paragraphs("That is recorded.", " ".join(project.simulator.described()))


def run(
    folder: Folder,
    model: sampling.Model,
    trials: Annotated[int, typer.Option(min=1, help="The most trials under the model's name, over all its runs.")],
    hides: Annotated[bool, typer.Option("--blind", help="Hide dates and symbols.")] = False,
    base_url: sampling.BaseUrl = None,
    endpoint: sampling.EndpointName = None,
    api: sampling.ApiName = None,
    api_key_var: sampling.ApiKeyVar = None,
    temperature: sampling.Temperature = None,
    max_tokens: Annotated[int, typer.Option(min=0, help="The longest reply; by default, the server's limit.")] = 0,
    system_prompt: sampling.SystemPrompt = None,
    extra_body: sampling.ExtraBody = "{}",
    retries: sampling.Retries = 5,
    timeout: sampling.Timeout = 600,
    sandbox: SandboxOption = None,
    python: Interpreter = None,
) -> None:
    """Let a model search the open dates, and propose a strategy."""
    import asyncio

    from gate_runner.cli.terminal import show
    from gate_runner.projects.agents import AgentTools
    from gate_runner.projects.model_run import run_model
    from gate_runner.projects.project import Project
    from gate_runner.scoring.replies import CUT_OFF_FINISH_REASONS

    agent = AgentTools(Project.open(folder, author=model, budget=trials, sandbox=sandbox, python=python), hides)
    server = sampling.connect(endpoint, base_url, api_key_var, api, retries=retries, timeout=timeout)
    asking = sampling.sampling_from(
        server,
        model,
        n=1,
        temperature=temperature,
        max_tokens=max_tokens,
        extra_body=extra_body,
        json_schema=False,
        system_prompt=system_prompt,
    )
    if not (holdout := agent.project.holdout).sessions:
        say(f"warning: {holdout.described()} What the model proposes cannot be confirmed until later dates are added.")
    reply = asyncio.run(run_model(server, asking, agent))
    for line in reply.completion.splitlines():
        show(f"> {line}")
    if reply.finish_reason in CUT_OFF_FINISH_REASONS:
        say("warning: the model's last reply was cut off: raise --max-tokens, and run again to go on")
    if reply.prompt_tokens is not None and reply.completion_tokens is not None:
        say(
            f"used {reply.prompt_tokens:,} prompt tokens, of which {reply.cached_tokens or 0:,} were cached, "
            f"and {reply.completion_tokens:,} reply tokens"
        )
    show_paragraphs(f"{model} has made {agent.trials_used:,} of its {trials:,} trials.", "")
    status(folder)


def opened_project(
    folder: Path, author: str, outputs: dict[str, Path | None], sandbox: str | None = None, python: str | None = None
) -> "Project":
    """Open a project. The `outputs`, keyed by the ending that each must have, are checked before any trial or look is
    spent.
    """
    from gate_runner.projects.folder import OPEN_FILE, SEALED_FILE
    from gate_runner.projects.project import Project

    project = Project.open(folder, author=author, sandbox=sandbox, python=python)
    for ending, path in outputs.items():
        if path is None:
            continue
        require_ending(path, ending)
        if not path.parent.is_dir():
            raise GateRunnerError(f"cannot write {path}: there is no folder {path.parent}")
        refuse_overwriting(path, folder / OPEN_FILE, folder / SEALED_FILE, project.terms.sealed_path)
    return project


def _show_new(trials: list[dict[str, Any]]) -> None:
    from gate_runner.cli.terminal import show_table

    unranked = [row for row in trials if row["residual_sharpe"] is None]
    ranked = sorted(
        (row for row in trials if row["residual_sharpe"] is not None), key=lambda row: -row["residual_sharpe"]
    )
    best = f", of which the best {_MAX_SHOWN}" if len(trials) > _MAX_SHOWN else ""
    title = f"{len(trials):,} trial{'s' * (len(trials) > 1)} on the open dates{best}"
    shown = (ranked + unranked)[:_MAX_SHOWN]
    if warned := [row for row in ranked + unranked if row["cap_warning"]]:
        others = f" {len(warned) - 1:,} more of these trials lost most of their size too." * (len(warned) > 1)
        show_paragraphs(f"Trial {warned[0]['trial']}: {warned[0]['cap_warning']}{others}")
    show_table(title, (_trial_row(row, name=row["name"]) for row in shown))
    for row in [row for row in shown if row["caps"]][:_MAX_DETAILED]:
        show_paragraphs("", f"Trial {row['trial']}: {row['caps']}")
    if unranked:
        say(
            f"note: {len(unranked):,} of them, such as trial {unranked[0]['trial']}, cannot be ranked: they hardly "
            "trade, only follow the benchmark, or have far fewer dates a year than the project"
        )


def _trial_row(row: dict[str, Any], **texts: str) -> dict[str, Any]:
    forms = {"sharpe": "z.2f", "residual_sharpe": "z.2f", "beta": "z.2f"}
    forms |= {"annual_return": "z.1%", "max_drawdown": "z.1%", "turnover": ".1f"}
    figures = {name: None if row[name] is None else format(row[name], form) for name, form in forms.items()}
    return {"trial": row["trial"], **figures, **texts}


COMMANDS = {
    command.__name__: command for command in (init, study, backtest, add, status, plant, confirm, update, state, run)
}
# A formula may start with a minus.
PARSING = {"study": {"ignore_unknown_options": True}}
