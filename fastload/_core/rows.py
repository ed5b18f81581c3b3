"""`RowSource`, the interface of everything that has records, and the ways to ask for rows."""

from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from copy import copy
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Protocol, Self, TypeVar, cast

import numpy as np

from fastload._core.conversion import Output
from fastload._core.damage import Losses
from fastload._core.options import Budget
from fastload._core.schema import Columns, Name, Schema, label
from fastload._core.source import ByteSource, Location
from fastload._core.stage import StageContext
from fastload._kernels.memory import Recycler, allocate
from fastload._values.arrays import Array, Int64s, offsets_of, row_array
from fastload._values.lazy import lazy
from fastload._values.runs import copy_runs, divide_runs, expand_runs


class Runs:
    """`counts[i]` consecutive rows from each of `starts`. An integer is every run's count."""

    __slots__ = ("counts", "starts", "total")

    def __init__(self, starts: Int64s, counts: int | Int64s) -> None:
        self.starts, self.counts = starts, counts
        self.total = len(starts) * counts if isinstance(counts, int) else int(counts.sum())

    @classmethod
    def of(cls, ranges: Iterable[range]) -> "Runs":
        pairs = np.array([(each.start, len(each)) for each in ranges if each], np.int64)
        return cls(*pairs.reshape(-1, 2).T.copy())

    def __len__(self) -> int:
        return self.total

    @property
    def lengths(self) -> Int64s:
        return np.full(len(self.starts), self.counts, np.int64)


# Row numbers that are known to be in range.
Rows = range | Int64s | Runs
# Where rows go in their arrays: from this place on, or a place for each row (or each run).
Places = int | Int64s
Targets = dict[Name, Array]
# Documents are read about this many bytes at a time when only their lengths are wanted.
MEASURED_AT_A_TIME = 8 << 20


# For each source, what its `prefetch` gave for some rows.
Prefetched = dict["StoredRows", Any]


class DocumentParts(NamedTuple):
    """`counts[i]` values of document `rows[i]`, from value `skips[i]` on, for `places[i]`."""

    rows: Int64s
    skips: Int64s
    counts: Int64s
    places: Int64s

    def select(self, which: Array) -> "DocumentParts":
        return DocumentParts(*(each[which] for each in self))

    def without_empty(self) -> "DocumentParts":
        return self if self.counts.all() else self.select(self.counts > 0)


class Cursor(Protocol):
    """A source's place in files that can only be read from front to back."""

    def finish(self) -> None:
        """Read the current file to its end, which is where its checksum is."""


AnyCursor = TypeVar("AnyCursor", bound=Cursor)


class Cursors:
    """Each source's cursor, for reads whose rows ascend. One thread uses it at a time.

    With several `threads`, the reads will go on through the files, so later ones are begun early.
    With `lanes`, they ascend in several places at once, which only row groups allow.
    """

    def __init__(self, threads: int = 1, lanes: bool = False) -> None:
        self.threads, self.lanes = threads, lanes
        self.cursors: dict[RowSource, Cursor] = {}

    def of(self, source: "RowSource", make: Callable[[], AnyCursor]) -> AnyCursor:
        if source not in self.cursors:
            self.cursors[source] = make()
        return cast(AnyCursor, self.cursors[source])

    def finish(self) -> None:
        for cursor in self.cursors.values():
            cursor.finish()


@dataclass(slots=True)
class Context:
    """What holds for the whole of one read."""

    budget: Budget
    threads: int | None = None
    recycler: Recycler | None = None
    # Whether the caller gave the targets, so that their pages have been written to before.
    used: bool = False
    # What has been fetched ahead for it, if anything.
    prefetched: Sequence[Prefetched] = ()
    # If rows come in ascending order, streams are read with this and needn't be unpacked.
    cursors: Cursors | None = None
    progress: Callable[[float], object] | None = None
    stages: StageContext | None = None
    # If the rows are those of several batches, where each starts, then their number. A padded
    # column whose width varies then comes as a list, with an array for each batch.
    cuts: list[int] | None = None
    # Whether the records' lengths will be, or have been, relied on to stay the same.
    measures: bool = False
    # Whether the rows were chosen to fit `max_tokens`, by lengths that were measured before.
    fits_budget: bool = False


