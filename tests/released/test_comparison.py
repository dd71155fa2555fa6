"""What `scripts/compare_release.py` counts as a difference, and as an addition."""

import math

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from release import RULE_SETS, contents, surface
from release.corrections import CORRECTIONS, accept, digest
from release.findings import compare, grouped_sums, prose, summary
from support import benchmark_for

from gate_runner.sampling.requests import schema_for


def verdict(old, new):
    kinds = {finding.is_addition for finding in compare({"seen": old}, {"seen": new})}
    return "differs" if False in kinds else "adds" if kinds else "same"


@pytest.mark.parametrize(
    ("old", "new", "expected"),
    [
        ([0.1, math.nan], [0.1, math.nan], "same"),
        (0.1, math.nextafter(0.1, 1), "differs"),
        (0.0, -0.0, "differs"),
        (grouped_sums([0.1]), grouped_sums([math.nextafter(0.1, 1)]), "same"),
        (grouped_sums([0.1]), grouped_sums([0.1 + 1e-10]), "differs"),
        (1, 1.0, "differs"),
        ([{"a": 1}], [{"a": 1, "b": 2}], "adds"),
        ({"a": 1, "b": 2}, {"a": 1}, "differs"),
        ([1], [1, 2], "differs"),
        ("A brief.", "A brief. And more.", "differs"),
        (prose("model  reward\n─────\nm  0.5"), prose("model reward\n───\nm 0.5"), "same"),
        (prose("model reward\nm 0.5"), prose("A note.\nmodel tokens reward\nm 12 0.5"), "adds"),
        (prose("m 0.5"), prose("m 0.55"), "differs"),
        (prose("m 0.5"), prose("m -0.5"), "differs"),
        (prose("a\nb"), prose("b\na"), "differs"),
        (prose("a\na"), prose("a"), "differs"),
    ],
)
def test_only_what_is_changed_or_lost_is_a_difference(old, new, expected):
    assert verdict(old, new) == expected


def test_parquet_is_compared_by_types_and_values(tmp_path):
    def saved(columns, **options):
        pq.write_table(pa.table(columns), tmp_path / "file.parquet", **options)
        return contents.of_file(tmp_path / "file.parquet")

    columns = {"n": [1, 2], "benchmark": [{"seed": 1}] * 2}
    old = saved(columns)
    assert verdict(old, saved(columns, compression="zstd", write_page_checksum=True)) == "same"
    assert verdict(old, saved({"new": [0, 0]} | columns | {"benchmark": [{"seed": 1, "new": 0}] * 2})) == "adds"
    assert verdict(old, saved(columns | {"n": pa.array([1, 2], pa.int32())})) == "differs"
    assert verdict(old, saved(dict(reversed(columns.items())))) == "differs"


@pytest.mark.parametrize(
    ("function", "expected"),
    [
        (lambda a, b=1, *, c=2: None, "adds"),
        (lambda a, b=2: None, "differs"),
        (lambda a, c=2, b=1: None, "differs"),
        (lambda a, *, b=1: None, "differs"),
        (lambda a, b=1, *, c: None, "differs"),
    ],
)
def test_an_argument_keeps_its_name_place_and_default(function, expected):
    assert verdict(surface.arguments(lambda a, b=1: None), surface.arguments(function)) == expected


def test_flags_are_observed_with_their_defaults():
    assert dict(surface.commands())["flags of gate-runner data import"]["--windows"]["default"] == "8"


def test_the_summary_lists_additions_apart_and_once():
    assert list(summary(compare({"file": [{"a": 1}] * 2}, {"file": [{"a": 1, "b": 0}, {"a": 2, "b": 0}]}))) == [
        "Additions (1):",
        "  new: b (2 places)",
        "    file > 0 > b",
        "    file > 1 > b",
        "Differences (1):",
        "  file",
        "    file > 1 > a: was 1, is 2",
    ]


def requests_with(json_schema, flag="--json-schema", **fields):
    return {f"requests of sample -n 3 {flag}": [{"response_format": {"json_schema": json_schema}, **fields}]}


def schemas(rules):
    """The response format's schema as the release sent it, and as it is sent now."""
    benchmark = benchmark_for(rules=rules)
    return {"name": "strategy", "schema": benchmark.schema()}, schema_for({"info": {"benchmark": benchmark.identity}})


@pytest.mark.parametrize("rules", RULE_SETS)
def test_a_correction_is_accepted_and_printed_with_its_reason(rules):
    old, new = map(requests_with, schemas(rules))
    assert verdict(old, new) == "differs"
    assert accept(old, new) == [
        "Accepted corrections (1):",
        f"  {CORRECTIONS[-1].change}",
        f"    {CORRECTIONS[-1].reason}",
    ]
    assert verdict(old, new) == "same"


def test_a_correction_excuses_nothing_else():
    was, now = schemas("strict")
    for old, new in [
        (requests_with(was), requests_with(now | {"strict": False})),
        (requests_with(was), requests_with(schemas("sized")[1])),
        (requests_with(now), requests_with(was)),
        (requests_with(was, "--text"), requests_with(now, "--text")),
        (requests_with(was, temperature=1), requests_with(now, temperature=0)),
        (requests_with(was), {}),
    ]:
        accept(old, new)
        assert verdict(old, new) == "differs"


def test_the_accepted_retries_are_the_agents_defaults():
    platform = pytest.importorskip("verifiers.v1", reason="the verifiers extra is not installed")
    now = surface.definitions("gate_runner.adapters.verifiers")["GateRunnerAgentConfig"]["retries"]
    assert CORRECTIONS[0].digests == ((digest(platform.AgentConfig().retries.model_dump(mode="json")), digest(now)),)
