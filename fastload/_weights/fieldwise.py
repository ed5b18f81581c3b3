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
from fastload._core.schema import Name
from fastload._core.source import ByteSource, Memory
from fastload._dataset.arguments import (
    by_field,
    chosen_fields,
    require_apart,
    require_dense,
    require_fit,
    require_known,
)
from fastload._dataset.planning import Opened
from fastload._values.arrays import DType, Shape
from fastload._values.tensors import is_on_accelerator, torch_dtype, torch_module
from fastload._weights.subtensors import Slab, Stage
from fastload._weights.targets import TORCH_DEVICE, require_usable, target_of, ties


def is_fieldwise(rows: Any, out: Any) -> bool:
    """Whether these arguments rule out reading the same rows of every field into arrays."""
    values = out.values() if isinstance(out, Mapping) else [out]
    return isinstance(rows, tuple | Mapping) or any(map(is_on_accelerator, values))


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
        self.opened, self.settings = opened, settings
        known: Mapping[Name, Any] = getattr(opened.fields, "owners", opened.fields)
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
            named = set(self.names)
            self.tied = {name: other for name, other in self.tied.items() if other in named}
        device = TORCH_DEVICE.get()
        self.device = None if device is None or device.type == "cpu" else device
        # The dtype and shape of each result that the caller hasn't given.
        self.wanted: dict[Name, tuple[DType, Shape]] = {}
        # The fields that are read one after another.
        self.slabs: list[Slab] = []

    def _chosen(
        self, known: Mapping[Name, Any], fields: Any, out: Any
    ) -> tuple[list[Name], Mapping[Name, Any]]:
        """The fields to read, and `out` by field."""
        names = chosen_fields(known, fields)
        return names, by_field("out", out, names, names)

    def _conversions(self, known: Mapping[Name, Any], convert: Any) -> Mapping[Name, Any]:
        return by_field("convert", convert, self.names, known)

    def run(self, sources: list[ByteSource], context: Context, bar: Any) -> Any:
        for source in (each for each in sources if isinstance(each, Memory)):
            for name, target in self.targets.items():
                if isinstance(target, np.ndarray):
                    require_apart(name, target, source)
        self._plan([name for name in self.names if name not in self.tied])
        self._allocate(context)
        self._read(context, bar)
        results = self.targets | dict(self.out)
        if self.bare:
            return results[self.names[0]]
        return {name: results[name] for name in (*self.names, *self.tied)}

    def _plan(self, names: list[Name]) -> None:
        for name in names if len(names) > 1 else ():
            for source in self.opened.fields[name][0]:
                for table in source.tables():
                    table.make_repeatable()
        self.slabs = [self._slab(name, self.converts.get(name)) for name in names]

    def _slab(self, name: Name, convert: Any) -> Slab:
        rows, bounds = self.rows.get(name), self.bounds.get(name)
        slab = Slab.of(self.opened, name, rows, convert, bounds, self.settings.threads)
        if name in self.targets:
            require_dense(name, slab.column)
        if not slab.column.depth:
            self._expect(name, slab.column.dtype, slab.shape)
        return slab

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

    def _read(self, context: Context, bar: Any) -> None:
        self._read_slabs(context, self._progress(bar, 0))

    def _progress(self, bar: Any, besides: int) -> Callable[[int], object]:
        """What to tell of the bytes that are read: those of the slabs, and so many `besides`."""
        if bar is None:
            return int
        bar.unit = "B"
        bar.reset(besides + sum(slab.size for slab in self.slabs))
        tell: Callable[[int], object] = bar.update
        return tell

    def _read_slabs(self, context: Context, tell: Callable[[int], object]) -> None:
        stage = Stage()
        for slab in self.slabs:
            self.targets[slab.name] = slab.read(self.targets.get(slab.name), context, stage)
            tell(slab.size)
        # The fields of one table have the same losses.
        tables = (table for slab in self.slabs for table in slab.source.tables())
        for losses in {id(each): each for table in tables for each in table.losses}.values():
            losses.warn()
