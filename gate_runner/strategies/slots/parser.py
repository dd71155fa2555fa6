"""An answer's text to a slot strategy."""

from gate_runner.strategies.slots.grammar import Grammar, Strategy
from gate_runner.strategies.strict_json import model_fault, read_object


def parse(answer: object, grammar: Grammar) -> Strategy | str:
    """The strategy, or a short error that names why the answer is invalid."""
    strategy = read_object(answer)
    if isinstance(strategy, str):
        return strategy
    return model_fault(strategy, grammar.model, grammar.unions) or strategy
