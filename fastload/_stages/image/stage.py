"""`ImageStage`, the stage that an `Image` asks for."""

from collections.abc import Mapping
from typing import Any

from fastload._core.options import Budget, Settings
from fastload._core.rows import Context, Cursors, RowSource, take
from fastload._core.schema import Column, Columns, Name, label
from fastload._core.stage import BadRecordError, Stage, Task
from fastload._stages.image.renderer import Renderer
from fastload._stages.staged import blamed
from fastload._values.arrays import BYTE
from fastload._values.image import Image

# Decoding a byte of a JPEG takes as long as copying this many.
DECODING_COST = 32


class ImageStage(Stage):
    def __init__(
        self, source: RowSource, name: Name, converts: Mapping[Name, Any], settings: Settings
    ) -> None:
        image: Image = converts[name]
        self.renderer = _renderer(source, name, image, settings)
        self.inputs = (name,)
        self.outputs = {name: Column(self.renderer.dtype, self.renderer.shape)}
        self.cost = DECODING_COST if source.schema[name].is_bytes else 1
        self.is_random = image.flip or image.crop in ("random", "random-resized")

    def apply(self, task: Task) -> Columns:
        (name,) = self.inputs
        images, target = task.records[name], task.targets[name]
        task.failures = self.renderer.render(images, target, task.places, task.keys)
        return {}


def _renderer(source: RowSource, name: Name, image: Image, settings: Settings) -> Renderer:
    column = source.schema[name]
    if column.dtype != BYTE or column.depth != (1 if column.is_bytes else 0):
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
    context = Context(Budget(Settings().limit), cursors=Cursors())
    first_error = None
    for row in range(source.index() if settings.damage.skips else 1):
        try:
            return Renderer(image, None, take(source, range(row, row + 1), context)[name][0])
        except BadRecordError as failure:
            first_error = first_error or blamed(source, row, name, failure)
    assert first_error
    raise first_error
