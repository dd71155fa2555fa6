"""An expression is data: it is valid exactly where Python's own parser and the language's limits say so."""

import ast
import json
import math
import re
import warnings
from random import Random

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from languages.factor import twin
from languages.factor.making import CUTOFF, PORTFOLIOS, ragged, random_signal, under_factor, written
from support import long_panel, random_closes

from gate_runner import analysis
from gate_runner.languages.factor.operators import FUNCTIONS
from gate_runner.languages.factor.parser import Vocabulary, parse_signal

VOCABULARY = Vocabulary(("close", "returns", "value"), ("sector",))
NUMBERS = ("0", "1", "2", "00", "1_0", ".5", "5.", "09.5", "1e3", "1E-400", "1e999", "1e308", "1260")
SIGNS = ("+", "-", "*", "/", "**", "<", "<=", ">", ">=", "==", "!=", "and", "or")
JUNK = (
    *"(),.[]=&|^?:%@~!\"'\\{};_é",
    "",
    " ",
    "//",
    "not",
    "if",
    "in",
    "is",
    "None",
    "True",
    "0x1",
    "1j",
    "07",
    "1261",
)
WORDS = (*NUMBERS, *SIGNS, *JUNK, *VOCABULARY.fields, "sector", "abs", "ts_mean", "lambda")


def random_text(random, depth=3):
    """Mostly unbracketed, so that precedence decides its meaning."""
    text = ""
    for sign in ("", *random.choices(SIGNS, k=random.randrange(4))):
        operand = random.choice((*NUMBERS, *VOCABULARY.fields))
        if depth and random.random() < 0.3:
            inner = [f" {random_text(random, depth - 1)} "]
            operand = random.choice((f"({inner[0]})", random_signal(random, inner, depth=1)))
        text += f" {sign} {random.choice(('', '', '', '', '', '-', '- -', 'not '))}{operand}"
    return text.strip()


def mutated(random, text):
    words = re.findall(r"[\w.]+|\s+|.", text)
    for _ in range(random.choice((0, 1, 1, 2))):
        place = random.randrange(len(words))
        words[place : place + random.randrange(2)] = [random.choice(WORDS)]
    return "".join(words).strip()


def tree_by_python(node, text):
    """Nested tuples; a KeyError for anything outside the language."""
    match node:
        case ast.Name(name) if name in VOCABULARY.fields:
            return name
        case ast.Constant(value) if is_decimal(node, text):
            return float(value)
    name, arguments = twin.name_and_arguments(node)
    trailing = ()
    if isinstance(node, ast.Call):
        function = FUNCTIONS[name]
        if len(arguments) != len(function.parameters) or node.func.col_offset != node.col_offset:
            raise KeyError(name)
        match function.parameters[-1], arguments[-1]:
            case "d", ast.Constant(int(d)) if is_decimal(arguments[-1], text) and function.min_days <= d <= 1260:
                trailing = (d,)
            case "group", ast.Name("sector"):
                trailing = ("sector",)
            case "d" | "group", _:
                raise KeyError(name)
    trees = [tree_by_python(argument, text) for argument in arguments[: len(arguments) - len(trailing)]]
    while isinstance(node, ast.BoolOp) and len(trees) > 2:
        trees[:2] = [(name, *trees[:2])]
    return (name, *trees, *trailing)


def is_decimal(node, text):
    return re.fullmatch(r"[\d_.eE+-]+", ast.get_source_segment(text, node)) and type(node.value) in (int, float)


def read_by_python(text):
    try:
        with warnings.catch_warnings(action="error"):
            root = ast.parse(text, mode="eval").body
        tree = tree_by_python(root, text)
    except (SyntaxError, KeyError):
        return None
    parts = sum(isinstance(node, ast.expr) and not isinstance(node, ast.Call) for node in ast.walk(root))
    return (tree, parts) if parts <= 128 and len(text) <= 2_000 else None


def tree_of(part):
    if part.operator is None:
        return part.text if part.number is None else part.number
    return (part.operator.name, *map(tree_of, part.inputs), *[part.days] * bool(part.days))


def read_by_us(text):
    signal = parse_signal(text, VOCABULARY)
    return None if isinstance(signal, str) else (tree_of(signal.root), signal.part_count)


def test_validity_meaning_and_parts_are_pythons():
    random = Random(0)
    texts = [mutated(random, random_text(random)) for _ in range(8_000)]
    expected = list(map(read_by_python, texts))
    assert 1_000 < expected.count(None) < len(texts) - 1_000
    assert [text for text, outcome in zip(texts, expected, strict=True) if read_by_us(text) != outcome] == []


