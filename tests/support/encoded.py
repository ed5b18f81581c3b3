"""Encoded images and datasets of them, made through public names alone."""

import io
import struct
import zlib

import numpy as np
import PIL.Image

import fastload as fl

# What turns an upright picture into the pixels that a camera stores with each orientation.
TO_STORED = {
    1: lambda pixels: pixels,
    2: np.fliplr,
    3: lambda pixels: np.rot90(pixels, 2),
    4: np.flipud,
    5: lambda pixels: pixels.swapaxes(0, 1),
    6: np.rot90,
    7: lambda pixels: np.rot90(pixels, 2).swapaxes(0, 1),
    8: lambda pixels: np.rot90(pixels, -1),
}


def noise(*shape, stop=256, dtype=np.uint8):
    return np.random.default_rng(shape).integers(0, stop, shape).astype(dtype)


def encode(picture, kind="PNG", **options):
    picture = PIL.Image.fromarray(picture) if isinstance(picture, np.ndarray) else picture
    picture.save(file := io.BytesIO(), kind, **options)
    return file.getvalue()


def photographed(upright, orientation, kind="PNG", **options):
    exif = PIL.Image.Exif()
    exif[0x0112] = orientation
    stored = np.ascontiguousarray(TO_STORED[orientation](upright))
    return encode(stored, kind, exif=exif, **options)


def with_palette(ids, kind="PNG", **options):
    picture = PIL.Image.fromarray(ids)
    picture.putpalette(noise(int(ids.max()) + 1, 3).tobytes())
    return encode(picture, kind, **options)


def png_of(rows, width, depth, colour):
    header = struct.pack(">IIBBBBB", width, len(rows), depth, colour, 0, 0, 0)
    pixels = zlib.compress(b"".join(b"\0" + row.tobytes() for row in rows))
    return b"\x89PNG\r\n\x1a\n" + b"".join(
        struct.pack(">I", len(chunk) - 4) + chunk + struct.pack(">I", zlib.crc32(chunk))
        for chunk in (b"IHDR" + header, b"IDAT" + pixels, b"IEND")
    )


def strings(records):
    return fl.Strings(b"".join(records), np.cumsum([0, *map(len, records)]))


def batch_of(source, convert, **options):
    """The whole dataset as one batch, whose random choices are the same at every call."""
    ds = fl.open(
        strings(source) if isinstance(source, list) else source, convert=convert, **options
    )
    return next(iter(ds.batches(len(ds), prefetch=0)))
