from collections.abc import Sequence
from typing import Any, Self, final

import numpy as np
from numpy.typing import NDArray
from typing_extensions import disjoint_base

USES_AVX2: bool
BLOCK: int
TYPES: tuple[str, ...]

@disjoint_base
class Recipe:
    def __init__(
        self,
        stored: np.dtype[Any],
        wanted: np.dtype[Any],
        swap: int = 0,
        types: tuple[str | None, str | None] | None = None,
    ) -> None: ...
    def require(self, low: float, high: float, whole: bool) -> None: ...
    def divide(self, divisor: float) -> None: ...
    def scale_and_shift(
        self, scale: NDArray[Any], shift: NDArray[Any], period: int, repeat: int
    ) -> None: ...

@final
class Route:
    def __new__(cls, parts: Sequence[Any], stride: int) -> Self: ...
    @property
    def parts(self) -> tuple[Any, ...]: ...
    @property
    def stride(self) -> int: ...
    @property
    def first(self) -> int: ...
    @property
    def extent(self) -> int: ...

@final
class Mover:
    def __new__(
        cls, route: Route, targets: dict[Any, NDArray[Any]], step: int, used: bool
    ) -> Self: ...
