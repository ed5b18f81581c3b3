import numpy as np
from numpy.typing import NDArray

def follow_table(
    table: object, region: object, starts: NDArray[np.int64], lengths: NDArray[np.int64]
) -> int: ...
def read_lengths(data: object, lengths: NDArray[np.int64]) -> tuple[int, int]: ...
def write_varints(
    values: NDArray[np.int64], out: NDArray[np.uint8], offsets: NDArray[np.int64]
) -> None: ...
