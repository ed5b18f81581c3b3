"""A load in which each field has a shape of its own: a checkpoint, or sub-tensors of any format.

Everything is checked first, then memory is taken, and only then is anything read.
"""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import partial
from math import prod
from typing import Any

import numpy as np

from fastload._data.arguments import by_field, chosen_fields, require_known
from fastload._data.checkpoint import Checkpoint
from fastload._data.opening import Opened
from fastload._data.slabs import Slab, Stage
from fastload._data.targets import TORCH_DEVICE, require_fit, require_usable, target_of, ties
from fastload._engine.options import Settings
from fastload._engine.plan import Output
from fastload._engine.routes import item_route
from fastload._engine.rows import Context, pieces
from fastload._engine.schema import Column, Columns, Name, label
from fastload._engine.shards import Place
from fastload._engine.tensors import LARGEST_TASK, Errand, Misfit, errands_of, task_size
from fastload._formats.safetensors import TensorFile
from fastload._io.source import ByteSource, Memory
from fastload._kernels.executor import for_each
from fastload._kernels.route import Route
from fastload._values.arrays import DType, Shape
from fastload._values.convert import Convert
from fastload._values.floats import is_float
from fastload._values.image import Image
from fastload._values.tensors import is_on_accelerator, torch_dtype, torch_module


def needs_slabs(rows: Any, out: Any) -> bool:
    """Whether these arguments rule out reading the same rows of every field into arrays."""
    values = out.values() if isinstance(out, Mapping) else [out]
    return isinstance(rows, tuple | Mapping) or any(map(is_on_accelerator, values))


@dataclass(slots=True)
class Share:
    """What is read of one file of a checkpoint. Whole tensors have an item in each list."""

    file: TensorFile
    names: list[Name] = field(default_factory=list)
    numbers: list[int] = field(default_factory=list)
    routes: list[Route] = field(default_factory=list)
    slabs: list[Slab] = field(default_factory=list)


