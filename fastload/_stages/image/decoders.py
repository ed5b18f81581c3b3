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
from fastload._kernels.pixels import FUNCTIONS, JpegLibrary
from fastload._stages.image import png
from fastload._values.arrays import Bytes
from fastload._values.errors import printable

if TYPE_CHECKING:
    from PIL.ImageFile import ImageFile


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
    if data.startswith(b"\xff\xd8"):
        reader = JpegImagePlugin.JpegImageFile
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
        return reader(io.BytesIO(data))


def decode(file: "ImageFile", data: bytes) -> Bytes:
    """The pixels, shaped (H, W, 1) or (H, W, 3). `file` is what `read_header` made of `data`."""
    with _blaming_the_image():
        file.load()
        pixels = np.asarray(file)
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


@contextmanager
def _blaming_the_image() -> Iterator[None]:
    from PIL.Image import DecompressionBombError

    try:
        yield
    except MemoryError:
        raise
    except DecompressionBombError as error:
        raise BadRecordError(f"the image is too large for Pillow ({error})", True) from error
    except Exception as error:  # Pillow's parsers raise errors of many unrelated types.
        raise undecodable(str(error) or type(error).__name__) from error
