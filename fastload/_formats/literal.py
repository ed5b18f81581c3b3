"""Parsing the Python literal in an npy header, without handing a file's text to the compiler."""

import re
from typing import Any

from fastload._values.errors import LimitError

DEEPEST = 32
TOKEN = re.compile(
    r"""\s*(?:(-?[0-9]{1,30})L?|[uU]?('[^'\\]*(?:\\.[^'\\]*)*'|"[^"\\]*(?:\\.[^"\\]*)*")|(True|False|None|np\.\w{1,12}|\S))"""
)
WORDS = {"True": True, "False": False, "None": None, "np.True_": True, "np.False_": False}
# Since numpy 2, this is how a scalar that found its way into a header is spelt.
SCALAR = re.compile(r"np\.(u?int(8|16|32|64|c|p)|u?longlong|str_)")
CLOSERS = {"(": ")", "[": "]", "{": "}"}


def parse(text: str) -> Any:
    """Dicts, lists, tuples, strings, integers (Python 2's `2L` too), booleans and None."""
    tokens = TOKEN.findall(text.rstrip())[::-1]
    try:
        value = _value(tokens, 0)
    except IndexError:
        raise ValueError("it stops short") from None
    if tokens:
        raise ValueError("text follows the dict")
    return value


def _value(tokens: list[tuple[str, str, str]], depth: int) -> Any:
    number, string, word = tokens.pop()
    if number:
        return int(number)
    if string:
        return string[1:-1].encode("latin1", "backslashreplace").decode("unicode_escape")
    if word in WORDS:
        return WORDS[word]
    if SCALAR.fullmatch(word) and tokens[-1][2] == "(":
        (scalar,) = _value(tokens, depth)
        return scalar
    if word not in CLOSERS:
        raise ValueError(f"{word!r} is out of place")
    if depth == DEEPEST:
        raise LimitError(f"it is nested more than {DEEPEST} deep")
    items = []
    while tokens[-1][2] != CLOSERS[word]:
        items.append(_value(tokens, depth + 1))
        separator = ":" if word == "{" and len(items) % 2 else ","
        if tokens[-1][2] == separator:
            tokens.pop()
        elif tokens[-1][2] != CLOSERS[word]:
            raise ValueError(f"a {separator!r} is missing")
    tokens.pop()
    if word == "{":
        return dict(zip(items[::2], items[1::2], strict=True))
    return tuple(items) if word == "(" else items
