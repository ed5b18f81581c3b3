"""From the index of an IPC file to one leaf's buffers, each checked against what it must hold."""

from collections.abc import Iterator

import numpy as np

from fastload._core.schema import label
from fastload._formats.arrow import ipc
from fastload._formats.arrow.buffers import (
    LENGTH,
    NULLS_POSITION,
    NULLS_SOURCE,
    POSITION,
    ROWS,
    Buffers,
)
from fastload._formats.arrow.compact import CompactBuffers, Inflater
from fastload._formats.arrow.ipc import IpcFile, StoredField
from fastload._formats.arrow.leaves import Kind, Leaf, Node
from fastload._storage.ranges import read_ranges
from fastload._values.arrays import BYTE, Array, Int64s, offsets_of
from fastload._values.runs import expand_runs

# No codec makes more than this many bytes of one, and no array is longer than this.
GREATEST_RATIO, LONGEST = 1 << 16, 1 << 48


def record_batches(file: IpcFile) -> Int64s:
    """Where the index describes each batch that has rows."""
    starts, index = file.starts, file.index
    is_batch = index[starts + ipc.KIND] == ipc.RECORD_BATCH
    return starts.compress(is_batch & (index[starts + ipc.ROW_COUNT] > 0))


class LeafLocator:
    def __init__(self, file: IpcFile, leaf: Leaf) -> None:
        self.file, self.leaf, self.index = file, leaf, file.index
        # The message of each piece that holds the current node, and the counts of such messages.
        self.batches = self.messages = record_batches(file)
        self.total = file.totals[None]
        self.table = np.zeros((len(leaf.nodes), len(ROWS), len(self.batches)), np.int64)
        self.table[:, NULLS_SOURCE] = -1
        self.heaps = np.zeros((3, 0), np.int64)
        # Each set of buffers as `CompactBuffers` wants it, with the row for their positions and
        # what those count.
        self.found: list[tuple[Int64s, Int64s, int]] = []
        least = self.index[self.messages + ipc.ROW_COUNT]
        if len(self.batches) and not leaf.is_absent:
            for depth, (node, field) in enumerate(self._fields()):
                least = self._locate(depth, node, field, least)

    @property
    def size(self) -> int:
        """The bytes that the leaf takes, once decompressed."""
        return sum(int(buffers[3].sum()) for buffers, _, _ in self.found)

    def buffers(self, inflater: Inflater, compacts: bool) -> Buffers:
        """With `compacts`, or if any is compressed, they are read through a source of their own."""
        source = self.file.source
        positions = [buffers[0] for buffers, _, _ in self.found]
        if self.found and (compacts or any(buffers[2].any() for buffers, _, _ in self.found)):
            every = np.concatenate([buffers for buffers, _, _ in self.found], axis=1)
            # A dictionary is listed for each batch that it serves, and kept once.
            distinct, which = np.unique(every, axis=1, return_inverse=True)
            source = compact = CompactBuffers(source, self.leaf.name, distinct, inflater)
            cuts = offsets_of(np.array([*map(len, positions)]))[1:-1]
            positions = np.split(compact.starts[which.reshape(-1)], cuts)
        for (_, row, unit), own in zip(self.found, positions, strict=True):
            row[:] = own * unit
        return Buffers(self.leaf, self.table, self.heaps, [source])

    def _fields(self) -> Iterator[tuple[Node, StoredField]]:
        field = self.file.fields[self.leaf.path[0]]
        for node in self.leaf.nodes:
            if node.kind is Kind.NULL:
                return
            yield node, field
            if node.is_string or not field.children:
                return
            if node.kind is not Kind.STRUCT:
                field = field.children[0]
            elif isinstance(node.member, int):
                field = field.children[node.member]
            else:
                field = next(child for child in field.children if child.name == node.member)

    def _locate(self, depth: int, node: Node, field: StoredField, least: Int64s) -> Int64s:
        """Fill in one node, which has at least these lengths. Return the same for the next."""
        row, at = self.table[depth], self.messages + ipc.NODES + 2 * field.before.nodes
        lengths, nulls = self.index[at], self.index[at + 1]
        self._require((least <= lengths) & (lengths < LONGEST), "has an impossible length")
        self._require((least == lengths) | (depth > 0), "differs in length from its batch")
        row[LENGTH] = lengths
        first = field.before.buffers + self._heap_counts(range(field.before.views))
        if nulls.any():
            row[NULLS_SOURCE] = np.where(nulls, 0, -1)
            self._add(first, np.where(nulls, (lengths + 7) // 8, 0), row[NULLS_POSITION], 8)
        if node.kind is Kind.BOOL:
            self._add(first + 1, (lengths + 7) // 8, row[POSITION], 8)
        elif node.kind is Kind.LIST:
            self._add(
                first + 1, (lengths + lengths.clip(0, 1)) * node.dtype.itemsize, row[POSITION]
            )
        elif node.kind not in (Kind.STRUCT, Kind.FIXED):
            self._add(first + 1, lengths * node.dtype.itemsize, row[POSITION])
        following = lengths if node.kind is Kind.STRUCT else np.zeros_like(lengths)
        if node.kind is Kind.FIXED:
            self._require(lengths < LONGEST // max(1, node.size or 0), "has an impossible length")
            following = lengths * (node.size or 0)
        if node.kind is Kind.VIEW:
            counts = self.table[-1, LENGTH] = self._heap_counts([field.before.views])
            self.heaps = np.zeros((3, counts.sum()), np.int64)
            pieces = np.arange(len(counts)).repeat(counts)
            self.heaps[2] = self._add(expand_runs(first + 2, counts), 0, self.heaps[1], 1, pieces)
        elif node.is_string:
            number = first + (2 if node.kind is Kind.LIST else 1)
            self.table[-1, LENGTH] = self._add(number, following, self.table[-1, POSITION])
        elif field.dictionary is not None:
            self._use_dictionary(field.dictionary)
        return following

    def _heap_counts(self, views: range | list[int]) -> Int64s:
        """How many data buffers these views have together, in each piece."""
        first = self.messages + ipc.NODES + 2 * self.total.nodes
        return sum((self.index[first + view] for view in views), np.zeros_like(first))

    def _use_dictionary(self, number: int) -> None:
        starts, index = self.file.starts, self.index
        own = starts[
            (index[starts + ipc.KIND] == ipc.DICTIONARY) & (index[starts + ipc.ID] == number)
        ]
        if index[own + ipc.IS_DELTA].any():
            raise self.file.source.error(
                f"{label(self.leaf.name)} has a dictionary that grows by deltas, which fastload "
                "doesn't read. Write the file again without them, or leave the field out."
            )
        latest = own.searchsorted(self.batches) - 1
        self._require(latest >= 0, "lacks its dictionary")
        self.messages, self.total = own[latest], self.file.totals[number]

    def _add(
        self,
        numbers: Int64s,
        least: Int64s | int,
        row: Int64s,
        unit: int = 1,
        pieces: Int64s | None = None,
    ) -> Int64s:
        """Note a buffer of each piece, whose position will go to `row`. Return their sizes."""
        messages = self.messages if pieces is None else self.messages[pieces]
        at = messages + ipc.NODES + 2 * self.total.nodes + self.total.views + 2 * numbers
        offsets, sizes = self.index[at], self.index[at + 1]
        is_inside = (
            (offsets >= 0) & (sizes >= 0) & (sizes <= self.index[messages + ipc.SIZE] - offsets)
        )
        self._require(is_inside, "has a buffer outside its batch", pieces)
        codecs = np.where(sizes, self.index[messages + ipc.CODEC], 0)
        buffers = np.array([self.index[messages + ipc.START] + offsets, sizes, codecs, sizes])
        if codecs.any():
            self._require((sizes >= 8) | (codecs == 0), "has a buffer that is too short", pieces)
            buffers[:, codecs > 0] = self._unprefixed(buffers[:, codecs > 0])
            is_possible = buffers[3] // GREATEST_RATIO <= buffers[1]
            self._require(is_possible, "has a buffer of an impossible size", pieces)
        self._require(buffers[3] >= least, "has a buffer that is too short", pieces)
        self.found.append((buffers, row, unit))
        true_sizes: Int64s = buffers[3]
        return true_sizes

    def _unprefixed(self, buffers: Int64s) -> Int64s:
        """A compressed buffer starts with its true size, or with -1 if it was left as it is."""
        positions, sizes, codecs, _ = buffers
        claims = np.empty(len(positions), "<i8")
        placed = np.array([0 * positions, positions, positions + 8, 8 * np.arange(len(positions))])
        read_ranges([self.file.source], placed, claims.view(BYTE))
        is_plain = claims == -1
        true_sizes = np.where(is_plain, sizes - 8, claims)
        return np.array([positions + 8, sizes - 8, np.where(is_plain, 0, codecs), true_sizes])

    def _require(self, holds: Array, fault: str, pieces: Int64s | None = None) -> None:
        if not holds.all():
            piece = int(holds.argmin() if pieces is None else pieces[holds.argmin()])
            record = int(self.index[self.batches[:piece] + ipc.ROW_COUNT].sum())
            offset = int(self.index[self.messages[piece] + ipc.START])
            problem = f"{label(self.leaf.name)} {fault}. The file is damaged."
            raise self.file.source.error(problem, record, offset)
