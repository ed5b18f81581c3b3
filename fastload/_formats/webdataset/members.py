"""The members of a tar's samples: listing them, and reading those that are npy arrays."""

from collections.abc import Iterator, Sequence
from functools import lru_cache
from math import prod
from typing import NamedTuple

import numpy as np

from fastload._formats import npy
from fastload._formats.webdataset.tar import as_text
from fastload._kernels import members as kernel
from fastload._kernels import tar
from fastload._storage.memory import Memory
from fastload._storage.probe import Probe
from fastload._tables.shards import FixedShard, Frames
from fastload._values.arrays import Bytes, DType, Int64s, Shape, c_strides
from fastload._values.errors import FormatError, LimitError

LARGEST_ROW = 1 << 40
DOT_RULE = "A field's name starts at the first dot of a base name, so keys must hold none."
TOO_MANY = f"there are more than {tar.MOST_EXTENSIONS:,} extensions. {DOT_RULE}"


class Members(NamedTuple):
    keys: Bytes
    key_offsets: Int64s
    # For each member: the number of its extension, its body's position (-1 for a link), and size.
    members: Int64s
    firsts: Int64s  # sample i has members[firsts[i]:firsts[i + 1]]
    fields: list[str]  # of each extension; those that differ only in case have the same

    @classmethod
    def of(cls, frames: Frames) -> "Members":
        found = tar.list_members(frames.data, frames.starts, frames.ends)
        if found is None:
            raise frames.location(int(frames.ids[0])).error(TOO_MANY, LimitError)
        return cls(*found[:4], [as_text(extension).lower() for extension in found[4]])

    def key(self, sample: int) -> str:
        return as_text(self.keys[self.key_offsets[sample] : self.key_offsets[sample + 1]].tobytes())

    def field(self, member: int) -> str:
        return self.fields[int(self.members[member, 0])]

    def choose(self, columns: Sequence[Sequence[str]]) -> tuple[Int64s, Int64s]:
        """By column and sample, the member with the first of the column's fields, or -1.

        Also return for each sample a member that repeats a field, or -1.
        """
        numbers = {field: k for k, field in enumerate(self.fields)}
        choices = np.full((len(columns), max(map(len, columns), default=0)), -1, np.int64)
        for row, fields in zip(choices, columns, strict=True):
            row[: len(fields)] = [numbers.get(field, -1) for field in fields]
        chosen = np.empty((len(columns), len(self.firsts) - 1), np.int64)
        same = np.array([numbers[field] for field in self.fields], np.int64)
        return chosen, tar.choose(self.members, self.firsts, same, choices, chosen)

    def grouped(self, fields: Sequence[str]) -> list[Int64s]:
        """The members of each of `fields`. There may be thousands, so one sort finds them all."""
        if not fields:
            return []
        numbers = {field: k for k, field in enumerate(fields)}
        groups = np.array([numbers.get(field, -1) for field in self.fields])[self.members[:, 0]]
        order = groups.argsort(kind="stable")
        return np.split(order, groups[order].searchsorted(np.arange(len(fields))))[1:]

    def bodies(self, members: Int64s) -> tuple[Int64s, Int64s]:
        """Their positions and sizes."""
        return self.members[members, 1], self.members[members, 2]


class ArrayKind(NamedTuple):
    """What the npy members of one column have in common."""

    dtype: DType
    row: Shape  # all axes but the first
    length: int | None  # the first axis: None if it varies, and -1 for an array of rank 0

    def joined(self, other: "ArrayKind") -> "ArrayKind | None":
        if self == other:
            return self
        alike = self[:2] == other[:2] and -1 not in (self.length, other.length)
        return self._replace(length=None) if alike else None


class ArrayRun(NamedTuple):
    """Members whose headers differ at most in their first length."""

    which: Int64s
    kind: ArrayKind | None  # None for an array that can't be a row of a column
    positions: Int64s  # of their values
    lengths: Int64s


def array_runs(data: object, positions: Int64s, sizes: Int64s) -> Iterator[ArrayRun]:
    """The members that are whole npy files."""
    headers, lengths, models = np.empty((3, len(positions)), np.int64)
    kernel.read_array_headers(data, positions, sizes, tar.BODY_PEEK, headers, lengths, models)
    present = np.flatnonzero(models >= 0)
    for run in np.split(present, np.flatnonzero(np.diff(models[present])) + 1):
        if not len(run):
            continue
        start = positions[run[0]]
        try:
            kind = _kind(bytes(memoryview(data)[start : start + headers[run[0]]]))  # type: ignore[arg-type]
        except FormatError:
            continue
        if kind is None:
            yield ArrayRun(run, None, run, run)
            continue
        # The kernel finds the first length only in a header that is spelled as numpy does it.
        if kind.length != lengths[run[0]] or kind.length == -1:
            lengths[run] = kind.length or 0
        room = (sizes[run] - headers[run]) // (kind.dtype.itemsize * prod(kind.row))
        if len(run := run[abs(lengths[run]) <= room]):
            own = lengths[run]
            kind = kind._replace(length=int(own[0]) if (own == own[0]).all() else None)
            yield ArrayRun(run, kind, positions[run] + headers[run], own)


@lru_cache(maxsize=1024)
def _kind(header: bytes) -> ArrayKind | None:
    array = npy.describe(Probe(Memory(header)))[0]
    assert isinstance(array, FixedShard) and array.count is not None
    (field,) = array.record.fields
    in_order = field.strides == c_strides(field.shape, field.dtype.itemsize)
    if not (in_order and 0 < array.record.size == array.record.stride <= LARGEST_ROW):
        return None
    return ArrayKind(field.dtype, field.shape, -1 if array.scalar else array.count)
