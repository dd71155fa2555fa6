import pytest
from support import DEMO_CUTOFF, MOMENTUM, ROOT, benchmark_for, cli, refusal

from gate_runner import GateRunnerBenchmark
from gate_runner.scoring.rules import RULE_SETS, load_rules


def test_the_example_file_changes_the_brief_the_score_and_the_identity():
    custom, strict = GateRunnerBenchmark(rules=ROOT / "configs/rules/low_cost.toml"), benchmark_for(rules="strict")
    question = custom.tasks(examples=1)["question"][0].as_py()
    assert "costs 2 bp" in question and "dsr > 0.95" in question and "market_neutral" in question
    cheap, dear = (one.evaluate_group([MOMENTUM], DEMO_CUTOFF)[0].score for one in (custom, strict))
    assert cheap.raw_sharpe > dear.raw_sharpe and cheap.turnover == dear.turnover
    assert custom.identity["rule_overrides"] == '{"cost_bps":2.0,"gates":{"dsr":0.95,"expected_shortfall_ratio":4.0}}'


def test_a_file_that_restates_the_defaults_is_the_named_set(tmp_path):
    (path := tmp_path / "rules.TOML").write_bytes(b'\xef\xbb\xbfbase = "sized"\r\ncost_bps = 10\r\n')
    assert load_rules(path) == RULE_SETS["sized"]
    assert cli("schema", "--rules", path).stdout == cli("schema", "--rules", "sized").stdout


def test_a_gate_that_nothing_could_pass_is_refused():
    with pytest.raises(ValueError, match="nothing could pass"):
        GateRunnerBenchmark(rules={"base": "strict", "gates": {"active_windows": 12}})


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("cost_bps = 1", "base must be one of"),
        ('base = "strict"\ncost = 1', "cost: not a setting"),
        ('base = "strict"\ncost_bps = -1', "cost_bps"),
        ('base = "strict"\ncost_bps = nan', "finite"),
        ('base = "strict"\n[gates]\ndsr = 95', "gates.dsr"),
        ('base = "strict"\n[gates]\npbo = 0.1', "strict has no pbo gate"),
        ("base = strict", "line 1"),
    ],
)
def test_a_bad_rules_file_is_named(tmp_path, text, cause):
    (path := tmp_path / "rules.toml").write_text(text)
    message = refusal("demo", "--rules", path)
    assert "rules.toml" in message and cause in message
