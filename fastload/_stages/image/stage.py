"""`Rendered`, the row source that applies an `Image` to the fields of any other."""

from collections.abc import Collection, Iterator, Mapping
from dataclasses import replace
from math import prod
from typing import Any

import numpy as np

from fastload._core.options import SMALL_JOB, Budget, Settings
from fastload._core.rows import Context, Places, Rows, RowSource, Targets, listed, pieces, take
from fastload._core.schema import Column, Columns, Name, label
from fastload._core.stage import BadImage, ImageContext
from fastload._kernels.executor import for_each
from fastload._stages.image.decoders import BadImageError
from fastload._stages.image.renderer import Renderer
from fastload._tables.fetch import Forward
from fastload._values.arrays import BYTE, Array, Int64s, row_array
from fastload._values.errors import CheckError, FormatError, LimitError
from fastload._values.image import Image
from fastload._values.ragged import concatenated, unnest

# About this many stored bytes are in memory at a time.
PIECE_SIZE = 8 << 20
# Work is counted in bytes copied. Decoding a byte of a JPEG takes as long as copying this many.
DECODING_COST = 32
# A thread does this much work between visits to Python.
TASK_COST = 64 << 20
# Images differ in cost, so each thread gets several tasks, and they all finish at about one time.
TASKS_EACH = 4

# A field, its stored records, which of them to render, and each record's row and place.
Task = tuple[Name, Any, range, Int64s, Int64s]


