from typing import Self

import numpy as np
from numpy.typing import NDArray
from typing_extensions import disjoint_base

NOT_A_FILE: int
CHANGED_SIZE: int
WIDE_PATHS: bool

@disjoint_base
class Paths:
    def __new__(cls, prefix: bytes, names: bytes, offsets: NDArray[np.int64]) -> Self: ...
    def measure(
        self, rows: NDArray[np.int64], sizes: NDArray[np.int64]
    ) -> tuple[int, int] | None: ...
    def read(
        self, rows: NDArray[np.int64], offsets: NDArray[np.int64], data: NDArray[np.uint8]
    ) -> tuple[int, int] | None: ...
