"""Ways to apply `fastload.ops`, and the same changes made by Pillow, colorsys and numpy."""

import colorsys

import numpy as np
from PIL import Image, ImageEnhance, ImageOps

import fastload as fl


def colours(height, width):
    """Random pixels with room at both ends, unevenly spread, so that every change shows."""
    levels = np.random.default_rng([height, width]).random((height, width, 3))
    return (levels**2 * [200, 160, 120] + [30, 50, 20]).astype(np.uint8)


def augment(picture, ops, count=1, channels_last=False, **options):
    """The results for `count` rows that all hold this picture, with their axes as it has them."""
    pixels = np.asarray(picture)
    stored = np.atleast_3d(pixels) if channels_last else np.atleast_3d(pixels).transpose(2, 0, 1)
    mode = "L" if pixels.ndim == 2 else "RGB"
    image = fl.Image(ops=ops, mode=mode, channels_last=channels_last, **options)
    with fl.open({"image": stored[None].repeat(count, 0)}, convert={"image": image}) as ds:
        [batch] = ds.batches(count)
    results = batch["image"] if channels_last else batch["image"].transpose(0, 2, 3, 1)
    return results[..., 0] if pixels.ndim == 2 else results


def which(results, candidates, atol=0):
    """For each result, the position of the candidate that it is."""
    candidates = np.array([np.ravel(each) for each in candidates], np.int16)
    found = {}
    for result in results:
        if result.tobytes() not in found:
            differences = abs(candidates - result.ravel()).max(1)
            assert differences.min() <= atol
            found[result.tobytes()] = differences.argmin()
    return [found[result.tobytes()] for result in results]


def erased_boxes(height, width, count, **options):
    """The (top, left, rows, columns) of the box that is erased in each of the first rows."""
    erased = augment(np.ones((height, width), np.uint8), [fl.ops.Erase(1, **options)], count) == 0
    rows, columns = erased.any(2), erased.any(1)
    assert (erased == rows[:, :, None] & columns[:, None]).all()
    return np.stack([rows.argmax(1), columns.argmax(1), rows.sum(1), columns.sum(1)], axis=1)


def hue_turned(pixels, turns):
    """Pillow's own HSV has 8 bits, which moves levels by several even with no turn."""
    hsv = [colorsys.rgb_to_hsv(*pixel) for pixel in pixels.reshape(-1, 3).tolist()]
    return np.reshape([colorsys.hsv_to_rgb((h + turns) % 1, s, v) for h, s, v in hsv], pixels.shape)


def blurred(pixels, sigma):
    """Pillow's own blur only approximates a Gaussian, and repeats the pixels at the edges."""
    radius = int(5 * sigma) + 1
    weights = np.exp(-0.5 * (np.arange(-radius, radius + 1) / sigma) ** 2)

    def blur(line):
        return np.convolve(np.pad(line, radius, "reflect"), weights / weights.sum(), "valid")

    return np.apply_along_axis(blur, 1, np.apply_along_axis(blur, 0, pixels))


def rand_augment_changes(picture, magnitude):
    """Nine changes in both directions, and then the five that have no direction."""

    def affine(*matrix):
        return picture.transform(picture.size, Image.Transform.AFFINE, matrix)

    changes = []
    for strength in magnitude / 30, -magnitude / 30:
        changes += [
            affine(1, 0.3 * strength, 0, 0, 1, 0),
            affine(1, 0, 0, 0.3 * strength, 1, 0),
            affine(1, 0, int(150 / 331 * picture.width * strength), 0, 1, 0),
            affine(1, 0, 0, 0, 1, int(150 / 331 * picture.height * strength)),
            picture.rotate(30 * strength),
        ]
        for name in "Brightness", "Color", "Contrast", "Sharpness":
            changes.append(getattr(ImageEnhance, name)(picture).enhance(1 + 0.9 * strength))
    return [
        *changes,
        ImageOps.posterize(picture, round(8 - magnitude / 7.5)),
        ImageOps.solarize(picture, 255 * (30 - magnitude) / 30),
        ImageOps.autocontrast(picture),
        ImageOps.equalize(picture),
        picture,
    ]
