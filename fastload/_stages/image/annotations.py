"""The stages that a `Mask` and `Boxes` ask for. Each repeats the crop of a field of images."""

from collections.abc import Mapping
from math import prod
from typing import Any

import numpy as np

from fastload._core.options import Settings
from fastload._core.rows import RowSource
from fastload._core.schema import Column, Columns, Name, label
from fastload._core.stage import BadRecordError, BadValueError, Stage, Task
from fastload._kernels.annotations import Follower
from fastload._stages.image import libraries
from fastload._stages.image.decoders import Encoded
from fastload._stages.image.frame import Frame
from fastload._stages.image.levels import scaled
from fastload._stages.image.stage import DECODING_COST, frame_of
from fastload._values.annotations import Boxes, Mask
from fastload._values.arrays import BYTE, Array, Bytes, Int64s, offsets_of
from fastload._values.convert import Convert
from fastload._values.image import Image
from fastload._values.ragged import Ragged, Strings, unnest

CORNERS = 4


class _FollowingStage(Stage):
    def __init__(self, name: Name, like: Name, frame: Frame) -> None:
        self.inputs = (name, like)
        self.frame = frame
        self.follower = Follower(frame.image, frame.size, frame.first_view)
        self.is_random = frame.is_random

    def image_shapes(self, task: Task) -> Int64s:
        """Each image's height and width. A record fails if its image has no such crop."""
        name, like = self.inputs
        shapes, failures = self.frame.shapes(task.records[like])
        for i in self.follower.misfits(shapes):
            failure = failures.get(i) or self.frame.misfit(*shapes[i])
            if like != name:
                problem = f"the crop is that of {label(like)}, where {failure}"
                failure = BadRecordError(problem, failure.is_limit)
            task.failures[i] = failure
        return shapes


def _frame_to_follow(
    source: RowSource, name: Name, converts: Mapping[Name, Any], settings: Settings
) -> Frame:
    like = converts[name].like
    if like not in source.schema or not isinstance(image := converts.get(like), Image):
        raise ValueError(
            f"{label(name)} follows {label(like)}, so that field must be read too, with an Image "
            "in the same convert"
        )
    if warping := [op for op in image.ops if op.warps]:
        raise ValueError(
            f"{type(warping[0]).__name__} warps the images of {label(like)}, and {label(name)} "
            "can't follow that; use ops that only change colours, such as ColorJitter"
        )
    return frame_of(source, like, converts, settings)


class MaskStage(_FollowingStage):
    def __init__(
        self, source: RowSource, name: Name, converts: Mapping[Name, Any], settings: Settings
    ) -> None:
        mask: Mask = converts[name]
        column = source.schema[name]
        self.stored_size = _mask_size(name, column)
        if mask.like is not None:
            super().__init__(name, mask.like, _frame_to_follow(source, name, converts, settings))
        elif self.stored_size:
            super().__init__(name, name, Frame(Image(), self.stored_size))
        else:
            super().__init__(name, name, frame_of(source, name, {name: Image()}, settings))
        if column.is_bytes:
            libraries.jpeg_library()
            self.cost = DECODING_COST
        self.convert = mask.convert or Convert(BYTE)
        self.fill = np.array([mask.fill], self.convert.dtype).view(BYTE)
        self.outputs = {name: Column(self.convert.dtype, (*self.frame.views, *self.frame.size))}
        # What each id of one byte becomes, if all of them fit.
        self.levels: Bytes | None = None
        if np.can_cast(BYTE, self.convert.dtype):
            self.levels = scaled(np.arange(256), self.convert).view(BYTE)

    def apply(self, task: Task) -> Columns:
        name = self.inputs[0]
        masks, target = task.records[name], task.targets[name]
        canvas = (target[..., None] if self.frame.views else target[:, None, ..., None]).view(BYTE)
        shapes = self.image_shapes(task)
        for i in self._draw_ordinary(masks, shapes, canvas, task):
            if i in task.failures:
                continue
            try:
                ids = self._ids(masks, i, shapes[i].tolist())
                self._draw(ids[None], canvas, task, i)
            except BadRecordError as failure:
                task.failures[i] = failure.bare()
        return {}

    def _draw_ordinary(
        self, masks: Strings | Array, shapes: Int64s, canvas: Bytes, task: Task
    ) -> range | list[int]:
        """Draw many masks at once, and return the i of those that are left."""
        every = range(len(shapes))
        if not isinstance(masks, Strings):
            if task.failures or not every or (shapes != self.stored_size).any():
                return every
            try:
                self._draw(masks.reshape(-1, *shapes[0]), canvas, task, 0)
            except BadValueError:
                return every
            return []
        if self.levels is None:
            return every
        data = np.ascontiguousarray(masks.values)
        where = (canvas, task.places, *task.keys.unsigned())
        return self.follower.draw_encoded(
            data, masks.offsets, shapes, self.levels, self.fill, *where
        )

    def _ids(self, masks: Strings | Array, i: int, image_shape: list[int]) -> Array:
        if self.stored_size:
            _check_same_size(self.stored_size, image_shape)
            return np.reshape(masks[i], self.stored_size)
        encoded = Encoded(masks[i], self.frame.image.upright)
        _check_same_size(encoded.size, image_shape)
        return encoded.ids()

    def _draw(self, ids: Array, canvas: Bytes, task: Task, first: int) -> None:
        levels = self.levels if ids.dtype == BYTE else None
        if levels is None:
            ids = _converted(ids, self.convert)
        where = (canvas, task.places[first:], *task.keys.from_record(first).unsigned())
        self.follower.draw_arrays(ids[..., None].view(BYTE), levels, self.fill, *where)


