"""What a format module provides. docs/architecture.md shows how to add one."""

from collections.abc import Callable, Iterable, Sequence
from enum import Enum, auto
from typing import Any, BinaryIO, NamedTuple

from fastload._core.schema import Name
from fastload._storage.probe import Probe
from fastload._tables.shards import Description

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
    describe: Callable[[Probe], Sequence[Description]]
    write: Callable[[BinaryIO, Iterable[Batch]], Any] | None = None
    # Whether every file of it is recognisable, so that its name alone counts for little.
    has_signature: bool = False
    # Whether `write` only appends, and so can go straight through a compressor.
    appends: bool = False
    # Whether an empty file is a valid one.
    may_be_empty: bool = False
    # Whether columns may differ in length, so that batches can't be cut up.
    holds_any_arrays: bool = False
    # For a format of two files: their paths, given either. `write` then yields the second's bytes.
    pair: Callable[[str], tuple[str, str]] | None = None
    # Whether `write` takes named columns of one length, and not just one unnamed array.
    writes_columns: bool = False

    @property
    def has_fields(self) -> bool:
        return self.writes_columns or self.holds_any_arrays
