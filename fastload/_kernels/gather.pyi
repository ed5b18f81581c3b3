from typing import Self, final

import numpy as np
from numpy.typing import NDArray

from fastload._kernels.origin import Origin
from fastload._kernels.route import Route

@final
class Job:
    def __new__(
        cls,
        route: Route,
        origin: Origin,
        positions: int | NDArray[np.int64],
        counts: int | NDArray[np.int64],
        rows: int | NDArray[np.int64],
        shift: int = 0,
        scale: int = 1,
    ) -> Self: ...
    def failures(self) -> list[tuple[int, int, float]]: ...

def run(jobs: list[Job]) -> bool: ...
