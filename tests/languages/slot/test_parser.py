import json

import jsonschema
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import DEMO_CUTOFF, MOMENTUM, SLOT_RULES, benchmark_for, cli, random_group, strategy

from gate_runner.languages.answers import completion_text
from gate_runner.languages.slot.grammar import Number, fields_of, parse
from gate_runner.languages.slot.primitives import PARTS
from gate_runner.languages.strict_json import MAX_BYTES
from gate_runner.scoring.rules import RULE_SETS

STANDARD, STRICT = RULE_SETS["standard"].language.grammar, RULE_SETS["strict"].language.grammar
KELLY = {"method": "fractional_kelly", "max_positions": 2, "lookback_days": 63, "fraction": 0.2, "max_weight": 0.3}

INVALID = {
    "brackets": ("[" * 50_000, "nested too deeply"),
    "nested objects": ('{"a":' * 10_000, "nested too deeply"),
    "repeated key": (MOMENTUM.replace('"k": 5', '"k": 5, "k": 5'), 'repeated key "k"'),
    "repeated escaped key": (MOMENTUM.replace('"k": 5', '"k": 5, "\\u006b": 5'), "repeated key"),
    "huge integer": (MOMENTUM.replace("120", "9" * 5_000), "too many digits"),
    "huge integer for a real": (MOMENTUM.replace("0.02", "9" * 400), "entry.threshold"),
    "raw surrogate": (MOMENTUM.replace("top", "\ud800"), "lone surrogate"),
    "escaped surrogate": (MOMENTUM.replace("top", "\\ud800"), "lone surrogate"),
    "trailing surrogate": (MOMENTUM.replace("top", "\\udc00"), "lone surrogate"),
    "none": (None, "empty or null"),
    "empty": ("", "empty or null"),
    "blank": (" \n", "white space"),
    "null": ("null", "not null"),
    "array": (f"[{MOMENTUM}]", "not an array"),
    "thinking": (f"<think>hmm</think>{MOMENTUM}", "text before the JSON object: a <think> block"),
    "fence": (f"```json\n{MOMENTUM}\n```", "code fence"),
    "prose": (f"Sure! {MOMENTUM}", "text before"),
    "byte-order mark": ("\ufeff" + MOMENTUM, "text before"),
    "no object": ("I cannot help.", "no JSON object"),
    "second object": (MOMENTUM + MOMENTUM, "text after"),
    "other white space": (MOMENTUM + "\u00a0", "text after"),
    "cut off": (MOMENTUM[:-9], "cut off"),
    "trailing comma": (MOMENTUM[:-1] + ",}", "trailing comma"),
    "real for integer": (MOMENTUM.replace("120", "120.0"), "entry.lookback_days should be a valid integer"),
    "true for integer": (MOMENTUM.replace('"k": 5', '"k": true'), "valid integer"),
    "false for real": (MOMENTUM.replace("0.02", "false"), "valid number"),
    "text for integer": (MOMENTUM.replace("120", '"120"'), "valid integer"),
    "nan": (MOMENTUM.replace("0.02", "NaN"), "finite"),
    "infinity": (MOMENTUM.replace("0.02", "1e999"), "finite"),
    "letter case": (MOMENTUM.replace("top", "Top"), "universe_filter.side"),
    "null default": (MOMENTUM.replace('"relative_strength_252d"', "null"), "rank_by should not be null"),
    "unknown key": (strategy(note="x"), "unknown key 'note'"),
    "terminal escape": (strategy(**{"\x1b[2J" * 99: 1}), "unknown key"),
    "missing key": (MOMENTUM.replace(', "k": 5', ""), "missing key universe_filter.k"),
    "missing selector": (strategy(exit={"stop_pct": 0.1}), "missing key exit.type"),
    "unknown primitive": (strategy(exit={"type": ["x"]}), "exit.type should be one of"),
    "part not an object": (strategy(exit=3), "exit should be a JSON object"),
    "direction": (strategy(direction="long"), "unknown key 'direction'"),
    "other sizing": (strategy(sizing=KELLY), "sizing.method should be 'equal_weight'"),
    "too long": (MOMENTUM.ljust(MAX_BYTES + 1), "64 KiB"),
    "too long in bytes": ("é" * 40_000, "64 KiB"),
    "a dict": (json.loads(MOMENTUM), "must be text, not dict"),
    "a number": (7, "must be text"),
}


