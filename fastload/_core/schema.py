"""The names and types of the columns that a read gives."""

from collections.abc import Collection, Iterable
from math import prod
from typing import Any, NamedTuple

import numpy as np

from fastload._values.arrays import BYTE, Array, DType, Shape, native
from fastload._values.exact import fitted
from fastload._values.ragged import Ragged, Strings, Text, concatenated, unnest

# A file that holds one unnamed array has the single field None.
Name = str | None


class Padding(NamedTuple):
    """How a column is padded whose width is that of the longest row in each read."""

    value: float
    side: str
    multiple: int


class Column(NamedTuple):
    """The type of one field."""

    dtype: DType
    shape: Shape = ()  # of one item
    depth: int = 0  # the ragged axes around the items; a string's bytes are one
    is_bytes: bool = False
    is_text: bool = False  # of strings: whether they are UTF-8
    padding: Padding | None = None  # if a read gives an array, though the width varies

    @property
    def innermost(self) -> type[Ragged]:
        """The class that holds the last ragged axis."""
        if not self.is_bytes:
            return Ragged
        return Text if self.is_text else Strings

    @property
    def type_name(self) -> str:
        return str(self.schema[0].__name__ if self.is_bytes else self.dtype)

    @property
    def schema(self) -> tuple[Any, tuple[int | None, ...]]:
        axes = (None,) * (self.depth - self.is_bytes) + self.shape
        if self.is_bytes:
            return str if self.is_text else bytes, axes
        return self.dtype, axes

    @property
    def least_size(self) -> int:
        """The bytes that a record takes, or for a ragged one, those of its offset."""
        return 8 if self.depth else self.dtype.itemsize * prod(self.shape)

    def __str__(self) -> str:
        text = f"{self.type_name} {self.schema[1]}"
        if self.padding:
            value, side, multiple = self.padding
            text += f" padded with {value} on the {side}"
            text += f" to a multiple of {multiple}" if multiple > 1 else ""
        return text


Schema = dict[Name, Column]
Columns = dict[Name, Any]

BYTES = Column(BYTE, (), 1, is_bytes=True)
TEXT = BYTES._replace(is_text=True)


def type_of(column: Array | Ragged) -> Column:
    levels, values, is_bytes = unnest(column)
    inner: Any = column
    for _ in levels[1:]:
        inner = inner.values
    is_text = isinstance(inner, Text)
    return Column(native(values.dtype), values.shape[1:], len(levels), is_bytes, is_text)


def merged(column: Column, parts: list[Any]) -> Any:
    """The parts of one read of a ragged column, end to end. Padded ones get the same width."""
    if not column.padding:
        return concatenated(parts)
    value, side, _ = column.padding
    shape = (sum(map(len, parts)), max(part.shape[1] for part in parts), *column.shape)
    whole = np.full(shape, fitted("the Pad's value", value, column.dtype))
    at = 0
    for part in parts:
        first = shape[1] - part.shape[1] if side == "left" else 0
        whole[at : at + len(part), first : first + part.shape[1]] = part
        at += len(part)
    return whole


def selects(wanted: Collection[Name] | None, name: Name) -> bool:
    """Whether `wanted` has this field, or a dotted prefix of it. None stands for every field."""
    if wanted is None or name in wanted:
        return True
    return any(name.startswith(f"{each}.") for each in wanted if name and isinstance(each, str))


def expanded(names: Iterable[Name], known: Collection[Name]) -> list[Name]:
    """The names, in which a dotted prefix that is no field itself gives way to its fields."""
    found = []
    for name in names:
        is_prefix = isinstance(name, str) and name not in known
        leaves = [each for each in known if selects([name], each)] if is_prefix else []
        found += leaves or [name]
    return found


def require_known(argument: str, names: Iterable[Any], known: Collection[Name]) -> None:
    for name in names:
        if not isinstance(name, str | None) or name not in known:
            there = f"there are {spell_names(known)}"
            if None in known:
                there = "the source is one unnamed array"
            raise ValueError(f"{argument} names {name!r}, which is no field: {there}")


def spell_names(names: Iterable[Name], most: int = 20) -> str:
    names = list(names)
    text = ", ".join(f"{name!r:.200}" for name in names[:most])
    return f"{text}, ..." if len(names) > most else text


def label(name: Name) -> str:
    return "the array" if name is None else f"field {name!r}"


def spell(schema: Schema) -> str:
    return ", ".join(f"{name}: {each}" if name else str(each) for name, each in schema.items())