class RowSource:
    """Records by row number: a table of files, arrays in memory, or a view of `parents`."""

    schema: Schema
    # The number of records, once it is known.
    count: int | None = None
    parents: tuple["RowSource", ...] = ()
    # Whether it is one record that is loaded without a record axis.
    scalar = False
    # The bytes that a record takes at least. The first read works them out.
    least_size: int | None = None
    # The name of each label, if it stores some.
    classes: list[str] | None = None
    # Whether each record is its parents' own values, so that they can convert and measure it.
    passes_records_on = False

    def index(self) -> int:
        """Make every record countable and addressable, and return their number."""
        assert self.count is not None
        return self.count

    def count_through(self, rows: range, context: Context) -> int:
        """The number of records, or `rows.stop` if there are more. Earlier rows won't be read.

        A source that has no index yet may find that out with a cursor, which `prefetch` then uses.
        """
        return min(self.index(), rows.stop)

    def read(self, rows: Rows, targets: Targets, places: Places, context: Context) -> Columns:
        """Put these rows' dense columns at `places` of `targets`, and return the ragged ones."""
        raise NotImplementedError

    def asks(self, rows: Rows) -> Iterator[tuple["RowSource", Rows]]:
        """The rows of its parents that these rows are made of."""
        return ((parent, rows) for parent in self.parents)

    def only(self, names: Collection[Name]) -> "RowSource":
        """The same records, with no more than these columns."""
        raise NotImplementedError

    def provenance(self) -> object:
        """Equal for two sources that give the same stored values, under whatever names."""
        if len(self.parents) == 1 and self.signature() == self.parents[0].signature():
            return self.parents[0].provenance()
        theirs = [parent.provenance() for parent in self.parents]
        return (self.signature(), theirs) if theirs else id(self)

    def signature(self) -> str:
        """For batch state: each view as `kind(arguments)`, never a path. Files have none."""
        return "".join([parent.signature() for parent in self.parents])

    def lengths(self, rows: Rows, context: Context) -> Int64s:
        """The values in each of these documents. Every field is ragged, and all must agree."""
        rows = listed(rows, 0)[0] if isinstance(rows, Runs) else rows
        lengths = np.empty(len(rows), np.int64)
        most = MEASURED_AT_A_TIME // self.record_size() + 1
        for at in range(0, len(rows), most):
            some = rows[at : at + most]
            each = {k: column.lengths for k, column in self._whole(some, context).items()}
            lengths[at : at + most] = agreed_lengths(self, some, each)
        return lengths

    def read_parts(self, parts: DocumentParts, targets: Targets, context: Context) -> None:
        """Put parts of documents at their places.

        Each field's target is contiguous, and its first axis counts values. `lengths` has been
        asked for each of these documents before.
        """
        rows, which = np.unique(parts.rows, return_inverse=True)
        for name, column in self._whole(rows, context).items():
            starts = column.offsets[which] + parts.skips
            copy_runs(column.values, starts, parts.counts, targets[name], parts.places)

    def _whole(self, rows: Rows, context: Context) -> Columns:
        """Documents that are soon dropped again, so that they spend none of the result's budget."""
        # A document's random choices are its own, in whichever rows its parts lie.
        outer = context.stages or StageContext(seed=0)
        stages = StageContext(outer.seed, outer.epoch, listed(rows, 0)[0])
        own = replace(context, budget=replace(context.budget), stages=stages)
        return take(self, rows, replace(own, used=False, measures=True))

    def load(self, out: Targets, context: Context) -> Columns:
        """Every record, in one pass."""
        return take(self, range(self.index()), context, out)

    def location(self, row: int) -> Location | None:
        """Where a record is stored."""
        for parent, rows in self.asks(np.array([row], np.int64)):
            return parent.location(int(listed(rows, 0)[0][0]))
        return None

    def key_of(self, row: int) -> str | None:
        """A record's key for an error message, in a format whose records have keys."""
        for parent, rows in self.asks(np.array([row], np.int64)):
            return parent.key_of(int(listed(rows, 0)[0][0]))
        return None

    def edges(self) -> Int64s:
        """The rows at which a file starts, then their number. No window spans an edge."""
        return np.array([0, self.index()], np.int64)

    def record_size(self) -> int:
        """About the bytes of a record, unconverted. A block shuffle's order relies on it."""
        return max(parent.record_size() for parent in self.parents)

    def lineage(self) -> Iterator["RowSource"]:
        """This source, and all that it is made of."""
        yield self
        for parent in self.parents:
            yield from parent.lineage()

    def with_parents(self, parents: Iterable["RowSource"]) -> Self:
        """A view that does the same to other sources, which have as many records."""
        view = copy(self)
        view.parents = tuple(parents)
        view.least_size = None
        return view

    def files(self) -> list[ByteSource]:
        """The byte sources that the records are read from, in order."""
        return [file for table in self.tables() for file in table.sources]

    def tables(self) -> list["StoredRows"]:
        """The sources below this one that read files."""
        return [*dict.fromkeys(table for parent in self.parents for table in parent.tables())]

    def new_bytes(self, count: int, out: Targets) -> int:
        """The least that this many records take, besides what goes to `out`."""
        return count * sum([c.least_size for name, c in self.schema.items() if name not in out])


