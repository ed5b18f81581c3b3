"""`ImageStage`, the stage that an `Image` asks for."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from fastload._core.options import Budget, Settings
from fastload._core.rows import Context, Cursors, RowSource, take
from fastload._core.schema import Column, Columns, Name, label
from fastload._core.stage import BadRecordError, Stage, Task
from fastload._stages.image.frame import Frame
from fastload._stages.image.renderer import DEEP, Renderer
from fastload._stages.staged import blamed
from fastload._values.arrays import BYTE
from fastload._values.image import MOST_VIEWS, Image

# Decoding a byte of a JPEG takes as long as copying this many.
DECODING_COST = 32


class ImageStage(Stage):
    def __init__(
        self, source: RowSource, name: Name, converts: Mapping[Name, Any], settings: Settings
    ) -> None:
        frame, column = frame_of(source, name, converts, settings), source.schema[name]
        try:
            self.renderer = Renderer(frame)
            if column.dtype == DEEP:
                self.renderer.check_depth()
            if column.dtype == DEEP and self.renderer.dtype == np.int16:
                raise ValueError('int16 can\'t hold every uint16; use convert="uint16"')
        except ValueError as error:
            raise ValueError(f"{label(name)}: {error}") from None
        self.inputs = (name,)
        self.outputs = {name: Column(self.renderer.dtype, self.renderer.shape)}
        self.cost = DECODING_COST if column.is_bytes or frame.image.ops else 1
        self.is_random = frame.is_random or bool(frame.image.ops)

    def apply(self, task: Task) -> Columns:
        (name,) = self.inputs
        images, target = task.records[name], task.targets[name]
        task.failures = self.renderer.render(images, target, task.places, task.keys)
        return {}


def frame_of(
    source: RowSource, name: Name, converts: Mapping[Name, Any], settings: Settings
) -> Frame:
    """The frame of a field whose `convert` is an `Image`."""
    image, column = converts[name], source.schema[name]
    if column.dtype not in (BYTE, DEEP) or column.depth != (1 if column.is_bytes else 0):
        raise ValueError(
            f"{label(name)} is {column}, but Image needs one encoded image in each record, or "
            "uint8 or uint16 arrays of one shape"
        )
    first_view = MOST_VIEWS * _earlier_names(source, name, converts)
    if not column.is_bytes:
        try:
            return Frame(image, column.shape, None, first_view)
        except ValueError as error:
            raise ValueError(f"{label(name)}: {error}") from None
    if image.size or not source.index():
        return Frame(image, None, None, first_view)
    # The first image that can be read gives the size.
    context = Context(Budget(Settings().limit), cursors=Cursors())
    first_error = None
    for row in range(source.index() if settings.damage.skips else 1):
        try:
            sample = take(source, range(row, row + 1), context)[name][0]
            return Frame(image, None, sample, first_view)
        except BadRecordError as failure:
            first_error = first_error or blamed(source, row, name, failure)
    assert first_error
    raise first_error


def _earlier_names(source: RowSource, name: Name, converts: Mapping[Name, Any]) -> int:
    """How many fields of images before this one are the same stored column.

    Those are meant as different views. Different columns, such as an image and its denoised
    twin, are meant to stay aligned, so they draw the same numbers.
    """
    names = [each for each in source.schema if isinstance(converts.get(each), Image)]
    earlier = names[: names.index(name)]
    return sum(
        source.only([each]).provenance() == source.only([name]).provenance() for each in earlier
    )
