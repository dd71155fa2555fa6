"""Checks of a project's seal, of what it keeps through kills and a full disk, and of its agreement with alphalens.

scripts/project_evidence.py runs them at full size, and the tests run them small.
"""

import io
import json
import subprocess
import sys
import time
import warnings
from collections.abc import Iterator
from contextlib import chdir, contextmanager, redirect_stdout
from importlib.util import find_spec
from itertools import islice
from pathlib import Path
from random import Random
from typing import Any

import numpy as np
import polars as pl
from typer.testing import CliRunner

from gate_runner import GateRunnerError, Project
from gate_runner.cli import app
from gate_runner.markets.panel import weekdays
from gate_runner.projects.agents import AgentTools

OPEN_ROWS, SEALED_ROWS, LATER_ROWS = 300, 400, 30
_ENOUGH_BYTES = 100_000
SEALED_CHANGES = ("prices", "a delisting", "a new symbol", "a split", "a listed split", "a new group", "a new field")


def strategy(signal: str, direction: str = "market_neutral", days: int = 1) -> dict[str, Any]:
    return {"signal": signal, "portfolio": {"method": "proportional", "direction": direction}, "rebalance_days": days}


def stock_panel(rows: int = OPEN_ROWS + SEALED_ROWS, assets: int = 10, seed: int = 0) -> pl.DataFrame:
    """Random walks with volumes and sectors. A longer panel starts as a shorter one does."""
    moves, volumes = (np.random.default_rng([seed, part]).normal(size=(rows, assets)) for part in (0, 1))
    return pl.DataFrame(
        {
            "date": weekdays("2012-01-02", rows).repeat(assets),
            "symbol": [f"S{asset:02d}" for asset in range(assets)] * rows,
            "close": (50 * np.exp(0.015 * moves.cumsum(axis=0))).ravel(),
            "volume": (1e6 * np.exp(volumes)).round().ravel(),
            "sector": [("Mining", "Retail")[asset % 2] for asset in range(assets)] * rows,
        }
    )


def sealed_variant(changes: tuple[str, ...]) -> pl.DataFrame:
    """One panel's open rows, followed by sealed rows with these `changes`. S00 is halted over the seal's start."""
    panel = stock_panel(OPEN_ROWS + SEALED_ROWS + LATER_ROWS).with_columns(
        row=pl.col("date").rank("dense") - 1, split=1.0, delisting_return=pl.lit(None, pl.Float64), score=None
    )
    row, symbol, close = pl.col("row"), pl.col("symbol"), pl.col("close")
    sealed = row >= OPEN_ROWS
    panel = panel.filter((symbol != "S00") | ~row.is_between(OPEN_ROWS - 5, OPEN_ROWS + 3))

    def change(name: str, where: pl.Expr, value: pl.Expr | float | None) -> pl.DataFrame:
        return panel.with_columns(pl.when(where).then(value).otherwise(name).alias(name))

    if "prices" in changes:
        other = stock_panel(OPEN_ROWS + SEALED_ROWS + LATER_ROWS, seed=1).head(len(panel))
        panel = change("close", sealed, close * (1 + 0.01 * pl.lit(other["volume"]).log().sin()))
        panel = change("volume", sealed, pl.col("volume") * 50)
    if "a delisting" in changes:
        panel = panel.filter((symbol != "S00") | ~sealed, (symbol != "S01") | (row <= OPEN_ROWS))
        panel = change("delisting_return", (symbol == "S01") & (row == OPEN_ROWS), -0.9)
    if "a new symbol" in changes:
        listed = panel.filter(symbol == "S05", row > OPEN_ROWS + 9)
        panel = pl.concat([panel, listed.with_columns(close.reverse(), symbol=pl.lit("AAA"))])
    if "a split" in changes:
        panel = change("close", (symbol == "S02") & sealed, close / 4)
    if "a listed split" in changes:
        panel = change("close", (symbol == "S03") & sealed, close / 2)
        panel = change("split", (symbol == "S03") & (row == OPEN_ROWS), 2.0)
    if "a new group" in changes:
        panel = change("sector", (symbol == "S04") & sealed, pl.lit("Banks"))
    if "a new field" in changes:
        panel = change("score", sealed, close.sin())
    return panel.drop("row")


