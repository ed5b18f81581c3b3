"""`Format` says which files are its own, and its `Reader` turns them into row sources.

docs/architecture.md shows how to add one.
"""

from collections.abc import Callable, Iterable, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from enum import Enum, auto
from typing import Any, BinaryIO, NamedTuple, TypeVar

from fastload._core.fill import Fill
from fastload._core.options import SMALL_JOB, Settings
from fastload._core.schema import Name
from fastload._core.source import ByteSource
from fastload._formats.fields import (
    Contents,
    Facts,
    Fields,
    Findings,
    Progress,
    Wanted,
    check_rows,
    end_to_end,
    field_facts,
    groups_of,
    share_of,
    side_by_side,
)
from fastload._kernels.executor import for_each
from fastload._storage.find import Folder
from fastload._storage.local import SMALL_FILE
from fastload._storage.probe import Probe
from fastload._values.errors import FormatError

T = TypeVar("T")
# Columns of equal length. One unnamed array has the name None.
Batch = dict[Name, Any]


class Fit(Enum):
    NO = auto()
    DAMAGED = auto()  # it starts as the format does, but its size is wrong
    LIKELY = auto()  # the content is consistent with the format, but could be so by chance
    CERTAIN = auto()


class Format(NamedTuple):
    name: str
    # A regular expression that finds the format's usual names, in lower case.
    names: str
    sniff: Callable[[Probe], Fit]
    reader: "Reader"
    write: Callable[[BinaryIO, Iterable[Batch]], Any] | None = None
    # Whether every file of it is recognisable, so that its name alone counts for little.
    has_signature: bool = False
    # Whether `write` only appends, and so can go straight through a compressor.
    appends: bool = False
    # Whether an empty file is a valid one.
    may_be_empty: bool = False
    # Whether columns may differ in length, so that batches can't be cut up.
    holds_any_arrays: bool = False
    # For a format of two files: opens both for writing. `write` then yields the second's bytes.
    pair: Callable[[str], AbstractContextManager[tuple[BinaryIO, BinaryIO]]] | None = None
    # Whether `write` takes named columns of one length, and not just one unnamed array.
    writes_columns: bool = False
    # For a format whose datasets are whole folders: whether this folder is one.
    owns_folder: Callable[[Folder], bool] | None = None
    # The format that reads the same records undecoded, for copying them with nothing lost.
    undecoded: str | None = None
    # Where the records start, if the user has spelled out a header or a record's framing.
    declared_offset: int | None = None

    @property
    def has_fields(self) -> bool:
        return self.writes_columns or self.holds_any_arrays

    def check_fill(self, fill: Fill) -> None:
        if fill.given is not None and not self.reader.has_nulls:
            raise ValueError(f"fill= replaces nulls, which {self.name} lacks")


@dataclass(slots=True)
class OpenRequest:
    """What a call asks of a reader."""

    settings: Settings = field(default_factory=Settings)
    # A reader may leave out the other fields, and mustn't fail because of them.
    wanted: Wanted = None
    # Whether a schema from the first records will do. The caller then catches `WrongGuess`.
    may_guess: bool = False


class WrongGuess(Exception):
    """A record doesn't fit the schema that the first records suggested."""


class Identified(NamedTuple):
    """One file, whose `probe` looks at the bytes inside any compression."""

    format: Format
    codec: str | None
    probe: Probe

    def read(self, parse: Callable[[Probe], T]) -> T:
        try:
            return parse(self.probe)
        except FormatError as error:
            raise self.probe.failure or error from None


class Files:
    """The files or folders of one source, in order. They have the format of the first.

    A later file is identified only when it is asked for, so that a small one can be read with the
    same system call that tells its format.
    """

    def __init__(
        self,
        sources: list[ByteSource],
        format: Format,
        identify: Callable[[ByteSource], Identified],
        first: Identified | None = None,
        threads: int | None = None,
    ) -> None:
        self.sources = sources
        self.format = format
        self._identify = identify
        self._first = first
        self._threads = threads
        self.codec = first.codec if first else None

    def identified(self, number: int) -> Identified:
        if number == 0 and self._first:
            return self._first
        return self._identify(self.sources[number])

    def header(self, number: int, parse: Callable[[Probe], T]) -> T:
        """`parse(probe)` for one file, which must be in the same format as the first."""
        file = self.identified(number)
        if file.format.name != self.format.name:
            raise self.stranger(number, file.format)
        return file.read(parse)

    def headers(self, parse: Callable[[Probe], T]) -> list[T]:
        return self.each(lambda number: self.header(number, parse))

    def each(self, work: Callable[[int], T]) -> list[T]:
        """`work(number)` for each file, side by side where that saves time."""
        numbers = range(len(self.sources))
        threads = min(len(numbers), self._useful_threads())
        if threads == 1:
            return list(map(work, numbers))
        return for_each(numbers, lambda number, _: work(number), threads)

    def _useful_threads(self) -> int:
        """The work on a small local file is Python's, and threads would fight over the GIL."""
        in_flight = max([source.in_flight for source in self.sources])
        if in_flight > 1:
            return in_flight
        least = SMALL_FILE if self.codec else SMALL_JOB
        if all(source.inode and (source.size or 0) > least for source in self.sources):
            return Settings(self._threads).threads_for(SMALL_JOB)
        return 1

    def stranger(self, number: int, format: Format) -> FormatError:
        has, wanted = (f"{each.name} data" for each in (format, self.format))
        return disagreement(self.sources[number], has, self.sources[0], wanted)


def disagreement(odd: ByteSource, has: str, first: ByteSource, wanted: str) -> FormatError:
    return odd.error(
        f"it holds {has}, but {first.path or 'the first source'} holds {wanted}. "
        "Files that are joined must agree; does the glob match too much?"
    )


class Reader:
    """Only `open` has to be written. The other methods get one file, and work through `open`."""

    # Whether `open` makes one record of each file if `settings.stack` says so.
    stacks = False
    # Whether a value can be null, so that `open` heeds `settings.fill`.
    has_nulls = False

    def open(self, files: Files, request: OpenRequest) -> Contents:
        """The row sources of each field, over all the files."""
        raise NotImplementedError

    def head(self, file: Files, count: int, request: OpenRequest) -> Fields:
        """Row sources that hold at least the first `count` records, if there are so many."""
        return self.open(file, request).fields

    def verify(self, file: Files, progress: Progress) -> Findings:
        """Check every record. A `FormatError` that is raised counts as the only problem."""
        groups = groups_of(self.open(file, OpenRequest()).fields)
        findings = []
        for number, group in enumerate(groups):
            tell = share_of(progress, number, len(groups))
            parts = [
                check_rows(rows, file.sources[0], share_of(tell, k, len(group)))
                for k, rows in enumerate(group)
            ]
            findings.append(end_to_end(parts))
        return side_by_side(findings)

    def describe(self, file: Files, exact: bool) -> Facts:
        """The "fields", and any other facts. Unless `exact`, a large file may be only sampled."""
        facts: Facts = {"fields": []}
        for group in groups_of(self.open(file, OpenRequest()).fields):
            facts["fields"] += field_facts(group[0], sum(rows.index() for rows in group))
            if group[0].classes:
                facts["classes"] = group[0].classes
        return facts

    def record_offsets(self, probe: Probe) -> Sequence[int]:
        """Where the file's runs of plain records start, if it has any that a `Layout` could read.

        This may raise `FormatError`, to say that the file only starts as the format does.
        """
        return ()
