"""Decoded rows as the gather kernel reads them, whether they are in memory or in the cache.

The dense fields lie side by side in records, so that a random row costs one visit to memory and not
one for each field. A ragged field has a table for each of its ragged axes, and then its values. A
table's entry is a pair: the position of its items in what comes next, and their number.
"""

from collections.abc import Sequence
from copy import copy
from math import prod
from typing import Any, NamedTuple

import numpy as np

from fastload._core.conversion import Output
from fastload._core.rows import Targets
from fastload._core.schema import Columns, Name, Schema
from fastload._kernels.gather import gather
from fastload._kernels.locate import Ranges
from fastload._kernels.origin import Origin
from fastload._kernels.route import Route
from fastload._kernels.row_groups import interleave
from fastload._tables.routes import item_route, routes_of
from fastload._tables.shards import Field, Record
from fastload._values.arrays import BYTE, Array, Bytes, c_strides, raw_bytes
from fastload._values.ragged import Ragged, unnest

INT64 = np.dtype(np.int64)
PAIR_SIZE = 16
# A record is wide if it has this many fields, which take at most these bytes on average.
MANY_FIELDS, SMALL_FIELD = 8, 16

# The fields that are stored together: all the dense ones, or one that is ragged.
Band = tuple[str, ...]


class Failure(NamedTuple):
    """A value that failed its check, with its record's place in the result."""

    place: int
    name: Name
    flat_index: int
    value: Any


def record_of(names: Band, columns: Schema) -> Record:
    """Wide items come first, so that each is aligned in its record."""
    fields, offset = [], 0
    for name in sorted(names, key=lambda name: -columns[name].dtype.itemsize):
        dtype, shape = columns[name].dtype, columns[name].shape
        fields.append(Field(name, dtype, shape, offset, c_strides(shape, dtype.itemsize)))
        offset += dtype.itemsize * prod(shape)
    return Record(tuple(fields), offset, offset)


def fill_records(record: Record, columns: Columns, records: Bytes) -> Bytes:
    """`records` has a row of bytes for each row of the columns."""
    shape = (len(records), -1)
    interleave([columns[each.name].reshape(shape).view(BYTE) for each in record.fields], records)
    return records


def tables_of(column: Ragged, start: int | None = None) -> list[Array]:
    """A ragged column's tables, outermost first, and then its values.

    Positions count from the start of the next array, unless the arrays are to lie in one file,
    innermost first, from byte `start` on.
    """
    levels, values, _ = unnest(column)
    arrays: list[Array] = [raw_bytes(values)]
    item_size = values.itemsize * prod(values.shape[1:])
    for offsets in reversed(levels):
        pairs = np.empty((len(offsets) - 1, 2), np.int64)
        np.multiply(offsets[:-1], item_size, out=pairs[:, 0])
        np.subtract(offsets[1:], offsets[:-1], out=pairs[:, 1])
        if start is not None:
            pairs[:, 0] += start
            start += arrays[0].nbytes
        arrays.insert(0, pairs)
        item_size = PAIR_SIZE
    return arrays


class DensePlan:
    def __init__(self, outputs: Sequence[Output], columns: Schema) -> None:
        self.band: Band = tuple(sorted({str(output.field) for output in outputs}))
        self.record = record_of(self.band, columns)
        # The kernel moves neighbouring fields together if they come in the record's order.
        offsets = {field.name: field.offset for field in self.record.fields}
        self.routes = routes_of(self.record, sorted(outputs, key=lambda each: offsets[each.field]))
        count = len(self.band)
        self.is_wide = count >= MANY_FIELDS and 0 < self.record.stride <= SMALL_FIELD * count
        self._alone = [(each, item_route(each, each.column.dtype)) for each in outputs]

    def put(
        self,
        targets: Targets,
        shift: int,
        used: bool,
        failures: list[Failure],
        rows: range,
        columns: Columns,
        first: int,
    ) -> None:
        """Convert rows from columns that start at row `first`. Row r has the place r + `shift`."""
        for output, route in self._alone:
            if route.stride:
                start = (rows.start - first) * route.stride
                ranges = Ranges(0, start, len(rows), rows.start + shift)
                origin, target = Origin(raw_bytes(columns[output.field])), targets[output.name]
                failed = gather([route], {None: target}, origin, ranges, used)
                failures += [Failure(row, output.name, k, value) for row, _, k, value in failed]


class RaggedPlan:
    def __init__(self, output: Output) -> None:
        self.output = output
        self.band: Band = (str(output.field),)
        self.route: Route = item_route(output, output.column.dtype)


class ReadPlan:
    """How a table's outputs are stored and gathered."""

    def __init__(self, outputs: Sequence[Output], columns: Schema) -> None:
        self.names = list(dict.fromkeys(str(output.field) for output in outputs))
        dense = [output for output in outputs if not output.column.depth]
        self.dense = DensePlan(dense, columns) if dense else None
        self.ragged = [RaggedPlan(output) for output in outputs if output.column.depth]
        self.bands = list(dict.fromkeys(each.band for each in [self.dense, *self.ragged] if each))

    def ragged_part(self) -> "ReadPlan":
        plan = copy(self)
        plan.dense = None
        return plan
