"""Files that are read together: what may differ between them, and what deserves a warning."""

from collections.abc import Collection, Mapping, Sequence
from itertools import groupby
from operator import attrgetter
from typing import Any

import numpy as np

from fastload._core.options import Settings
from fastload._core.schema import Name
from fastload._core.source import ByteSource
from fastload._tables.fixed import FixedTable
from fastload._tables.shards import Fixed
from fastload._tables.widened import PaddedTable
from fastload._values.errors import FormatError
from fastload._values.warn import warn_of_loss


def agree(
    own: Mapping[Any, Any], first: Mapping[Any, Any], wanted: Collection[Name] | None
) -> bool:
    """Whether two files, keyed by their groups of field names, both have all that is wanted."""
    shared = [names for names in own.keys() & first.keys() if names]
    return bool(wanted) and all(any(name in names for names in shared) for name in wanted or ())


def disagreement(odd: ByteSource, has: str, first: ByteSource, wanted: str) -> FormatError:
    return odd.error(
        f"it holds {has}, but {first.path or 'the first source'} holds {wanted}. "
        "Files that are joined must agree; does the glob match too much?"
    )


def tables_of(shards: list[Fixed], settings: Settings) -> list[FixedTable]:
    """A table for each run of shards that store their records alike."""
    if len(shards) == 1:
        return [FixedTable(shards, settings)]
    runs = [[*run] for _, run in groupby(shards, attrgetter("record"))]
    dtypes = [field.dtype for run in runs for field in run[0].record.fields]
    if len(dtypes) > len(runs) or {dtype.kind for dtype in dtypes} not in ({"S"}, {"U"}):
        return [FixedTable(run, settings, False) for run in runs]
    # numpy makes each file's strings as wide as its own longest.
    widest = max(dtypes, key=attrgetter("itemsize"))
    return [
        FixedTable(run, settings, False)
        if dtype.itemsize == widest.itemsize
        else PaddedTable(run, settings, widest)
        for run, dtype in zip(runs, dtypes, strict=True)
    ]


def warn_if_out_of_step(sources: Mapping[str, Any], tables: Mapping[Name, Sequence[Any]]) -> None:
    """Columns with as many files as each other are meant to pair up, file by file."""
    firsts: dict[int, str] = {}
    for name, files in sources.items():
        if not isinstance(files, list) or len(files) < 2:
            continue
        first = firsts.setdefault(len(files), name)
        if first == name:
            continue
        own, other = _counts(tables[name]), _counts(tables[first])
        if own != other and sum(own) == sum(other) and len(own) == len(other) == len(files):
            k = next(k for k in range(len(own)) if own[k] != other[k])
            warn_of_loss(
                f"{files[k].path or f'file {k}'} of {name!r} has {own[k]:,} records, but "
                f"{sources[first][k].path or f'file {k}'} of {first!r} has {other[k]:,}. "
                "The totals agree, so rows are paired in order. Do the files sort the same way?"
            )


def _counts(tables: Sequence[Any]) -> list[int]:
    counts = []
    for table in tables:
        table.index()
        counts += np.diff(table.edges()).tolist()
    return counts
