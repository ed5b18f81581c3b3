import numpy as np
from numpy.typing import NDArray

def draw(
    positions: NDArray[np.int64],
    starts: NDArray[np.int64],
    forks: NDArray[np.uint64],
    key: tuple[int, int] | None,
) -> None: ...
