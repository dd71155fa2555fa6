"""A grammar lists the primitives that a rule set allows. The parser and random strategies follow from it."""

from dataclasses import astuple, dataclass
from functools import cache, cached_property, reduce
from operator import or_
from random import Random
from typing import Any, cast, get_args

from pydantic import Field, create_model

from gate_runner.languages.slot.primitives import PARTS, Direction, Primitive
from gate_runner.languages.strict_json import json_schema_of, model_fault, read_object

SlotStrategy = dict[str, Any]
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
        """Return the parts that offer more than one primitive."""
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


def parse(answer: object, grammar: Grammar) -> SlotStrategy | str:
    """Return the strategy, or a short error that names why the answer is invalid."""
    strategy = read_object(answer)
    if isinstance(strategy, str):
        return strategy
    return model_fault(strategy, grammar.model, grammar.unions) or strategy


def sample_strategy(random: Random, grammar: Grammar, *, with_carry: bool) -> SlotStrategy:
    """Draw one strategy. Without rates a carry ranking holds nothing, so `with_carry=False` leaves it out."""
    strategy: SlotStrategy = {
        part: {name: _sample(random, field) for name, field in fields_of(random.choice(primitives)).items()}
        for part, primitives in grammar.parts.items()
    }
    if not with_carry:
        del strategy["universe_filter"]["rank_by"]
    if grammar.directions:
        strategy["direction"] = random.choice(DIRECTIONS)
    return strategy


def _sample(random: Random, field: Number | Choice) -> str | float:
    if isinstance(field, Choice):
        return random.choice(field.options)
    if field.whole:
        return random.randint(int(field.least), int(field.most))
    return round(random.uniform(field.least, field.most), 3)


EXAMPLES: dict[str, SlotStrategy] = {
    "120-day momentum": {
        "entry": {"type": "momentum_threshold", "lookback_days": 120, "threshold": 0.02},
        "exit": {"type": "time_exit", "max_holding_days": 63},
        "universe_filter": {"rank_by": "relative_strength_252d", "side": "top", "k": 5},
        "sizing": {"method": "equal_weight", "max_positions": 5},
    },
    "10-day concentrated breakout": {
        "entry": {"type": "channel_breakout", "lookback_days": 10, "buffer_pct": 0.0, "confirmation_days": 1},
        "exit": {"type": "trailing_stop", "trail_pct": 0.02},
        "universe_filter": {"rank_by": "relative_strength_252d", "side": "top", "k": 1},
        "sizing": {"method": "equal_weight", "max_positions": 1},
    },
}
