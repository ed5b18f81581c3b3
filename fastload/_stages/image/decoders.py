"""Pillow, and the libjpeg-turbo that comes with it.

Pillow's own interface decodes a whole image and takes the GIL between steps. The library in its
wheel can decode just a crop, so the kernel calls that library directly for ordinary JPEGs. Pillow
decodes the rest, and everything on a platform where the library's functions are hidden.
"""

import ctypes
import functools
import io
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

import numpy as np

from fastload._core.stage import BadRecordError
from fastload._kernels.executor import checkpoint
from fastload._kernels.pixels import FUNCTIONS, JpegLibrary
from fastload._stages.image import jpeg, png
from fastload._values.arrays import Array, Bytes
from fastload._values.errors import printable

if TYPE_CHECKING:
    from PIL.ImageFile import ImageFile

# A large progressive JPEG is given to Pillow in small blocks, since a few bytes can take seconds.
LARGE_IMAGE, SMALL_BLOCK = 1 << 22, 1024
# Besides the pixels, a decoder may need two bytes for each of four channels.
DECODER_BYTES_PER_PIXEL = 8
# What libjpeg puts in the place of lost data.
GREY = 128


class _StoppableFile(io.BytesIO):
    def read(self, size: int | None = -1, /) -> bytes:
        if size == SMALL_BLOCK:
            checkpoint()
        return super().read(size)


def is_encoded(data: bytes) -> bool:
    """Whether these bytes start as a JPEG, a PNG or a WebP does."""
    return data.startswith((b"\xff\xd8\xff", b"\x89PNG")) or data[:4] + data[8:12] == b"RIFFWEBP"


def cut_off(kind: str, size: int) -> BadRecordError:
    return BadRecordError(f"the image is a {kind} that is cut off after {size:,} bytes")


def undecodable(reason: str) -> BadRecordError:
    return BadRecordError(printable(f"the image can't be decoded ({reason})"))


@functools.cache
def jpeg_library() -> JpegLibrary | None:
    """The libjpeg-turbo that Pillow is linked with, or None if it can't be called."""
    try:
        from PIL import _imaging
    except ImportError as error:
        raise ImportError("decoding images needs pillow: pip install pillow") from error
    try:
        # Looking a name up in a module also searches the libraries that it is linked with.
        module = ctypes.CDLL(_imaging.__file__)
        addresses = [ctypes.cast(module[name], ctypes.c_void_p).value for name in FUNCTIONS]
        return JpegLibrary(np.array(addresses, np.uint64))
    except (AttributeError, OSError):
        return None


def read_header(data: bytes) -> "ImageFile":
    """An image whose size is known, and whose pixels are not decoded yet.

    `PIL.Image.open` is avoided because it has a limit of its own and tries dozens of formats. Cuts
    are looked for here because many programs tell Pillow, for the whole process, to overlook them.
    """
    from PIL import JpegImagePlugin, PngImagePlugin, WebPImagePlugin

    reader: type[ImageFile]
    file_type = io.BytesIO
    if data.startswith(b"\xff\xd8"):
        reader = JpegImagePlugin.JpegImageFile
        file_type = _StoppableFile
    elif data.startswith(b"\x89PNG"):
        reader = PngImagePlugin.PngImageFile
        try:
            png.check_chunks(data)
        except EOFError:
            raise cut_off("PNG", len(data)) from None
        except ValueError as error:
            raise undecodable(str(error)) from None
    elif data.startswith(b"RIFF") and data[8:12] == b"WEBP":
        reader = WebPImagePlugin.WebPImageFile
        if len(data) < 8 + int.from_bytes(data[4:8], "little"):
            raise cut_off("WebP", len(data))
    elif data:
        raise BadRecordError(f"the image is not a JPEG, PNG or WebP: it starts with {data[:12]!r}")
    else:
        raise BadRecordError("the image is empty")
    with _blaming_the_image():
        return reader(file_type(data))


def decode(file: "ImageFile", data: bytes) -> Bytes:
    """The pixels, shaped (H, W, 1) or (H, W, 3). `file` is what `read_header` made of `data`."""
    with _blaming_the_image():
        pixels = _loaded(file)
        if file.format == "JPEG" and _may_lack_data(pixels, parts := jpeg.coded_parts(data)):
            _check_jpeg_data(pixels, data, parts)
        # Rows that a PNG lacks are left as zeros, and the last row is the first to go.
        if file.format == "PNG" and (file.info.get("interlace") or not pixels[-1].any()):
            png.check_rows(data)
        if file.mode.startswith("I"):
            # Pillow would clip 16-bit grey, although it scales 16-bit colour in this way.
            pixels = (pixels >> 8).astype(np.uint8)
        elif file.mode not in ("L", "RGB"):
            # Transparency is dropped in any case, and Pillow warns about a palette's.
            file.info.pop("transparency", None)
            pixels = np.asarray(file.convert("RGB"))
    return np.atleast_3d(pixels)


def ended_jpeg(data: bytes) -> bytes:
    """A JPEG that lacks its end marker, with one. It must be whole, and have a trailer."""
    ended = jpeg.with_end_marker(data)
    try:
        with _blaming_the_image():
            _check_jpeg_data(_loaded(read_header(ended)), ended, jpeg.coded_parts(ended))
    except BadRecordError:
        raise cut_off("JPEG", len(data)) from None
    return ended


def _loaded(file: "ImageFile") -> Array:
    area = file.height * file.width
    if area > LARGE_IMAGE and file.info.get("progressive"):
        file.decodermaxblock = SMALL_BLOCK
    try:
        file.load()
    except OSError:
        # Pillow reports a decoder's lack of memory as damage. If that was it, this fails too.
        np.empty(area * DECODER_BYTES_PER_PIXEL, np.uint8)
        raise
    return np.asarray(file)


def _may_lack_data(pixels: Array, parts: list[range]) -> bool:
    """Most JPEGs need no second decoding: a single scan that runs short ends in grey."""
    is_cmyk = pixels.shape[2:] == (4,)
    return len(parts) > 1 or is_cmyk or bool((pixels[-1, -1] == GREY).all())


def _check_jpeg_data(pixels: Array, data: bytes, parts: list[range]) -> None:
    if not np.array_equal(pixels, _loaded(read_header(jpeg.with_filler(data, parts)))):
        raise ValueError("Corrupt JPEG data: premature end of data segment")


@contextmanager
def _blaming_the_image() -> Iterator[None]:
    from PIL.Image import DecompressionBombError

    try:
        yield
    except (MemoryError, BadRecordError):
        raise
    except DecompressionBombError as error:
        raise BadRecordError(f"the image is too large for Pillow ({error})", True) from error
    except Exception as error:  # Pillow's parsers raise errors of many unrelated types.
        raise undecodable(str(error) or type(error).__name__) from error
