"""Loading a checkpoint, whose tensors are read as one list of tasks in file order."""

from collections.abc import Iterator, Mapping
from contextlib import closing
from dataclasses import dataclass, field, replace
from functools import partial
from math import prod
from typing import Any

import numpy as np

from fastload._core.conversion import Output
from fastload._core.options import Settings
from fastload._core.rows import Context, pieces
from fastload._core.schema import Column, Name, spell_names
from fastload._core.source import ByteSource, Location
from fastload._dataset.arguments import chosen_fields
from fastload._dataset.planning import Opened
from fastload._formats.safetensors.checkpoint import Checkpoint
from fastload._formats.safetensors.files import TensorFile
from fastload._kernels.executor import for_each
from fastload._kernels.route import Route
from fastload._stages.kinds import is_stage
from fastload._tables.routes import item_route
from fastload._values.arrays import DType, Int64s
from fastload._values.convert import Convert
from fastload._values.floats import is_float
from fastload._weights.fieldwise import FieldLoad
from fastload._weights.subtensors import TensorSlice
from fastload._weights.tasks import LARGEST_TASK, FailedCheck, ReadTask, task_size, tasks_for


@dataclass(slots=True)
class ShardRead:
    """What is read of one file of a checkpoint. Whole tensors have an item in each list."""

    file: TensorFile
    names: list[Name] = field(default_factory=list)
    numbers: list[int] = field(default_factory=list)
    routes: list[Route] = field(default_factory=list)
    slices: list[TensorSlice] = field(default_factory=list)

    @property
    def whole_sizes(self) -> Int64s:
        header = self.file.header
        return header.stops[self.numbers] - header.starts[self.numbers]

    @property
    def size(self) -> int:
        return int(self.whole_sizes.sum()) + sum(part.size for part in self.slices)