@pytest.mark.parametrize(
    ("shape", "most"),
    [
        (lambda n: "(" * n + "close" + ")" * n, 200),
        (lambda n: "-(" * n + "close" + ")" * n, 127),
        (lambda n: "(" * 73 + "-(" * n + "close" + ")" * (n + 73), 127),
        (lambda n: "abs(" * n + "close" + ")" * n, 127),
        (lambda n: "not " * n + "close", 127),
        (lambda n: "**".join("1" * n), 64),
        (lambda n: " or ".join("1" * n), 127),
        (lambda n: "close" + " " * n, 1_995),
    ],
)
def test_limits_are_exact(shape, most):
    within, beyond = ragged().evaluate_group([written(shape(most)), written(shape(most + 1))], CUTOFF)
    assert not within.error and beyond.error
    assert read_by_us(shape(most)) == read_by_python(shape(most))


@settings(max_examples=500)
@given(st.text() | st.lists(st.sampled_from(WORDS)).map("".join))
def test_any_text_is_a_signal_or_a_printable_error_with_a_place(text):
    outcome = parse_signal(text, VOCABULARY)
    if isinstance(outcome, str):
        assert 1 <= int(re.match(r"at character (\d+): ", outcome)[1]) <= len(text) + 1 and outcome.isprintable()
    else:
        assert read_by_us(outcome.root.text)[0] == tree_of(outcome.root)


@pytest.mark.parametrize(
    ("text", "place", "fault"),
    [
        ("1 + Clsoe", 5, "the nearest is close"),
        ("ts_stddev(close, 5)", 1, "the nearest is ts_std_dev"),
        ("close & 1", 7, "write and"),
        ("close | 1", 7, "write or"),
        ("close ^ 2", 7, "write **"),
        ("close ? 1 : 0", 7, "write if_else(c, x, y)"),
        ("0 < close < 1", 11, "cannot be chained"),
        ("ts_mean(close, 5.0)", 16, "literal integer from 1 to 1260"),
        ("ts_std_dev(close, 1)", 19, "literal integer from 2 to 1260"),
        ("ts_delay(close, -1)", 17, "literal integer"),
        ("ts_mean(close, _1)", 16, "literal integer"),
        ("ts_mean(close, d=5)", 17, "by position"),
        ("ts_mean(close)", 14, "too few arguments: write ts_mean(x, d)"),
        ("rank(close, 5)", 13, "too many arguments"),
        ("rank(sector)", 6, "is a group"),
        ("group_rank(close, value)", 19, "the nearest is sector"),
        ("(close", 7, "expected ')'"),
        ("close − 1", 7, "use ASCII"),
        ("__import__(close)", 1, "is not an operator"),
        ("close.__class__", 6, "not allowed"),
    ],
)
def test_an_error_names_the_fault_and_its_place(text, place, fault):
    (result,) = ragged().evaluate_group([written(text)], CUTOFF)
    assert result.error.startswith(f"signal, at character {place}: ") and fault in result.error
    assert result.reward == 0


def odd_panel(kind):
    closes = random_closes(0, assets=1 if kind == "one asset" else 3)
    if kind == "pegs":
        closes[:] = 1.9558
    if kind == "wild":
        closes[::2] *= [1e-11, 1e9, 3]
    panel = long_panel(closes, value=closes, sector=closes.astype(str))
    return under_factor(panel.with_columns(sector=panel["symbol"]))


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("kind", ["ragged", "one asset", "pegs", "wild"])
def test_no_valid_signal_warns_or_gives_a_metric_that_is_not_finite(kind, capfd):
    benchmark = ragged() if kind == "ragged" else odd_panel(kind)
    random = Random(1)
    leaves = (*VOCABULARY.fields * 3, "0", "1", "1e999", "1e308", "5e-324", "(close * 1e300)", "(returns * 1e-300)")
    signals = [*leaves, *(random_signal(random, leaves, random.randint(1, 3), (1, 2, 30, 1260)) for _ in range(250))]
    group = [json.dumps({"signal": signal, "portfolio": random.choice(PORTFOLIOS)}) for signal in signals]
    results = benchmark.evaluate_group(group, CUTOFF)
    for text, result in zip(group, results, strict=True):
        assert not result.error and all(map(math.isfinite, result.score.metrics().values())), text
    for text, result in list(zip(group, results, strict=True))[::16]:
        notes = analysis.explain(benchmark, text, CUTOFF).notes
        assert any("never traded" in note for note in notes) == (result.score.turnover == 0)
    assert capfd.readouterr().err == ""
