"""`Renderer`: an `Image` applied to one field."""

import numpy as np

from fastload._core.stage import BadRecordError, RandomKeys
from fastload._kernels.pixels import MOST_PIXELS, MOST_SCANS, Painter
from fastload._stages.image import decoders
from fastload._stages.image.levels import tabulate
from fastload._values.arrays import BYTE, Array, Bytes, DType, Int64s, Shape
from fastload._values.convert import Convert
from fastload._values.image import Image
from fastload._values.ragged import Strings


class Renderer:
    """Turns a field's records into the images that `image` asks for. Threads may share one.

    `stored_shape` is the shape of one uint8 record, or None if the records are encoded images.
    `sample` is an encoded image, whose size all must have if `image` gives none. If its header
    can't be read, the `ValueError` is a `BadRecordError`.
    """

    dtype: DType
    shape: Shape

    def __init__(self, image: Image, stored_shape: Shape | None, sample: bytes | None = None):
        self._image = image
        self._stored_shape = stored_shape
        if stored_shape is None:
            self._library = decoders.jpeg_library()
            self._size = image.size or _size_of(sample)
        else:
            self._channels_first = _has_channels_first(stored_shape, image.channels_last)
            height, width = stored_shape[1:] if self._channels_first else stored_shape[:2]
            self._size = image.size or (height, width)
        channels = len(image.mode)
        levels, factors = tabulate(image.convert or Convert(BYTE), channels)
        self.dtype = levels.dtype
        self.shape = (*self._size, channels) if image.channels_last else (channels, *self._size)
        self._painter = Painter(image, self._size, levels.view(BYTE), factors)
        if stored_shape is not None:
            self._check_size(height, width)

    def render(
        self, source: Strings | Array, target: Array, places: Int64s, keys: RandomKeys
    ) -> dict[int, BadRecordError]:
        """Write each `source[i]` to `target[places[i]]`, and return the failures by their i.

        The place of a bad image is left as it was.
        """
        self._check_arguments(source, target, places, keys.numbers)
        if not len(source):
            return {}
        numbers = keys.numbers
        seed, epoch = int(keys.seed) % (1 << 64), int(keys.epoch) % (1 << 64)
        canvas = target if self._image.channels_last else target.transpose(0, 2, 3, 1)
        canvas = canvas[..., None].view(BYTE)
        if not isinstance(source, Strings):
            images = source[..., None] if source.ndim == 3 else source
            images = images.transpose(0, 2, 3, 1) if self._channels_first else images
            self._painter.draw_arrays(images, canvas, places, numbers, seed, epoch)
            return {}

        data, offsets = np.ascontiguousarray(source.values), source.offsets
        failures = {}
        for i, outcome, height, width, message in self._painter.draw_jpegs(
            self._library, data, offsets, canvas, places, numbers, seed, epoch
        ):
            encoded = data[offsets[i] : offsets[i + 1]]
            if outcome not in ("undecoded", "unended"):
                failures[i] = self._explain(outcome, height, width, len(encoded), message)
                continue
            try:
                pixels = self._decode(encoded.tobytes(), outcome == "unended")
            except BadRecordError as failure:
                # A new error, since this one's traceback holds on to the decoder's memory.
                failures[i] = BadRecordError(str(failure), failure.is_limit)
                continue
            self._painter.draw_arrays(pixels[None], canvas, places[i:], numbers[i:], seed, epoch)
        return failures

    def _check_arguments(
        self, source: Strings | Array, target: Array, places: Int64s, numbers: Int64s
    ) -> None:
        """The kernel trusts all of this."""
        if (None if isinstance(source, Strings) else source.shape[1:]) != self._stored_shape:
            raise ValueError("the source's records are not those that this renderer was made for")
        if (target.dtype, target.shape[1:]) != (self.dtype, self.shape):
            raise ValueError(f"the target must hold {self.dtype} images of shape {self.shape}")
        if not len(source) == len(places) == len(numbers):
            raise IndexError("there must be a place and a random key for each record")
        # Seen as unsigned, a negative place is huge.
        if len(places) and places.view(np.uint64).max() >= len(target):
            raise IndexError(f"a place is outside the target's {len(target):,} images")

    def _decode(self, data: bytes, lacks_end_marker: bool) -> Bytes:
        if lacks_end_marker:
            data = decoders.ended_jpeg(data)
        file = decoders.read_header(data)
        self._check_size(file.height, file.width)
        return decoders.decode(file, data)

    def _check_size(self, height: int, width: int) -> None:
        if height * width > MOST_PIXELS:
            raise _too_many_pixels(height, width)
        if not self._painter.fits(height, width):
            raise self._misfit(height, width)

    def _misfit(self, height: int, width: int) -> BadRecordError:
        found = f"the image is {height} x {width} pixels (height x width)"
        wanted = "{} x {}".format(*self._size)
        if self._image.size is None:
            return BadRecordError(f"{found} and the first is {wanted}, so Image needs a size")
        return BadRecordError(f"{found}, too small for a random {wanted} crop; raise resize or pad")

    def _explain(
        self, outcome: str, height: int, width: int, size: int, message: str
    ) -> BadRecordError:
        """Why the kernel refused a JPEG."""
        if outcome == "cut":
            return decoders.cut_off("JPEG", size)
        if outcome == "gap":
            return decoders.undecodable("a scan or a restart interval of the JPEG is missing")
        if outcome == "misfit":
            return self._misfit(height, width)
        if outcome == "pixels":
            return _too_many_pixels(height, width)
        if outcome == "scans":
            return BadRecordError(f"the image has more scans than the limit of {MOST_SCANS}", True)
        return decoders.undecodable(message)


def _too_many_pixels(height: int, width: int) -> BadRecordError:
    problem = f"the image claims {height:,} x {width:,} pixels, and the limit is {MOST_PIXELS:,}"
    return BadRecordError(problem, is_limit=True)


def _size_of(sample: bytes | None) -> tuple[int, int]:
    if sample is None:
        raise ValueError("Image needs a size, since there is no image to take one from")
    width, height = decoders.read_header(sample).size
    if height * width > MOST_PIXELS:
        raise _too_many_pixels(height, width)
    return height, width


def _has_channels_first(shape: Shape, channels_last: bool) -> bool:
    """A shape that could be read either way is taken to be laid out as the result is."""
    first, last = (len(shape) == 3 and shape[axis] in (1, 3) for axis in (0, -1))
    if not (first or last or len(shape) == 2) or min(shape) < 1:
        raise ValueError(
            "Image needs encoded images, or uint8 records shaped (H, W), (C, H, W) or (H, W, C) "
            f"with 1 or 3 channels, not {shape}"
        )
    return first and not (last and channels_last)
