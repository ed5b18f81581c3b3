"""Row sources that are made of others: what they share, and joins side by side or end to end."""

from collections.abc import Collection, Iterable, Iterator, Sequence
from itertools import accumulate, pairwise
from typing import Self

import numpy as np

from fastload._core.rows import (
    Context,
    DocumentParts,
    Places,
    Rows,
    RowSource,
    Runs,
    StoredRows,
    Targets,
    agreed_lengths,
    listed,
)
from fastload._core.schema import Columns, Name, label, merged
from fastload._kernels.locate import Locator
from fastload._tables.stream import StreamingTable, load_streams
from fastload._values.arrays import Int64s
from fastload._values.errors import CheckError, FormatError


class Composite(RowSource):
    """A source whose columns are its parents', under the same names."""

    # Each read into `out` asks for the tables, and there may be thousands of parents to visit.
    _tables: list[StoredRows] | None = None

    def tables(self) -> list[StoredRows]:
        if self._tables is None:
            self._tables = super().tables()
        return self._tables

    def with_parents(self, parents: Iterable[RowSource]) -> Self:
        view = super().with_parents(parents)
        view._tables = None
        return view

    def only(self, names: Collection[Name]) -> RowSource:
        # A copy keeps its rows, even if they were worked out from a column that is now left out.
        view = self.with_parents(p.only(names) for p in self.parents if p.schema.keys() & names)
        view.schema = {name: column for name, column in self.schema.items() if name in names}
        return view

    def signature_with(self, kind: str, *arguments: object) -> str:
        """A view's signature: its own part, and then those of its parents."""
        own = ", ".join(map(str, arguments))
        theirs = [parent.signature() for parent in self.parents]
        return f"{kind}({own})" + (f" of [{'; '.join(theirs)}]" if any(theirs) else "")


class SideBySide(Composite):
    """Columns that are stored apart, in the order of `names`."""

    passes_records_on = True

    def __init__(self, parents: Sequence[RowSource], names: Collection[Name]) -> None:
        self.parents = tuple(parents)
        schema = {name: column for parent in parents for name, column in parent.schema.items()}
        self.schema = {name: schema[name] for name in names}

    def index(self) -> int:
        if self.count is None:
            self.count = equal_length(self.parents, [parent.index() for parent in self.parents])
        return self.count

    def read(self, rows: Rows, targets: Targets, places: Places, context: Context) -> Columns:
        ragged: Columns = {}
        for parent in self.parents:
            ragged |= parent.read(rows, targets, places, context)
        return ragged

    def lengths(self, rows: Rows, context: Context) -> Int64s:
        each = {next(iter(parent.schema)): parent.lengths(rows, context) for parent in self.parents}
        return agreed_lengths(self, rows, each)

    def read_parts(self, parts: DocumentParts, targets: Targets, context: Context) -> None:
        for parent in self.parents:
            own = {name: targets[name] for name in parent.schema}
            parent.read_parts(parts, own, context)

    def edges(self) -> Int64s:
        # Even without records there is a start and an end.
        return np.append(0, np.unique(np.concatenate([p.edges()[1:] for p in self.parents])))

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


class Chain(Composite):
    """Parents end to end, which have one schema. A read visits only those that it needs."""

    passes_records_on = True

    def __init__(self, parents: Sequence[RowSource]) -> None:
        self.parents, self.schema = tuple(parents), parents[0].schema

    def index(self) -> int:
        if self.count is None:
            starts = [0, *accumulate(parent.index() for parent in self.parents)]
            if starts[-1] >= 2**63:
                raise ValueError(f"{starts[-1]:,} records are more than an int64 can count")
            self.locator = Locator(np.array(starts, np.int64))
            self.count = starts[-1]
        return self.count

    def _shares(self, rows: Rows, places: Places) -> Iterator[tuple[RowSource, Rows, Int64s]]:
        """The parents that hold these rows, each with its own rows and their places."""
        if isinstance(rows, range) and (rows.step != 1 or not isinstance(places, int)):
            rows = listed(rows, 0)[0]
        # Here the locator's shards are parents, and its bytes are their rows.
        found = self.locator.locate(rows, places, True)
        parents, starts, counts = found.shards, found.positions, found.counts
        if not len(parents):
            return
        bounds = (np.flatnonzero(parents[1:] != parents[:-1]) + 1).tolist()
        for first, stop in pairwise([0, *bounds, len(parents)]):
            own = starts[first:stop]
            if not isinstance(counts, int):
                own = Runs(own, counts[first:stop])
            yield self.parents[parents[first]], own, found.places[first:stop]

    def asks(self, rows: Rows) -> Iterator[tuple[RowSource, Rows]]:
        return ((parent, own) for parent, own, _ in self._shares(rows, 0))

    def read(self, rows: Rows, targets: Targets, places: Places, context: Context) -> Columns:
        if not len(rows):
            return self.parents[0].read(range(0), targets, 0, context)
        parts, filled, failed = [], [], []
        for parent, own, there in self._shares(rows, places):
            some, at = _plainest(own, there)
            try:
                ragged = parent.read(some, targets, at, context)
            except CheckError as error:
                failed.append(error)  # A later parent may fill an earlier place.
                continue
            if ragged:
                parts.append(ragged)
                filled.append(listed(own, there)[1])
        if failed:
            raise min(failed, key=lambda error: error.index)
        if not parts or (len(parts) == 1 and isinstance(rows, range) and rows.step == 1):
            return parts[0] if parts else {}
        # Ragged records come back parent by parent. Their places tell which is which.
        order = np.concatenate(filled).argsort()
        if not isinstance(places, int):
            order = order[np.argsort(np.argsort(listed(rows, places)[1]))]
        return {k: merged(self.schema[k], [part[k] for part in parts])[order] for k in parts[0]}

    def lengths(self, rows: Rows, context: Context) -> Int64s:
        lengths = np.empty(len(rows), np.int64)
        for parent, own, there in self._shares(listed(rows, 0)[0], 0):
            lengths[there] = parent.lengths(own, context)
        return lengths

    def read_parts(self, parts: DocumentParts, targets: Targets, context: Context) -> None:
        for parent, own, some in self._shares(parts.rows, 0):
            parent.read_parts(parts.select(some)._replace(rows=listed(own, 0)[0]), targets, context)

    def load(self, out: Targets, context: Context) -> Columns:
        tables = [parent for parent in self.parents if isinstance(parent, StreamingTable)]
        if len(tables) == len(self.parents) and any(table.must_stream() for table in tables):
            return load_streams(tables, out, context)
        return super().load(out, context)

    def edges(self) -> Int64s:
        each = zip(self.parents, self.locator.starts, strict=False)
        return np.concatenate([parent.edges() + start for parent, start in each])


def _plainest(rows: Rows, places: Int64s) -> tuple[Rows, Places]:
    """One run as a range, which a file reads ahead for."""
    if isinstance(rows, Runs) and len(places) == 1:
        return range(rows.starts[0], rows.starts[0] + len(rows)), int(places[0])
    return rows, places
