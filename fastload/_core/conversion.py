"""From a user's `convert` and `bounds` to the recipe that the kernels follow."""

import math
from numbers import Real
from typing import Any

import numpy as np

from fastload._core.schema import Column, Name, label
from fastload._core.source import Location
from fastload._kernels.route import BLOCK, Recipe
from fastload._values.arrays import DType, native
from fastload._values.convert import Convert
from fastload._values.errors import CheckError, printable
from fastload._values.floats import element_type, is_float, is_numpy_number, is_target

Bounds = tuple[Any, Any]
# A channel shorter than this gets a table with an entry for each element, so that it vectorises.
SHORT_CHANNEL = 128


def is_number(dtype: DType) -> bool:
    return element_type(dtype) is not None


def swap_width(dtype: DType) -> int:
    """The size of the units to reverse in a stored element, or 0 if it is native."""
    if dtype.isnative:
        return 0
    return {"c": dtype.itemsize // 2, "U": 4}.get(dtype.kind, dtype.itemsize)


class Output:
    """One field of a result: its name there and in its table, and how it is converted."""

    def __init__(
        self, name: Name, field: Name, column: Column, convert: Any = None, bounds: Any = None
    ) -> None:
        self.name, self.field, self.column, self.dtype = name, field, column, column.dtype
        self.convert: Convert | None = None
        self.bounds: Bounds | None = None
        self._recipes: dict[DType, Recipe] = {}
        if convert is bytes and column.is_bytes:
            column, convert = column._replace(is_text=False), None
        if convert is not None:
            self.convert = convert if isinstance(convert, Convert) else Convert(convert)
            self.dtype = self.convert.dtype
        self.result = column if convert is None else column._replace(dtype=self.dtype)
        if convert is None and bounds is None:
            return
        if column.padding and self.convert not in (None, Convert(self.dtype)):
            raise ValueError(f"{self} is {column}. Scale it before, with Pad(convert=...).")
        if bounds is not None:
            self.bounds = _checked_bounds(bounds)
        changes = bounds is not None or self.convert != Convert(column.dtype)
        if column.is_bytes or (changes and not (is_number(column.dtype) and is_number(self.dtype))):
            raise ValueError(
                f"{self} is {column}, but convert and bounds work on bool, integers and floats "
                "of up to 64 bits"
            )
        if self.convert and not is_target(self.dtype) and self.convert != Convert(column.dtype):
            raise ValueError(f"{self} is {column}, and nothing can be converted to an 8-bit float")
        self.recipe(column.dtype)  # A bad argument is refused before anything is read.

    def __str__(self) -> str:
        return label(self.name)

    def copies(self, stored: DType) -> bool:
        """Whether values of this dtype are wanted just as they are."""
        return stored == self.dtype and not self.convert and not self.bounds

    def recipe(self, stored: DType) -> Recipe:
        recipe = self._recipes.get(stored)
        if recipe is None:
            types = element_type(stored), element_type(self.dtype)
            recipe = Recipe(stored, self.dtype, swap_width(stored), types)
            if self.bounds or (stored != self.dtype and is_number(stored)):
                _require(recipe, native(stored), self.dtype, self.bounds)
            if self.convert:
                self._scale(recipe, stored, self.convert)
            self._recipes[stored] = recipe
        return recipe

    def _scale(self, recipe: Recipe, stored: DType, convert: Convert) -> None:
        if (convert.mean, convert.std) == (0, 1):
            if convert.divide != 1:
                recipe.divide(convert.divide)
            return
        mean, std = np.broadcast_arrays(*np.atleast_1d(convert.mean, convert.std))
        tables = np.array([1 / (convert.divide * std), -mean / std])
        period, repeat = len(mean), self._channel_size(convert.axis, len(mean))
        if period > 1 and repeat < SHORT_CHANNEL:
            tables, period, repeat = tables.repeat(repeat, axis=1), period * repeat, 1
            tables = tables.take(np.arange(period + BLOCK), axis=1, mode="wrap")
        # Single precision is enough unless a value or a factor would leave its range.
        sizes = abs(tables[tables != 0])
        moderate = ((sizes > 1e-18) & (sizes < 1e18)).all() and native(stored) != np.float64
        scale, shift = tables.astype("f4" if self.dtype == np.float32 and moderate else "f8")
        recipe.scale_and_shift(scale, shift, period, repeat)

    def _channel_size(self, axis: int, channels: int) -> int:
        """How many consecutive elements share a mean and std."""
        shape = self.column.schema[1]
        if channels == 1:
            return 1
        if not -len(shape) <= axis < len(shape) or shape[axis] != channels:
            raise ValueError(
                f"mean and std have {channels} channels, which doesn't fit axis {axis} of "
                f"{self}, whose records have shape {shape}"
            )
        return max(1, math.prod(self.column.shape[axis % len(shape) - self.column.depth + 1 :]))

    def failure(self, index: int, value: Any, location: Location | None) -> CheckError:
        reason = f"doesn't fit {self.dtype}"
        if self.bounds and not self.bounds[0] <= value <= self.bounds[1]:
            reason = f"is outside the bounds {self.bounds}"
        where = f"{location.source.path}: " if location and location.source.path else ""
        where += f"record {location.record}: " if location else ""
        error = CheckError(index, value, printable(f"{where}this value of {self} {reason}"))
        error._field = self.name
        return error


def _checked_bounds(bounds: Any) -> Bounds:
    pair = tuple(bounds) if isinstance(bounds, tuple | list | np.ndarray) else ()
    if len(pair) != 2 or not all(isinstance(limit, Real) for limit in pair):
        raise ValueError(f"bounds are two numbers, (low, high), not {bounds!r}")
    low, high = (limit.item() if isinstance(limit, np.generic) else limit for limit in pair)
    if not low <= high:
        raise ValueError(f"bounds need low <= high, unlike {bounds!r}")
    return low, high


def integer_range(dtype: DType) -> Bounds:
    if is_float(dtype):
        return -math.inf, math.inf
    return (0, 1) if dtype.kind == "b" else (np.iinfo(dtype).min, np.iinfo(dtype).max)


def _require(recipe: Recipe, stored: DType, wanted: DType, bounds: Bounds | None) -> None:
    """Have the kernel check the one range that both the bounds and the wanted dtype allow."""
    low, high = integer_range(wanted)
    if bounds:
        low, high = max(low, bounds[0]), min(high, bounds[1])
    if is_float(stored):
        if bounds or not is_float(wanted):
            # The kernel compares the floats that numpy lacks as float32, which holds them exactly.
            stored = stored if is_numpy_number(stored) else np.dtype(np.float32)
            low, high = -float_at_most(-low, stored), float_at_most(high, stored)
            recipe.require(low, high, not is_float(wanted))
        return
    least, greatest = integer_range(stored)
    if low > greatest or high < least:
        recipe.require(1, 0, False)
    elif low > least or high < greatest:
        recipe.require(math.ceil(max(low, least)), math.floor(min(high, greatest)), False)


def float_at_most(limit: Any, dtype: DType) -> float:
    """The greatest value of `dtype` that doesn't pass `limit`, so that comparisons are exact."""
    largest = float(np.finfo(dtype).max)
    if not -largest <= limit <= largest:
        return -math.inf if limit < 0 else math.inf if limit == math.inf else largest
    nearest = dtype.type(float(limit))
    return float(np.nextafter(nearest, dtype.type("-inf")) if float(nearest) > limit else nearest)
