import numpy as np
from numpy.typing import NDArray

def draw(
    positions: NDArray[np.int64],
    starts: NDArray[np.int64],
    phases: NDArray[np.int64],
    leaves: NDArray[np.uint64],
    key: tuple[int, int] | None,
) -> None: ...