class CheckpointLoad(FieldLoad):
    """Whole tensors need no table. Only what goes to an accelerator is left to the base class."""

    shards: list[ShardRead]
    # The conversion of every float tensor that `converts` doesn't name.
    for_floats: Convert | None = None

    def __init__(self, opened: Opened, settings: Settings, fields: Any, *arguments: Any) -> None:
        assert isinstance(opened.fields, Checkpoint)
        self.checkpoint = opened.fields
        super().__init__(opened, settings, fields, *arguments)
        if fields is None and len(self.names) < len(self.checkpoint):
            extra = [name for name in self.checkpoint if name not in self.out]
            raise ValueError(
                f"out lacks {len(extra):,} of the checkpoint's tensors: {spell_names(extra)}. Is "
                "the checkpoint quantised, or of a larger model? To leave them out on purpose, "
                "pass fields=list(out)."
            )

    def run(self, sources: list[ByteSource], context: Context, bar: Any) -> Any:
        with closing(self.checkpoint):
            return super().run(sources, context, bar)

    def _stored(self) -> Mapping[Name, Any]:
        # A plain dict, since it is asked about each tensor several times.
        return self.checkpoint.owners

    def _chosen(
        self, known: Mapping[Name, Any], fields: Any, out: Any
    ) -> tuple[list[Name], Mapping[Name, Any]]:
        if not isinstance(out, Mapping):
            return super()._chosen(known, fields, out)
        if fields is None:
            return [name for name in out if name in known], out
        if isinstance(fields, list):
            # A key of `out` that isn't stored is refused later, unless it is tied to one that is.
            tied = [name for name in out if name not in known]
            fields = [name for name in fields if name not in tied] or fields
        return chosen_fields(known, fields), out

    def _conversions(self, known: Mapping[Name, Any], convert: Any) -> Mapping[Name, Any]:
        if self.bare or isinstance(convert, Mapping | None) or is_stage(convert):
            return super()._conversions(known, convert)
        convert = convert if isinstance(convert, Convert) else Convert(convert)
        if is_float(convert.dtype):
            self.for_floats = convert
            return {}
        return super()._conversions(known, convert)

    def _plan(self, names: list[Name]) -> None:
        self.shards = [self._shard(file, some) for file, some in self.checkpoint.by_file(names)]

    def _convert(self, name: Name, stored: DType) -> Any:
        return self.converts.get(name, self.for_floats if is_float(stored) else None)

    def _output(self, file: TensorFile, name: Any) -> Output:
        stored = file.dtype(file.numbers[name])
        return Output(
            name, name, Column(stored), self._convert(name, stored), self.bounds.get(name)
        )

    def _shard(self, file: TensorFile, names: list[Any]) -> ShardRead:
        shard = ShardRead(file)
        # Tensors that are converted alike have one route.
        routes: dict[tuple[str, int, int], tuple[DType, Route] | None] = {}
        for name in names:
            number = file.numbers[name]
            kind = file.header.codes[number], id(self.converts.get(name)), id(self.bounds.get(name))
            if kind not in routes:
                routes[kind] = self._element_route(file, name)
            target = self.targets.get(name)
            in_memory = self.device is None if target is None else isinstance(target, np.ndarray)
            contiguous = in_memory and (target is None or target.flags.c_contiguous)
            if contiguous and name not in self.rows and (found := routes[kind]):
                dtype, route = found
                self._expect(name, dtype, file.header.shapes[number])
                shard.names.append(name)
                shard.numbers.append(number)
                shard.routes.append(route)
            else:
                slices = shard.slices if in_memory else self.slices
                slices.append(self._slice(name, self._convert(name, file.dtype(number))))
        return shard

    def _element_route(self, file: TensorFile, name: str) -> tuple[DType, Route] | None:
        """The result's dtype and the route to it, unless the conversion needs the shape."""
        stored = file.dtype(file.numbers[name])
        convert = self._convert(name, stored)
        if is_stage(convert):
            return None
        if isinstance(convert, Convert) and tuple in (type(convert.mean), type(convert.std)):
            return None
        output = self._output(file, name)
        return output.dtype, item_route(output, stored)

    def read(self, context: Context, bar: Any) -> None:
        total = sum(shard.size for shard in self.shards)
        sources = [shard.file.source for shard in self.shards]
        in_flight = [source.in_flight for source in sources if not source.origin]
        threads = max(in_flight, default=self.settings.threads_for(total))
        tasks: list[tuple[ShardRead, ReadTask]] = []
        for shard in self.shards:
            step = task_size(shard.file.source, total, threads)
            own = [
                *self._whole_tasks(shard, step, context),
                *self._slice_tasks(shard, step, context),
            ]
            tasks += [(shard, task) for task in sorted(own, key=lambda task: task.start)]
        advance = self._progress(bar, sum(task.size for _, task in tasks))

        def work(item: tuple[ShardRead, ReadTask], _: object) -> None:
            shard, task = item
            if failures := task.run():
                tensor, index, value = failures[0]
                raise self._failure(shard.file, shard.names[tensor], index, value)
            advance(task.size)

        for_each(tasks, work, threads, waits=bool(in_flight))
        self._read_slices(context, advance)

    def _whole_tasks(self, shard: ShardRead, step: int, context: Context) -> Iterator[ReadTask]:
        file, sizes = shard.file, shard.whole_sizes
        starts = file.start + file.header.starts[shard.numbers]
        targets = [self.targets[name] for name in shard.names]
        # Memory that has been used before is written past the cache, unless it would fit there.
        bypass_cache = context.used and bool(sizes.sum() >= LARGEST_TASK)
        return tasks_for(file.source, starts, sizes, shard.routes, targets, step, bypass_cache)

    def _slice_tasks(self, shard: ShardRead, step: int, context: Context) -> Iterator[ReadTask]:
        file, header = shard.file, shard.file.header
        on_one_thread = replace(context, threads=1)

        def read(part: TensorSlice, rows: Any, places: Any) -> list[FailedCheck]:
            target = part.with_rows(self.targets[part.name])
            part.source.read(rows, {part.name: target}, places, on_one_thread)
            return []

        for part in shard.slices:
            if not part.size:
                continue
            number = file.numbers[str(part.name)]
            start = file.start + int(header.starts[number])
            stride = int(header.stops[number] - header.starts[number]) // part.source.index()
            for rows, places in pieces(part.rows, 0, max(1, step // stride)):
                size = len(rows) * part.column.least_size
                yield ReadTask(start, size, partial(read, part, rows, places))

    def _failure(self, file: TensorFile, name: Any, index: int, value: float) -> Exception:
        row = index // prod(file.header.shapes[file.numbers[name]][1:])
        return self._output(file, name).failure(index, value, Location(file.source, row, 0))
