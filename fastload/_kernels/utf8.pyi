import numpy as np
from numpy.typing import NDArray

def find_invalid(values: NDArray[np.uint8], offsets: NDArray[np.int64], first: int = 0) -> int: ...
