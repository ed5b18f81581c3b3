"""From some rows of a leaf, through its nested arrays, to its values.

The walk keeps runs of elements, each within one piece, and follows all of them a node at a time.
Nulls drop out of the runs and are remembered in a mask. No stored offset or index is trusted.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from fastload._core.fill import null_problem
from fastload._core.schema import label
from fastload._formats.arrow.buffers import (
    LENGTH,
    NULLS_POSITION,
    NULLS_SOURCE,
    POSITION,
    SOURCE,
    Gatherer,
)
from fastload._formats.arrow.leaves import Kind, Node
from fastload._values.arrays import BYTE, Array, Int64s, offsets_of
from fastload._values.errors import FormatError
from fastload._values.ragged import Ragged, Strings, concatenated
from fastload._values.runs import expand_runs

# A view holds a string of up to this many bytes itself, after its length.
LONGEST_INLINE = 12

# Makes the error for a problem with the i-th of the rows that were asked for.
Blame = Callable[[int, str], FormatError]


class LeafWalk:
    """Starts at `counts[i]` rows from row `starts[i]` of piece `pieces[i]`. No count is 0."""

    def __init__(
        self, gatherer: Gatherer, pieces: Int64s, starts: Int64s, counts: Any, blame: Blame
    ) -> None:
        self.gatherer, self.blame = gatherer, blame
        self.leaf, self.table = gatherer.buffers.leaf, gatherer.buffers.table
        self.fill = gatherer.settings.fill.of(self.leaf.name)
        # `counts` is the integer 1 if every run is one element.
        self.pieces, self.starts, self.counts = pieces, starts, counts
        self.depth = 0
        # Which elements are in the runs, if some are null.
        self.present: Array | None = None
        # For each list that was passed: its offsets, or its size if it is an axis.
        self.trail: list[Int64s | int] = []
        # Whether each run still stands for one run of the last ragged axis, or of the rows.
        self.is_whole = True
        # The sources and positions of the runs, if views gave them.
        self.addresses: tuple[Int64s, Int64s] | None = None
        self.null_strings: Array | None = None

    @property
    def total(self) -> int:
        return len(self.starts) if isinstance(self.counts, int) else int(self.counts.sum())

    def descend(self, levels: int | None = None) -> None:
        """Go on to the values, or just past so many lists."""
        nodes, has_nulls = self.leaf.nodes, self.gatherer.buffers.has_nulls
        while len(self.trail) != levels:
            node = nodes[self.depth]
            if node.kind is Kind.NULL:
                self._keep(np.zeros(self.total, bool))
            elif has_nulls[self.depth]:
                self._drop_nulls()
            if self.depth == len(nodes) - 1:
                return
            if node.kind is Kind.DICTIONARY:
                self._look_up(node)
            elif node.is_list:
                self._enter(node)
            self.depth += 1

    def trim(self, skips: Int64s, counts: Int64s) -> None:
        """Keep a part of each run."""
        if len(skips) != len(self.starts) or (skips + counts > self.counts).any():
            raise self.blame(0, "a list has become shorter. The file changed while it was open.")
        self.starts, self.counts = self.starts + skips, counts

    def where(self, size: int) -> tuple[Int64s, Int64s]:
        """The source and position of each run, in a buffer whose elements have this size."""
        if self.addresses:
            return self.addresses
        table = self.table[self.depth]
        return table[SOURCE][self.pieces], table[POSITION][self.pieces] + self.starts * size

    @property
    def is_plain(self) -> bool:
        """Whether the runs are whole items, stored as the column has them."""
        last = self.leaf.nodes[-1]
        return self.is_whole and last.kind is Kind.NUMBER and last.dtype == self.leaf.column.dtype

    def values(self) -> Array:
        """The elements at the walk's end, with their nulls replaced."""
        node, dtype = self.leaf.nodes[-1], self.leaf.column.dtype
        if node.kind is Kind.BOOL:
            table = self.table[self.depth]
            values = self._bits(
                table[SOURCE], table[POSITION], self.pieces, self.starts, self.counts
            )
        else:
            values = self._elements(node).astype(dtype, copy=False)
        if self.present is None:
            return values
        fill = self.gatherer.settings.fill.number(self.leaf.name, dtype)
        if fill is None:
            raise self._null_error()
        filled = np.full(len(self.present), fill, dtype)
        filled[self.present] = values
        return filled

    def nested(self, values: Array, innermost: type[Ragged]) -> Any:
        """The column, from its items."""
        column: Any = values
        for offsets in reversed([level for level in self.trail if not isinstance(level, int)]):
            if column is not values:
                column = Ragged._trusted(column, offsets)
                continue
            column = innermost._trusted(values, offsets)
            if self.null_strings is not None and isinstance(self.fill, bytes):
                both = concatenated([column, Strings(self.fill, [0, len(self.fill)])])
                column = both[np.where(self.null_strings, len(column), np.arange(len(column)))]
        return column

    def item_count(self, rows: int) -> int:
        """How many of the column's items the walk's rows hold."""
        levels = [level for level in self.trail if not isinstance(level, int)]
        return int(levels[-1][-1]) if levels else rows

    def row_of(self, element: int) -> int:
        """Which of the rows an element of the current node belongs to, nulls included."""
        for level in reversed(self.trail):
            if isinstance(level, int):
                element //= max(1, level)
            else:
                element = int(level.searchsorted(element, "right")) - 1
        return element

    def _elements(self, node: Node) -> Array:
        return self.gatherer.items(node.dtype, *self.where(node.dtype.itemsize), self.counts)

    def _bits(
        self, sources: Int64s, positions: Int64s, pieces: Int64s, starts: Int64s, counts: Any
    ) -> Array:
        firsts = positions[pieces] + starts
        sizes = (firsts + counts + 7 >> 3) - (firsts >> 3)
        packed = self.gatherer.items(BYTE, sources[pieces], firsts >> 3, sizes)
        firsts = offsets_of(sizes)[:-1] * 8 + (firsts & 7)
        bits = np.unpackbits(packed, bitorder="little").view(bool)
        return bits[firsts if isinstance(counts, int) else expand_runs(firsts, counts)]

    def _drop_nulls(self) -> None:
        sources, positions = self.table[self.depth, NULLS_SOURCE : NULLS_POSITION + 1]
        some = sources[self.pieces] >= 0
        if some.any():
            counts = self.counts if isinstance(self.counts, int) else self.counts[some]
            valid = np.ones(self.total, bool)
            valid[some.repeat(self.counts)] = self._bits(
                sources, positions, self.pieces[some], self.starts[some], counts
            )
            if self.leaf.is_media and self.leaf.nodes[self.depth].is_string:
                self._require_bytes(valid)
            self._keep(valid)

    def _require_bytes(self, valid: Array) -> None:
        """An image that lies in a file of its own isn't missing, so a plain `fill` isn't enough."""
        name = self.leaf.name
        if not (valid.all() or self.gatherer.settings.fill.names(name)):
            raise self._error(
                valid,
                f"{label(name)} has only a path, and no bytes. Save the dataset again with its "
                f"files embedded, or make such rows empty with fill={{{name!r}: 0}}.",
            )

    def _keep(self, valid: Array) -> None:
        if valid.all():
            return
        self._split()
        self.pieces, self.starts = self.pieces[valid], self.starts[valid]
        if self.present is None:
            self.present = valid
        else:
            self.present[self.present.copy()] = valid

    def _split(self) -> None:
        """Make a run of each element."""
        self.is_whole = False
        if not isinstance(self.counts, int):
            self.pieces = self.pieces.repeat(self.counts)
            self.starts, self.counts = expand_runs(self.starts, self.counts), 1

    def _look_up(self, node: Node) -> None:
        indexes = self._elements(node).astype(np.int64)
        self._split()
        limits = self.table[self.depth + 1, LENGTH][self.pieces]
        self._require((indexes >= 0) & (indexes < limits), "an index outside its dictionary")
        self.starts = indexes

    def _enter(self, node: Node) -> None:
        """Step from lists to their items."""
        present = self.present
        if present is not None and self.fill is None:
            raise self._null_error()
        count = self.total
        if node.kind is Kind.LIST:
            lengths = self._follow_offsets(node)
        elif node.kind is Kind.VIEW:
            lengths = self._follow_views(node)
        else:
            size = node.size or 0
            lengths = np.broadcast_to(np.int64(size), count)
            self.starts = self.starts * size
            self.counts = np.full(len(self.starts), size) * self.counts
        if node.kind is Kind.LIST and node.size is not None:
            self._require(lengths == node.size, f"a list whose length isn't {node.size}")
        if not self.counts.all():
            filled = self.counts > 0
            self.pieces, self.starts = self.pieces[filled], self.starts[filled]
            self.counts = self.counts[filled]
            if self.addresses:
                self.addresses = self.addresses[0][filled], self.addresses[1][filled]
        if node.size is not None and not node.is_string:
            # A null list of one size is that many null items.
            count = count if present is None else len(present)
            self.gatherer.context.budget.require(count * node.size)
            self.trail.append(node.size if node.is_axis else np.arange(count + 1) * node.size)
            self.present = None if present is None else present.repeat(node.size)
            return
        if present is not None:
            lengths, stored = np.zeros(len(present), np.int64), lengths
            lengths[present] = stored
            self.null_strings = ~present if node.is_string else None
        self.trail.append(offsets_of(lengths))
        self.present, self.is_whole = None, True

    def _follow_offsets(self, node: Node) -> Int64s:
        """Move the runs to the items of their lists, and return each list's length."""
        counts, where = self.counts, self.where(node.dtype.itemsize)
        offsets = self.gatherer.items(node.dtype, *where, counts + 1).astype(np.int64, copy=False)
        if isinstance(counts, int):
            begins, ends = offsets[::2], offsets[1::2]
            firsts, lasts = begins, ends
        else:
            edges = offsets_of(counts + 1)
            begins, ends = np.delete(offsets, edges[1:] - 1), np.delete(offsets, edges[:-1])
            firsts, lasts = offsets[edges[:-1]], offsets[edges[1:] - 1]
        limits = self.table[self.depth + 1, LENGTH][self.pieces]
        limits = limits if isinstance(counts, int) else limits.repeat(counts)
        is_inside = (begins >= 0) & (begins <= ends) & (ends <= limits)
        self._require(is_inside, "offsets outside its values")
        self.starts, self.counts = firsts, lasts - firsts
        lengths: Int64s = self.counts if isinstance(counts, int) else ends - begins
        return lengths

    def _follow_views(self, node: Node) -> Int64s:
        views = self._elements(node).view("<i4").reshape(-1, 4).astype(np.int64)
        lengths, _, numbers, offsets = views.T
        self._split()
        sources, positions = self.where(node.dtype.itemsize)
        positions += node.dtype.itemsize - LONGEST_INLINE
        is_far = lengths > LONGEST_INLINE
        heap_counts = self.table[self.depth + 1, LENGTH][self.pieces]
        has_heap = (numbers >= 0) & (numbers < heap_counts) & (offsets >= 0)
        self._require((lengths >= 0) & (has_heap | ~is_far), "a view outside its buffers")
        buffers = self.gatherer.buffers
        if buffers.first_heaps is not None:
            heaps = buffers.heaps[:, (buffers.first_heaps[self.pieces] + numbers)[is_far]]
            fits = ~is_far
            fits[is_far] = (offsets + lengths)[is_far] <= heaps[2]
            self._require(fits, "a view outside its buffers")
            sources[is_far], positions[is_far] = heaps[0], heaps[1] + offsets[is_far]
        self.addresses = sources, positions
        self.counts = sizes = np.array(lengths, np.int64)
        return sizes

    def _require(self, holds: Array, fault: str) -> None:
        """`holds` has an entry for each element of the runs."""
        if not holds.all():
            raise self._error(holds, f"{label(self.leaf.name)} has {fault}. The file is damaged.")

    def _error(self, holds: Array, problem: str) -> FormatError:
        element = int(holds.argmin())
        if self.present is not None:
            element = int(np.flatnonzero(self.present)[element])
        return self.blame(self.row_of(element), problem)

    def _null_error(self) -> FormatError:
        assert self.present is not None
        problem = null_problem(self.leaf.name)
        return self.blame(self.row_of(int(self.present.argmin())), problem)
