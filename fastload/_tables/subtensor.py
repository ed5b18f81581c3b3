"""A table of which only a sub-tensor of each record is read."""

from collections.abc import Sequence
from typing import Self

from fastload._core.conversion import Output
from fastload._core.rows import Context, Places, Rows, Targets
from fastload._core.schema import Columns, Name
from fastload._core.source import Seekable
from fastload._tables.fixed import FixedTable, columns_of
from fastload._tables.routes import routes_of
from fastload._values.arrays import row_array
from fastload._values.slices import byte_ranges

# In a local file, a narrower gap inside a record is quicker to read than to plan around.
WIDEST_LOCAL_GAP = 64 << 10


class SubtensorTable(FixedTable):
    """The records of `table`, with one field, which is cut down to a slice of each axis."""

    def __init__(self, table: FixedTable, name: Name, slices: Sequence[slice]) -> None:
        vars(self).update(vars(table))
        field = next(each for each in table.record.fields if each.name == name)
        start, shape, strides = byte_ranges(field.shape, field.strides, slices)
        field = field._replace(shape=shape, offset=field.offset + start, strides=strides)
        self.record = table.record._replace(fields=(field,))
        self.columns = columns_of(self.record)
        gaps = [s.widest_gap for s in self.sources if isinstance(s, Seekable) and not s.origin]
        self.fetched, self.widest_gap = bool(gaps), min(gaps, default=WIDEST_LOCAL_GAP)

    def plan(self, outputs: Sequence[Output]) -> Self:
        table = super().plan(outputs)
        if table.routes and table.count != 0:
            table.routes = routes_of(self.record, outputs, self.widest_gap)
        return table

    def read(self, rows: Rows, targets: Targets, places: Places, context: Context) -> Columns:
        # A range of rows would be fetched as one span, with the gaps between its records.
        if self.fetched and isinstance(rows, range):
            extent = min((route.extent for route in self.routes), default=0)
            if self.record.stride - extent > self.widest_gap:
                rows = row_array(rows)
        return super().read(rows, targets, places, context)
