"""Tables in memory as sources: pyarrow's, frames of pandas and polars, and `datasets.Dataset`."""

import sys
from collections.abc import Collection, Sequence
from typing import Any

import numpy as np

from fastload._core.conversion import Output
from fastload._core.rows import RowSource, StoredRows
from fastload._core.schema import Name, selects
from fastload._core.source import ByteSource
from fastload._formats.arrow.arrays import buffers_of
from fastload._formats.arrow.leaves import matched
from fastload._formats.arrow.pieces import Pieces
from fastload._formats.fields import Contents, Wanted, fields_of
from fastload._formats.format import OpenRequest
from fastload._values.arrays import Int64s
from fastload._values.extras import pyarrow
from fastload._views.reindexed import Reindexed

# Each class by its module. One that hasn't been imported can't have made the source.
CLASSES = {
    "pyarrow": ("Table", "RecordBatch"),
    "pandas": ("DataFrame",),
    "polars": ("DataFrame",),
    "datasets": ("Dataset", "DatasetDict"),
}


def _library_of(source: object) -> str | None:
    for module, names in CLASSES.items():
        classes = [getattr(sys.modules.get(module), name, None) for name in names]
        if any(isinstance(each, type) and isinstance(source, each) for each in classes):
            return module
    return None


def is_frame(source: object) -> bool:
    """A `DatasetDict` is refused here, or its splits would be taken for columns."""
    if isinstance(source, str | list) or not _library_of(source):
        return False
    if isinstance(source, dict):
        raise ValueError(f"this DatasetDict holds the splits {list(source)}; choose one of them")
    return True


def frame_contents(frame: Any, request: OpenRequest) -> Contents:
    settings = request.settings
    table, rows = _as_table(frame, request.wanted)
    (leaves,) = matched([table.schema], [ByteSource()], request.wanted, settings.fill)
    columns = {leaf.path[0] for leaf in leaves.values()}
    table = table.select([k for k, name in enumerate(table.column_names) if name in columns])
    batches = table.to_batches()
    buffers = {name: buffers_of(batches, leaf) for name, leaf in leaves.items()}
    counts = np.array([batch.num_rows for batch in batches], np.int64)
    pieces = Pieces(buffers, counts, table.get_total_buffer_size(), settings)
    if rows is None:
        pieces.refuse_nulls()
    images = [name for name, leaf in leaves.items() if leaf.is_image]
    return Contents(fields_of([pieces if rows is None else Selection(pieces, rows)]), images=images)


def _as_table(frame: Any, wanted: Wanted) -> tuple[Any, Int64s | None]:
    """A table that shares the frame's memory, and the rows of it that are meant, unless all are."""
    pa, library = pyarrow(), _library_of(frame)
    if library == "polars":
        return frame.to_arrow(compat_level=sys.modules["polars"].CompatLevel.newest()), None
    if library == "pandas":
        return _pandas_table(frame, wanted), None
    if library == "pyarrow":
        return pa.table(frame), None
    if frame.format["type"] == "custom":
        raise ValueError(
            "this Dataset has a transform, which fastload wouldn't apply. Open "
            "dataset.with_format(None), and give the function to map."
        )
    table = frame.data.table
    if not frame.format["output_all_columns"]:
        table = table.select(frame.format["columns"])
    # The features are the truth: a ClassLabel's names may have been changed since the table was.
    table = table.replace_schema_metadata(frame.features.arrow_schema.metadata)
    # `datasets` has no public way to the rows that select, shuffle and filter have chosen.
    if frame._indices is None:
        return table, None
    return table, frame._indices.column(0).to_numpy().astype(np.int64)


def _pandas_table(frame: Any, wanted: Wanted) -> Any:
    """Only the columns that may be wanted, since those of Python objects have to be converted."""
    pa = pyarrow()
    needed = [
        name
        for name in frame.columns
        if wanted is None
        or any(selects([str(name)], each) or selects([each], str(name)) for each in wanted)
    ]
    try:
        return pa.Table.from_pandas(frame[needed] if needed else frame, preserve_index=False)
    except pa.ArrowException as error:
        raise ValueError(f"Arrow can't hold this frame ({error}). Choose with fields=.") from None


class Selection(Reindexed, StoredRows):
    """The rows that a `datasets.Dataset` has chosen of its table."""

    def __init__(self, pieces: Pieces, rows: Int64s) -> None:
        self.parents, self.pieces, self.rows = (pieces,), pieces, rows
        self.count, self.columns = len(rows), pieces.columns

    def plan(self, outputs: Sequence[Output]) -> "Selection":
        planned = Selection(self.pieces.plan(outputs), self.rows)
        planned.outputs, planned.schema = outputs, planned.pieces.schema
        return planned

    def only(self, names: Collection[Name]) -> RowSource:
        return StoredRows.only(self, names)

    def rows_for(self, rows: Int64s) -> Int64s:
        return self.rows[rows]
