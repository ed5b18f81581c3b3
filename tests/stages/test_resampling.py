"""Crops, scaling, flips and conversion of arrays, against Pillow and numpy."""

import hashlib
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import PIL.Image
import pytest
from pictures import boxes, difference, encode, photograph, random_pixels, render, repeated

import fastload as fl
from fastload._core.stage import RandomKeys
from fastload._stages.image.frame import Frame
from fastload._stages.image.levels import tabulate
from fastload._stages.image.renderer import Renderer
from fastload._values.image import Image
from fastload._values.ragged import as_strings

BILINEAR = PIL.Image.Resampling.BILINEAR
MEAN, STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
AUGMENT = Image(24, crop="random-resized", flip=True)
# Each gives the same (N, H, W, 3) pixels in another shape or with other strides.
STORAGES = {
    "interleaved": lambda pixels: pixels,
    "planar": lambda pixels: pixels.transpose(0, 3, 1, 2).copy(),
    "fortran": np.asfortranarray,
    "reversed": lambda pixels: np.flip(np.flip(pixels).copy()),
    "spaced": lambda pixels: pixels.repeat(2, axis=2)[:, :, ::2],
}


@pytest.mark.parametrize("storage", STORAGES)
def test_pixels_are_exact_without_scaling(storage):
    pixels = random_pixels(2, 7, 45, 3)
    stored = STORAGES[storage](pixels)
    assert np.array_equal(render(Image(channels_last=True), stored), pixels)
    assert np.array_equal(render(Image(), stored), pixels.transpose(0, 3, 1, 2))
    assert not difference(
        render(Image(mode="L"), stored)[0], PIL.Image.fromarray(pixels[0]).convert("L")
    ).any()


@pytest.mark.parametrize("storage", STORAGES)
def test_scaling_does_not_depend_on_how_pixels_are_stored(storage):
    pixels = random_pixels(3, 40, 53, 3)
    assert np.array_equal(render(AUGMENT, STORAGES[storage](pixels)), render(AUGMENT, pixels))


@pytest.mark.parametrize("shape", [(40, 53), (1, 40, 53), (40, 53, 1)])
def test_grey_is_the_same_as_three_equal_channels(shape):
    grey = random_pixels(3, 40, 53)
    for image in (AUGMENT, Image(), Image(9, mode="L")):
        expected = render(image, grey[..., None].repeat(3, axis=3))
        assert np.array_equal(render(image, grey.reshape(3, *shape)), expected)


@pytest.mark.parametrize("channels_last", [False, True])
def test_ambiguous_shape_is_read_as_the_result_is_laid_out(channels_last):
    pixels = random_pixels(1, 3, 8, 3)
    assert np.array_equal(render(Image(channels_last=channels_last), pixels), pixels)


@pytest.mark.parametrize(
    ("interpolation", "tolerance"), [("bilinear", 1), ("bicubic", 2), ("nearest", 0)]
)
def test_noise_of_any_size_is_stretched_as_pillow_stretches_it(interpolation, tolerance):
    resample = PIL.Image.Resampling[interpolation.upper()]
    sides = np.random.default_rng(0).choice([1, 2, 4, 5, 11, 31, 32, 33, 67, 200], (150, 4))
    for height, width, *size in sides.tolist():
        pixels = random_pixels(3, height, width)
        # Pillow starts with the columns, but its newer releases don't always.
        narrowed = PIL.Image.fromarray(pixels.transpose(1, 2, 0)).resize(
            (size[1], height), resample
        )
        expected = narrowed.resize(size[::-1], resample)
        image = Image(size, crop=None, interpolation=interpolation, channels_last=False)
        assert difference(render(image, pixels[None])[0], expected).max() <= tolerance


@pytest.mark.parametrize("shape", [(1, 300_000), (300_000, 1), (1, 1)])
@pytest.mark.parametrize("level", [1, 255])
def test_flat_colour_stays_exact_under_extreme_scaling(shape, level):
    pixels = np.full((2, *shape), level, np.uint8)
    for image in (
        Image(5, crop=None),
        Image((1, 700), crop=None),
        Image(9, resize=1 << 28),
        Image(9, crop="random", resize=1 << 28),
        Image(9, crop="random-resized", ratio=(1e-300, 1e300), scale=(1e-300, 1e300)),
    ):
        assert (render(image, pixels) == level).all()