def open_outputs(folder: Path, changes: tuple[str, ...], *, pages: bool = True) -> dict[str, object]:
    """All that every command and tool but `confirm` gives, in a project on a `sealed_variant`, but for times of day."""
    folder.mkdir()
    outputs: dict[str, object] = {}

    def run(*arguments: str, status: int = 0) -> None:
        with warnings.catch_warnings(action="always", category=UserWarning):
            result = CliRunner().invoke(app, ["project", *arguments], catch_exceptions=False)
        assert result.exit_code == status, result.output
        outputs[f"{len(outputs)} {arguments[0]}"] = result.stdout_bytes, result.stderr_bytes

    with chdir(folder):
        panel = sealed_variant(changes)
        days = panel["date"].unique().sort()
        panel.write_csv("later.csv")
        panel.filter(pl.col("date") < days[-LATER_ROWS]).write_csv("prices.csv")
        panel.select("date", "symbol", value=pl.col("close").log()).write_csv("values.csv")
        index = panel.group_by("date").agg(pl.col("close").filter(pl.col("symbol") > "S01").sort().sum()).sort("date")
        index.write_csv("index.csv")
        other = panel.filter(symbol="S06").select("date", mine=pl.col("close").pct_change())
        other.write_csv("returns.csv")
        Path("sweep.json").write_text(json.dumps(strategy("group_rank(ts_return(close, $days), sector) * volume")))

        options = ("--against", "index.csv", "--cash", "USD", "--capital", "1e7")
        run("init", "p", "--data-path", "prices.csv", "--holdout-from", str(days[OPEN_ROWS]), *options)
        page = ("--output", "page.html") if pages else ()
        run("study", "p", "-ts_return(close, 5)", "--values", "values.csv", "--tables", "tables", *page)
        run("study", "p", "score", status=2)
        run("backtest", "p", "--strategies", "sweep.json", "--grid", "days=5,20")
        run("add", "p", "returns.csv", status=2)
        run("add", "p", "returns.csv", "--sealed-dates", "unseen")
        for blind in (False, True):
            agent = AgentTools(Project.open("p", author="agent", budget=9), blind)
            calls: dict[str, dict[str, Any]] = {
                "brief": {},
                "study": {"signals": ["volume", "score", "ts_delay(close, 299)"]},
                "backtest": {"strategies": [strategy("close", "long"), strategy("ts_delay(close, 400)")]},
                "trials": {},
                "propose": {"strategy": strategy("close"), "expected_sharpe": 1},
            }
            outputs |= {f"{name} {blind}": agent.call(name, arguments) for name, arguments in calls.items()}
        run("update", "p", "--data-path", "later.csv", "--against", "index.csv")
        run("status", "p")
        project = Project.open("p")
        outputs["trials"] = project.trials().drop_columns("time").to_pylist()
        outputs["returns"] = project.returns().to_pylist()
        outputs["open file"] = project.market.content_hash(), project.market.notes, project.market.group_labels
        outputs |= {str(path): path.read_bytes() for path in (*Path("tables").iterdir(), *Path().glob("*.html"))}
    return outputs


_WORKER = """
import itertools, json, sys
from gate_runner import GateRunnerError, Project
project = Project.open(sys.argv[1], author=sys.argv[2])
for step in itertools.count():
    # Every other strategy is one that all workers try.
    signal = f"ts_delay(returns, {step % 200 + 1}) + {step * (step % 2) and int(sys.argv[2]) * 10_000 + step}"
    strategy = {"signal": signal, "portfolio": {"method": "top_k", "k": 2, "direction": "market_neutral"}}
    (row,) = project.backtest([strategy]).to_pylist()
    print(json.dumps({"trial": row["trial"], "text": row["text"], "sharpe": row["sharpe"]}), flush=True)
    if step % 4 == 1:
        try:
            verdict = project.confirm(strategy, 0.5)
            print(json.dumps({"look": verdict.look, "strategy": verdict.strategy}), flush=True)
        except GateRunnerError as error:
            assert "no look" in str(error), error
"""


