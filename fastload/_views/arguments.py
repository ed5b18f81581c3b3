"""Checking the arguments that make views."""

import operator
from collections.abc import Mapping, Sequence
from fractions import Fraction
from itertools import accumulate
from math import isclose, isfinite
from numbers import Integral, Real
from typing import Any

import numpy as np

from fastload._core.fill import NUMBERS, Fill
from fastload._core.schema import Schema
from fastload._values.arrays import Int64s, one_row, select_rows, whole_number
from fastload._views.joined import Phase


def checked_uint64(name: str, value: Any) -> int:
    if whole_number(name, value) >= 2**64:
        raise ValueError(f"{name} must be less than 2**64")
    return operator.index(value)


def checked_seed(seed: Any) -> int:
    return checked_uint64("seed", seed)


def checked_fill(given: Any, schema: Schema) -> Fill:
    values = given.values() if isinstance(given, Mapping) else [given]
    if not all(isinstance(each, NUMBERS) for each in values):
        raise ValueError(f"fill is a number, or a dict of numbers by field, not {given!r:.80}")
    fill = Fill(given)
    fill.check(schema)
    return fill


def chosen_rows(key: Any, count: int) -> range | Int64s:
    """The rows that numpy would take, as a range if they are one, or else in a new array."""
    if isinstance(key, range) and key and (key[0] < 0) == (key[-1] < 0):
        first, last = one_row(key[0], count), one_row(key[-1], count)
        return range(first, last + key.step, key.step)
    rows = select_rows(key, count)
    return rows if isinstance(rows, range) else rows.copy()


def cuts_for(sizes: Any, count: int) -> list[int]:
    """The row at which each part of a split starts, then `count`."""
    numbers = _amounts("sizes", sizes)
    if all(isinstance(each, Integral) for each in numbers):
        cuts = [0, *accumulate(map(int, numbers))]
        if cuts[-1] != count:
            raise ValueError(f"sizes add up to {cuts[-1]:,}, but there are {count:,} records")
        return cuts
    *shares, total = accumulate(map(float, numbers))
    # Shares that were rounded to float32 still count as whole.
    if not isclose(total, 1, rel_tol=1e-6):
        raise ValueError(f"sizes that are floats are shares, and must add up to 1, not {total}")
    return [0, *(min(round(share * count), count) for share in shares), count]


def exact_phases(weights: Any, counts: Sequence[int]) -> list[Phase]:
    """From one list of weights, or from a dict of them by the position at which they start."""
    given = weights if isinstance(weights, Mapping) else {0: weights}
    phases = sorted(
        Phase(whole_number("the position of some weights", start), exact_weights(each, counts))
        for start, each in given.items()
    )
    if not phases or phases[0].start != 0 or phases[-1].start >= 2**63:
        raise ValueError("a dict of weights needs the position 0, and none from 2**63 on")
    return phases


def exact_weights(weights: Any, counts: Sequence[int]) -> list[Fraction]:
    """A float counts as the decimal that it prints as, so 0.7 and 0.3 mix exactly as 7 and 3 do."""
    exact = [Fraction(str(each)) for each in _amounts("weights", weights)]
    if len(exact) != len(counts):
        raise ValueError(f"there are {len(counts):,} datasets, but {len(exact):,} weights")
    if not any(exact):
        raise ValueError("at least one weight must be more than 0")
    for k, count in enumerate(counts):
        if exact[k] and not count:
            raise ValueError(f"dataset {k} has no records, so its weight must be 0")
    return exact


def _amounts(name: str, values: Any) -> list[Any]:
    values = values.tolist() if hasattr(values, "detach") else values
    if not isinstance(values, Sequence) and np.ndim(values) != 1:
        values = list(values) if hasattr(values, "__next__") else None
    if values is None or isinstance(values, str | bytes) or not len(values):
        raise ValueError(f"{name} must be a list of at least one number")
    for each in values:
        is_number = isinstance(each, Real) and not isinstance(each, bool)
        if not is_number or each < 0 or not (isinstance(each, Integral) or isfinite(each)):
            raise ValueError(f"{name} must be finite numbers of at least 0, not {each!r:.40}")
    return list(values)
