import numpy as np
from numpy.typing import NDArray

MOST_FEATURES: int

def survey(
    data: object, starts: NDArray[np.int64], ends: NDArray[np.int64]
) -> tuple[
    int, int, int, dict[tuple[bytes, bool], tuple[int, int, int, int, tuple[int, ...]]] | None
]: ...
