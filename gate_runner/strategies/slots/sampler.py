"""Random valid strategies, uniform over primitives and ranges."""

from random import Random

from gate_runner.strategies.slots.grammar import DIRECTIONS, Choice, Grammar, Number, Strategy, fields_of


def sample_strategy(random: Random, grammar: Grammar, *, with_carry: bool) -> Strategy:
    """One strategy. Without rates a carry ranking holds nothing, so `with_carry=False` leaves it out."""
    strategy: Strategy = {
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
