import numpy as np
from numpy.typing import NDArray

def parts_of(
    offsets: NDArray[np.int64],
    rows: NDArray[np.int64],
    places: NDArray[np.int64],
    size: int,
    step: int,
) -> NDArray[np.int64]: ...
def count_up(
    target: NDArray[np.int32], counts: NDArray[np.int64], places: NDArray[np.int64]
) -> None: ...