class SameRows(RowSource):
    """A source whose record i is made of its one parent's record i."""

    def __init__(self, parent: RowSource) -> None:
        self.parents = (parent,)
        self.count = parent.index()

    def edges(self) -> Int64s:
        return self.parents[0].edges()

    def load(self, out: Targets, context: Context) -> Columns:
        """The rows ascend, so a compressed parent is streamed and needs no copy."""
        cursors = context.cursors = Cursors()
        columns = super().load(out, context)
        cursors.finish()
        return columns


class StoredRows(RowSource):
    """Records as they are stored. A format gives these, and `plan` makes one ready to be read.

    A subclass sets `columns` and `sources`, and has `read` and `record_size`. The rest is optional.
    """

    # The columns as they are stored. `schema` has those that are read, as they are converted.
    columns: Schema
    outputs: Sequence[Output] = ()
    sources: Sequence[ByteSource] = ()
    # What `on_error="skip"` has left out of each file.
    losses: Sequence[Losses] = ()
    # The options that the files were opened with, as text for the keys of the cache.
    opened_with: str | None = None

    def plan(self, outputs: Sequence[Output]) -> Self:
        """The same records, read as these outputs. All that a read can know ahead is done here."""
        planned = object.__new__(type(self))
        planned.__dict__ = {**vars(self), "outputs": outputs, "least_size": None}
        planned.schema = {output.name: output.result for output in outputs}
        return planned

    def only(self, names: Collection[Name]) -> RowSource:
        return self.plan([output for output in self.outputs if output.name in names])

    def tables(self) -> list["StoredRows"]:
        return [self] if self.sources else super().tables()

    def provenance(self) -> object:
        # Every plan of a table shares its `columns`.
        stored = [each.provenance() for each in self.sources] or id(self.columns)
        return stored, [output.field for output in self.outputs]

    @property
    def indexes_lengths(self) -> bool:
        """Whether it has a `lengths` of its own, which needn't read the values."""
        return type(self).lengths is not RowSource.lengths

    def in_place(self) -> bool:
        """Whether any rows can be read where they lie, so that fetching ahead would only copy."""
        return True

    def group_edges(self) -> Int64s | None:
        """As `edges`, for the groups of rows that can only be decoded from their start, if any."""
        return None

    def streams(self) -> bool:
        """Whether rows in ascending order are best read with the context's cursors."""
        return False

    @lazy
    def in_flight(self) -> int:
        """How many reads should be under way at once. It is more than 1 where each has to wait."""
        return max((each.in_flight for each in self.sources), default=1)

    def prefetch(self, rows: Rows, context: Context, scattered: bool) -> object | None:
        """Bring these rows closer. Their reads will find the result in their context.

        `scattered` rows come from all over the files, whose other rows will be wanted later.
        """
        return None

    def can_defer_index(self) -> bool:
        """Whether `index` would fetch every byte, though `count_through` can do without it."""
        return False

    def make_repeatable(self) -> None:
        """Copy any pipes, which can be read only once."""

    def close(self) -> None:
        for each in self.sources:
            each.close()


