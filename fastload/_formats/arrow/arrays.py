"""The buffers of pyarrow's arrays in memory."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from fastload._core.options import Budget, Settings
from fastload._core.rows import Context
from fastload._core.source import Location, Seekable
from fastload._formats.arrow.buffers import ROWS, Buffers, Gatherer
from fastload._formats.arrow.leaves import Kind, Leaf
from fastload._formats.arrow.walk import LeafWalk
from fastload._storage.memory import Memory

NOTHING = (0, -1, 0, 0, 0)


def buffers_of(batches: Sequence[Any], leaf: Leaf) -> Buffers:
    """Each record batch, or table of one chunk, is a piece. Nothing is copied."""
    sources: list[Seekable] = [Memory(b"")]
    heaps: list[tuple[int, int, int]] = []
    table = np.empty((len(leaf.nodes), len(ROWS), len(batches)), np.int64)
    table[...] = np.array(NOTHING)[:, None]

    def number(buffer: Any) -> int:
        sources.append(Memory(buffer or b""))
        return len(sources) - 1

    for piece, batch in enumerate(batches):
        for depth, (node, array) in enumerate(zip(leaf.nodes, _arrays(batch, leaf), strict=False)):
            nulls, *own = array.buffers()
            row = [len(array), -1, array.offset, 0, 0]
            if nulls and array.null_count:
                row[1] = number(nulls)
            if node.kind not in (Kind.STRUCT, Kind.FIXED, Kind.NULL):
                row[3:] = number(own[0]), array.offset * node.dtype.itemsize
            table[depth, :, piece] = row
            if node.kind is Kind.VIEW:
                heaps += [(number(each), 0, len(each or b"")) for each in own[1:]]
                table[-1, 0, piece] = len(own) - 1
            elif node.is_string:
                start = array.offset * (node.size or 0)
                table[-1, :, piece] = len(own[-1] or b"") - start, -1, 0, number(own[-1]), start
    return Buffers(leaf, table, np.array(heaps, np.int64).reshape(-1, 3).T, sources)


def _arrays(batch: Any, leaf: Leaf) -> Iterator[Any]:
    """The array of each node, as far as there are any."""
    if leaf.is_absent or not batch.num_rows:
        return
    array = batch.column(leaf.path[0])
    if hasattr(array, "chunks"):
        array = array.chunk(0) if array.num_chunks == 1 else array.combine_chunks()
    for node in leaf.nodes:
        array = getattr(array, "storage", array)
        yield array
        if node.kind is Kind.STRUCT:
            array = array.field(node.member)
        elif node.kind is Kind.DICTIONARY:
            array = array.dictionary
        elif node.is_string or not node.is_list:
            return
        elif node.kind is Kind.FIXED:
            array = array.values.slice(array.offset * (node.size or 0))
        else:
            array = array.values


def column_of(
    batch: Any, leaf: Leaf, settings: Settings, location: Callable[[int], Location]
) -> Any:
    """A leaf of a whole batch, with its nulls replaced. Its text isn't checked.

    Values that need no change aren't copied. `location` says where a row is stored, for errors.
    """
    count, column = batch.num_rows, leaf.column
    if count and len(leaf.nodes) == 1 and leaf.nodes[0].kind is Kind.NUMBER:
        (array,) = _arrays(batch, leaf)
        if not array.null_count and leaf.nodes[0].dtype == column.dtype:
            start = array.offset * column.dtype.itemsize
            return np.frombuffer(array.buffers()[1], column.dtype, count, start)
    buffers = buffers_of([batch], leaf)
    gatherer = Gatherer(buffers, settings, Context(Budget(settings.limit), 1))
    zeros = np.zeros(min(count, 1), np.int64)
    walk = LeafWalk(
        gatherer, zeros, zeros, zeros + count, lambda row, why: location(row).error(why)
    )
    walk.descend()
    if walk.is_plain and len(walk.starts) == 1:
        (source,), (position,) = walk.where(column.dtype.itemsize)
        assert buffers.origins[source]
        values = np.frombuffer(buffers.origins[source].owner, column.dtype, walk.total, position)
    else:
        values = walk.values()
    return walk.nested(values.reshape(walk.item_count(count), *column.shape), column.innermost)
