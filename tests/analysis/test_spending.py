import pytest
from api_servers import api_server
from stub_server import detailed_reply
from support import MOMENTUM, cli, read_jsonl, refusal, write_jsonl

from gate_runner.analysis import read_results, report

PRICES = {"input": 100, "output": 1_000, "cached_input": 10, "cache_write": 125}
# Four replies, each of 90 tokens after a prompt of 2,700: 1,500 fresh, 1,000 from the cache and 200 written to it.
COST = 4 * (0.15 + 0.09 + 0.01 + 0.025)


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    folder = tmp_path_factory.mktemp("run")
    prices = folder / "prices.toml"
    prices.write_text('["m-4.5"]\n' + "".join(f"{kind} = {price}\n" for kind, price in PRICES.items()))
    with api_server("responses", lambda *_: detailed_reply(MOMENTUM)) as (url, _):
        options = ("--model", "m-4.5", "--base-url", url, "--api", "responses", "--prices", prices)
        shown = cli("run", "--suite", "planted-v1", "--examples", 2, "-n", 2, "--output", folder, *options).stdout
    return folder, shown


def test_a_run_reports_its_tokens_and_their_cost(run):
    folder, shown = run
    assert ["m-4.5", "10,800", "4,000", "360", "1.10"] in [line.split() for line in shown.splitlines()]
    assert "<td>1.10</td>" in (folder / "report.html").read_text()
    assert report(folder, prices={"m-4.5": PRICES}).models["cost"].to_pylist() == [pytest.approx(COST)]
    assert report(folder).models["cost"].to_pylist() == [None]


def test_a_model_has_one_price_in_all_its_rows_and_no_cost_from_some_of_its_replies(run, tmp_path):
    first, second = read_jsonl(run[0] / "results.jsonl")
    uncounted = [first | {"sampling": "{}"}, second | {"sampling": "{}", "prompt_tokens": [None, 5]}]
    summary = report([run[0], write_jsonl(tmp_path / "other.jsonl", uncounted)], prices={"m-4.5": PRICES})
    rows = {(row["total_prompt_tokens"], row["cost"] and round(row["cost"], 9)) for row in summary.models.to_pylist()}
    assert rows == {(10_800, round(COST, 9)), (None, None)}
    assert any("have no counts of tokens" in warning for warning in summary.warnings)


@pytest.mark.parametrize(
    ("prices", "words"),
    [({"other": PRICES}, "no table named 'm-4.5'"), ({"m-4.5": {"input": 1, "output": 1}}, "lack cached_input")],
)
def test_a_missing_price_is_never_guessed(run, prices, words):
    summary = report(run[0], prices=prices)
    assert summary.models["cost"].to_pylist() == [None] and any(words in warning for warning in summary.warnings)


@pytest.mark.parametrize(
    "text", ["[m-4.5]\ninput = 1\noutput = 1", "[m]\ninput = nan\noutput = 1", "[m]\ninput = 1", "m = 1", "["]
)
def test_bad_prices_are_refused(run, tmp_path, text):
    (tmp_path / "prices.toml").write_text(text)
    assert "TOML" in refusal("report", run[0], "--prices", tmp_path / "prices.toml")


def test_a_table_that_was_read_without_the_caches_counts_keeps_its_others(run):
    table = read_results(run[0]).drop_columns(["cached_tokens", "cache_write_tokens"])
    assert read_results(table)["finish_reason"].to_pylist() == ["stop"] * 4