@pytest.mark.parametrize("name", INVALID)
def test_an_invalid_completion_earns_nothing_and_is_told_why(name):
    completion, cause = INVALID[name]
    invalid, valid = benchmark_for().evaluate_group([completion, MOMENTUM], DEMO_CUTOFF)
    assert cause in invalid.error and len(invalid.error) <= 200 and invalid.error.isprintable()
    assert {name: value for name, value in invalid.score.metrics().items() if value} == {"trial_count": 2}
    assert (invalid.binding_gate, valid.error, valid.score.trial_count) == ("validity", "", 2)


@pytest.mark.parametrize(
    "text", [f" \t\r\n{MOMENTUM}\n", MOMENTUM.replace("0.02", "0"), MOMENTUM.ljust(MAX_BYTES)], ids=len
)
def test_what_json_allows_is_valid(text):
    assert parse(text, STANDARD) == json.loads(text)


@pytest.mark.parametrize(("part", "primitive"), [(part, one) for part, several in PARTS.items() for one in several])
def test_every_bound_is_inclusive_and_is_in_the_schema(part, primitive):
    fields, schema = fields_of(primitive), jsonschema.Draft202012Validator(STRICT.json_schema())
    least = {name: field.least if isinstance(field, Number) else field.options[0] for name, field in fields.items()}
    for name, field in fields.items():
        if isinstance(field, Number):
            step = 1 if field.whole else 1e-9
            for value in (field.least - step, field.least, field.most, field.most + step):
                text, inside = strategy(**{part: least | {name: value}}), field.least <= value <= field.most
                assert isinstance(parse(text, STRICT), dict) == schema.is_valid(json.loads(text)) == inside


@pytest.mark.parametrize("rules", SLOT_RULES)
def test_sampled_strategies_fit_the_parser_and_the_printed_schema(rules):
    schema = json.loads(cli("schema", "--rules", rules).stdout)
    jsonschema.Draft202012Validator.check_schema(schema)
    assert ("direction" in schema["properties"]) == (rules == "strict")
    assert ("FractionalKelly" in schema["$defs"]) == (rules in ("sized", "strict"))
    for text in random_group(0, rules, 50, with_carry=True):
        assert jsonschema.Draft202012Validator(schema).is_valid(parse(text, RULE_SETS[rules].language.grammar))


JSON_VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.sampled_from(["type", "method", "k"]), inner),
)


@given(
    st.text(st.characters(exclude_categories=()))
    | st.builds(lambda at, text: MOMENTUM[:at] + text + MOMENTUM[at + 1 :], st.integers(0, 300), st.text(max_size=3))
    | st.builds(lambda part, value: strategy(**{part: value}), st.sampled_from([*PARTS, "direction"]), JSON_VALUES)
    | JSON_VALUES
)
def test_the_parser_never_raises(completion):
    outcome = parse(completion_text(completion), STRICT)
    assert isinstance(outcome, dict) or (0 < len(outcome) <= 200 and outcome.isprintable())


def test_only_the_last_assistant_message_and_only_its_text_counts():
    parts = [{"type": "reasoning", "text": "hmm"}, {"type": "text", "text": " a"}, {"type": "text", "text": "b "}]
    chat = [
        {"role": "assistant", "content": "old"},
        {"role": "assistant", "content": parts},
        {"role": "user", "content": "?"},
    ]
    assert completion_text(chat) == completion_text(parts) == " ab "
    assert completion_text([]) is None
    assert "no assistant message" in parse(completion_text(chat[2:]), STANDARD)
