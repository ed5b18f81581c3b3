"""`fastload show --recipe`."""

import sys

import numpy as np
import PIL.Image
import pytest
from encoded import noise, photographed

import fastload as fl
from fastload import _cli

PIXELS = noise(2, 32, 32, 3)
NORMALISE = fl.Convert("float32", divide=255, mean=[0.4, 0.5, 0.6], std=0.2)
PLAIN = {"image": fl.Image(convert=NORMALISE)}
ALL = {"image": fl.Image(views=2), "mask": fl.Mask("image"), "boxes": fl.Boxes("image")}
NO_IMAGE = {"mask": "int64"}


@pytest.fixture
def show(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", sys.path.copy())
    masks = np.zeros((2, 32, 32), np.uint8)
    masks[:, :8] = 1
    np.savez("a.npz", image=PIXELS, mask=masks, boxes=[[[4, 16, 12, 24], [40, 40, 50, 50]]] * 2)
    return lambda *words: _cli.main(["show", *words])


def tile(k):
    """Images of 32 by 32 are drawn three times as large, with 12 pixels between them."""
    return np.asarray(PIL.Image.open("out.png"))[12:108, 12 + 108 * k : 108 * (k + 1)]


def test_normalised_images_are_drawn_in_their_own_colours(show):
    assert show("a.npz", "--recipe", f"{__name__}:PLAIN", "--png", "out.png") == 0
    assert np.array_equal(tile(1)[::3, ::3], PIXELS[1])


def test_each_view_is_drawn_with_its_mask_and_boxes(show):
    assert show("a.npz", "--recipe", f"{__name__}:ALL", "--png", "out.png") == 0
    expected = np.zeros((96, 96), bool)
    expected[:24] = expected[48:73, 12:37] = True
    expected[49:72, 13:36] = False
    for k in range(4):
        changed = (tile(k) != PIXELS[k // 2].repeat(3, 0).repeat(3, 1)).any(axis=2)
        assert np.array_equal(changed, expected)


def test_stored_photograph_is_drawn_upright(show):
    fl.save("a.tfrecord", {"image": [photographed(PIXELS[0], 6)]})
    assert show("a.tfrecord", "--png", "out.png") == 0
    assert np.array_equal(tile(0)[::3, ::3], PIXELS[0])


@pytest.mark.parametrize(
    ("name", "out", "words"),
    [("NO_IMAGE", "out.png", "an Image"), ("LOST", "out.png", "nothing"), ("ALL", "", "--png")],
)
def test_recipe_that_draws_nothing_is_refused(show, capsys, name, out, words):
    assert show("a.npz", "--recipe", f"{__name__}:{name}", "--png", out) == 2
    assert words in capsys.readouterr().err
