from typing import Any

import numpy as np
from numpy.typing import NDArray

from fastload._kernels.origin import Origin
from fastload._kernels.route import Route

def window(origin: Origin, start: int, size: int) -> Origin: ...
def gather_pieces(
    routes: list[Route],
    targets: list[NDArray[Any]],
    origin: Origin,
    base: int,
    pieces: NDArray[np.int64],
    streams: bool,
) -> list[tuple[int, int, float]]: ...
def addresses(arrays: list[NDArray[Any]]) -> NDArray[np.uint64]: ...
