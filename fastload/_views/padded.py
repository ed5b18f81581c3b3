"""`Padded`: a source whose ragged fields are made dense.

It is a row source and no `Stage`, since it has its parent put each row straight into its place.
"""

from collections import Counter
from collections.abc import Collection, Iterable, Mapping
from math import prod
from operator import mul, sub
from typing import Any, Self

import numpy as np

from fastload._core.rows import (
    Context,
    DocumentParts,
    Places,
    Rows,
    RowSource,
    SameRows,
    StoredRows,
    Targets,
    each_place,
    listed,
    pieces,
    row_at,
    too_long,
)
from fastload._core.schema import Column, Columns, Name, Padding, label
from fastload._kernels.memory import allocate
from fastload._kernels.padding import Gaps, lay_out, widths_of
from fastload._tables.joins import SideBySide
from fastload._values.arrays import Array, Int64s, raw_bytes
from fastload._values.exact import fitted
from fastload._values.lazy import lazy
from fastload._values.pad import Pad
from fastload._views.fields import Renamed
from fastload._views.flattening import flattened
from fastload._views.reindexed import Reindexed

# Asking for the lengths first is a second call, which pays from about this many stored bytes on.
DIRECT_FROM = 256 << 10
# Rows of a known size that have to be read ragged come about this many bytes at a time.
PIECE_SIZE = 8 << 20
BOOL = np.dtype(bool)
TRUE, FALSE = Gaps(b"\1"), Gaps(b"\0")


def split_pads(converts: Mapping[Name, Any]) -> tuple[dict[Name, Pad], dict[Name, Any]]:
    """The pads among these, and what each field is converted with before it is padded."""
    pads = {name: each for name, each in converts.items() if isinstance(each, Pad)}
    return pads, {**converts, **{name: pad.convert for name, pad in pads.items()}}


def with_pads(source: RowSource, pads: Mapping[Name, Pad]) -> RowSource:
    pads = {name: pads[name] for name in source.schema if name in pads}
    if not pads:
        return source
    for table in source.tables():
        table.make_repeatable()
    if None in pads and pads[None].mask is not None:
        source, pads = Renamed(source, {"data": None}), {"data": pads[None]}
    require_new_names([*source.schema, *(p.mask for p in pads.values() if p.mask is not None)])
    return Padded(source, pads)


def require_new_names(names: list[Name]) -> None:
    for name, count in Counter(names).items():
        if count > 1:
            raise ValueError(
                f"a Pad's mask would add the field {name!r}, which there is already. Give the "
                "mask another name, or leave the stored field out."
            )


