"""The names and types of the columns that a read gives."""

from math import prod
from typing import Any, NamedTuple

from fastload._values.arrays import DType, Shape

# A file that holds one unnamed array has the single field None.
Name = str | None


class Column(NamedTuple):
    """The type of one field."""

    dtype: DType
    shape: Shape = ()  # of one item
    depth: int = 0  # the ragged axes around the items; a string's bytes are one
    is_bytes: bool = False

    @property
    def schema(self) -> tuple[Any, tuple[int | None, ...]]:
        axes = (None,) * (self.depth - self.is_bytes) + self.shape
        return bytes if self.is_bytes else self.dtype, axes

    @property
    def least_size(self) -> int:
        """The bytes that a record takes, or for a ragged one, those of its offset."""
        return 8 if self.depth else self.dtype.itemsize * prod(self.shape)

    def __str__(self) -> str:
        return f"{'bytes' if self.is_bytes else self.dtype} {self.schema[1]}"


Schema = dict[Name, Column]
Columns = dict[Name, Any]


def label(name: Name) -> str:
    return "the array" if name is None else f"field {name!r}"


def spell(schema: Schema) -> str:
    return ", ".join(f"{name}: {each}" if name else str(each) for name, each in schema.items())
