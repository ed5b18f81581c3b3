"""One Parquet file with its selected fields, and the stored columns that each is made of."""

from collections.abc import Iterator, Mapping, Sequence
from math import prod
from typing import Any, NamedTuple

import numpy as np

from fastload._core.source import Location
from fastload._formats.arrow.leaves import Leaf
from fastload._formats.parquet.footer import Footer
from fastload._values.arrays import Int64s
from fastload._values.extras import pyarrow

Path = tuple[str, ...]


class LeafColumns(NamedTuple):
    leaf: Leaf
    # The numbers of the stored columns that pyarrow has to decode for it.
    columns: list[int]
    # The column that has exactly one of its values for each record, if there is one.
    flat: int | None

    @property
    def item_size(self) -> int:
        """The bytes that each stored value takes at least, once it is decoded."""
        return 8 if self.leaf.column.is_bytes else self.leaf.column.dtype.itemsize


class Shard(NamedTuple):
    footer: Footer
    fields: Mapping[str, LeafColumns]
    # The row groups that are read: those that have rows, and aren't skipped for damage.
    groups: Int64s

    @property
    def counts(self) -> Int64s:
        return np.diff(self.footer.edges)[self.groups]

    def location(self, group: int, row: int) -> Location:
        """A record has no one place, so the offset is that of its row group's first chunk."""
        start = self.footer.entry(group)[1]["start"].min(initial=self.footer.start)
        return Location(self.footer.source, self.footer.rows(group).start + row, int(start))

    def decoded_size(self, names: Sequence[str]) -> float:
        """About the bytes that these fields take in all."""
        summary, rows = self.footer.summary, self.footer.edges[-1]
        fields = [self.fields[name] for name in names]
        return decoded_size(fields, rows, summary.inflated_size, summary.values)


def decoded_size(fields: Sequence[LeafColumns], rows: int, sizes: Any, values: Any) -> float:
    """From each stored column's size and number of values. A dictionary makes the size too low."""
    total = 0.0
    for field in fields:
        column = field.leaf.column
        if not column.depth:
            total += int(rows) * column.dtype.itemsize * prod(column.shape)
            continue
        total += 8 * int(rows)
        for k in field.columns:
            total += max(float(sizes[k]), float(values[k]) * field.item_size)
    return total


def fields_in(footer: Footer, leaves: Mapping[str, Leaf]) -> dict[str, LeafColumns]:
    by_name: dict[str, list[tuple[int, Path]]] = {}
    paths = [path for each in footer.schema for path in _paths(each.type, (each.name,))]
    for number, path in enumerate(paths):
        by_name.setdefault(path[0], []).append((number, path))
    fields = {}
    for name, leaf in leaves.items():
        candidates = [] if leaf.nodes and leaf.is_absent else by_name[leaf.path[0]]
        own = [number for number, path in candidates if _overlap(path, leaf.path)]
        is_flat = len(own) == 1 and not footer.stored_columns.column(own[0]).max_repetition_level
        fields[name] = LeafColumns(leaf, own, own[0] if is_flat else None)
    return fields


def _overlap(one: Path, other: Path) -> bool:
    return one[: len(other)] == other[: len(one)]


def _paths(kind: Any, path: Path, is_whole: bool = False) -> Iterator[Path]:
    """The names that lead to each stored column of this type, in the order of the file.

    A map or an extension type is decoded whole, so all its columns have its own path.
    """
    pa = pyarrow()
    if isinstance(kind, pa.BaseExtensionType):
        yield from _paths(kind.storage_type, path, True)
    elif pa.types.is_struct(kind):
        for member in kind:
            yield from _paths(member.type, path if is_whole else (*path, member.name), is_whole)
    elif kind.num_fields:
        yield from _paths(kind.field(0).type, path, is_whole or pa.types.is_map(kind))
    else:
        yield path