def killed_workers(folder: Path, rounds: int, workers: int, looks: int, seed: int = 0) -> dict[str, int]:
    """Kill `workers` that share one project, each at a random moment, `rounds` times. Counts what was lost."""
    project = Project.create(
        folder, stock_panel(), holdout_from=str(weekdays("2012-01-02", 999)[OPEN_ROWS]), looks=looks
    )
    random = Random(seed)
    shown: list[dict[str, Any]] = []
    kills = returned = spent = 0
    for turn in range(rounds):
        commands = [[sys.executable, "-c", _WORKER, str(folder), str(turn * workers + n + 1)] for n in range(workers)]
        processes = [subprocess.Popen(command, stdout=subprocess.PIPE, text=True) for command in commands]
        # Each is well under way before any is killed.
        firsts = ["".join(islice(process.stdout, 3)) for process in processes if process.stdout]
        for process, first in zip(processes, firsts, strict=True):
            time.sleep(random.uniform(0, 0.4))
            assert process.poll() is None, "a worker failed"
            process.kill()
            kills += 1
            assert process.stdout is not None
            with process:
                lines = (first + process.stdout.read()).splitlines(keepends=True)
            shown += [json.loads(line) for line in lines if line.endswith("\n")]
        before, spent = spent, len(project.status().looks)
        returned += spent < before
    trials, made = project.trials().to_pylist(), project.status().looks.to_pylist()
    assert len({trial["text"] for trial in trials}) == len(trials), "a repeat was counted twice"
    assert project.returns().num_columns == len(trials) + 1

    def lost(kind: str, kept: list[dict[str, Any]]) -> int:
        items = [item for item in shown if kind in item]
        return sum(item[kind] > len(kept) or not item.items() <= kept[item[kind] - 1].items() for item in items)

    return {
        "kills": kills,
        "trials shown": len({item["trial"] for item in shown if "trial" in item}),
        "trials lost": lost("trial", trials),
        "looks shown": len({item["look"] for item in shown if "look" in item}),
        "looks given back": lost("look", made) + returned + max(0, len(made) - looks),
    }


@contextmanager
def room_for(size: int) -> Iterator[None]:
    """No write may take a file past `size` bytes. It fails partway, as on a full disk. POSIX only."""
    import resource

    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, limits[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)


def full_disk(folder: Path, attempts: int) -> dict[str, int]:
    """Backtest and confirm with ever more room, from none to enough. Counts what was refused, shown and lost."""
    holdout = str(weekdays("2012-01-02", 999)[OPEN_ROWS])
    project = Project.create(folder, stock_panel(), holdout_from=holdout, looks=100)
    trials = set(project.backtest([strategy("returns")])["trial"].to_pylist())
    looks = {project.confirm(strategy("returns"), 0.5).look}
    refused = 0
    for attempt in range(attempts):
        # A look writes the sealed file too.
        largest = max(path.stat().st_size for path in folder.iterdir())
        size = round(attempt / (attempts - 1) * (largest + _ENOUGH_BYTES))
        try:
            with room_for(size):
                looks.add(project.confirm(strategy(f"returns + {attempt}"), 0.5).look)
                sweep = [strategy(f"ts_delay(returns, {attempt + 1}) + {shift}") for shift in range(3)]
                trials.update(project.backtest(sweep)["trial"].to_pylist())
        except GateRunnerError as error:
            assert "nothing was recorded" in str(error), error
            refused += 1
    with project.ledger.reading() as view:
        view.require_whole()
    return {
        "refused": refused,
        "trials shown": len(trials),
        "trials lost": len(trials - set(project.trials()["trial"].to_pylist())),
        "looks shown": len(looks),
        "looks given back": len(looks - set(project.status().looks["look"].to_pylist())),
    }