class Padded(SameRows):
    """The parent's fields and the pads' masks, or just those in `names`."""

    def __init__(
        self, parent: RowSource, pads: Mapping[Name, Pad], names: Collection[Name] | None = None
    ) -> None:
        super().__init__(parent)
        self.pads = pads
        self.gaps: dict[Name, Gaps] = {}
        schema = dict(parent.schema)
        for name, pad in pads.items():
            column = parent.schema[name]
            if column.depth != 1 or column.padding:
                raise ValueError(
                    f"Pad needs a field with one axis of variable length, but {label(name)} is "
                    f"{column}. Ragged.padded pads several axes."
                )
            value = fitted(f"for {label(name)}, the Pad's value", pad.value, column.dtype)
            self.gaps[name] = Gaps(np.broadcast_to(value, column.shape).tobytes())
            schema[name] = _dense(column, pad, pad.value)
            if pad.mask is not None:
                schema[pad.mask] = _dense(Column(BOOL), pad, False)
        self.schema = {name: schema[name] for name in schema if names is None or name in names}
        self.direct_from = DIRECT_FROM // max(1, parent.record_size())

    def with_parents(self, parents: Iterable[RowSource]) -> Self:
        return type(self)(next(iter(parents)), self.pads, self.schema)

    def stored_name(self, name: Name) -> Name:
        """The parent's field that this one is made from."""
        masked = (k for k, pad in self.pads.items() if pad.mask is not None and pad.mask == name)
        return next(masked, name)

    def only(self, names: Collection[Name]) -> RowSource:
        needed = {self.stored_name(name) for name in names}
        parent = self.parents[0].only(needed)
        pads = {name: pad for name, pad in self.pads.items() if name in needed}
        return Padded(parent, pads, names) if pads else parent

    @lazy
    def _apart(self) -> tuple[dict[Name, RowSource], RowSource | None] | None:
        """Each padded field alone, and the others, if the rows can go straight to their places."""
        parent = self.parents[0]
        fields = {name: parent.only([name]) for name in self.pads}
        if not all(map(_knows_lengths, fields.values())):
            return None
        others = [name for name in parent.schema if name not in fields]
        return fields, parent.only(others) if others else None

    def read(self, rows: Rows, targets: Targets, places: Places, context: Context) -> Columns:
        if len(rows) > self.direct_from and self._apart:
            fields, others = self._apart
            ragged = others.read(rows, targets, places, context) if others else {}
            for name, field in fields.items():
                ragged |= self._pad(name, field, rows, targets, places, context)
            return ragged
        if any(column.depth for column in self.schema.values()):
            return self._read_and_pad(rows, targets, places, context)
        for some, there in pieces(rows, places, 1 + PIECE_SIZE // DIRECT_FROM * self.direct_from):
            self._read_and_pad(some, targets, there, context)
        return {}

    def _read_and_pad(
        self, rows: Rows, targets: Targets, places: Places, context: Context
    ) -> Columns:
        stored = {name: targets[name] for name in self.parents[0].schema if name in targets}
        for name in self.pads:
            stored.pop(name, None)
        ragged = self.parents[0].read(rows, stored, places, context)
        for name in self.pads:
            column = ragged.pop(name)
            context.budget.spent -= column.values.nbytes  # These are no part of the result.
            ragged |= self._pad(name, column, rows, targets, places, context)
        return ragged

    def _pad(
        self,
        name: Name,
        values: Any,
        rows: Rows,
        targets: Targets,
        places: Places,
        context: Context,
    ) -> Columns:
        """Make a field and its mask. `values` is a `Ragged` of these rows, or a source of them."""
        pad = self.pads[name]
        lengths = values.lengths(rows, context) if isinstance(values, RowSource) else values.lengths
        wanted = [name] if pad.mask is None else [name, pad.mask]
        wanted = [each for each in wanted if each in self.schema]
        if pad.size is None:
            cuts = context.cuts or [0, len(rows)]
            widths = widths_of(lengths, cuts, pad.multiple)
            layout = lay_out(lengths, cuts, widths, None, pad.side == "left")
            total = sum(map(mul, widths, map(sub, cuts[1:], cuts)))
            flat = {each: self._new(each, total, context) for each in wanted}
            self._fill(name, values, rows, layout, flat, context)
            made = {each: _batches(array, cuts, widths) for each, array in flat.items()}
            return made if context.cuts else {each: one for each, [one] in made.items()}

        if not pad.truncate and lengths.max(initial=0) > pad.size:
            at = int((lengths > pad.size).argmax())
            limit = f"the Pad of {label(name)} has size={pad.size}. truncate=True cuts it."
            raise too_long(self, row_at(rows, 0, at), int(lengths[at]), limit)
        there = each_place(rows, places)[1]
        layout = lay_out(lengths, [0, len(rows)], [pad.size], there, pad.side == "left")
        with flattened(targets, wanted) as flat:
            self._fill(name, values, rows, layout, flat, context)
        return {}

    def _fill(
        self, name: Name, values: Any, rows: Rows, layout: Int64s, flat: Targets, context: Context
    ) -> None:
        """Write the rows, their gaps and the mask, where `layout` puts them."""
        if name in flat and isinstance(values, RowSource):
            _read_parts(values, rows, layout, {name: flat[name]}, context)
            self.gaps[name].fill(raw_bytes(flat[name]), layout[2:])
        elif name in flat:
            source = raw_bytes(values.values)
            self.gaps[name].surround(raw_bytes(flat[name]), layout, source, values.offsets)
        mask = self.pads[name].mask
        if mask is not None and mask in flat:
            TRUE.fill(raw_bytes(flat[mask]), layout[:2])
            FALSE.fill(raw_bytes(flat[mask]), layout[2:])

    def _new(self, name: Name, count: int, context: Context) -> Array:
        """An array for this many items of a field."""
        dtype, shape = self.schema[name][:2]
        context.budget.spend(count * dtype.itemsize * prod(shape))
        return allocate({name: Column(dtype, shape)}, count, context.recycler)[name]


def _dense(column: Column, pad: Pad, value: float) -> Column:
    if pad.size is not None:
        return Column(column.dtype, (pad.size, *column.shape))
    # NaN differs from itself, but columns that hold the very same object are equal.
    padding = Padding(value if value == value else np.nan, pad.side, pad.multiple)
    return Column(column.dtype, column.shape, 1, padding=padding)


def _read_parts(
    source: RowSource, rows: Rows, layout: Int64s, targets: Targets, context: Context
) -> None:
    places, counts = layout[:2]
    parts = DocumentParts(listed(rows, 0)[0], np.zeros_like(counts), counts, places).without_empty()
    if len(parts.rows):
        source.read_parts(parts, targets, context)


def _batches(flat: Array, cuts: list[int], widths: list[int]) -> list[Array]:
    """The items as an array for the rows between each two cuts."""
    arrays, at, shape = [], 0, flat.shape[1:]
    for first, stop, width in zip(cuts, cuts[1:], widths, strict=False):
        count = stop - first
        arrays.append(flat[at : at + count * width].reshape(count, width, *shape))
        at += count * width
    return arrays


def _knows_lengths(source: RowSource) -> bool:
    """Whether it can tell the lengths of its rows without reading their values."""
    if isinstance(source, StoredRows):
        return source.indexes_lengths and all(table.in_place() for table in source.tables())
    return source.passes_records_on and all(map(_knows_lengths, source.parents))


def pads_apart(source: RowSource) -> bool:
    """Whether one read of several batches can pad each to its own longest row."""
    if not any(column.padding for each in source.lineage() for column in each.schema.values()):
        return True
    keeps_order = isinstance(source, Padded | Reindexed | SideBySide | Renamed)
    return keeps_order and all(map(pads_apart, source.parents))
