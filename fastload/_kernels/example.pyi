from typing import Any, Self, final

import numpy as np
from numpy.typing import NDArray

@final
class Scratch: ...

@final
class Decoder:
    def __new__(cls, wanted: tuple[Any, ...], closed: bool) -> Self: ...
    def decode(
        self,
        data: object,
        starts: NDArray[np.int64],
        ends: NDArray[np.int64],
        problems: NDArray[np.int64],
    ) -> int: ...
    def take_columns(self) -> list[tuple[Any, list[Any]]]: ...
