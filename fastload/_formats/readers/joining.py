"""What may differ between files of fixed-size records that are joined end to end."""

from itertools import groupby
from operator import attrgetter

from fastload._core.options import Settings
from fastload._core.schema import Name, Schema
from fastload._tables.fixed import FixedTable, columns_of
from fastload._tables.shards import FixedShard
from fastload._tables.widened import WidenedTable

# The arrays of one file, by the names of their fields.
Arrays = dict[frozenset[Name], FixedShard]


def tables_of(shards: list[FixedShard], settings: Settings) -> list[FixedTable]:
    """A table for each run of shards that store their records alike."""
    if len(shards) == 1:
        return [FixedTable(shards, settings)]
    runs = [list(run) for _, run in groupby(shards, attrgetter("record"))]
    dtypes = [field.dtype for run in runs for field in run[0].record.fields]
    if len(dtypes) > len(runs) or {dtype.kind for dtype in dtypes} not in ({"S"}, {"U"}):
        return [FixedTable(run, settings, alone=False) for run in runs]
    # numpy makes each file's strings as wide as its own longest.
    widest = max(dtypes, key=attrgetter("itemsize"))
    return [
        FixedTable(run, settings, alone=False)
        if dtype.itemsize == widest.itemsize
        else WidenedTable(run, settings, widest)
        for run, dtype in zip(runs, dtypes, strict=True)
    ]


def without_odd_empties(files: list[Arrays]) -> list[Arrays]:
    """Leave out files with no records and other columns, such as an npy of `np.array([])`.

    A job leaves them wherever a worker had nothing to write, and so no shape to show.
    """
    empty = {k for k, file in enumerate(files) for shard in file.values() if shard.count == 0}
    empty = {k for k in empty if all(shard.count == 0 for shard in files[k].values())}
    if not empty or len(empty) == len(files):
        return files
    usual = _columns(next(file for k, file in enumerate(files) if k not in empty))
    return [file for k, file in enumerate(files) if k not in empty or _columns(file) == usual]


def _columns(file: Arrays) -> dict[frozenset[Name], Schema]:
    return {names: columns_of(shard.record) for names, shard in file.items()}
