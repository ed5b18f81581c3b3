"""Decoding with Pillow: the images that the kernels leave, and why one of them is bad."""

import io
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

import numpy as np

from fastload._core.stage import BadRecordError
from fastload._kernels.decoding import MOST_PIXELS, orientation_of
from fastload._kernels.executor import checkpoint
from fastload._stages.image import depth, jpeg, png
from fastload._values.arrays import Array
from fastload._values.errors import printable

if TYPE_CHECKING:
    from PIL.ImageFile import ImageFile

# A large progressive JPEG is given to Pillow in small blocks, since a few bytes can take seconds.
LARGE_IMAGE, SMALL_BLOCK = 1 << 22, 1024
# Any other image gets blocks of a size that Pillow asks for nowhere else.
BLOCK = (1 << 16) + 1
# Besides the pixels, a decoder may need two bytes for each of four channels.
DECODER_BYTES_PER_PIXEL = 8
# What libjpeg puts in the place of lost data.
GREY = 128
# Pillow knows these, but needs another program to decode them, or can't at all.
FOREIGN_FORMATS = {"EPS", "WMF", "BUFR", "GRIB", "HDF5", "MPEG", "IPTC"}
ORIENTATION_TAG = 0x0112
# The steps down and across that make each orientation upright, before 5 to 8 are transposed.
STEPS = {2: (1, -1), 3: (-1, -1), 4: (-1, 1), 6: (-1, 1), 7: (-1, -1), 8: (1, -1)}
TRANSPOSED = (5, 6, 7, 8)


class _StoppableFile(io.BytesIO):
    def read(self, size: int | None = -1, /) -> bytes:
        if size == SMALL_BLOCK:
            checkpoint()
        return super().read(size)


class _StrictFile(io.BytesIO):
    """A decoder that asks for more at the end of the file has found a cut."""

    def read(self, size: int | None = -1, /) -> bytes:
        block = super().read(size)
        if size == BLOCK and not block:
            raise cut_off("file", self.getbuffer().nbytes)
        return block


class Encoded:
    """An image whose `size`, a height and a width, is known. It can be decoded once."""

    def __init__(self, data: bytes, upright: bool) -> None:
        self._data = data
        file = self._file = read_header(data)
        if file.height * file.width > MOST_PIXELS:
            raise too_many_pixels(file.height, file.width)
        with _blaming_the_image():
            self._greatest = depth.greatest_level(file)
            self._turn = _turn_to_apply(file, data, upright)
        self.is_deep = self._greatest > 255
        self.size = file.size if self._turn in TRANSPOSED else (file.height, file.width)

    def pixels(self, keep_depth: bool) -> Array:
        """uint8, or uint16 if the depth is kept, shaped (H, W, 1) or (H, W, 3)."""
        file = self._file
        with _blaming_the_image():
            pixels = self._samples()
            if file.mode == "F" or (file.mode == "I" and (pixels != pixels.astype("u2")).any()):
                raise ValueError("it holds numbers that are no levels from 0 to 65,535")
            if file.mode.startswith("I") and keep_depth:
                pixels = depth.unstretched(pixels.astype(np.uint16), self._greatest)
            elif file.mode.startswith("I"):
                # Pillow would clip 16-bit grey, although it scales 16-bit colour in this way.
                pixels = (pixels >> 8).astype(np.uint8)
            elif self.is_deep and keep_depth:
                pixels = self._with_bottom_bytes(pixels[..., :3])
            elif file.mode not in ("L", "RGB"):
                # Transparency is dropped in any case, and Pillow warns about a palette's.
                file.info.pop("transparency", None)
                pixels = np.asarray(file.convert("RGB"))
        return self._turned(np.atleast_3d(pixels))

    def ids(self) -> Array:
        """The stored grey levels or palette indexes, shaped (H, W)."""
        if self._file.getbands()[1:] not in ((), ("A",)):
            raise BadRecordError(
                "the mask holds colours, and not ids; store it as a grey or palette image"
            )
        with _blaming_the_image():
            ids = np.atleast_3d(self._samples())[..., 0]
        # Pillow's true is a byte of 255.
        ids = np.minimum(ids.view(np.uint8), 1) if ids.dtype == bool else ids
        return self._turned(depth.unstretched(ids, self._greatest))

    def _samples(self) -> Array:
        file, data = self._file, self._data
        samples = _loaded(file)
        if file.format == "JPEG" and _may_lack_data(samples, parts := jpeg.coded_parts(data)):
            _check_jpeg_data(samples, data, parts)
        # Rows that a PNG lacks are left as zeros, and the last row is the first to go.
        if file.format == "PNG" and (file.info.get("interlace") or not samples[-1].any()):
            png.check_rows(data)
        return samples

    def _with_bottom_bytes(self, top: Array) -> Array:
        again = read_header(self._data)
        is_grey = depth.read_bottom_bytes(again)
        channels = slice(1 if is_grey else 3)
        both: Array = top[..., channels].astype(np.uint16) << 8 | _loaded(again)[..., channels]
        return both

    def _turned(self, pixels: Array) -> Array:
        down, across = STEPS.get(self._turn, (1, 1))
        pixels = pixels[::down, ::across]
        pixels = pixels.swapaxes(0, 1) if self._turn in TRANSPOSED else pixels
        if pixels.shape[:2] != self.size:
            raise undecodable("its headers disagree about its size")
        return pixels


def _turn_to_apply(file: "ImageFile", data: bytes, upright: bool) -> int:
    if file.format in ("JPEG", "PNG", "WEBP"):
        return orientation_of(data) if upright else 1
    stored = file.getexif().get(ORIENTATION_TAG, 1)
    orientation = int(stored) if stored in range(1, 9) else 1
    if file.format != "TIFF":
        return orientation if upright else 1
    # Pillow has turned it already. Every turn but these two undoes itself.
    return 1 if upright else {6: 8, 8: 6}.get(orientation, orientation)


def too_many_pixels(height: int, width: int) -> BadRecordError:
    problem = f"the image claims {height:,} x {width:,} pixels, and the limit is {MOST_PIXELS:,}"
    return BadRecordError(problem, is_limit=True)


def cut_off(kind: str, size: int) -> BadRecordError:
    return BadRecordError(f"the image is a {kind} that is cut off after {size:,} bytes")


def undecodable(reason: str) -> BadRecordError:
    return BadRecordError(printable(f"the image can't be decoded ({reason})"))


def read_header(data: bytes) -> "ImageFile":
    """An image whose size is known, and whose pixels are not decoded yet.

    The usual kinds avoid `PIL.Image.open`, which has a lower limit on pixels. Cuts are looked for
    here because many programs tell Pillow, for the whole process, to overlook them.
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
        return _of_another_kind(data)
    else:
        raise BadRecordError("the image is empty")
    with _blaming_the_image():
        return reader(file_type(data))


def _of_another_kind(data: bytes) -> "ImageFile":
    import PIL.Image

    PIL.Image.init()
    formats = [name for name in PIL.Image.ID if name not in FOREIGN_FORMATS]
    with _blaming_the_image():
        try:
            file = PIL.Image.open(_StrictFile(data), formats=formats)
        except PIL.UnidentifiedImageError:
            raise BadRecordError(
                "the image is not a JPEG, PNG or WebP, nor of another kind that Pillow decodes: "
                f"it starts with {data[:12]!r}"
            ) from None
    file.decodermaxblock = BLOCK
    return file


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
