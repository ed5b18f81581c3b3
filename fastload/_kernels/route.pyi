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
    def __init__(self, stored: np.dtype[Any], wanted: np.dtype[Any], swap: int = 0) -> None: ...
    def require(self, low: float, high: float, whole: bool) -> None: ...
    def divide(self, divisor: float) -> None: ...
    def scale_and_shift(
        self, scale: NDArray[Any], shift: NDArray[Any], period: int, repeat: int
    ) -> None: ...

@final
class Route:
    def __new__(
        cls,
        parts: Sequence[Any],
        targets: Sequence[NDArray[Any] | None],
        stride: int,
        used: bool = False,
    ) -> Self: ...
