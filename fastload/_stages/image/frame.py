"""`Frame`: all that decides a field's crops, which its masks and boxes must repeat."""

import numpy as np

from fastload._core.stage import BadRecordError
from fastload._kernels.decoding import shapes_of
from fastload._stages.image.decoders import Encoded
from fastload._values.arrays import Array, Int64s, Shape
from fastload._values.image import Image
from fastload._values.ragged import Strings


class Frame:
    """An `Image` applied to a field whose records have `stored_shape`, or are encoded if it's None.

    `sample` is an encoded image, whose size all must have if `image` gives none. If its header
    can't be read, the `ValueError` is a `BadRecordError`. Views are numbered from `first_view`.
    """

    def __init__(
        self,
        image: Image,
        stored_shape: Shape | None,
        sample: bytes | None = None,
        first_view: int = 0,
    ) -> None:
        self.image = image
        self.stored_shape = stored_shape
        self.first_view = first_view
        self.is_random = image.flip or image.crop in ("random", "random-resized")
        # The result's axis of views, if it has one.
        self.views = () if image.views is None else (image.views,)
        if stored_shape is not None:
            self._channels_first = _has_channels_first(stored_shape, image)
            height, width = stored_shape[1:] if self._channels_first else stored_shape[:2]
            self.stored_size = (height, width)
            self.size = image.size or self.stored_size
        elif image.size:
            self.size = image.size
        elif sample is not None:
            self.size = Encoded(sample, image.upright).size
        else:
            raise ValueError("Image needs a size, since there is no image to take one from")

    def channels_last(self, records: Array) -> Array:
        """A view of stored arrays, shaped (N, H, W, C)."""
        if records.ndim == 3:
            return records[..., None]
        return records.transpose(0, 2, 3, 1) if self._channels_first else records

    def shapes(self, records: Strings | Array) -> tuple[Int64s, dict[int, BadRecordError]]:
        """Each image's height and width, which are 0 for the images that can't be read."""
        if not isinstance(records, Strings):
            return np.full((len(records), 2), self.stored_size, np.int64), {}
        upright = self.image.upright
        shapes = shapes_of(np.ascontiguousarray(records.values), records.offsets, upright)
        failures = {}
        for i in np.flatnonzero(shapes[:, 0] == 0).tolist():
            try:
                shapes[i] = Encoded(records[i], upright).size
            except BadRecordError as failure:
                failures[i] = failure.bare()
        return shapes, failures

    def misfit(self, height: int, width: int) -> BadRecordError:
        found = f"the image is {height} x {width} pixels (height x width)"
        wanted = "{} x {}".format(*self.size)
        if self.image.size is None:
            return BadRecordError(f"{found} and the first is {wanted}, so Image needs a size")
        return BadRecordError(f"{found}, too small for a random {wanted} crop; raise resize or pad")


def _has_channels_first(shape: Shape, image: Image) -> bool:
    first, last = (len(shape) == 3 and shape[axis] in (1, 3) for axis in (0, -1))
    if not (first or last or len(shape) == 2) or min(shape) < 1:
        raise ValueError(
            "Image needs encoded images, or uint8 records shaped (H, W), (C, H, W) or (H, W, C) "
            f"with 1 or 3 channels, not {shape}"
        )
    if first and last and shape != (1, 1, 1) and not image._states_layout:
        raise ValueError(
            f"the records' shape {shape} could be (C, H, W) or (H, W, C); give Image "
            "channels_last=False for the first, or channels_last=True for the second"
        )
    return first and not (last and image.channels_last)
