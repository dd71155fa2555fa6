"""One flipped bit in a Parquet file is refused, or changes nothing."""

from random import Random

import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from support import MOMENTUM, benchmark_for, cli, refusal

from gate_runner import GateRunnerError
from gate_runner.scoring.record_files import file_sources, write_parquet


def flip(path, position, bit=0):
    content = bytearray(path.read_bytes())
    content[position] ^= 1 << bit
    path.write_bytes(content)


def groups():
    return benchmark_for().tasks(examples=2).append_column("completions", pa.array([[MOMENTUM, "x"]] * 2))


def rows_of(path):
    (source,) = file_sources(path)
    return list(source.whole_records())


def test_no_byte_of_our_file_can_change_unseen(tmp_path):
    write_parquet(path := tmp_path / "file.parquet", [pa.table({"name": ["a", "b"]})])
    expected = rows_of(path)
    random = Random(0)
    harmless = 0
    for position in range(path.stat().st_size):
        flip(path, position, bit := random.randrange(8))
        try:
            assert rows_of(path) == expected
            harmless += 1
        except GateRunnerError as error:
            assert "copy it or write it again" in str(error)
        flip(path, position, bit)
    assert harmless == len("gate-runner seal")


def test_each_command_refuses_a_damaged_file(tmp_path):
    write_parquet(inputs := tmp_path / "groups.parquet", [groups()])
    cli("tasks", "--examples", 2, "--output", tasks := tmp_path / "tasks.parquet")
    cli("score", "--input", inputs, "--output", results := tmp_path / "results.parquet")
    sizes = ("--strategies", 8, "--train-examples", 1, "--eval-examples", 2)
    cli("baselines", *sizes, "--output", sweep := tmp_path / "sweep.parquet")
    for path, *command in [
        (sweep, "report", results, "--baselines", sweep),
        (tasks, "score", "--input", tasks),
        (inputs, "score", "--input", inputs),
        (results, "report", results),
    ]:
        flip(path, -100)
        assert f"{path} is damaged" in refusal(*command)
    assert "is damaged" in refusal("explain", "--results", results, "--row", 1)


def test_other_tools_read_and_rewrite_our_files(tmp_path):
    write_parquet(path := tmp_path / "ours.parquet", [groups()])
    expected = rows_of(path)
    pq.write_table(pq.read_table(path, page_checksum_verification=True), by_arrow := tmp_path / "arrow.parquet")
    pl.read_parquet(path).write_parquet(by_polars := tmp_path / "polars.parquet")
    assert rows_of(by_arrow) == rows_of(by_polars) == expected


@pytest.mark.parametrize(("checksums", "bit", "cause"), [(True, 0, "CRC"), (False, 7, "UTF8")])
def test_another_tools_file_is_checked_as_far_as_it_can_be(tmp_path, checksums, bit, cause):
    pq.write_table(groups(), path := tmp_path / "groups.parquet", compression=None, write_page_checksum=checksums)
    flip(path, path.read_bytes().index(b"eval-000001"), bit)
    assert cause in refusal("score", "--input", path)


def test_a_sweep_with_page_checksums_alone_is_verified(tmp_path):
    write_parquet(inputs := tmp_path / "groups.parquet", [groups()])
    cli("score", "--input", inputs, "--output", results := tmp_path / "results.parquet")
    sizes = ("--strategies", 8, "--train-examples", 1, "--eval-examples", 2)
    cli("baselines", *sizes, "--output", sweep := tmp_path / "sweep.parquet")
    pq.write_table(pq.read_table(sweep), sweep, compression=None, write_page_checksum=True)
    flip(sweep, sweep.read_bytes().index(b"entry"))
    assert "CRC" in refusal("report", results, "--baselines", sweep)
