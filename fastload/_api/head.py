"""The first records of a file, without reading the rest."""

from typing import Any

from fastload._core.fill import Fill
from fastload._core.options import Budget, Settings
from fastload._core.rows import Context, take
from fastload._core.schema import Columns
from fastload._dataset.opening import first_source
from fastload._dataset.planning import Opened
from fastload._formats.detect import files_of, format_for
from fastload._formats.format import OpenRequest
from fastload._values import types
from fastload._values.arrays import whole_number


def head(
    file: types.OneSource,
    count: int,
    *,
    format: types.OneFormat = None,
    fields: list[str] | None = None,
    storage_options: types.StorageOptions = None,
    fill: types.Fills = None,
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
    fill
        As for `load`.

    Examples
    --------
    >>> fl.files.head(bytes([5, 6, 7]), 2, format=fl.Layout("u1"))
    {None: array([5, 6], dtype=uint8)}
    """
    count = whole_number("count", count)
    columns: Columns = {}
    with first_source(file, format, storage_options) as source:
        files = files_of([source], format_for(format))
        request = OpenRequest(Settings(fill=Fill(fill)), fields)
        files.format.check_fill(request.settings.fill)
        # Even for no records, the first one may be needed to show the fields.
        found = files.format.reader.head(files, max(1, count), request)
        planned = Opened(found).plan(fields)
        for part in planned.parts:
            rows = range(min(count, part.index()))
            columns |= take(part, rows, Context(Budget(Settings().limit, source.path)))
    return {name: columns[name] for name in planned.names}
