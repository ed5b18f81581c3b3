"""Row sources joined side by side, or end to end."""

from collections.abc import Collection, Iterator, Sequence

import numpy as np

from fastload._engine.rows import Context, Places, Rows, RowSource, Runs, Targets, listed
from fastload._engine.schema import Columns, Name, label
from fastload._engine.stream import load_streams
from fastload._kernels.locate import Locator, Ranges
from fastload._values.arrays import Int64s, offsets_of
from fastload._values.errors import FormatError
from fastload._values.ragged import concatenated
from fastload._values.runs import expand_runs


class Beside(RowSource):
    """Columns that are stored apart, in the order of `names`."""

    def __init__(self, parents: Sequence[RowSource], names: Collection[Name]) -> None:
        self.parents = tuple(parents)
        schema = {name: column for parent in parents for name, column in parent.schema.items()}
        self.schema = {name: schema[name] for name in names}

    def index(self) -> int:
        self.count = equal_length(self.parents, [parent.index() for parent in self.parents])
        return self.count

    def read(self, rows: Rows, targets: Targets, places: Places, context: Context) -> Columns:
        ragged: Columns = {}
        for parent in self.parents:
            ragged |= parent.read(rows, targets, places, context)
        return ragged

    def only(self, names: Collection[Name]) -> RowSource:
        kept = [parent.only(names) for parent in self.parents if parent.schema.keys() & names]
        return Beside(kept, [name for name in self.schema if name in names])

    def edges(self) -> Int64s:
        return np.unique(np.concatenate([parent.edges() for parent in self.parents]))

    def record_size(self) -> int:
        return sum(parent.record_size() for parent in self.parents)


def equal_length(sources: Sequence[RowSource], counts: Sequence[int]) -> int:
    for source, count in zip(sources, counts, strict=True):
        if count != counts[0]:
            odd, first = (label(next(iter(each.schema))) for each in (source, sources[0]))
            raise FormatError(
                f"{odd} has {count:,} records, but {first} has {counts[0]:,}. "
                "Columns must have equal lengths.",
                next((table.sources[0].path for table in source.tables()), None),
            )
    return counts[0]


class Shared(RowSource):
    """Rows that each come from one of several parents, which have one schema."""

    def divide(self, rows: Rows) -> Ranges:
        """As a sorting `Locator.locate`, with parents for shards and their rows for bytes."""
        raise NotImplementedError

    def _shares(self, rows: Rows) -> Iterator[tuple[RowSource, Rows, Int64s]]:
        """Each parent's rows, and where they (or their runs) stand in `rows`."""
        found = self.divide(rows)
        parents, starts, places = np.broadcast_arrays(found.shards, found.positions, found.places)
        if isinstance(found.places, int):
            places = offsets_of(found.counts + 0 * starts)[:-1]
        bounds = [0, *(np.flatnonzero(np.diff(parents)) + 1).tolist(), len(parents)]
        for k, some in enumerate(map(slice, bounds[:-1], bounds[1:]) if len(rows) else ()):
            counts = found.counts if isinstance(found.counts, int) else found.counts[some]
            own = (
                starts[some]
                if isinstance(counts, int) and counts == 1
                else Runs(starts[some], counts)
            )
            yield self.parents[parents[bounds[k]]], own, places[some]

    def asks(self, rows: Rows) -> Iterator[tuple[RowSource, Rows]]:
        return ((parent, own) for parent, own, _ in self._shares(rows))

    def read(self, rows: Rows, targets: Targets, places: Places, context: Context) -> Columns:
        if not isinstance(places, int):
            rows, places = listed(rows, places)
        parts, order = [], []
        for parent, own, at in self._shares(rows):
            there: Places = places + at if isinstance(places, int) else places[at]
            if isinstance(own, Runs) and len(at) == 1:
                own, there = range(own.starts[0], own.starts[0] + len(own)), int(there[0])  # type: ignore[index]
            if ragged := parent.read(own, targets, there, context):
                parts.append(ragged)
                order.append(at if isinstance(own, np.ndarray) else expand_runs(at, _lengths(own)))
        if not parts:
            return {} if len(rows) else self.parents[0].read(rows, targets, places, context)
        back = np.argsort(np.concatenate(order))
        return {name: concatenated([part[name] for part in parts])[back] for name in parts[0]}


def _lengths(rows: range | Runs) -> Int64s:
    return rows.lengths if isinstance(rows, Runs) else np.array([len(rows)], np.int64)


class Chain(Shared):
    """Parents end to end."""

    def __init__(self, parents: Sequence[RowSource]) -> None:
        self.parents, self.schema = tuple(parents), parents[0].schema

    def index(self) -> int:
        if self.count is None:
            starts = offsets_of(np.array([parent.index() for parent in self.parents], np.int64))
            self.locator, self.count = Locator(starts), int(starts[-1])
        return self.count

    def divide(self, rows: Rows) -> Ranges:
        stepped = isinstance(rows, range) and rows.step != 1
        return self.locator.locate(listed(rows, 0)[0] if stepped else rows, 0, True)

    def only(self, names: Collection[Name]) -> RowSource:
        return Chain([parent.only(names) for parent in self.parents])

    def load(self, out: Targets, context: Context) -> Columns:
        if any(table.must_stream() for table in self.tables()):
            return load_streams(self.tables(), out, context)
        return super().load(out, context)

    def edges(self) -> Int64s:
        each = zip(self.parents, self.locator.starts, strict=False)
        return np.concatenate([parent.edges() + start for parent, start in each])
