"""`Mask` and `Boxes`: fields that are cropped, scaled and flipped along with an image."""

from dataclasses import dataclass
from typing import Literal

import numpy as np
from numpy.typing import DTypeLike

from fastload._values.convert import Convert
from fastload._values.exact import fitted


@dataclass(frozen=True, init=False)
class Mask:
    """Give a segmentation mask the crop, scaling, flip and padding of its image.

    A `Mask` goes wherever a `Convert` does. It takes encoded grey, palette or 16-bit images, or
    arrays shaped (H, W), and gives their stored ids, picked by nearest neighbour. A result has
    the shape of the image's, without the channels.

    Parameters
    ----------
    like : str, optional
        The field of images to follow, which has an `Image` in the same `convert`. A mask must
        have the size of its image, once both are upright. `None` only decodes, and every mask
        must then have the same size.
    fill : number
        The result's value where the image has padding, such as an id that the loss ignores.
    convert : dtype or Convert, optional
        What the ids become. The default is uint8. An id that doesn't fit is a `CheckError`.

    Examples
    --------
    >>> ids = np.array([[[0, 15], [20, 15]]])
    >>> convert = {"image": fl.Image((2, 4), crop=None), "mask": fl.Mask("image")}
    >>> fl.open({"image": np.zeros((1, 2, 2), "uint8"), "mask": ids}, convert=convert)[0]["mask"]
    array([[ 0,  0, 15, 15],
           [20, 20, 15, 15]], dtype=uint8)
    """

    like: str | None
    fill: float
    convert: Convert | None

    def __init__(
        self,
        like: str | None = None,
        *,
        fill: float = 0,
        convert: Convert | DTypeLike | None = None,
    ) -> None:
        if like is not None:
            _check_name(like)
        if convert is not None and not isinstance(convert, Convert):
            convert = Convert(convert)
        wanted = convert or Convert(np.uint8)
        if wanted.dtype.kind not in "biuf" or wanted.dtype.itemsize > 8:
            raise ValueError(f"convert needs bool, an integer or a float, not {wanted.dtype}")
        if np.ndim(wanted.mean) or np.ndim(wanted.std):
            raise ValueError("a mask has no channels, so mean and std are single numbers")
        if not isinstance(fill, int | float | np.number | np.bool_):
            raise ValueError(f"fill must be a number, not {fill!r}")
        vars(self).update(
            like=like, fill=fitted("fill", fill, wanted.dtype).item(), convert=convert
        )


@dataclass(frozen=True, init=False)
class Boxes:
    """Move bounding boxes with the crop, scaling, flip and padding of their image.

    `Boxes` goes wherever a `Convert` does. A record has its boxes shaped (n, 4) or as a flat list,
    in pixels of the upright image. They become float32 xyxy, shaped (n, 4), in pixels of the
    result. Each is clipped to the part of the image that is shown. None is dropped, so labels stay
    aligned, and a box outside the crop has no area.

    Parameters
    ----------
    like : str
        The field of images to follow, which has an `Image` in the same `convert`.
    format : {"xyxy", "xywh"}
        Whether a stored box has its left, top, right and bottom, or (as in COCO) its left, top,
        width and height.

    Examples
    --------
    >>> boxes = fl.Ragged(np.array([[0, 2, 4, 8], [1, 1, 2, 2]]), [0, 2])
    >>> convert = {"image": fl.Image(4), "boxes": fl.Boxes("image")}
    >>> images = np.zeros((1, 8, 8), "uint8")
    >>> fl.open({"image": images, "boxes": boxes}, convert=convert)[0]["boxes"]
    array([[0. , 1. , 2. , 4. ],
           [0.5, 0.5, 1. , 1. ]], dtype=float32)
    """

    like: str
    format: Literal["xyxy", "xywh"]

    def __init__(self, like: str, *, format: Literal["xyxy", "xywh"] = "xyxy") -> None:
        _check_name(like)
        if not isinstance(format, str) or format not in ("xyxy", "xywh"):
            raise ValueError(f"format must be 'xyxy' or 'xywh', not {format!r}")
        vars(self).update(like=like, format=format)


def _check_name(like: object) -> None:
    if not isinstance(like, str):
        raise ValueError(f"like must be the name of a field of images, not {like!r}")
