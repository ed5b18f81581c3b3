"""The first records of a file, without reading the rest."""

import sys
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from fastload._core.damage import STRICT
from fastload._core.options import Budget, Settings
from fastload._core.rows import Context, take
from fastload._core.source import Memory
from fastload._dataset.opening import first_source, open_description, open_source, readable
from fastload._dataset.planning import Opened
from fastload._formats import detect
from fastload._storage.find import Folder
from fastload._tables import cutting
from fastload._tables import measuring as extent
from fastload._tables.framed import MOST_RECORDS
from fastload._tables.shards import Description, Fixed, Variable
from fastload._values import types
from fastload._values.arrays import whole_number


def head(
    file: types.OneSource,
    count: int,
    *,
    format: types.OneFormat = None,
    fields: list[str] | None = None,
    storage_options: types.StorageOptions = None,
) -> dict[str | None, Any]:
    """The first records of each field, without reading or checking the rest of the file.

    Parameters
    ----------
    file, format, storage_options
        As for `describe`.
    count
        The most records to give. An array of rank 0 counts as one.
    fields
        The fields to give. An unnamed array has the name None.

    Examples
    --------
    >>> fl.files.head(bytes([5, 6, 7]), 2, format=fl.Layout("u1"))
    {None: array([5, 6], dtype=uint8)}
    """
    count = whole_number("count", count)
    settings, found, columns = Settings(), dict[str | None, Any](), dict[str | None, Any]()
    with first_source(file, format, storage_options) as source:
        parts: Sequence[Description] = ()
        if isinstance(source, Folder):
            found = dict(open_source([source], format, "auto", settings).fields)
        else:
            parts = detect.describe(source, detect.format_for(format), "auto", None)[2]
        for part in readable(parts, fields):
            found |= open_description(start_of(part, max(1, count)), settings, fields)[1].fields
        planned = Opened(found).plan(fields)
        for each in planned.parts:
            rows = range(min(count, each.index()))
            columns |= take(each, rows, Context(Budget(settings.limit, source.path)))
    return {name: columns[name] for name in planned.names}


def start_of(part: Any, most: int = sys.maxsize, enough: int = sys.maxsize) -> Any:
    """The first records, up to about `enough` bytes, as a file of their own in memory."""
    data, count = bytearray(), 0
    if isinstance(part, Variable):
        for chunk, _ in cutting.cut(part, STRICT, min(most, MOST_RECORDS), Settings().limit):
            ends = chunk.ends[: most - count]
            data, count = data + chunk.data[: ends[-1]], count + len(ends)
            if count == most or len(data) >= enough:
                break
        data += part.ending.marker if part.ending else b""
    elif isinstance(part, Fixed) and open_description(part, Settings())[0].streams():
        for _, records, _ in extent.cut(part, STRICT, False):
            data += records[: most * part.record.size - len(data)]
            if len(data) == most * part.record.size:
                break
    else:
        return part
    return replace(part, source=Memory(bytes(data), part.source.path), offset=0, count=None)
