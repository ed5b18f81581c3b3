"""Random JSON records, and what Python's json says that their columns are."""

import json
import math
import struct

CHARACTERS = 'abc xyz"\\/\b\f\n\r\t\0\x1f\x7f{}[],:é\u2028\ufeff漢😀'
KEYS = ["a", "b", "id", "é", 'q"', "", "a long key with more than sixteen bytes", "k\n"]


def random_type(rng, depth=0):
    choice = rng.randrange(6 if depth < 3 else 4)
    if choice == 4:
        return [random_type(rng, depth + 1)]
    return random_object(rng, depth + 1) if choice == 5 else [int, float, str, bool][choice]


def random_object(rng, depth=0):
    return {key: random_type(rng, depth) for key in rng.sample(KEYS, rng.randint(1, 4))}


def random_value(rng, kind, nulls):
    if rng.random() < nulls:
        return None
    if isinstance(kind, list):
        return [random_value(rng, kind[0], nulls) for _ in range(rng.randrange(4))]
    if isinstance(kind, dict):
        keys = [key for key in rng.sample(list(kind), len(kind)) if rng.random() >= nulls]
        return {key: random_value(rng, kind[key], nulls) for key in keys}
    if kind is str:
        plain = "x" * rng.choice([0, 0, 7, 31, 32, 70])
        return plain + "".join(rng.choices(CHARACTERS, k=rng.randrange(12)))
    if kind is float:
        any_float = struct.unpack("d", rng.randbytes(8))[0]
        return rng.choice([any_float, rng.random(), rng.randint(-9, 9), -math.inf, -0.0])
    return (
        rng.random() < 0.5
        if kind is bool
        else rng.randint(-(2**63), 2**63 - 1) >> rng.randrange(64)
    )


def random_text(rng, records):
    """The records as JSON Lines or as an array, in one of the ways that they are written."""
    style = {"ensure_ascii": rng.random() < 0.5, "separators": rng.choice([(",", ":"), None])}
    if rng.random() < 0.25:
        return json.dumps(records, indent=rng.choice([None, 1, "\t"]), **style).encode()
    between = rng.choice(["\n", "\r\n", "\n\n", " \n\t"])
    lines = between.join(json.dumps(record, **style) for record in records)
    return (rng.choice(["", "\ufeff", "\n"]) + lines + rng.choice(["", between])).encode()


def paths_in(value, path=()):
    """The keys that lead to each number, string and bool, with None for a list."""
    if isinstance(value, dict):
        return {found for key, each in value.items() for found in paths_in(each, (*path, key))}
    if isinstance(value, list):
        return {found for each in value for found in paths_in(each, (*path, None))}
    return set() if value is None else {(path, "" if isinstance(value, str) else 0)}


def picked(value, path, fill):
    if not path:
        return fill if value is None else value
    if path[0] is None:
        return [picked(each, path[1:], fill) for each in value or []]
    return picked((value or {}).get(path[0]), path[1:], fill)


def columns_of(records):
    """The fields that have a value somewhere, as fill=0 gives them."""
    return {
        ".".join(key for key in path if key is not None): [picked(r, path, fill) for r in records]
        for path, fill in {found for record in records for found in paths_in(record)}
    }


def same(found, expected):
    if isinstance(expected, list):
        return len(found) == len(expected) and all(map(same, found, expected))
    if isinstance(expected, float):
        return repr(found) == repr(expected)
    return found == expected
