from typing import Self, final

import numpy as np
from numpy.typing import NDArray

@final
class Flattened:
    def __new__(
        cls,
        key: bytes,
        kind: int,
        values: NDArray[np.uint8],
        steps: NDArray[np.int64] | None,
        items: NDArray[np.int64],
        strings: NDArray[np.int64] | None,
    ) -> Self: ...

def encode(
    features: list[Flattened],
    lists: list[Flattened],
    out: NDArray[np.uint8],
    offsets: NDArray[np.int64],
) -> None: ...
