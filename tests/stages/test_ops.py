"""Each op against Pillow with the same parameters, and its choices against torchvision's manual.

Where an op chooses among a few changes, Pillow makes them all, and each result must be one of them.
"""

import itertools
import os
import pickle
import subprocess
import sys

import numpy as np
import pytest
from augmented import (
    augment,
    blurred,
    colours,
    erased_boxes,
    hue_turned,
    rand_augment_changes,
    which,
)
from pictures import encode, random_pixels
from PIL import Image, ImageEnhance, ImageOps

import fastload as fl
from fastload.ops import Blur, ColorJitter, Erase, Grayscale, RandAugment, Solarize

SIZES = [(1, 1), (1, 9), (9, 1), (2, 2), (3, 3), (5, 34), (41, 67)]
ENHANCERS = {
    "brightness": ImageEnhance.Brightness,
    "contrast": ImageEnhance.Contrast,
    "saturation": ImageEnhance.Color,
}
EVERY_OP = [
    ColorJitter(0.4, 0.4, 0.4, 0.2),
    Grayscale(),
    Blur(p=0.5),
    Solarize(128),
    RandAugment(3, 17),
    Erase(),
]


@pytest.fixture(params=["RGB", "L"])
def pictures(request):
    return [Image.fromarray(colours(*size)).convert(request.param) for size in SIZES]


def assert_uniform(values, low, high):
    """The Kolmogorov-Smirnov test, which a uniform sample fails once in ten thousand times."""
    shares = (np.sort(values) - low) / (high - low)
    assert abs(shares - np.linspace(0, 1, len(values))).max() < 2.23 / np.sqrt(len(values))


def assert_counts(counts, probabilities):
    expected = np.sum(counts) * np.array(probabilities)
    assert (abs(counts - expected) < 4 * np.sqrt(expected)).all()


@pytest.mark.parametrize("name", ENHANCERS)
def test_enhancements_are_pillows(pictures, name):
    for picture, factor in itertools.product(pictures, [0, 0.37, 1.6, 256]):
        [result] = augment(picture, [ColorJitter(**{name: (factor, factor)})])
        # Pillow may fuse a multiplication with an addition, on processors that can.
        np.testing.assert_allclose(result, ENHANCERS[name](picture).enhance(factor), atol=1)


