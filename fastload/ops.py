"""Augmentations for `Image(ops=[...])`, with torchvision's meanings and defaults.

They are applied in order, after the crop and the flip and before `convert`. Only `Erase` comes
after `convert`. Each image gets its own random choices, from the seed, the epoch and its row.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from fastload._kernels.ops import MOST_SIGMA
from fastload._values.arrays import whole_number
from fastload._values.op import KernelArguments, Op

__all__ = ["Blur", "ColorJitter", "Erase", "Grayscale", "RandAugment", "Solarize"]

# At this factor, a difference of one grey level already spans them all.
_MOST_FACTOR = 256
_MOST_RATIO = 1_000_000
_MOST_OPS = 100
_MOST_MAGNITUDE = 30


@dataclass(frozen=True, init=False)
class ColorJitter(Op):
    """Change the brightness, contrast, saturation and hue by random amounts, in a random order.

    Parameters
    ----------
    brightness, contrast, saturation : float or (float, float)
        The range of a factor, where 1 changes nothing. One number `x` means the range from
        `max(0, 1 - x)` to `1 + x`.
    hue : float or (float, float)
        The range of a turn of the colour wheel, within -0.5 to 0.5. One number `x` means the range
        from `-x` to `x`.
    p : float
        The probability that an image is changed at all.

    Examples
    --------
    >>> fl.ops.ColorJitter(0.4, 0.4, 0.2, 0.1, p=0.8).brightness
    (0.6, 1.4)
    """

    brightness: tuple[float, float]
    contrast: tuple[float, float]
    saturation: tuple[float, float]
    hue: tuple[float, float]
    p: float

    def __init__(
        self,
        brightness: float | Sequence[float] = 0,
        contrast: float | Sequence[float] = 0,
        saturation: float | Sequence[float] = 0,
        hue: float | Sequence[float] = 0,
        p: float = 1,
    ) -> None:
        vars(self).update(
            brightness=_range_around("brightness", brightness, 1, 0, _MOST_FACTOR),
            contrast=_range_around("contrast", contrast, 1, 0, _MOST_FACTOR),
            saturation=_range_around("saturation", saturation, 1, 0, _MOST_FACTOR),
            hue=_range_around("hue", hue, 0, -0.5, 0.5),
            p=_number("p", p, 0, 1),
        )

    def _for_kernel(self) -> KernelArguments:
        return "ColorJitter", self.p, self.brightness + self.contrast + self.saturation + self.hue


@dataclass(frozen=True, init=False)
class Grayscale(Op):
    """Make some images grey, as torchvision's `RandomGrayscale` does. They keep their channels.

    Parameters
    ----------
    p : float
        The probability that an image is made grey.

    Examples
    --------
    >>> fl.ops.Grayscale(0.2)
    Grayscale(p=0.2)
    """

    p: float

    def __init__(self, p: float = 0.1) -> None:
        vars(self).update(p=_number("p", p, 0, 1))

    def _for_kernel(self) -> KernelArguments:
        return "Grayscale", self.p, ()


@dataclass(frozen=True, init=False)
class Blur(Op):
    """Blur with a Gaussian of random width, as torchvision's `GaussianBlur` does.

    The filter reaches three standard deviations to each side, so there is no kernel size to
    choose. The image is mirrored at its edges.

    Parameters
    ----------
    sigma : float or (float, float)
        The standard deviation in pixels, or the range to draw it from. The limit is 100.
    p : float
        The probability that an image is blurred.

    Examples
    --------
    >>> fl.ops.Blur(p=0.5)
    Blur(sigma=(0.1, 2.0), p=0.5)
    """

    sigma: tuple[float, float]
    p: float

    def __init__(self, sigma: float | Sequence[float] = (0.1, 2.0), p: float = 1) -> None:
        ends = (_number("sigma", sigma, 0, MOST_SIGMA),) * 2 if np.isscalar(sigma) else sigma
        vars(self).update(sigma=_range("sigma", ends, 0, MOST_SIGMA), p=_number("p", p, 0, 1))

    def _for_kernel(self) -> KernelArguments:
        return "Blur", self.p, self.sigma


@dataclass(frozen=True, init=False)
class Solarize(Op):
    """Invert the bright levels of some images, as torchvision's `RandomSolarize` does.

    Parameters
    ----------
    threshold : float
        The least level that is inverted, from 0 to 255.
    p : float
        The probability that an image is solarised.

    Examples
    --------
    >>> fl.ops.Solarize(128, p=0.2)
    Solarize(threshold=128.0, p=0.2)
    """

    threshold: float
    p: float

    def __init__(self, threshold: float, p: float = 0.5) -> None:
        level = _number("threshold", threshold, 0, 255)
        # A recipe written for float images would otherwise invert everything but black.
        if 0 < level < 1:
            raise ValueError(
                f"threshold is a level from 0 to 255, so for {level} of white give {255 * level:g}"
            )
        vars(self).update(threshold=level, p=_number("p", p, 0, 1))

    def _for_kernel(self) -> KernelArguments:
        return "Solarize", self.p, (self.threshold,)


@dataclass(frozen=True, init=False)
class RandAugment(Op):
    """Apply a few changes, each chosen at random from the fourteen of torchvision's `RandAugment`.

    They are a shear or a shift along either axis, a rotation, brightness, saturation, contrast,
    sharpness, posterising, solarising, automatic contrast, equalising, and no change. Those that
    move pixels take the nearest one, and leave black where there is none.

    Parameters
    ----------
    num_ops : int
        How many changes each image gets. The same one may be chosen again.
    magnitude : int
        The strength of every change, from 0 to 30.

    Examples
    --------
    >>> fl.ops.RandAugment()
    RandAugment(num_ops=2, magnitude=9)
    """

    warps: ClassVar[bool] = True

    num_ops: int
    magnitude: int

    def __init__(self, num_ops: int = 2, magnitude: int = 9) -> None:
        vars(self).update(
            num_ops=whole_number("num_ops", num_ops, 0, _MOST_OPS),
            magnitude=whole_number("magnitude", magnitude, 0, _MOST_MAGNITUDE),
        )

    def _for_kernel(self) -> KernelArguments:
        return "RandAugment", 1, (self.num_ops, self.magnitude)


@dataclass(frozen=True, init=False)
class Erase(Op):
    """Set a random box to zero after `convert`, as torchvision's `RandomErasing` does.

    In a normalised image, zero is the mean colour. List `Erase` after every other op.

    Parameters
    ----------
    p : float
        The probability that an image has a box erased.
    scale : (float, float)
        The least and greatest share of the image's area in the box.
    ratio : (float, float)
        The least and greatest height of the box, as a multiple of its width.

    Examples
    --------
    >>> fl.ops.Erase(0.25)
    Erase(p=0.25, scale=(0.02, 0.33), ratio=(0.3, 3.3))
    """

    _follows_convert: ClassVar[bool] = True

    p: float
    scale: tuple[float, float]
    ratio: tuple[float, float]

    def __init__(
        self,
        p: float = 0.5,
        scale: Sequence[float] = (0.02, 0.33),
        ratio: Sequence[float] = (0.3, 3.3),
    ) -> None:
        vars(self).update(
            p=_number("p", p, 0, 1),
            scale=_range("scale", scale, 0, 1),
            ratio=_range("ratio", ratio, 1 / _MOST_RATIO, _MOST_RATIO),
        )

    def _for_kernel(self) -> KernelArguments:
        return "Erase", self.p, self.scale + self.ratio


def _number(name: str, value: object, least: float, most: float) -> float:
    number = np.asarray(value)
    if number.shape or number.dtype.kind not in "iuf" or not least <= number <= most:
        raise ValueError(f"{name} must be a number from {least} to {most}, not {value!r}")
    return float(number)


def _range(name: str, value: object, least: float, most: float) -> tuple[float, float]:
    ends = np.asarray(value)
    if (
        ends.shape != (2,)
        or ends.dtype.kind not in "iuf"
        or not least <= ends[0] <= ends[1] <= most
    ):
        raise ValueError(
            f"{name} must be (low, high) with {least} <= low <= high <= {most}, not {value!r}"
        )
    return float(ends[0]), float(ends[1])


def _range_around(
    name: str, value: object, middle: float, least: float, most: float
) -> tuple[float, float]:
    """A range, which may be given as its reach to each side of the middle."""
    if np.isscalar(value):
        reach = _number(name, value, 0, most - middle)
        value = max(least, middle - reach), middle + reach
    return _range(name, value, least, most)
