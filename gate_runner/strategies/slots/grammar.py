"""The primitives that a rule set allows, and what follows from their declarations."""

from dataclasses import dataclass
from functools import cache, cached_property, reduce
from operator import or_
from typing import Any, cast, get_args

from pydantic import Field, create_model

from gate_runner.rules import Rules
from gate_runner.strategies.slots.primitives import PARTS, Direction, EqualWeight, Primitive

Strategy = dict[str, Any]
DIRECTIONS: tuple[str, ...] = get_args(Direction)


@dataclass(frozen=True)
class Number:
    whole: bool
    least: float
    most: float


@dataclass(frozen=True)
class Choice:
    options: tuple[str, ...]
    default: str | None


@cache
def fields_of(primitive: type[Primitive]) -> dict[str, Number | Choice]:
    fields: dict[str, Number | Choice] = {}
    for name, info in primitive.model_fields.items():
        if options := get_args(info.annotation):
            fields[name] = Choice(options, None if info.is_required() else info.default)
        else:
            least, most = info.metadata
            fields[name] = Number(info.annotation is int, least.ge, most.le)
    return fields


def bounds(primitive: type[Primitive], field: str) -> tuple[int, int]:
    number = cast(Number, fields_of(primitive)[field])
    return int(number.least), int(number.most)


def selector_value(primitive: type[Primitive]) -> str:
    return cast(Choice, next(iter(fields_of(primitive).values()))).options[0]


@dataclass(frozen=True)
class Grammar:
    parts: dict[str, tuple[type[Primitive], ...]]
    directions: bool

    @cached_property
    def model(self) -> type[Primitive]:
        members: dict[str, Any] = {}
        for part, primitives in self.parts.items():
            selector = next(iter(fields_of(primitives[0]))) if len(primitives) > 1 else None
            members[part] = (reduce(or_, primitives), Field(discriminator=selector))
        if self.directions:
            members["direction"] = (Direction, DIRECTIONS[0])
        model: type[Primitive] = create_model("Strategy", __base__=Primitive, **members)
        model.model_rebuild()
        return model

    def json_schema(self) -> dict[str, Any]:
        return {"$schema": "https://json-schema.org/draft/2020-12/schema", **self.model.model_json_schema()}


def grammar_of(rules: Rules) -> Grammar:
    return _grammar(rules.extra_sizings, rules.directions)


@cache
def _grammar(extra_sizings: bool, directions: bool) -> Grammar:
    return Grammar(PARTS if extra_sizings else {**PARTS, "sizing": (EqualWeight,)}, directions)