def test_contrast_pivots_on_the_mean_of_a_large_image():
    picture = Image.linear_gradient("L").resize((300, 500)).point(lambda level: level // 2 + 100)
    [result] = augment(picture, [ColorJitter(contrast=(0, 0))])
    np.testing.assert_array_equal(result, ImageEnhance.Contrast(picture).enhance(0))


@pytest.mark.parametrize("turns", [-0.5, -0.21, -1e-9, 0.03, 1 / 3, 0.5])
def test_hue_turns_as_in_hsv(turns):
    extremes = np.array([[*itertools.product([0, 1, 128, 254, 255], repeat=3)]], np.uint8)
    for pixels in random_pixels(1, 1, 3), random_pixels(19, 37, 3), extremes:
        [result] = augment(pixels, [ColorJitter(hue=(turns, turns))])
        assert abs(result - hue_turned(pixels, turns)).max() < 0.53


def test_grey_has_no_hue():
    pixels = random_pixels(5, 7)
    np.testing.assert_array_equal(augment(pixels, [ColorJitter(hue=0.5)])[0], pixels)


def test_grayscale_is_pillows(pictures):
    for picture in pictures:
        [result] = augment(picture, [Grayscale(1)])
        np.testing.assert_array_equal(result, picture.convert("L").convert(picture.mode))


@pytest.mark.parametrize("threshold", [0, 1, 127.5, 128, 255])
def test_solarize_is_pillows(pictures, threshold):
    for picture in [*pictures, Image.linear_gradient("L")]:
        [result] = augment(picture, [Solarize(threshold, 1)])
        np.testing.assert_array_equal(result, ImageOps.solarize(picture, threshold))


@pytest.mark.parametrize("sigma", [1e-200, 0.1, 0.8, 2, 7.5, 100])
def test_blur_is_a_gaussian_over_mirrored_edges(pictures, sigma):
    for picture in pictures:
        [result] = augment(picture, [Blur(sigma)])
        assert abs(result - blurred(np.asarray(picture), max(sigma, 0.01))).max() < 1


def test_a_blur_of_no_width_changes_nothing():
    np.testing.assert_array_equal(augment(colours(5, 7), [Blur(0)])[0], colours(5, 7))


def test_blur_keeps_white_white():
    assert (augment(np.full((9, 40), 255, np.uint8), [Blur((0.1, 20))], 50) == 255).all()


@pytest.mark.parametrize("magnitude", [0, 9, 17, 30])
def test_rand_augment_makes_pillows_changes(pictures, magnitude):
    for picture in pictures:
        changes = rand_augment_changes(picture, magnitude)
        which(augment(picture, [RandAugment(1, magnitude)], 150), changes, atol=1)


def test_rand_augment_chooses_changes_and_signs_evenly():
    picture = Image.fromarray(colours(24, 31))
    chosen = which(augment(picture, [RandAugment(1)], 2800), rand_augment_changes(picture, 9), 1)
    assert_counts(np.bincount(chosen), [1 / 28] * 18 + [1 / 14] * 5)


def test_rand_augment_makes_two_independent_changes():
    picture = Image.fromarray(colours(12, 15))
    pairs = [rand_augment_changes(first, 9) for first in rand_augment_changes(picture, 9)]
    chosen = which(augment(picture, [RandAugment()], 200), [*itertools.chain(*pairs)], atol=2)
    # One change, or the same one twice, could give only 23 results.
    assert len(set(chosen)) > 90


def test_jitter_takes_every_order_equally_often():
    pixels = random_pixels(12, 12, 3)
    amounts = {"brightness": 1.7, "contrast": 0.5, "saturation": 2.5, "hue": 0.2}
    ranges = {name: (amount, amount) for name, amount in amounts.items()}
    singly = [ColorJitter(**{name: ends}) for name, ends in ranges.items()]
    orders = [augment(pixels, [*order])[0] for order in itertools.permutations(singly)]
    chosen = which(augment(pixels, [ColorJitter(**ranges)], 2400), orders)
    assert_counts(np.bincount(chosen), [1 / 24] * 24)


def test_jitter_draws_its_amounts_uniformly():
    def results(pixels, **amount):
        return augment(np.array([pixels], np.uint8), [ColorJitter(**amount)], 2000)[:, 0] * 1.0

    assert_uniform(results([128], brightness=0.9)[:, 0] + 0.5, 12.8, 243.2)
    assert_uniform(np.ptp(results([64, 192], contrast=(0.2, 1.5)), axis=1), 25.6, 192)
    assert_uniform(np.ptp(results([[200, 72, 72]], saturation=0.6)[:, 0], axis=1), 51.2, 204.8)
    reds = results([[255, 0, 0]], hue=0.1)[:, 0]
    assert_uniform((reds[:, 1] - reds[:, 2]) / 255 / 6, -0.1, 0.1)


def test_blur_draws_its_width_uniformly():
    edge = np.repeat(np.array([[0, 255]], np.uint8), 20, axis=1)
    slopes = np.diff(augment(edge, [Blur((1, 5))], 1000)[:, 0] / 255)
    assert_uniform(np.sqrt(slopes @ np.arange(-19, 20) ** 2), 1, 5)


@pytest.mark.parametrize(
    ("op", "probability"),
    [
        (ColorJitter((2, 3)), 1),
        (ColorJitter((2, 3), p=0.8), 0.8),
        (Grayscale(), 0.1),
        (Grayscale(0), 0),
        (Blur(1), 1),
        (Blur(1, p=0.3), 0.3),
        (Solarize(128), 0.5),
        (RandAugment(0), 0),
        (Erase(), 0.5),
    ],
)
def test_ops_are_applied_as_often_as_asked(op, probability):
    pixels = colours(12, 12)
    changed = (augment(pixels, [op], 2000) != pixels).any((1, 2, 3)).mean()
    assert abs(changed - probability) <= 4 * np.sqrt(probability * (1 - probability) / 2000)


def test_erased_boxes_have_uniform_areas_log_ratios_and_places():
    top, left, rows, columns = erased_boxes(90, 120, 1000, scale=(0.05, 0.2), ratio=(0.25, 2)).T
    assert_uniform(rows * columns / (90 * 120), 0.05, 0.2)
    assert_uniform(np.log(rows / columns), np.log(0.25), np.log(2))
    assert_uniform((top + 0.5) / (91 - rows), 0, 1)
    assert_uniform((left + 0.5) / (121 - columns), 0, 1)


def test_nothing_is_erased_when_no_box_is_smaller_than_the_image():
    assert augment(np.ones((8, 8), np.uint8), [Erase(1, (1, 1), (1, 1))], 20).all()
    assert augment(np.ones((1, 1), np.uint8), [Erase(1)], 20).all()


@pytest.mark.parametrize("dtype", ["int16", "float16", "float32", "float64"])
@pytest.mark.parametrize("channels_last", [False, True])
def test_convert_comes_after_the_ops_and_before_erase(pictures, dtype, channels_last):
    mean = 0 if dtype == "int16" else 300
    for picture in pictures:
        levels = augment(picture, EVERY_OP[:-1], 8)
        white = np.full_like(picture, 255)
        is_kept = augment(white, [Grayscale(0)] * 5 + [Erase()], 8) > 0
        options = {"convert": fl.Convert(dtype, mean=mean), "channels_last": channels_last}
        results = augment(picture, EVERY_OP, 8, **options)
        np.testing.assert_array_equal(results, np.where(is_kept, levels - float(mean), 0))


def test_ops_follow_the_crop_and_leave_its_choices_alone():
    pixels, crop = colours(41, 67), {"size": 16, "crop": "random-resized", "flip": True}
    inverted = augment(pixels, [Solarize(0, 1)], 50, **crop)
    np.testing.assert_array_equal(inverted, 255 - augment(pixels, [], 50, **crop))


def test_choices_are_independent_of_the_flip_and_of_each_other():
    pixels = np.array([[[200, 100, 0], [0, 0, 0]]], np.uint8)
    results = augment(pixels, [Grayscale(0.5), Solarize(0)], 2000, flip=True)
    assert_counts(np.unique(results, axis=0, return_counts=True)[1], [1 / 8] * 8)


@pytest.mark.parametrize("kind", ["JPEG", "PNG"])
def test_choices_depend_only_on_the_seed_the_epoch_and_the_row(kind):
    data = encode(colours(24, 31), kind)
    records = {"image": fl.Strings(np.frombuffer(data * 12, np.uint8), np.arange(13) * len(data))}

    def epoch(number, batch_size, threads, **options):
        with fl.open(records, convert={"image": fl.Image(ops=EVERY_OP)}, threads=threads) as ds:
            batches = ds.numbered().batches(batch_size, **options)
            batches.set_epoch(number)
            found = {
                row: image.tobytes()
                for batch in batches
                for row, image in zip(batch["row"], batch["image"], strict=True)
            }
        return [found[row] for row in range(12)]

    first = epoch(0, 12, 1)
    assert epoch(0, 3, 2, shuffle=True) == first
    assert len({*first, *epoch(1, 12, 1), *epoch(0, 12, 1, seed=1)}) == 36


def test_each_view_gets_its_own_choices():
    image = fl.Image(views=2, ops=[Solarize(0)], mode="L")
    [batch] = fl.open({"x": np.zeros((2000, 1, 1), np.uint8)}, convert={"x": image}).batches(2000)
    assert_counts(np.unique(batch["x"], axis=0, return_counts=True)[1], [1 / 4] * 4)


def test_each_read_outside_batches_gets_new_choices():
    image = fl.Image(ops=[Solarize(0)], mode="L")
    with fl.open(np.zeros((100, 1, 1), np.uint8), convert=image) as ds:
        assert not np.array_equal(ds[:], ds[:])


def test_the_portable_kernels_give_the_same_bits():
    pixels = colours(41, 67)
    program = """if True:
        import pickle, sys, fastload as fl
        pixels, image = pickle.load(sys.stdin.buffer)
        batches = fl.open({"x": pixels[None].repeat(200, 0)}, convert={"x": image}).batches(200)
        sys.stdout.buffer.write(next(iter(batches))["x"].tobytes())
    """
    output = subprocess.check_output(
        [sys.executable, "-c", program],
        input=pickle.dumps((pixels, fl.Image(ops=EVERY_OP, channels_last=True))),
        env=os.environ | {"FASTLOAD_SIMD": "portable"},
    )
    assert output == augment(pixels, EVERY_OP, 200).tobytes()


@pytest.mark.parametrize("op", EVERY_OP)
def test_ops_are_values_that_pickle_under_public_names(op):
    stored = pickle.dumps(op)
    assert b"fastload.ops" in stored
    assert b"fastload._" not in stored
    assert {pickle.loads(stored)} == {op}
    with pytest.raises(AttributeError):
        op.p = 0


def test_one_number_is_a_range_around_no_change():
    assert ColorJitter(0.5, 1.5, 0, 0.25) == ColorJitter(
        (0.5, 1.5), (0, 2.5), (1, 1), (-0.25, 0.25)
    )


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: ColorJitter(-0.1), "brightness must be a number from 0 to 255, not -0.1"),
        (lambda: ColorJitter(contrast=(2, 1)), r"contrast must be \(low, high\)"),
        (lambda: ColorJitter(saturation=(0, np.inf)), r"saturation must be \(low, high\)"),
        (lambda: ColorJitter(hue=18), "hue must be a number from 0 to 0.5"),
        (lambda: Grayscale(20), "p must be a number from 0 to 1, not 20"),
        (lambda: Grayscale(np.nan), "p must be a number"),
        (lambda: Grayscale("0.2"), "p must be a number"),
        (lambda: Blur(101), "sigma must be a number from 0 to 100"),
        (lambda: Blur(23, (0.1, 2)), "p must be a number"),
        (lambda: Solarize(0.5), "for 0.5 of white give 127.5"),
        (lambda: Solarize(256), "threshold must be a number from 0 to 255"),
        (lambda: RandAugment(magnitude=31), "magnitude must be at most 30"),
        (lambda: RandAugment(-1), "num_ops"),
        (lambda: RandAugment(2.5), "num_ops"),
        (lambda: Erase(scale=(0.5, 2)), r"scale must be \(low, high\)"),
        (lambda: Erase(ratio=(0, 1)), r"ratio must be \(low, high\)"),
        (lambda: fl.Image(ops=Blur()), "ops must be a list"),
        (lambda: fl.Image(ops=[Blur]), "ops takes values from fastload.ops"),
        (lambda: fl.Image(ops=[Erase(), Blur()]), "list it after Blur"),
    ],
)
def test_bad_arguments_are_refused(make, message):
    with pytest.raises((TypeError, ValueError), match=message):
        make()
