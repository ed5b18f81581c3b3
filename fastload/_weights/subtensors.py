"""Some rows, or a sub-tensor, of one field: planning it, and reading it to memory or a device."""

from dataclasses import dataclass
from math import prod
from typing import Any

import numpy as np

from fastload._core.options import Settings
from fastload._core.rows import Context, Cursors, RowSource, take
from fastload._core.schema import Column, Name, label
from fastload._dataset.planning import Opened
from fastload._formats.fields import Group
from fastload._tables.fixed import FixedTable
from fastload._tables.subtensor import SubtensorTable
from fastload._values.arrays import Int64s, Shape, select_rows
from fastload._values.errors import CheckError
from fastload._values.slices import WHOLE, for_each_axis
from fastload._values.tensors import array_of, torch_module

# The pinned buffer through which values go to an accelerator.
STAGING_SIZE = 16 << 20


def cursors_for(source: RowSource, rows: range | Int64s) -> Cursors | None:
    """A stream is unpacked only if the order of the rows needs it."""
    if not any(table.streams() for table in source.tables()):
        return None
    ascending = rows.step > 0 if isinstance(rows, range) else (rows[1:] >= rows[:-1]).all()
    return Cursors() if ascending else None


@dataclass(slots=True)
class TensorSlice:
    """What is read of one field."""

    name: Name
    source: RowSource
    rows: range | Int64s
    column: Column
    shape: Shape  # of the result

    @classmethod
    def of(
        cls, opened: Opened, name: Name, key: Any, convert: Any, bounds: Any, threads: int | None
    ) -> "TensorSlice":
        """`key` is what `rows` says of this field, and None for all of it."""
        group, field = opened.fields[name]
        scalar = group[0].scalar
        if isinstance(key, tuple):
            rank = 0 if scalar else 1 + len(group[0].columns[field].schema[1])
            slices = for_each_axis(key, rank, label(name))
            key = slices[0] if slices else None
            if any(each != WHOLE for each in slices[1:]):
                group = _sliced_within_records(opened, name, slices[1:])
        if scalar and key is not None:
            raise ValueError(f"{label(name)} has rank 0, so it has no rows; give rows as a dict")
        alone = Opened({name: (group, field)})
        source = alone.plan([name], {name: convert}, {name: bounds}, Settings(threads)).parts[0]
        rows = select_rows(WHOLE if key is None else key, source.index())
        column = source.schema[name]
        return cls(name, source, rows, column, () if scalar else (len(rows), *column.shape))

    def read(self, target: Any, context: Context, staging: "StagingBuffer") -> Any:
        """Fill `target`. A column that varies in length has none, and is returned instead."""
        context.cursors = cursors_for(self.source, self.rows)
        if target is None:
            target = take(self.source, self.rows, context)[self.name]
        elif isinstance(target, np.ndarray):
            self.source.read(self.rows, {self.name: self.with_rows(target)}, 0, context)
        else:
            staging.fill(self, self.with_rows(target), context)
        if context.cursors:
            context.cursors.finish()
        return target

    @property
    def size(self) -> int:
        """The least that the result takes, in bytes."""
        return len(self.rows) * self.column.least_size

    def with_rows(self, target: Any) -> Any:
        """The target with a record axis, which one of rank 0 lacks."""
        return target if self.shape else target[None]


def _sliced_within_records(opened: Opened, name: Name, slices: Any) -> Group:
    group, field = opened.fields[name]
    fixed = [table for table in group if type(table) is FixedTable]
    if len(fixed) < len(group):
        raise ValueError(
            f"{label(name)} lies in records that vary in size, so rows can only "
            "choose among whole records"
        )
    if len({table.columns[field].shape for table in fixed}) > 1:
        opened.plan([name])  # This says which files disagree.
    return [SubtensorTable(table, field, slices) for table in fixed]


class StagingBuffer:
    """A buffer that a whole load uses again and again, on the way to an accelerator."""

    buffer: Any = None

    def fill(self, part: TensorSlice, target: Any, context: Context) -> None:
        row_size = part.column.least_size
        if not row_size:
            return
        step = max(1, STAGING_SIZE // row_size)
        if self.buffer is None or len(self.buffer) < row_size:
            self.buffer = self._allocate(max(STAGING_SIZE, row_size), target)
        for at in range(0, len(part.rows), step):
            rows = part.rows[at : at + step]
            staged = self.buffer[: len(rows) * row_size].view(target.dtype)
            staged = staged.view(len(rows), *part.column.shape)
            try:
                part.source.read(rows, {part.name: array_of(staged)}, 0, context)
            except CheckError as error:
                index = error.index + at * prod(part.column.shape)
                raise CheckError(index, error.value, error._message) from None
            # The copy is over when this returns, so the buffer is free for the next rows.
            target[at : at + step].copy_(staged)

    @staticmethod
    def _allocate(size: int, target: Any) -> Any:
        torch = torch_module()
        return torch.empty(size, dtype=torch.uint8, device="cpu", pin_memory=target.is_cuda)