@pytest.mark.parametrize(
    ("options", "scaled", "corner"),
    [
        ({"size": 224, "resize": 256}, (384, 256), (80, 16)),
        ({"size": 100}, (150, 100), (25, 0)),
        ({"size": (50, 200)}, (200, 133), (0, 42)),
        ({"size": (295, 448), "resize": 300}, (451, 300), (2, 2)),
        ({"size": (45, 65), "resize": 40}, (60, 40), (-2, -2)),
        ({"size": 100, "resize": False}, (451, 300), (176, 100)),
        ({"size": (310, 51), "resize": False}, (451, 300), (200, -5)),
    ],
)
def test_centre_crop_has_torchvisions_geometry(options, scaled, corner):
    image, photo = Image(**options), photograph()
    box = (*corner, corner[0] + image.size[1], corner[1] + image.size[0])
    expected = photo.resize(scaled, BILINEAR).crop(box)
    assert difference(render(image, np.asarray(photo)[None])[0], expected).max() <= 1


@pytest.mark.parametrize("pad", [0, 2, 9])
def test_random_crop_takes_every_window_of_the_padded_image_and_its_mirror(pad):
    pixels = random_pixels(6, 7) | 1
    padded = np.lib.stride_tricks.sliding_window_view(np.pad(pixels, pad), (4, 5))
    expected = {w[:, ::step].tobytes() for w in padded.reshape(-1, 4, 5) for step in (1, -1)}
    image = Image((4, 5), crop="random", pad=pad, flip=True, mode="L")
    assert set(map(np.ndarray.tobytes, render(image, repeated(pixels, 15_000)))) == expected


def test_random_crop_scales_before_it_pads():
    pixels = random_pixels(20, 30) | 64
    scaled = np.pad(np.asarray(PIL.Image.fromarray(pixels).resize((15, 10), BILINEAR)), 9)
    windows = np.lib.stride_tricks.sliding_window_view(scaled.astype(int), (8, 8))
    results = render(Image(8, crop="random", resize=10, pad=9, mode="L"), repeated(pixels, 200))
    assert max(abs(windows - result).max(axis=(2, 3)).min() for result in results) <= 1
    assert {result.any() for result in results} == {False, True}


def test_random_resized_crop_is_pillows_scaling_of_its_box():
    photo = photograph()
    results = render(Image((60, 90), crop="random-resized"), repeated(np.asarray(photo), 12))
    for result, box in zip(results, boxes(photo.height, photo.width, 12), strict=True):
        assert difference(result, photo.crop(tuple(box)).resize((90, 60), BILINEAR)).max() <= 1


def test_random_boxes_are_spread_evenly_over_scale_and_the_logarithm_of_ratio():
    left, top, right, bottom = boxes(150, 150, 1500, scale=(0.1, 0.4), ratio=(0.5, 2)).T
    width, height = right - left, bottom - top
    shares = (width * height / 150**2 - 0.1) / 0.3, np.log2(width / height) / 2 + 0.5
    for share in (*shares, left / (150 - width), top / (150 - height)):
        assert abs(np.sort(share) - np.linspace(0, 1, 1500)).max() < 0.05


def test_largest_central_box_is_taken_when_no_random_one_fits():
    assert boxes(10, 301, 3, scale=(0.9, 1)).tolist() == [[144, 0, 157, 10]] * 3
    assert boxes(301, 10, 3, scale=(0.9, 1)).tolist() == [[0, 144, 10, 157]] * 3


def test_flip_mirrors_half_of_the_images_and_changes_nothing_else():
    pixels = repeated(random_pixels(30, 40, 3), 1000)
    flipped, plain = render(AUGMENT, pixels), render(Image(24, crop="random-resized"), pixels)
    is_mirrored = (flipped == plain[..., ::-1]).all(axis=(1, 2, 3))
    assert np.array_equal(flipped[~is_mirrored], plain[~is_mirrored])
    assert 440 < is_mirrored.sum() < 560


def test_random_choices_depend_on_seed_epoch_and_row_alone():
    pixels = repeated(random_pixels(60, 80, 3), 4)
    first = render(AUGMENT, pixels, rows=[5, 1 << 40, 5, 6], seed=1, epoch=2)
    assert np.array_equal(first[0], first[2])
    assert np.array_equal(first[1:2], render(AUGMENT, pixels[:1], rows=[1 << 40], seed=1, epoch=2))
    keys = [(seed, epoch, row) for seed in (0, 1, 2**64 - 1) for epoch in (0, 1) for row in (0, 1)]
    results = {render(AUGMENT, pixels[:1], rows=[r], seed=s, epoch=e).tobytes() for s, e, r in keys}
    assert len(results) == len(keys)


