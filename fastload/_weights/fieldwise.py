"""A load in which each field has a shape of its own, and so is read on its own.

Everything is checked first, then memory is taken, and only then is anything read.
"""

from collections.abc import Callable, Mapping
from functools import partial
from math import prod
from typing import Any

import numpy as np

from fastload._core.options import Settings
from fastload._core.rows import Context
from fastload._core.schema import Name, require_known
from fastload._core.source import ByteSource
from fastload._dataset.arguments import (
    by_field,
    chosen_fields,
    require_apart,
    require_dense,
    require_fit,
)
from fastload._dataset.planning import Opened
from fastload._storage.memory import Memory
from fastload._values.arrays import DType, Shape
from fastload._values.tensors import torch_dtype, torch_module
from fastload._weights.subtensors import StagingBuffer, TensorSlice
from fastload._weights.targets import TORCH_DEVICE, require_usable, target_of
from fastload._weights.ties import ties


class FieldLoad:
    """The arguments after `settings` are those of `load`."""

    def __init__(
        self,
        opened: Opened,
        settings: Settings,
        fields: Any,
        rows: Any,
        convert: Any,
        bounds: Any,
        out: Any,
    ) -> None:
        self.opened = opened
        self.settings = settings
        known: Mapping[Name, Any] = self._stored()
        self.names, self.out = self._chosen(known, fields, out)
        self.bare = isinstance(fields, str) or self.names == [None]
        self.bounds = by_field("bounds", bounds, self.names, known)
        if not isinstance(rows, Mapping | None):
            rows = dict.fromkeys(self.names, rows)
        self.rows = by_field("rows", rows, self.names, known)
        self.converts = self._conversions(known, convert)

        self.targets = {name: target_of(value) for name, value in self.out.items()}
        self.tied = ties(self.targets, known.keys() & self.targets.keys())
        require_known("out", [name for name in self.out if name not in self.tied], known)
        if fields is not None:
            self.tied = ties(self.targets, set(self.names))
        device = TORCH_DEVICE.get()
        self.device = None if device is None or device.type == "cpu" else device
        # The dtype and shape of each result that the caller hasn't given.
        self.wanted: dict[Name, tuple[DType, Shape]] = {}
        # The fields that are read one after another.
        self.slices: list[TensorSlice] = []

    def _stored(self) -> Mapping[Name, Any]:
        """A mapping whose keys are the source's fields."""
        return self.opened.fields

    def _chosen(
        self, known: Mapping[Name, Any], fields: Any, out: Any
    ) -> tuple[list[Name], Mapping[Name, Any]]:
        """The fields to read, and `out` by field."""
        names = chosen_fields(known, fields)
        return names, by_field("out", out, names, names)

    def _conversions(self, known: Mapping[Name, Any], convert: Any) -> Mapping[Name, Any]:
        return by_field("convert", convert, self.names, known)

    def run(self, sources: list[ByteSource], context: Context, bar: Any) -> Any:
        self.prepare(sources, context)
        self.read(context, bar)
        results = self.targets | dict(self.out)
        if self.bare:
            return results[self.names[0]]
        return {name: results[name] for name in (*self.names, *self.tied)}

    def prepare(self, sources: list[ByteSource], context: Context) -> None:
        """Do all that comes before the first write."""
        in_memory = [source for source in sources if isinstance(source, Memory)]
        for source in in_memory:
            for name, target in self.targets.items():
                if isinstance(target, np.ndarray):
                    require_apart(name, target, source)
        self._plan([name for name in self.names if name not in self.tied])
        self._allocate(context)

    def _plan(self, names: list[Name]) -> None:
        if len(names) > 1:
            # Each field is a pass of its own over the source.
            for name in names:
                for source in self.opened.fields[name][0]:
                    for table in source.tables():
                        table.make_repeatable()
        self.slices = [self._slice(name, self.converts.get(name)) for name in names]

    def _slice(self, name: Name, convert: Any) -> TensorSlice:
        rows, bounds = self.rows.get(name), self.bounds.get(name)
        part = TensorSlice.of(self.opened, name, rows, convert, bounds, self.settings.threads)
        if name in self.targets:
            require_dense(name, part.column)
        if not part.column.depth:
            self._expect(name, part.column.dtype, part.shape)
        return part

    def _expect(self, name: Name, dtype: DType, shape: Shape) -> None:
        if name in self.targets:
            require_fit(name, self.targets[name], dtype, shape)
        else:
            self.wanted[name] = dtype, shape

    def _allocate(self, context: Context) -> None:
        wanted = self.wanted
        for dtype, name in {dtype: name for name, (dtype, _) in wanted.items()}.items():
            require_usable(name, dtype)
        if self.device is not None:
            new = partial(torch_module().empty, device=self.device)
            self.targets |= {n: new(s, dtype=torch_dtype(d)) for n, (d, s) in wanted.items()}
            return
        size = sum([dtype.itemsize * prod(shape) for dtype, shape in wanted.values()])
        context.budget.spend(size)
        try:
            self.targets |= {n: np.empty(shape, dtype) for n, (dtype, shape) in wanted.items()}
        except (MemoryError, ValueError) as error:
            raise context.budget.error(size, f"numpy can't make that array ({error})") from None

    def read(self, context: Context, bar: Any) -> None:
        self._read_slices(context, self._progress(bar, 0))

    def _progress(self, bar: Any, besides: int) -> Callable[[int], object]:
        """What counts the bytes that are read: those of the slices, and so many `besides`."""
        if bar is None:
            return lambda size: None
        bar.unit = "B"
        bar.reset(besides + sum(part.size for part in self.slices))
        advance: Callable[[int], object] = bar.update
        return advance

    def _read_slices(self, context: Context, advance: Callable[[int], object]) -> None:
        staging = StagingBuffer()
        for part in self.slices:
            self.targets[part.name] = part.read(self.targets.get(part.name), context, staging)
            advance(part.size)
        # The fields of one table have the same losses.
        tables = (table for part in self.slices for table in part.source.tables())
        for losses in {id(each): each for table in tables for each in table.losses}.values():
            losses.warn()
