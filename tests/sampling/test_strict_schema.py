import json
from random import Random

import pytest
from support import benchmark_for

from gate_runner.benchmark import environment_of
from gate_runner.sampling.requests import strict_form
from gate_runner.scoring.rules import RULE_SETS

REFUSED = {"oneOf", "allOf", "default", "discriminator", "const", "$schema"}


def nodes(schema):
    yield schema
    children = [*schema.get("properties", {}).values(), *schema.get("$defs", {}).values(), *schema.get("anyOf", ())]
    for child in children:
        yield from nodes(child)


def instance(schema, root, random):
    """Something that a server bound by the schema could write. Its only free text is a signal."""
    if "$ref" in schema:
        return instance(root["$defs"][schema["$ref"].split("/")[-1]], root, random)
    if "anyOf" in schema:
        return instance(random.choice(schema["anyOf"]), root, random)
    if "enum" in schema:
        return random.choice(schema["enum"])
    if schema["type"] == "object":
        return {name: instance(field, root, random) for name, field in schema["properties"].items()}
    if schema["type"] == "string":
        return "close"
    return random.choice([schema["minimum"], schema["maximum"]])


@pytest.mark.parametrize("rules", RULE_SETS)
def test_a_strict_form_keeps_to_strict_mode(rules):
    schema = RULE_SETS[rules].language.json_schema()
    if (strict := strict_form(schema)) is None:
        assert schema.keys() & {"anyOf", "oneOf"}
        return
    for node in nodes(strict):
        assert not REFUSED & node.keys() and ("$ref" not in node or len(node) == 1)
        if node.get("type") == "object":
            assert node["required"] == list(node["properties"]) and node["additionalProperties"] is False


@pytest.mark.parametrize("rules", ["legacy", "standard", "sized", "strict", "factor"])
def test_what_the_strict_form_allows_is_valid(rules):
    benchmark = benchmark_for(dataset="planted", rules=rules)
    strict = strict_form(benchmark.schema())
    random = Random(0)
    environment_of(benchmark).valid_strategies([json.dumps(instance(strict, strict, random)) for _ in range(200)])


@pytest.mark.parametrize(
    "schema",
    [
        {"anyOf": [{"type": "object", "properties": {}}]},
        {"type": "object", "properties": {"optional, with no default": {"type": "integer"}}},
        {"type": "object", "additionalProperties": {"type": "number"}},
        {"type": "object", "properties": {}, "not": {"required": ["a"]}},
    ],
)
def test_what_strict_mode_cannot_express_has_no_strict_form(schema):
    assert strict_form(schema) is None
