import numpy as np
from numpy.typing import NDArray

_Int64s = NDArray[np.int64]

def read_numbers(
    data: object, positions: _Int64s, sizes: _Int64s, values: _Int64s, valid: NDArray[np.uint8]
) -> None: ...
def read_array_headers(
    data: object,
    positions: _Int64s,
    sizes: _Int64s,
    longest: int,
    header_sizes: _Int64s,
    lengths: _Int64s,
    models: _Int64s,
) -> None: ...
