from collections.abc import Sequence
from contextlib import AbstractContextManager
from typing import Any, Self, final

import numpy as np
from numpy.typing import NDArray

from fastload._kernels.memory import Recycler

@final
class Store:
    def __new__(
        cls,
        dtype: np.dtype[Any],
        shape: tuple[int, ...],
        budget: object,
        recycler: Recycler | None = None,
    ) -> Self: ...
    @property
    def length(self) -> int: ...
    def reserve(self, count: int, fraction: float) -> NDArray[Any]: ...
    def finish(self) -> NDArray[Any]: ...

@final
class Builder:
    def __new__(
        cls,
        schema: dict[Any, Any],
        targets: dict[Any, NDArray[Any]],
        budget: object,
        expected: int | None = None,
        recycler: Recycler | None = None,
    ) -> Self: ...
    @property
    def schema(self) -> dict[Any, Any]: ...
    @property
    def targets(self) -> dict[Any, NDArray[Any]]: ...
    @property
    def budget(self) -> Any: ...
    @property
    def count(self) -> int: ...
    def mismatch(self, name: str | None, found: str) -> ValueError: ...
    def items(self, name: str | None) -> int: ...
    def reserve(self, count: int, fraction: float) -> dict[Any, NDArray[Any]]: ...
    def put(
        self,
        outputs: Sequence[tuple[Any, ...]],
        cells: list[Any],
        count: int,
        places: int | NDArray[np.int64] | None,
        fraction: float,
        turn: AbstractContextManager[None],
    ) -> tuple[int, int, int, float] | None: ...
    def absorb(
        self, other: Builder, fraction: float, turn: AbstractContextManager[None]
    ) -> None: ...
    def finish(self, ragged: type, strings: type, text: type) -> dict[Any, Any]: ...
