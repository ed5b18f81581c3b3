"""Parsing the Python literal in an npy header, without handing a file's text to the compiler."""

import re
from typing import Any

from fastload._values.errors import LimitError

DEEPEST = 32
TOKEN = re.compile(
    r"""\s*(?:(-?[0-9]{1,30})L?|[uU]?('[^'\\]*(?:\\.[^'\\]*)*'|"[^"\\]*(?:\\.[^"\\]*)*")|(True|False|None|\S))"""
)
WORDS = {"True": True, "False": False, "None": None}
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
