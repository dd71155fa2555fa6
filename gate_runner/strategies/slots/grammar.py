"""The primitives that a rule set allows, and what follows from their declarations."""

from dataclasses import astuple, dataclass
from functools import cache, cached_property, reduce
from operator import or_
from typing import Any, cast, get_args

from pydantic import Field, create_model

from gate_runner.strategies.slots.primitives import PARTS, Direction, Primitive
from gate_runner.strategies.strict_json import json_schema_of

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
    entry: tuple[type[Primitive], ...]
    exit: tuple[type[Primitive], ...]
    universe_filter: tuple[type[Primitive], ...]
    sizing: tuple[type[Primitive], ...]
    directions: bool

    def __reduce__(self) -> tuple[type["Grammar"], tuple[object, ...]]:
        """The model is made at run time, so another process makes its own."""
        return Grammar, astuple(self)

    @cached_property
    def parts(self) -> dict[str, tuple[type[Primitive], ...]]:
        return {part: getattr(self, part) for part in PARTS}

    @cached_property
    def unions(self) -> frozenset[str]:
        """The parts that offer more than one primitive."""
        return frozenset(part for part, primitives in self.parts.items() if len(primitives) > 1)

    @cached_property
    def model(self) -> type[Primitive]:
        members: dict[str, Any] = {}
        for part, primitives in self.parts.items():
            selector = next(iter(fields_of(primitives[0]))) if part in self.unions else None
            members[part] = (reduce(or_, primitives), Field(discriminator=selector))
        if self.directions:
            members["direction"] = (Direction, DIRECTIONS[0])
        model: type[Primitive] = create_model("Strategy", __base__=Primitive, **members)
        model.model_rebuild()
        return model

    def json_schema(self) -> dict[str, Any]:
        return json_schema_of(self.model)
