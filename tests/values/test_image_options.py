"""`Image` as a value, and the records that a `Renderer` accepts."""

import dataclasses
import pickle

import numpy as np
import pytest
from pictures import random_pixels

from fastload import Convert
from fastload._core.stage import RandomKeys
from fastload._stages.image.frame import Frame
from fastload._stages.image.renderer import Renderer
from fastload._values.image import Image


def test_equal_options_give_equal_hashable_picklable_values():
    one = Image(np.int32(8), crop="random-resized", scale=[0.5, 1], flip=1, convert="f4")
    other = Image((8, 8), crop="random-resized", scale=(0.5, 1.0), flip=True, convert=Convert("f4"))
    assert len({one, other, pickle.loads(pickle.dumps(one))}) == 1
    assert one != dataclasses.replace(one, flip=False)
    with pytest.raises(dataclasses.FrozenInstanceError):
        one.pad = 1


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"size": 0}, "size must be an integer of at least 1"),
        ({"size": 8.0}, "size must be an integer"),
        ({"size": True}, "size must be an integer"),
        ({"size": (3, 8, 8)}, r"\(height, width\)"),
        ({"size": (1 << 14, (1 << 14) + 1)}, "at most 268,435,456 pixels"),
        ({"crop": "centre"}, "crop must be one of 'center'"),
        ({"crop": np.array([1, 2])}, "crop must be one of"),
        ({"mode": "RGBA"}, "mode must be one of"),
        ({"flip": 0.5}, "flip must be one of"),
        ({"channels_last": "yes"}, "channels_last must be one of"),
        ({"resize": 1 << 40}, "resize must be at most"),
        ({"resize": 9, "crop": None}, "resize has no meaning"),
        ({"pad": -1, "crop": "random"}, "pad must be an integer of at least 0"),
        ({"pad": 4}, "it needs crop='random'"),
        ({"scale": (0.5, 1)}, "scale has no meaning"),
        ({"ratio": (1, 1), "crop": "random"}, "ratio has no meaning"),
        ({"scale": (1, 0.5), "crop": "random-resized"}, "0 < low <= high"),
        ({"scale": (8, 100), "crop": "random-resized"}, "share of the area"),
        ({"ratio": (1, np.nan), "crop": "random-resized"}, "0 < low <= high"),
        ({"size": None, "resize": 8}, "resize needs a size"),
        ({"size": None, "crop": "random"}, "needs a size"),
        ({"convert": "int8"}, "holds 0 to 255"),
        ({"convert": "U3"}, "holds 0 to 255"),
        ({"convert": Convert("f4", mean=[1, 2, 3]), "mode": "L"}, "3 channels, and mode L has 1"),
        ({"convert": Convert("f4", mean=[1, 2, 3], axis=1)}, "axis 1 is not the channels"),
    ],
)
def test_meaningless_option_is_refused(options, words):
    with pytest.raises(ValueError, match=words):
        Image(**{"size": 8} | options)


@pytest.mark.parametrize("shape", [(), (64,), (4, 8, 8), (8, 8, 2), (1, 3, 8, 8), (0, 8)])
def test_records_that_are_not_images_are_refused(shape):
    with pytest.raises(ValueError, match="with 1 or 3 channels"):
        Renderer(Frame(Image(4), shape))


def test_arrays_smaller_than_a_random_crop_are_refused_at_once():
    assert Renderer(Frame(Image(32, crop="random", pad=2), (28, 28))).shape == (3, 32, 32)
    with pytest.raises(ValueError, match="too small for a random 32 x 32 crop"):
        Renderer(Frame(Image(32, crop="random", pad=1), (28, 28)))


def test_size_is_needed_when_there_is_no_image_to_take_it_from():
    with pytest.raises(ValueError, match="needs a size"):
        Renderer(Frame(Image(), None))
    with pytest.raises(ValueError, match="not a JPEG, PNG or WebP"):
        Renderer(Frame(Image(), None, b"some text"))


@pytest.mark.parametrize(
    "change",
    [
        {"places": np.array([0, 2])},
        {"places": np.array([0, -1])},
        {"places": np.array([0, 1], np.int32)},
        {"rows": np.array([0])},
        {"source": random_pixels(3, 5, 5)},
        {"target": np.zeros((2, 3, 4, 3), np.uint8)},
        {"target": np.zeros((2, 3, 4, 4), np.int16)},
        {"target": np.broadcast_to(np.uint8(0), (2, 3, 4, 4))},
        {"source": random_pixels(2, 5, 4)},
        {"source": np.zeros((2, 5, 5), np.float32)},
    ],
)
def test_arguments_that_would_take_the_kernel_out_of_bounds_are_refused(change):
    renderer, numbers = Renderer(Frame(Image(4), (5, 5))), np.arange(2, dtype=np.int64)
    arguments = {"source": random_pixels(2, 5, 5), "target": np.zeros((2, 3, 4, 4), np.uint8)}
    arguments |= {"places": numbers, "rows": numbers}

    def render(source, target, places, rows):
        return renderer.render(source, target, places, RandomKeys(0, 0, rows))

    assert render(**arguments) == {}
    with pytest.raises((ValueError, IndexError)):
        render(**arguments | change)
