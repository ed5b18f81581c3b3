from typing import Any, Self, final

import numpy as np
from numpy.typing import NDArray

@final
class Parser:
    def __new__(cls, wanted: tuple[Any, ...], closed: bool) -> Self: ...
    def decode(
        self, buffer: object, starts: NDArray[np.int64], ends: NDArray[np.int64]
    ) -> tuple[list[Any], list[list[int]]]: ...
