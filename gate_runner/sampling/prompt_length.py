"""Telling from a server's count of tokens that it cut a prompt, without the model's tokenizer."""

import math
import re

# Most tokenizers split text into such pieces, and make at least one token of each: words, up to three digits, runs of
# signs, and runs of white space.
_PIECE = re.compile(r"[^\w\n]?[^\W\d]+|\d{1,3}| ?[^\s\w]+\n*|\s+")
# No context is this small, so a lower count is a placeholder, or leaves out what the server had cached.
_LEAST_CONTEXT = 128
# How far from a context's size a cut prompt can end, for the tokens that a server keeps or adds.
_CONTEXT_SLACK = 8


def least_tokens(text: str) -> int:
    return len(_PIECE.findall(text))


def is_prompt_cut(prompt: str, counted_tokens: int | None) -> bool:
    """Whether the count is far too low for any tokenizer or, while still low, is the size of a usual context."""
    if counted_tokens is None or counted_tokens < _LEAST_CONTEXT:
        return False
    nearest_context = 2 ** round(math.log2(counted_tokens))
    fills_context = abs(counted_tokens - nearest_context) <= _CONTEXT_SLACK
    return counted_tokens < least_tokens(prompt) * (1.1 if fills_context else 0.7)
