"""A language's JSON Schema in the form that OpenAI's strict mode accepts."""

from typing import Any

Schema = dict[str, Any]

_KEPT = {"type", "description", "enum", "pattern", "minItems", "maxItems", "multipleOf"}
_KEPT |= {"minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum"}
# Annotations, and limits that strict mode may refuse. The parser still applies those.
_DROPPED = {"$schema", "title", "default", "examples", "discriminator", "minLength", "maxLength", "uniqueItems"}


class _NoStrictFormError(Exception):
    pass


def strict_form(schema: Schema) -> Schema | None:
    """The same strategies, with every default spelt out; None where strict mode cannot express them.

    Strict mode has no optional field. The usual stand-in, null, would be invalid here, so each field is required.
    """
    try:
        strict = _converted(schema)
    except _NoStrictFormError:
        return None
    return strict if strict.get("type") == "object" and "anyOf" not in strict else None


def _converted(schema: Schema) -> Schema:
    if "$ref" in schema:
        return {"$ref": schema["$ref"]}
    strict: Schema = {}
    for keyword, value in schema.items():
        if keyword in _KEPT:
            strict[keyword] = value
        elif keyword == "const":
            strict["enum"] = [value]
        elif keyword in ("oneOf", "anyOf"):
            strict["anyOf"] = [_converted(option) for option in value]
        elif keyword in ("properties", "$defs"):
            strict[keyword] = {name: _converted(member) for name, member in value.items()}
        elif keyword == "items":
            strict[keyword] = _converted(value)
        elif keyword not in (*_DROPPED, "required", "additionalProperties"):
            raise _NoStrictFormError
    if schema.get("type") == "object":
        strict |= {"required": _all_fields(schema), "additionalProperties": False}
    if not strict.keys() & {"type", "anyOf"}:
        raise _NoStrictFormError
    return strict


def _all_fields(schema: Schema) -> list[str]:
    """To require a field loses nothing only where its default can be written down."""
    if "properties" not in schema or isinstance(schema.get("additionalProperties"), dict):
        raise _NoStrictFormError
    for name, field in schema["properties"].items():
        takes_null = {"type": "null"} in field.get("anyOf", ())
        if name not in schema.get("required", ()) and field.get("default") is None and not takes_null:
            raise _NoStrictFormError
    return list(schema["properties"])
