import numpy as np
from numpy.typing import NDArray

def list_parts(lengths: NDArray[np.int32], size: int, count: int) -> NDArray[np.int32]: ...
def fit(parts: NDArray[np.int32], first: int, size: int) -> NDArray[np.int32]: ...
def lay_out(
    parts: NDArray[np.int32],
    starts: NDArray[np.int32],
    rows: NDArray[np.int64],
    places: NDArray[np.int64],
    size: int,
) -> NDArray[np.int64]: ...
def gaps_after(
    counts: NDArray[np.int64], places: NDArray[np.int64], size: int
) -> NDArray[np.int64]: ...
def number_parts(
    positions: NDArray[np.int32] | None,
    segments: NDArray[np.int32] | None,
    counts: NDArray[np.int64],
    places: NDArray[np.int64],
    size: int,
) -> None: ...
