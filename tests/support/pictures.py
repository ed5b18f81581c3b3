"""Photographs, encoded images and ways to look at a crop, for the tests of `Image`."""

import functools
import importlib.util
import io
from pathlib import Path

import numpy as np
import PIL.Image
import pytest

from fastload._core.stage import RandomKeys
from fastload._stages.image.frame import Frame
from fastload._stages.image.renderer import Renderer
from fastload._values.image import Image
from fastload._values.ragged import as_strings


@functools.cache
def photograph(name="chelsea.png"):
    """One of the photographs that scikit-image installs."""
    package = importlib.util.find_spec("skimage") or pytest.skip("needs scikit-image")
    return PIL.Image.open(Path(package.origin).parent / "data" / name).convert("RGB")


def random_pixels(*shape):
    return np.random.default_rng(shape).integers(0, 256, shape, np.uint8)


def encode(picture, kind="JPEG", **options):
    picture = PIL.Image.fromarray(picture) if isinstance(picture, np.ndarray) else picture
    picture.save(file := io.BytesIO(), kind, **options)
    return file.getvalue()


def opened(data):
    return PIL.Image.open(io.BytesIO(data))


def attempt(image, records, *, rows=None, seed=0, epoch=0):
    """The results and the problems for an array or a list of bytes. Untouched places hold 7."""
    if isinstance(records, np.ndarray):
        renderer = Renderer(Frame(image, records.shape[1:]))
    else:
        renderer, records = Renderer(Frame(image, None, records[0])), as_strings(records)
    places = np.arange(len(records), dtype=np.int64)
    rows = places if rows is None else np.array(rows, np.int64)
    target = np.full((len(records), *renderer.shape), 7, renderer.dtype)
    failures = renderer.render(records, target, places, RandomKeys(seed, epoch, rows))
    return target, [(i, str(error), error.is_limit) for i, error in failures.items()]


def render(image, records, **options):
    target, problems = attempt(image, records, **options)
    assert problems == []
    return target


def repeated(record, count):
    return np.broadcast_to(record, (count, *record.shape))


def boxes(height, width, count, **options):
    """The (left, top, right, bottom) of the random-resized box for each of the first rows.

    Each pixel holds its own coordinate, and enlarging keeps the pixels at the ends as they are.
    """
    ends = []
    for axis, size in ((1, (1, width)), (0, (height, 1))):
        coordinates = np.indices((height, width), "<u4")[axis][..., None].view(np.uint8)[..., :3]
        image = Image(size, crop="random-resized", channels_last=True, **options)
        pixels = render(image, repeated(coordinates, count)).reshape(count, -1, 3)
        ends.append(pixels[:, [0, -1]] @ [1, 256, 65536] + [0, 1])
    return np.stack(ends, axis=2).reshape(count, 4)


def difference(result, picture):
    """The absolute differences between a channels-first result and Pillow's picture."""
    expected = np.atleast_3d(np.asarray(picture)).transpose(2, 0, 1)
    assert result.shape == expected.shape
    return abs(result.astype(int) - expected)
