from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

def permute(positions: NDArray[np.int64], n: int, key: Sequence[int]) -> None: ...
