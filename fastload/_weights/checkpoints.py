"""Loading a checkpoint, whose tensors are read as one list of tasks in file order."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import partial
from math import prod
from typing import Any

import numpy as np

from fastload._core.conversion import Output
from fastload._core.rows import Context, pieces
from fastload._core.schema import Column, Name
from fastload._core.source import Place
from fastload._dataset.arguments import chosen_fields
from fastload._formats.safetensors.checkpoint import Checkpoint
from fastload._formats.safetensors.files import TensorFile
from fastload._kernels.executor import for_each
from fastload._kernels.route import Route
from fastload._tables.routes import item_route
from fastload._values.arrays import DType
from fastload._values.convert import Convert
from fastload._values.floats import is_float
from fastload._values.image import Image
from fastload._weights.fieldwise import FieldLoad
from fastload._weights.subtensors import Slab
from fastload._weights.tasks import LARGEST_TASK, Errand, Misfit, errands_of, task_size


@dataclass(slots=True)
class ShardRead:
    """What is read of one file of a checkpoint. Whole tensors have an item in each list."""

    file: TensorFile
    names: list[Name] = field(default_factory=list)
    numbers: list[int] = field(default_factory=list)
    routes: list[Route] = field(default_factory=list)
    slabs: list[Slab] = field(default_factory=list)


class CheckpointLoad(FieldLoad):
    """Whole tensors need no table. Only what goes to an accelerator is left to the base class."""

    shards: list[ShardRead]
    # The conversion of every float tensor that `converts` doesn't name.
    for_floats: Convert | None = None

    def _chosen(
        self, known: Mapping[Name, Any], fields: Any, out: Any
    ) -> tuple[list[Name], Mapping[Name, Any]]:
        if not isinstance(out, Mapping):
            return super()._chosen(known, fields, out)
        if fields is None:
            return [name for name in out if name in known], out
        return chosen_fields(known, fields), out

    def _conversions(self, known: Mapping[Name, Any], convert: Any) -> Mapping[Name, Any]:
        if not (self.bare or isinstance(convert, Mapping | Image | None)):
            convert = convert if isinstance(convert, Convert) else Convert(convert)
            if is_float(convert.dtype):
                self.for_floats, convert = convert, None
        return super()._conversions(known, convert)

    def _plan(self, names: list[Name]) -> None:
        assert isinstance(self.opened.fields, Checkpoint)
        self.shards = [self._shard(*pair) for pair in self.opened.fields.by_file(names)]

    def _convert(self, name: Name, stored: DType) -> Any:
        return self.converts.get(name, self.for_floats if is_float(stored) else None)

    def _output(self, file: TensorFile, name: Any) -> Output:
        stored = file.dtype(file.numbers[name])
        return Output(
            name, name, Column(stored), self._convert(name, stored), self.bounds.get(name)
        )

    def _shard(self, file: TensorFile, names: list[Any]) -> ShardRead:
        shard, header, converts, bounds = ShardRead(file), file.header, self.converts, self.bounds
        # Tensors that are converted alike have one route. What needs a shape gets None.
        ways: dict[tuple[str, int, int], tuple[DType, Route] | None] = {}
        for name in names:
            number, target = file.numbers[name], self.targets.get(name)
            kind = header.codes[number], id(converts.get(name)), id(bounds.get(name))
            if kind not in ways:
                ways[kind] = self._way(file, name)
            in_memory = self.device is None if target is None else isinstance(target, np.ndarray)
            flat = in_memory and (target is None or target.flags.c_contiguous)
            if flat and (way := ways[kind]) and name not in self.rows:
                self._expect(name, way[0], header.shapes[number])
                shard.names.append(name)
                shard.numbers.append(number)
                shard.routes.append(way[1])
            else:
                slab = self._slab(name, self._convert(name, file.dtype(number)))
                (shard.slabs if in_memory else self.slabs).append(slab)
        return shard

    def _way(self, file: TensorFile, name: str) -> tuple[DType, Route] | None:
        stored = file.dtype(file.numbers[name])
        convert = self._convert(name, stored)
        if isinstance(convert, Image):
            return None
        if isinstance(convert, Convert) and tuple in (type(convert.mean), type(convert.std)):
            return None
        output = self._output(file, name)
        return output.dtype, item_route(output, stored)

    def _read(self, context: Context, bar: Any) -> None:
        sizes = [(s.file.header.stops - s.file.header.starts)[s.numbers].sum() for s in self.shards]
        total = int(sum(sizes)) + sum(slab.size for shard in self.shards for slab in shard.slabs)
        fetched = [s.file.source.in_flight for s in self.shards if not s.file.source.origin]
        threads = max(fetched, default=self.settings.threads_for(total))
        errands = [
            (shard, errand)
            for shard in self.shards
            for errand in sorted(
                self._errands(shard, task_size(shard.file.source, total, threads), context),
                key=lambda errand: errand.start,
            )
        ]
        tell = self._progress(bar, sum(errand.size for _, errand in errands))

        def work(task: tuple[ShardRead, Errand], _: object) -> None:
            for tensor, index, value in task[1].run():
                raise self._failure(task[0].file, task[0].names[tensor], index, value)
            tell(task[1].size)

        for_each(errands, work, max(1, min(threads, len(errands))))
        self._read_slabs(context, tell)

    def _errands(self, shard: ShardRead, step: int, context: Context) -> Iterator[Errand]:
        file, header = shard.file, shard.file.header
        starts, stops = header.starts[shard.numbers], header.stops[shard.numbers]
        targets = [self.targets[name] for name in shard.names]
        starts, sizes = file.start + starts, stops - starts
        # Memory that has been used before is written past the cache, unless it would fit there.
        streams = context.used and bool(sizes.sum() >= LARGEST_TASK)
        yield from errands_of(file.source, starts, sizes, shard.routes, targets, step, streams)
        alone = replace(context, threads=1)

        def read(slab: Slab, rows: Any, places: Any) -> list[Misfit]:
            slab.source.read(
                rows, {slab.name: slab.with_rows(self.targets[slab.name])}, places, alone
            )
            return []

        for slab in (slab for slab in shard.slabs if slab.size):
            number = file.numbers[str(slab.name)]
            start = file.start + int(header.starts[number])
            stride = int(header.stops[number] - header.starts[number]) // slab.source.index()
            for rows, places in pieces(slab.rows, 0, max(1, step // stride)):
                size = len(rows) * slab.column.least_size
                yield Errand(start, size, partial(read, slab, rows, places))

    def _failure(self, file: TensorFile, name: Any, index: int, value: float) -> Exception:
        row = index // prod(file.header.shapes[file.numbers[name]][1:])
        return self._output(file, name).failure(index, value, Place(file.source, row, 0))
