"""EXIF orientation, for every kind of image that has one."""

import io
import struct

import numpy as np
import PIL.features
import PIL.Image
import PIL.ImageOps
import pytest
from encoded import TO_STORED, batch_of, encode, noise, photographed

import fastload as fl

UPRIGHT = noise(37, 53, 3)
KINDS = [("JPEG", {}), ("PNG", {}), ("WEBP", {}), ("WEBP", {"lossless": True}), ("TIFF", {})]
KINDS += [("JPEG", {"progressive": True})] + [("AVIF", {})] * PIL.features.check("avif")


def viewed(data):
    return np.asarray(PIL.ImageOps.exif_transpose(PIL.Image.open(io.BytesIO(data))))


@pytest.mark.parametrize(("kind", "options"), KINDS, ids=str)
def test_photograph_is_upright_in_each_of_the_eight_orientations(kind, options):
    records = [photographed(UPRIGHT, k, kind, **options) for k in TO_STORED]
    expected = np.array([*map(viewed, records)])
    assert expected.shape == (8, *UPRIGHT.shape)
    assert np.array_equal(batch_of(records, fl.Image(channels_last=True)), expected)
    for image in (
        fl.Image((9, 20), crop="random", pad=12, flip=True),
        fl.Image(24, crop="random-resized", scale=(0.01, 1), flip=True),
        fl.Image(20, resize=22),
    ):
        assert np.array_equal(
            batch_of(records * 4, image), batch_of(np.tile(expected, (4, 1, 1, 1)), image)
        )


@pytest.mark.parametrize("kind", ["PNG", "TIFF"])
@pytest.mark.parametrize("orientation", TO_STORED)
def test_pixels_can_be_had_as_they_are_stored(kind, orientation):
    image = fl.Image(upright=False, channels_last=True)
    [result] = batch_of([photographed(UPRIGHT, orientation, kind)], image)
    assert np.array_equal(result, TO_STORED[orientation](UPRIGHT))


@pytest.mark.parametrize("shape", [(1, 1), (130, 203), (199, 141), (257, 263)])
def test_reduced_decoding_finds_its_crop_in_a_turned_photograph(shape):
    ramps = np.minimum(np.indices(shape)[[0, 1, 0]].transpose(1, 2, 0), 255).astype(np.uint8)
    records = [photographed(ramps, k, "JPEG", quality=98) for k in TO_STORED] * 3
    expected = np.array([*map(viewed, records)])
    for size in (2, 5, 11, 24):
        image = fl.Image(size, crop="random-resized", flip=True, views=2, channels_last=True)
        assert abs(batch_of(records, image).astype(int) - batch_of(expected, image)).max() <= 4


def with_exif(jpeg, exif):
    return jpeg[:2] + b"\xff\xe1" + struct.pack(">H", len(exif) + 8) + b"Exif\0\0" + exif + jpeg[2:]


def test_either_byte_order_is_read_and_broken_exif_is_passed_over():
    plain = encode(UPRIGHT[:16, :16], "JPEG")
    stored = viewed(plain)

    def exif(order, value, at=8):
        entries = struct.pack(f"{order}HHII HHIH2x", 0x100, 4, 1, 16, 0x112, 3, 1, value)
        return {"<": b"II", ">": b"MM"}[order] + struct.pack(f"{order}HIH", 42, at, 2) + entries

    good = [exif("<", 3), exif(">", 3)]
    broken = [exif("<", 0), exif("<", 9), exif(">", 3, at=2**32 - 1)]
    broken += [good[0][:size] for size in range(len(good[0]))]
    results = batch_of(
        [with_exif(plain, each) for each in good + broken], fl.Image(16, channels_last=True)
    )
    assert (results[:2] == stored[::-1, ::-1]).all()
    assert (results[2:] == stored).all()
