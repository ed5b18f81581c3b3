import numpy as np
from numpy.typing import NDArray

def mark_equal(
    values: object, offsets: NDArray[np.int64], text: bytes | bytearray, out: NDArray[np.uint8]
) -> None: ...
