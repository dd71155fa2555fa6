"""Make the manual's pictures: parts of a real report and a real tear sheet, as Chromium shows them.

It needs the `browser` extra and Chromium. The report's players are scripted researchers, on the tasks of wild-v2.
"""

import argparse
import shutil
import tempfile
from pathlib import Path

import numpy as np
import polars as pl
from playwright.sync_api import sync_playwright

from gate_runner import GateRunnerBenchmark, Project
from gate_runner.analysis import report
from gate_runner.datasets import weekdays
from gate_runner.research.careful_researcher import careful_researcher
from gate_runner.research.researchers import play, reference_researcher

FOLDER = Path(__file__).parent.parent / "docs" / "pictures"
RESEARCHERS = {"careful script": careful_researcher, "trusting script": reference_researcher}
WIDTH = 900


def report_page(examples: int) -> str:
    benchmark = GateRunnerBenchmark(dataset="wild")
    tasks = benchmark.tasks(examples=examples).to_pylist()
    groups = [
        task | {"model": name, "completions": [play(benchmark.episode(task["as_of_index"]), researcher)[-1]["content"]]}
        for task in tasks
        for name, researcher in RESEARCHERS.items()
    ]
    return report(benchmark.score(pl.DataFrame(groups))).to_html()


def tear_sheet_page() -> str:
    """Of the notebook's prices."""
    random = np.random.default_rng(0)
    returns = random.normal(0, 0.0006, (10, 40)).repeat(504, axis=0) + random.normal(0, 0.015, (5040, 40))
    closes = pl.DataFrame(100 * np.cumprod(1 + returns, axis=0), [f"S{n}" for n in range(40)])
    prices = closes.with_columns(date=weekdays("2005-01-03", 5040))
    with tempfile.TemporaryDirectory() as folder:
        return Project.create(Path(folder, "study"), prices).study(["ts_return(close, 252)"]).to_html()


def save_part(html: str, first: str, last: str, name: str) -> None:
    """A picture of the page, from the top of the element that `first` selects to the bottom of the `last`."""
    with sync_playwright() as driver:
        browser = driver.chromium.launch(executable_path=shutil.which("chromium"))
        page = browser.new_page(viewport={"width": WIDTH, "height": 600}, offline=True)
        page.set_content(html)
        top, bottom = (page.locator(selector).first.bounding_box() for selector in (first, last))
        assert top and bottom
        height = bottom["y"] + bottom["height"] - top["y"]
        clip = {"x": 0, "y": top["y"] - 12, "width": WIDTH, "height": height + 12}
        page.screenshot(path=FOLDER / f"{name}.png", full_page=True, clip=clip)  # type: ignore[arg-type]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--examples", type=int, default=400)
    save_part(report_page(parser.parse_args().examples), "h2:has-text('By trap')", "img[alt*=trap]", "report")
    save_part(tear_sheet_page(), "h1", "img >> nth=1", "tear-sheet")
