"""Where a table's records end up: one store for each output, and one for each ragged axis."""

from collections.abc import Callable, Mapping, Sequence
from math import prod
from typing import Any

import numpy as np

from fastload._engine.descriptions import Cells, Name, Place
from fastload._engine.parts import item_span
from fastload._engine.recipes import Output
from fastload._engine.store import Budget, GivenStore, Store
from fastload._engine.threads import Turn
from fastload._kernels import gather
from fastload._kernels.origin import Origin
from fastload._values.arrays import Array, DType, Int64s, raw_bytes
from fastload._values.errors import CheckError
from fastload._values.ragged import nest

OFFSET: DType = np.dtype(np.int64)


class Sink:
    def __init__(
        self,
        outputs: Sequence[Output],
        budget: Budget,
        expected: int | None = None,
        out: Mapping[Name, Array] | None = None,
    ) -> None:
        self.outputs, self.budget, self.expected, self.count = outputs, budget, expected, 0
        self.has_out = False
        self.values: list[Store] = []
        # The offsets of each output's ragged axes, outermost first.
        self.levels: list[list[Store]] = []
        # The bytes that a record takes at least, and those of them that aren't in `out`.
        self.record_size = self.new_bytes = 0
        for output in outputs:
            depth, shape = output.column.depth, output.column.shape
            if out and output.name in out:
                self.values.append(GivenStore(out[output.name], str(output)))
                self.has_out = True
            else:
                self.values.append(Store(output.dtype, shape, budget, None if depth else expected))
                self.new_bytes += output.least_size
            self.record_size += output.least_size
            self.levels.append([])
            for level in range(depth):
                count = None if level or expected is None else expected + 1
                self.levels[-1].append(Store(OFFSET, (), budget, count))

    def reserve(self, count: int, fraction: float) -> tuple[int, list[Array]]:
        """Room for `count` dense records: the first's number, and an array for each output."""
        self.count += count
        return self.count - count, [store.reserve(count, fraction) for store in self.values]

    def put(
        self,
        count: int,
        columns: Sequence[Cells],
        place: Callable[[int], Place | None],
        fraction: float,
        turn: Turn,
    ) -> None:
        """Add decoded records. Only making room waits for the turn; the copying is parallel."""
        with turn:
            self.count += count
            if self.expected:
                fraction = self.count / self.expected
            slots = {
                k: self._room(k, count, cells.levels, fraction)
                for k, cells in enumerate(columns)
                if not (count == self.expected and self._adopt(k, count, cells))
            }
        jobs = {}
        for k, (_, target) in slots.items():
            if job := self._move(k, columns[k], target):
                jobs[k] = job
        if not jobs or gather.run([*jobs.values()]):
            return
        failures = []
        for k, job in jobs.items():
            for _, index, value in job.failures():
                size = prod(self.outputs[k].column.shape)
                row = index // size
                for offsets in reversed(columns[k].levels):
                    row = int(offsets.searchsorted(row, "right")) - 1
                failures.append((row, k, slots[k][0] * size + index, value))
        row, k, index, value = min(failures)
        raise self.outputs[k].failure(index, value, place(row))

    def _adopt(self, k: int, count: int, cells: Cells) -> bool:
        """Keep all of output k where it was decoded, if it can be. That is much less Python."""
        fits = cells.spare and not cells.levels and self.outputs[k].keeps(cells.dtype)
        return fits and self.values[k].adopt(count, cells.data)

    def _move(self, k: int, cells: Cells, target: Array) -> gather.Job | None:
        """Fill output k's `target`, or return the job that will."""
        data = cells.data
        if cells.unpack:
            direct = self.outputs[k].keeps(cells.dtype) and target.flags.c_contiguous
            data = target if direct else np.empty(target.shape, cells.dtype)
            cells.unpack(cells.data, raw_bytes(data))
            if direct:
                return None
        route = item_span(self.outputs[k], cells.dtype).route([target])
        return gather.Job(route, Origin.of_memory(data), cells.positions, cells.counts, 0)

    def _room(
        self, k: int, count: int, levels: Sequence[Int64s], fraction: float
    ) -> tuple[int, Array]:
        """Store output k's offsets. Return the number of its next item, and room for the items."""
        values = self.values[k]
        if levels:
            stores = self.levels[k]
            bases = [max(0, store.length - 1) for store in stores[1:]] + [values.length]
            for store, offsets, base in zip(stores, levels, bases, strict=True):
                new = offsets[1:] if store.length else offsets
                np.add(new, base, out=store.reserve(len(new), fraction))
            count = int(levels[-1][-1])
        return values.length, values.reserve(count, fraction)

    def absorb(self, other: "Sink", fraction: float, turn: Turn) -> None:
        """Move in the records of a sink that was filled out of turn from the same budget."""
        if not other.count:
            return
        levels = [[store.finish() for store in stores] for stores in other.levels]
        with turn:
            self.count += other.count
            self.budget.spent -= sum(s.length * s.row_size for s in other._stores())
            slots = [self._room(k, other.count, each, fraction) for k, each in enumerate(levels)]
        for store, (_, target) in zip(other.values, slots, strict=True):
            store.drain_into(target)

    def renumbered(self, error: CheckError) -> CheckError:
        """An error from a sink whose records come right after this one's."""
        k = [output.name for output in self.outputs].index(error._field)
        before = self.values[k].length * prod(self.outputs[k].column.shape)
        return CheckError(before + error.index, error.value, error._message)

    def _stores(self) -> list[Store]:
        return [*self.values, *(store for stores in self.levels for store in stores)]

    def finish(self) -> dict[Name, Any]:
        columns = {}
        for output, values, stores in zip(self.outputs, self.values, self.levels, strict=True):
            columns[output.name] = column = values.finish()
            if stores:
                levels = [s.finish() if s.length else np.zeros(1, OFFSET) for s in stores]
                columns[output.name] = nest(levels, column, output.column.is_bytes)
        return columns