def _mask_size(name: Name, column: Column) -> tuple[int, int] | None:
    """The height and width of stored arrays. Encoded masks each have their own."""
    if column.is_bytes and column.depth == 1:
        return None
    shape = column.shape
    if len(shape) == 3 and (shape[0] == 1) != (shape[2] == 1):
        shape = shape[1:] if shape[0] == 1 else shape[:2]
    if column.depth or len(shape) != 2 or not prod(shape) or column.dtype.kind not in "biuf":
        raise ValueError(
            f"{label(name)} is {column}, but Mask needs one encoded image in each record, or "
            "numbers shaped (H, W)"
        )
    return shape[0], shape[1]


def _check_same_size(mask: tuple[int, int], image: list[int]) -> None:
    if list(mask) == image:
        return
    problem = "the mask is {} x {} pixels (height x width), and its image is {} x {}"
    if list(mask) == image[::-1]:
        problem += (
            "; Image(upright=) must be True for masks of the upright image, and False for masks "
            "of the pixels as they are stored"
        )
    raise BadRecordError(problem.format(*mask, *image))


def _converted(ids: Array, convert: Convert) -> Array:
    """Measurements, such as depths, may be scaled or rounded. An id must keep its value."""
    if convert != Convert(convert.dtype):
        return scaled(ids, convert)
    if ids.dtype == convert.dtype:
        return ids
    with np.errstate(all="ignore"):
        result = ids.astype(convert.dtype)
    if ids.dtype.kind == result.dtype.kind == "f" or not (changed := result != ids).any():
        return result
    index = int(changed.argmax())
    value = ids.flat[index].item()
    problem = f'the id {value} doesn\'t fit {convert.dtype}; give Mask a convert, such as "int64"'
    raise BadValueError(problem, index, value)


class BoxesStage(_FollowingStage):
    def __init__(
        self, source: RowSource, name: Name, converts: Mapping[Name, Any], settings: Settings
    ) -> None:
        boxes: Boxes = converts[name]
        column = self.column = source.schema[name]
        is_numbers = column.dtype.kind in "iuf" and not column.is_bytes
        is_flat = column.depth in (1, 2) and not column.shape
        has_corners = column.shape[-1:] == (CORNERS,) and column.depth + len(column.shape) <= 2
        # Flat lists that all have one length may have been read as dense.
        is_dense_list = (
            not column.depth and len(column.shape) == 1 and column.shape[0] % CORNERS == 0
        )
        if not is_numbers or not (is_flat or has_corners or is_dense_list):
            raise ValueError(
                f"{label(name)} is {column}, but Boxes needs four numbers for each box: records "
                "shaped (n, 4), or flat lists of 4 * n"
            )
        super().__init__(name, boxes.like, _frame_to_follow(source, name, converts, settings))
        self.has_sizes = boxes.format == "xywh"
        single, views = np.dtype(np.float32), self.frame.views
        if column.depth:
            self.outputs = {name: Column(single, (CORNERS,), 1 + len(views))}
        else:
            shape = column.shape if has_corners else (column.shape[0] // CORNERS, CORNERS)
            self.outputs = {name: Column(single, (*views, *shape))}

    def apply(self, task: Task) -> Columns:
        name = self.inputs[0]
        shapes = self.image_shapes(task)
        boxes, offsets = self._corners(task)
        views = prod(self.frame.views)
        moved = np.zeros((views * len(boxes), CORNERS), np.float32)
        self.follower.move_boxes(boxes, offsets, shapes, moved, *task.keys.unsigned())
        if not self.column.depth:
            task.targets[name][task.places] = moved.reshape(len(shapes), *self.outputs[name].shape)
            return {}
        if not self.frame.views:
            return {name: Ragged._trusted(moved, offsets)}
        by_view = Ragged._trusted(moved, offsets_of(np.diff(offsets).repeat(views)))
        return {name: Ragged._trusted(by_view, np.arange(len(offsets), dtype=np.int64) * views)}

    def _corners(self, task: Task) -> tuple[Array, Int64s]:
        """The records' boxes as xyxy, and where each record's start. A bad record has none."""
        records = task.records[self.inputs[0]]
        levels, values, _ = unnest(records)
        offsets = levels[0] if levels else np.arange(len(records) + 1, dtype=np.int64)
        if len(levels) == 2:
            misshapen = offsets_of(np.diff(levels[1]) != CORNERS)
            is_bad = np.diff(misshapen[offsets]) > 0
            offsets = levels[1][offsets]
        else:
            offsets = offsets * prod(self.column.shape)
            is_bad = np.diff(offsets) % CORNERS != 0
        numbers = values.reshape(-1)[: offsets[-1]].astype(np.float64)
        if is_bad.any():
            for i in np.flatnonzero(is_bad).tolist():
                task.failures[i] = BadRecordError("a box has other than four numbers")
            numbers = numbers[~is_bad.repeat(np.diff(offsets))]
            offsets = offsets_of(np.where(is_bad, 0, np.diff(offsets)))
        boxes, offsets = numbers.reshape(-1, CORNERS), offsets // CORNERS
        if self.has_sizes:
            boxes[:, 2:] += boxes[:, :2]
        for k in np.flatnonzero((boxes[:, 2:] < boxes[:, :2]).any(1)).tolist():
            i = int(offsets.searchsorted(k, "right")) - 1
            hint = "" if self.has_sizes else '; for widths and heights, give Boxes format="xywh"'
            task.failures[i] = BadRecordError(f"box {k - offsets[i]} ends before it starts{hint}")
        return boxes, offsets
