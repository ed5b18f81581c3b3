"""The `fill` argument: what takes the place of a null."""

from collections.abc import Collection, Mapping
from typing import Any

import numpy as np

from fastload._core.schema import Name, expanded, label, require_known, selects
from fastload._values.arrays import Array, DType
from fastload._values.exact import fitted

NUMBERS = (int, float, np.integer, np.floating, np.bool_)


class Fill:
    """`given` is None, one number, or a dict of numbers and strings by field or dotted prefix."""

    def __init__(self, given: Any = None) -> None:
        self.given = dict(given) if isinstance(given, Mapping) else given
        if isinstance(given, Mapping):
            is_valid = all(isinstance(each, (*NUMBERS, str, bytes)) for each in given.values())
        else:
            is_valid = given is None or isinstance(given, NUMBERS)
        if not is_valid:
            raise ValueError(
                f"fill is a number, or a dict of numbers and strings by field, not {given!r:.80}"
            )

    def check(self, known: Collection[Name]) -> None:
        """Refuse a dict that names a field which isn't among these."""
        if isinstance(self.given, dict):
            require_known("fill", expanded(self.given, known), known)

    def names(self, name: str) -> bool:
        """Whether the field is named in a dict, which allows a whole file to lack it."""
        return isinstance(self.given, dict) and selects(self.given, name)

    def of(self, name: str) -> Any:
        """The field's number or bytes, or None if it has neither."""
        if not isinstance(self.given, dict):
            return self.given
        keys = [key for key in self.given if selects([key], name)]
        value = self.given[max(keys, key=len)] if keys else None
        return value.encode() if isinstance(value, str) else value

    def number(self, name: str, dtype: DType) -> Array | None:
        """What replaces a null of this dtype, or None if a null is an error."""
        value = self.of(name)
        if dtype.kind in "mM":
            return np.array("NaT", dtype)
        if value is None:
            return np.array(np.nan, dtype) if dtype.kind == "f" else None
        if isinstance(value, bytes):
            raise ValueError(f"fill has a string for {label(name)}, which is {dtype}")
        return fitted(f"for {label(name)}, the fill", value, dtype)


NO_FILL = Fill()


def null_problem(name: str) -> str:
    return (
        f"{label(name)} has a null. Say what replaces it, as in fill=0 or fill={{{name!r}: 0}}, "
        "which also make null strings and lists empty; or leave the field out with fields=."
    )
