import shutil

import polars as pl
import pytest
from support import MOMENTUM, benchmark_for, cli, group_record, random_group, refusal, write_jsonl

from gate_runner.analysis import baselines, read_results, reference_policy, report

HOSTILE = "<img src=x onerror=\"document.title='broken'\">[red]\x1b[2J{{7*7}}"
SCRIPT = "</pre><script>document.title='broken'</script>"
PLANTED = "--dataset", "planted", "--rules", "strict"


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder, benchmark = tmp_path_factory.mktemp("report"), benchmark_for(dataset="planted", rules="strict")
    tasks = benchmark.build_tasks(0, 40)[1]
    groups = [
        task.to_dict() | {"model": "reader", "completions": [reference_policy(task.question)] * 4} for task in tasks
    ]
    groups += [
        task.to_dict() | {"model": HOSTILE, "completions": [*random_group(n, "strict", 3), SCRIPT]}
        for n, task in enumerate(tasks[:30])
    ]
    for extension in ("jsonl", "parquet"):
        cli(
            "score",
            *PLANTED,
            "--input",
            write_jsonl(folder / "in.jsonl", groups),
            "--output",
            folder / f"out.{extension}",
        )
    baselines(
        benchmark, strategies=40, train_examples=4, eval_examples=40, group_size=4, output=folder / "sweep.parquet"
    )
    return folder


def test_both_formats_read_alike(folder):
    assert read_results(folder / "out.jsonl").equals(read_results(folder / "out.parquet"))


def test_the_tables(folder):
    summary, rows = (
        report(folder / "out.jsonl", baselines=folder / "sweep.parquet"),
        pl.read_parquet(folder / "out.parquet"),
    )
    reader, other = summary.models.to_pylist()
    assert (
        reader["pass_rate_low"]
        < reader["pass_rate"]
        == rows.filter(model="reader")["passed"].mean()
        < reader["pass_rate_high"]
    )
    assert (reader["tasks"], reader["distinct_share"], reader["effective_rank"]) == pytest.approx((40, 0.25, 1))
    assert (other["model"], other["validity"], other["distinct_share"]) == (HOSTILE, 0.75, 1)
    (pair,) = summary.pairs.to_pylist()
    shared = rows.filter(pl.col("as_of_index") < 2_000_030)
    assert pair["reward_gap"] == pytest.approx(shared.filter(model="reader")["reward"].mean() - other["reward"])
    assert (pair["shared_tasks"], pair["verdict"]) == (30, "passes more")
    assert summary.errors.to_pylist() == [
        {"model": HOSTILE, "error": "no JSON object in the completion", "count": 30, "example": SCRIPT}
    ]
    assert sum(summary.gates["count"].to_pylist()) == rows.height
    assert pl.DataFrame(summary.edges).filter(model="reader")["tasks"].sum() == 40
    places = pl.DataFrame(summary.baselines)
    assert places.filter(model="reader", policy="reference")["reward"].item() == pytest.approx(reader["reward"])
    assert set(places.filter(model=HOSTILE)["tasks"]) == {30}
    assert summary.warnings == [
        "The models were not all given the same tasks, so only pairs on shared tasks are like for like."
    ]


def test_settings_are_never_mixed_and_doubts_are_said(tmp_path, folder):
    groups = [group_record("a", completions=[MOMENTUM]), group_record("b", 2310)]
    cli("score", "--input", write_jsonl(tmp_path / "in.jsonl", groups), "--output", results := tmp_path / "mine.jsonl")
    shown = cli("report", results, "--output", tmp_path / "report.html")
    assert "Group sizes are unequal (1 to 2)" in shown.stderr and "\nmine " in shown.stdout
    assert (
        "too little independent data" in shown.stdout
        and "too little independent data" in (tmp_path / "report.html").read_text()
    )
    assert "mix settings (dataset" in refusal("report", results, folder / "out.parquet")
    assert "the baselines have dataset 'planted'" in refusal("report", results, "--baselines", folder / "sweep.parquet")
    assert "line 1 is not the output of gate-runner score" in refusal("report", tmp_path / "in.jsonl")
    assert "not the output of gate-runner score" in refusal("report", folder / "sweep.parquet")
    assert "not the output of gate-runner baselines" in refusal("report", results, "--baselines", results)


def test_row_order_changes_nothing_and_removed_rows_are_noticed(folder):
    rows = pl.read_parquet(folder / "out.parquet")
    whole, shuffled = report(rows), report(rows.sample(fraction=1, shuffle=True, seed=0))
    assert shuffled.warnings == whole.warnings
    assert shuffled.models.to_pylist() == [pytest.approx(row) for row in whole.models.to_pylist()]
    assert "incomplete" in report(rows.filter(pl.col("completion_index") != pl.col("as_of_index") % 4)).warnings[-1]


def test_inputs_with_no_model_are_never_merged(tmp_path, folder):
    rows = pl.read_parquet(folder / "out.parquet").filter(model="reader").drop("model")
    for name in ("a/out.parquet", "b/out.parquet", "m2.5-7B/part-0.parquet", "m2.5-72B/part-0.parquet"):
        rows.write_parquet(tmp_path / name, mkdir=True)
    names = report([tmp_path / name for name in ("a", "b/out.parquet", "m2.5-7B", "m2.5-72B")] + [rows, rows]).models[
        "model"
    ]
    assert len(names) == 6 and "m2.5-72B" in names.to_pylist()


def test_baselines_must_be_one_whole_sweep(tmp_path, folder):
    sweep, command = pl.read_parquet(folder / "sweep.parquet"), ("report", folder / "out.parquet", "--baselines")
    for rows, cause in (
        (sweep.clear(), "only a part"),
        (sweep.drop("split"), "not the output"),
        (sweep.vstack(sweep), "more than one"),
    ):
        rows.write_parquet(tmp_path / "sweep.parquet")
        assert cause in refusal(*command, tmp_path / "sweep.parquet")


def test_names_stay_text_in_the_terminal(folder):
    shown = cli("report", folder / "out.parquet").stdout
    assert "\x1b" not in shown and "[red]\\x1b[2J" in shown


@pytest.mark.skipif(not shutil.which("chromium"), reason="chromium is not on PATH")
def test_the_page_in_a_browser(folder):
    playwright = pytest.importorskip("playwright.sync_api", reason="the browser extra is not installed")
    cli(
        "report",
        folder / "out.parquet",
        "--baselines",
        folder / "sweep.parquet",
        "--output",
        path := folder / "report.html",
    )
    with playwright.sync_playwright() as driver:
        page = driver.chromium.launch(executable_path=shutil.which("chromium")).new_page(offline=True)
        requests = []
        page.on("request", lambda request: requests.append(request.url))
        page.goto(path.as_uri())
        assert requests == [path.as_uri()] and page.title() == "Gate Runner report"
        assert page.locator("img, script").count() == 0
        assert SCRIPT in page.inner_text("body") and "{{7*7}}" in page.inner_text("body")
        fill, track, table = (page.locator(part).first.bounding_box() for part in (".fill", ".track", "table"))
        assert fill["width"] / track["width"] == pytest.approx(
            report(folder / "out.parquet").models["pass_rate"][0].as_py(), abs=0.01
        )
        assert fill["y"] < table["y"]
        page.set_viewport_size({"width": 380, "height": 800})
        assert page.evaluate("document.documentElement.scrollWidth") <= 380
