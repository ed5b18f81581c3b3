"""Copying runs of different lengths between buffers, with the gather kernel."""

from typing import NamedTuple

import numpy as np

from fastload._kernels.gather import gather
from fastload._kernels.locate import Ranges
from fastload._kernels.origin import Origin
from fastload._kernels.route import Recipe, Route
from fastload._values.arrays import BYTE, Array, Bytes, Int64s, Shape, offsets_of, raw_bytes


class Part(NamedTuple):
    """A box of a field's elements, as a `Route` wants it. Most parts are a whole field."""

    recipe: Recipe
    name: str | None = None  # of the array that it fills
    offset: int = 0  # in a record
    shape: Shape = ()
    strides: Shape = ()
    whole: Shape = ()  # the field's shape
    corner: Shape = ()  # where the box starts in it
    member: int = -1  # its offset in the array's items, if it is one member of a struct
    kept: bool = True  # otherwise it is only checked


BYTEWISE = Route([Part(Recipe(BYTE, BYTE))], 1)


def take_runs(source: object, starts: Int64s, sizes: int | Int64s, total: int) -> Bytes:
    """Join source[starts[i]:starts[i] + sizes[i]], which come to `total` bytes."""
    joined = np.empty(total, BYTE)
    if total:
        gather([BYTEWISE], {None: joined}, Origin(source), Ranges(0, starts, sizes, 0))
    return joined


def put_runs(target: Bytes, starts: Int64s, source: Bytes, offsets: Int64s) -> None:
    """Copy source[offsets[i]:offsets[i + 1]] to target[starts[i]:]."""
    ranges = Ranges(0, offsets[:-1], np.diff(offsets), starts)
    gather([BYTEWISE], {None: target}, Origin(source), ranges)


def copy_runs(source: Array, starts: Int64s, counts: Int64s, target: Array, places: Int64s) -> None:
    """Copy source[starts[i]:][:counts[i]] to target[places[i]:], which is contiguous."""
    if size := target[:1].nbytes:
        ranges = Ranges(0, starts * size, counts * size, places * size)
        gather([BYTEWISE], {None: raw_bytes(target)}, Origin(raw_bytes(source)), ranges)


def expand_runs(starts: Int64s, lengths: Int64s) -> Int64s:
    """Every index in the runs, in order."""
    offsets = offsets_of(lengths)
    return np.repeat(starts - offsets[:-1], lengths) + np.arange(offsets[-1])


def divide_runs(lengths: Int64s, most: int) -> tuple[Int64s, Int64s, Int64s, Int64s]:
    """Cut long runs into parts of up to `most`, and then put the parts in groups of about that.

    Returns each part's run, its start in that, and its length, and then where the groups divide.
    """
    cuts = -(-lengths // most)
    runs = np.arange(len(lengths)).repeat(cuts)
    skips = expand_runs(np.zeros_like(cuts), cuts) * most
    counts = np.minimum(lengths[runs] - skips, most)
    return runs, skips, counts, np.flatnonzero(np.diff(offsets_of(counts)[:-1] // most)) + 1