class FieldLoad:
    """The arguments are those of `load`."""

    def __init__(
        self, opened: Opened, fields: Any, rows: Any, convert: Any, bounds: Any, out: Any
    ) -> None:
        self.opened = opened
        self.checkpoint = opened.fields if isinstance(opened.fields, Checkpoint) else None
        known: Mapping[Name, Any] = getattr(opened.fields, "owners", opened.fields)
        by_keys = self.checkpoint is not None and isinstance(out, Mapping)
        chosen = [name for name in out if name in known] if by_keys and fields is None else None
        self.names = chosen_fields(known, fields) if chosen is None else chosen
        self.bare = isinstance(fields, str) or self.names == [None]
        self.out = out if by_keys else by_field("out", out, self.names, self.names)
        self.bounds = by_field("bounds", bounds, self.names, known)
        self.keys = dict.fromkeys(self.names, rows) if rows is not None else {}
        if isinstance(rows, Mapping):
            self.keys = dict(by_field("rows", rows, self.names, known))
        self.for_floats = None
        if self.checkpoint is not None and not (
            self.bare or isinstance(convert, Mapping | Image | None)
        ):
            single = convert if isinstance(convert, Convert) else Convert(convert)
            self.for_floats, convert = (single, None) if is_float(single.dtype) else (None, single)
        self.converts = by_field("convert", convert, self.names, known)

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
        self.shares: list[Share] = []
        # The fields that are read one after another.
        self.slabs: list[Slab] = []

    def run(
        self, sources: list[ByteSource], settings: Settings, context: Context, bar: Any
    ) -> Columns | Any:
        for source in sources:
            if isinstance(source, Memory):
                memory = np.asarray(source.buffer)
                for name, target in self.targets.items():
                    if isinstance(target, np.ndarray) and np.shares_memory(target, memory):
                        raise ValueError(
                            f"out for {label(name)} overlaps the memory that it is read from"
                        )
        try:
            self._plan([name for name in self.names if name not in self.tied])
            self._allocate(context)
            self._read(settings, context, bar)
        finally:
            if self.checkpoint is not None:
                self.checkpoint.close()
        results = self.targets | dict(self.out)
        if self.bare:
            return results[self.names[0]]
        return {name: results[name] for name in (*self.names, *self.tied)}

    def _plan(self, names: list[Name]) -> None:
        if self.checkpoint is not None:
            self.shares = [self._share(*pair) for pair in self.checkpoint.by_file(names)]
            return
        for name in names if len(names) > 1 else ():
            for table in self.opened.fields[name][0]:
                for each in table.tables():
                    each.make_repeatable()
        self.slabs = [self._slab(name, self.converts.get(name)) for name in names]

    def _expect(self, name: Name, dtype: DType, shape: Shape) -> None:
        if name in self.targets:
            require_fit(name, self.targets[name], dtype, shape)
        else:
            self.wanted[name] = dtype, shape

    def _slab(self, name: Name, convert: Any) -> Slab:
        slab = Slab.of(self.opened, name, self.keys.get(name), convert, self.bounds.get(name))
        if not slab.column.depth:
            self._expect(name, slab.column.dtype, slab.shape)
        elif name in self.targets:
            raise ValueError(f"{label(name)} varies in length, so it can't be read into out")
        return slab

    def _convert(self, name: Name, stored: DType) -> Any:
        return self.converts.get(name, self.for_floats if is_float(stored) else None)

    def _output(self, file: TensorFile, name: Any) -> Output:
        stored = file.dtype(file.numbers[name])
        return Output(
            name, name, Column(stored), self._convert(name, stored), self.bounds.get(name)
        )

    def _share(self, file: TensorFile, names: list[Any]) -> Share:
        share, header, converts, bounds = Share(file), file.header, self.converts, self.bounds
        # Tensors that are converted alike share a route. What needs a shape gets None.
        ways: dict[tuple[str, int, int], tuple[DType, Route] | None] = {}
        for name in names:
            number, target = file.numbers[name], self.targets.get(name)
            kind = header.codes[number], id(converts.get(name)), id(bounds.get(name))
            if kind not in ways:
                ways[kind] = self._way(file, name)
            in_memory = self.device is None if target is None else isinstance(target, np.ndarray)
            flat = in_memory and (target is None or target.flags.c_contiguous)
            if flat and (way := ways[kind]) and name not in self.keys:
                self._expect(name, way[0], header.shapes[number])
                share.names.append(name)
                share.numbers.append(number)
                share.routes.append(way[1])
            else:
                slab = self._slab(name, self._convert(name, file.dtype(number)))
                (share.slabs if in_memory else self.slabs).append(slab)
        return share

    def _way(self, file: TensorFile, name: str) -> tuple[DType, Route] | None:
        stored = file.dtype(file.numbers[name])
        convert = self._convert(name, stored)
        if isinstance(convert, Image):
            return None
        if isinstance(convert, Convert) and tuple in (type(convert.mean), type(convert.std)):
            return None
        output = self._output(file, name)
        return output.dtype, item_route(output, stored)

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

    def _read(self, settings: Settings, context: Context, bar: Any) -> None:
        sizes = [(s.file.header.stops - s.file.header.starts)[s.numbers].sum() for s in self.shares]
        shared = [slab for share in self.shares for slab in share.slabs]
        total = int(sum(sizes)) + sum(map(_size, shared))
        fetched = [s.file.source.in_flight for s in self.shares if not s.file.source.origin]
        threads = max(fetched, default=settings.threads_for(total))
        errands = [
            (share, errand)
            for share in self.shares
            for errand in sorted(
                self._errands(share, task_size(share.file.source, total, threads), context),
                key=lambda errand: errand.start,
            )
        ]
        if bar is not None:
            bar.unit = "B"
            bar.reset(sum(errand.size for _, errand in errands) + sum(map(_size, self.slabs)))
        tell: Callable[[int], object] = int if bar is None else bar.update

        def work(task: tuple[Share, Errand], _: object) -> None:
            for tensor, index, value in task[1].run():
                raise self._failure(task[0].file, task[0].names[tensor], index, value)
            tell(task[1].size)

        for_each(errands, work, max(1, min(threads, len(errands))))
        stage = Stage()
        for slab in self.slabs:
            self.targets[slab.name] = slab.read(self.targets.get(slab.name), context, stage)
            tell(_size(slab))
        # The fields of one table have the same losses.
        tables = (table for slab in self.slabs for table in slab.source.tables())
        for losses in {id(each): each for table in tables for each in table.losses}.values():
            losses.warn()

    def _errands(self, share: Share, step: int, context: Context) -> Iterator[Errand]:
        file, header = share.file, share.file.header
        starts, stops = header.starts[share.numbers], header.stops[share.numbers]
        targets = [self.targets[name] for name in share.names]
        starts, sizes = file.start + starts, stops - starts
        # Memory that has been used before is written past the cache, unless it would fit there.
        streams = context.used and bool(sizes.sum() >= LARGEST_TASK)
        yield from errands_of(file.source, starts, sizes, share.routes, targets, step, streams)
        alone = replace(context, threads=1)

        def read(slab: Slab, rows: Any, place: Any) -> list[Misfit]:
            slab.source.read(
                rows, {slab.name: slab.with_rows(self.targets[slab.name])}, place, alone
            )
            return []

        for slab in (slab for slab in share.slabs if _size(slab)):
            number = file.numbers[str(slab.name)]
            start = file.start + int(header.starts[number])
            stride = int(header.stops[number] - header.starts[number]) // slab.source.index()
            for rows, place in pieces(slab.rows, 0, max(1, step // stride)):
                size = len(rows) * slab.column.least_size
                yield Errand(start, size, partial(read, slab, rows, place))

    def _failure(self, file: TensorFile, name: Any, index: int, value: float) -> Exception:
        row = index // prod(file.header.shapes[file.numbers[name]][1:])
        return self._output(file, name).failure(index, value, Place(file.source, row, 0))


def _size(slab: Slab) -> int:
    return len(slab.rows) * slab.column.least_size
