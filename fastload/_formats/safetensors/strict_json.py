"""JSON from a file that may be hostile: of bounded size and depth, and with repeated keys kept."""

import json
from collections import Counter
from typing import Any, NoReturn

import numpy as np

from fastload._values.errors import LimitError

LARGEST_TEXT = 100_000_000
DEEPEST = 32
COMMENTS = ("//", "/*", "#")
# An object, as `decode` gives it. An array is a list.
Pairs = tuple[tuple[str, Any], ...]

_ALL_BUT_STRUCTURE = bytes(set(range(256)) - set(b'"[]{}'))
_DEPTH_CHANGES = np.zeros(256, np.int8)
_DEPTH_CHANGES[list(b"[{")] = 1
_DEPTH_CHANGES[list(b"]}")] = -1


def check_size(size: int) -> None:
    """Refuse a text of `size` bytes, so that it needn't be read first."""
    if size > LARGEST_TEXT:
        raise LimitError(f"the JSON has {size:,} bytes, and the limit is {LARGEST_TEXT:,}")


def decode(text: bytes) -> Any:
    """The value of `text`. Only the whole numbers from 0 to 10**18 are of type `int`."""
    check_size(len(text))
    _check_depth(text)
    try:
        value = json.loads(
            text.decode(), object_pairs_hook=tuple, parse_int=_count, parse_constant=_refuse
        )
        if b"\\ud" in text or b"\\uD" in text:
            json.dumps(value, ensure_ascii=False).encode()
    except UnicodeDecodeError as error:
        raise ValueError(f"the text is not UTF-8 (at byte {error.start:,} of the JSON)") from None
    except UnicodeEncodeError:
        raise ValueError("the text is not valid JSON: it has half a surrogate pair") from None
    except json.JSONDecodeError as error:
        raise _syntax_error(error) from None
    return value


def as_dict(pairs: Pairs) -> dict[str, Any]:
    """An object whose keys must all differ."""
    found = dict(pairs)
    if len(found) != len(pairs):
        [(name, count)] = Counter(name for name, _ in pairs).most_common(1)
        raise ValueError(f"the name {quoted(name)} appears {count:,} times")
    return found


def quoted(name: str) -> str:
    return repr(name if len(name) <= 200 else name[:200] + "...")


def _check_depth(text: bytes) -> None:
    """`json` recurses, so the brackets outside strings are counted first."""
    unescaped = text.replace(b"\\\\", b"").replace(b'\\"', b"")
    marks = np.frombuffer(unescaped.translate(None, _ALL_BUT_STRUCTURE), np.uint8)
    in_string = np.logical_xor.accumulate(marks == ord('"'))
    depths = _DEPTH_CHANGES[marks[~in_string]].cumsum(dtype=np.int32)
    if depths.max(initial=0) > DEEPEST:
        raise LimitError(f"the JSON is nested more than {DEEPEST} deep")


def _count(digits: str) -> int | float:
    # Huge integers are slow to convert, and no count is one.
    return float(digits) if len(digits) > 18 or digits[0] == "-" else int(digits)


def _refuse(constant: str) -> NoReturn:
    raise ValueError(f"the text is not valid JSON, which has no {constant}")


def _syntax_error(error: json.JSONDecodeError) -> ValueError:
    byte = len(error.doc[: error.pos].encode())
    rest = error.doc[error.pos : error.pos + 24]
    found = f"which goes on with {rest!r}" if rest else "where it ends"
    problem = f"the text is not valid JSON (at byte {byte:,} of the JSON, {found})"
    if rest.startswith(COMMENTS):
        problem += f". Line {error.lineno} has a comment, which JSON doesn't allow; delete it"
    return ValueError(problem)