def real_stocks() -> Any:
    """Twenty American stocks from 1990 to 2022, which skfolio's package ships, as a wide pandas frame."""
    import pandas as pd

    package = find_spec("skfolio")
    assert package is not None and package.origin is not None
    path = Path(package.origin).parent / "datasets/data/sp500_dataset.csv.gz"
    return pd.read_csv(path, index_col="Date", parse_dates=True)


def alphalens_tables(factor: Any, prices: Any, horizons: tuple[int, ...], groups: Any = None) -> dict[str, Any]:
    """The tables of alphalens for a `factor`, by name, and within any `groups`. Each has a column for each horizon."""
    from alphalens import performance, utils

    within = groups is not None
    with redirect_stdout(io.StringIO()), warnings.catch_warnings(action="ignore"):
        clean = utils.get_clean_factor_and_forward_returns(
            factor, prices, groups, within, periods=horizons, filter_zscore=None, max_loss=1.0
        )
        tables = {"ic": performance.factor_information_coefficient(clean, by_group=within)}
        tables["returns"], _ = performance.mean_return_by_quantile(clean, True, within, group_adjust=within)
        for horizon in () if within else horizons:
            for name, quantile in (("bottom_turnover", 1), ("top_turnover", 5)):
                tables[f"{name} {horizon}"] = performance.quantile_turnover(clean["factor_quantile"], quantile, horizon)
            tables[f"autocorrelation {horizon}"] = performance.factor_rank_autocorrelation(clean, horizon)
    return tables


def gaps_to_alphalens(folder: Path, rows: int, horizons: tuple[int, ...]) -> dict[str, tuple[int, float]]:
    """For each figure, how many values are compared and their largest gap, on the last `rows` of the real stocks.

    Some closes are deleted, one stock lists late and two are delisted. The factor is rounded, so that it has ties.
    """
    prices = real_stocks()[-rows:]
    prices = prices.mask(np.random.default_rng(0).random(prices.shape) < 0.02)
    prices.iloc[: rows // 5, 0] = prices.iloc[rows // 2 :, 1] = prices.iloc[rows // 3 :, 2] = np.nan
    project = Project.create(folder, prices, holdout_from=str(prices.index[-20].date()), actions_path="none")
    prices = prices[:-20]
    factor = prices.ffill(limit=3).pct_change(21).round(3).stack().dropna().rename_axis(["date", "asset"])
    ours = project.study(factor.rename("value").reset_index(), lag=0, horizons=horizons).dates.to_pandas()
    ours["date"] = ours["date"].astype(prices.index.dtype)
    theirs = alphalens_tables(factor, prices, horizons)
    gaps: dict[str, list[Any]] = {"IC": [], "quantile returns": [], "turnover": [], "rank autocorrelation": []}
    for place, horizon in enumerate(horizons):
        own = ours[ours["horizon"] == horizon].set_index("date")
        ic = theirs["ic"].iloc[:, place].dropna()
        returns = theirs["returns"].iloc[:, place].unstack(0)
        # Alphalens drops a date on which ties join two quantiles' edges, and then has no turnover since that date.
        kept = own.index.isin(ic.index)
        both = own.index[horizon:][kept[horizon:] & kept[:-horizon]]
        pairs = [("IC", own["ic"], ic), *(("quantile returns", own[f"q{q:.0f}"], returns[q]) for q in returns)]
        for name in ("bottom_turnover", "top_turnover", "autocorrelation"):
            kind = "rank autocorrelation" if name == "autocorrelation" else "turnover"
            pairs.append((kind, own[name], theirs[f"{name} {horizon}"].reindex(both)))
        for kind, mine, other in pairs:
            other = other.dropna()
            gaps[kind] += np.nan_to_num(np.abs(mine.reindex(other.index) - other), nan=np.inf).tolist()
    return {kind: (len(values), max(values)) for kind, values in gaps.items()}