def prefetch(
    source: RowSource, rows: Rows, context: Context, scattered: bool = False
) -> Prefetched:
    """Have each of a source's tables fetch what these rows need of it."""
    wanted: dict[StoredRows, list[Rows]] = {}
    requests = [(source, rows)]
    for each, some in requests:
        requests += each.asks(some)
        if isinstance(each, StoredRows) and not each.parents and len(some):
            wanted.setdefault(each, []).append(some)
    return {
        table: table.prefetch(_together(several), context, scattered)
        for table, several in wanted.items()
    }


def _together(requests: list[Rows]) -> Rows:
    if len(requests) == 1:
        return requests[0]
    runs = [each if isinstance(each, Runs) else Runs(row_array(each), 1) for each in requests]
    starts = np.concatenate([each.starts for each in runs])
    return Runs(starts, np.concatenate([each.lengths for each in runs]))


def take(source: RowSource, rows: Rows, context: Context, out: Targets | None = None) -> Columns:
    """These rows as columns: those of `out`, and otherwise new ones."""
    count, budget, schema = len(rows), context.budget, source.schema
    if source.least_size is None:
        source.least_size = source.new_bytes(1, {})
    size = source.new_bytes(count, out) if out else count * source.least_size
    if budget.spent + size > budget.limit:
        budget.require(size)
    try:
        targets = allocate(schema, count, context.recycler, out)
    except (MemoryError, ValueError, OverflowError) as error:
        raise budget.error(size, f"numpy can't make that array ({error})") from None
    budget.spent += size
    ragged = source.read(rows, targets, 0, context)
    if not (ragged or out):
        return targets
    return {name: ragged[name] if name in ragged else targets[name] for name in schema}


def agreed_lengths(source: RowSource, rows: Rows, lengths: dict[Name, Int64s]) -> Int64s:
    """The lengths of these documents, which must be the same in each field."""
    (first, expected), *others = lengths.items()
    for name, found in others:
        if (found != expected).any():
            at = int((found != expected).argmax())
            row = row_at(rows, 0, at)
            problem = (
                f"{label(name)} has {found[at]:,} values, but {label(first)} has "
                f"{expected[at]:,}. Fields that are packed together must have equal lengths."
            )
            location = source.location(row)
            raise location.error(problem) if location else ValueError(f"record {row}: {problem}")
    return expected


def too_long(source: RowSource, row: int, length: int, limit: str) -> ValueError:
    """The error for a record that is longer than a call allows. `limit` says what that is."""
    problem = f"row {row:,} has {length:,} values, but {limit}"
    location = source.location(row)
    return location.error(problem) if location else ValueError(problem)


def listed(rows: Rows, places: Places) -> tuple[Int64s, Places]:
    """The same request, with a number for each row."""
    if not isinstance(rows, Runs):
        return row_array(rows), places
    lengths = rows.lengths
    spread = places if isinstance(places, int) else expand_runs(places, lengths)
    return expand_runs(rows.starts, lengths), spread


def each_place(rows: Rows, places: Places) -> tuple[Int64s, Int64s]:
    """The same request, with a number and a place for each row."""
    rows, places = listed(rows, places)
    if isinstance(places, int):
        return rows, np.arange(places, places + len(rows), dtype=np.int64)
    return rows, places


def pieces(rows: Rows, places: Places, most: int) -> Iterator[tuple[Rows, Places]]:
    """The same request, in pieces of about `most` rows."""
    if len(rows) <= most:
        yield rows, places
    elif not isinstance(rows, Runs):
        for at in range(0, len(rows), most):
            some = slice(at, at + most)
            yield rows[some], places + at if isinstance(places, int) else places[some]
    else:
        lengths = rows.lengths
        firsts = places + offsets_of(lengths)[:-1] if isinstance(places, int) else places
        runs, skips, counts, bounds = divide_runs(lengths, most)
        parts = (rows.starts[runs] + skips, counts, firsts[runs] + skips)
        split = (np.split(each, bounds) for each in parts)
        yield from (
            (Runs(start, length), first) for start, length, first in zip(*split, strict=True)
        )


def row_at(rows: Rows, places: Places, place: int) -> int:
    """The row that a request puts at `place`."""
    if isinstance(rows, Runs):
        rows, places = listed(rows, places)
    return int(rows[place - places if isinstance(places, int) else (places == place).argmax()])
