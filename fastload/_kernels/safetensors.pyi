import numpy as np
from numpy.typing import NDArray

DEEPEST: int
MOST_AXES: int
COLUMNS: int

def scan_header(
    text: bytearray, codes: NDArray[np.uint8], table: NDArray[np.int64]
) -> tuple[int, int, slice, int, slice]: ...
def scan_json(text: bytearray) -> tuple[int, int]: ...
def names_and_shapes(
    text: bytearray, table: NDArray[np.int64]
) -> tuple[list[str], list[tuple[int, ...]]]: ...
