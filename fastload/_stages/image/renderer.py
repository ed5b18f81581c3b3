"""`Renderer`: an `Image` applied to one field."""

import numpy as np

from fastload._core.stage import BadRecordError, RandomKeys
from fastload._kernels.decoding import MOST_PIXELS
from fastload._kernels.pixels import MOST_SCANS, Painter
from fastload._stages.image import decoders, libraries
from fastload._stages.image.frame import Frame
from fastload._stages.image.levels import tabulate, tabulate_deep
from fastload._values.arrays import BYTE, Array, Bytes, DType, Int64s, Shape
from fastload._values.convert import Convert
from fastload._values.lazy import lazy
from fastload._values.ragged import Strings

DEEP = np.dtype(np.uint16)


class Renderer:
    """Turns a field's records into the images that its frame asks for. Threads may share one."""

    dtype: DType
    shape: Shape

    def __init__(self, frame: Frame) -> None:
        self._frame = frame
        image = self._image = frame.image
        self._convert = image.convert or Convert(BYTE)
        channels = len(image.mode)
        levels, factors = tabulate(self._convert, channels)
        self.dtype = levels.dtype
        one = (*frame.size, channels) if image.channels_last else (channels, *frame.size)
        self.shape = (*frame.views, *one)
        library = libraries.jpeg_library() if frame.stored_shape is None else None
        self._painter = Painter(
            image, frame.size, frame.first_view, levels.view(BYTE), factors, library
        )
        if frame.stored_shape is not None:
            self._check_size(*frame.stored_size)

    def render(
        self, source: Strings | Array, target: Array, places: Int64s, keys: RandomKeys
    ) -> dict[int, BadRecordError]:
        """Write each `source[i]` to `target[places[i]]`, and return the failures by their i.

        The place of a bad image is left as it was.
        """
        self._check_arguments(source, target, places, keys.numbers)
        if not places.size:
            return {}
        canvas = target[..., None] if self._frame.views else target[:, None, ..., None]
        if not self._image.channels_last:
            canvas = canvas.transpose(0, 1, 3, 4, 2, 5)
        canvas = canvas.view(BYTE)
        if not isinstance(source, Strings):
            self._draw(self._frame.channels_last(source), canvas, places, keys)
            return {}

        data = np.ascontiguousarray(source.values)
        failures = {}
        for i, outcome, height, width, message in self._painter.draw_encoded(
            data, source.offsets, canvas, places, *keys.unsigned()
        ):
            encoded = source[i]
            if outcome not in ("undecoded", "unended"):
                failures[i] = self._explain(outcome, height, width, len(encoded), message)
                continue
            try:
                pixels = self._decode(encoded, outcome == "unended")
                self._draw(pixels[None], canvas, places[i:], keys.from_record(i))
            except BadRecordError as failure:
                failures[i] = failure.bare()
        return failures

    def check_depth(self) -> None:
        """Raise `BadRecordError` if an image of 16 bits would lose levels that were asked for."""
        if self.dtype == BYTE and self._image.mode == "L":
            raise BadRecordError(
                "the image has 16 bits, and uint8 would keep only the top 8; give Image "
                'convert="uint16" for the stored values, or convert="float32" for value / 257 '
                '(mode="RGB" keeps the top 8 bits)'
            )
        if self.dtype != BYTE and not all(op._follows_convert for op in self._image.ops):
            raise BadRecordError("the image has 16 bits, and all ops but Erase work on 8")

    def _check_arguments(
        self, source: Strings | Array, target: Array, places: Int64s, numbers: Int64s
    ) -> None:
        """The kernel trusts all of this."""
        if (None if isinstance(source, Strings) else source.shape[1:]) != self._frame.stored_shape:
            raise ValueError("the source's records are not those that this renderer was made for")
        if (target.dtype, target.shape[1:]) != (self.dtype, self.shape):
            raise ValueError(f"the target must hold {self.dtype} images of shape {self.shape}")
        if not len(source) == len(places) == len(numbers):
            raise IndexError("there must be a place and a random key for each record")
        # Seen as unsigned, a negative place is huge.
        if places.size and np.maximum.reduce(places.view(np.uint64)) >= len(target):
            raise IndexError(f"a place is outside the target's {len(target):,} images")

    def _draw(self, images: Array, canvas: Bytes, places: Int64s, keys: RandomKeys) -> None:
        if images.dtype == DEEP and self.dtype != BYTE:
            self._painter.draw_deep(images, self._deep_levels, canvas, places, *keys.unsigned())
            return
        if images.dtype == DEEP:
            images = (images >> 8).astype(BYTE)
        self._painter.draw_arrays(images, canvas, places, *keys.unsigned())

    @lazy
    def _deep_levels(self) -> Bytes:
        return tabulate_deep(self._convert, len(self._image.mode)).view(BYTE)

    def _decode(self, data: bytes, lacks_end_marker: bool) -> Array:
        if lacks_end_marker:
            data = decoders.ended_jpeg(data)
        encoded = decoders.Encoded(data, self._image.upright)
        self._check_size(*encoded.size)
        if encoded.is_deep:
            self.check_depth()
        pixels = encoded.pixels(keep_depth=self.dtype != BYTE)
        if self.dtype == np.int16 and (greatest := pixels.max()) > np.iinfo(np.int16).max:
            raise BadRecordError(f'the image has a level of {greatest:,}; use convert="uint16"')
        return pixels

    def _check_size(self, height: int, width: int) -> None:
        if height * width > MOST_PIXELS:
            raise decoders.too_many_pixels(height, width)
        if not self._painter.fits(height, width):
            raise self._frame.misfit(height, width)

    def _explain(
        self, outcome: str, height: int, width: int, size: int, message: str
    ) -> BadRecordError:
        """Why the kernel refused an image."""
        if outcome == "cut":
            return decoders.cut_off("JPEG", size)
        if outcome == "gap":
            return decoders.undecodable("a scan or a restart interval of the JPEG is missing")
        if outcome == "misfit":
            return self._frame.misfit(height, width)
        if outcome == "pixels":
            return decoders.too_many_pixels(height, width)
        if outcome == "scans":
            return BadRecordError(f"the image has more scans than the limit of {MOST_SCANS}", True)
        return decoders.undecodable(message)
