"""Records that are whole files, with columns in memory beside them."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Self

import numpy as np

from fastload._core.conversion import Output
from fastload._core.options import Settings
from fastload._core.rows import Context, Places, Rows, StoredRows, Targets, listed
from fastload._core.schema import BYTES, Columns, Name, type_of
from fastload._core.source import ByteSource, Location
from fastload._tables.listings import Listing
from fastload._tables.memory import table_of
from fastload._values.arrays import Array, Int64s
from fastload._values.errors import FormatError
from fastload._values.ragged import Ragged, Text, as_text


class FileRows(StoredRows):
    """The field `name` has each file's bytes. In an image folder, `classes` names the labels."""

    # A table for each of the other fields that is read.
    in_memory: Sequence[StoredRows] = ()

    def __init__(
        self,
        listing: Listing,
        name: Name,
        others: Mapping[str, Array | Ragged],
        settings: Settings,
        classes: list[str] | None = None,
    ) -> None:
        self.listing = listing
        self.name = name
        self.settings = settings
        self.classes = classes
        self.count = listing.count
        self.labels = np.asarray(others.get("label", ()), np.int64)
        self.others: dict[Name, StoredRows] = {k: table_of(v, settings) for k, v in others.items()}
        self.columns = {name: BYTES} | {k: type_of(column) for k, column in others.items()}

    def plan(self, outputs: Sequence[Output]) -> Self:
        planned = super().plan(outputs)
        planned.in_memory = [
            self.others[each.field].plan(
                [Output(each.name, None, each.column, each.convert, each.bounds)]
            )
            for each in outputs
            if each.field != self.name
        ]
        return planned

    @property
    def digest(self) -> bytes:
        return self.listing.digest(self.labels)

    def provenance(self) -> object:
        paths = list(map(self.listing.path_of, range(self.listing.count)))
        return paths, [output.field for output in self.outputs]

    def record_size(self) -> int:
        return self.listing.mean_size

    def location(self, row: int) -> Location:
        file = ByteSource()
        file.path = self.listing.path_of(row)
        return Location(file, row, 0)

    def read(self, rows: Rows, targets: Targets, places: Places, context: Context) -> Columns:
        names = [output.name for output in self.outputs if output.field == self.name]
        ragged: Columns = {}
        for k, table in enumerate(self.in_memory):
            # Only one of the fields reports progress.
            own = replace(context, progress=None) if names or k else context
            ragged |= table.read(rows, targets, places, own)
        if names:
            data = self.listing.read(listed(rows, 0)[0], context, self._threads(rows, context))
            ragged |= dict.fromkeys(names, data)
        return ragged

    def lengths(self, rows: Rows, context: Context) -> Int64s:
        if self.in_memory:
            return super().lengths(rows, context)
        return self.listing.sizes(listed(rows, 0)[0], self._threads(rows, context))

    def _threads(self, rows: Rows, context: Context) -> int:
        return context.threads or self.settings.threads_for(len(rows) * self.record_size())


def path_column(listing: Listing) -> Text:
    paths = list(map(listing.path_of, range(listing.count)))
    try:
        return as_text(paths)
    except UnicodeEncodeError as error:
        problem = 'its name is not valid UTF-8, so the field "path" can\'t hold it. Rename it.'
        raise FormatError(problem, error.object, paths.index(error.object)) from None