@pytest.mark.parametrize("channels_last", [False, True])
@pytest.mark.parametrize(
    "convert",
    [
        *map(fl.Convert, ["u1", "i2", "u4", "i8", "f2", "f4", "f8"]),
        *(fl.Convert(dtype, divide=by) for dtype in ("f2", "f4", "f8") for by in (255, -3.7)),
        *(fl.Convert(dtype, divide=255, mean=MEAN, std=STD) for dtype in ("f2", "f4", "f8")),
        fl.Convert("f4", mean=127.5, std=STD),
    ],
    ids=repr,
)
def test_conversion_gives_the_bits_that_convert_alone_gives(convert, channels_last):
    pixels = np.resize(np.arange(256, dtype=np.uint8), (1, 3, 7, 41))
    expected = fl.load(pixels.tobytes(), format=fl.Layout(("u1", (3, 7, 41))), convert=convert)
    result = render(Image(convert=convert, channels_last=channels_last), pixels)
    result = result.transpose(0, 3, 1, 2) if channels_last else result
    assert (result.dtype, result.tobytes()) == (expected.dtype, expected.tobytes())


@pytest.mark.parametrize("options", [{}, {"divide": 255}, {"divide": 255, "mean": MEAN}])
def test_usual_float32_conversions_are_computed_rather_than_looked_up(options):
    assert tabulate(fl.Convert("f4", **options), 3)[1] is not None


def test_padding_is_black_before_it_is_normalised():
    image = Image(3, crop="random", pad=1, convert=fl.Convert("f4", mean=(1, 2, 3)))
    result = render(image, np.full((1, 1, 1), 10, np.uint8))[0]
    assert np.array_equal(result + np.reshape([1, 2, 3], (3, 1, 1)), [np.pad([[10]], 1)] * 3)


@pytest.mark.parametrize("dtype", ["u1", "f4", "f8"])
@pytest.mark.parametrize("kind", [None, "JPEG", "PNG"])
def test_threads_fill_only_their_places_of_a_strided_unaligned_target(kind, dtype):
    image = Image((9, 13), crop="random-resized", flip=True, convert=dtype)
    pixels = random_pixels(12, 30, 40, 3)
    records = [encode(picture, kind) for picture in pixels] if kind else pixels
    source = as_strings(records) if kind else records
    renderer = Renderer(Frame(image, None if kind else pixels.shape[1:]))
    memory = np.zeros(1 + 20 * 9 * 26 * 3 * renderer.dtype.itemsize, np.uint8)
    whole = memory[1:].view(dtype).reshape(20, 9, 26, 3)
    target = whole[:, ::-1, ::2].transpose(0, 3, 1, 2)
    places, rows = np.random.default_rng(0).permutation(20)[:12], np.arange(100, 112)
    with ThreadPoolExecutor(3) as pool:
        calls = [
            pool.submit(renderer.render, source[r], target, places[r], RandomKeys(3, 4, rows[r]))
            for r in [slice(0, 5), slice(5, 5), slice(5, 6), slice(6, 12)]
        ]
    assert [call.result() for call in calls] == [{}] * 4
    assert np.array_equal(target[places], render(image, records, rows=rows, seed=3, epoch=4))
    target[places] = 0
    assert not memory.any()


def digest_of_many_results():
    digest, generator = hashlib.sha256(), np.random.default_rng(1)
    for case, (height, width, *size) in enumerate(generator.integers(1, 90, (120, 4)).tolist()):
        image = Image(
            size,
            crop=["random-resized", "center", None][case % 3],
            flip=True,
            interpolation=["bilinear", "bicubic", "bilinear", "nearest"][case // 3 % 4],
            mode="RGB" if case % 5 else "L",
            channels_last=case % 7 < 3,
            convert=fl.Convert("f4", divide=255, mean=0.4, std=0.3) if case % 2 else None,
        )
        digest.update(render(image, random_pixels(2, 3 if case % 4 else 1, height, 3 * width + 1)))
    return digest.hexdigest()


def test_portable_path_gives_the_same_bits():
    code = (
        "import runpy, sys; from fastload._kernels.pixels import USES_AVX2;"
        "print(USES_AVX2, runpy.run_path(sys.argv[1])['digest_of_many_results']())"
    )
    changes = {"FASTLOAD_SIMD": "portable", "PYTHONPATH": os.pathsep.join(sys.path)}
    output = subprocess.check_output(
        [sys.executable, "-c", code, __file__], env=os.environ | changes, text=True
    )
    assert output.split() == ["False", digest_of_many_results()]
