import numpy as np
from numpy.typing import NDArray

def group(
    lengths: NDArray[np.int64], rows: NDArray[np.int64], most_rows: int, budget: int
) -> tuple[NDArray[np.int64], list[int]]: ...
