"""An epoch in order over remote files that have no index yet, cut from the shards as they come.

It gives the batches that the index would, and finds out where the epoch ends by getting there.
"""

from collections.abc import Iterator, Sequence
from contextlib import closing
from itertools import chain, islice
from typing import Any

import numpy as np

from fastload._batching.order import share
from fastload._core.damage import STRICT
from fastload._core.options import Budget
from fastload._core.rows import RowSource
from fastload._core.schedule import Step
from fastload._kernels.builder import Builder
from fastload._kernels.executor import ANY_TIME, Executor
from fastload._storage.scanning import scanning
from fastload._tables.framed import VariableTable
from fastload._tables.shards import Frames
from fastload._values.ragged import Ragged, Strings


def can_wait(parts: Sequence[RowSource]) -> VariableTable | None:
    """The only table, if scanning it would mean fetching it, and nothing needs that yet."""
    table = parts[0]
    if len(parts) == 1 and isinstance(table, VariableTable) and table.in_flight > 1:
        # Under "skip", `open` has to say what was left out.
        return None if table.scans or table.settings.skip else table
    return None


class UnscannedEpoch:
    """Its steps have the records themselves in place of their rows."""

    def __init__(
        self, table: VariableTable, bare: bool, step: int, drop_last: bool, rank: int, ranks: int
    ) -> None:
        self.table, self.bare, self.step = table, bare, step
        self._groups = _groups(_frames(table, ranks > 1), step, drop_last)
        self._share = (rank, ranks)

    def steps(self) -> Iterator[tuple[Step, Sequence[Any]]]:
        position, upcoming = 0, next(self._groups, None)
        while group := upcoming:
            upcoming = next(self._groups, None)
            mine = share(sum(len(frames.ids) for frames in group), *self._share)
            parts: Any = _within(group, mine)
            yield Step(position + mine.start, parts, position + self.step if upcoming else None), ()
            position += self.step

    def read(self, parts: Any, *_: object) -> Any:
        """Decode a step's records."""
        table, count = self.table, sum(len(frames.ids) for frames in parts)
        budget = Budget(table.settings.limit, table.sources[0].path)
        builder = Builder(table.schema, {}, budget, count)
        table.put((parts, STRICT), builder, 1, ANY_TIME)
        columns = builder.finish(Ragged, Strings)
        return columns.popitem()[1] if self.bare else {name: columns[name] for name in table.schema}


def _frames(table: VariableTable, shared: bool) -> Iterator[Frames]:
    def begun(k: int, _: object) -> Iterator[Frames]:
        # Asking for a second chunk sets the shard's stream reading ahead.
        chunks = (frames for (parts, _), *_ in table.chunks(range(k, k + 1)) for frames in parts)
        return chain([*islice(chunks, 2)], chunks)

    ahead = max(1, table.scan_threads() // 2)
    # Every rank has to pass over every record, so those of one machine share what they fetch.
    with (
        scanning(table.sources if shared else (), quiet=True),
        closing(Executor(range(len(table.sources)), begun, ahead, ahead, False)) as shards,
    ):
        yield from chain.from_iterable(shards)


def _groups(chunks: Iterator[Frames], size: int, drop_last: bool) -> Iterator[list[Frames]]:
    """The same records, `size` at a time."""
    group: list[Frames] = []
    wanted = size
    for frames in chunks:
        done = 0
        while done < len(frames.ids):
            group += _within([frames], range(done, done + wanted))
            done, wanted = done + len(group[-1].ids), wanted - len(group[-1].ids)
            if not wanted:
                yield group
                group, wanted = [], size
    if group and not drop_last:
        yield group


def _within(group: list[Frames], rows: range) -> list[Frames]:
    """Some consecutive records of a group, each part with only its own bytes."""
    parts, first = [], 0
    for frames in group:
        start, stop = max(0, rows.start - first), min(len(frames.ids), rows.stop - first)
        parts += [_sliced(frames, start, stop)] if start < stop else []
        first += len(frames.ids)
    return parts


def _sliced(frames: Frames, start: int, stop: int) -> Frames:
    base, ends = frames.starts[start], frames.ends[start:stop]
    data, starts = frames.data[base : ends[-1]], frames.starts[start:stop] - base
    ids = np.arange(stop - start)
    return Frames(data, starts, ends - base, ids, lambda k: frames.place(start + k))
