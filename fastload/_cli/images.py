"""Telling which field holds images, and turning its records into pixels."""

from math import isqrt
from typing import Any

import numpy as np

from fastload import Strings, Text
from fastload._cli.terminal import UsageError
from fastload._values.pictures import picture_format

Array = np.ndarray[Any, Any]
CHANNELS = (1, 3, 4)
# A shorter vector is a square number long too often by chance.
SHORTEST_FLAT = 64


def find_images(columns: dict[str | None, Any]) -> tuple[str | None, list[Any]]:
    """A field, and its images: each is encoded bytes, or uint8 pixels as HW or HWC."""
    if not any(map(len, columns.values())):
        raise UsageError("the file has no records to draw")
    for name in sorted(columns, key=lambda name: "image" not in (name or "").lower()):
        if images := _images_of(columns[name]):
            return name, images
    raise UsageError(
        "no field looks like images: --png takes HW, CHW or HWC arrays, flattened square images, "
        "and encoded pictures, such as PNG or JPEG"
    )


def _images_of(column: Any) -> list[Any]:
    if isinstance(column, Text):
        return []
    if isinstance(column, Strings):
        if any(map(picture_format, column)):
            return list(column)
        if len(set(column.lengths.tolist())) != 1:
            return []
        # Strings of one length may be raw pixels, as TensorFlow's tutorials write them.
        column = column.padded()
    if not isinstance(column, np.ndarray) or column.dtype.kind not in "biuf" or not column.size:
        return []
    arranged = _channels_last(column)
    return [] if arranged is None else list(as_uint8(arranged))


def _channels_last(batch: Array) -> Array | None:
    if batch.ndim == 2 and batch.shape[1] >= SHORTEST_FLAT:
        for planes in (1, 3):
            side = isqrt(batch.shape[1] // planes)
            if planes * side * side == batch.shape[1]:
                batch = batch.reshape(-1, planes, side, side)
                break
    if batch.ndim == 4 and batch.shape[3] not in CHANNELS:
        batch = batch.transpose(0, 2, 3, 1)
    if batch.ndim == 4 and batch.shape[3] == 1:
        batch = batch[..., 0]
    return batch if batch.ndim == 3 or (batch.ndim == 4 and batch.shape[3] in CHANNELS) else None


def as_uint8(batch: Array) -> Array:
    """One scale serves all images, so that they can be compared."""
    if batch.dtype == np.uint8:
        return batch
    values = batch.astype(np.float64)
    finite = values[np.isfinite(values)]
    low, high = (finite.min(), finite.max()) if finite.size else (0, 1)
    if low >= 0 and high <= 1:
        low, high = 0, 1
    elif low >= 0 and 128 <= high <= 255:
        low, high = 0, 255
    with np.errstate(all="ignore"):
        scaled = np.nan_to_num((values - low) / (high - low or 1))
    pixels: Array = np.rint(scaled.clip(0, 1) * 255).astype(np.uint8)
    return pixels
