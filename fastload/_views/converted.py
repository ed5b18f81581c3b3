"""Converting a view's numbers: where they are read from the files if possible, or else after."""

from collections.abc import Collection, Mapping
from dataclasses import replace
from math import prod
from typing import Any, NamedTuple

import numpy as np

from fastload._core.conversion import Output
from fastload._core.options import Settings
from fastload._core.rows import (
    Context,
    Places,
    Rows,
    RowSource,
    SameRows,
    StoredRows,
    Targets,
    listed,
    take,
)
from fastload._core.schema import Columns, Name, type_of
from fastload._stages.staged import Staged
from fastload._tables.memory import table_of
from fastload._values.arrays import Int64s, row_array
from fastload._values.convert import Convert
from fastload._values.errors import CheckError
from fastload._values.ragged import outermost_row, unnest
from fastload._views.fields import Renamed
from fastload._views.packed import Packed
from fastload._views.padded import Padded
from fastload._views.windows import Windows


class Cast(NamedTuple):
    """A field's `convert` and `bounds`."""

    convert: Any
    bounds: Any = None


def with_casts(source: RowSource, casts: Mapping[Name, Cast]) -> RowSource:
    """The same records, with these of their fields checked and converted."""
    outputs = {
        k: Output(k, k, column, *casts[k]) for k, column in source.schema.items() if k in casts
    }
    if not outputs:
        return source
    early = {name: casts[name] for name in outputs if _passes_on(source, outputs[name])}
    late = {name: output for name, output in outputs.items() if name not in early}
    if early and isinstance(source, StoredRows):
        source = source.plan([_with_cast(each, early.get(each.name)) for each in source.outputs])
    elif early:
        schema = source.schema | {name: outputs[name].result for name in early}
        if isinstance(source, Renamed):
            early = {source.old_names[name]: cast for name, cast in early.items()}
        source = source.with_parents(with_casts(parent, early) for parent in source.parents)
        source.schema = schema
    return Converted(source, late) if late else source


def _passes_on(source: RowSource, output: Output) -> bool:
    """Whether converting what the source reads gives the same as converting what it returns."""
    name, convert = output.name, output.convert
    if isinstance(source, StoredRows):
        stored = next(each for each in source.outputs if each.name == name)
        return stored.convert is None and not (stored.bounds and output.bounds)
    if isinstance(source, Staged):
        return all(name not in (*stage.inputs, *stage.outputs) for stage in source.stages)
    if isinstance(source, Padded):
        return source.stored_name(name) not in source.pads
    if isinstance(source, Windows):
        # The axes of a window aren't those of its records.
        return not convert or np.ndim(convert.mean) == np.ndim(convert.std) == 0
    if isinstance(source, Packed):
        is_stored = any(name in parent.schema for parent in source.parents)
        return is_stored and not output.bounds and convert == Convert(output.dtype)
    return source.passes_records_on


def _with_cast(output: Output, cast: Cast | None) -> Output:
    if cast is None:
        return output
    bounds = output.bounds or cast.bounds
    return Output(output.name, output.field, output.column, cast.convert, bounds)


class Converted(SameRows):
    """The parent's records, some of whose fields are read into memory and converted from there."""

    def __init__(self, parent: RowSource, outputs: Mapping[Name, Output]) -> None:
        super().__init__(parent)
        self.outputs = outputs
        self.schema = parent.schema | {name: output.result for name, output in outputs.items()}

    def only(self, names: Collection[Name]) -> RowSource:
        parent = self.parents[0].only(names)
        outputs = {name: output for name, output in self.outputs.items() if name in names}
        return Converted(parent, outputs) if outputs else parent

    def lengths(self, rows: Rows, context: Context) -> Int64s:
        return self.parents[0].lengths(rows, context)

    def read(self, rows: Rows, targets: Targets, places: Places, context: Context) -> Columns:
        # The parent fills the same places, since they decide its random choices. A record that it
        # loses stays zero.
        unconverted = {
            name: np.zeros(targets[name].shape, output.column.dtype)
            for name, output in self.outputs.items()
            if not output.column.depth
        }
        ragged = self.parents[0].read(rows, targets | unconverted, places, context)
        rows, places = listed(rows, places)
        there = range(places, places + len(rows)) if isinstance(places, int) else places
        context = replace(context, progress=None)
        for name, output in self.outputs.items():
            column = ragged[name] if name in ragged else unconverted[name]
            convert = bytes if output.column.is_bytes else output.convert
            own = Output(name, None, type_of(column), convert, output.bounds)
            table = table_of(column, Settings()).plan([own])
            try:
                if name in ragged:
                    ragged |= take(table, range(len(rows)), context)
                else:
                    table.read(there, targets, places, context)
            except CheckError as error:
                at = _record_of(column, error.index)
                row = rows[at] if name in ragged else rows[(row_array(there) == at).argmax()]
                raise output.failure(error.index, error.value, self.location(int(row))) from None
        return ragged


def _record_of(column: Any, index: int) -> int:
    """The record that has the value with this flat index."""
    levels, values, _ = unnest(column)
    return outermost_row(levels, index // prod(values.shape[1:]))