class Rendered(RowSource):
    """The records of `parent`, with the fields that have a renderer turned into images."""

    def __init__(
        self, parent: RowSource, renderers: Mapping[Name, Renderer], settings: Settings
    ) -> None:
        self.parents, self.renderers, self.settings = (parent,), renderers, settings
        self.count = parent.index()
        self.schema = parent.schema | {k: Column(r.dtype, r.shape) for k, r in renderers.items()}
        self.stored_size = max(1, parent.record_size())
        is_encoded = any(parent.schema[name].is_bytes for name in renderers)
        self.cost = self.stored_size * (DECODING_COST if is_encoded else 1) + self.new_bytes(1, {})

    def only(self, names: Collection[Name]) -> RowSource:
        parent = self.parents[0].only(names)
        kept = {name: each for name, each in self.renderers.items() if name in names}
        return Rendered(parent, kept, self.settings) if kept else parent

    def edges(self) -> Int64s:
        return self.parents[0].edges()

    def load(self, out: Targets, context: Context) -> Columns:
        forward = context.forward = Forward()
        columns = super().load(out, context)
        forward.finish()
        return columns

    def read(self, rows: Rows, targets: Targets, places: Places, context: Context) -> Columns:
        images = context.images = context.images or ImageContext()
        cost, threads = len(rows) * self.cost, 1
        step = 1 + TASK_COST // self.cost
        if cost >= SMALL_JOB:
            threads = images.threads or context.threads or self.settings.threads_for(cost)
        if threads > 1:
            step = min(step, 1 + len(rows) // (threads * TASKS_EACH))
        ragged: dict[Name, list[Any]] = {k: [] for k, c in self.schema.items() if c.depth}

        def tasks() -> Iterator[Task]:
            """One thread at a time reads the next piece, so streams are read in order."""
            for some, there in pieces(*self._listed(rows, places), self._piece_length(threads)):
                assert isinstance(there, np.ndarray)
                stored = self._read_piece(some, there, targets, ragged, context)
                for at in range(0, len(some), step):
                    for name in self.renderers:
                        which = range(at, min(at + step, len(some)))
                        yield name, stored[name], which, listed(some, 0)[0], there

        def render(task: Task, _: object) -> list[BadImage]:
            lost = self._render(task, targets[task[0]], images)
            if context.progress:
                context.progress(len(task[2]) / len(self.renderers))
            return lost

        for lost in for_each(tasks(), render, min(threads, len(rows))):
            images.lost += lost
        return {name: concatenated(parts) for name, parts in ragged.items()}

    def _listed(self, rows: Rows, places: Places) -> tuple[Rows, Int64s]:
        """The same request, with a place for each row. A range stays one, since it reads faster."""
        if not isinstance(rows, range):
            rows, places = listed(rows, places)
        if isinstance(places, int):
            return rows, row_array(range(places, places + len(rows)))
        return rows, places

    def _piece_length(self, threads: int) -> int:
        return max(threads, PIECE_SIZE // self.stored_size)

    def _read_piece(
        self,
        rows: Rows,
        places: Int64s,
        targets: Targets,
        ragged: dict[Name, list[Any]],
        context: Context,
    ) -> Columns:
        """Read some stored records, and pass on the fields that are not images."""
        # The stored images are no part of the result, so they don't count towards its limit.
        aside = Budget(Settings().limit, context.budget.path)
        own = replace(context, budget=aside, used=False, progress=None)
        try:
            stored = take(self.parents[0], rows, own)
        except CheckError as error:
            size = prod(self.parents[0].schema[error._field].shape)
            if error._field in ragged:
                index = error.index + sum(unnest(part)[1].size for part in ragged[error._field])
            else:
                index = int(places[error.index // size]) * size + error.index % size
            raise CheckError(index, error.value, error._message) from None
        for name, column in stored.items():
            if name in ragged:
                context.budget.spend(unnest(column)[1].nbytes)
                ragged[name].append(column)
            elif name not in self.renderers:
                targets[name][places] = column
        return stored

    def _render(self, task: Task, target: Array, images: ImageContext) -> list[BadImage]:
        name, stored, which, rows, places = task
        records, numbers = images.identify(places, target)
        lost = []
        for i, problem, is_limit in self.renderers[name].render(
            stored, which.start, which.stop, target, places, numbers, images.seed, images.epoch
        ):
            error = _blamed(self.parents[0], int(rows[i]), name, problem, is_limit)
            if not (self.settings.skip and images.may_shrink):
                if self.settings.skip:
                    error.add_note("Only batches, and load without out=, can leave an image out.")
                raise error
            lost.append((int(records[i]), error, len(stored[i])))
        return lost


def rendered(source: RowSource, images: Mapping[Name, Image], settings: Settings) -> RowSource:
    """`source`, with each of `images` applied to the field of its name."""
    for table in source.tables():
        table.make_repeatable()
    renderers = {name: _renderer(source, name, each, settings) for name, each in images.items()}
    return Rendered(source, renderers, settings)


def _renderer(source: RowSource, name: Name, image: Image, settings: Settings) -> Renderer:
    column = source.schema[name]
    if column.dtype != BYTE or column.depth != column.is_bytes:
        raise ValueError(
            f"{label(name)} is {column}, but Image needs one encoded image in each record, or "
            "uint8 arrays of one shape"
        )
    if not column.is_bytes:
        try:
            return Renderer(image, column.shape)
        except ValueError as error:
            raise ValueError(f"{label(name)}: {error}") from None
    if image.size or not source.index():
        return Renderer(image, None)
    # The first image that can be read gives the size.
    context, first = Context(Budget(Settings().limit), forward=Forward()), None
    for row in range(source.index() if settings.skip else 1):
        try:
            return Renderer(image, None, take(source, range(row, row + 1), context)[name][0])
        except BadImageError as bad:
            first = first or _blamed(source, row, name, str(bad), bad.is_limit)
    assert first
    raise first


def _blamed(source: RowSource, row: int, name: Name, problem: str, is_limit: bool) -> FormatError:
    """The error for a bad image, which says where it is stored."""
    kind, where = LimitError if is_limit else FormatError, [] if name is None else [label(name)]
    key_of = getattr(source, "key_of", None)
    if key := key_of and key_of(row):
        where.append(f"key {key!r}")
    problem = f"in {' of '.join(where)}, {problem}." if where else f"{problem}."
    place = source.place(row)
    return place.error(problem, kind) if place else kind(problem, None, row)
