"""`Image`: how a field of images is decoded, cropped, scaled and flipped while it is read."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np
from numpy.typing import DTypeLike

from fastload._kernels.decoding import MOST_PIXELS
from fastload._values.arrays import whole_number
from fastload._values.convert import Convert
from fastload._values.floats import narrow_name
from fastload._values.op import Op, checked_ops

Crop = Literal["center", "random", "random-resized"] | None
Interpolation = Literal["bilinear", "bicubic", "nearest"]
MOST_VIEWS = 1 << 16
USUAL_SCALE = (0.08, 1.0)
USUAL_RATIO = (3 / 4, 4 / 3)


@dataclass(frozen=True, init=False)
class Image:
    """Decode, crop, scale, flip, augment and normalise images, in the same pass as the read.

    An `Image` goes wherever a `Convert` does. It takes encoded images (JPEG, PNG, WebP, or any
    other kind that Pillow decodes), or uint8 or uint16 arrays shaped (H, W), (C, H, W) or
    (H, W, C) with 1 or 3 channels.

    Parameters
    ----------
    size : int or (int, int), optional
        The height and width of the result. `None` only decodes, and every image must then have
        the same size.
    crop : {"center", "random", "random-resized", None}
        `"center"` scales the shorter side to `resize` and takes the middle. `"random"` scales if
        `resize` is given, adds `pad`, and takes a random part. `"random-resized"` scales a
        random box to `size`, as torchvision's `RandomResizedCrop` does. `None` stretches the
        whole image to `size`.
    resize : int or False, optional
        The length of the shorter side before a `"center"` or `"random"` crop. For `"center"`, the
        default is just enough to cover `size`, and `False` doesn't scale but pads a small image.
    pad : int
        The black pixels to add on each side before a `"random"` crop.
    scale : (float, float)
        The least and greatest share of the image's area in a `"random-resized"` box.
    ratio : (float, float)
        The least and greatest width of a `"random-resized"` box, as a multiple of its height.
    flip : bool
        Whether to mirror half of the images, chosen at random.
    interpolation : {"bilinear", "bicubic", "nearest"}
        How to scale, as in Pillow. The first two are antialiased.
    upright : bool
        Whether to apply the EXIF orientation, as viewers do. `False` gives the stored pixels.
    views : int, optional
        How many independent draws to make from each image. They get an axis before the others.
    ops : list
        Augmentations from `fastload.ops`, which are applied in order after the scaling and flip.
    mode : {"RGB", "L"}
        Three channels, or one of grey. Images of other kinds are converted as Pillow does it.
    channels_last : bool, optional
        Whether a result has the shape `(*size, C)` rather than `(C, *size)`. A stored shape that
        could be read either way, such as (3, 8, 3), needs this option, and is read this way too.
    convert : dtype or Convert, optional
        What the uint8 pixels become. A `Convert` may have a mean and std for each channel. Of an
        image of 16 bits, a wider integer gets the stored values, and a float gets value / 257.

    Examples
    --------
    >>> fl.Image(224, crop="random-resized", flip=True).size
    (224, 224)
    """

    size: tuple[int, int] | None
    crop: Crop
    resize: int | None
    pad: int
    scale: tuple[float, float]
    ratio: tuple[float, float]
    flip: bool
    mode: Literal["RGB", "L"]
    channels_last: bool
    convert: Convert | None
    # The pickles of earlier releases lack the rest, and get these values.
    interpolation: Interpolation = "bilinear"
    upright: bool = True
    views: int | None = None
    ops: tuple[Op, ...] = ()
    # Whether `channels_last` was given.
    _states_layout = True

    def __init__(
        self,
        size: int | Sequence[int] | None = None,
        *,
        crop: Crop = "center",
        resize: int | None = None,
        pad: int = 0,
        scale: Sequence[float] = USUAL_SCALE,
        ratio: Sequence[float] = USUAL_RATIO,
        flip: bool = False,
        interpolation: Interpolation = "bilinear",
        upright: bool = True,
        views: int | None = None,
        ops: Sequence[Op] = (),
        mode: Literal["RGB", "L"] = "RGB",
        channels_last: bool | None = None,
        convert: Convert | DTypeLike | None = None,
    ) -> None:
        _check_choice("crop", crop, "center", "random", "random-resized", None)
        _check_choice("mode", mode, "RGB", "L")
        _check_choice("flip", flip, False, True)
        _check_choice("interpolation", interpolation, "bilinear", "bicubic", "nearest")
        _check_choice("upright", upright, False, True)
        _check_choice("channels_last", channels_last, False, True, None)
        if resize is not None and resize is not False:
            resize = whole_number("resize", resize, 1, MOST_PIXELS)
        vars(self).update(
            size=None if size is None else _height_and_width(size),
            crop=crop,
            resize=resize,
            pad=whole_number("pad", pad, 0, MOST_PIXELS),
            scale=_interval("scale", scale),
            ratio=_interval("ratio", ratio),
            flip=bool(flip),
            mode=mode,
            channels_last=bool(channels_last),
            convert=None if convert is None else _for_pixels(convert, mode, bool(channels_last)),
            interpolation=interpolation,
            upright=bool(upright),
            views=None if views is None else whole_number("views", views, 1, MOST_VIEWS),
            ops=checked_ops(ops),
            _states_layout=channels_last is not None,
        )
        _check_crop_options(self)


def _check_choice(name: str, value: object, *choices: object) -> None:
    if not (value is None or np.isscalar(value)) or value not in choices:
        raise ValueError(f"{name} must be one of {', '.join(map(repr, choices))}, not {value!r}")


def _height_and_width(size: object) -> tuple[int, int]:
    sides = np.array(size, object)
    if sides.shape not in ((), (2,)):
        raise ValueError(f"size must be an integer or (height, width), not {size!r}")
    height, width = (whole_number("size", side, 1) for side in np.broadcast_to(sides, 2))
    if height * width > MOST_PIXELS:
        raise ValueError(f"size must have at most {MOST_PIXELS:,} pixels, unlike {size!r}")
    return height, width


def _interval(name: str, value: Sequence[float]) -> tuple[float, float]:
    ends = np.asarray(value)
    if ends.shape != (2,) or ends.dtype.kind not in "iuf" or not 0 < ends[0] <= ends[1] < np.inf:
        raise ValueError(f"{name} must be (low, high) with 0 < low <= high, not {value!r}")
    return float(ends[0]), float(ends[1])


def _for_pixels(value: Convert | DTypeLike, mode: str, channels_last: bool) -> Convert:
    convert = value if isinstance(value, Convert) else Convert(value)
    holds_pixels = convert.dtype.kind in "iuf" and np.can_cast(np.uint8, convert.dtype)
    if name := narrow_name(convert.dtype):
        holds_pixels = name == "bfloat16"
    if not holds_pixels:
        raise ValueError(f"convert needs a type of number that holds 0 to 255, not {convert.dtype}")
    if convert.dtype.itemsize > 8:
        raise ValueError(f"convert works on numbers of up to 64 bits, not {convert.dtype}")
    channels = max(np.size(convert.mean), np.size(convert.std))
    if channels not in (1, len(mode)):
        raise ValueError(f"mean and std have {channels} channels, and mode {mode} has {len(mode)}")
    # The default axis, 0, means the channels wherever they are.
    if channels > 1 and convert.axis not in ((0, 2, -1) if channels_last else (0, -3)):
        raise ValueError(f"mean and std go by channel, and axis {convert.axis} is not the channels")
    return convert


def _check_crop_options(image: Image) -> None:
    """Refuse an option that the crop would ignore."""
    options = [
        ("resize", image.resize is not None, ["center", "random"]),
        ("pad", image.pad != 0, ["random"]),
        ("scale", image.scale != USUAL_SCALE, ["random-resized"]),
        ("ratio", image.ratio != USUAL_RATIO, ["random-resized"]),
    ]
    for name, is_given, crops in options:
        if is_given and image.crop not in crops:
            needed = " or ".join(f"crop={crop!r}" for crop in crops)
            raise ValueError(f"{name} has no meaning with crop={image.crop!r}; it needs {needed}")
    if image.size is None and (image.resize or image.crop not in ("center", None)):
        option = "resize" if image.resize else f"crop={image.crop!r}"
        raise ValueError(f"{option} needs a size, since size=None only decodes")
    if image.scale[0] > 1:
        raise ValueError(f"scale is a share of the area, so it can't start at {image.scale[0]}")
