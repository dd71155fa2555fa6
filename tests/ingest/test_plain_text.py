"""The quick reader of plain files gives what reading every cell as text gives, for damaged files too."""

import warnings
from random import Random

import polars as pl
import pytest
from support import long_panel, random_closes

from gate_runner import GateRunnerError
from gate_runner.ingest import text
from gate_runner.ingest.market import user_market
from gate_runner.settings import Settings

CLOSES = random_closes(0, 30, 3).round(2)
BARS = long_panel(CLOSES, ["007", "1.10", "NA"], volume=CLOSES.round()).cast({"volume": pl.Int64})
LONG = BARS.with_columns(sector=pl.lit("oil, gas"), late=pl.when(pl.int_range(pl.len()) > 40).then(0.5))
TABLES = {
    "long": LONG.write_csv(),
    "by symbol": BARS.sort("symbol").write_csv(separator=";", quote_style="non_numeric"),
    "wide": "A title\r\n\r\n" + BARS.pivot("symbol", index="date", values="close").write_csv(line_terminator="\r\n"),
}
CELLS = [
    "",
    " ",
    "N/A",
    "nan",
    "1e3",
    " 5.5",
    "5.5 ",
    '"1,234"',
    '"1,5"',
    "1,5",
    "1;5",
    "x",
    '"a\nb"',
    '"',
    "007 ",
]
CELLS += ["2012-1-9", "2012-02-30", "09/01/2012", "0000-01-01", "\n", "\r", "-1.5", "5%", "$5.25", "0x10", "1_000"]


def outcome(path):
    try:
        with warnings.catch_warnings(action="ignore"):
            market = user_market(Settings(data_path=path), any_panel=True, for_verdicts=True)
    except GateRunnerError as error:
        return str(error)
    return market.content_hash(), market.notes


def damaged(content, random):
    lines = content.split("\n")
    number = random.choice([3, 4, len(lines) - 2, random.randrange(3, len(lines) - 1)])
    delimiter = ";" if ";" in content else ","
    cells = lines[number].split(delimiter)
    place = random.randrange(len(cells))
    cells[place : place + 1] = random.choices(CELLS, k=random.choice([0, 1, 1, 1, 1, 2]))
    return "\n".join([*lines[:number], delimiter.join(cells), *lines[number + 1 :]])


@pytest.mark.parametrize("name", TABLES)
def test_both_readers_agree(tmp_path, monkeypatch, name):
    random = Random(0)
    read_plain = text.read_plain
    quick = []
    for content in [TABLES[name], TABLES[name].rstrip(), *(damaged(TABLES[name], random) for _ in range(20))]:
        (path := tmp_path / "panel.csv").write_bytes(content.encode())
        monkeypatch.setattr(text, "read_plain", lambda *arguments: quick.append(read_plain(*arguments)) or quick[-1])
        found = outcome(path)
        monkeypatch.setattr(text, "read_plain", lambda *_: None)
        assert found == outcome(path), content
    assert quick[0] is not None and quick[1] is not None
